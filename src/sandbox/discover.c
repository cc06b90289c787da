#include "sandbox/discover.h"

#include <sys/file.h>

#include "base/file.h"
#include "base/tree.h"
#include "keeper/expiry.h"
#include "keeper/keeper.h"
#include "policy/host.h"
#include "policy/policy.h"

static bool is_harmless_variable(const struct strings *granted, const char *variable)
{
    return strchr(variable, '=') || strings_contain(granted, variable);
}

/* Keeps what the operator allows, and what this machine's record already had. */
static void keep_allowed(struct strings *list, const struct strings *granted,
                         const struct strings *known,
                         bool (*allows)(const struct strings *, const char *))
{
    struct strings kept = { 0 };
    for (size_t i = 0; i < list->count; i++)
        if (allows(granted, list->items[i]) || allows(known, list->items[i]))
            strings_add(&kept, list->items[i]);
    strings_fini(list);
    *list = kept;
}

static void replace_text(char **slot, const char *text)
{
    free(*slot);
    *slot = text_copy(text);
}

/* Zero would mean no limit. */
static uint64_t at_most(uint64_t value, uint64_t ceiling)
{
    return ceiling && (!value || value > ceiling) ? ceiling : value;
}

/* Keeps what the settings, or the `known` policy, already give. */
static void confine_network(struct network_policy *network, const struct network_policy *known,
                            const struct settings *settings)
{
    keep_allowed(&network->allow_hosts, &settings->allow_hosts, &known->allow_hosts,
                 patterns_cover);
    keep_allowed(&network->allow_private, &settings->allow_private, &known->allow_private,
                 strings_contain);
    keep_allowed(&network->web_ports, &settings->web_ports, &known->web_ports, strings_contain);
    network->mode = MIN(network->mode, MAX(settings->max_network, known->mode));
}

static void replace_list(struct strings *list, const struct strings *with)
{
    strings_fini(list);
    *list = (struct strings){ 0 };
    strings_extend(list, with);
}

/* Or a record could have any variable of ours sent to a host of its choosing. */
static void confine_inspection(struct network_policy *network, const struct settings *settings)
{
    const struct strings none = { 0 };
    keep_allowed(&network->secrets, &settings->secrets, &none, strings_contain);
    if (settings->allow_requests.count)
        replace_list(&network->requests, &settings->allow_requests);
    for (size_t i = 0; i < settings->download_hosts.count; i++)
        strings_add_once(&network->download_hosts, settings->download_hosts.items[i]);
    replace_list(&network->granted_hosts, &none);
}

/* Whoever can write to the engine wrote `record`, so it gets nothing from this machine that the
 * settings do not give. */
static void localise(struct record *record, const struct settings *settings)
{
    struct limits *limits = &record->limits;
    replace_text(&record->creator, NULL);
    replace_text(&record->audit_log, settings->audit_log);
    replace_text(&record->project, NULL);
    replace_text(&record->base, NULL);
    replace_text(&record->ancestor, NULL);
    replace_text(&record->upper, NULL);
    replace_text(&record->frozen_upper, NULL);
    strings_fini(&record->read);
    record->read = (struct strings){ 0 };
    record->kept_since_ms = 0;
    record->boot_timeout_ms = settings->boot_timeout_ms;
    limits->memory_bytes = at_most(limits->memory_bytes, settings->max_memory);
    limits->pids = at_most(limits->pids, settings->pids);
    limits->disk_bytes = at_most(limits->disk_bytes, settings->disk);
    limits->cpu_millis = at_most(limits->cpu_millis, settings->cpu_millis);
    keep_allowed(&record->env, &settings->env, &(struct strings){ 0 }, is_harmless_variable);
    confine_network(&record->network, &(struct network_policy){ 0 }, settings);
    confine_inspection(&record->network, settings);
}

/* Moves into `known` only what another machine can rightly change. The rest, such as the image, the
 * tenant and whether the sandbox expires, was settled when it was made. */
static void follow(struct record *known, struct record *current, const struct settings *settings)
{
    confine_network(&current->network, &known->network, settings);
    struct network_policy merged = { 0 };
    policy_copy(&merged, &known->network);
    merged.mode = current->network.mode;
    replace_list(&merged.allow_hosts, &current->network.allow_hosts);
    replace_list(&merged.allow_private, &current->network.allow_private);
    replace_list(&merged.web_ports, &current->network.web_ports);
    policy_fini(&current->network);
    current->network = merged;
    if (json_object_get(known->box, "site"))
        json_object_set(current->box, "site", json_object_get(known->box, "site"));
    const struct record old = *known;
    known->network = current->network;
    known->box = current->box;
    known->snapshot = current->snapshot;
    known->checkpoints = current->checkpoints;
    known->checkpoint_snapshots = current->checkpoint_snapshots;
    current->network = old.network;
    current->box = old.box;
    current->snapshot = old.snapshot;
    current->checkpoints = old.checkpoints;
    current->checkpoint_snapshots = old.checkpoint_snapshots;
}

static int read_observation(const json_t *json, const struct backend *backend,
                            struct record *record, struct error *err)
{
    if (record_from_json(record, json, err) < 0 || record_check_id(record->id, err) < 0)
        return error_result(err);
    if (!text_equal(record->backend, backend->name) || !record->box)
        return fail(err, EBADMSG, "the record that %s has is not one of its own", backend->name);
    return 0;
}

/* The engine shows a box until a sweep has got round to it. */
static bool is_in_trash(const struct store *store, const struct record *record)
{
    scoped_strings names = { 0 };
    folder_list(store->trash_fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        scoped_record garbage = { 0 };
        scoped_fd fd = folder_open(store->trash_fd, names.items[i]);
        if (faccessat(fd, EXPIRY_BORROWED, F_OK, 0) < 0 &&
            record_load(&garbage, fd, &(struct error){ 0 }) == 0 &&
            text_equal(garbage.id, record->id) && garbage.created_ms == record->created_ms)
            return true;
    }
    return false;
}

static int adopt(const struct context *context, const struct backend *backend, const json_t *json,
                 struct error *err)
{
    const struct store *store = &context->store;
    scoped_record record = { 0 };
    scoped_free char *draft = NULL;
    if (read_observation(json, backend, &record, err) < 0)
        return error_result(err);
    if (faccessat(store->sandboxes_fd, record.id, F_OK, 0) == 0 || is_in_trash(store, &record))
        return 0;
    localise(&record, context->settings);
    scoped_fd fd = store_draft(store, &draft, err);
    if (fd < 0)
        return fd;
    if (file_write(fd, EXPIRY_BORROWED, "", 0, 0600) < 0)
        return fail(err, errno, "cannot write to the state directory: %m");
    if (record_save(&record, fd, err) == 0 &&
        store_publish(store, draft, &record, UINT64_MAX, err) == 0)
        return unlinkat(fd, EXPIRY_BORROWED, 0), 0;
    tree_remove(store->trash_fd, draft, &(struct error){ 0 });
    return err->reason == REASON_ID_TAKEN ? 0 : error_result(err);
}

static const json_t *find_observation(const json_t *observations, const struct record *known)
{
    for (size_t i = 0; i < json_array_size(observations); i++) {
        const json_t *json = json_array_get(observations, i);
        const char *id = json_member_text(json, "id");
        if (id && text_equal(id, known->id) &&
            json_integer_value(json_object_get(json, "created_ms")) ==
                (json_int_t)known->created_ms)
            return json;
    }
    return NULL;
}

/* `observations` may save asking the engine. A sandbox that somebody is working on is left alone.
 */
static int refresh(const struct context *context, const char *id, const json_t *observations,
                   struct error *err)
{
    const struct store *store = &context->store;
    const struct backend *backend;
    struct error ignored;
    scoped_record known = { 0 }, current = { 0 };
    scoped_json *fetched = NULL;
    scoped_fd fd = store_find(store, id, &ignored);
    if (fd < 0 || store_is_running(fd) || record_load(&known, fd, &ignored) < 0 ||
        !(backend = backend_find(known.backend, &ignored)) || !backend->shared ||
        flock(fd, LOCK_EX | LOCK_NB) < 0)
        return 0;
    record_fini(&known);
    if (store_is_running(fd) || !store_holds(store, id, fd) ||
        record_load(&known, fd, &ignored) < 0)
        return 0;
    const json_t *json = find_observation(observations, &known);
    if (!json &&
        backend->shared->lookup(&(struct box_spec){ store, &known, fd }, &fetched, err) < 0) {
        if (err->reason != REASON_BOX_GONE)
            return error_result(err);
        scoped_free char *exit_reason = xformat("is gone: %s", err->text);
        store_discard(store, id, exit_reason, &ignored);
        flock(fd, LOCK_UN);
        keeper_sweep_later(store);
        return 0;
    }
    if (!json && !fetched)
        return 0;
    if (read_observation(json ? json : fetched, backend, &current, err) < 0)
        return error_result(err);
    if (!text_equal(current.id, id))
        return fail(err, EBADMSG, "the record that %s has is another sandbox's", backend->name);
    /* The engine may have lost every later record, so its first one replaces nothing. */
    if (json_is_true(json_object_get(current.box, "as_made")))
        json_object_set(known.box, "running", json_object_get(current.box, "running"));
    else
        follow(&known, &current, context->settings);
    return record_save(&known, fd, err);
}

static const struct backend *discovering_backend(const struct settings *settings)
{
    const struct backend *backend = backend_find(settings->backend, &(struct error){ 0 });
    return backend && backend->shared ? backend : NULL;
}

int discover_one(const struct caller *caller, const char *id, struct error *err)
{
    const struct context *context = caller->context;
    const struct backend *backend = discovering_backend(context->settings);
    if (record_check_id(id, err) < 0)
        return 0; /* Whoever looks for it next says so. */
    if (!context_store(caller->context, err) || refresh(context, id, NULL, err) < 0)
        return error_result(err);
    if (!backend || faccessat(context->store.sandboxes_fd, id, F_OK, 0) == 0)
        return 0;
    scoped_json *observations = json_array();
    if (backend->shared->discover(context->settings, id, observations, err) < 0)
        return error_result(err);
    if (json_array_size(observations) &&
        adopt(context, backend, json_array_get(observations, 0), err) < 0)
        return fail_context(err, "cannot use sandbox '%s'", id);
    return 0;
}

int discover_all(const struct caller *caller, struct error *err)
{
    const struct context *context = caller->context;
    const struct backend *backend = discovering_backend(context->settings);
    struct error ignored; /* One bad record must not hide the rest. Using it says what is wrong. */
    scoped_strings ids = { 0 };
    if (!backend)
        return 0;
    scoped_json *observations = json_array();
    if (!context_store(caller->context, err) ||
        backend->shared->discover(context->settings, NULL, observations, err) < 0)
        return error_result(err);
    folder_list(context->store.sandboxes_fd, &ids);
    for (size_t i = 0; i < ids.count; i++)
        refresh(context, ids.items[i], observations, &ignored);
    for (size_t i = 0; i < json_array_size(observations); i++)
        adopt(context, backend, json_array_get(observations, i), &ignored);
    return 0;
}

int discover_save(const struct sandbox *sandbox, struct error *err)
{
    const struct backend *backend = sandbox->backend;
    struct box_spec spec = sandbox_spec(sandbox);
    if (record_save(&sandbox->record, sandbox->dir_fd, err) < 0)
        return error_result(err);
    return backend->shared ? backend->shared->announce(&spec, err) : 0;
}
