/* cubby-image: pulls or imports one image for the cubby that started it (storage/image/image.h).
 *
 * This process has the operator's rights. It speaks to registries and reads their JSON. Layers are
 * decompressed and unpacked only in confined helpers, one for each. */
#include <curl/curl.h>
#include <linux/openat2.h>
#include <stdio.h>

#include "base/file.h"
#include "base/random.h"
#include "storage/image/catalog.h"
#include "storage/image/reference.h"
#include "storage/image/tool/login.h"
#include "storage/image/tool/news.h"
#include "storage/image/tool/oci.h"
#include "storage/image/tool/unpack.h"
#include "storage/layers/usage.h"

#define HUB_HOST "registry-1.docker.io"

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

/* Stores what `fd` holds and describes it in `manifest`, whose ids are set. It is a docker-archive
 * or an OCI layout, as a tar archive or a folder, or else a tar archive of a root file system. */
static int import_image(const struct store *store, int fd, struct manifest *manifest,
                        struct error *err)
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

#define MANIFEST_TYPES                                                                             \
    "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, "        \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                                  \
    "application/vnd.docker.distribution.manifest.v2+json"

struct registry {
    const struct store *store;
    const struct reference *reference;
    CURL *curl;
    bool plain;    /* It is on this machine and has no TLS. */
    bool answered; /* So `plain` is settled. */
    char *authorization;
};

static void registry_fini(struct registry *self)
{
    curl_easy_cleanup(self->curl);
    free(self->authorization);
}

/* With no name, so that nothing is left of it however we end. */
static int open_scratch(const struct store *store, struct error *err)
{
    int fd = openat(store->trash_fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd >= 0)
        return fd;
    scoped_free char *name = random_name("", 16);
    if ((fd = openat(store->trash_fd, name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600)) < 0)
        return fail(err, errno, "cannot write in %.600s: %m", store->path);
    unlinkat(store->trash_fd, name, 0);
    return fd;
}

static char *blob_url(const struct registry *self, const struct blob *blob)
{
    const struct reference *reference = self->reference;
    return xformat("%s://%s/v2/%s/%s/%s", self->plain ? "http" : "https",
                   text_equal(reference->registry, DOCKER_HUB) ? HUB_HOST : reference->registry,
                   reference->repository, blob->kind == BLOB_MANIFEST ? "manifests" : "blobs",
                   blob->name);
}

static int describe_refusal(const struct registry *self, struct http_response *response,
                            struct error *err)
{
    long status = response->status;
    scoped_json *body = json_loads(buffer_text(&response->complaint), 0, NULL);
    const char *message =
        json_member_text(json_array_get(json_object_get(body, "errors"), 0), "message");
    bool denied = status == 401 || status == 403;
    error_set(err,
              denied          ? EACCES
              : status == 404 ? ENOENT
                              : EIO,
              "%s answered HTTP %ld", self->reference->registry, status);
    if (message)
        error_append(err, " (%.200s)", message);
    if (denied)
        error_append(err, "; check the name, and your log-in in Docker's config.json");
    else if (status == 404)
        error_append(err, "; check the name and the tag");
    if (denied || status == 404)
        login_explain(err);
    return error_result(err);
}

static int download(void *user, const struct blob *blob, struct error *err)
{
    struct registry *self = user;
    if (layer_check_room(self->store->fd, blob->size, err) < 0)
        return error_result(err);
    /* A token can expire during a pull, so each blob may log in afresh, once. */
    for (bool logged_in = false;;) {
        scoped_http_response response = { 0 };
        scoped_free char *url = blob_url(self, blob);
        scoped_fd fd = open_scratch(self->store, err);
        const struct http_request request = {
            .url = url,
            .accept = blob->kind == BLOB_MANIFEST ? MANIFEST_TYPES : NULL,
            .authorization = self->authorization,
            .body_fd = fd,
            .max_bytes = blob->size,
            .label = blob->label,
        };
        int result = fd < 0 ? fd : http_fetch(self->curl, &request, &response, err);
        if (result == -EPROTO && !self->answered && !self->plain && http_is_loopback(url)) {
            self->plain = true;
            continue;
        }
        if (result < 0)
            return result;
        self->answered = true;
        if (response.status == 200 || response.status == 206)
            return lseek(fd, 0, SEEK_SET) < 0 ? fail(err, errno, "%m") : fd_move(&fd);
        if (response.status != 401 || !response.challenge.length || logged_in)
            return describe_refusal(self, &response, err);
        free(take(self->authorization));
        if (login_answer(self->curl, self->reference, url, buffer_text(&response.challenge),
                         &self->authorization, err) < 0)
            return error_result(err);
        logged_in = true;
    }
}

/* Stores an image from its registry and describes it in `manifest`, whose ids are set. */
static int pull_image(const struct store *store, const struct reference *reference,
                      struct manifest *manifest, struct error *err)
{
    scoped(registry_fini) struct registry self = { store, reference, curl_easy_init() };
    if (!self.curl)
        return fail(err, EIO, "cannot start libcurl");
    news_progress("Asking the registry", 0, 0);
    const char *version = reference->version;
    scoped_json *document = NULL;
    scoped_fd fd = download(&self, &(struct blob){ BLOB_MANIFEST, version, DOCUMENT_MAX }, err);
    if (fd < 0)
        return fd;
    if (oci_read_document(fd, reference_is_digest(version) ? version : NULL, &document, err) < 0)
        return fail_context(err, "its manifest");
    return oci_assemble(store, &(struct source){ download, &self }, document, manifest, err);
}

static int add_image(bool pull, const char *state_dir, const char *name, struct error *err)
{
    scoped_store store = STORE_CLOSED;
    scoped_reference reference = { 0 };
    scoped_manifest manifest = { 0 };
    scoped_fd hold = -1;
    if (reference_parse(&reference, name, err) < 0 || store_open(&store, state_dir, err) < 0 ||
        idmap_choose_wide(&manifest.chain.ids, err) < 0 || (hold = catalog_hold(&store, err)) < 0)
        return error_result(err);
    if ((pull ? pull_image(&store, &reference, &manifest, err)
              : import_image(&store, STDIN_FILENO, &manifest, err)) < 0)
        return error_result(err);
    return catalog_add(&store, reference.name, &manifest, err);
}

int main(int argc, char **argv)
{
    helper_serve(argc, argv,
                 HELPER_JOBS(&helper_job_unpack, &helper_job_skeleton, &helper_job_count,
                             &helper_job_remove));
    if (argc != 4 || (!text_equal(argv[1], "pull") && !text_equal(argv[1], "import"))) {
        fputs("cubby-image is run by cubby; see `cubby help image pull`\n", stderr);
        return 2;
    }
    struct error err;
    curl_global_init(CURL_GLOBAL_DEFAULT);
    int result = add_image(text_equal(argv[1], "pull"), argv[2], argv[3], &err);
    curl_global_cleanup();
    news_finish(result < 0 ? &err : NULL);
    return result < 0;
}
