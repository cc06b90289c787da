#include "backend/container/plan.h"

#include <pwd.h>
#include <stdio.h>
#include <unistd.h>

#include "backend/container/labels.h"
#include "base/capability.h"
#include "base/file.h"
#include "base/random.h"
#include "storage/image/reference.h"
#include "store/json.h"

#define GENERATION_LENGTH 10
#define KEY_LENGTH 16
#define TOKEN_MAX 32
#define SITE_FILE "container.json"

static bool is_token(const char *text)
{
    size_t length = text ? strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-") : 0;
    return length && length <= TOKEN_MAX && !text[length];
}

static bool is_sound(const struct record *record, const struct plan *plan)
{
    struct error ignored;
    for (size_t i = 0; i < record->checkpoint_snapshots.count; i++)
        if (!is_token(record->checkpoint_snapshots.items[i]))
            return false;
    return plan->scope && container_check_scope(plan->scope, &ignored) == 0 &&
           record_check_id(record->id, &ignored) == 0 && is_token(plan->generation) &&
           is_token(plan->key) && strlen(plan->key) == KEY_LENGTH &&
           (!plan->base || is_token(plan->base)) &&
           (!record->snapshot || is_token(record->snapshot)) && record->image_id &&
           reference_is_hash(record->image_id) && json_is_object(plan->options) &&
           json_is_array(plan->address);
}

int plan_read(const struct record *record, struct plan *plan, struct error *err)
{
    const json_t *box = record->box;
    if (document_check(box, PLAN_VERSION, "its container", err) < 0)
        return error_result(err);
    *plan = (struct plan){ .scope = json_member_text(box, "scope"),
                           .key = json_member_text(box, "key"),
                           .generation = json_member_text(box, "generation"),
                           .base = json_member_text(box, "base"),
                           .has_volumes = json_is_true(json_object_get(box, "has_volumes")),
                           .limits_disk = json_is_true(json_object_get(box, "limits_disk")),
                           .options = json_object_get(box, "options"),
                           .address = json_object_get(box, "address") };
    plan->read_only = json_is_true(json_object_get(plan->options, "read_only"));
    if (!is_sound(record, plan))
        return fail(err, EBADMSG, "the record of its container is damaged");
    snprintf(plan->container, sizeof plan->container, "cubby-%s-%s", record->id, plan->generation);
    return 0;
}

json_t *plan_options(const struct settings *settings)
{
    const struct container_settings *own = &settings->container;
    uint64_t dropped = 0;
    for (size_t i = 0; i < own->cap_drop.count; i++)
        dropped |= container_capability_bits(own->cap_drop.items[i]) & CAPS_WORKLOAD;
    return json_pack("{s:b,s:I,s:o,s:o,s:o*}", "read_only", own->read_only, "dropped",
                     (json_int_t)dropped, "security_opts", json_names(&own->security_opts), "flags",
                     json_names(&own->flags), "runtime", json_name(own->runtime));
}

/* Hardening needs no leave. What the engine is told on the operator's word does. */
int plan_check_ceiling(const struct settings *settings, const struct record *record,
                       struct error *err)
{
    const struct {
        const char *key, *flag;
        const struct strings *given;
    } lists[] = { { "flags", "--container-flag", &settings->container.flags },
                  { "security_opts", "--container-security-opt",
                    &settings->container.security_opts } };
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        scoped_strings has = { 0 };
        json_names_value(json_object_get(json_object_get(record->box, "options"), lists[i].key),
                         &has);
        for (size_t j = 0; j < has.count; j++)
            if (!strings_contain(lists[i].given, has.items[j]))
                return fail(err, EPERM, "it was made with a %s that this server was not given",
                            lists[i].flag);
    }
    return 0;
}

char *plan_scope(const struct settings *settings)
{
    char storage[16 * KIB];
    struct passwd account, *found = NULL;
    if (settings->container.scope)
        return xstrdup(settings->container.scope);
    getpwuid_r(geteuid(), &account, storage, sizeof storage, &found);
    if (found && container_check_scope(found->pw_name, &(struct error){ 0 }) == 0)
        return xstrdup(found->pw_name);
    return xformat("uid-%u", geteuid());
}

void plan_begin(struct record *record, const struct settings *settings, bool image_has_volumes)
{
    scoped_free char *scope = plan_scope(settings);
    scoped_engine engine = engine_current(record->backend);
    bool has_volumes = image_has_volumes || settings->container.read_only;
    /* A quota would leave volumes out, so the keeper watches those. */
    record->box =
        json_pack("{s:i,s:s,s:b,s:b,s:o}", "version", PLAN_VERSION, "scope", scope, "has_volumes",
                  has_volumes, "limits_disk", !has_volumes && settings_source(settings, "disk"),
                  "options", plan_options(settings));
    json_object_set_new(record->box, "address", json_names(&engine.address));
    plan_set_apart(record);
}

void plan_set_apart(struct record *record)
{
    scoped_free char *key = random_name("", KEY_LENGTH);
    json_object_set_new(record->box, "key", json_string(key));
    plan_renew(record, NULL);
}

void plan_renew(struct record *record, const char *base)
{
    scoped_free char *generation = random_name("", GENERATION_LENGTH);
    json_object_set_new(record->box, "generation", json_string(generation));
    json_object_set_new(record->box, "base", base ? json_string(base) : json_null());
}

static const struct document_format format = { 1, 4 * MIB, "its " SITE_FILE, true };

static int load(struct site *site, struct error *err)
{
    scoped_json *json = NULL;
    if (document_load(&format, site->dir_fd, SITE_FILE, &json, err) < 0) {
        site->adopted =
            true; /* Missing, or cut short by a crash. The labels still tell what is ours. */
        return err->reason ? 0 : error_result(err);
    }
    json_names_value(json_object_get(json, "containers"), &site->containers);
    json_names_value(json_object_get(json, "snapshots"), &site->snapshots);
    site->made = json_name_value(json_object_get(json, "made"));
    site->adopted = json_is_true(json_object_get(json, "adopted"));
    return 0;
}

int site_open(struct site *site, const struct record *record, int dir_fd, struct error *err)
{
    site->record = record;
    site->dir_fd = dir_fd;
    if (plan_read(record, &site->plan, err) < 0)
        return error_result(err);
    site->engine = engine_at(record->backend, site->plan.address);
    return dir_fd < 0 ? 0 : load(site, err);
}

void site_fini(struct site *site)
{
    engine_fini(&site->engine);
    strings_fini(&site->containers);
    strings_fini(&site->snapshots);
    free(site->made);
    *site = (struct site){ 0 };
}

static void add_new(struct strings *list, const char *name)
{
    if (name && !strings_contain(list, name))
        strings_add(list, name);
}

int site_save(struct site *site, struct error *err)
{
    const struct record *record = site->record;
    add_new(&site->containers, site->plan.container);
    add_new(&site->snapshots, site->plan.base);
    add_new(&site->snapshots, record->snapshot);
    for (size_t i = 0; i < record->checkpoint_snapshots.count; i++)
        add_new(&site->snapshots, record->checkpoint_snapshots.items[i]);
    scoped_json *json = json_pack("{s:o,s:o,s:o*,s:b}", "containers", json_names(&site->containers),
                                  "snapshots", json_names(&site->snapshots), "made",
                                  json_name(site->made), "adopted", site->adopted);
    return document_save(&format, site->dir_fd, SITE_FILE, json, !record->temporary, err);
}

bool site_names_snapshot(const struct site *site, const char *snapshot)
{
    return (site->plan.base && text_equal(site->plan.base, snapshot)) ||
           (site->record->snapshot && text_equal(site->record->snapshot, snapshot)) ||
           strings_contain(&site->record->checkpoint_snapshots, snapshot);
}

bool site_is_draft(const struct site *site, const struct store *store)
{
    return !store_holds(store, site->record->id, site->dir_fd);
}

bool site_was_made(const struct site *site)
{
    return site->made && text_equal(site->made, site->plan.container);
}

int site_inspect(const struct site *site, json_t **container, struct error *err)
{
    scoped_json *found = NULL;
    if (engine_inspect(&site->engine, "container", site->plan.container, &found, err) < 0)
        return error_result(err);
    const char *key = engine_label(found, LABEL_KEY);
    if (!key || !text_equal(key, site->plan.key))
        return fail(err, EPERM, "the container %s is not one that cubby made for this sandbox",
                    site->plan.container);
    *container = take(found);
    return 0;
}

int site_halt(const struct site *site, struct error *err)
{
    /* The container's stop signal is SIGKILL, so this waits for nothing but its end. */
    return engine_do(&site->engine, WORDS("stop", site->plan.container), err);
}

int site_fail_removed(const struct site *site, struct error *err)
{
    return fail(err, ENOTSUP,
                "its container %s was removed from %s, and its files with it; reset the sandbox, "
                "restore a checkpoint, or destroy it",
                site->plan.container, site->engine.engine_kind->program);
}
