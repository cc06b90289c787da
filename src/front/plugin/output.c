/* The plugin's files, from memory to a folder. */
#include "front/plugin/plugin.h"

#include <linux/openat2.h>

#include "base/file.h"

void plugin_fini(struct plugin *plugin)
{
    json_t *held[] = { plugin->listing.server, plugin->listing.official,
                       plugin->wiring.entry,   plugin->wiring.inputs,
                       plugin->jobs,           plugin->observed,
                       plugin->files };
    for (size_t i = 0; i < COUNT_OF(held); i++)
        json_decref(held[i]);
    strings_fini(&plugin->wiring.notes);
    strings_fini(&plugin->wiring.refused);
    strings_fini(&plugin->wiring.steering);
    strings_fini(&plugin->grants);
    free(plugin->name);
    free(plugin->origin);
}

void plugin_add_file(struct plugin *plugin, const char *path, struct buffer *text)
{
    if (!plugin->files)
        plugin->files = json_object();
    json_put(plugin->files, path, json_text(buffer_text(text)));
}

int plugin_check_folder(const char *folder, bool force, struct error *err)
{
    scoped_strings names = { 0 };
    scoped_fd fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 ? errno != ENOENT : folder_list(fd, &names) < 0)
        return fail(err, errno, "cannot use %s as a folder: %m", folder);
    if (names.count && !force)
        return fail(err, EEXIST,
                    "%s is not empty; choose another folder, or give --force to write over its "
                    "plugin files",
                    folder);
    return 0;
}

int plugin_write(const struct plugin *plugin, const char *folder, struct error *err)
{
    const char *path;
    json_t *text;
    scoped_fd top = folder_make(AT_FDCWD, folder, 0777);
    json_object_foreach (plugin->files, path, text) {
        scoped_free char *parent = NULL, *name = NULL;
        path_split(path, &parent, &name);
        scoped_fd fd = top < 0 ? -1
                               : folder_make_resolved(top, parent, 0777,
                                                      RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
        if (fd < 0 || (unlinkat(fd, name, 0) < 0 && errno != ENOENT) ||
            file_write(fd, name, json_string_value(text), json_string_length(text), 0666) < 0)
            return fail(err, errno, "cannot write %s/%s: %m", folder, path);
    }
    return 0;
}
