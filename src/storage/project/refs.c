#include "storage/project/refs.h"

#define DEPTH_MAX 50
#define STASHES_MAX 1000
#define WORKTREES_MAX 1000
#define HEX "0123456789abcdef"

bool refs_name_is_valid(const char *name)
{
    for (const unsigned char *at = (const unsigned char *)name; *at; at++)
        if (*at <= ' ' || *at == 0x7f || strchr("~^:?*[\\", *at))
            return false;
    size_t length = strlen(name);
    return text_starts(name, "refs/") && length < 1000 && !strstr(name, "..") &&
           !strstr(name, "/.") && !strstr(name, "//") && !strstr(name, "@{") &&
           !strstr(name, ".lock/") && !text_equal(name + length - 5, ".lock") &&
           !strchr("/.", name[length - 1]);
}

bool refs_object_is_valid(const char *object)
{
    size_t length = strspn(object, HEX);
    return !object[length] && (length == 40 || length == 64);
}

/* `text` starts with the id. */
static void put(json_t *refs, const char *name, const char *text)
{
    scoped_free char *object = xstrndup(text, strspn(text, HEX));
    if (refs_object_is_valid(object))
        json_object_set_new_nocheck(refs, name, json_string(object));
}

static int read_lines(struct view *view, const char *repository, const char *name,
                      struct strings *lines, struct error *err)
{
    scoped_free char *path = path_join(repository, name);
    scoped_buffer text = { 0 };
    if (view_read_path(view, path, &(struct version){ 0 }, &text, err) < 0)
        return error_result(err);
    strings_split(lines, buffer_text(&text), "\n");
    return 0;
}

static int read_loose(struct view *view, const char *repository, const char *folder, unsigned depth,
                      json_t *refs, struct error *err)
{
    scoped_free char *path = path_join(repository, folder);
    scoped_listing listing = { 0 };
    if (view_list(view, path, &listing, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < listing.count; i++) {
        const struct view_entry *entry = &listing.entries[i];
        scoped_free char *name = path_join(folder, entry->name),
                         *file = path_join(path, entry->name);
        scoped_buffer text = { 0 };
        if (!refs_name_is_valid(name))
            continue;
        if (depth > DEPTH_MAX || json_object_size(refs) > REFS_MAX)
            return fail(err, E2BIG, "'%.300s' has more than %d refs, or refs more than %d deep",
                        repository, REFS_MAX, DEPTH_MAX);
        if ((S_ISDIR(entry->is.mode)
                 ? read_loose(view, repository, name, depth + 1, refs, err)
                 : view_read(view, file, entry, &(struct version){ 0 }, &text, err)) < 0)
            return error_result(err);
        put(refs, name, buffer_text(&text));
    }
    return 0;
}

static int read_worktrees(struct view *view, const char *repository, json_t *refs,
                          struct error *err)
{
    scoped_free char *folder = path_join(repository, "worktrees");
    scoped_listing listing = { 0 };
    if (view_list(view, folder, &listing, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < MIN(listing.count, WORKTREES_MAX); i++) {
        scoped_free char *name = xformat("worktrees/%s/HEAD", listing.entries[i].name);
        scoped_strings head = { 0 };
        if (read_lines(view, repository, name, &head, err) < 0)
            return error_result(err);
        put(refs, name, head.count ? head.items[0] : "");
    }
    return 0;
}

json_t *refs_read(struct view *view, const char *repository, char **branch, struct error *err)
{
    scoped_json *refs = json_object();
    scoped_strings packed = { 0 }, head = { 0 }, stashes = { 0 };
    *branch = NULL;
    if (read_lines(view, repository, "packed-refs", &packed, err) < 0 ||
        read_lines(view, repository, "HEAD", &head, err) < 0 ||
        read_lines(view, repository, "logs/refs/stash", &stashes, err) < 0)
        return NULL;
    for (size_t i = 0; i < MIN(packed.count, REFS_MAX + 1); i++) {
        const char *space = strchr(packed.items[i], ' ');
        if (space && refs_name_is_valid(space + 1))
            put(refs, space + 1, packed.items[i]);
    }
    if (read_loose(view, repository, "refs", 0, refs, err) < 0 ||
        read_worktrees(view, repository, refs, err) < 0)
        return NULL;
    const char *newest = json_member_text(refs, "refs/stash");
    if (newest)
        put(refs, "stash/0", newest);
    for (size_t age = 1; newest && age < MIN(stashes.count, STASHES_MAX); age++) {
        scoped_free char *name = xformat("stash/%zu", age);
        const char *space = strchr(stashes.items[stashes.count - 1 - age], ' ');
        put(refs, name, space ? space + 1 : "");
    }
    json_object_del(refs, "refs/stash");
    const char *line = head.count ? head.items[0] : "";
    if (text_starts(line, "ref: ") && refs_name_is_valid(line + 5))
        *branch = xstrdup(line + 5);
    const char *tip = *branch ? json_member_text(refs, *branch) : line;
    put(refs, "HEAD", tip ? tip : "");
    return take(refs);
}
