#include "front/profiles/llm/llm.h"

#include "base/clock.h"
#include "front/profiles/command.h"
#include "front/profiles/llm/template.h"
#include "link/restrict.h"
#include "policy/host.h"
#include "sandbox/code/run.h"
#include "sandbox/spare.h"

/* What plots.c leaves, less the escapes' second escapes. */
#define OUTPUT_ROOM (2 * MIB + 512 * KIB)
#define PROBE_TIMEOUT_MS MINUTE_MS

/* Ends the sandbox however the call ends. */
static void discard(struct sandbox *sandbox)
{
    scoped_strings notes = { 0 };
    if (sandbox->dir_fd >= 0) {
        sandbox_end_one_off(sandbox, &notes);
        spare_replenish(sandbox->caller->context);
    }
    sandbox_fini(sandbox);
}

/* Code knows its folder as /sandbox. A root that cannot be written has to do without. */
static int link_workspace(struct sandbox *sandbox, struct error *err)
{
    scoped_strings args = { 0 }, env = { 0 };
    scoped_outcome outcome = { 0 };
    /* This one job may write anywhere, so not by PATH, on which a library could have put an ln. */
    strings_split(&args, "/bin/ln -sT " WORKSPACE " /sandbox", " ");
    if (llm_settings.read_only)
        strings_add(&env, RESTRICT_WRITES "=/");
    const struct job_request request = { .args = &args,
                                         .env = &env,
                                         .timeout_ms = PROBE_TIMEOUT_MS };
    return jobs_run(sandbox, &request, &(struct output_view){ .wait_ms = PROBE_TIMEOUT_MS },
                    &outcome, err);
}

static int run(struct sandbox *sandbox, const struct llm_language *language, struct bytes code,
               uint64_t timeout_ms, struct outcome *outcome, struct error *err)
{
    scoped_strings env = { 0 };
    strings_add(&env, "CUBBY_PLOTLY_JS=cdn"); /* The whole page has to fit in the result. */
    const struct code_request request = { .language = language_find(language->name, err),
                                          .code = code,
                                          .timeout_ms = timeout_ms,
                                          .env = &env };
    const struct output_view view = { .wait_ms = timeout_ms + MINUTE_MS,
                                      .max_bytes = JOB_REPLY_MAX };
    if (memmem(code.data, code.size, "/sandbox", strlen("/sandbox")) &&
        link_workspace(sandbox, err) < 0)
        return error_result(err);
    return code_run(sandbox, &request, &view, outcome, err);
}

static void report(struct call *call, struct outcome *outcome, size_t plots_left_out)
{
    scoped_strings sentences = { 0 };
    command_audit(call, outcome);
    command_explain(outcome, &sentences);
    command_fit(outcome, false, OUTPUT_ROOM);
    if (outcome->streams[STREAM_OUT].truncated || outcome->streams[STREAM_ERR].truncated)
        strings_add(&sentences, "The output was too long, and part of it is left out.");
    if (plots_left_out)
        strings_adopt(&sentences, xformat("%zu plots are broken or did not fit in the result.",
                                          plots_left_out));
    for (size_t i = 0; i < sentences.count; i++)
        command_add_notice(outcome, "[cubby: %s]", sentences.items[i]);
    json_t *object = json_pack("{s:i, s:n}", "exit_code", outcome->exit_code, "stderr");
    command_put_streams(object, outcome);
    json_put(call->result, "text", object);
}

static int execute(struct call *call, const struct llm_language *language, struct error *err)
{
    scoped(discard) struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome outcome = { 0 };
    scoped_strings libraries = { 0 };
    uint64_t timeout_ms;
    arg_texts(call->args, "libraries", &libraries);
    if (command_timeout(call, arg_count(call->args, "timeout"), &timeout_ms, err) < 0)
        return error_result(err);
    json_put(call->audit, "language", json_string(language->name));
    int ready = llm_prepare(call, language, &libraries, &sandbox, &outcome, err);
    if (ready < 0 || (ready && run(&sandbox, language, arg_bytes(call->args, "code"), timeout_ms,
                                   &outcome, err) < 0))
        return error_result(err);
    if (!ready)
        command_add_notice(&outcome, "[cubby: The libraries could not be installed, so the code "
                                     "did not run. This output is the install's.]");
    else if (outcome.limit == LIMIT_TIME)
        command_add_notice(&outcome, "[cubby: Execution timed out after %ju seconds.]",
                           (uintmax_t)(timeout_ms / SECOND_MS));
    if (!ready || outcome.limit == LIMIT_TIME)
        outcome.exit_code = 1;
    json_t *blocks = json_array();
    json_put(call->result, "plots", blocks);
    report(call, &outcome,
           ready && language->plots ? llm_fetch_plots(&sandbox, &outcome, blocks) : 0);
    return 0;
}

int llm_execute(struct call *call, struct error *err)
{
    const struct llm_language *language = llm_find_language(arg_text(call->args, "language"), err);
    const struct store *store = language ? context_store(call->caller->context, err) : NULL;
    if (!store)
        return error_result(err);
    const char *own = llm_image(call, language), *image = own ? own : call->settings->image;
    /* Libraries that are kept lie over the image. */
    bool needed =
        llm_settings.keep_images ||
        (llm_settings.keep_libraries && json_array_size(json_object_get(call->args, "libraries")));
    bool borrowed = !needed && template_is_missing(store, call->settings, image);
    int result = execute(call, language, err);
    if (borrowed)
        template_remove(store, call->settings, image);
    return result;
}

static int examine(struct call *call, const struct llm_language *language, json_t *details,
                   struct error *err)
{
    scoped(discard) struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome outcome = { 0 };
    scoped_strings libraries = { 0 };
    scoped_free char *version = NULL;
    if (llm_prepare(call, language, &libraries, &sandbox, &outcome, err) < 0)
        return error_result(err);
    int found = language_probe(language_find(language->name, err), &sandbox, &version, err);
    if (found < 0)
        return found;
    json_put(details, "version",
             json_text(found ? version : "not installed in the sandbox's image"));
    if (!found || !language->probe)
        return 0;
    if (run(&sandbox, language, bytes_of(language->probe), PROBE_TIMEOUT_MS, &outcome, err) < 0)
        return error_result(err);
    strings_split(&libraries, buffer_text(&outcome.streams[STREAM_OUT].text), "\n");
    json_put(details, "preinstalled_libraries", json_names(&libraries));
    return 0;
}

int llm_language_details(struct call *call, struct error *err)
{
    const struct llm_language *language = llm_find_language(arg_text(call->args, "language"), err);
    if (!language)
        return error_result(err);
    json_t *details = llm_describe_language(language);
    json_put(call->result, "text", details);
    /* The other server answers this with no engine, so a sandbox that fails is not an error. */
    if (!llm_settings.bad.code && examine(call, language, details, err) < 0)
        json_put(details, "version", json_format("unknown: %s", err->text));
    return 0;
}
