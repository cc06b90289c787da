#include "sandbox/code/run.h"

#include <ctype.h>

#include "base/clock.h"
#include "sandbox/code/scripts.h"
#include "sandbox/files.h"
#include "storage/image/image.h"

#define PROBE_TIMEOUT_MS (20 * SECOND_MS)

static const struct registry pip = { "pip", "pandas or requests>=2.31",
                                     "pypi.org files.pythonhosted.org",
                                     "PIP_INDEX_URL PIP_EXTRA_INDEX_URL", "._-[],<>=!~*+ " };
static const struct registry npm = { "npm", "lodash or @scope/name@2", "registry.npmjs.org",
                                     "NPM_CONFIG_REGISTRY npm_config_registry", "._-@/^~<>=*+" };
static const struct registry maven = { "maven",
                                       "com.google.code.gson:gson:2.11.0",
                                       "repo.maven.apache.org",
                                       "CUBBY_MAVEN_URL",
                                       "._-:+",
                                       script_mavenfetch_java };
static const struct registry apt = {
    "apt", "libfmt-dev",
    "deb.debian.org security.debian.org archive.ubuntu.com security.ubuntu.com ports.ubuntu.com",
    "CUBBY_APT_SOURCE", ".-+:=~"
};
/* The proxy keeps large modules on storage.googleapis.com. */
static const struct registry go = { "go", "github.com/google/uuid@v1.6.0",
                                    "proxy.golang.org sum.golang.org storage.googleapis.com",
                                    "GOPROXY", "._-/@~+" };
static const struct registry gem = { "gem", "rake or rake:13.2.1",
                                     "rubygems.org index.rubygems.org", "CUBBY_GEM_URL",
                                     "._-:~<>=" };
static const struct registry cran = { "cran", "jsonlite", "cloud.r-project.org", "CUBBY_CRAN_URL",
                                      "." };

static const struct part python_parts[] = {
    { "display", script_display_py },
    { "installs", script_installs_py },
    { "live", script_live_py },
    { "magics", script_magics_py },
    { "plots", script_plots_py },
    { "pools", script_pools_py },
    { "report", script_report_py },
    { "notebook", script_notebook_py },
    { 0 },
};
static const struct part node_parts[] = {
    { "live", script_live_js },
    { "modules", script_modules_js },
    { "names", script_names_js },
    { "transform", script_transform_js },
    { "notebook", script_notebook_js },
    { "typescript", script_typescript_js },
    { 0 },
};

/* The runner's own copy of the built-in names is safe from the code. */
static const char python_bootstrap[] =
    "import os; exec(compile(os.environ.pop('CUBBY_RUNNER'), '<cubby>', 'exec'), "
    "{'__builtins__': dict(vars(__builtins__))})";
static const char node_options[] = "--expose-internals -e"; /* For its parser. */
static const char typescript_probe[] = "console.log(process.versions.node as string)";

const struct language languages[] = {
    { "python", "py python3 py3", "python3", "--version", "python3 python3-pip", "-c",
      python_bootstrap, script_runner_py, python_parts, &pip },
    { "javascript", "js node nodejs node.js", "node", "--version", "nodejs npm", node_options,
      "eval(process.env.CUBBY_RUNNER)", script_runner_js, node_parts, &npm },
    { "java", "", "javac", "-version", "default-jdk-headless", .registry = &maven },
    { "cpp", "c++ cxx cc", "c++", "--version", "g++", .registry = &apt },
    { "go", "golang", "go", "version", "golang-go", .registry = &go },
    { "ruby", "rb", "ruby", "--version", "ruby", .registry = &gem },
    { "r", "rscript rlang", "Rscript", "--version", "r-base-core", .runner = script_runner_r,
      .registry = &cran },
    { "c", "", "cc", "--version", "gcc libc6-dev", .registry = &apt },
    { "bash", "sh shell", "bash", "--version", "bash" },
    { "typescript", "ts", "node", NULL, "nodejs npm node-typescript", node_options,
      "process.env.CUBBY_TYPESCRIPT = 1; eval(process.env.CUBBY_RUNNER)", script_runner_js,
      node_parts, &npm, typescript_probe },
    { "rust", "rs", "rustc", "--version", "rustc" },
    { 0 },
};

const struct language *language_find(const char *name, struct error *err)
{
    scoped_strings known = { 0 };
    for (const struct language *language = languages; language->name; language++) {
        scoped_strings spellings = { 0 };
        strings_add(&spellings, language->name);
        strings_split(&spellings, language->aliases, " ");
        for (size_t i = 0; i < spellings.count; i++)
            if (strcasecmp(name, spellings.items[i]) == 0)
                return language;
        strings_add(&known, language->name);
    }
    scoped_free char *list = strings_join(&known, ", ");
    error_set(err, EINVAL, "language is '%.40s'; use one of %s. For any other, use sandbox_run",
              name, list);
    return NULL;
}

int language_explain_missing(const struct language *language, const struct sandbox *sandbox,
                             struct error *err)
{
    if (err->code != ENOPKG)
        return error_result(err);
    const char *image = sandbox->record.image;
    if (text_equal(image, IMAGE_HOST))
        return fail(err, ENOTSUP,
                    "the host image has no %s, so it cannot run %s. On Debian or Ubuntu, run `sudo "
                    "apt-get install %s -y` in a sandbox with network web. Otherwise use another "
                    "image from sandbox_images",
                    language->program, language->name, language->debian_packages);
    return fail(err, ENOTSUP,
                "image '%.200s' has no %s, so it cannot run %s. In a sandbox with network web, run "
                "`apt-get update && apt-get install -y %s` (or the image's equivalent), or use "
                "another image from sandbox_images",
                image, language->program, language->name, language->debian_packages);
}

/* The first number with a dot in it, as in "go version go1.22.1 linux/amd64". */
static char *find_version(const char *text)
{
    for (const char *at = text; *at; at++) {
        size_t digits = strspn(at, "0123456789");
        if (digits && at[digits] == '.' && isdigit((unsigned char)at[digits + 1]))
            return xstrndup(at, MIN(strspn(at, "0123456789."), 32));
    }
    return NULL;
}

/* A live interpreter has its variables from its first call, so a cell's go on a line before it. */
static void write_cell(const struct code_request *request, struct buffer *cell)
{
    scoped_json *env = json_array();
    for (size_t i = 0; request->env && i < request->env->count; i++)
        json_array_append_new(env, json_text(request->env->items[i]));
    scoped_free char *line = json_dumps(env, JSON_COMPACT);
    buffer_printf(cell, "%s\n", line);
    buffer_append(cell, request->code.data, request->code.size);
}

static int start_code(struct sandbox *sandbox, const struct code_request *request,
                      const struct output_view *view, struct outcome *outcome, struct error *err)
{
    const struct language *language = request->language;
    scoped_strings args = { 0 }, env = { 0 };
    scoped_free char *interpreter =
        xformat("%s %s", language->name, request->interpreter ? request->interpreter : "");
    struct job_request job = { .args = &args,
                               .id = request->job_id,
                               .interpreter = interpreter,
                               .env = &env,
                               .directory = request->notebook,
                               .input = request->code,
                               .timeout_ms = request->timeout_ms,
                               .requires = language->program,
                               .find_outputs = request->find_outputs,
                               .code_mode = CODE_ON_STDIN };
    scoped_buffer cell = { 0 };
    if (request->notebook && language->bootstrap) {
        strings_adopt(&env, xformat("CUBBY_NOTEBOOK=%s", request->notebook));
        write_cell(request, &cell);
        job.input = buffer_bytes(&cell);
    } else if (request->env) {
        strings_extend(&env, request->env);
    }
    if (language->runner)
        strings_adopt(&env, xformat("CUBBY_RUNNER=%s", language->runner));
    for (const struct part *part = language->parts; part && part->name; part++)
        strings_adopt(&env, xformat("CUBBY_PART_%s=%s", part->name, part->text));
    if (language->bootstrap) {
        /* Node's test runner reports once in a process, as that ends. */
        bool alone =
            language->runner == script_runner_js && !request->notebook &&
            memmem(request->code.data, request->code.size, "node:test", strlen("node:test"));
        job.code_mode = request->live && !alone ? CODE_LIVE : CODE_ONCE;
        strings_add(&args, language->program);
        strings_split(&args, language->bootstrap_options, " ");
        strings_add(&args, language->bootstrap);
    } else {
        code_script_job(script_run_sh, language->name, &args, &env);
    }
    return jobs_run(sandbox, &job, view, outcome, err);
}

int language_probe(const struct language *language, struct sandbox *sandbox, char **version,
                   struct error *err)
{
    scoped_strings args = { 0 };
    scoped_outcome outcome = { 0 };
    words_add(&args, WORDS(language->program, language->version_option));
    const struct job_request request = { .args = &args,
                                         .requires = language->program,
                                         .timeout_ms = PROBE_TIMEOUT_MS };
    const struct output_view view = { .wait_ms = 2 * PROBE_TIMEOUT_MS, .max_bytes = 4 * KIB };
    const struct code_request probe = { language, bytes_of(language->probe ? language->probe : ""),
                                        .timeout_ms = PROBE_TIMEOUT_MS };
    if ((language->probe ? start_code(sandbox, &probe, &view, &outcome, err)
                         : jobs_run(sandbox, &request, &view, &outcome, err)) < 0)
        return err->code == ENOPKG ? 0 : error_result(err);
    if (outcome.status != JOB_EXITED || outcome.exit_code)
        return 0;
    *version = find_version(buffer_text(&outcome.streams[STREAM_OUT].text));
    if (!*version)
        *version = find_version(buffer_text(&outcome.streams[STREAM_ERR].text));
    return 1;
}

int code_run(struct sandbox *sandbox, const struct code_request *request,
             const struct output_view *view, struct outcome *outcome, struct error *err)
{
    return start_code(sandbox, request, view, outcome, err) < 0
               ? language_explain_missing(request->language, sandbox, err)
               : 0;
}

int code_abandon_job(const struct sandbox *sandbox, const char *job_id, struct error *err)
{
    struct caller patient = *sandbox->caller;
    struct sandbox borrowed = *sandbox;
    scoped_outcome outcome = { 0 };
    patient.cancel_fd = -1;
    borrowed.caller = &patient;
    return jobs_stop(&borrowed, job_id, &(struct output_view){ 0 }, &outcome, err);
}

/* In a variable, the script stays out of `ps`, and out of the way of `pkill -f`. */
void code_script_job(const char *script, const char *action, struct strings *args,
                     struct strings *env)
{
    strings_adopt(env, xformat("CUBBY_SCRIPT=%s", script));
    strings_add(args, "sh");
    strings_add(args, "-c");
    strings_add(args, "eval \"unset CUBBY_SCRIPT; $CUBBY_SCRIPT\"");
    strings_add(args, "cubby");
    strings_add(args, action);
}

bool plots_is_whole_png(const struct buffer *data)
{
    return data->length > 32 && memcmp(data->data, "\x89PNG\r\n\x1a\n", 8) == 0 &&
           memcmp(data->data + data->length - 8, "IEND", 4) == 0;
}

void plots_fetch(struct sandbox *sandbox, const struct strings *paths,
                 void (*show)(void *user, struct bytes png), void *user, struct strings *notes)
{
    size_t shown = 0, room = PLOTS_BYTES_MAX;
    for (size_t i = 0; i < paths->count && shown < PLOTS_MAX && room; i++) {
        scoped(file_part_fini) struct file_part part = { 0 };
        struct error ignored;
        if (files_read(sandbox, paths->items[i], 0, room, &part, &ignored) < 0 || part.truncated ||
            part.data.length > room || !plots_is_whole_png(&part.data))
            continue;
        show(user, (struct bytes){ part.data.data, part.data.length });
        room -= part.data.length;
        shown++;
    }
    if (shown < paths->count)
        strings_adopt(notes,
                      xformat("%zu of %zu plots are not shown: a result holds at most %d whole "
                              "PNGs and %ju KiB. Read the others with sandbox_read_file, at their "
                              "paths in artifacts.",
                              paths->count - shown, paths->count, PLOTS_MAX,
                              (uintmax_t)(PLOTS_BYTES_MAX / KIB)));
}
