#include "front/profiles/images.h"

#include "front/profiles/scripts.h"
#include "front/profiles/variables.h"
#include "sandbox/code/run.h"
#include "storage/image/catalog.h"
#include "storage/image/reference.h"

#define DEBIAN_IMAGE "debian:bookworm-slim"
#define SET_UP_TIMEOUT_MS (2 * MINUTE_MS)

static bool is_present(const struct store *store, const char *name)
{
    struct error ignored;
    scoped_reference reference = { 0 };
    scoped_free char *id = NULL;
    return reference_parse(&reference, name, &ignored) == 0 &&
           catalog_find(store, reference.name, &id, &ignored) == 0;
}

const char *images_first_present(const struct call *call, const char *const *names)
{
    const struct settings *settings = call->settings;
    struct error ignored; /* Making the sandbox meets the same failure, and reports it. */
    const struct store *store = context_store(call->caller->context, &ignored);
    const struct backend *backend = backend_find(settings->backend, &ignored);
    if (!store || !backend || backend->images || backend_pulls_images(settings) ||
        settings_source(settings, "image"))
        return NULL;
    while (*names && !is_present(store, *names))
        names++;
    return *names;
}

void images_default(struct settings *settings, const char *name)
{
    if (!backend_pulls_images(settings) || settings_source(settings, "image"))
        return;
    free(settings->image);
    settings->image = xstrdup(name);
}

void debian_default_image(struct settings *settings)
{
    images_default(settings, DEBIAN_IMAGE);
}

const char *debian_choose(const struct call *call)
{
    return images_first_present(call,
                                (const char *const[]){ "debian-sandbox", DEBIAN_IMAGE,
                                                       "debian:bookworm", "debian:12", NULL });
}

void debian_note(struct call *call, const struct sandbox *sandbox)
{
    if (text_equal(sandbox->record.image, IMAGE_HOST) && !settings_source(call->settings, "image"))
        call_add_note(call,
                      "This runs on the host's own programs, where apt-get cannot install "
                      "anything. For Debian, ask the user to run `cubby image pull " DEBIAN_IMAGE
                      "` once; what is created after that uses it.");
}

int debian_set_up(struct sandbox *sandbox, const char *home, struct error *err)
{
    scoped_strings args = { 0 }, env = { 0 };
    scoped_outcome outcome = { 0 };
    code_script_job(script_debian_sandbox_sh, "--no-packages", &args, &env);
    strings_add(&args, home);
    const struct job_request request = { .args = &args,
                                         .env = &env,
                                         .timeout_ms = SET_UP_TIMEOUT_MS };
    const struct output_view view = { .wait_ms = 2 * SET_UP_TIMEOUT_MS, .max_bytes = 500 };
    if (jobs_run(sandbox, &request, &view, &outcome, err) < 0)
        return error_result(err);
    if (outcome.status != JOB_EXITED || outcome.exit_code)
        return fail(err, ENOTSUP, "cannot set up %s and sudo in the image '%.200s': %s", home,
                    sandbox->record.image, buffer_text(&outcome.streams[STREAM_ERR].text));
    return 0;
}
