/* Commands that add, list and remove images. */
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/units.h"
#include "front/cli/command.h"
#include "front/cli/run.h"
#include "sandbox/images.h"
#include "storage/image/catalog.h"
#include "storage/image/image.h"
#include "storage/image/reference.h"

#define SCRIPT_MAX MIB
#define SHORT_ID 12

/* `cubby image build`: runs steps in a sandbox, and keeps what they wrote as one more layer. */

enum step_kind { STEP_COMMAND, STEP_VARIABLE };

struct step {
    enum step_kind kind;
    const char *title;
    struct buffer text;
};

struct plan {
    struct step *steps;
    size_t count;
};

static void plan_fini(struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        buffer_fini(&plan->steps[i].text);
    free(plan->steps);
}

/* Everything is read and checked first, so that a slip in the last step wastes no time. */
static int read_plan(const struct invocation *invocation, struct plan *plan, struct error *err)
{
    scoped_manifest trial = { 0 };
    plan->steps = xalloc((invocation->options.count + 1) * sizeof *plan->steps);
    for (size_t i = 0; i < invocation->options.count; i++) {
        const char *option = invocation->options.items[i], *value = strchr(option, '=') + 1;
        if (text_starts(option, "from="))
            continue;
        struct step *step = &plan->steps[plan->count++];
        step->title = value;
        step->kind = text_starts(option, "set-env=") ? STEP_VARIABLE : STEP_COMMAND;
        if (step->kind == STEP_VARIABLE && manifest_set_variable(&trial, value, err) < 0)
            return fail_context(err, "--set-env");
        if (!text_starts(option, "script="))
            buffer_append_text(&step->text, value);
        else if (file_read(AT_FDCWD, value, SCRIPT_MAX, &step->text) < 0)
            return fail(err, errno, "--script: cannot read %.600s, of at most 1 MiB: %m", value);
        if (!step->text.length || strlen(buffer_text(&step->text)) != step->text.length)
            return fail(err, EINVAL, "step %zu is empty or is not text", plan->count);
    }
    if (!plan->count)
        return fail(err, EINVAL, "there is nothing to do; give --run, --script or --set-env");
    return 0;
}

static int run_command(struct sandbox *sandbox, const char *command, const struct strings *env,
                       struct error *err)
{
    scoped_outcome outcome = { 0 };
    const struct job_request request = { .command = command, .env = env };
    if (attach_run(sandbox, &request, false, &outcome, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < outcome.blocked_count; i++)
        print_notice("blocked %s: %s", outcome.blocked[i].host, outcome.blocked[i].reason);
    print_notices(&outcome.notes);
    if (outcome.exit_code)
        return fail(err, EIO, "it exited with status %d, so no image was made", outcome.exit_code);
    return 0;
}

static int build_in(struct sandbox *sandbox, const struct plan *plan, const char *name,
                    struct error *err)
{
    scoped_strings env = { 0 };
    if (images_check_base(sandbox, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < plan->count; i++) {
        struct step *step = &plan->steps[i];
        const char *text = buffer_text(&step->text);
        print_notice("step %zu of %zu: %.*s", i + 1, plan->count,
                     (int)MIN(strcspn(step->title, "\n"), 100), step->title);
        if (step->kind == STEP_VARIABLE)
            strings_assign(&env, text);
        else if (run_command(sandbox, text, &env, err) < 0)
            return fail_context(err, "step %zu failed", i + 1);
    }
    return images_adopt(sandbox->caller, sandbox->record.id, name, &env, err);
}

static int check_request(const struct invocation *invocation, const char *base, struct error *err)
{
    if (!base || text_equal(base, IMAGE_HOST))
        return fail(err, EINVAL,
                    "give --from an image other than " IMAGE_HOST ", such as debian:12");
    const struct backend *backend = backend_find(invocation->settings.backend, err);
    if (!backend || !backend->traits.host_kernel)
        return fail(err, ENOTSUP, "images are built on the native backend; pass --backend native");
    return 0;
}

/* Pulls the image, with a progress bar, unless it is here. */
static int provide_base(struct invocation *invocation, const char *name, struct error *err)
{
    scoped(progress_bar_fini) struct progress_bar bar = { 0 };
    const struct store *store = context_store(&invocation->context, err);
    if (!store)
        return error_result(err);
    return image_provide(store, &invocation->settings, name, false,
                         &(struct image_watcher){ -1, progress_bar_draw, &bar }, err);
}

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

/* Reads the name of an image that is made here, and so has no digest, into the audit log too. */
static int image_command_local_name(struct invocation *invocation, const char *text,
                                    struct reference *reference, struct error *err)
{
    if (read_name(invocation, text, reference, err) < 0)
        return error_result(err);
    if (reference_is_digest(reference->version))
        return fail(err, EINVAL, "only a pull can vouch for a digest; name it NAME:TAG");
    return 0;
}

static int image_command_build(struct invocation *invocation, struct error *err)
{
    scoped_reference reference = { 0 };
    scoped(plan_fini) struct plan plan = { 0 };
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    const char *base = invocation_option(invocation, "from");
    if (image_command_local_name(invocation, invocation->operands.items[0], &reference, err) < 0 ||
        check_request(invocation, base, err) < 0 || read_plan(invocation, &plan, err) < 0 ||
        provide_base(invocation, base, err) < 0)
        return error_result(err);
    /* A step that asks a question gets no answer, and the operator's project is no part of this. */
    if (!freopen("/dev/null", "r", stdin))
        return fail(err, errno, "cannot open /dev/null: %m");
    strings_fini(&invocation->settings.projects);
    if (sandbox_create(&invocation->caller,
                       &(struct sandbox_options){ .image = base, .user = "root" }, &sandbox,
                       err) < 0)
        return error_result(err);
    int result = build_in(&sandbox, &plan, reference.name, err);
    sandbox_destroy(&invocation->caller, sandbox.record.id, true, &(struct error){ 0 });
    if (result < 0)
        return result;
    catalog_sweep(sandbox.store);
    puts(reference.name);
    return 0;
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
