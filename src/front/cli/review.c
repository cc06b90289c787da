/* Commands with which a person reviews a sandbox's changes to a project, and takes them. */
#include "front/cli/command.h"

#include <signal.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/utf8.h"
#include "storage/project/apply.h"
#include "storage/project/review.h"

static int open_project(struct invocation *invocation, struct sandbox *sandbox,
                        struct strings *paths, struct error *err)
{
    const char *id = invocation_sandbox_id(invocation, 0);
    if (invocation_refuse_creation_flags(invocation, err) < 0 ||
        sandbox_open_locked(&invocation->caller, id, sandbox, err) < 0 ||
        scan_check_project(&sandbox->record, err) < 0)
        return error_result(err);
    for (size_t i = 1; i < invocation->operands.count; i++)
        if (paths_add(paths, sandbox->record.project, invocation->operands.items[i], err) < 0)
            return error_result(err);
    return 0;
}

static void print_changes(const struct changes *changes)
{
    for (size_t i = 0; i < changes->count; i++) {
        scoped_free char *safe = utf8_printable(changes->items[i].path);
        printf("%-8s  %s\n", change_kind(&changes->items[i]), safe);
    }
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
            print_notice("'%s' changed on the host after the sandbox was made", safe);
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
    const struct patch_request request = { changes, &sandbox->record.ids,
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

static int diff(struct invocation *invocation, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_strings paths = { 0 };
    scoped_changes changes = CHANGES_EMPTY;
    if (open_project(invocation, &sandbox, &paths, err) < 0)
        return error_result(err);
    struct box_spec spec = sandbox_spec(&sandbox);
    const struct scan_options options = { paths, invocation_option(invocation, "ignored") != NULL };
    if (scan_changes(&spec, &options, &changes, err) < 0)
        return error_result(err);
    /* A pager may stay open for hours. */
    flock(sandbox.dir_fd, LOCK_UN);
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
    if (print_patch(&sandbox, &changes, err) < 0)
        return err->code == EPIPE ? 128 + SIGPIPE : error_result(err);
    if (!isatty(STDOUT_FILENO))
        warn_of_controls(&changes);
    print_warnings(&changes);
    flock(sandbox.dir_fd, LOCK_EX);
    int noted = apply_note_shown(&spec, &changes, options.ignored, err);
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
    if (invocation->operands.count > 1)
        return fail(err, EINVAL, "--undo takes back the whole of the last apply; give it no paths");
    const struct store *store = context_store(&invocation->context, err);
    if (!store || apply_undo(store, id, dry_run, &reversal, err) < 0)
        return error_result(err);
    json_put(invocation->audit, "undo", json_true());
    json_put_number(invocation->audit, "files", dry_run ? 0 : reversal.count);
    print_changes(&reversal);
    print_notice(dry_run ? "this was a dry run; nothing was written" : "the last apply is undone");
    return 0;
}

static int apply(struct invocation *invocation, struct error *err)
{
    bool dry_run = invocation_option(invocation, "dry-run");
    if (invocation_option(invocation, "undo"))
        return undo(invocation, dry_run, err);
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_strings paths = { 0 };
    scoped_changes applied = CHANGES_EMPTY, held = CHANGES_EMPTY;
    if (open_project(invocation, &sandbox, &paths, err) < 0)
        return error_result(err);
    struct box_spec spec = sandbox_spec(&sandbox);
    if (apply_changes(&spec, &paths, dry_run, &applied, &held, err) < 0)
        return error_result(err);
    flock(sandbox.dir_fd, LOCK_UN);
    json_put_number(invocation->audit, "files", dry_run ? 0 : applied.count);
    print_changes(&applied);
    print_warnings(&held);
    print_omissions(&applied);
    if (dry_run)
        print_notice("this was a dry run; nothing was written");
    else if (applied.count)
        print_notice("applied to %s; `cubby apply --undo %s` takes it back", sandbox.record.project,
                     sandbox.record.id);
    else
        print_notice("there was nothing to apply");
    return 0;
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
      "Write the changes that `cubby diff` showed to the project on the host. Hooks, start-up "
      "files, editor, agent and CI settings and links that point outside are left out unless named.",
      (const struct option_row[]){
          { "dry-run", NULL, "Print the plan and write nothing." },
          { "undo", NULL, "Take back the sandbox's last apply, even if the sandbox is gone." },
          { 0 } },
      1, OPERANDS_UNLIMITED, .run = apply },
    { 0 },
};
/* clang-format on */
