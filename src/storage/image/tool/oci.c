#include "storage/image/tool/oci.h"

#include "base/units.h"
#include "storage/image/platform.h"
#include "storage/image/reference.h"
#include "storage/image/tool/tar.h"
#include "storage/image/tool/unpack.h"

#define INDEX_DEPTH_MAX 4

int oci_read_document(int fd, const char *digest, json_t **document, struct error *err)
{
    scoped_buffer text = { 0 };
    ssize_t got = fd_read_all(fd, buffer_reserve(&text, DOCUMENT_MAX + 1), DOCUMENT_MAX + 1);
    if (got < 0)
        return fail(err, errno, "cannot read it: %m");
    if ((text.length = (size_t)got) > DOCUMENT_MAX)
        return fail(err, EFBIG, "it is over %s", units_size(DOCUMENT_MAX).text);
    struct digest actual = digest_of(text.data, text.length);
    if (digest && digest_check(&actual, digest, err) < 0)
        return error_result(err);
    json_error_t problem;
    if (!(*document = json_loadb(text.data, text.length, 0, &problem)))
        return fail(err, EBADMSG, "it is not JSON (%s)", problem.text);
    return 0;
}

static int read_descriptor(const struct source *source, const json_t *descriptor, uint64_t max,
                           struct blob *blob, struct error *err)
{
    if (source->by_path) {
        blob->name = json_string_value(descriptor);
        return blob->name ? 0 : fail(err, EBADMSG, "manifest.json does not name its file");
    }
    json_int_t size = json_integer_value(json_object_get(descriptor, "size"));
    blob->name = json_member_text(descriptor, "digest");
    blob->size = (uint64_t)size;
    if (!blob->name || !reference_is_digest(blob->name) || size <= 0)
        return fail(err, EBADMSG, "it is not described by a size and a SHA-256 digest");
    return blob->size > max ? fail(err, EFBIG, "it is over %s", units_size(max).text) : 0;
}

static int fetch_document(const struct source *source, const json_t *descriptor,
                          enum blob_kind kind, json_t **document, struct error *err)
{
    struct blob blob = { .kind = kind };
    scoped_fd fd = -1;
    if (read_descriptor(source, descriptor, DOCUMENT_MAX, &blob, err) < 0 ||
        (fd = source->open(source->user, &blob, err)) < 0 ||
        oci_read_document(fd, source->by_path ? NULL : blob.name, document, err) < 0)
        return fail_context(err, kind == BLOB_MANIFEST ? "its manifest" : "its configuration");
    return 0;
}

static const char *member_or(const json_t *object, const char *key, const char *otherwise)
{
    const char *text = json_member_text(object, key);
    return text && *text ? text : otherwise;
}

/* What does not say is taken to suit. */
static bool runs_here(const json_t *platform)
{
    return text_equal(member_or(platform, "os", "linux"), "linux") &&
           text_equal(member_or(platform, "architecture", PLATFORM_ARCHITECTURE),
                      PLATFORM_ARCHITECTURE);
}

static char *platform_name(const json_t *platform)
{
    const char *variant = member_or(platform, "variant", "");
    return xformat("%.20s/%.20s%s%.20s", member_or(platform, "os", "linux"),
                   member_or(platform, "architecture", PLATFORM_ARCHITECTURE), *variant ? "/" : "",
                   variant);
}

static int choose_from_index(const json_t *choices, const json_t **chosen, struct error *err)
{
    scoped_strings offered = { 0 };
    for (size_t i = 0; i < json_array_size(choices); i++) {
        const json_t *choice = json_array_get(choices, i);
        const json_t *platform = json_object_get(choice, "platform");
        /* An attestation or a signature of one of the others. */
        if (json_object_get(json_object_get(choice, "annotations"),
                            "io.containerd.manifest.subject"))
            continue;
        /* A later variant needs instructions that this processor may lack. */
        if (!runs_here(platform) ||
            !text_equal(member_or(platform, "variant", PLATFORM_BASELINE), PLATFORM_BASELINE))
            strings_adopt(&offered, platform_name(platform));
        else if (!*chosen)
            *chosen = choice;
        else if (!platform &&
                 !json_equal(json_object_get(choice, "digest"), json_object_get(*chosen, "digest")))
            return fail(err, EINVAL, "it holds several images; save just one");
    }
    scoped_free char *list = strings_join(&offered, ", ");
    if (!*chosen)
        return fail(err, ENOTSUP,
                    "it has nothing for linux/" PLATFORM_ARCHITECTURE ", only for: %.400s", list);
    return 0;
}

/* Replaces an index with the manifest that it leads to. */
static int descend(const struct source *source, json_t **document, struct error *err)
{
    const json_t *choices;
    for (int depth = 0; (choices = json_object_get(*document, "manifests")); depth++) {
        const json_t *chosen = NULL;
        json_t *next = NULL;
        if (depth == INDEX_DEPTH_MAX)
            return fail(err, EBADMSG, "its indexes are nested more than %d deep", INDEX_DEPTH_MAX);
        if (choose_from_index(choices, &chosen, err) < 0 ||
            fetch_document(source, chosen, BLOB_MANIFEST, &next, err) < 0)
            return error_result(err);
        json_decref(*document);
        *document = next;
    }
    return 0;
}

static int store_layer(const struct store *store, const struct source *source,
                       const json_t *descriptor, const char *content, const char *place,
                       struct chain *chain, struct error *err)
{
    if (!content || !reference_is_digest(content))
        return fail(err, EBADMSG, "the configuration has no SHA-256 digest for it");
    scoped_free char *key = layer_key(chain, content);
    if (!layer_exists(store, key)) {
        scoped_free char *fetching = xformat("Downloading %s", place);
        scoped_free char *unpacking = xformat("Unpacking %s", place);
        scoped_layer_draft draft = { 0 };
        scoped_fd fd = -1;
        struct blob blob = { .kind = BLOB_DATA, .label = fetching };
        struct digest unpacked;
        /* The second digest is what other images will find this layer by. */
        if (read_descriptor(source, descriptor, TAR_MAX_BYTES, &blob, err) < 0 ||
            (fd = source->open(source->user, &blob, err)) < 0 ||
            (!source->by_path && digest_check_file(fd, blob.name, err) < 0) ||
            layer_draft_init(&draft, store, &chain->ids, err) < 0 ||
            unpack_layer(&draft, chain, fd, unpacking, &unpacked, err) < 0 ||
            digest_check(&unpacked, content, err) < 0 || layer_draft_publish(&draft, key, err) < 0)
            return error_result(err);
    }
    strings_adopt(&chain->keys, take(key));
    return 0;
}

static int read_variables(const json_t *config, struct manifest *manifest, struct error *err)
{
    const json_t *env = json_object_get(json_object_get(config, "config"), "Env");
    for (size_t i = 0; i < json_array_size(env); i++) {
        const char *assignment = json_string_value(json_array_get(env, i));
        if (assignment && strchr(assignment, '=') &&
            manifest_set_variable(manifest, assignment, err) < 0)
            return error_result(err);
    }
    return 0;
}

int oci_assemble(const struct store *store, const struct source *source, json_t *document,
                 struct manifest *manifest, struct error *err)
{
    scoped_json *image = json_incref(document), *config = NULL;
    if (descend(source, &image, err) < 0)
        return error_result(err);
    const json_t *layers = json_object_get(image, source->by_path ? "Layers" : "layers");
    size_t count = json_array_size(layers);
    if (!json_is_array(layers))
        return fail(err, ENOTSUP, "its manifest is neither OCI's nor Docker's schema 2");
    if (count > LAYERS_MAX)
        return fail(err, E2BIG, "it has %zu layers, and the most is %d", count, LAYERS_MAX);
    if (fetch_document(source, json_object_get(image, source->by_path ? "Config" : "config"),
                       BLOB_DATA, &config, err) < 0 ||
        read_variables(config, manifest, err) < 0)
        return error_result(err);
    scoped_free char *platform = platform_name(config);
    if (!runs_here(config))
        return fail(err, ENOTSUP, "it is for %s, and this machine is linux/" PLATFORM_ARCHITECTURE,
                    platform);
    const json_t *contents = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
    if (!json_is_array(contents) || json_array_size(contents) != count)
        return fail(err, EBADMSG,
                    "it is not a container image: its configuration does not list "
                    "the layers of its manifest");
    for (size_t i = 0; i < count; i++) {
        scoped_free char *place = xformat("layer %zu of %zu", i + 1, count);
        if (store_layer(store, source, json_array_get(layers, i),
                        json_string_value(json_array_get(contents, i)), place, &manifest->chain,
                        err) < 0)
            return fail_context(err, "%s", place);
    }
    return 0;
}
