/* Commands with which a person reviews a sandbox's changes to a project, and takes them. */
#include "front/cli/command.h"

#include <signal.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/utf8.h"
#include "sandbox/project/review.h"
#include "sandbox/project/sync.h"
#include "storage/project/patch.h"
#include "storage/project/undo.h"

static int open_project(struct invocation *invocation, struct sandbox *sandbox,
                        struct strings *paths, struct error *err)
{
    const char *id = invocation_sandbox_id(invocation, 0);
    if (invocation_refuse_creation_flags(invocation, err) < 0 ||
        sandbox_open_locked(&invocation->caller, id, sandbox, err) < 0 ||
        review_check_project(&sandbox->record, err) < 0)
        return error_result(err);
    for (size_t i = 1; i < invocation->operands.count; i++)
        if (paths_add(paths, sandbox->record.project, invocation->operands.items[i], err) < 0)
            return error_result(err);
    return 0;
}

static void print_changes(const struct changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        print_change(stdout, change_kind(&changes->items[i]), changes->items[i].path);
    fflush(stdout);
}

static void print_omissions(const struct changes *changes)
{
    scoped_strings notes = { 0 };
    changes_describe_omissions(changes, &notes);
    print_notices(&notes);
}

static void print_warnings(const struct changes *changes)
{
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = &changes->items[i];
        scoped_free char *safe = utf8_printable(change->path);
        if (change->conflict)
            print_notice("'%s' has changed on the host too, and the two conflict", safe);
        if (change->caution)
            print_notice("'%s' is %s, and is applied only if named", safe, change->caution);
    }
    print_omissions(changes);
}

static void warn_of_controls(const struct changes *changes)
{
    for (size_t i = 0; i < changes->count; i++) {
        if (!changes->items[i].has_controls)
            continue;
        scoped_free char *safe = utf8_printable(changes->items[i].path);
        print_notice("'%s' has control characters that can hide text on a terminal; run `cubby "
                     "diff` with no pipe to see them",
                     safe);
    }
}

static void print_listing_json(const struct changes *changes)
{
    scoped_json *listing = json_pack("{s:o}", "changes", changes_json(changes, SIZE_MAX));
    scoped_strings omitted = { 0 };
    for (size_t i = 0; i < OMISSION_COUNT; i++)
        strings_extend(&omitted, &changes->omitted[i]);
    json_put(listing, "left_out", json_names(&omitted));
    print_json(listing);
}

/* Through a file, so that the helper that makes the patch writes to nothing of the user's. */
static int print_patch(const struct sandbox *sandbox, const struct changes *changes,
                       struct error *err)
{
    scoped_fd fd = spool_open(sandbox->dir_fd, err);
    scoped_strings left_out = { 0 };
    scoped_buffer chunk = { 0 };
    const struct patch_request request = { changes,
                                           isatty(STDOUT_FILENO) ? PATCH_TERMINAL : PATCH_EXACT,
                                           .out_fd = fd };
    if (fd < 0 || patch_write(&request, &left_out, err) < 0)
        return error_result(err);
    if (left_out.count)
        return fail(err, EIO, "the patch is incomplete; try again");
    ssize_t got = lseek(fd, 0, SEEK_SET);
    for (; got >= 0 && (got = buffer_read(&chunk, fd, MIB)) > 0; chunk.length = 0)
        if (fd_write_all(STDOUT_FILENO, chunk.data, chunk.length) < 0)
            return fail(err, errno, "cannot write the output: %m");
    return got < 0 ? fail(err, errno, "cannot read the patch: %m") : 0;
}

/* The sandbox is not locked meanwhile, since a pager or a question may wait for hours. */
static int show(struct sandbox *sandbox, const struct changes *changes, struct error *err)
{
    sandbox_unlock(sandbox);
    if (print_patch(sandbox, changes, err) < 0)
        return error_result(err);
    if (!isatty(STDOUT_FILENO))
        warn_of_controls(changes);
    print_warnings(changes);
    return 0;
}

static int note_shown(struct sandbox *sandbox, const struct changes *changes, bool ignored,
                      struct error *err)
{
    const struct box_spec spec = sandbox_spec(sandbox);
    flock(sandbox->dir_fd, LOCK_EX);
    int result = apply_note_shown(&spec, changes, ignored, err);
    sandbox_unlock(sandbox);
    return result;
}

static int diff(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_strings paths = { 0 };
    scoped_changes changes = CHANGES_EMPTY;
    bool ignored = invocation_option(invocation, "ignored");
    if (open_project(invocation, &sandbox, &paths, err) < 0 ||
        project_review(&sandbox, (struct scan_options){ paths, ignored }, &changes, err) < 0)
        return error_result(err);
    sandbox_unlock(&sandbox);

    json_put_number(invocation->audit, "files", changes.count);
    if (invocation_option(invocation, "json")) {
        print_listing_json(&changes);
        return 0;
    }
    if (invocation_option(invocation, "list")) {
        print_changes(&changes);
        print_warnings(&changes);
        return 0;
    }
    if (show(&sandbox, &changes, err) < 0)
        return err->code == EPIPE ? 128 + SIGPIPE : error_result(err);
    int noted = note_shown(&sandbox, &changes, ignored, err);
    if (noted != -ENOSPC && noted != -EDQUOT)
        return noted;
    print_notice("the state directory's disk is full; free some space and run `cubby diff` again "
                 "before `cubby apply`");
    return 0;
}

static int undo(struct invocation *invocation, bool dry_run, struct error *err)
{
    const char *id = invocation_sandbox_id(invocation, 0);
    scoped_changes reversal = CHANGES_EMPTY;
    if (invocation->operands.count > 1 || invocation_option(invocation, "force") ||
        invocation_option(invocation, "keep-host"))
        return fail(err, EINVAL,
                    "--undo takes back the whole of the last apply; give it no paths, --force or "
                    "--keep-host");
    const struct store *store = context_store(&invocation->context, err);
    int left = store ? undo_last(store, id, (struct undo_request){ dry_run }, &reversal, err) : -1;
    if (left < 0)
        return error_result(err);
    json_put(invocation->audit, "undo", json_true());
    json_put_number(invocation->audit, "files", dry_run ? 0 : reversal.count);
    print_changes(&reversal);
    print_notice(dry_run ? "this was a dry run; nothing was written" : "the last apply is undone");
    if (left && !dry_run)
        print_notice("%d earlier %s can be undone in the same way", left,
                     left == 1 ? "apply" : "applies");
    return 0;
}

static int apply_reviewed(struct invocation *invocation, struct apply_request request,
                          struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_strings paths = { 0 };
    scoped_changes applied = CHANGES_EMPTY, held = CHANGES_EMPTY;
    if (open_project(invocation, &sandbox, &paths, err) < 0)
        return error_result(err);
    request.paths = paths;
    if (project_apply(&sandbox, request, &applied, &held, err) < 0)
        return error_result(err);
    sandbox_unlock(&sandbox);

    json_put_number(invocation->audit, "files", request.dry_run ? 0 : applied.count);
    for (size_t i = 0; i < applied.count; i++) {
        const struct change *change = &applied.items[i];
        bool kept = change->conflict && request.conflicts == CONFLICTS_HOST_WINS;
        print_change(stdout,
                     kept               ? "kept"
                     : change->conflict ? "forced"
                                        : change_kind(change),
                     change->path);
    }
    fflush(stdout);
    print_warnings(&held);
    print_omissions(&applied);
    if (request.dry_run)
        print_notice("this was a dry run; nothing was written");
    else if (applied.count)
        print_notice("applied to %s; `cubby apply --undo %s` takes it back", sandbox.record.project,
                     sandbox.record.id);
    else
        print_notice("there was nothing to apply");
    return 0;
}

static int show_and_ask(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_strings paths = { 0 };
    scoped_changes changes = CHANGES_EMPTY;
    char answer[16] = "";
    if (open_project(invocation, &sandbox, &paths, err) < 0 ||
        project_review(&sandbox, (struct scan_options){ paths }, &changes, err) < 0 ||
        show(&sandbox, &changes, err) < 0)
        return error_result(err);
    fputs("Apply these changes? [y/N] ", stdout);
    fflush(stdout);
    if (!fgets(answer, sizeof answer, stdin) ||
        text_index_any_case(WORDS("y\n", "yes\n"), answer) < 0)
        return fail(err, ECANCELED, "nothing was applied");
    return note_shown(&sandbox, &changes, false, err);
}

static int apply(struct invocation *invocation, struct error *err)
{
    bool force = invocation_option(invocation, "force"),
         keep = invocation_option(invocation, "keep-host");
    const struct apply_request request = { .dry_run = invocation_option(invocation, "dry-run"),
                                           .conflicts = force  ? CONFLICTS_SANDBOX_WINS
                                                        : keep ? CONFLICTS_HOST_WINS
                                                               : CONFLICTS_REFUSE };
    if (invocation_option(invocation, "undo"))
        return undo(invocation, request.dry_run, err);
    if (force && keep)
        return fail(err, EINVAL, "give --force or --keep-host, not both");
    int result = apply_reviewed(invocation, request, err);
    if (!failed_as(result, err, REASON_NOT_REVIEWED) || !isatty(STDIN_FILENO) ||
        !isatty(STDOUT_FILENO))
        return result;
    return show_and_ask(invocation, err) < 0 ? error_result(err)
                                             : apply_reviewed(invocation, request, err);
}

static int sync_project(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_sync_result result = SYNC_RESULT_EMPTY;
    scoped(progress_bar_fini) struct progress_bar bar = { 0 };
    invocation->caller.progress = progress_bar_draw;
    invocation->caller.user = &bar;
    int synced =
        open_project(invocation, &sandbox, NULL, err) < 0
            ? -1
            : project_sync(&sandbox, invocation_option(invocation, "markers"), &result, err);
    invocation->caller = (struct caller){ &invocation->context, -1 };
    if (synced < 0)
        return error_result(err);
    sandbox_unlock(&sandbox);
    progress_bar_fini(&bar);
    json_put_number(invocation->audit, "files", result.files.sent.count);
    print_changes(&result.files.sent);
    if (result.needs_restart)
        print_notice(
            "the project has a new large ignored folder, which shows after `cubby restart %s`",
            sandbox.record.id);
    return result.files.conflicts.count || result.files.marked.count;
}

static int fetch(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_strings refs = { 0 };
    if (open_project(invocation, &sandbox, NULL, err) < 0)
        return error_result(err);
    int result = project_fetch(&sandbox, &refs, err);
    sandbox_unlock(&sandbox);
    json_put_number(invocation->audit, "refs", refs.count);
    for (size_t i = 0; i < refs.count; i++)
        print_change(stdout, "fetched", refs.items[i]);
    if (result == 0 && !refs.count)
        print_notice("there were no commits to fetch");
    return result;
}

/* clang-format off */
const struct command commands_review[] = {
    { "diff", "[OPTIONS] ID [PATH...]",
      "Print a sandbox's changes to its project as a patch. `cubby apply` takes only what this "
      "last printed. Paths start at the top of the project.",
      (const struct option_row[]){
          { "list", NULL, "Only list the files. This does not count as a review." },
          { "json", NULL, "The same, as JSON." },
          { "ignored", NULL, "Include what .gitignore covers, here and in the next apply." },
          { 0 } },
      1, OPERANDS_UNLIMITED, .run = diff },
    { "apply", "[OPTIONS] ID [PATH...]",
      "Merge the changes that `cubby diff` showed into the project on the host. On a terminal it "
      "shows them and asks, if they have not been shown. Hooks, start-up files, editor, agent and "
      "CI settings and links that point outside are left out unless named.",
      (const struct option_row[]){
          { "dry-run", NULL, "Print the plan and write nothing." },
          { "force", NULL, "Take the sandbox's side of each conflict." },
          { "keep-host", NULL, "Leave each file with a conflict as the host has it, for good." },
          { "undo", NULL, "Take back the sandbox's last apply, even if the sandbox is gone. Repeat "
            "it to go further back." },
          { 0 } },
      1, OPERANDS_UNLIMITED, .run = apply },
    { "sync", "[--markers] ID",
      "Merge the host's later changes and commits into a sandbox's project. A file with a conflict "
      "is left as it is, and the exit code is then 1.",
      (const struct option_row[]){
          { "markers", NULL, "Write conflict markers into such a file, to settle it inside." },
          { 0 } },
      1, 1, .run = sync_project },
    { "fetch", "ID",
      "Bring a sandbox's commits to the host's repository as the branch cubby/ID, with its other "
      "branches, stashes and tags. Your own branches and files stay as they are.",
      NULL, 1, 1, .run = fetch },
    { 0 },
};
/* clang-format on */
