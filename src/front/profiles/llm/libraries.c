/* COMMIT_CONTAINER. Libraries are installed in a persistent sandbox that never runs a caller's
 * code, and each call gets a fork of its checkpoint. So packages last, with whatever their install
 * scripts did, while the code's files and failed installs do not, and no image changes. */
#include "front/profiles/llm/libraries.h"

#include "backend/backend.h"
#include "base/sha256.h"
#include "front/profiles/llm/llm.h"
#include "front/profiles/profile.h"
#include "front/profiles/state.h"
#include "sandbox/checkpoints.h"
#include "sandbox/code/install.h"
#include "sandbox/one_off.h"
#include "storage/image/catalog.h"
#include "storage/image/image.h"
#include "storage/image/reference.h"

/* The call's own sandbox is deleted in the background, and uses the image until then. */
#define PATIENCE_MS (20 * SECOND_MS)
#define RETRY_MS 250
#define CHECKPOINT "installed"
#define MEMO "llm-libraries.json"
#define INSTALL_OUTPUT_BYTES (16 * KIB)

/* Finds the image, or removes it. ENOENT if it is not there. */
static int template_act(const struct store *store, const struct settings *settings,
                        const char *image, bool remove)
{
    struct error err;
    scoped_reference reference = { 0 };
    scoped_free char *id = NULL;
    const struct backend *backend = backend_find(settings->backend, &err);
    if (backend && backend->find_image)
        return backend->find_image(settings, image, remove, &err);
    if (backend_pulls_images(settings) || text_equal(image, IMAGE_HOST) ||
        reference_parse(&reference, image, &err) < 0)
        return 0;
    return remove ? catalog_remove(store, reference.name, &err)
                  : catalog_find(store, reference.name, &id, &err);
}

bool template_is_missing(const struct store *store, const struct settings *settings,
                         const char *image)
{
    return template_act(store, settings, image, false) == -ENOENT;
}

void template_remove(const struct store *store, const struct settings *settings, const char *image)
{
    for (uint64_t end_ms = clock_now_ms() + PATIENCE_MS; clock_now_ms() < end_ms;
         clock_sleep_ms(RETRY_MS)) {
        int result = template_act(store, settings, image, true);
        if (result == 0 || result == -ENOENT)
            return;
    }
}

static void add_value(struct buffer *key, const struct settings *settings,
                      const struct setting *setting)
{
    const void *slot = (const char *)settings + setting->offset;
    scoped_free char *list = setting->separators ? strings_join(slot, "\n") : NULL;
    if (list)
        buffer_append_text(key, list);
    else if (setting->type == SETTING_TEXT || setting->type == SETTING_PATH)
        buffer_append_text(key, *(char *const *)slot);
    else
        buffer_append(key, slot, setting->type == SETTING_SWITCH ? sizeof(bool) : sizeof(uint64_t));
}

/* A fork inherits how its source was made, so other settings must lead to another source. */
static char *name_source(const struct call *call, const char *language, const char *image)
{
    const struct setting *setting;
    scoped_buffer key = { 0 };
    scoped_free char *env = strings_join(&call->settings->env, "\n");
    buffer_printf(&key, "%s\n%s\n%s", image ? image : "",
                  call->caller->tenant ? call->caller->tenant : "", env);
    for (size_t row = 0; (setting = setting_at(row)); row++)
        if (setting->fixed && settings_source(call->settings, setting->name)) {
            buffer_printf(&key, "\n%s=", setting->name);
            add_value(&key, call->settings, setting);
        }
    struct sha256 hash = sha256_of(buffer_bytes(&key));
    return xformat(LLM_LIBRARIES_PREFIX "%s-%.12s", language, hash.text);
}

/* 1 if it worked, and 0 with the `outcome` if it did not. */
static int install(struct sandbox *sandbox, const struct language *language,
                   const struct strings *libraries, struct outcome *outcome, struct error *err)
{
    const struct output_view view = { .wait_ms = NO_LIMIT_MS, .max_bytes = INSTALL_OUTPUT_BYTES };
    if (install_run(sandbox, language, libraries, &view, outcome, err) < 0)
        return error_result(err);
    if (outcome->status != JOB_EXITED || outcome->exit_code)
        return 0;
    outcome_fini(outcome);
    return 1;
}

static int act(const struct sandbox *source, enum checkpoint_action action, struct error *err)
{
    scoped(checkpoint_result_fini) struct checkpoint_result result = { 0 };
    return checkpoint_act(source->caller, source->record.id, action, CHECKPOINT, &result, err);
}

/* Goes back to the last good install, even for a call that was cancelled. */
static void undo(const struct sandbox *source)
{
    struct error ignored;
    struct caller patient = *source->caller;
    struct sandbox borrowed = *source;
    patient.cancel_fd = -1;
    borrowed.caller = &patient;
    if (!source->record.checkpoints.count || act(&borrowed, CHECKPOINT_RESTORE, &ignored) < 0)
        sandbox_destroy(&patient, source->record.id, true, &ignored);
}

static bool contains_all(const struct strings *list, const struct strings *items)
{
    for (size_t i = 0; i < items->count; i++)
        if (!strings_contain(list, items->items[i]))
            return false;
    return true;
}

static bool has_version(const struct strings *libraries)
{
    for (size_t i = 0; i < libraries->count; i++)
        if (strpbrk(libraries->items[i] + 1, "=<>@:"))
            return true;
    return false;
}

static int stock(struct sandbox *source, const struct language *language,
                 const struct strings *libraries, struct outcome *outcome, struct error *err)
{
    scoped_strings held = { 0 };
    if (memo_load(source->dir_fd, MEMO, &held, err) < 0)
        return error_result(err);
    if (contains_all(&held, libraries))
        return 1;
    int result = install(source, language, libraries, outcome, err);
    if (result > 0 && act(source, CHECKPOINT_REPLACE, err) < 0)
        result = error_result(err);
    if (result <= 0) {
        undo(source);
        return result;
    }
    /* Any install may have replaced a version that an earlier call asked for. */
    if (has_version(&held))
        strings_fini(&held);
    strings_extend(&held, libraries);
    return memo_save(source->dir_fd, MEMO, &held, err) < 0 ? error_result(err) : 1;
}

static int make_fresh(struct call *call, const char *image, struct sandbox *sandbox,
                      struct error *err)
{
    if (!image)
        return spare_take_or_create(call->caller, NULL, NULL, sandbox, err);
    return sandbox_create(
        call->caller, &(struct sandbox_options){ .one_off = true, .image = image }, sandbox, err);
}

static int fork_source(struct call *call, const char *id, struct sandbox *sandbox,
                       struct error *err)
{
    scoped_free char *from = xformat("%s@" CHECKPOINT, id);
    const struct sandbox_options options = {
        .one_off = true, .from = from, .network = network_mode_names[call->settings->network]
    };
    return sandbox_create(call->caller, &options, sandbox, err);
}

static bool has_stock(struct call *call, const char *id)
{
    scoped_sandbox source = SANDBOX_CLOSED;
    return sandbox_open(call->caller, id, &source, &(struct error){ 0 }) == 0 &&
           source.record.checkpoints.count;
}

static int stock_source(struct call *call, const struct sandbox_options *options,
                        const struct language *language, const struct strings *libraries,
                        struct outcome *outcome, struct error *err)
{
    scoped_sandbox source = SANDBOX_CLOSED;
    scoped_named_lock lock = named_lock(call->caller, "libraries", options->id, err);
    if (lock < 0)
        return lock;
    if (sandbox_open(call->caller, options->id, &source, err) < 0 &&
        (err->reason != REASON_NO_SANDBOX ||
         sandbox_create(call->caller, options, &source, err) < 0))
        return error_result(err);
    return stock(&source, language, libraries, outcome, err);
}

int llm_prepare(struct call *call, const struct llm_language *language,
                const struct strings *libraries, struct sandbox *sandbox, struct outcome *outcome,
                struct error *err)
{
    const struct language *own = language_find(language->name, err);
    const struct backend *backend = backend_find(call->settings->backend, err);
    const char *image = llm_image(call, language);
    if (!own || !backend || install_check(own, libraries, err) < 0)
        return error_result(err);
    /* A fork would also share the moment at which a project was shown. */
    bool keep = llm_settings.keep_libraries && backend->storage && !call->settings->projects.count;
    scoped_free char *id = keep ? name_source(call, language->name, image) : NULL;
    if (keep && libraries->count) {
        const struct sandbox_options options = { .id = id, .image = image, .persistent = true };
        int result = stock_source(call, &options, own, libraries, outcome, err);
        if (result <= 0)
            return result;
    }
    if (keep && (libraries->count || has_stock(call, id)))
        return fork_source(call, id, sandbox, err) < 0 ? error_result(err) : 1;
    if (make_fresh(call, image, sandbox, err) < 0)
        return error_result(err);
    return libraries->count ? install(sandbox, own, libraries, outcome, err) : 1;
}
