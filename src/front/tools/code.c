/* Tools that run code, and say what it can run in. */
#include "base/clock.h"
#include "front/tools/run.h"
#include "front/tools/slow_start.h"
#include "sandbox/code/install.h"
#include "sandbox/code/run.h"
#include "storage/image/image.h"
#include "storage/image/reference.h"

static char *interpreter_queue(const json_t *args, const struct caller *caller)
{
    (void)caller;
    const char *id = arg_text(args, "sandbox_id");
    const struct language *language =
        language_find(arg_text(args, "language"), &(struct error){ 0 });
    return id && language && language->bootstrap ? xformat("%s %s", language->name, id) : NULL;
}

/* 1 if the code may now run. 0 if `outcome` is the install's, to be reported in its place. */
static int install(struct call *call, struct sandbox *sandbox, const struct language *language,
                   const struct strings *libraries, struct output_view *view,
                   struct outcome *outcome, struct error *err)
{
    uint64_t began_ms = clock_now_ms();
    json_put_number(call->audit, "libraries", libraries->count);
    /* With nobody waiting, the code must still run afterwards. */
    const struct output_view patient = { .wait_ms = DAY_MS, .max_bytes = 4 * KIB };
    if (install_run(sandbox, language, libraries, view->max_bytes ? view : &patient, outcome, err) <
        0)
        return error_result(err);
    if (outcome->status == JOB_EXITED && !outcome->exit_code) {
        run_shorten_wait(view, began_ms);
        outcome_fini(outcome);
        return 1;
    }
    json_put(call->result, "phase", json_string("install"));
    strings_add(&outcome->notes,
                outcome->status == JOB_RUNNING
                    ? "This job is the install, and the code has not run. When it has ended, call "
                      "sandbox_run_code again with this sandbox_id and without libraries."
                    : "The install failed, so the code did not run. This output is the install's.");
    return 0;
}

static int handle_code(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome outcome = { 0 };
    scoped_strings libraries = { 0 };
    struct output_view view = run_view(call);
    struct code_request request = { .language =
                                        language_find(arg_text(call->args, "language"), err),
                                    .code = arg_bytes(call->args, "code"),
                                    .live = arg_text(call->args, "sandbox_id") != NULL };
    arg_texts(call->args, "libraries", &libraries);

    if (!request.language || install_check(request.language, &libraries, err) < 0 ||
        run_timeout(call, &request.timeout_ms, err) < 0 || run_open(call, &sandbox, &view, err) < 0)
        return error_result(err);
    json_put(call->audit, "language", json_string(request.language->name));
    request.find_outputs = true;
    request.job_id = slow_start_job_id(call);
    int result = libraries.count
                     ? install(call, &sandbox, request.language, &libraries, &view, &outcome, err)
                     : 1;
    if (result > 0)
        result = code_run(&sandbox, &request, &view, &outcome, err);
    bool keep = result == 0 && run_report(call, &sandbox, &view, &outcome);
    if (!json_object_get(call->result, "artifacts"))
        json_put(call->result, "artifacts", json_array());
    run_close(call, &sandbox, keep);
    return result;
}

static int run_code(struct call *call, struct error *err)
{
    return slow_start_handle(call, handle_code, err);
}

/* The spelling that image_list() would give. The caller frees it. */
static char *stored_name(const char *image)
{
    scoped_reference reference = { 0 };
    struct error ignored;
    if (text_equal(image, IMAGE_HOST) || reference_parse(&reference, image, &ignored) < 0)
        return xstrdup(image);
    return take(reference.name);
}

/* Returns the default's name. An engine has no host image, and names its stand-in first. */
static char *gather_images(struct call *call, struct strings *names, struct error *err)
{
    const struct settings *settings = call->settings;
    const struct store *store = context_store(call->caller->context, err);
    const struct backend *backend = store ? backend_find(settings->backend, err) : NULL;
    if (!backend || (backend->images ? backend->images(settings, names, err)
                                     : image_list(store, names, err)) < 0)
        return NULL;
    bool stands_in = backend->images && names->count && text_equal(settings->image, IMAGE_HOST);
    const char *usual = stands_in ? names->items[0] : settings->image;
    return strings_contain(names, usual) ? xstrdup(usual) : stored_name(usual);
}

/* Lists the images, and fails if `wanted` is not one of them, so as not to pull it. */
static int report_images(struct call *call, const char *wanted, struct error *err)
{
    scoped_free char *name = wanted ? stored_name(wanted) : NULL;
    scoped_strings names = { 0 };
    scoped_free char *usual = gather_images(call, &names, err);
    if (!usual)
        return error_result(err);
    if (!strings_contain(&names, usual))
        strings_add(&names, usual); /* It is pulled on first use. */
    if (name && !strings_contain(&names, name) && !strings_contain(&names, wanted))
        return fail(err, ENOENT, "there is no image '%.200s'; omit image to list them", wanted);
    json_t *list = json_array();
    for (size_t i = 0; i < names.count; i++)
        json_array_append_new(list, json_pack("{s:o, s:b}", "name", json_text(names.items[i]),
                                              "default", text_equal(names.items[i], usual)));
    json_put(call->result, "images", list);
    return 0;
}

static int report_languages(struct call *call, struct sandbox *sandbox, struct error *err)
{
    json_t *list = json_array();
    json_put(call->result, "image", json_text(sandbox->record.image));
    json_put(call->result, "languages", list);
    for (const struct language *language = languages; language->name; language++) {
        scoped_free char *version = NULL;
        int found = language_probe(language, sandbox, &version, err);
        if (found < 0)
            return found;
        json_array_append_new(list, json_pack("{s:s, s:b, s:s?}", "name", language->name,
                                              "available", found, "version", version));
    }
    return 0;
}

static int list_images(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    const struct sandbox_options options = { .one_off = true,
                                             .without_project = true,
                                             .image = arg_text(call->args, "image") };
    bool named = arg_text(call->args, "sandbox_id") != NULL;
    if (named && options.image)
        return fail(err, EINVAL, "give at most one of sandbox_id and image");
    if (report_images(call, options.image, err) < 0 ||
        (named ? call_open_sandbox(call, &sandbox, err)
               : sandbox_create(call->caller, &options, &sandbox, err)) < 0)
        return error_result(err);
    int result = report_languages(call, &sandbox, err);
    run_close(call, &sandbox, false);
    return result;
}

/* clang-format off */
const struct tool tools_code[] = {
    { "sandbox_run_code", "Run code",
      "Run a script or a notebook cell. In a named sandbox, Python, JavaScript and TypeScript keep "
      "their variables between calls. They allow top-level await and return the last expression "
      "as value. Plots come back as pictures.",
      "An outcome with `value` and `artifacts[{path, mime_type}]`, then an image block for each "
      "plot. With `phase` set to `install`, the outcome is the install's and the code did not run",
      (const struct param[]){
          PARAM_OPTIONAL_SANDBOX_ID,
          { "code", PARAM_DATA, "The source text.", .required = true, .max = CODE_MAX,
            .audited = true },
          { "language", PARAM_TEXT, "python, javascript, typescript, java, cpp, go, rust, ruby, r, "
            "c or bash.",
            .max = 100, .initial = "\"python\"" },
          { "libraries", PARAM_TEXTS, "Installed first, with no need for network: names for pip, "
            "npm, go get, gem or CRAN, Maven's group:artifact:version, or apt packages for C and "
            "C++.", .max = LIBRARIES_MAX },
          PARAMS_OF_A_RUN,
          { 0 } },
      .destructive = true, .open_world = true, .queue = interpreter_queue,
      .handle = run_code },

    { "sandbox_images", "List images and languages",
      "List the images that a sandbox can be made from, and which languages one of them has.",
      "`images[{name, default}]`, and for the `image` that was examined, "
      "`languages[{name, available, version}]`",
      (const struct param[]){
          { "image", PARAM_TEXT, "The image to examine, if not the default.", .max = 500 },
          { "sandbox_id", PARAM_TEXT, "Instead of image: a sandbox to examine.", .max = 200 },
          { 0 } },
      .read_only = true, .idempotent = true, .handle = list_images },
    { 0 },
};
/* clang-format on */
