/* The tool that shows a model its changes to a project. Only a person can apply them. */
#include "sandbox/project/review.h"
#include "front/tools/result.h"
#include "front/tools/tool.h"
#include "storage/project/patch.h"

#define LISTED_MAX 500

static int put_patch(struct call *call, const struct sandbox *sandbox,
                     const struct changes *changes, uint64_t max_bytes, struct strings *left_out,
                     struct error *err)
{
    scoped_fd fd = spool_open(sandbox->store->trash_fd, err);
    scoped_buffer patch = { 0 };
    const struct patch_request request = { changes, PATCH_UTF8, max_bytes, fd };
    strings_fini(left_out);
    *left_out = (struct strings){ 0 };
    if (fd < 0 || patch_write(&request, left_out, err) < 0)
        return error_result(err);
    if (file_read(AT_FDCWD, fd_path(fd, NULL).text, max_bytes, &patch) < 0)
        return fail(err, errno, "cannot read the patch: %m");
    json_put(call->result, "patch", json_text(buffer_text(&patch)));
    return 0;
}

/* The list may take half of the room, and the patch has the rest. */
static int put_within_budget(struct call *call, const struct sandbox *sandbox,
                             const struct changes *changes, struct strings *left_out,
                             struct error *err)
{
    json_t *listed = json_object_get(call->result, "changes");
    size_t count = 0, room = RESULT_BUDGET;
    for (; count < json_array_size(listed) &&
           room >= RESULT_BUDGET / 2 + result_weight(json_array_get(listed, count));
         count++)
        room -= result_weight(json_array_get(listed, count));
    while (json_array_size(listed) > count)
        json_array_remove(listed, json_array_size(listed) - 1);
    size_t max_bytes = room;
    do
        if (put_patch(call, sandbox, changes, max_bytes, left_out, err) < 0)
            return error_result(err);
    while (result_weight(json_object_get(call->result, "patch")) > room &&
           (max_bytes = max_bytes * 3 / 4));
    return 0;
}

static void add_notes(struct call *call, const char *id, const struct changes *changes,
                      const struct strings *left_out)
{
    scoped_strings notes = { 0 };
    size_t listed = json_array_size(json_object_get(call->result, "changes"));
    if (changes->count > listed)
        call_add_note(call, "Only %zu of %zu changes are listed; give a `path` for the others.",
                      listed, changes->count);
    if (left_out->count) {
        scoped_free char *names = paths_describe(left_out);
        call_add_note(call,
                      "The patch leaves out %s. For room, give a `path` or raise max_patch_bytes.",
                      names);
    }
    changes_describe_omissions(changes, &notes);
    for (size_t i = 0; i < notes.count; i++)
        call_add_note(call, "%s", notes.items[i]);
    if (changes->count)
        call_add_note(call,
                      "The user can review these with `cubby diff %s` and then take them with "
                      "`cubby apply %s`.",
                      id, id);
}

/* Holds the sandbox's lock for no longer than the scan. */
static int find_changes(struct call *call, struct changes *changes, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *path = arg_path(call->args, "path");
    scoped_strings paths = { 0 };
    if (sandbox_open_locked(call->caller, arg_text(call->args, "sandbox_id"), &sandbox, err) < 0 ||
        review_check_project(&sandbox.record, err) < 0 ||
        (path && paths_add(&paths, sandbox.record.project, path, err) < 0))
        return error_result(err);
    return project_review(&sandbox, (struct scan_options){ paths }, changes, err);
}

static int diff(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_changes changes = CHANGES_EMPTY;
    scoped_strings left_out = { 0 };
    if (call_open_sandbox(call, &sandbox, err) < 0 || find_changes(call, &changes, err) < 0)
        return error_result(err);
    json_put(call->result, "changes", changes_json(&changes, LISTED_MAX));
    uint64_t max_bytes = arg_count(call->args, "max_patch_bytes");
    call->unbounded = max_bytes;
    if ((max_bytes ? put_patch(call, &sandbox, &changes, max_bytes, &left_out, err)
                   : put_within_budget(call, &sandbox, &changes, &left_out, err)) < 0)
        return error_result(err);
    json_put(call->result, "truncated",
             json_boolean(left_out.count || changes.count > json_array_size(json_object_get(
                                                                call->result, "changes"))));
    json_put_number(call->audit, "files", changes.count);
    add_notes(call, sandbox.record.id, &changes, &left_out);
    return 0;
}

static bool has_project(const struct settings *settings)
{
    return settings->projects.count > 0;
}

/* clang-format off */
const struct tool tools_review[] = {
    { "sandbox_diff", "Show changes to the project",
      "List the changes to the project that the user lacks, committed or not, with a patch "
      "in git's format. Leaves out .git, hidden files and what .gitignore covers. Only the user "
      "can apply the changes.",
      "`changes[{path, change, conflict?, caution?}]`, `patch`, `truncated`",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          { "path", PARAM_TEXT, "Only this file or folder, from /workspace.", .max = PATH_BYTES_MAX },
          { "max_patch_bytes", PARAM_INTEGER, "If not 14 KB. A file that does not fit is only "
            "listed.", .min = 1, .max = 1048576 },
          { 0 } },
      .read_only = true, .idempotent = true, .offered = has_project, .handle = diff },
    { 0 },
};
/* clang-format on */
