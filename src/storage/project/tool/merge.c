/* Three-way merges of files, for merge_changes(). */
#include "storage/project/merge.h"

#include <git2.h>
#include <git2/sys/hashsig.h>

#include "storage/project/tool/jobs.h"

#define RENAMED_PERCENT 50 /* As in git. */
#define COMPARISONS_MAX 20000

enum { ANCESTOR, TARGET, SOURCE, SIDES };

static enum merge_style style;

struct sides {
    struct buffer bytes[SIDES];
};

static void sides_fini(struct sides *sides)
{
    for (int i = 0; i < SIDES; i++)
        buffer_fini(&sides->bytes[i]);
}

/* True if it is clean. Otherwise `out` has conflict markers, or is empty. */
static bool merge_text(const struct sides *sides, git_merge_file_favor_t favor, struct buffer *out)
{
    git_merge_file_input inputs[SIDES];
    git_merge_file_options options = GIT_MERGE_FILE_OPTIONS_INIT;
    git_merge_file_result result = { 0 };
    options.our_label = "sandbox"; /* Only a sync keeps markers. */
    options.their_label = "host";
    options.favor = favor;
    for (int i = 0; i < SIDES; i++)
        inputs[i] = (git_merge_file_input){ GIT_MERGE_FILE_INPUT_VERSION,
                                            buffer_bytes(&sides->bytes[i]).data,
                                            sides->bytes[i].length, "f", 0100644 };
    out->length = 0;
    if (git_merge_file(&result, &inputs[ANCESTOR], &inputs[TARGET], &inputs[SOURCE], &options) < 0)
        return false;
    bool clean = result.automergeable;
    buffer_append(out, result.ptr, result.len);
    git_merge_file_result_free(&result);
    return clean;
}

/* True if every line ends in CRLF. Those are then taken out. */
static bool strip_returns(const struct buffer *text, struct buffer *out)
{
    size_t lines = 0, returns = 0;
    for (size_t i = 0; i < text->length; i++) {
        bool pair = text->data[i] == '\r' && i + 1 < text->length && text->data[i + 1] == '\n';
        lines += text->data[i] == '\n';
        returns += pair;
        if (!pair)
            buffer_append(out, &text->data[i], 1);
    }
    if (returns == lines)
        return lines > 0;
    out->length = 0;
    buffer_append(out, text->data, text->length);
    return false;
}

/* For a side that changed the ending of every line, as an editor or a checkout does. */
static bool merge_across_endings(const struct sides *sides, struct buffer *out)
{
    scoped(sides_fini) struct sides plain = { 0 };
    scoped_buffer merged = { 0 };
    bool crlf[SIDES];
    for (int i = 0; i < SIDES; i++)
        crlf[i] = strip_returns(&sides->bytes[i], &plain.bytes[i]);
    if ((crlf[ANCESTOR] == crlf[TARGET] && crlf[ANCESTOR] == crlf[SOURCE]) ||
        !merge_text(&plain, GIT_MERGE_FILE_FAVOR_NORMAL, &merged))
        return false;
    out->length = 0;
    for (size_t i = 0; i < merged.length; i++) {
        if (merged.data[i] == '\n' && !crlf[ANCESTOR] && (!i || merged.data[i - 1] != '\r'))
            buffer_append_text(out, "\r");
        buffer_append(out, &merged.data[i], 1);
    }
    return true;
}

static bool same_bytes(const struct version *a, const struct version *b)
{
    return a->mode && b->mode && text_equal(strchr(a->digest, ':'), strchr(b->digest, ':'));
}

static bool is_executable(const struct version *version)
{
    return version->mode & S_IXUSR;
}

/* Sets `change->result`, which for a conflict is absent unless it has markers. 1 if it is clean. */
static int merge_versions(int spool_fd, const struct version *const versions[SIDES],
                          struct change *change, struct error *err)
{
    scoped(sides_fini) struct sides sides = { 0 };
    scoped_buffer merged = { 0 };
    const struct buffer *result = &merged;
    bool binary = false, clean = true;
    for (int i = 0; i < SIDES; i++) {
        if (!S_ISREG(versions[i]->mode) && (i != ANCESTOR || versions[i]->mode))
            return 0;
        if (spool_get(spool_fd, versions[i], &sides.bytes[i], err) < 0)
            return error_result(err);
        binary |= bytes_look_binary(&sides.bytes[i]);
    }
    if (same_bytes(versions[ANCESTOR], versions[TARGET]))
        result = &sides.bytes[SOURCE];
    else if (same_bytes(versions[ANCESTOR], versions[SOURCE]) ||
             same_bytes(versions[TARGET], versions[SOURCE]))
        result = &sides.bytes[TARGET];
    else if (binary)
        return 0;
    else
        clean = merge_text(&sides, GIT_MERGE_FILE_FAVOR_NORMAL, &merged) ||
                merge_across_endings(&sides, &merged);
    if (!clean && style == MERGE_SOURCE_WINS)
        merge_text(&sides, GIT_MERGE_FILE_FAVOR_THEIRS, &merged);
    bool target_decides = is_executable(versions[ANCESTOR]) == is_executable(versions[SOURCE]);
    change->result = (struct version){ versions[target_decides ? TARGET : SOURCE]->mode };
    version_measure(&change->result, result);
    if (result->length > REVIEW_FILE_MAX || (!clean && !result->length)) {
        change->result = (struct version){ 0 };
        return 0;
    }
    return spool_add(spool_fd, &change->result, result, err) < 0 ? error_result(err) : clean;
}

static git_hashsig *sign(int spool_fd, const struct version *version)
{
    scoped_buffer bytes = { 0 };
    git_hashsig *signature = NULL;
    if (spool_get(spool_fd, version, &bytes, &(struct error){ 0 }) == 0 && bytes.length)
        git_hashsig_create(&signature, bytes.data, bytes.length,
                           GIT_HASHSIG_SMART_WHITESPACE | GIT_HASHSIG_ALLOW_SMALL_FILES);
    return signature;
}

/* The new file that is most like one that was deleted, or NULL. */
static struct change *find_renamed(struct changes *changes, const struct change *deleted,
                                   size_t *comparisons)
{
    struct change *best = NULL;
    int best_score = RENAMED_PERCENT - 1;
    git_hashsig *old = sign(changes->spool_fd, &deleted->before);
    for (size_t i = 0; old && i < changes->count && *comparisons < COMPARISONS_MAX; i++) {
        struct change *added = &changes->items[i];
        if (added->before.mode || added->target.mode || !S_ISREG(added->after.mode) ||
            !version_equal(&added->result, &added->after) ||
            added->after.size > 2 * deleted->before.size ||
            2 * added->after.size < deleted->before.size)
            continue;
        ++*comparisons;
        git_hashsig *new = sign(changes->spool_fd, &added->after);
        int score = same_bytes(&added->after, &deleted->before) ? 200
                    : new                                       ? git_hashsig_compare(old, new)
                                                                : 0;
        score +=
            score >= RENAMED_PERCENT && text_equal(basename(added->path), basename(deleted->path));
        git_hashsig_free(new);
        if (score > best_score) {
            best_score = score;
            best = added;
        }
    }
    git_hashsig_free(old);
    return best;
}

/* The target's edits follow a file that the source moved. 1 if they can. */
static int merge_deleted(struct changes *changes, const struct change *deleted, size_t *comparisons,
                         struct error *err)
{
    struct change *added = find_renamed(changes, deleted, comparisons), merged = { 0 };
    if (!added)
        return 0;
    int clean = merge_versions(
        changes->spool_fd,
        (const struct version *[]){ &deleted->before, &deleted->target, &added->after }, &merged,
        err);
    if (clean > 0)
        added->result = merged.result;
    return clean;
}

static int merge_all(struct helper_task *task, struct error *err)
{
    scoped_changes changes = CHANGES_EMPTY;
    size_t comparisons = 0;
    changes.spool_fd = task->fds[0];
    style = (enum merge_style)message_number(&task->request, FIELD_MODE);
    if (changes_receive(&task->wire, &changes, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < changes.count; i++) {
        struct change *change = &changes.items[i];
        const struct version *versions[] = { &change->before, &change->target, &change->after };
        int clean = !change->conflict    ? 1
                    : change->after.mode ? merge_versions(changes.spool_fd, versions, change, err)
                                         : merge_deleted(&changes, change, &comparisons, err);
        if (clean < 0)
            return fail_context(err, "cannot merge '%.300s'", change->path);
        change->conflict = !clean;
    }
    return changes_send(&task->wire, &changes, err);
}

const struct helper_job helper_job_merge_files = { "merge", merge_all };
