#include "link/transfer.h"

#include <stdio.h>

#include "base/file.h"
#include "base/staging.h"
#include "base/tree.h"
#include "base/units.h"
#include "link/protocol.h"

struct receiver {
    struct transfer *transfer;
    uint64_t total_bytes;
    uint64_t folders, others;
};

bool transfer_link_stays_inside(const char *target, size_t depth)
{
    /* ".." may only lead the way. Then it climbs real folders of the copy; after a name, which
     * may itself be a link, it could climb anywhere. */
    scoped_strings parts = { 0 };
    strings_split(&parts, target, "/");
    size_t climbed = 0;
    bool descended = false;
    for (size_t i = 0; i < parts.count; i++) {
        if (!text_equal(parts.items[i], ".."))
            descended |= !text_equal(parts.items[i], ".");
        else if (descended || ++climbed >= depth)
            return false;
    }
    return depth > 0 && *target && *target != '/';
}

static int receive_entry(struct receiver *receiver, const struct message *entry, int dir_fd,
                         const char *name, size_t depth, struct error *err);

static int receive_file(struct receiver *receiver, int dir_fd, const char *name, mode_t mode,
                        uint64_t size, struct error *err)
{
    /* Whatever the sender says, a file is no more open than the receiver's own umask allows. */
    scoped_fd fd = openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                          (mode & 0755) | S_IRUSR | S_IWUSR);
    if (fd < 0)
        return fail(err, errno, "cannot create '%s': %m", name);
    receiver->transfer->totals.files++;
    receiver->transfer->totals.skipped += (mode & (S_ISUID | S_ISGID)) != 0;
    return transfer_move(receiver->transfer, fd, size, receiver->total_bytes, wire_read_to_file,
                         err);
}

static int receive_folder(struct receiver *receiver, int dir_fd, const char *name, mode_t mode,
                          size_t depth, struct error *err)
{
    scoped_fd fd = -1;
    if (mkdirat(dir_fd, name, (mode & 0755) | S_IRWXU) < 0 || (fd = folder_open(dir_fd, name)) < 0)
        return fail(err, errno, "cannot create the folder '%s': %m", name);
    for (;;) {
        struct message entry;
        if (wire_receive(receiver->transfer->wire, &entry, err) < 0)
            return error_result(err);
        if (entry.type == FILE_LEAVE)
            return 0;
        const char *sent_name = message_text(&entry, FIELD_NAME);
        if (entry.type != FILE_ENTRY || !sent_name || !path_is_name(sent_name))
            return fail(err, EPROTO, "the other side sent an invalid entry");
        scoped_free char *child = xstrdup(sent_name);
        if (receive_entry(receiver, &entry, fd, child, depth + 1, err) < 0)
            return error_result(err);
    }
}

static int receive_entry(struct receiver *receiver, const struct message *entry, int dir_fd,
                         const char *name, size_t depth, struct error *err)
{
    struct transfer *transfer = receiver->transfer;
    mode_t mode = (mode_t)message_number(entry, FIELD_MODE);
    uint64_t size = S_ISREG(mode) ? message_number(entry, FIELD_SIZE) : 0;
    uint64_t count = S_ISDIR(mode) ? receiver->folders++ : ++receiver->others;
    if (transfer_admit(transfer, count, size, depth, err) < 0)
        return error_result(err);
    if (S_ISREG(mode))
        return receive_file(receiver, dir_fd, name, mode, size, err);
    if (S_ISDIR(mode))
        return receive_folder(receiver, dir_fd, name, mode, depth, err);
    const char *target = S_ISLNK(mode) ? message_text(entry, FIELD_TARGET) : NULL;
    if (!target || !transfer_link_stays_inside(target, depth)) {
        transfer->totals.skipped++;
        return 0;
    }
    if (symlinkat(target, dir_fd, name) < 0)
        return fail(err, errno, "cannot create the link '%s': %m", name);
    transfer->totals.files++;
    return 0;
}

struct place {
    int dir_fd;
    const char *name;
};

/* Moves `from` onto `to`, or without `commit` only checks that nothing is in the way.
 * A link that is there is replaced, never followed. */
static int merge(struct place from, struct place to, bool commit, struct error *err)
{
    struct stat new, old;
    if (fstatat(from.dir_fd, from.name, &new, AT_SYMLINK_NOFOLLOW) < 0)
        return fail(err, errno, "cannot find the copy of '%s': %m", to.name);
    bool exists = fstatat(to.dir_fd, to.name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (exists && S_ISDIR(new.st_mode) != S_ISDIR(old.st_mode))
        return fail(err, EEXIST,
                    "'%s' is a folder on one side and not on the other; remove it first or choose "
                    "another destination",
                    to.name);
    if (!exists || !S_ISDIR(new.st_mode)) {
        int result = commit ? renameat(from.dir_fd, from.name, to.dir_fd, to.name)
                            : faccessat(to.dir_fd, ".", W_OK, AT_EACCESS);
        return result < 0 ? fail(err, errno, "cannot put '%s' in place: %m", to.name) : 0;
    }
    scoped_fd from_fd = folder_open(from.dir_fd, from.name);
    scoped_fd to_fd = folder_open(to.dir_fd, to.name);
    scoped_strings names = { 0 };
    if (from_fd < 0 || to_fd < 0 || folder_list(from_fd, &names) < 0)
        return fail(err, errno, "cannot open the folder '%s': %m", to.name);
    for (size_t i = 0; i < names.count; i++)
        if (merge((struct place){ from_fd, names.items[i] },
                  (struct place){ to_fd, names.items[i] }, commit, err) < 0)
            return error_result(err);
    return 0;
}

int transfer_receive(struct transfer *transfer, int dir_fd, const char *name, const char *file_name,
                     struct error *err)
{
    struct receiver receiver = { .transfer = transfer };
    struct message top;
    transfer->totals = (struct transfer_totals){ 0 };
    if (wire_expect(transfer->wire, MESSAGE_OK, &top, err) < 0)
        return error_result(err);
    receiver.total_bytes = message_number(&top, FIELD_SIZE);
    if (receiver.total_bytes > transfer->max_bytes)
        return fail(err, ENOSPC, "it takes %s, and the destination's disk can spare %s",
                    units_size(receiver.total_bytes).text, units_size(transfer->max_bytes).text);
    if (wire_expect(transfer->wire, FILE_ENTRY, &top, err) < 0)
        return error_result(err);

    /* Work inside a destination folder that exists: its parent may be another file system. */
    scoped_fd inside = folder_open(dir_fd, name);
    struct place to = { dir_fd, name };
    if (inside >= 0)
        to = (struct place){ inside, S_ISDIR(message_number(&top, FIELD_MODE)) ? "." : file_name };
    scoped_staging staging = { 0 };
    staging_init(&staging, transfer->journal_fd, to.dir_fd);
    struct place from = { to.dir_fd, staging.name };
    if (receive_entry(&receiver, &top, from.dir_fd, from.name, 0, err) < 0 ||
        merge(from, to, false, err) < 0)
        return error_result(err);
    if (transfer->durable && syncfs(to.dir_fd) < 0)
        return fail(err, errno, "cannot write the copy to disk: %m");
    if ((transfer->before_commit && transfer->before_commit(transfer->user, err) < 0) ||
        merge(from, to, true, err) < 0)
        return error_result(err);
    if (transfer->durable && syncfs(to.dir_fd) < 0)
        return fail(err, errno, "cannot write the copy to disk: %m");
    return 0;
}
