#include "sandbox/sandbox.h"

#include "base/clock.h"
#include "base/file.h"
#include "keeper/expiry.h"
#include "keeper/keeper.h"
#include "sandbox/discover.h"
#include "sandbox/gate.h"

int sandbox_list(const struct caller *caller, struct sandbox_listing *listing, struct error *err)
{
    scoped_strings ids = { 0 };
    const struct store *store = context_store(caller->context, err);
    if (!store || discover_all(caller, err) < 0)
        return error_result(err);
    custody_retire_all_due(store);
    if (folder_list(store->sandboxes_fd, &ids) < 0)
        return fail(err, errno, "cannot list the sandboxes: %m");
    strings_sort(&ids);
    *listing = (struct sandbox_listing){ xrealloc(NULL, ids.count, sizeof *listing->items), 0 };
    for (size_t i = 0; i < ids.count; i++) {
        struct error problem;
        struct sandbox_summary summary = { 0 };
        scoped_fd fd = store_find_visible(store, ids.items[i], caller->tenant, &problem);
        if (fd < 0 || store_is_spare(fd))
            continue;
        if (record_load(&summary.record, fd, &problem) < 0) {
            if (!store_holds(store, ids.items[i], fd))
                continue;
            summary.record.id = xstrdup(ids.items[i]);
            summary.problem = xstrdup(problem.text);
        }
        if (!gate_shows(caller, &summary.record)) {
            record_fini(&summary.record);
            continue;
        }
        summary.running = box_is_running(fd, &summary.record);
        if (summary.record.kept_since_ms && !summary.running)
            summary.kept_until_ms =
                custody_kept_until_ms(&(struct box_spec){ store, &summary.record, fd });
        listing->items[listing->count++] = summary;
    }
    return 0;
}

void sandbox_listing_fini(struct sandbox_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++) {
        record_fini(&listing->items[i].record);
        free(listing->items[i].problem);
    }
    free(listing->items);
    *listing = (struct sandbox_listing){ 0 };
}

json_t *sandbox_describe(const struct record *record, bool running)
{
    uint64_t now_ms = clock_wall_ms();
    json_t *entry = json_object();
    json_put(entry, "sandbox_id", json_text(record->id));
    json_put(entry, "status", json_string(running ? "running" : "stopped"));
    json_put(entry, "backend", json_text(record->backend));
    json_put(entry, "image", json_text(record->image));
    json_put(entry, "network", json_string(network_mode_names[record->network.mode]));
    if (record->network.mode == NETWORK_WEB)
        json_put(entry, "allow_hosts", json_names(&record->network.allow_hosts));
    json_put(entry, "temporary", json_boolean(record->temporary || record->kept_since_ms));
    json_put_number(entry, "age_seconds", (now_ms - MIN(now_ms, record->created_ms)) / SECOND_MS);
    json_put(entry, "owner", json_name(record->tenant));
    json_put(entry, "checkpoints", json_names(&record->checkpoints));
    json_put(entry, "project", json_name(record->project));
    if (record->project)
        json_put(entry, "apply", json_format("cubby apply %s", record->id));
    return entry;
}

static json_t *describe_summary(const struct sandbox_summary *item)
{
    if (item->problem)
        return json_pack("{s:s, s:s, s:o}", "sandbox_id", item->record.id, "status", "unreadable",
                         "problem", json_text(item->problem));
    json_t *entry = sandbox_describe(&item->record, item->running);
    if (item->kept_until_ms)
        json_put(entry, "kept_until", json_string(clock_text(item->kept_until_ms).text));
    return entry;
}

json_t *sandbox_listing_json(const struct sandbox_listing *listing)
{
    json_t *entries = json_array();
    for (size_t i = 0; i < listing->count; i++)
        json_array_append_new(entries, describe_summary(&listing->items[i]));
    return json_pack("{s:o}", "sandboxes", entries);
}

void sandbox_sweep_later(struct context *context)
{
    struct error ignored;
    const struct store *store =
        access(context->settings->state_dir, F_OK) == 0 ? context_store(context, &ignored) : NULL;
    if (store)
        keeper_sweep_later(store);
}
