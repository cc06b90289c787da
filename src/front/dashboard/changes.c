/* The page's actions for a project's changes. */
#include "base/file.h"
#include "base/sha256.h"
#include "base/utf8.h"
#include "front/dashboard/actions.h"
#include "sandbox/project/review.h"
#include "sandbox/project/sync.h"
#include "storage/project/patch.h"
#include "storage/project/undo.h"

#define LISTED_MAX 20000
#define OMITTED_MAX 200 /* Of each kind. */
#define PATCH_MAX (4 * MIB)

static int review(struct sandbox *sandbox, struct strings paths, struct changes *changes,
                  struct error *err)
{
    return review_check_project(&sandbox->record, err) < 0
               ? error_result(err)
               : project_review(sandbox, (struct scan_options){ paths }, changes, err);
}

/* It stands for every path with both its versions, and for which conflict or are held back. */
static struct sha256 fingerprint(const struct changes *changes)
{
    scoped_buffer all = { 0 };
    for (const struct change *change = changes->items; change < changes->items + changes->count;
         change++)
        buffer_printf(&all, "%zu %s %s %s %d %d\n", strlen(change->path), change->path,
                      change->before.digest, change->after.digest, change->conflict,
                      change->caution != NULL);
    return sha256_of(buffer_bytes(&all));
}

static json_t *describe_changes(const struct changes *changes)
{
    json_t *list = changes_json(changes, LISTED_MAX);
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_put(json_array_get(list, i), "before", json_text(changes->items[i].before.digest));
        json_put(json_array_get(list, i), "after", json_text(changes->items[i].after.digest));
    }
    return list;
}

static int list_changes(struct call *call, struct sandbox *sandbox, struct error *err)
{
    static const char *const kinds[OMISSION_COUNT] = { "ignored", "newly_ignored", "hidden",
                                                       "special", "oversize" };
    scoped_changes changes = CHANGES_EMPTY;
    scoped_strings commits = { 0 };
    if (review(sandbox, (struct strings){ 0 }, &changes, err) < 0)
        return error_result(err);
    json_t *omitted = json_array();
    for (size_t i = 0; i < OMISSION_COUNT; i++) {
        const struct strings first = { changes.omitted[i].items,
                                       MIN(changes.omitted[i].count, OMITTED_MAX) };
        if (first.count)
            json_array_append_new(omitted, json_pack("{s:s, s:I, s:o}", "kind", kinds[i], "count",
                                                     (json_int_t)changes.omitted[i].count, "paths",
                                                     json_names(&first)));
    }
    for (size_t i = 0; i < changes.commit_count && commits.count < OMITTED_MAX; i++)
        if (!changes.commits[i].at_home)
            strings_adopt(&commits, commit_name(&changes.commits[i]));
    json_put(call->result, "changes", describe_changes(&changes));
    json_put_number(call->result, "count", changes.count);
    json_put(call->result, "omitted", omitted);
    json_put(call->result, "commits", json_names(&commits));
    json_put(call->result, "fingerprint", json_string(fingerprint(&changes).text));
    return 0;
}

static int show_patch(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_changes changes = CHANGES_EMPTY, one = CHANGES_EMPTY;
    scoped_strings paths = { 0 }, left_out = { 0 };
    scoped_buffer patch = { 0 };
    scoped_free char *path = arg_path(call->args, "path");
    scoped_fd fd = spool_open(sandbox->store->trash_fd, err);
    if (fd < 0 || review_check_project(&sandbox->record, err) < 0 ||
        paths_add(&paths, sandbox->record.project, path, err) < 0 ||
        review(sandbox, paths, &changes, err) < 0)
        return error_result(err);
    const struct change *change = changes_find(&changes, path);
    if (!change)
        return fail(err, ENOENT, "this file no longer differs");
    changes_add(&one, change);
    one.spool_fd = fd_move(&changes.spool_fd);
    if (patch_write(&(struct patch_request){ &one, PATCH_PAGE, PATCH_MAX, fd }, &left_out, err) < 0)
        return error_result(err);
    if (file_read(AT_FDCWD, fd_path(fd, NULL).text, PATCH_MAX, &patch) < 0)
        return fail(err, errno, "cannot read the patch: %m");
    if (!utf8_valid(patch.data, patch.length) || strlen(buffer_text(&patch)) < patch.length) {
        scoped_buffer raw = patch;
        patch = (struct buffer){ 0 };
        utf8_append_printable(&patch, buffer_bytes(&raw), "\n\t\r");
    }
    json_put(call->result, "patch", left_out.count ? NULL : json_text(buffer_text(&patch)));
    json_put(call->result, "after", json_text(change->after.digest));
    return 0;
}

static const char *const sides[] = { "refuse", "sandbox", "host", NULL };

static bool is_unticked(const struct change *change, const void *named)
{
    return change->caution && !strings_contain(named, change->path);
}

static int apply(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_changes shown = CHANGES_EMPTY, unticked = CHANGES_EMPTY, applied = CHANGES_EMPTY,
                   held = CHANGES_EMPTY;
    scoped_strings paths = { 0 };
    const struct box_spec spec = sandbox_spec(sandbox);
    if (review(sandbox, paths, &shown, err) < 0)
        return error_result(err);
    if (shown.count > LISTED_MAX)
        return fail(err, E2BIG,
                    "the page shows only %d changes; use `cubby diff` and `cubby apply`",
                    LISTED_MAX);
    if (!text_equal(fingerprint(&shown).text, arg_text(call->args, "fingerprint")))
        return fail(err, EBUSY,
                    "the changes are no longer those that were shown, so nothing was applied; look "
                    "at them again");
    strings_add(&paths, "");
    json_names_value(json_object_get(call->args, "named"), &paths);
    const struct apply_request request = {
        paths, .conflicts = text_index(sides, arg_text(call->args, "conflicts")), .listed = &shown
    };
    if (apply_note_shown(&spec, &shown, false, err) < 0)
        return error_result(err);
    changes_move_if(&shown, &unticked, is_unticked, &paths);
    if (project_apply(sandbox, request, &applied, &held, err) < 0)
        return error_result(err);
    json_put_number(call->audit, "files", applied.count);
    json_put_number(call->result, "files", applied.count);
    return 0;
}

static int check_shown(const void *shown, const struct changes *reversal, struct error *err)
{
    if (shown && !text_equal(shown, fingerprint(reversal).text))
        return fail(err, EBUSY, "the last apply is no longer the one that was shown");
    return 0;
}

/* Without a fingerprint it only says what it would do. */
static int undo(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_changes reversal = CHANGES_EMPTY;
    const char *shown = arg_text(call->args, "fingerprint");
    const struct undo_request request = { !shown, check_shown, shown };
    if (undo_last(sandbox->store, sandbox->record.id, request, &reversal, err) < 0)
        return error_result(err);
    json_put_number(call->audit, "files", shown ? reversal.count : 0);
    json_put(call->result, "fingerprint", json_string(fingerprint(&reversal).text));
    json_put(call->result, "changes", changes_json(&reversal, OMITTED_MAX));
    json_put_number(call->result, "files", reversal.count);
    return 0;
}

static int fetch(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_strings refs = { 0 };
    if (review_check_project(&sandbox->record, err) < 0 || project_fetch(sandbox, &refs, err) < 0)
        return error_result(err);
    json_put_number(call->audit, "refs", refs.count);
    json_put(call->result, "refs", json_names(&refs));
    return 0;
}

static int sync_project(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_sync_result result = SYNC_RESULT_EMPTY;
    if (review_check_project(&sandbox->record, err) < 0 ||
        project_sync(sandbox, arg_flag(call->args, "markers"), &result, err) < 0)
        return error_result(err);
    json_put_number(call->audit, "files", result.files.sent.count);
    json_put_number(call->result, "files", result.files.sent.count);
    json_put_number(call->result, "conflicts",
                    result.files.conflicts.count + result.files.marked.count);
    json_put(call->result, "needs_restart", json_boolean(result.needs_restart));
    return 0;
}

static int list_work(struct call *call, struct sandbox *sandbox, struct error *err)
{
    (void)sandbox;
    scoped(sandbox_listing_fini) struct sandbox_listing listing = { 0 };
    if (sandbox_list(call->caller, &listing, err) < 0)
        return error_result(err);
    project_examine_all(call->caller, &listing);
    json_t *work = json_object();
    for (size_t i = 0; i < listing.count; i++)
        json_put(work, listing.items[i].record.id, json_text(listing.items[i].unapplied_text));
    json_put(call->result, "work", work);
    return 0;
}

/* clang-format off */
const struct page_action actions_changes[] = {
    { "work", ACTION_NO_PARAMS, list_work, ACTION_LOOKS, OPENS_NOTHING },
    { "changes", ACTION_NO_PARAMS, list_changes, ACTION_LOOKS, LOCKS },
    { "patch", ACTION_PARAMS({ "path", PARAM_DATA, .required = true, .max = PATH_BYTES_MAX }), show_patch,
      ACTION_LOOKS, LOCKS },
    { "apply", ACTION_PARAMS({ "fingerprint", PARAM_TEXT, .required = true, .max = 64 },
                             { "named", PARAM_TEXTS, .max = LISTED_MAX },
                             { "conflicts", PARAM_TEXT, .initial = "\"refuse\"", .choices = sides }),
      apply, ACTION_FOR_OPERATOR, LOCKS },
    { "undo", ACTION_PARAMS({ "fingerprint", PARAM_TEXT, .max = 64 }), undo, ACTION_FOR_OPERATOR },
    { "fetch", ACTION_NO_PARAMS, fetch, ACTION_FOR_OPERATOR, LOCKS },
    { "sync", ACTION_PARAMS({ "markers", PARAM_FLAG }), sync_project, ACTION_FOR_OPERATOR, LOCKS },
    { 0 },
};
/* clang-format on */
