#include "front/wrap/paths.h"

#include "base/file.h"
#include "storage/image/host.h"

#define LINKS_MAX 40

const char *paths_holder(const struct strings *folders, const char *path)
{
    const char *longest = NULL;
    for (size_t i = 0; i < folders->count; i++)
        if (path_beneath(path, folders->items[i]) &&
            (!longest || strlen(folders->items[i]) > strlen(longest)))
            longest = folders->items[i];
    return longest;
}

void paths_add_real(struct strings *real, const struct strings *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        char *path = realpath(paths->items[i], NULL);
        if (path)
            strings_adopt(real, path);
    }
}

static bool is_within(const char *const *folders, const char *path)
{
    while (*folders && !path_beneath(path, *folders))
        folders++;
    return *folders != NULL;
}

bool paths_is_system(const char *path)
{
    return is_within(host_program_folders, path) && !is_within(host_private_folders, path);
}

char *paths_parent(const char *path)
{
    char *parent;
    scoped_free char *name = NULL;
    path_split(path, &parent, &name);
    return parent;
}

const char *paths_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool paths_has(const char *folder, const char *name)
{
    scoped_free char *path = xformat("%s/%s", folder, name);
    return access(path, F_OK) == 0;
}

char *paths_locate(const char *path)
{
    scoped_free char *parent = NULL, *name = NULL;
    path_split(path, &parent, &name);
    if (!path_is_name(name))
        return realpath(path, NULL);
    scoped_free char *real = realpath(parent, NULL);
    return real ? xformat("%s/%s", text_equal(real, "/") ? "" : real, name) : NULL;
}

static char *find_link(const char *path, const struct strings *folders, int *links_left)
{
    for (const char *end = path; *end;) {
        end += 1 + strcspn(end + 1, "/");
        scoped_free char *prefix = xstrndup(path, (size_t)(end - path));
        scoped_free char *place = paths_locate(prefix);
        scoped_free char *target = place ? file_read_link(AT_FDCWD, place) : NULL;
        if (!target)
            continue;
        if (paths_holder(folders, place) || --*links_left < 0)
            return take(place);
        scoped_free char *parent = paths_parent(place);
        scoped_free char *next = xformat("%s/%s", *target == '/' ? "" : parent, target);
        char *found = find_link(next, folders, links_left);
        if (found)
            return found;
    }
    return NULL;
}

char *paths_link_within(const char *path, const struct strings *folders)
{
    return folders->count ? find_link(path, folders, &(int){ LINKS_MAX }) : NULL;
}

bool paths_depends_on(const char *path, const struct strings *folders)
{
    scoped_free char *link = paths_link_within(path, folders), *real = realpath(path, NULL);
    if (link || real)
        return link || paths_holder(folders, real);
    scoped_free char *parent = paths_parent(path);
    return !text_equal(parent, path) && paths_depends_on(parent, folders);
}
