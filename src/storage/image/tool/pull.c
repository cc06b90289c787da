#include "storage/image/tool/pull.h"

#include "base/random.h"
#include "storage/image/tool/login.h"
#include "storage/image/tool/news.h"
#include "storage/image/tool/oci.h"

#define HUB_HOST "registry-1.docker.io"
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

int pull_image(const struct store *store, const struct reference *reference,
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
