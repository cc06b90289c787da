#include <strings.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/utf8.h"
#include "front/profiles/command.h"
#include "front/profiles/llm/libraries.h"
#include "front/profiles/llm/llm.h"
#include "front/profiles/profile.h"
#include "link/artifact.h"
#include "link/restrict.h"
#include "policy/host.h"
#include "sandbox/code/run.h"
#include "sandbox/files.h"
#include "sandbox/one_off.h"

#define IMAGE(tag) "ghcr.io/vndee/sandbox-" tag "-bullseye"
/* Of the 10 MiB that clients take in a message. */
#define PLOTS_ROOM (6 * MIB + 512 * KIB)
/* What the plots leave, less the escapes' second escapes. */
#define OUTPUT_ROOM (2 * MIB + 512 * KIB)
#define PROBE_TIMEOUT_MS MINUTE_MS

/* clang-format off */
const struct llm_language llm_languages[] = {
    { "python", "pip", IMAGE("python-311"),
      "from importlib.util import find_spec\n"
      "modules = {'pillow': 'PIL', 'scikit-learn': 'sklearn', 'scikit-image': 'skimage'}\n"
      "for name in 'numpy pandas matplotlib pillow seaborn scikit-learn scipy scikit-image plotly'.split():\n"
      "    if find_spec(modules.get(name, name)): print(name)\n",
      { "Data analysis and plots", "General scripting" }, true,
      { "Average", "Prints the mean of a list.",
        "import statistics\nprint(statistics.mean([1, 2, 6]))\n" } },
    { "java", "Maven", IMAGE("java-11"), NULL, { "Algorithms", "Trying out JVM libraries" }, false,
      { "Sum", "Adds up a range.",
        "public class Main {\n    public static void main(String[] args) {\n"
        "        System.out.println(java.util.stream.IntStream.range(0, 3).sum());\n    }\n}\n" } },
    { "javascript", "npm", IMAGE("node-22"), NULL, { "Reshaping JSON", "Trying out npm packages" }, false,
      { "Sum", "Adds up a list.", "console.log([1, 2].reduce((a, b) => a + b));\n" } },
    { "cpp", "System packages", IMAGE("cpp-11"),
      "#include <iostream>\nint main() { std::cout << \"STL\\n\"; }\n",
      { "Algorithms", "Heavy computation" }, false,
      { "Greatest common divisor", "Uses the standard library.",
        "#include <iostream>\n#include <numeric>\nint main() { std::cout << std::gcd(6, 9) << '\\n'; }\n" } },
    { "go", "go mod", IMAGE("go-123"), NULL, { "Concurrent programs", "Trying out Go modules" }, false,
      { "Channel", "Receives a value from a goroutine.",
        "package main\n\nimport \"fmt\"\n\nfunc main() {\n\tc := make(chan int)\n"
        "\tgo func() { c <- 3 }()\n\tfmt.Println(<-c)\n}\n" } },
    { "ruby", "gem", IMAGE("ruby-302"), NULL, { "Text processing", "General scripting" }, false,
      { "Words", "Counts words.", "puts 'one two three'.split.size\n" } },
    { "r", "CRAN", IMAGE("r-451"), "writeLines(sort(unique(.packages(all.available = TRUE))))\n",
      { "Statistics", "Plots" }, true,
      { "Median", "Prints the median of a vector.", "cat(median(c(1, 3, 9)), '\\n', sep = '')\n" } },
    { 0 },
};
/* clang-format on */

/* In any letter case. NULL on failure. */
static const struct llm_language *llm_find_language(const char *name, struct error *err)
{
    for (const struct llm_language *language = llm_languages; language->name; language++)
        if (strcasecmp(language->name, name) == 0)
            return language;
    error_set(err, EINVAL, "Unsupported language: %.40s; use one of", name);
    for (const struct llm_language *language = llm_languages; language->name; language++)
        error_append(err, "%s %s", language == llm_languages ? "" : ",", language->name);
    return NULL;
}

json_t *llm_describe_language(const struct llm_language *language)
{
    return json_pack("{s:s, s:s, s:[], s:[s, s], s:b, s:[{s:s, s:s, s:s}]}", "version",
                     "that of the sandbox's image", "package_manager", language->package_manager,
                     "preinstalled_libraries", "use_cases", language->use_cases[0],
                     language->use_cases[1], "visualization_support", language->plots, "examples",
                     "title", language->example.title, "description", language->example.description,
                     "code", language->example.code);
}

const char *llm_image(const struct call *call, const struct llm_language *language)
{
    if (backend_pulls_images(call->settings) && !settings_source(call->settings, "image"))
        return language->image;
    return images_first_present(call, (const char *const[]){ "languages", NULL });
}

static int read_whole(struct sandbox *sandbox, const char *path, size_t max_bytes,
                      struct buffer *data)
{
    for (bool more = true; more;) {
        scoped(file_part_fini) struct file_part part = { 0 };
        if (files_read(sandbox, path, data->length, FILE_READ_MAX, &part, &(struct error){ 0 }) <
                0 ||
            MAX(part.size, data->length + part.data.length) > max_bytes)
            return -1;
        buffer_append(data, part.data.data, part.data.length);
        more = part.truncated && part.data.length;
    }
    return 0;
}

/* Only what models can see goes as an image. NULL for a file that is broken. */
static json_t *make_block(const char *path, const char *type, struct buffer *data)
{
    scoped_buffer encoded = { 0 };
    bool text = text_equal(type, "text/html") || text_equal(type, "image/svg+xml");
    if (!data->length || (text_equal(type, "image/png") && !plots_is_whole_png(data)))
        return NULL;
    if (text)
        utf8_append_repaired(&encoded, data->data, data->length);
    else
        base64_encode(&encoded, data->data, data->length);
    json_t *body = json_stringn_nocheck(encoded.data, encoded.length);
    if (!text && text_starts(type, "image/"))
        return json_pack("{s:s, s:o, s:s}", "type", "image", "data", body, "mimeType", type);
    return json_pack("{s:s, s:{s:o, s:s, s:o}}", "type", "resource", "resource", "uri",
                     json_format("sandbox://plots/plot%s", strrchr(path, '.')), "mimeType", type,
                     text ? "text" : "blob", body);
}

static bool add_plot(struct sandbox *sandbox, const char *path, json_t *blocks, size_t *room)
{
    scoped_buffer data = { 0 };
    const char *type = artifact_mime_type(path);
    if (text_equal(type, ARTIFACT_UNKNOWN) || read_whole(sandbox, path, *room, &data) < 0)
        return false;
    scoped_json *block = make_block(path, type, &data);
    if (!block)
        return false;
    /* Images are repeated in the structured result. */
    size_t cost =
        json_dumpb(block, NULL, 0, JSON_COMPACT) * (json_object_get(block, "data") ? 2 : 1);
    if (cost > *room)
        return false;
    *room -= cost;
    json_array_append(blocks, block);
    return true;
}

/* Adds the blocks of every plot that fits, and returns how many did not. */
static size_t llm_fetch_plots(struct sandbox *sandbox, const struct outcome *outcome,
                              json_t *blocks)
{
    size_t room = PLOTS_ROOM, left_out = 0;
    for (size_t i = 0; i < outcome->plots.count; i++)
        left_out += !add_plot(sandbox, outcome->plots.items[i], blocks, &room);
    for (size_t i = 0; i < outcome->artifacts.count; i++) {
        const char *path = outcome->artifacts.items[i];
        /* A figure that the code saved itself was captured too. */
        bool repeat = outcome->plots.count && path_beneath(path, WORKSPACE) &&
                      !text_equal(artifact_mime_type(path), "text/html");
        left_out += !repeat && !add_plot(sandbox, path, blocks, &room);
    }
    return left_out;
}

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
