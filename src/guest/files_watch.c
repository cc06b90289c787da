/* Tells of the changes in a folder until its channel closes. */
#include <poll.h>
#include <sys/inotify.h>

#include "base/file.h"
#include "base/staging.h"
#include "guest/files.h"

#define EVENTS (IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_ONLYDIR)

struct watcher {
    struct task *task;
    int fd;
    struct strings folders; /* By watch, each relative to the top. */
    uint32_t draft_cookie;  /* Of the last rename of a file that cubby wrote. */
};

static void watcher_fini(struct watcher *self)
{
    fd_drop(&self->fd);
    strings_fini(&self->folders);
}

static int tell(struct watcher *self, const char *name, enum file_change change, struct error *err)
{
    scoped_buffer message = { 0 };
    scoped_free char *path = path_join(self->task->path, name);
    message_begin(&message, FILE_ENTRY);
    message_add_text(&message, FIELD_NAME, name);
    message_add_number(&message, FIELD_CHANGE, change);
    if (change != FILE_REMOVED && change != FILE_RENAMED)
        files_add_entry(self->task, path, &message);
    return wire_send(&self->task->wire, &message, err);
}

/* What a folder that `is_new` holds was made before it could be watched. */
static int add(struct watcher *self, const char *folder, bool is_new, struct error *err)
{
    scoped_free char *path = path_join(self->task->path, folder);
    scoped_strings names = { 0 };
    int watch = inotify_add_watch(self->fd, path, EVENTS | (*folder ? IN_DONT_FOLLOW : 0));
    if (watch < 0 && errno == ENOSPC)
        return fail(err, EMFILE, "'%.300s' has more folders than the kernel lets a user watch",
                    self->task->path);
    if (watch < 0)
        return *folder ? 0 : fail(err, errno, "cannot watch '%.300s': %m", path);
    while (self->folders.count <= (size_t)watch)
        strings_add(&self->folders, "");
    free(self->folders.items[watch]);
    self->folders.items[watch] = xstrdup(folder);
    if (message_number(self->task->request, FIELD_RECURSIVE)) {
        scoped_fd fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        folder_list(fd, &names);
    }
    for (size_t i = 0; i < names.count; i++) {
        scoped_free char *inner = path_join(folder, names.items[i]);
        if (!text_starts(names.items[i], STAGING_PREFIX) &&
            ((is_new && tell(self, inner, FILE_CREATED, err) < 0) ||
             add(self, inner, is_new, err) < 0))
            return error_result(err);
    }
    return 0;
}

static int handle(struct watcher *self, const struct inotify_event *event, struct error *err)
{
    if (event->mask & IN_Q_OVERFLOW)
        return fail(err, EAGAIN, "changes came faster than they were read, and some were lost");
    if (!event->len || (size_t)event->wd >= self->folders.count)
        return 0;
    if (text_starts(event->name, STAGING_PREFIX)) {
        self->draft_cookie = event->cookie ? event->cookie : self->draft_cookie;
        return 0;
    }
    scoped_free char *name = path_join(self->folders.items[event->wd], event->name);
    enum file_change change = event->mask & (IN_CREATE | IN_MOVED_TO) ? FILE_CREATED
                              : event->mask & IN_MODIFY               ? FILE_WRITTEN
                              : event->mask & IN_DELETE               ? FILE_REMOVED
                              : event->mask & IN_MOVED_FROM           ? FILE_RENAMED
                                                                      : FILE_MODE_CHANGED;
    if (tell(self, name, change, err) < 0)
        return error_result(err);
    for (size_t i = 0; change == FILE_RENAMED && event->mask & IN_ISDIR && i < self->folders.count;
         i++)
        if (*self->folders.items[i] && path_beneath(self->folders.items[i], name))
            inotify_rm_watch(self->fd, (int)i);
    if (event->cookie && event->cookie == self->draft_cookie)
        return tell(self, name, FILE_WRITTEN, err);
    return change == FILE_CREATED && event->mask & IN_ISDIR &&
                   message_number(self->task->request, FIELD_RECURSIVE)
               ? add(self, name, true, err)
               : 0;
}

int files_watch(struct task *task, struct error *err)
{
    static _Alignas(struct inotify_event) char block[64 * KIB];
    scoped(watcher_fini) struct watcher self = { task, inotify_init1(IN_CLOEXEC) };
    if (self.fd < 0)
        return fail(err, errno, "cannot watch '%.300s': %m", task->path);
    if (add(&self, "", false, err) < 0 || wire_send(&task->wire, &task->reply, err) < 0)
        return error_result(err);
    struct pollfd both[] = { { self.fd, POLLIN }, { task->wire.fd, POLLIN } };
    while (poll(both, COUNT_OF(both), -1) < 0 || !both[1].revents) {
        ssize_t size = both[0].revents ? read(self.fd, block, sizeof block) : 0;
        for (const char *at = block; at < block + MAX(size, 0);) {
            const struct inotify_event *event = (const void *)at;
            if (handle(&self, event, err) < 0)
                return error_result(err);
            at += sizeof *event + event->len;
        }
    }
    return 0;
}
