#include "storage/layers/frozen.h"

#include <search.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/random.h"
#include "base/tree.h"
#include "confine/helper.h"

#define LAYERS "frozen"
#define HOLDS "holds"
#define DOOMED_PREFIX "gone-"
#define INFO_VERSION 1
#define STACK_MAX 500 /* The overlay's own limit. */

enum { INFO_PARENT = 1, INFO_SOURCE, INFO_LEVEL, INFO_IDS, INFO_FIELDS = INFO_IDS + 5 };

static void copy_name(char *to, const char *field)
{
    snprintf(to, FROZEN_NAME_LENGTH + 1, "%s", text_equal(field, "-") ? "" : field);
}

static int read_info(const struct store *store, const char *name, struct frozen *layer,
                     struct error *err)
{
    scoped_free char *path = xformat(LAYERS "/%s/info", name);
    scoped_free char *text = file_read_link(store->fd, path);
    scoped_strings fields = { 0 };
    if (!text)
        return fail(err, errno == ENOENT ? EBADMSG : errno, "cannot read %.500s/%s: %s",
                    store->path, path, strerror(errno));
    if (strtoul(text, NULL, 10) > INFO_VERSION)
        return fail(err, ENOTSUP, "the checkpoint was made by a newer cubby; upgrade to use it");
    strings_split(&fields, text, " ");
    if (fields.count != INFO_FIELDS)
        return fail(err, EBADMSG, "%.500s/%s is damaged", store->path, path);
    uint64_t *ids[] = { &layer->ids.uid, &layer->ids.gid, &layer->ids.sub_uid, &layer->ids.sub_gid,
                        &layer->ids.sub_count };
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        *ids[i] = strtoull(fields.items[INFO_IDS + i], NULL, 10);
    copy_name(layer->name, name);
    copy_name(layer->parent, fields.items[INFO_PARENT]);
    copy_name(layer->source, fields.items[INFO_SOURCE]);
    layer->level = (unsigned)strtoul(fields.items[INFO_LEVEL], NULL, 10);
    return 0;
}

/* A link, because its text is written in one step with its name. */
static int write_info(int layer_fd, const struct frozen *layer)
{
    const struct idmap *ids = &layer->ids;
    scoped_free char *text =
        xformat("%d %s %s %u %ju %ju %ju %ju %ju", INFO_VERSION,
                *layer->parent ? layer->parent : "-", *layer->source ? layer->source : "-",
                layer->level, (uintmax_t)ids->uid, (uintmax_t)ids->gid, (uintmax_t)ids->sub_uid,
                (uintmax_t)ids->sub_gid, (uintmax_t)ids->sub_count);
    return symlinkat(text, layer_fd, "info");
}

void frozen_stack_fini(struct frozen_stack *stack)
{
    free(take(stack->items));
    stack->count = 0;
}

int frozen_stack_load(struct frozen_stack *stack, const struct store *store, const char *top,
                      struct error *err)
{
    for (const char *name = top; name && *name; name = stack->items[stack->count++].parent) {
        struct frozen layer;
        if (read_info(store, name, &layer, err) < 0)
            return error_result(err);
        if (stack->count == STACK_MAX)
            return fail(err, EBADMSG, "the layers beneath %s are damaged", top);
        stack->items = xrealloc(stack->items, stack->count + 1, sizeof layer);
        stack->items[stack->count] = layer;
    }
    return 0;
}

char *frozen_path(const char *name, const char *part)
{
    return xformat(LAYERS "/%s/files%s%s", name, part ? "/" : "", part ? part : "");
}

static int link_ref(const struct store *store, const char *name, int dir_fd, const char *as)
{
    scoped_free char *ref = xformat(LAYERS "/%s/ref", name);
    return linkat(store->fd, ref, dir_fd, as, 0) < 0 && errno != EEXIST ? -1 : 0;
}

int frozen_hold(const struct store *store, int dir_fd, const char *name, bool durable,
                struct error *err)
{
    scoped_fd holds = folder_make(dir_fd, HOLDS, 0700);
    if (holds < 0 || link_ref(store, name, holds, name) < 0 || (durable && fsync(holds) < 0))
        return fail(err, errno == ENOENT ? EBADMSG : errno, "cannot keep the layer %s: %s", name,
                    strerror(errno));
    return 0;
}

int frozen_create(const struct store *store, int dir_fd, struct frozen *layer, bool durable,
                  struct error *err)
{
    scoped_fd all = store_folder(store, LAYERS, err);
    if (all < 0)
        return all;
    scoped_free char *name = random_name("", FROZEN_NAME_LENGTH);
    copy_name(layer->name, name);
    /* The lock keeps the collector away until the layer has its first reference. */
    scoped_fd fd = TEMP_FAILURE_RETRY(flock(all, LOCK_SH)) < 0 ? -1 : folder_make(all, name, 0700);
    int result = fd < 0 || write_info(fd, layer) < 0 || file_write(fd, "ref", "", 0, 0600) < 0 ||
                         (*layer->parent && link_ref(store, layer->parent, fd, "parent") < 0) ||
                         (durable && fsync(fd) < 0)
                     ? fail(err, errno, "cannot make a layer in %.600s: %m", store->path)
                     : frozen_hold(store, dir_fd, name, durable, err);
    flock(all, LOCK_UN);
    return result < 0 ? result : fd_move(&fd);
}

void frozen_list_holds(int dir_fd, struct strings *holds)
{
    scoped_fd fd = folder_open(dir_fd, HOLDS);
    if (fd >= 0)
        folder_list(fd, holds);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void keep_key(void *key)
{
    (void)key;
}

size_t frozen_release(int dir_fd, const struct strings *kept)
{
    scoped_strings holds = { 0 };
    void *wanted = NULL;
    size_t released = 0;
    frozen_list_holds(dir_fd, &holds);
    for (size_t i = 0; i < kept->count; i++)
        tsearch(kept->items[i], &wanted, compare_names);
    for (size_t i = 0; i < holds.count; i++) {
        scoped_free char *path = xformat(HOLDS "/%s", holds.items[i]);
        released +=
            !tfind(holds.items[i], &wanted, compare_names) && unlinkat(dir_fd, path, 0) == 0;
    }
    tdestroy(wanted, keep_key);
    return released;
}

/* Collection */

static bool is_unused(int all, const char *name)
{
    struct stat ref;
    scoped_free char *path = xformat("%s/ref", name);
    return fstatat(all, path, &ref, 0) < 0 ? errno == ENOENT : ref.st_nlink == 1;
}

static void let_go_of_parent(int all, const char *name)
{
    scoped_free char *path = xformat("%s/parent", name);
    unlinkat(all, path, 0);
}

/* Dooms a layer if it is unused, and then in turn those that only it was using. */
static void doom(const struct store *store, int all, const char *top, struct strings *doomed)
{
    struct frozen layer = { 0 };
    copy_name(layer.parent, top);
    while (*layer.parent && is_unused(all, layer.parent)) {
        struct error err;
        scoped_free char *name = xstrdup(layer.parent);
        scoped_free char *new_name = xformat(DOOMED_PREFIX "%s", name);
        *layer.parent = '\0';
        if ((read_info(store, name, &layer, &err) < 0 && err.code != EBADMSG) ||
            renameat(all, name, all, new_name) < 0)
            return;
        let_go_of_parent(all, new_name);
        strings_adopt(doomed, take(new_name));
    }
}

/* The info outlasts the files, so that a deletion that is cut short can be taken up again. */
static void delete_doomed(const struct store *store, int all, const char *name)
{
    struct error err;
    struct frozen layer;
    scoped_fd fd = folder_open(all, name);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0)
        return;
    if (read_info(store, name, &layer, &err) < 0
            ? err.code == EBADMSG
            : helper_remove(&layer.ids, fd, "files", &err) == 0)
        tree_remove(all, name, &err);
}

void frozen_collect(const struct store *store)
{
    scoped_strings names = { 0 }, doomed = { 0 };
    scoped_fd all = folder_open(store->fd, LAYERS);
    if (all < 0 || folder_list(all, &names) < 0)
        return;
    for (size_t i = 0; i < names.count; i++)
        if (text_starts(names.items[i], DOOMED_PREFIX)) {
            let_go_of_parent(all, names.items[i]);
            strings_add(&doomed, names.items[i]);
        }
    for (size_t i = 0; i < names.count; i++)
        if (strlen(names.items[i]) == FROZEN_NAME_LENGTH && is_unused(all, names.items[i]) &&
            TEMP_FAILURE_RETRY(flock(all, LOCK_EX)) == 0) {
            doom(store, all, names.items[i], &doomed);
            flock(all, LOCK_UN);
        }
    for (size_t i = 0; i < doomed.count; i++)
        delete_doomed(store, all, doomed.items[i]);
}

/* Sizes */

void frozen_set_bytes(const struct store *store, const char *name, uint64_t bytes)
{
    scoped_free char *path = xformat(LAYERS "/%s/size", name);
    scoped_free char *text = xformat("%ju", (uintmax_t)bytes);
    if (symlinkat(text, store->fd, path) < 0)
        return; /* A fork was quicker, or it is counted again next time. */
}

uint64_t frozen_bytes(const struct store *store, const struct strings *holds,
                      struct strings *uncounted)
{
    scoped_strings names = { 0 }, sources = { 0 };
    void *seen = NULL;
    for (size_t i = 0; i < holds->count; i++) {
        struct error ignored;
        struct frozen layer;
        copy_name(layer.parent, holds->items[i]);
        while (*layer.parent && !tfind(layer.parent, &seen, compare_names)) {
            scoped_free char *name = xstrdup(layer.parent);
            if (read_info(store, name, &layer, &ignored) < 0)
                break;
            tsearch(name, &seen, compare_names);
            strings_adopt(&names, take(name));
            strings_add(&sources, layer.source);
        }
    }
    uint64_t bytes = 0;
    for (size_t i = 0; i < names.count; i++) {
        if (tfind(sources.items[i], &seen, compare_names))
            continue; /* Its files are links to ones that are counted. */
        scoped_free char *path = xformat(LAYERS "/%s/size", names.items[i]);
        scoped_free char *text = file_read_link(store->fd, path);
        if (text)
            bytes += strtoull(text, NULL, 10);
        else
            strings_add(uncounted, names.items[i]);
    }
    tdestroy(seen, keep_key);
    return bytes;
}
