#include "storage/image/tool/import.h"

#include <linux/openat2.h>

#include "base/file.h"
#include "storage/image/tool/oci.h"
#include "storage/image/tool/unpack.h"

/* Docker links layers that repeat, so links are followed, but only within the archive. */
static int open_member(int dir_fd, const char *path, struct error *err)
{
    struct stat file;
    scoped_fd fd = file_open_resolved(dir_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY,
                                      RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
    if (fd < 0 || fstat(fd, &file) < 0)
        return fail(err, errno, "cannot open '%.200s' in the archive: %m", path);
    if (!S_ISREG(file.st_mode))
        return fail(err, EBADMSG, "'%.200s' in the archive is not a file", path);
    return fd_move(&fd);
}

static int open_by_path(void *user, const struct blob *blob, struct error *err)
{
    return open_member(*(int *)user, blob->name, err);
}

static int open_by_digest(void *user, const struct blob *blob, struct error *err)
{
    scoped_free char *path = xformat("blobs/sha256/%s", blob->name + strlen("sha256:"));
    return open_member(*(int *)user, path, err);
}

static int read_member(int dir_fd, const char *path, json_t **document, struct error *err)
{
    scoped_fd fd = open_member(dir_fd, path, err);
    if (fd < 0)
        return fd;
    return oci_read_document(fd, NULL, document, err) < 0 ? fail_context(err, "%s", path) : 0;
}

static bool has(int dir_fd, const char *name)
{
    return faccessat(dir_fd, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/* 1 if the folder holds an image, which is then stored, and 0 if it is something else. */
static int import_folder(const struct store *store, int dir_fd, struct manifest *manifest,
                         struct error *err)
{
    scoped_json *document = NULL;
    struct source source = { open_by_digest, &dir_fd };
    if (has(dir_fd, "oci-layout")) {
        if (read_member(dir_fd, "index.json", &document, err) < 0)
            return error_result(err);
        return oci_assemble(store, &source, document, manifest, err) < 0 ? error_result(err) : 1;
    }
    /* A root file system may have a manifest.json of its own. */
    if (read_member(dir_fd, "manifest.json", &document, err) < 0)
        return err->code == EACCES ? error_result(err) : 0;
    json_t *image = json_array_get(document, 0);
    if (!json_object_get(image, "Layers"))
        return 0;
    if (json_array_size(document) > 1)
        return fail(err, EINVAL, "it holds several images; save just one");
    source = (struct source){ open_by_path, &dir_fd, .by_path = true };
    return oci_assemble(store, &source, image, manifest, err) < 0 ? error_result(err) : 1;
}

/* Only its contents tell what kind it is, and a pipe can be read just once. So it is unpacked as a
 * layer, and kept as one unless it turns out to hold an image. */
static int import_archive(const struct store *store, int fd, struct manifest *manifest,
                          struct error *err)
{
    scoped_layer_draft draft = { 0 };
    scoped_strings names = { 0 };
    struct digest content;
    if (layer_draft_init(&draft, store, &manifest->chain.ids, err) < 0 ||
        unpack_layer(&draft, &manifest->chain, fd, "Reading the archive", &content, err) < 0)
        return error_result(err);
    int found = import_folder(store, draft.tree_fd, manifest, err);
    if (found)
        return MIN(found, 0);
    if (folder_list(draft.tree_fd, &names) == 0 && !names.count)
        return fail(err, EBADMSG, "the archive is empty");
    scoped_free char *key = layer_key(&manifest->chain, content.text);
    strings_add(&manifest->chain.keys, key);
    return layer_draft_publish(&draft, key, err);
}

int import_image(const struct store *store, int fd, struct manifest *manifest, struct error *err)
{
    struct stat source;
    if (fstat(fd, &source) < 0 || !S_ISDIR(source.st_mode))
        return import_archive(store, fd, manifest, err);
    int found = import_folder(store, fd, manifest, err);
    if (!found)
        return fail(err, EINVAL,
                    "the folder is not an OCI layout; import a root file system as a tar archive");
    return MIN(found, 0);
}
