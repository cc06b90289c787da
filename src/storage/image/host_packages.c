/* The layer that lets a sandbox install packages over the host's /usr: an empty copy of each of the
 * host's folders, and in SEED the package database and the mirrors, which packages.sh unpacks. */
#include <ctype.h>
#include <stdio.h>

#include "base/file.h"
#include "base/tree.h"
#include "storage/image/host.h"
#include "storage/image/skeleton.h"

#define SEED "share/.cubby-packages"
#define SOURCES_MAX MIB
#define TOKEN_MIN 16
#define TOKEN_OF_ANY_KIND_MIN 24

/* Not apt.conf.d or auth.conf.d, which hold proxies and passwords. */
static const char *const copied[] = {
    "var/lib/dpkg/status",   "var/lib/dpkg/info",       "var/lib/dpkg/alternatives",
    "var/lib/dpkg/arch",     "var/lib/dpkg/diversions", "var/lib/dpkg/triggers",
    "etc/dpkg/origins",      "etc/apt/keyrings",        "etc/apt/trusted.gpg",
    "etc/apt/trusted.gpg.d", "etc/debconf.conf",        "etc/ucf.conf",
};
/* Files and folders that name mirrors. */
static const char *const sources[] = { "sources.list", "sources.list.d", "mirrors",
                                       "apt-mirrors.txt" };

static int mirror_folder(void *skeleton, const struct tree_entry *entry, struct error *err)
{
    const mode_t open_to_all = S_IROTH | S_IXOTH;
    if (!S_ISDIR(entry->stat.st_mode) || (entry->stat.st_mode & open_to_all) != open_to_all)
        return TREE_SKIP;
    if (entry->depth && skeleton_add_folder(skeleton, entry->path, 0755) < 0)
        return fail(err, errno, "cannot copy /usr/%.500s: %m", entry->path);
    return TREE_CONTINUE;
}

/* Caches, such as fontconfig's, go by the times of folders. */
static int keep_times(void *skeleton, const struct tree_entry *entry, struct error *err)
{
    (void)err;
    utimensat(((const struct skeleton *)skeleton)->root_fd, entry->path,
              (struct timespec[]){ entry->stat.st_atim, entry->stat.st_mtim }, 0);
    return 0;
}

/* A name such as ubuntu2204 or xUbuntu seldom turns between digits, capitals and small letters. */
static bool looks_random(const char *word, size_t length)
{
    size_t turns = 0;
    for (size_t i = 1; i < length; i++) {
        unsigned char before = (unsigned char)word[i - 1], here = (unsigned char)word[i];
        turns += !isdigit(before) != !isdigit(here) || (islower(before) && isupper(here));
    }
    return turns >= 3;
}

/* Some private repositories have their key in the path: a word that is not a name. */
static bool holds_token(const char *path, size_t size)
{
    for (size_t at = 0, length = 0, lower = 0; at <= size; at++) {
        if (at < size && isalnum((unsigned char)path[at])) {
            length++;
            lower += islower((unsigned char)path[at]) != 0;
        } else if (length >= TOKEN_OF_ANY_KIND_MIN ||
                   (memchr(path, '/', at - length) && looks_random(path + at - length, length)) ||
                   (length >= TOKEN_MIN && lower && lower < length)) {
            return true;
        } else {
            length = lower = 0;
        }
    }
    return memchr(path, '?', size) != NULL;
}

/* Appends a list of apt's sources without comments and passwords. False if it seems to hold a key
 * in some other place. */
static bool clean_sources(const char *text, struct buffer *clean)
{
    for (const char *at = text; *at;) {
        if (*at == '#') {
            bool whole_line = at == text || at[-1] == '\n';
            at += strcspn(at, "\n");
            at += whole_line && *at; /* An empty line would end a stanza. */
        } else if (text_starts(at, "://")) {
            const char *end = at + strcspn(at, " \t\r\n");
            const char *password_end = memrchr(at, '@', (size_t)(end - at));
            at = password_end ? password_end + 1 : at + strlen("://");
            if (holds_token(at, (size_t)(end - at)))
                return false;
            buffer_append_text(clean, "://");
        } else {
            buffer_append(clean, at++, 1);
        }
    }
    return true;
}

struct source_copy {
    const struct skeleton *seed;
    const char *top;
};

static int copy_source(void *user, const struct tree_entry *entry, struct error *err)
{
    const struct source_copy *copy = user;
    scoped_free char *path = path_join(copy->top, entry->path);
    scoped_buffer text = { 0 }, clean = { 0 };
    if (!(entry->stat.st_mode & S_IROTH))
        return TREE_SKIP;
    if (S_ISDIR(entry->stat.st_mode)
            ? skeleton_add_folder(copy->seed, path, 0755) < 0
            : S_ISREG(entry->stat.st_mode) &&
                  file_read(entry->dir_fd, entry->name, SOURCES_MAX, &text) == 0 &&
                  clean_sources(buffer_text(&text), &clean) &&
                  skeleton_add_file(copy->seed, path, clean.data, clean.length, 0644) < 0)
        return fail(err, errno, "cannot copy /%.500s: %m", path);
    return TREE_CONTINUE;
}

static int fill_seed(const struct skeleton *seed, struct error *err)
{
    scoped_fd host_fd = folder_open(AT_FDCWD, "/");
    if (skeleton_add_folder(seed, "etc", 0755) < 0 ||
        skeleton_add_folder(seed, "etc/apt", 0755) < 0)
        return fail(err, errno, "cannot make /etc/apt: %m");
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        if (host_copy_path(seed, host_fd, copied[i], err) < 0)
            return error_result(err);
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        scoped_free char *path = path_join("etc/apt", sources[i]);
        const struct tree_visitor visitor = { copy_source,
                                              .user = &(struct source_copy){ seed, path },
                                              .lenient = true };
        if (faccessat(host_fd, path, F_OK, 0) == 0 && tree_walk(host_fd, path, &visitor, err) < 0)
            return error_result(err);
    }
    return 0;
}

static int fill_draft(int draft_fd, const struct idmap *ids, struct error *err)
{
    scoped_fd usr_fd = -1, seed_fd = -1;
    if (skeleton_add_folder(&(struct skeleton){ draft_fd, ids }, "usr", 0755) < 0 ||
        (usr_fd = folder_open(draft_fd, "usr")) < 0)
        return fail(err, errno, "%m");
    struct skeleton usr = { usr_fd, ids };
    if (tree_walk(AT_FDCWD, "/usr", &(struct tree_visitor){ mirror_folder, keep_times, &usr, true },
                  err) < 0)
        return error_result(err);
    if (skeleton_add_folder(&usr, SEED, 0755) < 0 || (seed_fd = folder_open(usr_fd, SEED)) < 0)
        return fail(err, errno, "%m");
    return fill_seed(&(struct skeleton){ seed_fd, ids }, err);
}

static int build(const struct image *image, const struct store *store, const struct idmap *ids,
                 struct error *err)
{
    scoped_free char *draft = NULL;
    scoped_fd draft_fd = store_draft(store, &draft, err);
    if (draft_fd < 0)
        return draft_fd;
    int result = fill_draft(draft_fd, ids, err);
    /* Another sandbox may have been quicker. */
    if (result == 0 && renameat(store->trash_fd, draft, image->lease_fd, "packages") < 0 &&
        errno != ENOTEMPTY && errno != EEXIST)
        result = fail(err, errno, "%m");
    tree_remove(store->trash_fd, draft, &(struct error){ 0 });
    return result;
}

int host_image_add_packages(const struct image *image, const struct store *store,
                            const struct idmap *ids, struct strings *layers, struct error *err)
{
    scoped_free char *folder = NULL, *name = NULL;
    if (faccessat(image->lease_fd, "packages", F_OK, 0) < 0 && build(image, store, ids, err) < 0)
        return fail_context(err, "cannot prepare the host's package database");
    path_split(image->layers.items[0], &folder, &name);
    strings_adopt(layers, path_join(folder, "packages/usr"));
    return 0;
}
