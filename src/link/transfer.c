#include "link/transfer.h"

#include <stdio.h>

#include "base/file.h"
#include "base/staging.h"
#include "base/tree.h"
#include "base/units.h"
#include "link/protocol.h"

#define STAGED "copy"

struct sender {
    struct transfer *transfer;
    uint64_t total_bytes;
    struct buffer message;
};

/* For both halves: counts one more entry against the limits. */
static int transfer_admit(const struct transfer *transfer, uint64_t entries, uint64_t bytes,
                          size_t depth, struct error *err)
{
    if (entries > TRANSFER_FILES_MAX)
        return fail(err, E2BIG, "it has more than %d files or folders; copy an archive of it",
                    TRANSFER_FILES_MAX);
    if (bytes > transfer->max_bytes - transfer->totals.bytes)
        return fail(err, EDQUOT, "it is larger than the disk limit of %s (--disk)",
                    units_size(transfer->max_bytes).text);
    if (depth > TRANSFER_DEPTH_MAX)
        return fail(err, E2BIG, "it has folders more than %d deep; copy an archive of it",
                    TRANSFER_DEPTH_MAX);
    return 0;
}

/* Moves `size` raw bytes with `move`, in steps, reporting progress. */
static int transfer_move(struct transfer *transfer, int fd, uint64_t size, uint64_t total_bytes,
                         int (*move)(struct wire *, int, uint64_t, struct error *),
                         struct error *err)
{
    transfer->mid_file = true;
    for (uint64_t part; size; size -= part) {
        part = MIN(size, 8 * MIB);
        if (move(transfer->wire, fd, part, err) < 0)
            return error_result(err);
        transfer->totals.bytes += part;
        if (transfer->progress)
            transfer->progress(transfer->user, transfer->totals.bytes, total_bytes);
    }
    transfer->mid_file = false;
    return 0;
}

struct tally {
    struct transfer *transfer;
    uint64_t folders;
};

static int count_entry(void *user, const struct tree_entry *entry, struct error *err)
{
    struct tally *tally = user;
    struct transfer_totals *totals = &tally->transfer->totals;
    uint64_t count = S_ISDIR(entry->stat.st_mode) ? tally->folders++ : ++totals->files;
    uint64_t size = S_ISREG(entry->stat.st_mode) ? (uint64_t)entry->stat.st_size : 0;
    if (transfer_admit(tally->transfer, count, size, entry->depth, err) < 0)
        return error_result(err);
    totals->bytes += size;
    return TREE_CONTINUE;
}

int transfer_measure(struct transfer *transfer, int source_fd, struct error *err)
{
    struct tally tally = { .transfer = transfer };
    struct tree_entry top = { 0 };
    transfer->totals = (struct transfer_totals){ 0 };
    if (fstat(source_fd, &top.stat) < 0)
        return fail(err, errno, "%m");
    if (S_ISREG(top.stat.st_mode))
        return count_entry(&tally, &top, err);
    if (!S_ISDIR(top.stat.st_mode))
        return fail(err, EINVAL, "it is neither a regular file nor a folder");
    return tree_walk(source_fd, ".", &(struct tree_visitor){ .enter = count_entry, .user = &tally },
                     err);
}

static void begin_entry(struct sender *sender, const char *name, mode_t mode)
{
    message_begin(&sender->message, FILE_ENTRY);
    message_add_text(&sender->message, FIELD_NAME, name);
    message_add_number(&sender->message, FIELD_MODE, mode);
}

static int send_file(struct sender *sender, const char *name, int fd, struct error *err)
{
    struct stat file;
    if (fd < 0 || fstat(fd, &file) < 0)
        return fail(err, errno, "%m");
    if (!S_ISREG(file.st_mode))
        return fail(err, EBUSY, "it changed while it was being read; try again");
    begin_entry(sender, name, file.st_mode);
    message_add_number(&sender->message, FIELD_SIZE, (uint64_t)file.st_size);
    if (wire_send(sender->transfer->wire, &sender->message, err) < 0)
        return error_result(err);
    return transfer_move(sender->transfer, fd, (uint64_t)file.st_size, sender->total_bytes,
                         wire_write_from_file, err);
}

static int send_entry(void *user, const struct tree_entry *entry, struct error *err)
{
    struct sender *sender = user;
    if (S_ISREG(entry->stat.st_mode)) {
        scoped_fd fd = openat(entry->dir_fd, entry->name,
                              O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
        if (send_file(sender, entry->name, fd, err) < 0)
            return fail_context(err, "'%.300s'", entry->path);
        return TREE_CONTINUE;
    }
    begin_entry(sender, entry->name, entry->stat.st_mode);
    if (S_ISLNK(entry->stat.st_mode)) {
        scoped_free char *target = file_read_link(entry->dir_fd, entry->name);
        /* A link that will be left out anyway need not tell the other side where it points. */
        if (target && transfer_link_stays_inside(target, entry->depth))
            message_add_text(&sender->message, FIELD_TARGET, target);
    }
    return wire_send(sender->transfer->wire, &sender->message, err);
}

static int send_leave(void *user, const struct tree_entry *entry, struct error *err)
{
    (void)entry;
    struct sender *sender = user;
    message_begin(&sender->message, FILE_LEAVE);
    return wire_send(sender->transfer->wire, &sender->message, err);
}

static void sender_fini(struct sender *sender)
{
    buffer_fini(&sender->message);
}

int transfer_send(struct transfer *transfer, int source_fd, struct error *err)
{
    scoped(sender_fini) struct sender sender = { .transfer = transfer,
                                                 .total_bytes = transfer->totals.bytes };
    const struct tree_visitor visitor = { .enter = send_entry,
                                          .leave = send_leave,
                                          .user = &sender };
    struct stat top;
    transfer->totals.bytes = 0;
    message_begin(&sender.message, MESSAGE_OK);
    message_add_number(&sender.message, FIELD_SIZE, sender.total_bytes);
    if (wire_send(transfer->wire, &sender.message, err) < 0)
        return error_result(err);
    if (fstat(source_fd, &top) == 0 && S_ISDIR(top.st_mode))
        return tree_walk(source_fd, ".", &visitor, err);
    return send_file(&sender, ".", source_fd, err);
}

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

int transfer_unpack(struct transfer *transfer, int staging_fd, struct error *err)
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
    return receive_entry(&receiver, &top, staging_fd, STAGED, 0, err);
}

int transfer_receive(struct transfer *transfer, int dir_fd, const char *name, const char *file_name,
                     struct error *err)
{
    /* Work inside a destination folder that exists: its parent may be another file system. */
    scoped_fd inside = folder_open(dir_fd, name), staging_fd = -1;
    struct place to = { inside < 0 ? dir_fd : inside, name };
    scoped_staging staging = { 0 };
    struct stat top;
    staging_init(&staging, transfer->journal_fd, to.dir_fd);
    if (mkdirat(to.dir_fd, staging.name, 0700) < 0 ||
        (staging_fd = folder_open(to.dir_fd, staging.name)) < 0)
        return fail(err, errno, "cannot write in the destination's folder: %m");
    if ((transfer->unpack ? transfer->unpack : transfer_unpack)(transfer, staging_fd, err) < 0)
        return error_result(err);
    const struct place from = { staging_fd, STAGED };
    if (inside >= 0)
        to.name =
            fstatat(staging_fd, STAGED, &top, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(top.st_mode)
                ? "."
                : file_name;
    if (merge(from, to, false, err) < 0)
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
