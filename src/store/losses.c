#include "store/losses.h"

#include <sys/file.h>

#include "base/file.h"
#include "base/memory.h"

#define LIVING_FILE "living"
#define UNTOLD_MAX (2 * KIB) /* Past this, more of it would only be noise. */

static const char *const untold_files[] = { "untold-people", "untold-tools" };

void losses_note_living(int dir_fd, int *fd, struct living living)
{
    if (*fd < 0 && living.set)
        *fd = openat(dir_fd, LIVING_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (*fd >= 0 && pwrite(*fd, &living, sizeof living, 0) != sizeof living)
        fd_drop(fd);
}

struct living losses_take_living(int dir_fd)
{
    struct living living;
    scoped_fd fd = openat(dir_fd, LIVING_FILE, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || unlinkat(dir_fd, LIVING_FILE, 0) < 0 ||
        fd_read_all(fd, &living, sizeof living) != sizeof living)
        return (struct living){ 0 };
    return living;
}

/* Locks the file and reads it. False if somebody has taken it meanwhile. */
static bool read_locked(int fd, struct buffer *text)
{
    struct stat file;
    return flock(fd, LOCK_EX) == 0 && fstat(fd, &file) == 0 && file.st_nlink &&
           buffer_read(text, fd, 2 * UNTOLD_MAX) >= 0;
}

void losses_add(int dir_fd, const char *sentence)
{
    scoped_free char *line = xformat("%.1000s\n", sentence);
    for (size_t i = 0; i < COUNT_OF(untold_files); i++) {
        for (int tries = 0, added = false; !added && tries < 3; tries++) {
            scoped_buffer text = { 0 };
            scoped_fd fd =
                openat(dir_fd, untold_files[i], O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
            added = read_locked(fd, &text);
            if (added && text.length < UNTOLD_MAX && !strstr(buffer_text(&text), line))
                fd_write_all(fd, line, strlen(line));
            flock(fd, LOCK_UN); /* A child of another thread may have a copy. */
        }
    }
}

void losses_take(int dir_fd, bool for_tools, struct strings *sentences)
{
    scoped_buffer text = { 0 };
    scoped_fd fd = openat(dir_fd, untold_files[for_tools], O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    if (read_locked(fd, &text) && unlinkat(dir_fd, untold_files[for_tools], 0) == 0)
        strings_split(sentences, buffer_text(&text), "\n");
    flock(fd, LOCK_UN);
}
