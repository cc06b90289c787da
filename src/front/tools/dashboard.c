/* The dashboard's resource, the tool that opens it, and the one that it polls. */
#include "front/tools/dashboard.h"

#include <stdio.h>

#include "base/clock.h"
#include "front/dashboard/page.h"
#include "front/tools/run.h"
#include "policy/registries.h"
#include "sandbox/desktop/desktop.h"
#include "sandbox/status.h"
#include "storage/image/image.h"

#define DASHBOARD_URI "ui://cubby/dashboard"
#define OUTPUT_WAIT_MS 200
#define OUTPUT_PAGE_BYTES (128 * KIB)
#define LOG_EVERY_MS MINUTE_MS

static int read_page(const struct settings *settings, struct buffer *text, struct error *err)
{
    (void)settings, (void)err;
    page_write(PAGE_APP, text);
    return 0;
}

int dashboard_read_for_computers(const struct settings *settings, struct buffer *text,
                                 struct error *err)
{
    (void)settings, (void)err;
    page_write(PAGE_COMPUTERS, text);
    return 0;
}

const struct resource resource_dashboard = {
    DASHBOARD_URI,
    "dashboard",
    "A live view of the sandboxes, for a person.",
    APP_MIME_TYPE,
    .meta = "{\"ui\":{\"csp\":{},\"prefersBorder\":true}}",
    .read = read_page,
};

static int open_dashboard(struct call *call, struct error *err)
{
    call->unbounded = true;
    return toolset_find(&toolset_cubby, "sandbox_list")->handle(call, err);
}

/* What the page needs in order to offer only what this server allows. */
static json_t *describe_server(const struct call *call)
{
    const struct settings *settings = call->settings;
    struct error ignored;
    const struct store *store = context_store(call->caller->context, &ignored);
    scoped_strings images = { 0 };
    if (store)
        image_list(store, &images, &ignored);
    scoped_strings hosts = { 0 };
    registries_abbreviate(&settings->allow_hosts, &hosts);
    return json_pack(
        "{s:o, s:[I, I], s:o*, s:b, s:s, s:s, s:o, s:o, s:o, s:b, s:b}", "hosts",
        json_names(&hosts), "memory_mb", (json_int_t)(MEMORY_MIN / MIB),
        (json_int_t)(settings->max_memory / MIB), "state_dir",
        store && settings_source(settings, "state-dir") ? json_name(store->path) : NULL, "operator",
        !call->caller->context->from_tool, "network", network_mode_names[settings->network],
        "max_network", network_mode_names[settings->max_network], "image",
        json_text(settings->image), "images", json_names(&images), "projects",
        json_names(&settings->projects), "view", settings->desktop.gui >= GUI_VIEW, "control",
        settings->desktop.gui == GUI_CONTROL);
}

static int watch_sandboxes(struct call *call, struct error *err)
{
    json_put(call->result, "server", describe_server(call));
    return status_survey(call->caller, arg_text(call->args, "sandbox_id"), call->result, err);
}

static int watch_job(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_outcome outcome = { 0 };
    struct output_view view = run_view(call);
    view.looks = false;
    view.wait_ms = OUTPUT_WAIT_MS;
    view.max_bytes = OUTPUT_PAGE_BYTES;
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        jobs_check(&sandbox, arg_text(call->args, "job_id"), &view, &outcome, err) < 0)
        return error_result(err);
    run_report(call, &sandbox, &view, &outcome);
    json_put_number(call->result, "stdout_bytes", outcome.streams[STREAM_OUT].total);
    json_put_number(call->result, "stderr_bytes", outcome.streams[STREAM_ERR].total);
    return 0;
}

static int watch_screen(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_picture picture = { 0 };
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        desktop_screenshot(&sandbox, false, &picture, err) < 0)
        return error_result(err);
    json_put_number(call->result, "width", picture.width);
    json_put_number(call->result, "height", picture.height);
    call_add_image(call, "image/png", picture.png.data, picture.png.length);
    return 0;
}

/* Polls would soon rotate everything else out of the audit log, so each subject is logged once a
 * minute. One that has been crowded out of this memory is only logged sooner. */
bool dashboard_logged_lately(const char *subject)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct {
        char subject[400];
        uint64_t until_ms;
    } recent[32];
    static size_t count;
    bool found = false;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < COUNT_OF(recent) && !found; i++)
        found = clock_now_ms() < recent[i].until_ms && text_equal(recent[i].subject, subject);
    if (!found) {
        size_t slot = count++ % COUNT_OF(recent);
        snprintf(recent[slot].subject, sizeof recent[slot].subject, "%s", subject);
        recent[slot].until_ms = clock_now_ms() + LOG_EVERY_MS;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static int watch(struct call *call, struct error *err)
{
    const char *id = arg_text(call->args, "sandbox_id"), *job = arg_text(call->args, "job_id");
    bool screen = arg_flag(call->args, "screen");
    if ((job && screen) || ((job || screen) && !id))
        return fail(err, EINVAL, "job_id and screen each need sandbox_id, and exclude each other");
    call->unbounded = true;
    struct caller watcher = *call->caller;
    struct call passive = *call;
    watcher.watching = true;
    passive.caller = &watcher;
    if ((job ? watch_job : screen ? watch_screen : watch_sandboxes)(&passive, err) < 0)
        return error_result(err);
    scoped_free char *subject = xformat("%s %s %d %s", id ? id : "", job ? job : "", screen,
                                        watcher.tenant ? watcher.tenant : "");
    json_put(call->audit, "screen", screen ? json_true() : NULL);
    call->unlogged = dashboard_logged_lately(subject);
    return 0;
}

/* clang-format off */
const struct tool tools_dashboard[] = {
    { "sandbox_dashboard", "Open the dashboard",
      "Show the user a live dashboard of the sandboxes, if this client displays MCP Apps.",
      "As `sandbox_list`",
      (const struct param[]){ { 0 } },
      .read_only = true, .idempotent = true, .handle = open_dashboard,
      .meta = "{\"ui\":{\"resourceUri\":\"" DASHBOARD_URI "\"},"
              "\"ui/resourceUri\":\"" DASHBOARD_URI "\"}" },

    { "sandbox_watch", "Watch sandboxes",
      "For the dashboard: usage, jobs and hosts. It starts nothing.",
      "As `sandbox_list`, with `usage`, and `jobs[]` and `hosts[]` for `sandbox_id`; or an outcome; "
      "or an image block. See [dashboard.md](dashboard.md)",
      (const struct param[]){
          { "sandbox_id", PARAM_TEXT, "Which to detail.", .max = 200 },
          { "job_id", PARAM_TEXT, "Get its output.", .max = JOB_ID_MAX },
          { "stdout_offset", PARAM_INTEGER, .help = "From this byte." },
          { "stderr_offset", PARAM_INTEGER, .help = "From this byte." },
          { "screen", PARAM_FLAG, .help = "Get the screen." },
          { 0 } },
      .read_only = true, .idempotent = true, .handle = watch,
      .meta = "{\"ui\":{\"visibility\":[\"app\"]}}" },
    { 0 },
};
/* clang-format on */
