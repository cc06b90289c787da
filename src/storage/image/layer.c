#include "storage/image/layer.h"

#include <stdio.h>
#include <sys/file.h>
#include <sys/statvfs.h>

#include "base/file.h"
#include "base/random.h"
#include "base/sha256.h"
#include "base/tree.h"

#define LAYERS "layers"
#define TREE "tree"
#define SIZE_FILE "size"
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
    return xstrdup(sha256_of(bytes_of(text)).text);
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

int layer_draft_start(const struct layer_draft *draft, const struct chain *chain, const char *job,
                      int input_fd, struct helper *helper, struct error *err)
{
    if (chain->keys.count > LAYERS_MAX)
        return fail(err, E2BIG, "an image can have at most %d layers", LAYERS_MAX);
    struct helper_file files[LAYERS_MAX + 2] = { { input_fd }, { draft->tree_fd, HELPER_WRITE } };
    scoped_buffer request = { 0 };
    struct helper_plan plan = { job, NULL, draft->ids, files, 2, &request };
    int result = 0;
    for (size_t i = chain->keys.count; i-- > 0 && result == 0;) {
        scoped_free char *path = layer_path(chain->keys.items[i]);
        int fd = folder_open(draft->store->fd, path);
        files[plan.file_count++] = (struct helper_file){ fd, HELPER_READ };
        if (fd < 0)
            result = fail(err, errno, "cannot open the layer %s: %m", path);
    }
    message_begin(&request, MESSAGE_OK);
    message_add_number(&request, FIELD_COUNT, draft->ids->sub_count);
    if (result == 0)
        result = helper_start(&plan, helper, err);
    while (plan.file_count > 2)
        fd_drop(&files[--plan.file_count].fd);
    return result;
}

struct stack layer_task_stack(const struct helper_task *task)
{
    return (struct stack){ task->fds + 1, task->fd_count - 1,
                           message_number(&task->request, FIELD_COUNT) > 0 };
}

int layer_task_input(const struct helper_task *task)
{
    return task->fds[0];
}

int layer_draft_publish(struct layer_draft *draft, const char *key, struct error *err)
{
    struct message reply;
    scoped_helper counter = HELPER_NONE;
    scoped_fd layers_fd = store_folder(draft->store, LAYERS, err);
    const struct helper_plan plan = { "count", NULL, draft->ids,
                                      &(struct helper_file){ draft->tree_fd, HELPER_READ }, 1 };
    if (layers_fd < 0 || helper_start(&plan, &counter, err) < 0 ||
        helper_receive(&counter, &reply, err) < 0)
        return error_result(err);
    scoped_free char *size = xformat("%ju\n", (uintmax_t)message_number(&reply, FIELD_SIZE));
    /* A layer is trusted from the moment that it has its name, also after a power cut. */
    if (file_write(draft->fd, SIZE_FILE, size, strlen(size), 0600) < 0 || syncfs(draft->fd) < 0)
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
