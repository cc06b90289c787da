/* `cubby image build`: runs steps in a sandbox, and keeps what they wrote as one more layer. */
#include "front/cli/image.h"

#include <stdio.h>

#include "base/file.h"
#include "base/random.h"
#include "front/cli/attach.h"
#include "keeper/keeper.h"
#include "storage/image/catalog.h"
#include "storage/image/image.h"

#define SCRIPT_MAX MIB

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

static int run_plan(struct sandbox *sandbox, const struct plan *plan, struct manifest *manifest,
                    struct error *err)
{
    scoped_strings env = { 0 };
    for (size_t i = 0; i < plan->count; i++) {
        struct step *step = &plan->steps[i];
        const char *text = buffer_text(&step->text);
        print_notice("step %zu of %zu: %.*s", i + 1, plan->count,
                     (int)MIN(strcspn(step->title, "\n"), 100), step->title);
        if (step->kind == STEP_VARIABLE)
            strings_assign(&env, text);
        if ((step->kind == STEP_VARIABLE ? manifest_set_variable(manifest, text, err)
                                         : run_command(sandbox, text, &env, err)) < 0)
            return fail_context(err, "step %zu failed", i + 1);
    }
    return 0;
}

static int keep_files(const struct caller *caller, const char *id, const char *name,
                      struct manifest *manifest, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_layer_draft draft = { 0 };
    scoped_fd hold = -1;
    if (sandbox_open_locked(caller, id, &sandbox, err) < 0 ||
        keeper_stop(sandbox.dir_fd, -1, err) < 0)
        return error_result(err);
    /* Nothing else has this content, so its name need not come from it. */
    scoped_free char *content = random_name("built ", 32);
    scoped_free char *key = layer_key(&manifest->chain, content);
    scoped_free char *files = xformat("%s/root", sandbox.record.upper);
    if ((hold = catalog_hold(sandbox.store, err)) < 0 ||
        layer_draft_init(&draft, sandbox.store, &manifest->chain.ids, err) < 0 ||
        layer_draft_adopt(&draft, sandbox.dir_fd, files, err) < 0 ||
        layer_draft_publish(&draft, key, err) < 0)
        return error_result(err);
    strings_add(&manifest->chain.keys, key);
    return catalog_add(sandbox.store, name, manifest, err);
}

static int build_in(struct sandbox *sandbox, const struct plan *plan, const char *name,
                    struct error *err)
{
    scoped_manifest manifest = { 0 };
    scoped_fd lease = catalog_open(sandbox->store, sandbox->record.image_id, &manifest, err);
    if (lease < 0)
        return lease;
    if (sandbox->record.files_in_memory)
        return fail(err, ENOTSUP,
                    "the state directory is on an overlay, which cannot hold a build; put "
                    "--state-dir on a volume");
    if (manifest.chain.keys.count >= LAYERS_MAX)
        return fail(err, E2BIG, "an image can have at most %d layers", LAYERS_MAX);
    if (run_plan(sandbox, plan, &manifest, err) < 0)
        return error_result(err);
    return keep_files(sandbox->caller, sandbox->record.id, name, &manifest, err);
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

int image_command_build(struct invocation *invocation, struct error *err)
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
    if (sandbox_create(&invocation->caller, &(struct sandbox_options){ .image = base }, &sandbox,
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
