#include "base/staging.h"

#include <limits.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/random.h"
#include "base/tree.h"

void staging_init(struct staging *staging, int journal_fd, int dir_fd)
{
    *staging = (struct staging){ .dir_fd = dir_fd, .journal_fd = journal_fd, .note_fd = -1 };
    staging->name = random_name(STAGING_PREFIX, 12);
    scoped_free char *folder = file_read_link(AT_FDCWD, fd_path(dir_fd, NULL).text);
    if (journal_fd < 0 || !folder)
        return;
    /* A sweep may take the note between its creation and the lock. Then write it again. */
    for (struct stat note = { 0 }; !note.st_nlink;) {
        fd_replace(&staging->note_fd, openat(journal_fd, staging->name,
                                             O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
        if (staging->note_fd < 0 || flock(staging->note_fd, LOCK_EX) < 0 ||
            fstat(staging->note_fd, &note) < 0)
            return;
    }
    fd_write_all(staging->note_fd, folder, strlen(folder));
}

void staging_fini(struct staging *staging)
{
    if (!staging->name)
        return;
    struct error ignored;
    if (tree_remove(staging->dir_fd, staging->name, &ignored) == 0 && staging->note_fd >= 0)
        unlinkat(staging->journal_fd, staging->name, 0);
    fd_drop(&staging->note_fd);
    free(take(staging->name));
}

static void sweep_note(int journal_fd, const char *name)
{
    scoped_fd note = openat(journal_fd, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    scoped_buffer folder = { 0 };
    if (note < 0 || flock(note, LOCK_EX | LOCK_NB) < 0 ||
        file_read(journal_fd, name, PATH_MAX, &folder) < 0)
        return;
    scoped_fd dir_fd = folder_open(AT_FDCWD, buffer_text(&folder));
    struct error ignored;
    if (dir_fd < 0 || tree_remove(dir_fd, name, &ignored) == 0)
        unlinkat(journal_fd, name, 0);
}

void staging_sweep(int journal_fd)
{
    scoped_strings names = { 0 };
    folder_list(journal_fd, &names);
    for (size_t i = 0; i < names.count; i++)
        if (text_starts(names.items[i], STAGING_PREFIX))
            sweep_note(journal_fd, names.items[i]);
}
