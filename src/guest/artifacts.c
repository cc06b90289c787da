#include "guest/artifacts.h"

#include <dirent.h>

#include "base/file.h"
#include "guest/files.h"
#include "link/artifact.h"
#include "link/protocol.h"

/* The guest has one thread, so a huge folder is read only in part. */
#define ENTRIES_MAX 2000

/* Adds "STAMP/NAME" for each artifact in `folder`. The stamp changes when the file does. */
static void scan(const char *folder, struct strings *found)
{
    DIR *dir = opendir(folder);
    if (!dir)
        return;
    const struct dirent *entry;
    for (size_t seen = 0; seen < ENTRIES_MAX && (entry = readdir(dir)); seen++) {
        struct stat file;
        if (artifact_kind(entry->d_name).visual &&
            fstatat(dirfd(dir), entry->d_name, &file, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISREG(file.st_mode))
            strings_adopt(found,
                          xformat("%jd.%ld %jd/%s", (intmax_t)file.st_mtim.tv_sec,
                                  file.st_mtim.tv_nsec, (intmax_t)file.st_size, entry->d_name));
    }
    closedir(dir);
}

static void list_new(const char *folder, const struct strings *before, struct strings *paths)
{
    scoped_strings now = { 0 };
    scan(folder, &now);
    for (size_t i = 0; i < now.count; i++)
        if (!strings_contain(before, now.items[i]))
            strings_adopt(paths, xformat("%s%s", folder, strchr(now.items[i], '/')));
    strings_sort(paths);
}

static void keep(struct artifacts *artifacts, struct strings *list, const char *path)
{
    if (artifacts->plots.count + artifacts->others.count < CODE_ARTIFACTS_MAX)
        strings_add(list, path);
    else
        artifacts->more_outputs = true;
}

static void collect_visuals(struct artifacts *artifacts, const char *job_id)
{
    scoped_free char *folder = xformat(ARTIFACTS_FOLDER "/%s", job_id);
    scoped_strings own = { 0 }, written = { 0 };
    list_new(folder, &(struct strings){ 0 }, &own);
    list_new(WORKSPACE, &artifacts->before, &written);
    for (size_t i = 0; i < own.count; i++) {
        bool plot = text_equal(artifact_mime_type(own.items[i]), "image/png");
        keep(artifacts, plot ? &artifacts->plots : &artifacts->others, own.items[i]);
    }
    for (size_t i = 0; i < written.count; i++)
        keep(artifacts, &artifacts->others, written.items[i]);
}

/* By the inode's change time, since tar and `cp -p` give a new file an old modification time. */
static bool changed_since(const struct stat *file, struct timespec since)
{
    return file->st_ctim.tv_sec != since.tv_sec ? file->st_ctim.tv_sec > since.tv_sec
                                                : file->st_ctim.tv_nsec >= since.tv_nsec;
}

/* Outside the workspace, what is hidden or in a folder is taken for a program's cache. */
static void scan_outputs(const char *folder, struct timespec since, size_t *budget,
                         struct strings *folders, struct strings *found)
{
    bool in_workspace = path_beneath(folder, WORKSPACE) != NULL;
    DIR *dir = opendir(folder);
    if (!dir)
        return;
    for (const struct dirent *entry; *budget && (entry = readdir(dir)); --*budget) {
        const char *name = entry->d_name;
        struct stat file;
        if (!path_is_name(name) || (*name == '.' && !in_workspace) ||
            fstatat(dirfd(dir), name, &file, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (S_ISREG(file.st_mode) && changed_since(&file, since))
            strings_adopt(found,
                          xformat("%s/%s/%jd.%ld %jd", folder, name, (intmax_t)file.st_ctim.tv_sec,
                                  file.st_ctim.tv_nsec, (intmax_t)file.st_size));
        else if (S_ISDIR(file.st_mode) && in_workspace && !files_is_bulk_folder(dirfd(dir), name))
            strings_adopt(folders, xformat("%s/%s", folder, name));
    }
    closedir(dir);
}

/* Each is a path, a slash and a stamp. Breadth first, so that a result is named before the insides
 * of a tree that was unpacked. */
static void find_outputs(const struct artifacts *artifacts, struct strings *outputs)
{
    scoped_strings folders = { 0 };
    size_t budget = ENTRIES_MAX;
    words_add(&folders, WORDS(WORKSPACE, artifacts->home, "/tmp"));
    for (size_t i = 0; i < folders.count && budget; i++) {
        scoped_strings found = { 0 };
        scan_outputs(folders.items[i], artifacts->outputs_since, &budget, &folders, &found);
        strings_sort(&found);
        strings_extend(outputs, &found);
    }
}

static void collect_outputs(struct artifacts *artifacts)
{
    scoped_strings outputs = { 0 };
    find_outputs(artifacts, &outputs);
    for (size_t i = 0; i < outputs.count && !artifacts->more_outputs; i++) {
        if (strings_contain(&artifacts->earlier_outputs, outputs.items[i]))
            continue;
        *strrchr(outputs.items[i], '/') = '\0';
        if (!strings_contain(&artifacts->others, outputs.items[i]))
            keep(artifacts, &artifacts->others, outputs.items[i]);
    }
}

void artifacts_begin(struct artifacts *artifacts)
{
    artifacts->watching = true;
    scan(WORKSPACE, &artifacts->before);
    if (!artifacts->outputs_since.tv_sec)
        return;
    /* It may have waited its turn. Files' clock is coarse, so some already have this time. */
    clock_gettime(CLOCK_REALTIME_COARSE, &artifacts->outputs_since);
    find_outputs(artifacts, &artifacts->earlier_outputs);
}

/* See interpreter.h. */
static void remove_own_file(const char *job_id)
{
    for (const char *const *suffix = WORDS("py", "cjs", "mjs"); *suffix; suffix++) {
        scoped_free char *path = xformat(WORKSPACE "/%s.%s", job_id, *suffix);
        unlink(path);
    }
}

void artifacts_find_outputs(struct artifacts *artifacts, struct timespec since, const char *home)
{
    artifacts->outputs_since = since;
    artifacts->home = xstrdup(home);
}

void artifacts_collect(struct artifacts *artifacts, const char *job_id)
{
    if (artifacts->watching) {
        remove_own_file(job_id);
        collect_visuals(artifacts, job_id);
    }
    if (artifacts->outputs_since.tv_sec)
        collect_outputs(artifacts);
    strings_fini(&artifacts->before);
    strings_fini(&artifacts->earlier_outputs);
    artifacts->before = artifacts->earlier_outputs = (struct strings){ 0 };
}

void artifacts_fini(struct artifacts *artifacts)
{
    free(artifacts->home);
    strings_fini(&artifacts->earlier_outputs);
    strings_fini(&artifacts->before);
    strings_fini(&artifacts->plots);
    strings_fini(&artifacts->others);
}
