#include <strings.h>

#include "base/program.h"
#include "front/profiles/command.h"
#include "front/profiles/llm/llm.h"
#include "front/profiles/profile.h"
#include "link/protocol.h"
#include "link/restrict.h"
#include "sandbox/code/install.h"

#define MICROMAMBA_IMAGE "mambaorg/micromamba:latest"
#define WRITABLE WORKSPACE ":/tmp:/var/tmp:/root:/dev"

struct llm_settings llm_settings = { .keep_libraries = true, .keep_images = true };

static int translate_backend(struct settings *settings, struct error *err)
{
    static const char *const backends[] = { "docker", "podman", "kubernetes", NULL };
    const char *backend = variable_text("BACKEND");
    if (backend && text_equal(backend, "micromamba")) {
        if (!settings_source(settings, "image") &&
            variable_assign(settings, "image", MICROMAMBA_IMAGE, "BACKEND", err) < 0)
            return error_result(err);
        backend = "docker";
    }
    if (backend && text_index(backends, backend) < 0)
        return fail(err, EINVAL,
                    "BACKEND is '%.80s'; give docker, podman, kubernetes or micromamba, or unset "
                    "it for cubby's own sandboxes",
                    backend);
    return variable_assign(settings, "backend", backend, "BACKEND", err);
}

static int translate_network(struct settings *settings, struct error *err)
{
    const char *mode = variable_text("SANDBOX_NETWORK_MODE");
    if (!mode || text_equal(mode, "bridge") || text_equal(mode, "default"))
        return 0;
    if (!text_equal(mode, "none"))
        return fail(err, EINVAL,
                    "SANDBOX_NETWORK_MODE is '%.80s', but a sandbox joins no other network. Give "
                    "none, or unset it for web access; for every host and port, also give cubby "
                    "--network nat",
                    mode);
    if (variable_assign(settings, "network", mode, "SANDBOX_NETWORK_MODE", err) < 0)
        return error_result(err);
    return variable_assign(settings, "max-network", mode, "SANDBOX_NETWORK_MODE", err);
}

static int translate_limits(struct settings *settings, struct error *err)
{
    const struct alias aliases[] = {
        { variable_text("SANDBOX_MEM_LIMIT") ? "SANDBOX_MEM_LIMIT" : "SANDBOX_MEMORY", "memory" },
        variable_text("SANDBOX_CPU_COUNT")
            ? (struct alias){ "SANDBOX_CPU_COUNT", "cpus", "", 1, 4096 }
            : (struct alias){ "SANDBOX_CPUS", "cpus" },
        { 0 },
    };
    return variable_apply_aliases(settings, aliases, err);
}

/* These two take anything that is not true for false. */
static void read_loosely(const char *name, bool *out)
{
    if (variable_switch(name, out, &(struct error){ 0 }) < 0)
        *out = false;
}

static int llm_translate(struct settings *settings, struct strings *options, struct error *err)
{
    (void)options;
    read_loosely("COMMIT_CONTAINER", &llm_settings.keep_libraries);
    read_loosely("KEEP_TEMPLATE", &llm_settings.keep_images);
    if (translate_backend(settings, err) < 0 || translate_network(settings, err) < 0)
        return error_result(err);
    return translate_limits(settings, err);
}

static void read_list(const char *name, struct strings *items)
{
    strings_split(items, variable_text(name) ? variable_text(name) : "", ", ");
}

/* Restrictions go among the variables of every job, since an install runs strangers' code too. */
static int restrict_capabilities(struct settings *settings, struct error *err)
{
    scoped_strings names = { 0 };
    uint64_t dropped = 0;
    bool privileged = false;
    if (variable_switch("SANDBOX_PRIVILEGED", &privileged, err) < 0)
        return error_result(err);
    if (privileged)
        return fail(err, EINVAL,
                    "SANDBOX_PRIVILEGED is on, but cubby makes no privileged sandboxes; unset it");
    read_list("SANDBOX_CAP_DROP", &names);
    for (size_t i = 0; i < names.count; i++) {
        uint64_t bits = container_capability_bits(names.items[i]);
        if (!bits)
            return fail(err, EINVAL,
                        "SANDBOX_CAP_DROP has '%.80s'; give ALL or names such as NET_RAW",
                        names.items[i]);
        dropped |= bits;
    }
    /* In full, since the audit log masks whatever matches a variable's value. */
    if (dropped)
        strings_adopt(&settings->env, xformat(RESTRICT_CAPS "=0x%016jx", (uintmax_t)dropped));
    return 0;
}

static int restrict_by_options(struct settings *settings, struct error *err)
{
    static const char *const always[] = { "no-new-privileges", "no-new-privileges:true",
                                          "no-new-privileges=true", NULL };
    scoped_strings options = { 0 };
    read_list("SANDBOX_SECURITY_OPT", &options);
    for (size_t i = 0; i < options.count; i++) {
        if (text_index(always, options.items[i]) >= 0)
            continue;
        if (!backend_is_engine(settings))
            return fail(err, EINVAL,
                        "SANDBOX_SECURITY_OPT has '%.80s', which only a container engine can "
                        "apply; set BACKEND to docker or podman, or remove it",
                        options.items[i]);
        if (variable_assign(settings, "container-security-opt", options.items[i],
                            "SANDBOX_SECURITY_OPT", err) < 0)
            return error_result(err);
    }
    return 0;
}

static int restrict_writes(struct settings *settings, struct error *err)
{
    bool read_only = false;
    if (variable_switch("SANDBOX_READ_ONLY", &read_only, err) < 0)
        return error_result(err);
    settings->container.read_only |= read_only && backend_is_engine(settings);
    llm_settings.read_only = read_only && !backend_is_engine(settings);
    if (llm_settings.read_only)
        strings_add(&settings->env, RESTRICT_WRITES "=" WRITABLE);
    /* An engine's snapshot of a read-only root holds nothing. */
    llm_settings.keep_libraries &= !settings->container.read_only;
    return 0;
}

static int complete_backend(struct settings *settings, struct error *err)
{
    if (!settings_source(settings, "backend") && variable_text("DOCKER_HOST") &&
        variable_assign(settings, "backend", "docker", "DOCKER_HOST", err) < 0)
        return error_result(err);
    if (backend_pulls_images(settings) && !settings_source(settings, "image"))
        for (const struct llm_language *language = llm_languages; language->name; language++)
            strings_add(&settings->allow_images, language->image);
    if (!text_equal(settings->backend, "kubernetes"))
        return 0;
    const char *name = variable_text("NAMESPACE");
    if (!name && variable_text("BACKEND") && !settings_source(settings, "kube-namespace"))
        name = "default";
    return variable_assign(settings, "kube-namespace", name, "NAMESPACE", err);
}

static int llm_complete(struct settings *settings, struct error *err)
{
    default_network_on(settings);
    default_number(settings, "max-timeout", NO_LIMIT_MS);
    if (variable_text("R_REPO"))
        strings_adopt(&settings->env, xformat("CUBBY_CRAN_URL=%s", variable_text("R_REPO")));
    if (complete_backend(settings, err) < 0 || restrict_capabilities(settings, err) < 0 ||
        restrict_by_options(settings, err) < 0)
        return error_result(err);
    return restrict_writes(settings, err);
}

static void answer_run(const struct tool *tool, struct call *call, const struct error *failure,
                       struct tool_reply *reply)
{
    if (!call->args) {
        reply_exception(reply, tool, failure);
        return;
    }
    if (failure)
        json_put(call->result, "text",
                 json_pack("{s:i, s:o, s:s}", "exit_code", 1, "stderr", json_text(failure->text),
                           "stdout", ""));
    reply->content = json_copy(json_object_get(call->result, "plots"));
    reply_add_json(reply, json_object_get(call->result, "text"), JSON_INDENT(2));
    json_t *repeated = json_array();
    for (size_t i = 0; i < json_array_size(reply->content); i++)
        if (!json_object_get(json_array_get(reply->content, i), "resource"))
            json_array_append(repeated, json_array_get(reply->content, i));
    reply->result = json_pack("{s:o}", "result", repeated);
}

static void answer_question(const struct tool *tool, struct call *call, const struct error *failure,
                            struct tool_reply *reply)
{
    if (!call->args) {
        reply_exception(reply, tool, failure);
        return;
    }
    if (failure)
        json_put(call->result, "text", json_pack("{s:o}", "error", json_text(failure->text)));
    reply_add_json(reply, json_object_get(call->result, "text"), JSON_INDENT(2));
    reply->result = json_incref(json_array_get(reply->content, 0));
}

static const struct dialect running = { answer_run, &llm_settings.bad };
static const struct dialect asking = { answer_question };

static int list_languages(struct call *call, struct error *err)
{
    (void)err;
    json_t *names = json_array();
    for (const struct llm_language *language = llm_languages; language->name; language++)
        json_array_append_new(names, json_string(language->name));
    json_put(call->result, "text", names);
    return 0;
}

static int read_languages(const struct settings *settings, struct buffer *text, struct error *err)
{
    (void)settings, (void)err;
    scoped_json *all = json_object();
    for (const struct llm_language *language = llm_languages; language->name; language++)
        json_put(all, language->name, llm_describe_language(language));
    scoped_free char *json = json_dumps(all, JSON_INDENT(2));
    buffer_append_text(text, json);
    return 0;
}

static char *instructions(const struct settings *settings)
{
    return xformat("execute_code runs each program in a fresh Linux sandbox, with %s. Files do not "
                   "last from one call to the next.",
                   settings->network == NETWORK_NONE ? "no network" : "access to the web");
}

/* clang-format off */
static const struct tool tools[] = {
    { "execute_code", "Execute code",
      "Run a program in a fresh sandbox and get its exit_code, stderr and stdout as JSON. Plots "
      "drawn in Python or R come before that, as pictures.",
      .params = (const struct param[]){
          { "code", PARAM_DATA, "The source text.", .required = true, .max = CODE_MAX,
            .audited = true },
          { "language", PARAM_TEXT, "python, java, javascript, cpp, go, ruby or r.", .max = 100,
            .initial = "\"python\"" },
          { "libraries", PARAM_TEXTS, "Packages to install first, with the language's own package "
            "manager.", .max = LIBRARIES_MAX },
          { "timeout", PARAM_INTEGER, "Seconds that the program may run, not counting the install. "
            "0 is no limit.", .initial = "30" },
          { 0 } },
      .open_world = true, .handle = llm_execute, .dialect = &running },

    { "get_supported_languages", "List languages", "List the languages that execute_code takes.",
      .params = (const struct param[]){ { 0 } },
      .read_only = true, .idempotent = true, .handle = list_languages, .dialect = &asking },

    { "get_language_details", "Describe a language",
      "Get a language's version, package manager and installed libraries, with an example.",
      .params = (const struct param[]){
          { "language", PARAM_DATA, "One from get_supported_languages.", .required = true,
            .max = 100 },
          { 0 } },
      .read_only = true, .idempotent = true, .handle = llm_language_details, .dialect = &asking },
    { 0 },
};
/* clang-format on */

static const struct resource resource = { "sandbox://languages", "language_details",
                                          "The details of every language, as JSON.", "text/plain",
                                          .read = read_languages };

static const struct toolset toolset = {
    .groups = (const struct tool *const[]){ tools, NULL },
    .resources = (const struct resource *const[]){ &resource, NULL },
    .instructions = instructions,
};

const struct profile profile_llm = {
    .name = "llm-sandbox",
    .server_name = "llm-sandbox",
    .toolset = &toolset,
    .variables =
        "BACKEND COMMIT_CONTAINER KEEP_TEMPLATE NAMESPACE SANDBOX_* R_REPO DOCKER_HOST KUBECONFIG",
    .bad_settings = &llm_settings.bad,
    .translate = llm_translate,
    .complete = llm_complete,
};
