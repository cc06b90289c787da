/* sandbox_page, and its actions for the terminal, files and the network. */
#include "front/dashboard/actions.h"

#include <sys/stat.h>

#include "base/base64.h"
#include "front/tools/dashboard.h"
#include "sandbox/asking.h"
#include "sandbox/file_streams.h"
#include "sandbox/files.h"
#include "sandbox/network.h"
#include "sandbox/status.h"
#include "sandbox/terminal.h"

#define TERMINAL_WAIT_MS (3 * SECOND_MS)
#define ENTRIES_PAGE 1000
#define ENTRIES_MAX 1000000

static void put_base64(struct call *call, const struct buffer *bytes)
{
    scoped_buffer text = { 0 };
    base64_encode(&text, bytes->data, bytes->length);
    json_put(call->result, "data", json_string(buffer_text(&text)));
}

static struct terminal_size size_of(const struct call *call)
{
    return (struct terminal_size){ (unsigned short)arg_count(call->args, "rows"),
                                   (unsigned short)arg_count(call->args, "columns") };
}

static int find_terminal(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_free char *id = NULL;
    int result = terminal_find(sandbox, &id, err);
    json_put(call->result, "job_id", json_text(id));
    return result;
}

static int open_terminal(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_free char *id = NULL;
    uint64_t timeout_ms = call->caller->context->from_tool ? call->settings->max_timeout_ms : 0;
    if (terminal_find(sandbox, &id, err) < 0 ||
        (!id && terminal_start(sandbox, size_of(call), timeout_ms, &id, err) < 0))
        return error_result(err);
    json_put(call->audit, "job_id", json_text(id));
    json_put(call->result, "job_id", json_text(id));
    return 0;
}

static int read_terminal(struct call *call, struct sandbox *sandbox, struct error *err)
{
    struct terminal_output output = { 0 };
    int result =
        terminal_read(sandbox, arg_text(call->args, "job_id"), arg_count(call->args, "offset"),
                      arg_flag(call->args, "wait") ? TERMINAL_WAIT_MS : 0, &output, err);
    put_base64(call, &output.bytes);
    buffer_fini(&output.bytes);
    json_put_number(call->result, "next_offset", output.next_offset);
    json_put_number(call->result, "total", output.total);
    json_put(call->result, "ended", json_boolean(output.ended));
    return result;
}

static int write_terminal(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_buffer input = { 0 };
    struct bytes text = arg_bytes(call->args, "data");
    if (!base64_decode(&input, text.data, text.size))
        return fail(err, EINVAL, "the input is not base64");
    return terminal_write(sandbox, arg_text(call->args, "job_id"), buffer_bytes(&input),
                          size_of(call), err);
}

static int close_terminal(struct call *call, struct sandbox *sandbox, struct error *err)
{
    return jobs_kill(sandbox, arg_text(call->args, "job_id"), err);
}

static int describe_job(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_json *jobs = status_jobs(sandbox, arg_text(call->args, "job_id"), err);
    json_put(call->result, "job", json_incref(json_array_get(jobs, 0)));
    return jobs ? 0 : error_result(err);
}

/* The entries from `first` on, in the guest's order. Folders come before the rest. */
struct entries_page {
    json_t *lists[2];
    uint64_t counts[2], first[2];
};

static int add_entry(void *user, const struct file_entry *entry, struct error *err)
{
    struct entries_page *page = user;
    bool is_file = !S_ISDIR(entry->mode);
    if (!entry->path || page->counts[0] + page->counts[1] >= ENTRIES_MAX)
        return fail(err, E2BIG, "the folder has over %d entries; use the terminal", ENTRIES_MAX);
    if (page->counts[is_file]++ >= page->first[is_file] &&
        json_array_size(page->lists[is_file]) < ENTRIES_PAGE) {
        scoped_free char *name = xformat("%.1000s", basename(entry->path));
        json_array_append_new(page->lists[is_file],
                              json_pack("{s:o, s:I, s:b}", "name", json_name(name), "size",
                                        (json_int_t)MIN(entry->size, 1ULL << 52), "link",
                                        entry->target != NULL));
    }
    return 0;
}

static int list_folder(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_free char *path = arg_path(call->args, "path");
    struct entries_page page = { { json_array(), json_array() },
                                 .first = { arg_count(call->args, "folders"),
                                            arg_count(call->args, "files") } };
    json_put(call->result, "folders", page.lists[0]);
    json_put(call->result, "files", page.lists[1]);
    int result = files_describe(sandbox, path, 1, add_entry, &page, err);
    json_put_number(call->result, "total", page.counts[0] + page.counts[1]);
    return result;
}

static int read_file(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_free char *path = arg_path(call->args, "path");
    scoped(file_part_fini) struct file_part part = { 0 };
    if (files_read(sandbox, path, arg_count(call->args, "offset"),
                   arg_count(call->args, "max_bytes"), &part, err) < 0)
        return error_result(err);
    put_base64(call, &part.data);
    json_put_number(call->result, "size", MIN(part.size, 1ULL << 52));
    return 0;
}

static int unpublish(struct call *call, struct sandbox *sandbox, struct error *err)
{
    json_put_number(call->audit, "port", arg_count(call->args, "port"));
    return network_unpublish(sandbox, (unsigned)arg_count(call->args, "port"), err);
}

static int answer_request(struct call *call, struct sandbox *sandbox, struct error *err)
{
    return (arg_flag(call->args, "allow") ? asking_grant : asking_decline)(
        sandbox, arg_text(call->args, "host"), err);
}

/* The `computer` profile's own tools cannot discard. */

static int reset(struct call *call, struct sandbox *sandbox, struct error *err)
{
    scoped_sandbox fresh = SANDBOX_CLOSED;
    return sandbox_reset(call->caller, sandbox->record.id, true, &fresh, err);
}

static int discard(struct call *call, struct sandbox *sandbox, struct error *err)
{
    return sandbox_destroy(call->caller, sandbox->record.id, true, err);
}

/* clang-format off */
#define JOB { "job_id", PARAM_TEXT, .required = true, .max = JOB_ID_MAX }
#define SIZE { "rows", PARAM_INTEGER, .max = 1000 }, { "columns", PARAM_INTEGER, .max = 1000 }
#define PATH { "path", PARAM_TEXT, .required = true, .max = PATH_BYTES_MAX }

static const struct page_action actions[] = {
    { "find_terminal", ACTION_NO_PARAMS, find_terminal },
    { "open_terminal", ACTION_PARAMS(SIZE), open_terminal, ACTION_USES },
    { "read_terminal", ACTION_PARAMS(JOB, { "offset", PARAM_INTEGER }, { "wait", PARAM_FLAG }), read_terminal },
    { "write_terminal", ACTION_PARAMS(JOB, SIZE, { "data", PARAM_DATA, .max = 512 * KIB }), write_terminal,
      ACTION_REPEATS },
    { "close_terminal", ACTION_PARAMS(JOB), close_terminal, ACTION_USES },
    { "job", ACTION_PARAMS(JOB), describe_job },
    { "list", ACTION_PARAMS(PATH, { "folders", PARAM_INTEGER }, { "files", PARAM_INTEGER }), list_folder,
      ACTION_USES },
    { "read", ACTION_PARAMS(PATH, { "offset", PARAM_INTEGER }, { "max_bytes", PARAM_INTEGER, .max = MIB }),
      read_file, ACTION_REPEATS },
    { "unpublish", ACTION_PARAMS({ "port", PARAM_INTEGER, .required = true, .min = 1, .max = 65535 }),
      unpublish, ACTION_USES },
    { "answer", ACTION_PARAMS({ "host", PARAM_TEXT, .required = true, .max = 300 }, { "allow", PARAM_FLAG }),
      answer_request, ACTION_FOR_OPERATOR, LOCKS },
    { "reset", ACTION_NO_PARAMS, reset, ACTION_USES },
    { "discard", ACTION_NO_PARAMS, discard, ACTION_USES },
    { 0 },
};
/* clang-format on */

static const struct page_action *find_action(const char *name)
{
    const struct page_action *const groups[] = { actions, actions_changes };
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        for (const struct page_action *action = groups[i]; action->name; action++)
            if (text_equal(action->name, name))
                return action;
    return NULL;
}

static int act(struct call *call, struct error *err)
{
    const struct page_action *action = find_action(arg_text(call->args, "action"));
    const char *id = arg_text(call->args, "sandbox_id");
    struct bytes text = arg_bytes(call->args, "arguments");
    if (!action)
        return fail(err, EINVAL, "there is no such action; reload the page");
    json_put(call->audit, "action", json_string(action->name));
    if (action->kind == ACTION_FOR_OPERATOR && call->caller->context->from_tool)
        return fail(err, EPERM,
                    "only the user can do that, in `cubby dashboard` or on the command line");
    scoped_json *given = text.size ? json_load_bounded(text.data, text.size, 0) : json_object();
    scoped_json *args = json_is_object(given) ? arguments_check(action->params, given, err) : NULL;
    if (!args)
        return json_is_object(given) ? error_result(err)
                                     : fail(err, EINVAL, "arguments must be a JSON object");
    struct caller caller = *call->caller;
    struct call inner = *call;
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    caller.watching = action->kind == ACTION_LOOKS;
    inner.caller = &caller;
    inner.args = args;
    json_put(args, "sandbox_id", json_text(id));
    if ((action->access != OPENS_NOTHING &&
         sandbox_open_for(&caller, id ? id : "", OPERATION_USE, action->access == LOCKS, &sandbox,
                          err) < 0) ||
        action->handle(&inner, &sandbox, err) < 0)
        return error_result(err);
    const char *path = arg_text(args, "path");
    scoped_free char *subject = xformat("%s %s %s %.200s", action->name, id ? id : "",
                                        caller.tenant ? caller.tenant : "", path ? path : "");
    call->unbounded = true;
    call->unlogged = action->kind <= ACTION_REPEATS && dashboard_logged_lately(subject);
    return 0;
}

/* clang-format off */
const struct tool tools_page[] = {
    { "sandbox_page", "Act for the dashboard",
      "For the dashboard's page alone: its terminal, files and review.",
      "What the page needs. The actions can change in any release",
      (const struct param[]){
          { "action", PARAM_TEXT, "Which.", .required = true, .max = 40 },
          { "sandbox_id", PARAM_TEXT, "On which.", .max = 200 },
          { "arguments", PARAM_DATA, "Its own, as JSON.", .max = MIB },
          { 0 } },
      .for_apps = true, .destructive = true, .open_world = true, .handle = act,
      .meta = "{\"ui\":{\"visibility\":[\"app\"]}}" },
    { 0 },
};
/* clang-format on */
