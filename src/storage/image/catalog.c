#include "storage/image/catalog.h"

#include <stdio.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "base/sha256.h"
#include "storage/image/reference.h"
#include "storage/image/skeleton.h"
#include "store/json.h"

#define IMAGES "images"
#define IMAGE_SUFFIX ".image"
#define NAME_SUFFIX ".name"
#define PARTIAL_SUFFIX ".partial"
#define ENTRY_MAX MIB
#define VARIABLES_MAX 256
#define VARIABLES_MAX_BYTES (64 * KIB)

void manifest_fini(struct manifest *manifest)
{
    strings_fini(&manifest->chain.keys);
    strings_fini(&manifest->env);
    free(take(manifest->skeleton));
}

int manifest_set_variable(struct manifest *manifest, const char *assignment, struct error *err)
{
    if (*assignment == '=' || !strchr(assignment, '='))
        return fail(err, EINVAL, "the variable '%.100s' is not written as NAME=VALUE", assignment);
    strings_assign(&manifest->env, assignment);
    scoped_free char *all = strings_join(&manifest->env, " ");
    if (manifest->env.count > VARIABLES_MAX || strlen(all) > VARIABLES_MAX_BYTES)
        return fail(err, E2BIG, "an image can set at most %d variables, of 64 KiB in all",
                    VARIABLES_MAX);
    return 0;
}

static char *hash_text(const char *text)
{
    return xstrdup(sha256_of(bytes_of(text)).text);
}

static char *name_path(const char *name)
{
    scoped_free char *hash = hash_text(name);
    return xformat(IMAGES "/%s" NAME_SUFFIX, hash);
}

static char *image_path(const char *id)
{
    return xformat(IMAGES "/%s" IMAGE_SUFFIX, id);
}

/* The paths of the catalog's files of one kind. */
static int list_files(const struct store *store, const char *suffix, struct strings *paths,
                      struct error *err)
{
    scoped_strings names = { 0 };
    scoped_fd fd = folder_open(store->fd, IMAGES);
    if (fd < 0 ? errno != ENOENT : folder_list(fd, &names) < 0)
        return fail(err, errno, "cannot list the images: %m");
    for (size_t i = 0; i < names.count; i++)
        if (text_equal(strchrnul(names.items[i], '.'), suffix))
            strings_adopt(paths, xformat(IMAGES "/%s", names.items[i]));
    return 0;
}

static int damaged(const struct store *store, const char *path, struct error *err)
{
    return fail(err, EBADMSG, "%.600s/%s is damaged; delete it, and pull or import the image again",
                store->path, path);
}

static int read_entry(const struct store *store, const char *path, json_t **entry,
                      struct error *err)
{
    const struct document_format format = { CATALOG_VERSION, ENTRY_MAX, path };
    int result = document_load(&format, store->fd, path, entry, err);
    return result < 0 && err->reason == REASON_DAMAGED ? damaged(store, path, err) : result;
}

/* Whole or not at all, with any number of writers. `flags` are for renameat2(). */
static int write_entry(const struct store *store, const char *path, const json_t *entry,
                       unsigned flags, struct error *err)
{
    scoped_free char *text = json_dumps(entry, JSON_COMPACT), *stem = random_name("", 16);
    scoped_free char *partial = xformat(IMAGES "/%s" PARTIAL_SUFFIX, stem);
    scoped_fd dir_fd = folder_open(store->fd, IMAGES);
    scoped_fd fd = openat(store->fd, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    int result = 0;
    if (fd < 0 || fd_write_all(fd, text, strlen(text)) < 0 || fsync(fd) < 0 ||
        (renameat2(store->fd, partial, store->fd, path, flags) < 0 && errno != EEXIST) ||
        fsync(dir_fd) < 0)
        result = fail(err, errno, "cannot record the image: %m");
    unlinkat(store->fd, partial, 0);
    return result;
}

static int read_name(const struct store *store, const char *path, json_t **entry, struct error *err)
{
    scoped_json *read = NULL;
    if (read_entry(store, path, &read, err) < 0)
        return error_result(err);
    const char *id = json_member_text(read, "id");
    if (!id || !reference_is_hash(id) || !json_member_text(read, "name"))
        return damaged(store, path, err);
    *entry = take(read);
    return 0;
}

static int read_manifest(const struct store *store, const char *path, struct manifest *manifest,
                         struct error *err)
{
    scoped_json *entry = NULL;
    json_t *layers, *env;
    const char *skeleton;
    json_int_t ids[5];
    if (read_entry(store, path, &entry, err) < 0)
        return error_result(err);
    if (json_unpack(entry, "{s:[IIIII], s:o, s:s, s:o}", "ids", &ids[0], &ids[1], &ids[2], &ids[3],
                    &ids[4], "layers", &layers, "skeleton", &skeleton, "env", &env) < 0)
        return damaged(store, path, err);
    manifest->chain.ids = (struct idmap){ (uint64_t)ids[0], (uint64_t)ids[1], (uint64_t)ids[2],
                                          (uint64_t)ids[3], (uint64_t)ids[4] };
    manifest->skeleton = xstrdup(skeleton);
    json_names_value(layers, &manifest->chain.keys);
    json_names_value(env, &manifest->env);
    return 0;
}

int catalog_hold(const struct store *store, struct error *err)
{
    scoped_fd fd = store_folder(store, IMAGES, err);
    if (fd >= 0 && TEMP_FAILURE_RETRY(flock(fd, LOCK_SH)) < 0)
        return fail(err, errno, "cannot lock the images: %m");
    return fd_move(&fd);
}

static int fit_skeleton(struct helper_task *task, struct error *err)
{
    const struct stack stack = layer_task_stack(task);
    return skeleton_fit(&stack, err);
}

const struct helper_job helper_job_skeleton = { "skeleton", fit_skeleton };

static int lay_skeleton(const struct store *store, struct manifest *manifest, struct error *err)
{
    free(manifest->skeleton);
    manifest->skeleton = layer_key(&manifest->chain, "skeleton " SKELETON_VERSION);
    if (layer_exists(store, manifest->skeleton))
        return 0;
    scoped_layer_draft draft = { 0 };
    scoped_helper helper = HELPER_NONE;
    if (layer_draft_init(&draft, store, &manifest->chain.ids, err) < 0 ||
        layer_draft_start(&draft, &manifest->chain, "skeleton", -1, &helper, err) < 0 ||
        helper_receive(&helper, &(struct message){ 0 }, err) < 0)
        return error_result(err);
    return layer_draft_publish(&draft, manifest->skeleton, err);
}

int catalog_add(const struct store *store, const char *name, struct manifest *manifest,
                struct error *err)
{
    if (lay_skeleton(store, manifest, err) < 0)
        return error_result(err);
    const struct idmap *ids = &manifest->chain.ids;
    scoped_json *image = json_pack(
        "{s:i, s:[IIIII], s:o, s:s, s:o}", "version", CATALOG_VERSION, "ids", (json_int_t)ids->uid,
        (json_int_t)ids->gid, (json_int_t)ids->sub_uid, (json_int_t)ids->sub_gid,
        (json_int_t)ids->sub_count, "layers", json_names(&manifest->chain.keys), "skeleton",
        manifest->skeleton, "env", json_names(&manifest->env));
    scoped_free char *text = json_dumps(image, JSON_COMPACT), *id = hash_text(text);
    scoped_free char *image_file = image_path(id), *name_file = name_path(name);
    scoped_json *entry = json_pack("{s:i, s:s, s:s, s:I}", "version", CATALOG_VERSION, "name", name,
                                   "id", id, "added_ms", (json_int_t)clock_wall_ms());
    /* Leases are on the file that is there, so it is never replaced. */
    if (write_entry(store, image_file, image, RENAME_NOREPLACE, err) < 0)
        return error_result(err);
    return write_entry(store, name_file, entry, 0, err);
}

int catalog_find(const struct store *store, const char *name, char **id, struct error *err)
{
    scoped_free char *path = name_path(name);
    scoped_json *entry = NULL;
    if (read_name(store, path, &entry, err) < 0)
        return err->code == ENOENT ? fail(err, ENOENT, "there is no image '%s'", name)
                                   : error_result(err);
    *id = xstrdup(json_member_text(entry, "id"));
    return 0;
}

int catalog_open(const struct store *store, const char *id, struct manifest *manifest,
                 struct error *err)
{
    scoped_free char *path = image_path(id);
    scoped_fd fd = openat(store->fd, path, O_RDONLY | O_CLOEXEC);
    struct stat file;
    if (fd < 0 ? errno != ENOENT : TEMP_FAILURE_RETRY(flock(fd, LOCK_SH)) < 0)
        return fail(err, errno, "cannot open the image: %m");
    if (fd < 0 || fstat(fd, &file) < 0 || !file.st_nlink)
        return fail(err, ENOENT, "the image has been removed; pull or import it again");
    return read_manifest(store, path, manifest, err) < 0 ? error_result(err) : fd_move(&fd);
}

int catalog_list(const struct store *store, json_t **entries, struct error *err)
{
    scoped_strings paths = { 0 }, names = { 0 };
    scoped_json *by_name = json_object();
    if (list_files(store, NAME_SUFFIX, &paths, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < paths.count; i++) {
        json_t *entry = NULL;
        if (read_name(store, paths.items[i], &entry, err) == 0) {
            strings_add(&names, json_member_text(entry, "name"));
            json_object_set_new(by_name, names.items[names.count - 1], entry);
        } else if (err->code != ENOENT) {
            return error_result(err);
        }
    }
    strings_sort(&names);
    *entries = json_array();
    for (size_t i = 0; i < names.count; i++)
        json_array_append(*entries, json_object_get(by_name, names.items[i]));
    return 0;
}

/* Adds SANDBOX=IMAGE_ID for each sandbox on a stored image. False if some record was unreadable. */
static bool list_uses(const struct store *store, struct strings *uses)
{
    scoped_strings ids = { 0 };
    bool complete = folder_list(store->sandboxes_fd, &ids) == 0;
    strings_sort(&ids);
    for (size_t i = 0; i < ids.count; i++) {
        struct error err;
        scoped_record record = { 0 };
        scoped_fd fd = folder_open(store->sandboxes_fd, ids.items[i]);
        if (fd < 0)
            complete = complete && errno == ENOENT;
        else if (record_load(&record, fd, &err) < 0)
            complete = false;
        else if (record.image_id)
            strings_adopt(uses, xformat("%s=%s", ids.items[i], record.image_id));
    }
    return complete;
}

int catalog_remove(const struct store *store, const char *name, struct error *err)
{
    scoped_free char *id = NULL, *path = name_path(name);
    scoped_strings uses = { 0 }, users = { 0 };
    if (catalog_find(store, name, &id, err) < 0 && err->code != EBADMSG)
        return error_result(err);
    list_uses(store, &uses);
    for (size_t i = 0; id && i < uses.count; i++) {
        size_t length = strcspn(uses.items[i], "=");
        if (text_equal(uses.items[i] + length + 1, id))
            strings_adopt(&users, xstrndup(uses.items[i], length));
    }
    scoped_free char *list = strings_join(&users, ", ");
    if (users.count)
        return fail(err, EBUSY, "the image '%s' is in use; first remove these sandboxes: %.500s",
                    name, list);
    scoped_fd dir_fd = folder_open(store->fd, IMAGES);
    if (unlinkat(store->fd, path, 0) < 0 || fsync(dir_fd) < 0)
        return fail(err, errno, "cannot remove the image '%s': %m", name);
    return 0;
}

/* The files of the images that a name or a sandbox refers to. */
static bool list_wanted(const struct store *store, struct strings *paths)
{
    struct error ignored;
    scoped_strings uses = { 0 };
    scoped_json *entries = NULL;
    if (catalog_list(store, &entries, &ignored) < 0 || !list_uses(store, &uses))
        return false;
    for (size_t i = 0; i < json_array_size(entries); i++)
        strings_adopt(paths, image_path(json_member_text(json_array_get(entries, i), "id")));
    for (size_t i = 0; i < uses.count; i++)
        strings_adopt(paths, image_path(strchr(uses.items[i], '=') + 1));
    return true;
}

static bool remove_unless_leased(const struct store *store, const char *path)
{
    scoped_fd fd = openat(store->fd, path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) == 0 && unlinkat(store->fd, path, 0) == 0;
}

/* Whatever cannot be read may refer to anything, so then no layer goes. */
static void discard_unused(const struct store *store)
{
    struct error ignored;
    scoped_strings wanted = { 0 }, images = { 0 }, partial = { 0 }, keys = { 0 };
    scoped_fd lock = folder_open(store->fd, IMAGES);
    if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) < 0 || !list_wanted(store, &wanted) ||
        list_files(store, IMAGE_SUFFIX, &images, &ignored) < 0 ||
        list_files(store, PARTIAL_SUFFIX, &partial, &ignored) < 0)
        return;
    for (size_t i = 0; i < partial.count; i++)
        unlinkat(store->fd, partial.items[i], 0);
    for (size_t i = 0; i < images.count; i++) {
        scoped_manifest manifest = { 0 };
        const char *path = images.items[i];
        if (!strings_contain(&wanted, path) && remove_unless_leased(store, path))
            continue;
        if (read_manifest(store, path, &manifest, &ignored) < 0)
            return;
        strings_extend(&keys, &manifest.chain.keys);
        strings_add(&keys, manifest.skeleton);
    }
    layer_discard_others(store, &keys);
}

void catalog_sweep(const struct store *store)
{
    discard_unused(store);
    layer_empty_trash(store);
}
