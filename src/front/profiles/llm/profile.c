#include "front/profiles/profile.h"

#include "front/profiles/llm/llm.h"
#include "front/profiles/reply.h"
#include "sandbox/code/install.h"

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
    .bad_settings = &llm_settings.bad,
    .translate = llm_translate,
    .complete = llm_complete,
};
