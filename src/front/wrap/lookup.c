#include "front/wrap/lookup.h"

#include "base/file.h"
#include "base/program.h"
#include "front/wrap/paths.h"

#define MANAGER_PATIENCE_MS 30000

/* Each keeps ROOT/shims and answers `which NAME`. */
static const char *const managers[] = { "pyenv", "nodenv", "rbenv", "asdf", "mise", NULL };

bool lookup_is_program(const char *path)
{
    struct stat found;
    return stat(path, &found) == 0 && S_ISREG(found.st_mode) && access(path, X_OK) == 0;
}

/* Those of our PATH that do not depend on `changeable`. */
static void list_path(const struct strings *changeable, struct strings *folders)
{
    scoped_strings all = { 0 };
    const char *path = getenv("PATH");
    strings_split(&all, path ? path : "/usr/local/bin:/usr/bin:/bin", ":");
    for (size_t i = 0; i < all.count; i++)
        if (*all.items[i] == '/' && !(changeable && paths_depends_on(all.items[i], changeable)))
            strings_add(folders, all.items[i]);
}

static char *search_path(const char *name, const struct strings *changeable)
{
    scoped_strings folders = { 0 };
    list_path(changeable, &folders);
    for (size_t i = 0; i < folders.count; i++) {
        scoped_free char *file = xformat("%s/%s", folders.items[i], name);
        if (lookup_is_program(file))
            return take(file);
    }
    return NULL;
}

/* A manager runs programs from the PATH, and obeys files in the working directory. */
static char *ask_manager(const char *manager, const char *name, const struct strings *changeable)
{
    scoped_strings argv = { 0 }, folders = { 0 }, env = { 0 };
    scoped_buffer output = { 0 };
    list_path(changeable, &folders);
    scoped_free char *path = strings_join(&folders, ":");
    strings_adopt(&env, xformat("PATH=%s", *path ? path : "/usr/bin:/bin"));
    if (paths_depends_on(".", changeable))
        strings_split(&argv, "/bin/sh|-c|cd / && exec \"$@\"|sh", "|");
    strings_add(&argv, manager);
    strings_add(&argv, "which");
    strings_add(&argv, name);
    const struct program_call call = { &argv, &env, .timeout_ms = MANAGER_PATIENCE_MS };
    if (program_run(&call, &output, &(struct error){ 0 }) < 0)
        return NULL;
    return xstrndup(buffer_text(&output), strcspn(buffer_text(&output), "\n"));
}

/* The manager is the user's own program, so it runs on the host. */
static char *see_through_shim(const char *path, const struct strings *changeable, struct error *err)
{
    scoped_free char *folder = paths_parent(path), *root = paths_parent(folder);
    const char *manager = paths_name(root) + (*paths_name(root) == '.');
    if (!text_equal(paths_name(folder), "shims") || text_index(managers, manager) < 0)
        return xstrdup(path);
    scoped_free char *own = xformat("%s/bin/%s", root, manager);
    scoped_free char *tool = lookup_is_program(own) ? take(own) : search_path(manager, changeable);
    scoped_free char *real_root = realpath(root, NULL);
    bool exposed =
        paths_depends_on(root, changeable) || (tool && paths_depends_on(tool, changeable));
    for (size_t i = 0; real_root && i < changeable->count; i++)
        exposed |= path_beneath(changeable->items[i], real_root) != NULL;
    if (exposed) {
        error_set(err, EPERM,
                  "%s would run unconfined, and a --write grant lets the server change it; give "
                  "the path that `%s which %.200s` prints",
                  manager, manager, paths_name(path));
        return NULL;
    }
    scoped_free char *answer = tool ? ask_manager(tool, paths_name(path), changeable) : NULL;
    if (answer && *answer == '/' && lookup_is_program(answer))
        return take(answer);
    error_set(err, ENOENT, "`%s which %.200s` names no program; give the program's own path",
              manager, paths_name(path));
    return NULL;
}

char *lookup_program(const char *name, const struct strings *changeable, struct error *err)
{
    bool is_path = strchr(name, '/');
    scoped_free char *here = is_path && *name != '/' ? getcwd(NULL, 0) : NULL;
    scoped_free char *path = !is_path ? search_path(name, NULL)
                             : here   ? xformat("%s/%s", here, name)
                                      : xstrdup(name);
    /* One that is named by its path may be the server's own work, and so may its "manager". */
    if (path && lookup_is_program(path)) {
        scoped_free char *on_path = is_path ? search_path(paths_name(name), NULL) : NULL;
        return !is_path || (on_path && text_equal(on_path, path))
                   ? see_through_shim(path, changeable, err)
                   : take(path);
    }
    error_set(err, ENOENT,
              is_path ? "cannot run '%.300s': it is not an executable file"
                      : "cannot find '%.300s' on cubby's PATH; install it, or give its full path",
              name);
    return NULL;
}
