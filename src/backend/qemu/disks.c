#include "backend/qemu/disks.h"

#include <endian.h>
#include <poll.h>
#include <stdio.h>

#include "backend/qemu/cache.h"
#include "backend/qemu/machine.h"
#include "backend/qemu/qemu.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/program.h"
#include "base/units.h"
#include "storage/image/catalog.h"
#include "storage/layers/frozen.h"

#define CLUSTER_BITS 16
#define CLUSTER ((uint64_t)1 << CLUSTER_BITS)
#define BYTES_PER_L1_ENTRY (CLUSTER / 8 * CLUSTER)
#define HEADER_BYTES 104
#define PATIENCE_MS HOUR_MS
#define TICK_MS 1000
#define BASE "base"
#define LAYER "root"
#define NEW_LAYER "root.new"

/* Every disk looks this large, so that one saved machine suits them all. */
#define VIRTUAL_BYTES (4096 * GIB)
#define LIMIT_MAX (1024 * GIB)
/* Bases come in few sizes, so that sandboxes with different limits share one. */
#define ROOM_MIN (16 * GIB)
/* For the journal, and the tables of ext4 and qcow2. */
#define OVERHEAD_BYTES (256 * MIB)
#define MERGE_PATIENCE_MS (8 * MINUTE_MS)

struct base_disk {
    uint64_t free_blocks;
    char uuid[33]; /* Differs each time that it is made, as the places of its files may. */
};

/* Version 3, as in QEMU's docs/interop/qcow2: a cluster each for the header, the reference count
 * table and its one block, and then a first-level table of zeros. */

/* Into an empty file. Fails as a system call does. */
static int qcow2_write_empty(int fd, uint64_t virtual_bytes)
{
    uint64_t l1_entries = howmany(virtual_bytes, BYTES_PER_L1_ENTRY);
    uint64_t clusters = 3 + howmany(l1_entries * 8, CLUSTER);
    const struct {
        uint64_t at, width, value;
    } fields[] = {
        { 0, 4, 0x514649fb },        /* magic */
        { 4, 4, 3 },                 /* version */
        { 20, 4, CLUSTER_BITS },     /* cluster_bits */
        { 24, 8, virtual_bytes },    /* size */
        { 36, 4, l1_entries },       /* l1_size */
        { 40, 8, 3 * CLUSTER },      /* l1_table_offset */
        { 48, 8, CLUSTER },          /* refcount_table_offset */
        { 56, 4, 1 },                /* refcount_table_clusters */
        { 96, 4, 4 },                /* refcount_order: 16 bits each */
        { 100, 4, HEADER_BYTES },    /* header_length */
        { CLUSTER, 8, 2 * CLUSTER }, /* where the block of reference counts is */
    };
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        uint64_t big = htobe64(fields[i].value << (64 - 8 * fields[i].width));
        if (pwrite(fd, &big, fields[i].width, (off_t)fields[i].at) < 0)
            return -1;
    }
    for (uint64_t i = 0; i < clusters; i++)
        if (pwrite(fd, "\0\1", 2, (off_t)(2 * CLUSTER + 2 * i)) < 0)
            return -1;
    return ftruncate(fd, (off_t)(clusters * CLUSTER));
}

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

static int await(const struct making *making, const struct jailed *jailed, struct error *err)
{
    const struct image_watcher *watcher = making->order->watcher;
    for (uint64_t waited_ms = 0; waited_ms < PATIENCE_MS; waited_ms += TICK_MS) {
        int ended = fd_await(jailed->ended_fd, POLLIN, clock_now_ms() + TICK_MS,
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
    scoped_jailed jailed = JAILED_NONE;
    jail_show(&jail, path, "/disk", true);
    jail_add(&jail, program, "-qF", "-b4096", "-I256", "-i16384", "-m0", "-Jsize=32", "-O",
             FEATURES, "-E", EXTENDED, "-d", JAIL_TREE, "/disk", NULL);
    if (jail_start(&jail, &jailed, err) < 0 || await(making, &jailed, err) < 0)
        return error_result(err);
    jailed_end(&jailed);
    if (jailed.status == 0)
        return 0;
    scoped_buffer log = { 0 };
    capture_read(jailed.log_fd, &log);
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

/* Makes one with at least `room_bytes` free, unless it is cached, and returns its path from the
 * state directory. The caller frees that. */
static char *base_disk_provide(const struct box_order *order, const struct record *record,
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

static int base_disk_read(int dir_fd, const char *path, struct base_disk *disk, struct error *err)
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

static uint64_t base_free_blocks(const struct record *record)
{
    return (uint64_t)json_integer_value(json_object_get(record->box, "base_free_blocks"));
}

int disks_configure(const struct box_order *order, struct record *record, struct error *err)
{
    struct base_disk disk;
    uint64_t room_bytes = ROOM_MIN;
    if (record->limits.disk_bytes > LIMIT_MAX)
        return fail(err, EINVAL, "a virtual machine's --disk can be at most %s",
                    units_size(LIMIT_MAX).text);
    while (room_bytes < record->limits.disk_bytes)
        room_bytes *= 4;
    scoped_free char *path = base_disk_provide(order, record, room_bytes, err);
    if (!path || base_disk_read(order->store->fd, path, &disk, err) < 0)
        return error_result(err);
    json_put(record->box, "base", json_string(path));
    json_put(record->box, "base_uuid", json_string(disk.uuid));
    json_put_number(record->box, "base_free_blocks", disk.free_blocks);
    return 0;
}

int disks_hold_base(const struct store *store, int dir_fd, const struct record *record,
                    struct error *err)
{
    struct base_disk disk;
    const char *path = json_member_text(record->box, "base");
    const char *uuid = json_member_text(record->box, "base_uuid");
    uint64_t room_bytes = base_free_blocks(record) * BASE_BLOCK_BYTES;
    if (!path || !uuid)
        return fail(err, EBADMSG, "the sandbox's record names no disk");
    if (record->limits.disk_bytes > room_bytes)
        return fail(err, EINVAL, "this disk has room for only %s; give a smaller --disk",
                    units_size(room_bytes).text);
    if (faccessat(dir_fd, BASE, F_OK, 0) < 0 && linkat(store->fd, path, dir_fd, BASE, 0) < 0)
        return fail(err, EIO, "cannot link to %.600s/%s: %s", store->path, path, strerror(errno));
    if (base_disk_read(dir_fd, BASE, &disk, err) < 0)
        return error_result(err);
    if (!text_equal(disk.uuid, uuid))
        return fail(err, EIO,
                    "%.600s/%s is not the disk that these files were written on; copy them into a "
                    "new sandbox instead",
                    store->path, path);
    return 0;
}

static uint64_t stored_bytes(int dir_fd, const char *path)
{
    struct stat file;
    return fstatat(dir_fd, path, &file, 0) < 0 ? 0 : (uint64_t)file.st_blocks * 512;
}

static void add_uncounted(const struct box_spec *spec, const char *top, struct strings *counted,
                          uint64_t *bytes)
{
    scoped_stack stack = { 0 };
    frozen_stack_load(&stack, spec->store, top, &(struct error){ 0 });
    for (size_t i = 0; i < stack.count && !strings_contain(counted, stack.items[i].name); i++) {
        scoped_free char *path = frozen_path(stack.items[i].name, LAYER);
        strings_add(counted, stack.items[i].name);
        *bytes += stored_bytes(spec->store->fd, path);
    }
}

/* Frozen layers may hold as much as the present files can. What is more than that is taken from the
 * sandbox's room, or checkpoints could fill the host. */
static uint64_t excess_bytes(const struct box_spec *spec)
{
    scoped_strings holds = { 0 }, counted = { 0 };
    uint64_t bytes = 0;
    frozen_list_holds(spec->dir_fd, &holds);
    for (size_t i = 0; i < holds.count; i++)
        add_uncounted(spec, holds.items[i], &counted, &bytes);
    return bytes - MIN(bytes, spec->record->limits.disk_bytes + OVERHEAD_BYTES);
}

uint64_t disks_withheld_blocks(const struct box_spec *spec)
{
    uint64_t free_blocks = base_free_blocks(spec->record), limit = spec->record->limits.disk_bytes;
    uint64_t excess = excess_bytes(spec), room_bytes = limit - MIN(limit, excess);
    return free_blocks - MIN(free_blocks, room_bytes / BASE_BLOCK_BYTES);
}

/* What the host lets the top layer grow to, whatever the machine's kernel does. An honest one can
 * replace the whole image, and frees blocks only some time after their files are deleted. */
static uint64_t ceiling_bytes(const struct box_spec *spec)
{
    uint64_t bytes = 2 * spec->record->limits.disk_bytes + stored_bytes(spec->dir_fd, BASE);
    uint64_t excess = excess_bytes(spec);
    return bytes - MIN(bytes, excess) + OVERHEAD_BYTES;
}

static int make_layer(int folder_fd, const struct record *record, uint64_t virtual_bytes,
                      struct error *err)
{
    scoped_fd fd = openat(folder_fd, NEW_LAYER, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || qcow2_write_empty(fd, virtual_bytes) < 0 ||
        fchown(fd, (uid_t)record->ids.uid, (gid_t)record->ids.gid) < 0 ||
        (!record->temporary && fsync(fd) < 0) ||
        renameat(folder_fd, NEW_LAYER, folder_fd, LAYER) < 0 ||
        (!record->temporary && fsync(folder_fd) < 0))
        return fail(err, errno, "cannot make the machine's disk: %m");
    return 0;
}

/* The nodes beneath the top are "layer0" and on, and the last of them is the base. */
static void attach_stack(struct jail *jail, const struct box_spec *spec, const char *top,
                         const struct strings *frozen)
{
    const struct record *record = spec->record;
    scoped_free char *base = xformat("sandboxes/%s/" BASE, record->id);
    for (size_t i = frozen->count + 1; i-- > 0;) {
        bool is_base = i == frozen->count;
        scoped_free char *inside = xformat("/disk/layer%zu", i);
        scoped_free char *format =
            is_base ? xstrdup("raw") : xformat("qcow2,backing=layer%zu", i + 1);
        jail_show(jail, is_base ? base : frozen->items[i], inside, false);
        jail_add_option(jail, "-blockdev",
                        "node-name=layer%zu,driver=%s,read-only=on,file.driver=file,"
                        "file.locking=off,file.filename=%s",
                        i, format, inside);
    }
    jail_show(jail, top, "/disk/top", true);
    jail_add_option(jail, "-blockdev",
                    "node-name=" DISK_NODE ",driver=qcow2,backing=layer0,discard=unmap,"
                    "file.driver=file,file.locking=off,file.filename=/disk/top,"
                    "file.cache.no-flush=%s",
                    record->temporary ? "on" : "off");
}

int disks_attach(struct jail *jail, const struct box_spec *spec, struct error *err)
{
    const struct record *record = spec->record;
    scoped_strings frozen = { 0 };
    if (disks_hold_base(spec->store, spec->dir_fd, record, err) < 0 ||
        layers_list_frozen(spec, LAYER, &frozen, err) < 0)
        return error_result(err);
    scoped_fd upper = folder_open(spec->dir_fd, record->upper);
    if (upper < 0)
        return fail(err, EIO, "cannot open the sandbox's storage: %s", strerror(errno));
    if (faccessat(upper, LAYER, F_OK, 0) < 0 && make_layer(upper, record, VIRTUAL_BYTES, err) < 0)
        return error_result(err);
    scoped_free char *top = xformat("sandboxes/%s/%s/" LAYER, record->id, record->upper);
    attach_stack(jail, spec, top, &frozen);
    jail->max_file_bytes = ceiling_bytes(spec);
    return 0;
}

void disks_attach_blank(struct jail *jail)
{
    jail_add_option(jail, "-blockdev",
                    "node-name=" DISK_NODE ",driver=null-co,read-zeroes=on,size=%ju",
                    (uintmax_t)VIRTUAL_BYTES);
}

/* Lists the layers that have a file, and counts those that are among the top `count`. */
static size_t list_stack(const struct box_spec *spec, const struct frozen_stack *stack,
                         size_t count, struct strings *paths)
{
    size_t merged = 0;
    for (size_t i = 0; i < stack->count; i++) {
        scoped_free char *path = frozen_path(stack->items[i].name, LAYER);
        if (faccessat(spec->store->fd, path, F_OK, 0) < 0 && errno == ENOENT)
            continue;
        merged += i < count;
        strings_adopt(paths, take(path));
    }
    return merged;
}

/* A QEMU with no machine lays an empty layer on top, and pulls the others' data up into it. */
int disks_merge(const struct box_spec *spec, const struct frozen_stack *stack, size_t count,
                int target_fd, struct error *err)
{
    scoped_strings frozen = { 0 };
    scoped_jail jail = { 0 };
    scoped_qemu qemu = QEMU_NONE;
    size_t merged = list_stack(spec, stack, count, &frozen);
    scoped_free char *folder = file_read_link(AT_FDCWD, fd_path(target_fd, NULL).text);
    const char *relative = folder ? path_beneath(folder, spec->store->path) : NULL;
    if (!relative)
        return fail(err, EIO, "cannot find the new layer in %.600s", spec->store->path);
    /* No larger than the file system, since the job visits every part of it. */
    struct stat base;
    if (fstatat(spec->dir_fd, BASE, &base, 0) < 0)
        return fail(err, EIO, "cannot open the sandbox's disk: %s", strerror(errno));
    if (make_layer(target_fd, spec->record, (uint64_t)base.st_size, err) < 0 ||
        launch_prepare(&jail, spec, err) < 0)
        return error_result(err);
    scoped_free char *top = xformat("./%s/" LAYER, relative);
    jail_add(&jail, "-machine", "none", NULL);
    attach_stack(&jail, spec, top, &frozen);
    jail.max_file_bytes = (uint64_t)base.st_size + OVERHEAD_BYTES;

    scoped_free char *arguments = xformat(
        "{\"job-id\":\"merge\",\"device\":\"" DISK_NODE "\",\"base-node\":\"layer%zu\"}", merged);
    uint64_t deadline_ms = clock_now_ms() + MERGE_PATIENCE_MS;
    if (launch_qemu(&jail, &qemu, deadline_ms, err) < 0 ||
        monitor_call(&qemu.monitor, "block-stream", arguments, err) < 0 ||
        monitor_await(&qemu.monitor, "BLOCK_JOB_COMPLETED", NULL, err) < 0 ||
        launch_quit(&qemu, err) < 0)
        return fail_context(err, "cannot merge the machine's disks");
    return 0;
}
