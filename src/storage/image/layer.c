#include "storage/image/layer.h"

#include <poll.h>
#include <sha2.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/statvfs.h>

#include "base/file.h"
#include "base/random.h"
#include "base/tree.h"

#define LAYERS "layers"
#define TREE "tree"
#define SIZE_FILE "size"
#define TICK_MS 100
#define SPARE_BYTES (64 * MIB)
#define SPARE_INODES 1000
/* Part of every key, so change it with the way that layers are laid out. */
#define LAYER_FORMAT "1"

char *layer_key(const struct chain *chain, const char *content)
{
    const struct idmap *ids = &chain->ids;
    scoped_free char *text =
        xformat(LAYER_FORMAT " %ju %ju %ju %ju %ju %s %s", (uintmax_t)ids->uid, (uintmax_t)ids->gid,
                (uintmax_t)ids->sub_uid, (uintmax_t)ids->sub_gid, (uintmax_t)ids->sub_count,
                chain->keys.count ? chain->keys.items[chain->keys.count - 1] : "-", content);
    char hash[SHA256_DIGEST_STRING_LENGTH];
    return xstrdup(SHA256Data((const uint8_t *)text, strlen(text), hash));
}

char *layer_path(const char *key)
{
    return xformat(LAYERS "/%s/" TREE, key);
}

bool layer_exists(const struct store *store, const char *key)
{
    scoped_free char *path = layer_path(key);
    return faccessat(store->fd, path, F_OK, 0) == 0;
}

uint64_t layer_size(const struct store *store, const char *key)
{
    scoped_buffer text = { 0 };
    scoped_free char *path = xformat(LAYERS "/%s/" SIZE_FILE, key);
    file_read(store->fd, path, KIB, &text);
    return strtoull(buffer_text(&text), NULL, 10);
}

int layer_check_room(int fd, uint64_t bytes, struct error *err)
{
    struct statvfs disk;
    /* A file system with no fixed number of blocks or inodes reports a total of 0. */
    if (fstatvfs(fd, &disk) == 0 &&
        ((disk.f_blocks && (uint64_t)disk.f_bavail * disk.f_frsize < bytes + SPARE_BYTES) ||
         (disk.f_files && disk.f_favail < SPARE_INODES)))
        return fail(err, ENOSPC, "the disk is nearly full; free some space or move --state-dir");
    return 0;
}

int layer_draft_init(struct layer_draft *draft, const struct store *store, const struct idmap *ids,
                     struct error *err)
{
    *draft = (struct layer_draft){ .store = store, .ids = ids, .tree_fd = -1 };
    if ((draft->fd = store_draft(store, &draft->name, err)) < 0)
        return error_result(err);
    if ((draft->tree_fd = idmap_make_folder(ids, draft->fd, TREE, 0755)) < 0)
        return fail(err, errno, "cannot make a layer in %.600s: %m", store->path);
    return 0;
}

/* Files of subordinate ids are out of an ordinary user's reach, except from within the id map. */
static void delete_layer(const struct store *store, const struct idmap *ids, const char *name,
                         int dir_fd)
{
    struct error ignored;
    if (ids->sub_count && !idmap_privileged())
        helper_remove(ids, dir_fd, TREE, &ignored);
    tree_remove(store->trash_fd, name, &ignored);
}

void layer_draft_fini(struct layer_draft *draft)
{
    if (!draft->store)
        return;
    if (draft->name)
        delete_layer(draft->store, draft->ids, draft->name, draft->fd);
    free(draft->name);
    fd_drop(&draft->tree_fd);
    fd_drop(&draft->fd);
    *draft = (struct layer_draft){ 0 };
}

int layer_draft_adopt(struct layer_draft *draft, int dir_fd, const char *path, struct error *err)
{
    if (renameat(dir_fd, path, draft->fd, TREE) < 0)
        return fail(err, errno, "cannot take the sandbox's files: %m");
    fd_replace(&draft->tree_fd, folder_open(draft->fd, TREE));
    return draft->tree_fd < 0 ? fail(err, errno, "cannot open the sandbox's files: %m") : 0;
}

struct filling {
    const struct layer_work *work;
    int fds[LAYERS_MAX + 1];
    struct stack stack;
};

static void filling_fini(struct filling *filling)
{
    for (size_t i = 1; i < filling->stack.count; i++)
        fd_drop(&filling->fds[i]);
}

static int fill(void *user, struct buffer *result, struct error *err)
{
    const struct filling *filling = user;
    return filling->work->fill(filling->work->user, &filling->stack, result, err);
}

int layer_draft_fill(const struct layer_draft *draft, const struct chain *chain,
                     const struct layer_work *work, struct buffer *result, struct error *err)
{
    if (chain->keys.count > LAYERS_MAX)
        return fail(err, E2BIG, "an image can have at most %d layers", LAYERS_MAX);
    scoped(filling_fini) struct filling filling = { .work = work, .fds = { draft->tree_fd } };
    filling.stack = (struct stack){ filling.fds, 1, draft->ids->sub_count > 0 };
    struct landlock_rule rules[LAYERS_MAX + 1] = { { draft->tree_fd, true } };
    for (size_t i = 1; i <= chain->keys.count; i++) {
        scoped_free char *path = layer_path(chain->keys.items[chain->keys.count - i]);
        rules[i].fd = filling.fds[filling.stack.count++] = folder_open(draft->store->fd, path);
        if (rules[i].fd < 0)
            return fail(err, errno, "cannot open the layer %s: %m", path);
    }
    const struct helper helper = { .ids = draft->ids,
                                   .folders = rules,
                                   .folder_count = filling.stack.count,
                                   .extra_fds = &work->input_fd,
                                   .extra_count = work->input_fd >= 0,
                                   .work = fill,
                                   .user = &filling };
    struct helper_child child;
    if (helper_start(&helper, &child, err) < 0)
        return error_result(err);
    while (work->tick && fd_wait(child.fd, POLLIN, TICK_MS) == 0)
        work->tick(work->user);
    return helper_finish(&child, result, err);
}

static int add_size(void *user, const struct tree_entry *entry, struct error *err)
{
    (void)err;
    uint64_t names = S_ISDIR(entry->stat.st_mode) ? 1 : MAX(entry->stat.st_nlink, 1);
    *(uint64_t *)user += (uint64_t)entry->stat.st_blocks * 512 / names;
    return TREE_CONTINUE;
}

static int measure(void *user, const struct stack *stack, struct buffer *result, struct error *err)
{
    (void)user;
    uint64_t bytes = 0;
    const struct tree_visitor visitor = { .enter = add_size, .user = &bytes, .lenient = true };
    if (tree_walk(stack->fds[0], ".", &visitor, err) < 0)
        return error_result(err);
    buffer_printf(result, "%ju\n", (uintmax_t)bytes);
    return 0;
}

int layer_draft_publish(struct layer_draft *draft, const char *key, struct error *err)
{
    scoped_buffer size = { 0 };
    scoped_fd layers_fd = store_folder(draft->store, LAYERS, err);
    const struct layer_work work = { .fill = measure, .input_fd = -1 };
    if (layers_fd < 0 || layer_draft_fill(draft, &(struct chain){ 0 }, &work, &size, err) < 0)
        return error_result(err);
    /* A layer is trusted from the moment that it has its name, also after a power cut. */
    if (file_write(draft->fd, SIZE_FILE, size.data, size.length, 0600) < 0 || syncfs(draft->fd) < 0)
        return fail(err, errno, "cannot write a layer to disk: %m");
    if (renameat(draft->store->trash_fd, draft->name, layers_fd, key) == 0)
        free(take(draft->name));
    else if (errno != ENOTEMPTY && errno != EEXIST)
        return fail(err, errno, "cannot store a layer: %m");
    return fsync(layers_fd) < 0 ? fail(err, errno, "cannot write a layer to disk: %m") : 0;
}

void layer_discard_others(const struct store *store, const struct strings *keys)
{
    scoped_fd layers_fd = folder_open(store->fd, LAYERS);
    scoped_strings stored = { 0 };
    folder_list(layers_fd, &stored);
    for (size_t i = 0; i < stored.count; i++) {
        if (strings_contain(keys, stored.items[i]))
            continue;
        scoped_free char *name = random_name("", 16);
        renameat(layers_fd, stored.items[i], store->trash_fd, name);
    }
}

void layer_empty_trash(const struct store *store)
{
    struct error ignored;
    struct idmap ids = { 0 };
    bool have_ids = false;
    scoped_strings names = { 0 };
    folder_list(store->trash_fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        scoped_fd fd = folder_open(store->trash_fd, names.items[i]);
        /* The last test tells whether it was published before we had the lock. */
        if (fd < 0 || faccessat(fd, TREE, F_OK, 0) < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 ||
            faccessat(store->trash_fd, names.items[i], F_OK, 0) < 0)
            continue;
        have_ids = have_ids || idmap_choose_wide(&ids, &ignored) == 0;
        delete_layer(store, &ids, names.items[i], fd);
    }
}
