/* Commands that make, list and end sandboxes. */
#include <stdio.h>

#include "base/clock.h"
#include "base/units.h"
#include "front/cli/command.h"
#include "sandbox/checkpoints.h"
#include "sandbox/copy.h"
#include "sandbox/pause.h"
#include "sandbox/project.h"
#include "sandbox/project/review.h"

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
    scoped_strings notes = { 0 };
    project_report(&sandbox, NULL, &notes);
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
    if (item->unapplied_text)
        print_notice("'%s' has unapplied %s; see `cubby diff %s`", record->id, item->unapplied_text,
                     record->id);
    else if (item->kept_until_ms)
        print_notice("'%s' has nothing unapplied, and is kept until %.10s", record->id,
                     clock_text(item->kept_until_ms).text);
    else if (record->project && !item->unapplied)
        print_notice("'%s' may have unapplied changes; see `cubby diff %s`", record->id,
                     record->id);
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
    project_examine_all(&invocation->caller, &listing);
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
    return sandbox_reset(&invocation->caller, invocation_sandbox_id(invocation, 0),
                         invocation_option(invocation, "discard"), &sandbox, err);
}

static int switch_pause(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (invocation_refuse_creation_flags(invocation, err) < 0 ||
        sandbox_open(&invocation->caller, invocation_sandbox_id(invocation, 0), &sandbox, err) < 0)
        return error_result(err);
    return text_equal(invocation->command->name, "pause") ? sandbox_pause(&sandbox, err)
                                                          : sandbox_resume(&sandbox, err);
}

/* Goes on past a failure, and reports the last one as its own. */
static int destroy(struct invocation *invocation, struct error *err)
{
    int result = 0;
    bool all = invocation_option(invocation, "all");
    scoped(sandbox_listing_fini) struct sandbox_listing listing = { 0 };
    if (all == (invocation->operands.count > 0))
        return fail(err, EINVAL, "usage: cubby rm %s", invocation->command->usage);
    if (all && sandbox_list(&invocation->caller, &listing, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < listing.count; i++)
        if (!listing.items[i].record.wrap.server)
            strings_add(&invocation->operands, listing.items[i].record.id);
    scoped_free char *ids = strings_join(&invocation->operands, " ");
    json_put(invocation->audit, "sandbox", json_format("%.4000s", ids));
    for (size_t i = 0; i < invocation->operands.count; i++) {
        struct error failure;
        if (sandbox_destroy(&invocation->caller, invocation->operands.items[i],
                            invocation_option(invocation, "discard"), &failure) == 0 ||
            (all && failure.reason == REASON_NO_SANDBOX))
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
    { "list", "[--json]", "List the sandboxes, and the unapplied work that each holds.",
      (const struct option_row[]){ OPTION_JSON, { 0 } }, .unlogged = true, .run = list },
    { "restart", "ID", 
      "End a sandbox's processes and start it again. Its files stay, and a project is synced.",
      NULL, 1, 1, .run = restart },
    { "pause", "ID",
      "Make a sandbox's processes stand still. They keep their memory, and go on when it is next used.",
      NULL, 1, 1, .run = switch_pause },
    { "resume", "ID", "Let a paused sandbox's processes go on.", NULL, 1, 1, .run = switch_pause },
    { "reset", "[--discard] ID",
      "Erase everything written in a sandbox and start it again, with its project as it is now.",
      (const struct option_row[]){
          { "discard", NULL, "Even if it has changes to a project that were not applied." },
          { 0 } },
      1, 1, .run = reset },
    { "rm", "[--discard] ID... | --all", "Destroy sandboxes and their files.",
      (const struct option_row[]){
          { "discard", NULL, "Even if they have changes to a project that were not applied." },
          { "all", NULL, "Every sandbox but those of wrapped servers." },
          { 0 } },
      0, OPERANDS_UNLIMITED, .run = destroy },
    { 0 },
};
/* clang-format on */

/* Commands that save a sandbox's files and go back to them. */

static int act(struct invocation *invocation, enum checkpoint_action action, struct error *err)
{
    scoped(checkpoint_result_fini) struct checkpoint_result result = { 0 };
    const char *id = invocation_sandbox_id(invocation, 0), *name = invocation->operands.items[1];
    if (invocation_refuse_creation_flags(invocation, err) < 0 ||
        checkpoint_act(&invocation->caller, id, action, name, &result, err) < 0)
        return error_result(err);
    json_put(invocation->audit, "checkpoint", json_text(name));
    if (result.stopped)
        print_notice("every process in '%s' was stopped; it starts again when next used", id);
    return 0;
}

static int checkpoint(struct invocation *invocation, struct error *err)
{
    bool replace = invocation_option(invocation, "replace");
    bool delete = invocation_option(invocation, "delete");
    if (replace && delete)
        return fail(err, EINVAL, "give --replace or --delete, not both");
    return act(invocation,
               delete    ? CHECKPOINT_DELETE
               : replace ? CHECKPOINT_REPLACE
                         : CHECKPOINT_ADD,
               err);
}

static int restore(struct invocation *invocation, struct error *err)
{
    return act(invocation, CHECKPOINT_RESTORE, err);
}

/* clang-format off */
const struct command commands_checkpoints[] = {
    { "checkpoint", "[OPTIONS] ID NAME",
      "Save a sandbox's files under a name. On the native backend its processes go on; elsewhere "
      "they are stopped.",
      (const struct option_row[]){
          { "replace", NULL, "Overwrite a checkpoint of this name." },
          { "delete", NULL, "Delete this checkpoint instead of saving one." },
          { 0 } },
      2, 2, .run = checkpoint },
    { "restore", "ID NAME",
      "Put a sandbox's files back as they were at a checkpoint. Its processes are stopped.",
      NULL, 2, 2, .run = restore },
    { 0 },
};
/* clang-format on */

/* The id in "ID:PATH", or NULL for a host path. As with scp, "./a:b" is a host path. */
static char *sandbox_of(const char *operand)
{
    size_t length = strcspn(operand, ":/");
    return length && operand[length] == ':' ? xstrndup(operand, length) : NULL;
}

static int copy(struct invocation *invocation, struct error *err)
{
    const char *source = invocation->operands.items[0], *target = invocation->operands.items[1];
    scoped_free char *from = sandbox_of(source), *to = sandbox_of(target);
    if (!from == !to || !*source || !*target)
        return fail(err, EINVAL,
                    "exactly one side must be ID:PATH, as in `cubby cp data.csv "
                    "work:data.csv`; write a host path that has a colon as ./a:b");
    const char *id = from ? from : to, *inside = (from ? source : target) + strlen(id) + 1;
    scoped(progress_bar_fini) struct progress_bar bar = { 0 };
    struct caller caller = { &invocation->context, -1, progress_bar_draw, &bar };
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    struct transfer_totals totals;
    json_put(invocation->audit, "sandbox", json_format("%.*s", SANDBOX_ID_MAX, id));
    if (!*inside)
        inside = ".";
    if (sandbox_open(&caller, id, &sandbox, err) < 0 ||
        (from ? copy_out(&sandbox, inside, target, &totals, err)
              : copy_in(&sandbox, source, inside, &totals, err)) < 0)
        return error_result(err);
    progress_bar_fini(&bar);
    json_put_number(invocation->audit, "files", totals.files);
    json_put_number(invocation->audit, "bytes", totals.bytes);
    if (totals.skipped)
        print_notice(
            "skipped %ju: devices, FIFOs, sockets, links that point outside, or set-id bits",
            (uintmax_t)totals.skipped);
    return 0;
}

const struct command commands_copy[] = {
    { "cp", "SOURCE DESTINATION",
      "Copy a file or folder into or out of a sandbox. One side is ID:PATH. A folder's contents "
      "land in the destination; a file goes inside a destination that is a folder.",
      NULL, 2, 2, .run = copy },
    { 0 },
};
