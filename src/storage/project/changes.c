#include "storage/project/changes.h"

#include <sha1.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/disk.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/units.h"
#include "base/utf8.h"
#include "link/protocol.h"

#define NAMED_MAX 8
#define SNIFFED_BYTES 8000

void changes_fini(struct changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        free(changes->items[i].path);
    free(changes->items);
    fd_drop(&changes->project_fd);
    fd_drop(&changes->spool_fd);
    json_decref(changes->folders);
    for (size_t i = 0; i < changes->commit_count; i++) {
        free(changes->commits[i].repository);
        free(changes->commits[i].ref);
        free(changes->commits[i].object);
    }
    free(changes->commits);
    strings_fini(&changes->cautions);
    for (size_t i = 0; i < OMISSION_COUNT; i++)
        strings_fini(&changes->omitted[i]);
}

void changes_add(struct changes *changes, const struct change *change)
{
    if (!(changes->count & (changes->count + 1)))
        changes->items = xrealloc(changes->items, changes->count * 2 + 1, sizeof *change);
    struct change *added = &changes->items[changes->count++];
    *added = *change;
    added->path = xstrdup(change->path);
    if (change->caution) {
        strings_add(&changes->cautions, change->caution);
        added->caution = changes->cautions.items[changes->cautions.count - 1];
    }
}

void changes_add_commit(struct changes *changes, const char *repository, const char *ref,
                        const char *object)
{
    changes->commits =
        xrealloc(changes->commits, changes->commit_count + 1, sizeof *changes->commits);
    changes->commits[changes->commit_count++] =
        (struct commit){ xstrdup(repository), xstrdup(ref), xstrdup(object) };
}

void changes_move_if(struct changes *changes, struct changes *to,
                     bool (*moves)(const struct change *, const void *user), const void *user)
{
    size_t kept = 0;
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = &changes->items[i];
        if (moves(change, user)) {
            changes_add(to, change);
            free(change->path);
        } else {
            changes->items[kept++] = *change;
        }
    }
    changes->count = kept;
}

char *commit_name(const struct commit *commit)
{
    return path_join(text_equal(commit->repository, ".git") ? "" : commit->repository, commit->ref);
}

static int compare_changes(const void *a, const void *b)
{
    return strcmp(((const struct change *)a)->path, ((const struct change *)b)->path);
}

void changes_sort(struct changes *changes)
{
    if (changes->count)
        qsort(changes->items, changes->count, sizeof *changes->items, compare_changes);
}

const struct change *changes_find(const struct changes *changes, const char *path)
{
    const struct change key = { (char *)path };
    return changes->count
               ? bsearch(&key, changes->items, changes->count, sizeof key, compare_changes)
               : NULL;
}

const char *change_kind(const struct change *change)
{
    return !change->before.mode ? "added" : change->after.mode ? "modified" : "deleted";
}

json_t *changes_json(const struct changes *changes, size_t limit)
{
    json_t *list = json_array();
    for (size_t i = 0; i < MIN(changes->count, limit); i++) {
        const struct change *change = &changes->items[i];
        json_array_append_new(
            list, json_pack("{s:o, s:s, s:o*, s:s*}", "path", json_name(change->path), "change",
                            change_kind(change), "conflict", change->conflict ? json_true() : NULL,
                            "caution", change->caution));
    }
    return list;
}

char *paths_describe(const struct strings *paths)
{
    scoped_buffer text = { 0 };
    size_t named = 0;
    for (; named < MIN(paths->count, NAMED_MAX) && text.length < 400; named++) {
        scoped_free char *safe = utf8_printable(paths->items[named]);
        buffer_printf(&text, "%s'%.200s%s'", named ? ", " : "", safe,
                      strlen(safe) > 200 ? "..." : "");
    }
    if (named < paths->count)
        buffer_printf(&text, " and %zu more", paths->count - named);
    return xstrdup(buffer_text(&text));
}

void changes_describe_omissions(const struct changes *changes, struct strings *notes)
{
    static const char *const reasons[OMISSION_COUNT] = {
        [OMITTED_IGNORED] = "that .gitignore covers",
        [OMITTED_NEWLY_IGNORED] = "that only the sandbox's own .gitignore rules cover",
        [OMITTED_HIDDEN] = "that the project hides",
        [OMITTED_SPECIAL] = "that git cannot hold, such as a FIFO or a socket",
        [OMITTED_OVERSIZE] = "over 100 MiB, 100 folders deep or 3000 bytes of path",
    };
    for (size_t i = 0; i < OMISSION_COUNT; i++) {
        size_t count = changes->omitted[i].count;
        if (!count)
            continue;
        scoped_free char *names = paths_describe(&changes->omitted[i]);
        strings_adopt(notes, xformat("Left out %zu path%s %s: %s.", count, count == 1 ? "" : "s",
                                     reasons[i], names));
    }
    scoped_strings commits = { 0 };
    for (size_t i = 0; i < changes->commit_count; i++)
        if (!changes->commits[i].at_home)
            strings_adopt(&commits, commit_name(&changes->commits[i]));
    scoped_free char *refs = paths_describe(&commits);
    if (commits.count)
        strings_adopt(
            notes,
            xformat("Left out the commits on %s, which `cubby fetch` brings to the host.", refs));
}

int paths_add(struct strings *paths, const char *project, const char *given, struct error *err)
{
    const char *inside = *given == '/' ? path_beneath(given, project) : given;
    scoped_strings steps = { 0 }, names = { 0 };
    if (!inside)
        inside = path_beneath(given, WORKSPACE);
    strings_split(&steps, inside ? inside : "..", "/");
    if (!*given || strings_contain(&steps, ".."))
        return fail(err, EINVAL, "'%.300s' is not in the project; give a path from its top", given);
    for (size_t i = 0; i < steps.count; i++)
        if (path_is_name(steps.items[i]))
            strings_add(&names, steps.items[i]);
    strings_adopt(paths, strings_join(&names, "/"));
    return 0;
}

bool paths_cover(const struct strings *paths, const char *path)
{
    for (size_t i = 0; i < paths->count; i++)
        if (!*paths->items[i] || path_beneath(path, paths->items[i]))
            return true;
    return !paths->count;
}

unsigned version_git_mode(const struct version *version)
{
    if (!version->mode)
        return 0;
    return S_ISLNK(version->mode) ? 0120000 : version->mode & S_IXUSR ? 0100755 : 0100644;
}

void version_measure(struct version *version, const struct buffer *bytes)
{
    struct sha256 hash = sha256_of(buffer_bytes(bytes));
    version->size = bytes->length;
    snprintf(version->digest, sizeof version->digest, "%06o:%s", version_git_mode(version),
             hash.text);
}

bool version_equal(const struct version *a, const struct version *b)
{
    return text_equal(a->digest, b->digest);
}

struct version version_unknown(void)
{
    struct version empty = { S_IFREG | 0644 };
    version_measure(&empty, &(struct buffer){ 0 });
    return empty;
}

bool bytes_look_binary(const struct buffer *bytes)
{
    return bytes->length && memchr(bytes->data, 0, MIN(bytes->length, SNIFFED_BYTES));
}

struct blob_id blob_id_of(const struct buffer *bytes)
{
    char header[32];
    struct blob_id id;
    SHA1_CTX hash;
    SHA1Init(&hash);
    int length = snprintf(header, sizeof header, "blob %zu", bytes->length);
    SHA1Update(&hash, (const uint8_t *)header, (size_t)length + 1);
    SHA1Update(&hash, (const uint8_t *)buffer_bytes(bytes).data, bytes->length);
    SHA1End(&hash, id.text);
    return id;
}

int spool_open(int dir_fd, struct error *err)
{
    /* Work must be recoverable from a full disk. */
    struct disk_space space = disk_space_of(dir_fd);
    if (disk_room(&space, REVIEW_TOTAL_MAX) < 0) {
        int memory_fd = memfd_create("review-spool", MFD_CLOEXEC);
        return memory_fd < 0 ? fail(err, errno, "cannot make a scratch file in memory: %m")
                             : memory_fd;
    }
    /* Not O_TMPFILE, which some file systems lack. */
    scoped_free char *name = random_name("review-spool-", 12);
    scoped_fd fd = openat(dir_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || unlinkat(dir_fd, name, 0) < 0)
        return fail(err, errno, "cannot make a scratch file in the state directory: %m");
    return fd_move(&fd);
}

int spool_add(int spool_fd, struct version *version, const struct buffer *bytes, struct error *err)
{
    off_t end = lseek(spool_fd, 0, SEEK_END);
    if (end >= 0 && (uint64_t)end + bytes->length > REVIEW_TOTAL_MAX)
        return fail(err, EFBIG, "the changed files come to more than %s; name fewer paths",
                    units_size(REVIEW_TOTAL_MAX).text);
    if (end < 0 || fd_write_all(spool_fd, bytes->data, bytes->length) < 0)
        return fail(err, errno, "cannot write a scratch file in the state directory: %m");
    version->offset = (uint64_t)end;
    return 0;
}

int spool_get(int spool_fd, const struct version *version, struct buffer *bytes, struct error *err)
{
    struct version found = *version;
    bytes->length = 0;
    if (!version->mode)
        return 0;
    ssize_t got = -1;
    if (lseek(spool_fd, (off_t)version->offset, SEEK_SET) < 0 ||
        (got = fd_read_all(spool_fd, buffer_reserve(bytes, version->size + 1), version->size)) < 0)
        return fail(err, errno, "cannot read a saved file: %m");
    bytes->length = (size_t)got;
    version_measure(&found, bytes);
    return version_equal(&found, version) ? 0 : fail(err, EBADMSG, "a saved file is damaged");
}

int spool_copy(int from_fd, int to_fd, struct version *version, struct error *err)
{
    scoped_buffer bytes = { 0 };
    return spool_get(from_fd, version, &bytes, err) < 0 ? error_result(err)
                                                        : spool_add(to_fd, version, &bytes, err);
}
