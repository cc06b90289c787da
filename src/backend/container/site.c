#include "backend/container/site.h"

#include "backend/container/labels.h"
#include "base/file.h"
#include "store/document.h"

#define SITE_FILE "container.json"

static const struct document_format format = { 1, 4 * MIB, "its " SITE_FILE };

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
                site->plan.container, site->engine.dialect->program);
}
