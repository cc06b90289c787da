#include "sandbox/code/install.h"

#include <ctype.h>

#include "base/clock.h"
#include "sandbox/code/scripts.h"

#define LIBRARY_NAME_MAX 200
#define PROGRESS_EVERY_MS SECOND_MS
#define INSTALL_TIMEOUT_MS (30 * MINUTE_MS)

static bool is_library_name(const struct registry *registry, const char *name)
{
    size_t length = strlen(name);
    /* To apt, a final "-" means remove. */
    if (!length || length > LIBRARY_NAME_MAX || name[length - 1] == '-' || strstr(name, "..") ||
        !(isalnum((unsigned char)*name) || *name == '@'))
        return false;
    /* To npm, a slash that does not follow a scope means a folder or a repository. */
    const char *slash = strchr(name, '/');
    if (slash && text_equal(registry->manager, "npm") &&
        (*name != '@' || slash != strrchr(name, '/') || slash > strchrnul(name + 1, '@')))
        return false;
    for (const char *at = name; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr(registry->symbols, *at))
            return false;
    return true;
}

int install_check(const struct language *language, const struct strings *libraries,
                  struct error *err)
{
    if (libraries->count && !language->registry)
        return fail(err, EINVAL, "%s has no libraries here; use its own tools, with sandbox_run",
                    language->name);
    for (size_t i = 0; i < libraries->count; i++)
        if (!is_library_name(language->registry, libraries->items[i]))
            return fail(err, EINVAL,
                        "item %zu of libraries is not the name of a library for %s, such as %s. "
                        "For options, paths and URLs, run the package manager with sandbox_run",
                        i + 1, language->name, language->registry->example);
    return 0;
}

static void add_url_hosts(const char *text, struct strings *hosts)
{
    for (const char *at = text; at && (at = strstr(at, "://"));) {
        at += 3;
        const char *user_end = memrchr(at, '@', strcspn(at, "/ "));
        const char *host = user_end ? user_end + 1 : at;
        size_t length = strcspn(host, ":/,| ");
        if (length && !memchr(host, '*', length))
            strings_adopt(hosts, xstrndup(host, length));
    }
}

/* Only the operator names mirrors. An image's variables, or a sandbox's, grant nothing. */
static void list_hosts(const struct settings *settings, const struct registry *registry,
                       struct strings *hosts)
{
    scoped_strings variables = { 0 };
    strings_split(hosts, registry->hosts, " ");
    strings_split(&variables, registry->mirrors, " ");
    for (size_t i = 0; i < variables.count; i++) {
        const char *name = variables.items[i];
        add_url_hosts(strings_contain(&settings->env, name) ? getenv(name)
                                                            : strings_lookup(&settings->env, name),
                      hosts);
    }
}

static void report_progress(const struct sandbox *sandbox, struct outcome *outcome, uint64_t step)
{
    scoped_strings lines = { 0 };
    strings_split(&lines, buffer_text(&outcome->streams[STREAM_OUT].text), "\r\n");
    scoped_free char *text = xformat("Installing libraries%s%s", lines.count ? ": " : "",
                                     lines.count ? lines.items[lines.count - 1] : "");
    caller_progress(sandbox->caller, text, step, 0);
}

static int follow(struct sandbox *sandbox, const struct output_view *view, uint64_t until_ms,
                  struct outcome *outcome, struct error *err)
{
    struct output_view brief = *view;
    scoped_free char *id = xstrdup(outcome->job_id);
    for (uint64_t step = 1, now_ms;
         outcome->status == JOB_RUNNING && (now_ms = clock_now_ms()) < until_ms; step++) {
        report_progress(sandbox, outcome, step);
        outcome_fini(outcome);
        brief.wait_ms = MIN(until_ms - now_ms, PROGRESS_EVERY_MS);
        if (jobs_check(sandbox, id, &brief, outcome, err) < 0) {
            /* Hanging up stops a job only for the request that started it. */
            if (err->code == ECANCELED)
                code_abandon_job(sandbox, id, &(struct error){ 0 });
            return error_result(err);
        }
    }
    return 0;
}

int install_run(struct sandbox *sandbox, const struct language *language,
                const struct strings *libraries, const struct output_view *view,
                struct outcome *outcome, struct error *err)
{
    const struct settings *settings = sandbox->caller->context->settings;
    const struct registry *registry = language->registry;
    scoped_strings args = { 0 }, env = { 0 }, hosts = { 0 };
    code_script_job(script_install_sh, registry->manager, &args, &env);
    strings_extend(&args, libraries);
    if (registry->helper)
        strings_adopt(&env, xformat("CUBBY_HELPER=%s", registry->helper));
    list_hosts(settings, registry, &hosts);
    const struct job_request request = {
        .args = &args,
        .env = &env,
        .requires = language->program,
        .grant_hosts = &hosts,
        .timeout_ms = MIN(INSTALL_TIMEOUT_MS, settings->max_timeout_ms),
    };
    uint64_t until_ms = clock_now_ms() + view->wait_ms;
    struct output_view brief = *view;
    brief.wait_ms = MIN(view->wait_ms, PROGRESS_EVERY_MS);
    caller_progress(sandbox->caller, "Installing libraries", 0, 0);
    if (jobs_run(sandbox, &request, &brief, outcome, err) < 0) {
        language_explain_missing(language, sandbox, err);
        return fail_context(err, "cannot install libraries");
    }
    return follow(sandbox, view, until_ms, outcome, err);
}
