/* Commands that make, list and end sandboxes. */
#include "front/cli/command.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/units.h"
#include "sandbox/grants.h"
#include "sandbox/project.h"

int invocation_create_sandbox(struct invocation *invocation, const struct sandbox_options *options,
                              struct sandbox *sandbox, struct error *err)
{
    scoped(progress_bar_fini) struct progress_bar bar = { 0 };
    const struct caller watched = { &invocation->context, -1, progress_bar_draw, &bar };
    int result = sandbox_create(&watched, options, sandbox, err);
    sandbox->caller = &invocation->caller;
    if (result == 0)
        json_put(invocation->audit, "sandbox", json_string(sandbox->record.id));
    return result;
}

static int create(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    const struct sandbox_options options = {
        .id = invocation->operands.count ? invocation_sandbox_id(invocation, 0) : NULL,
        .persistent = true,
        .from = invocation_option(invocation, "from"),
    };
    if (invocation_create_sandbox(invocation, &options, &sandbox, err) < 0)
        return error_result(err);
    puts(sandbox.record.id);
    scoped_strings hidden = { 0 }, notes = { 0 };
    project_report(&sandbox, &hidden, &notes);
    grants_report(&sandbox, NULL, NULL, &notes);
    print_notices(&notes);
    if (sandbox.stopped_source)
        print_notice("every process in '%s' was stopped for the copy", options.from);
    return 0;
}

static void add_row(struct strings *cells, const struct sandbox_summary *item)
{
    const struct record *record = &item->record;
    uint64_t now_ms = clock_wall_ms();
    uint64_t age_ms = MAX((now_ms - MIN(now_ms, record->created_ms)) / SECOND_MS, 1) * SECOND_MS;
    strings_add(cells, record->id);
    if (item->problem) {
        strings_split(cells, "unreadable - - - -", " ");
        print_notice("sandbox '%s': %s", record->id, item->problem);
        return;
    }
    if (item->kept_until_ms)
        print_notice("'%s' is kept until %.10s for `cubby diff %s` and `cubby apply %s`",
                     record->id, clock_text(item->kept_until_ms).text, record->id, record->id);
    strings_add(cells, item->running ? "running" : "stopped");
    strings_add(cells, record->kept_since_ms ? "kept"
                       : record->temporary   ? "temporary"
                                             : "persistent");
    strings_add(cells, record->image);
    strings_add(cells, network_mode_names[record->network.mode]);
    strings_add(cells, units_duration(age_ms).text);
}

static int list(struct invocation *invocation, struct error *err)
{
    scoped(sandbox_listing_fini) struct sandbox_listing listing = { 0 };
    if (sandbox_list(&invocation->caller, &listing, err) < 0)
        return error_result(err);
    sandbox_sweep_later(&invocation->context);
    if (invocation_option(invocation, "json")) {
        scoped_json *json = sandbox_listing_json(&listing);
        print_json(json);
        return 0;
    }
    scoped_strings cells = { 0 };
    strings_split(&cells, "ID STATUS KIND IMAGE NETWORK AGE", " ");
    size_t columns = cells.count;
    for (size_t i = 0; i < listing.count; i++)
        add_row(&cells, &listing.items[i]);
    print_table(&cells, columns);
    return 0;
}

static int restart(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (invocation_refuse_creation_flags(invocation, err) < 0)
        return error_result(err);
    return sandbox_restart(&invocation->caller, invocation_sandbox_id(invocation, 0), &sandbox,
                           err);
}

static int reset(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (invocation_refuse_creation_flags(invocation, err) < 0)
        return error_result(err);
    return sandbox_reset(&invocation->caller, invocation_sandbox_id(invocation, 0), &sandbox, err);
}

/* Goes on past a failure, and reports the last one as its own. */
static int destroy(struct invocation *invocation, struct error *err)
{
    int result = 0;
    scoped_free char *ids = strings_join(&invocation->operands, " ");
    json_put(invocation->audit, "sandbox", json_format("%.4000s", ids));
    for (size_t i = 0; i < invocation->operands.count; i++) {
        struct error failure;
        if (sandbox_destroy(&invocation->caller, invocation->operands.items[i],
                            invocation_option(invocation, "discard"), &failure) == 0)
            continue;
        if (result < 0)
            print_notice("%s", err->text);
        *err = failure;
        result = error_result(err);
    }
    return result;
}

/* clang-format off */
const struct command commands_sandboxes[] = {
    { "create", "[OPTIONS] [ID]",
      "Make a persistent sandbox and print its id. It keeps the settings that it is made with.",
      (const struct option_row[]){
          { "from", "ID[@CHECKPOINT]", "Start as an independent copy of another sandbox's files." },
          { 0 } },
      0, 1, .run = create },
    { "list", "[--json]", "List the sandboxes.",
      (const struct option_row[]){ OPTION_JSON, { 0 } }, .unlogged = true, .run = list },
    { "restart", "ID", "End a sandbox's processes and start it again. Its files stay.",
      NULL, 1, 1, .run = restart },
    { "reset", "ID", "Erase everything written in a sandbox and start it again.",
      NULL, 1, 1, .run = reset },
    { "rm", "[--discard] ID...", "Destroy sandboxes and their files.",
      (const struct option_row[]){
          { "discard", NULL, "Even if they have changes to a project that were not applied." },
          { 0 } },
      1, OPERANDS_UNLIMITED, .run = destroy },
    { 0 },
};
/* clang-format on */
