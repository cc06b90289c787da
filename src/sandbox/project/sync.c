#include "sandbox/project/sync.h"

#include "sandbox/code/run.h"
#include "sandbox/code/scripts.h"
#include "sandbox/files.h"
#include "sandbox/jobs.h"
#include "sandbox/project/review.h"
#include "storage/project/base.h"
#include "storage/project/host.h"

#define SCRIPT_MS (2 * MINUTE_MS)
#define SCRIPT_MUST_WAIT 75

static char *take_base(struct sandbox *sandbox, struct error *err)
{
    const struct box_spec spec = sandbox_spec(sandbox);
    return base_take(
        &spec, &(struct base_watcher){ sandbox->caller->progress, sandbox->caller->user }, err);
}

int project_take_base(struct sandbox *sandbox, struct error *err)
{
    struct record *record = &sandbox->record;
    if (!record->project)
        return 0;
    char *base = take_base(sandbox, err);
    if (!base)
        return error_result(err);
    base_assign(&record->base, base);
    base_assign(&record->ancestor, record->project_sent ? NULL : xstrdup(base));
    return 0;
}

static int send_files(struct sandbox *sandbox, const char *base, struct sending *sending,
                      struct error *err)
{
    scoped_wire guest = WIRE_CLOSED;
    const struct box_spec spec = sandbox_spec(sandbox);
    sending->old = sandbox->record.ancestor;
    sending->new = base;
    sending->progress = sandbox->caller->progress;
    sending->user = sandbox->caller->user;
    sending->guest = &guest;
    int result = project_connect(sandbox, &guest, err) < 0 ? error_result(err)
                                                           : send_base(&spec, sending, err);
    sending->guest = NULL;
    return result;
}

/* Until this, the sandbox's files are only ahead of its ancestor, which the next try makes good. */
static int move_ancestor(struct sandbox *sandbox, const char *base, struct sending *sending,
                         struct error *err)
{
    struct record *record = &sandbox->record;
    const struct box_spec spec = sandbox_spec(sandbox);
    scoped_free char *old = take(record->ancestor);
    record->ancestor = xstrdup(base);
    changes_sort(&sending->withheld);
    if (base_amend_ancestor(&spec, record, &sending->withheld, err) == 0)
        return 0;
    base_assign(&record->ancestor, take(old));
    return error_result(err);
}

int project_send(struct sandbox *sandbox, struct error *err)
{
    scoped(sending_fini) struct sending sending = { SENDING_EMPTY };
    const char *base = sandbox->record.base;
    if (sandbox->record.ancestor)
        return 0;
    if (send_files(sandbox, base, &sending, err) < 0 ||
        move_ancestor(sandbox, base, &sending, err) < 0)
        return fail_context(err, "cannot send the project to the sandbox");
    return 0;
}

void project_introduce_user(struct sandbox *sandbox)
{
    scoped_base_facts facts = { 0 };
    struct error ignored; /* Git then has the name that any sandbox gives it. */
    if (sandbox->record.base &&
        base_facts_load(sandbox->store, sandbox->record.base, &facts, &ignored) == 0 &&
        facts.identity)
        files_write(sandbox,
                    &(struct file_to_write){ "~/.config/git/config", bytes_of(facts.identity), -1 },
                    1, &ignored);
}

static int run_script(struct sandbox *sandbox, const struct job_request *request,
                      struct outcome *outcome, struct error *err)
{
    return jobs_run(sandbox, request,
                    &(struct output_view){ .wait_ms = 2 * SCRIPT_MS, .max_bytes = 2 * KIB },
                    outcome, err);
}

void project_link_own_path(struct sandbox *sandbox)
{
    scoped_strings args = { 0 };
    scoped_outcome outcome = { 0 };
    if (!host_path_fits_inside(&sandbox->record))
        return;
    words_add(&args, WORDS("sh", "-c",
                           "[ -e \"$0\" ] || { mkdir -p \"${0%/*}/\" && ln -s \"$1\" \"$0\"; }",
                           sandbox->record.project, WORKSPACE));
    run_script(sandbox,
               &(struct job_request){ .args = &args, .user = "root", .timeout_ms = SCRIPT_MS },
               &outcome, &(struct error){ 0 });
}

/* Syncing */

void sync_result_fini(struct sync_result *result)
{
    sending_fini(&result->files);
}

static const char *or_none(const char *text)
{
    return text ? text : "-";
}

/* 1 if they must wait. */
static int follow_refs(struct sandbox *sandbox, const struct diverged *git, struct error *err)
{
    scoped_buffer moves = { 0 };
    scoped_strings args = { 0 }, env = { 0 }, lines = { 0 };
    scoped_outcome outcome = { 0 };
    const char *name;
    json_t *object;
    /* Deletions first, since a branch may take the name of a folder of branches. */
    for (int side = 0; side < 2; side++)
        json_object_foreach (git->refs[side], name, object) {
            const char *old = json_member_text(git->refs[0], name),
                       *new = json_member_text(git->refs[1], name);
            if (text_starts(name, "refs/") && (side ? !old || !text_equal(old, new) : !new))
                buffer_printf(&moves, "%s %s %s\n", or_none(old), or_none(new), name);
        }
    const char *heads[] = { or_none(json_member_text(git->refs[0], "HEAD")),
                            or_none(json_member_text(git->refs[1], "HEAD")) };
    const char *branches[] = { or_none(git->branches[0]), or_none(git->branches[1]) };
    if (!moves.length && text_equal(heads[0], heads[1]) && text_equal(branches[0], branches[1]))
        return 0;
    code_script_job(script_follow_sh, git->repository, &args, &env);
    words_add(&args, WORDS(branches[0], heads[0], branches[1], heads[1]));
    const struct job_request request = {
        .args = &args, .env = &env, .input = buffer_bytes(&moves), .timeout_ms = SCRIPT_MS
    };
    if (run_script(sandbox, &request, &outcome, err) < 0)
        return error_result(err);
    strings_split(&lines, buffer_text(&outcome.streams[STREAM_OUT].text), "\n");
    for (size_t i = 0; i < lines.count; i++)
        caller_notice(sandbox->caller, "In '%.300s': %s", git->repository, lines.items[i]);
    if (outcome.status == JOB_EXITED &&
        (!outcome.exit_code || outcome.exit_code == SCRIPT_MUST_WAIT))
        return outcome.exit_code != 0;
    error_set(
        err, EIO,
        "the host's files are in, but git in the sandbox could not move the branches of '%.300s'",
        git->repository);
    program_quote(buffer_bytes(&outcome.streams[STREAM_ERR].text), err);
    return error_result(err);
}

/* Both sides rebuild what git ignores, and neither cares for the other's. */
static int find_ignored(struct sandbox *sandbox, struct strings *ignored, struct error *err)
{
    scoped_changes changes = CHANGES_EMPTY;
    if (project_review(sandbox, (struct scan_options){ 0 }, &changes, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < changes.omitted[OMITTED_IGNORED].count; i++) {
        const char *path = changes.omitted[OMITTED_IGNORED].items[i];
        strings_adopt(ignored, xstrndup(path, strlen(path) - !*basename(path)));
    }
    return 0;
}

/* What does not follow now stays in the ancestor as it was, for the next sync. */
static int follow_all(struct sandbox *sandbox, struct sending *files, struct error *err)
{
    int result = files->conflicts.count > 0;
    for (size_t i = 0; i < files->diverged_count && !result; i++)
        result = follow_refs(sandbox, &files->diverged[i], err);
    for (size_t i = 0; result && i < files->git_state.count; i++)
        changes_add(&files->withheld, &files->git_state.items[i]);
    return MIN(result, 0);
}

static void report(const struct sandbox *sandbox, const struct sync_result *result)
{
    scoped_free char *marked = paths_describe(&result->files.marked),
                     *left = paths_describe(&result->files.conflicts);
    const char *id = sandbox->record.id;
    if (result->files.marked.count)
        caller_notice(sandbox->caller, "There are conflict markers to settle in %s.", marked);
    if (result->files.conflicts.count)
        caller_notice(
            sandbox->caller,
            "The host's changes to %s conflict with the sandbox's, so those "
            "files and git's branches were left as they are. %s can mark conflicts in text with "
            "`cubby sync --markers %s`, or pick a side with `cubby apply --force` or "
            "`--keep-host`.",
            left, sandbox->caller->context->wording->person, id);
}

static int compare_live_folders(const struct sandbox *sandbox, const char *base, bool *more,
                                struct error *err)
{
    scoped_base_facts old = { 0 }, new = { 0 };
    if (base_facts_load(sandbox->store, sandbox->record.ancestor, &old, err) < 0 ||
        base_facts_load(sandbox->store, base, &new, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < new.live.count && !sandbox->record.project_sent; i++)
        *more |= !strings_contain(&old.live, new.live.items[i]);
    return 0;
}

int project_sync(struct sandbox *sandbox, bool markers, struct sync_result *result,
                 struct error *err)
{
    /* First, since a review may settle the sandbox's holds on its bases. */
    scoped_strings ignored = { 0 };
    scoped_free char *base =
        find_ignored(sandbox, &ignored, err) < 0 ? NULL : take_base(sandbox, err);
    if (!base)
        return error_result(err);
    if (text_equal(base, sandbox->record.ancestor))
        return 0;
    struct error later;
    result->files.markers = markers;
    result->files.ignored = &ignored;
    int sent = compare_live_folders(sandbox, base, &result->needs_restart, err) < 0
                   ? -1
                   : send_files(sandbox, base, &result->files, err);
    result->files.ignored = NULL;
    if (sent < 0)
        return error_result(err);
    /* The files have moved on whatever git says, so the ancestor must. */
    int followed = follow_all(sandbox, &result->files, &later);
    if (move_ancestor(sandbox, base, &result->files, err) < 0)
        return error_result(err);
    report(sandbox, result);
    return followed < 0 ? fail(err, later.code, "%s", later.text) : 0;
}
