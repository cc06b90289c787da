#include "backend/qemu/base_disk.h"

#include <endian.h>
#include <poll.h>
#include <stdio.h>

#include "backend/qemu/cache.h"
#include "backend/qemu/console.h"
#include "backend/qemu/jail.h"
#include "base/clock.h"
#include "base/program.h"
#include "storage/image/catalog.h"

#define PATIENCE_MS HOUR_MS
#define TICK_MS 1000

/* Named in full, so that every host makes the same thing, whatever its mke2fs.conf says. The file
 * starts out as one hole, so nothing in it needs to be zeroed. */
#define FEATURES                                                                                   \
    "none,has_journal,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super,large_file,"         \
    "huge_file,uninit_bg,dir_nlink,extra_isize"
#define EXTENDED "lazy_itable_init=1,lazy_journal_init=1,root_owner=0:0"

/* Places in the superblock. */
#define SUPERBLOCK_AT 1024
enum { FREE_BLOCKS_AT = 12, MAGIC_AT = 56, UUID_AT = 104, UUID_BYTES = 16 };

struct making {
    const struct box_order *order;
    const struct record *record;
    uint64_t room_bytes;
};

static int await(const struct making *making, const struct inmate *inmate, struct error *err)
{
    const struct image_watcher *watcher = making->order->watcher;
    for (uint64_t waited_ms = 0; waited_ms < PATIENCE_MS; waited_ms += TICK_MS) {
        int ended = fd_await(inmate->ended_fd, POLLIN, clock_now_ms() + TICK_MS,
                             watcher ? watcher->cancel_fd : -1, err);
        if (ended)
            return MIN(ended, 0);
        if (watcher && watcher->progress)
            watcher->progress(watcher->user, "making a disk from the image", 0, 0);
    }
    return fail(err, ETIMEDOUT, "mke2fs did not finish within an hour");
}

char *base_disk_find_program(struct error *err)
{
    char *program = jail_find_program("mke2fs");
    if (!program)
        error_set(err, ENOTSUP, "the qemu backend needs mke2fs; install e2fsprogs");
    return program;
}

static int run_mke2fs(const struct making *making, const struct strings *layers, const char *path,
                      uint64_t disk_bytes, struct error *err)
{
    scoped_free char *program = base_disk_find_program(err);
    if (!program)
        return error_result(err);
    scoped_jail jail = { making->order->store, making->record->ids, .tree = layers,
                         .filtered = true, .max_file_bytes = disk_bytes };
    scoped_inmate inmate = INMATE_NONE;
    jail_show(&jail, path, "/disk", true);
    jail_add(&jail, program, "-qF", "-b4096", "-I256", "-i16384", "-m0", "-Jsize=32", "-O",
             FEATURES, "-E", EXTENDED, "-d", JAIL_TREE, "/disk", NULL);
    if (jail_start(&jail, &inmate, err) < 0 || await(making, &inmate, err) < 0)
        return error_result(err);
    inmate_end(&inmate);
    if (inmate.status == 0)
        return 0;
    scoped_buffer log = { 0 };
    capture_read(inmate.log_fd, &log);
    scoped_free char *tail = console_tail(log.data, log.length, 600);
    return fail(err, ENOTSUP, "mke2fs failed: %s", tail);
}

static int count_image(const struct store *store, const char *id, uint64_t *bytes,
                       struct error *err)
{
    scoped_manifest manifest = { 0 };
    scoped_fd lease = catalog_open(store, id, &manifest, err);
    for (size_t i = 0; i < manifest.chain.keys.count; i++)
        *bytes += layer_size(store, manifest.chain.keys.items[i]);
    return MIN(lease, 0);
}

static int fill(void *user, int fd, const char *path, struct error *err)
{
    const struct making *making = user;
    const struct store *store = making->order->store;
    const struct idmap *ids = &making->record->ids;
    scoped_image image = IMAGE_CLOSED;
    uint64_t image_bytes = 0;
    if (image_open(&image, store, making->record, err) < 0 ||
        count_image(store, making->record->image_id, &image_bytes, err) < 0 ||
        layer_check_room(fd, image_bytes, err) < 0)
        return error_result(err);
    /* The host may store the image compressed, and ext4's own tables take a fiftieth. */
    uint64_t size = (making->room_bytes + 4 * image_bytes) / 16 * 17 / GIB * GIB + GIB;
    if (ftruncate(fd, (off_t)size) < 0 || fchown(fd, (uid_t)ids->uid, (gid_t)ids->gid) < 0)
        return fail(err, errno, "cannot make a sparse file in %.600s: %m", store->path);
    return run_mke2fs(making, &image.layers, path, size, err);
}

char *base_disk_provide(const struct box_order *order, const struct record *record,
                        uint64_t room_bytes, struct error *err)
{
    struct making making = { order, record, room_bytes };
    scoped_free char *prefix = xformat(CACHE_DISK "%s-", record->image_id);
    scoped_free char *recipe = xformat("%ju", (uintmax_t)room_bytes);
    scoped_free char *path = cache_path(prefix, recipe);
    if (cache_provide(order->store, path, fill, &making,
                      order->watcher ? order->watcher->cancel_fd : -1, err) == 0)
        return take(path);
    error_prefix(err, "cannot make a disk from the image '%.200s'", record->image);
    return NULL;
}

int base_disk_read(int dir_fd, const char *path, struct base_disk *disk, struct error *err)
{
    unsigned char block[UUID_AT + UUID_BYTES];
    uint32_t free_blocks;
    scoped_fd fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail(err, EIO, "cannot open the disk %s in the state directory: %s", path,
                    strerror(errno));
    if (pread(fd, block, sizeof block, SUPERBLOCK_AT) != sizeof block ||
        memcmp(block + MAGIC_AT, "\x53\xef", 2) != 0)
        return fail(err, EIO, "the disk %s in the state directory is damaged; delete it", path);
    memcpy(&free_blocks, block + FREE_BLOCKS_AT, sizeof free_blocks);
    disk->free_blocks = le32toh(free_blocks);
    for (size_t i = 0; i < UUID_BYTES; i++)
        snprintf(disk->uuid + 2 * i, 3, "%02x", block[UUID_AT + i]);
    return 0;
}
