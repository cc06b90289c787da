/* What a registry or an archive gives as an image. */
#include "fuzz.h"

#include "storage/image/reference.h"
#include "storage/image/tool/digest.h"
#include "storage/image/tool/oci.h"

#define DOCUMENTS_MAX 6
#define DIGEST "\"sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef\""
#define CONFIG(diff_ids)                                                                           \
    "{\"os\":\"linux\",\"config\":{\"Env\":[\"A=b\",\"A=c\",\"PATH=/bin\"]},"                      \
    "\"rootfs\":{\"diff_ids\":[" diff_ids "]}}"

/* Mutations cannot work out a digest. So the input is a list of documents, in which "@" stands
 * for the digest of the next. */
struct documents {
    char *texts[DOCUMENTS_MAX];
    struct digest digests[DOCUMENTS_MAX + 1];
};

static void documents_fini(struct documents *documents)
{
    for (size_t i = 0; i < DOCUMENTS_MAX; i++)
        free(documents->texts[i]);
}

static void documents_init(struct documents *documents, const json_t *list)
{
    for (size_t i = MIN(json_array_size(list), DOCUMENTS_MAX); i--;) {
        scoped_free char *text = json_dumps(json_array_get(list, i), JSON_ENCODE_ANY);
        scoped_buffer filled = { 0 };
        for (char *rest = text; rest;) {
            buffer_append_text(&filled, strsep(&rest, "@"));
            buffer_append_text(&filled, rest ? documents->digests[i + 1].text : "");
        }
        documents->texts[i] = xstrdup(buffer_text(&filled));
        documents->digests[i] = digest_of(filled.data, filled.length);
    }
}

/* No layer is ever opened, so nothing is unpacked. */
static int open_blob(void *user, const struct blob *blob, struct error *err)
{
    const struct documents *documents = user;
    if (blob->label)
        return fail(err, ENOENT, "no layer");
    size_t i = DOCUMENTS_MAX - 1;
    while (i && !(documents->texts[i] && text_equal(documents->digests[i].text, blob->name)))
        i--;
    return fuzz_file((struct bytes){ documents->texts[i], strlen(documents->texts[i]) });
}

static void run_manifest(struct bytes input)
{
    struct error err;
    scoped_json *list = json_loadb(input.data, input.size, 0, NULL);
    scoped_free char *text = xstrndup(input.data, input.size);
    scoped_reference reference = { 0 };
    scoped(documents_fini) struct documents documents = { 0 };
    scoped_manifest manifest = { 0 };
    if (reference_parse(&reference, text, &err) == 0)
        reference_matches(&reference, "docker.io/*");
    documents_init(&documents, list);
    scoped_json *first = documents.texts[0] ? json_loads(documents.texts[0], 0, NULL) : NULL;
    const struct source source = { open_blob, &documents, json_object_get(first, "Config") };
    if (first && oci_assemble(&STORE_CLOSED, &source, first, &manifest, &err) == 0)
        require(!manifest.chain.keys.count);
}

const struct target targets_images[] = {
    { "manifest", run_manifest,
      TEXTS("[{\"Layers\":[\"l\"],\"Config\":\"@\"}," CONFIG(DIGEST) "]",
            "[{\"layers\":[],\"config\":{\"size\":1,\"digest\":\"@\"}}," CONFIG("") "]",
            "[{\"manifests\":[{\"size\":1,\"digest\":\"@\"},{\"size\":1,\"digest\":" DIGEST ","
            "\"platform\":{\"os\":\"linux\",\"architecture\":\"arm\",\"variant\":\"v7\"}}]},"
            "{\"layers\":[{\"size\":1,\"digest\":" DIGEST "}],"
            "\"config\":{\"size\":1,\"digest\":\"@\"}}," CONFIG(DIGEST) "]",
            "localhost:5000/a/b:tag",
            "a@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"),
      .words =
          TEXTS("manifests", "platform", "os", "architecture", "variant", "linux", "amd64", "arm64",
                "v1", "v8", "digest", "size", "@", "sha256:", "docker.io/", "library/"),
      .cost = 4 },
    { 0 },
};
