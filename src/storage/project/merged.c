#include "storage/project/merged.h"

#include "storage/project/base.h"
#include "storage/project/caution.h"
#include "storage/project/host.h"
#include "storage/project/refs.h"
#include "storage/project/scanner.h"

/* In the ancestor alone: the commit that it was last moved up to. The next sync drops it. */
#define ABSORBED ".git/cubby-merged"

static int add_file(struct changes *changes, const char *path, mode_t mode,
                    const struct buffer *bytes, struct error *err)
{
    struct change change = { (char *)path, .after.mode = mode };
    if (mode)
        version_measure(&change.after, bytes);
    if (spool_add(changes->spool_fd, &change.after, bytes, err) < 0)
        return error_result(err);
    changes_add(changes, &change);
    return 0;
}

static int read_answer(struct buffer *answer, struct changes *files, struct error *err)
{
    char *commit = buffer_text(answer), *end = commit + answer->length;
    for (char *at = commit + strlen(commit) + 1; at < end;) {
        char *path;
        mode_t mode = (mode_t)strtoul(at, &path, 8);
        size_t size = strtoul(path, &path, 10);
        at = path + strlen(path) + 1;
        if (!*path++ || at > end || size > (size_t)(end - at) || !path_is_in_working_tree(path))
            return fail(err, EPROTO, "the host's repository gave a result that cannot be");
        if (add_file(files, path, mode, &(struct buffer){ at, size }, err) < 0)
            return error_result(err);
        at += size;
    }
    return add_file(files, ABSORBED, S_IFREG, &(struct buffer){ commit, strlen(commit) }, err);
}

int merged_absorb(const struct box_spec *spec, struct record *record, struct wire *guest,
                  struct error *err)
{
    scoped_changes scanned = CHANGES_EMPTY, files = CHANGES_EMPTY;
    scoped_view ancestor = { 0 };
    scoped_buffer absorbed = { 0 }, answer = { 0 };
    scoped_strings paths = { 0 };
    scoped_free char *branch = NULL;
    const char *head = NULL;
    if (!record->project_fetched)
        return 0;
    strings_add(&paths, ".git");
    if (scan_changes(spec, &(struct scan_options){ paths, .guest = guest, .heads = true }, &scanned,
                     err) < 0 ||
        base_open_view(spec->store, record->ancestor, &ancestor, err) < 0 ||
        view_read_path(&ancestor, ABSORBED, &(struct version){ 0 }, &absorbed, err) < 0)
        return error_result(err);
    for (const struct commit *commit = scanned.commits;
         commit < scanned.commits + scanned.commit_count; commit++)
        if (text_equal(commit->repository, ".git") && text_equal(commit->ref, "HEAD"))
            head = commit->object;
    scoped_json *refs = refs_read(&ancestor, ".git", &branch, err);
    const char *since = absorbed.length ? buffer_text(&absorbed) : json_member_text(refs, "HEAD");
    /* Without this, the worst that follows is a conflict that need not be. */
    if (!head || !since || host_git_merged(spec, since, head, &answer, err) < 0 || !answer.length)
        return 0;
    files.spool_fd = fd_move(&scanned.spool_fd);
    if (read_answer(&answer, &files, err) < 0)
        return error_result(err);
    changes_sort(&files);
    return base_amend_ancestor(spec, record, &files, err);
}
