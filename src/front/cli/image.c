/* Commands that add, list and remove images. */
#include "front/cli/image.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/units.h"
#include "storage/image/catalog.h"
#include "storage/image/fetch.h"
#include "storage/image/image.h"

#define SHORT_ID 12

/* Also puts it in the audit log. */
static int read_name(struct invocation *invocation, const char *text, struct reference *reference,
                     struct error *err)
{
    if (text_equal(text, IMAGE_HOST))
        return fail(err, EINVAL,
                    "'" IMAGE_HOST "' always means this machine's own programs; use another name");
    if (reference_parse(reference, text, err) < 0)
        return error_result(err);
    json_put(invocation->audit, "image", json_text(reference->name));
    return 0;
}

int image_command_local_name(struct invocation *invocation, const char *text,
                             struct reference *reference, struct error *err)
{
    if (read_name(invocation, text, reference, err) < 0)
        return error_result(err);
    if (reference_is_digest(reference->version))
        return fail(err, EINVAL, "only a pull can vouch for a digest; name it NAME:TAG");
    return 0;
}

/* `source_fd` is -1 for a pull. */
static int add(struct invocation *invocation, const char *name, int source_fd, struct error *err)
{
    struct progress_bar bar = { 0 };
    const struct image_watcher watcher = { -1, progress_bar_draw, &bar };
    const struct store *store = context_store(&invocation->context, err);
    if (!store)
        return error_result(err);
    int result = source_fd < 0 ? fetch_pull(store, name, &watcher, err)
                               : fetch_import(store, name, source_fd, &watcher, err);
    progress_bar_fini(&bar);
    if (result < 0)
        return result;
    catalog_sweep(store); /* The name may have meant another image before. */
    puts(name);
    return 0;
}

static int pull(struct invocation *invocation, struct error *err)
{
    scoped_reference reference = { 0 };
    if (read_name(invocation, invocation->operands.items[0], &reference, err) < 0)
        return error_result(err);
    return add(invocation, reference.name, -1, err);
}

static int import(struct invocation *invocation, struct error *err)
{
    scoped_reference reference = { 0 };
    const char *path = invocation->operands.items[0];
    if (image_command_local_name(invocation, invocation->operands.items[1], &reference, err) < 0)
        return error_result(err);
    scoped_fd fd = text_equal(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                         : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return fail(err, errno, "cannot open %.600s: %m", path);
    if (isatty(fd))
        return fail(err, EINVAL, "that is a terminal; name an archive, or pipe one in");
    return add(invocation, reference.name, fd, err);
}

static int describe(const struct store *store, const json_t *entry, json_t *images,
                    struct error *err)
{
    scoped_manifest manifest = { 0 };
    const char *id = json_member_text(entry, "id");
    scoped_fd lease = catalog_open(store, id, &manifest, err);
    if (lease < 0) /* It may have been removed since it was listed. */
        return lease == -ENOENT ? 0 : lease;
    uint64_t bytes = 0;
    for (size_t i = 0; i < manifest.chain.keys.count; i++)
        bytes += layer_size(store, manifest.chain.keys.items[i]);
    json_t *image = json_object();
    uint64_t added_ms = (uint64_t)json_integer_value(json_object_get(entry, "added_ms"));
    json_put(image, "name", json_text(json_member_text(entry, "name")));
    json_put(image, "id", json_text(id));
    json_put_number(image, "layers", manifest.chain.keys.count);
    json_put_number(image, "size_bytes", bytes);
    json_put(image, "subordinate_ids", json_boolean(manifest.chain.ids.sub_count));
    json_put(image, "added", json_text(clock_text(added_ms).text));
    json_array_append_new(images, image);
    return 0;
}

static void print_images(const json_t *images)
{
    scoped_strings cells = { 0 };
    strings_split(&cells, "NAME ID LAYERS SIZE USERS ADDED", " ");
    size_t columns = cells.count;
    strings_split(&cells, IMAGE_HOST " - - - - -", " ");
    for (size_t i = 0; i < json_array_size(images); i++) {
        const json_t *image = json_array_get(images, i);
        uint64_t bytes = (uint64_t)json_integer_value(json_object_get(image, "size_bytes"));
        strings_add(&cells, json_member_text(image, "name"));
        strings_adopt(&cells, xstrndup(json_member_text(image, "id"), SHORT_ID));
        strings_adopt(&cells,
                      xformat("%lld", json_integer_value(json_object_get(image, "layers"))));
        strings_add(&cells, units_size(bytes).text);
        strings_add(&cells,
                    json_is_true(json_object_get(image, "subordinate_ids")) ? "all" : "root only");
        strings_adopt(&cells, xstrndup(json_member_text(image, "added"), strlen("YYYY-MM-DD")));
    }
    print_table(&cells, columns);
}

static int list(struct invocation *invocation, struct error *err)
{
    scoped_json *entries = NULL, *images = json_array();
    const struct store *store = context_store(&invocation->context, err);
    if (!store || catalog_list(store, &entries, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < json_array_size(entries); i++)
        if (describe(store, json_array_get(entries, i), images, err) < 0)
            return error_result(err);
    scoped_json *listing = json_pack("{s:O}", "images", images);
    if (invocation_option(invocation, "json"))
        print_json(listing);
    else
        print_images(images);
    return 0;
}

static int remove_images(struct invocation *invocation, struct error *err)
{
    const struct store *store = context_store(&invocation->context, err);
    if (!store)
        return error_result(err);
    int result = 0;
    for (size_t i = 0; i < invocation->operands.count && result == 0; i++) {
        scoped_reference reference = { 0 };
        result = read_name(invocation, invocation->operands.items[i], &reference, err);
        if (result == 0)
            result = catalog_remove(store, reference.name, err);
    }
    catalog_sweep(store);
    return result;
}

/* clang-format off */
static const struct option_row build_options[] = {
    { "from", "IMAGE", "The image to start from, which is pulled if it is not here. Required." },
    { "run", "COMMAND", "A shell command. May be repeated." },
    { "script", "FILE", "A file of shell commands, such as a recipe. May be repeated." },
    { "set-env", "NAME=VALUE", "A variable for the later steps and for the image. May be repeated." },
    { 0 },
};

const struct command commands_image[] = {
    { "image pull", "REF",
      "Download an image from an OCI registry, or bring its tag up to date. Log-ins come from "
      "Docker's config.json.",
      NULL, 1, 1, .run = pull },
    { "image import", "FILE NAME",
      "Store a docker-archive, an OCI layout or a tar archive of a root file system as an image. "
      "FILE may be compressed, and - is standard input.",
      NULL, 2, 2, .run = import },
    { "image build", "--from IMAGE [OPTIONS] NAME",
      "Make an image by running commands, in the order given, in a sandbox. Settings such as "
      "--network, --read and --memory apply to that sandbox.",
      build_options, 1, 1, .run = image_command_build },
    { "image list", "[--json]", "List the images that are here.",
      (const struct option_row[]){ OPTION_JSON, { 0 } }, 0, 0, .unlogged = true, .run = list },
    { "image rm", "NAME...",
      "Remove images, and the layers that no other image has. One that a sandbox uses is refused.",
      NULL, 1, OPERANDS_UNLIMITED, .run = remove_images },
    { 0 },
};
/* clang-format on */
