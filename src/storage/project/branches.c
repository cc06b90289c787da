#include "storage/project/branches.h"

#include "storage/project/host.h"

#define HEADS ".git/refs/heads"
#define HEAD_PREFIX "ref: "
#define VISITS_MAX 1000
#define PATH_LENGTH_MAX 1000

static bool may_hold_branches(const char *path)
{
    return path_beneath(HEADS, path) || path_beneath(path, HEADS) ||
           text_equal(path, ".git/refs/stash") || text_equal(path, ".git/packed-refs");
}

/* The file of the branch that is checked out, or NULL. */
static char *find_current(struct layer_reader *reader, int project_fd)
{
    scoped_listing listing = { 0 };
    scoped_buffer head = { 0 };
    struct version version;
    struct error ignored;
    if (layer_reader_list(reader, ".git", &listing, &ignored) < 0)
        return NULL;
    const struct layer_entry *own = layer_listing_find(&listing, "HEAD");
    if ((own ? layer_reader_read(reader, ".git/HEAD", own, &version, &head, &ignored)
             : host_read(project_fd, ".git/HEAD", &version, &head, &ignored)) < 0 ||
        !text_starts(buffer_text(&head), HEAD_PREFIX))
        return NULL;
    const char *name = head.data + strlen(HEAD_PREFIX);
    return xformat(".git/%.*s", (int)strcspn(name, "\n"), name);
}

static bool differs(struct layer_reader *reader, int project_fd, const char *path,
                    const struct layer_entry *entry)
{
    scoped_buffer ours = { 0 }, theirs = { 0 };
    struct version inside, host;
    struct error ignored;
    return layer_reader_read(reader, path, entry, &inside, &ours, &ignored) < 0 ||
           host_read(project_fd, path, &host, &theirs, &ignored) < 0 ||
           !version_equal(&inside, &host);
}

int branches_find(struct layer_reader *reader, int project_fd, struct strings *paths,
                  struct error *err)
{
    scoped_free char *current = find_current(reader, project_fd);
    scoped_strings folders = { 0 };
    size_t visits = 0;
    strings_add(&folders, ".git");
    for (size_t i = 0; i < folders.count; i++) {
        scoped_listing listing = { 0 };
        if (layer_reader_list(reader, folders.items[i], &listing, err) < 0)
            return error_result(err);
        for (size_t k = 0; k < listing.count; k++) {
            const struct layer_entry *entry = &listing.entries[k];
            scoped_free char *path = xformat("%s/%s", folders.items[i], entry->name);
            if (!may_hold_branches(path) || (current && text_equal(path, current)))
                continue;
            if (++visits > VISITS_MAX || strlen(path) > PATH_LENGTH_MAX) {
                strings_add(paths, HEADS "/");
                return 0;
            }
            if (S_ISDIR(entry->mode))
                strings_add(&folders, path);
            else if (S_ISREG(entry->mode) && differs(reader, project_fd, path, entry))
                strings_add(paths, path);
        }
    }
    return 0;
}
