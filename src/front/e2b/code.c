/* The code interpreter. A context is one of the sandbox's live interpreters. */
#include "base/base64.h"
#include "base/random.h"
#include "front/e2b/routes.h"
#include "sandbox/code/run.h"
#include "sandbox/file_streams.h"
#include "sandbox/files.h"

#define CONTEXTS_MAX 256
#define OUTPUT_EVERY_MS 50
#define RESULT_MAX (64 * MIB)

/* Under its lease's lock. */
struct code_context {
    TAILQ_ENTRY(code_context) entry;
    char *id, *directory;
    const struct language *language;
    char *interpreter;
    char *job_id; /* Of its latest cell, or NULL. */
    uint64_t count;
    bool busy;
};

static void context_free(struct lease *lease, struct code_context *context)
{
    TAILQ_REMOVE(&lease->code_contexts, context, entry);
    free(context->id);
    free(context->directory);
    free(context->interpreter);
    free(context->job_id);
    free(context);
}

void code_contexts_forget(struct lease *lease)
{
    for (struct code_context *next, *context = TAILQ_FIRST(&lease->code_contexts); context;
         context = next) {
        next = TAILQ_NEXT(context, entry);
        context_free(lease, context);
    }
}

static struct code_context *add(struct e2b_call *call, const char *id,
                                const struct language *language, const char *directory)
{
    struct code_context *context = xalloc(sizeof *context);
    *context = (struct code_context){
        .id = xstrdup(id), call_path(call, directory), language, random_name("", 12)
    };
    TAILQ_INSERT_TAIL(&call->lease->code_contexts, context, entry);
    return context;
}

static struct code_context *lookup(const struct lease *lease, const char *id)
{
    struct code_context *context;
    TAILQ_FOREACH (context, &lease->code_contexts, entry)
        if (text_equal(context->id, id))
            break;
    return context;
}

/* A language's own context has its name for an id. Two are listed from the start. */
static void add_usual(struct e2b_call *call)
{
    for (const char *const *name = WORDS("python", "javascript"); *name; name++)
        if (!lookup(call->lease, *name))
            add(call, *name, language_find(*name, &(struct error){ 0 }), NULL);
}

static struct code_context *find(struct e2b_call *call, const char *id, struct error *err)
{
    add_usual(call);
    struct code_context *context = lookup(call->lease, id);
    if (!context)
        error_set(err, ENOENT, "the sandbox has no context '%.80s'", id);
    return context;
}

static const struct language *chosen_language(const struct e2b_call *call, struct error *err)
{
    const char *name = json_member_text(call->body, "language");
    return language_find(name ? name : "python", err);
}

static json_t *describe(const struct code_context *context)
{
    return json_pack("{s:s, s:s, s:o}", "id", context->id, "language", context->language->name,
                     "cwd", json_text(context->directory));
}

static int ignore_entry(void *user, const struct file_entry *entry, struct error *err)
{
    (void)user, (void)entry, (void)err;
    return 0;
}

int code_add_context(struct e2b_call *call, struct error *err)
{
    const struct language *language = chosen_language(call, err);
    scoped_free char *id = random_name("context-", 16),
                     *directory = call_path(call, json_member_text(call->body, "cwd"));
    const struct code_context *each;
    size_t count = 0;
    if (!language || (files_make_folder(&call->sandbox, directory, ignore_entry, NULL, err) < 0 &&
                      err->code != EEXIST))
        return error_result(err);
    LOCKED(&call->lease->lock);
    add_usual(call);
    TAILQ_FOREACH (each, &call->lease->code_contexts, entry)
        count++;
    if (count >= CONTEXTS_MAX)
        return fail(err, E2BIG, "the sandbox has %d contexts; remove one", CONTEXTS_MAX);
    call->reply = describe(add(call, id, language, directory));
    return 0;
}

int code_list_contexts(struct e2b_call *call, struct error *err)
{
    (void)err;
    const struct code_context *context;
    LOCKED(&call->lease->lock);
    add_usual(call);
    call->reply = json_array();
    TAILQ_FOREACH (context, &call->lease->code_contexts, entry)
        json_array_append_new(call->reply, describe(context));
    return 0;
}

static int detach(struct e2b_call *call, bool removes, char **job_id, struct error *err)
{
    LOCKED(&call->lease->lock);
    struct code_context *context = find(call, call->names.items[0], err);
    if (!context)
        return error_result(err);
    *job_id = take(context->job_id);
    free(context->interpreter);
    context->interpreter = random_name("", 12);
    context->count = 0;
    context->busy = false;
    if (removes)
        context_free(call->lease, context);
    return 0;
}

/* The guest forgets a job only once it has no process. */
static int end_interpreter(struct e2b_call *call, bool removes, struct error *err)
{
    scoped_free char *job_id = NULL;
    if (detach(call, removes, &job_id, err) < 0 ||
        (job_id && jobs_kill(&call->sandbox, job_id, err) < 0 && err->code != ENOENT))
        return error_result(err);
    return 0;
}

int code_remove_context(struct e2b_call *call, struct error *err)
{
    return end_interpreter(call, true, err);
}

int code_restart_context(struct e2b_call *call, struct error *err)
{
    return end_interpreter(call, false, err);
}

/* Running a cell */

struct cell {
    struct e2b_call *call;
    char *context_id, *job_id, *interpreter, *directory;
    const struct language *language;
    uint64_t count, wrote_ms;
    struct lines results;
    bool has_error;
};

static void cell_fini(struct cell *cell)
{
    LOCKED(&cell->call->lease->lock);
    struct code_context *context =
        cell->context_id ? lookup(cell->call->lease, cell->context_id) : NULL;
    if (context && context->job_id && text_equal(context->job_id, cell->job_id))
        context->busy = false;
    pthread_cond_broadcast(&cell->call->lease->changed);
    free(cell->context_id);
    free(cell->job_id);
    free(cell->interpreter);
    free(cell->directory);
    buffer_fini(&cell->results.data);
}

/* In ASCII, since one SDK decodes each piece by itself. Takes `line`. */
static int send_line(struct cell *cell, json_t *line, struct error *err)
{
    scoped_free char *text = json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII),
                     *whole = xformat("%s\n", text);
    json_decref(line);
    if (!request_is_answered(cell->call->request))
        request_begin(cell->call->request, 200, "application/json");
    cell->wrote_ms = clock_now_ms();
    return request_write(cell->call->request, bytes_of(whole), err);
}

static int keep_alive(struct cell *cell, struct error *err)
{
    return clock_now_ms() < cell->wrote_ms + E2B_KEEPALIVE_MS
               ? 0
               : send_line(cell, json_pack("{s:s}", "type", "keepalive"), err);
}

static int send_output(struct cell *cell, int stream, struct bytes text, struct error *err)
{
    return !text.size ? 0
                      : send_line(cell,
                                  json_pack("{s:s, s:s%, s:I}", "type", stream_names[stream],
                                            "text", text.data, text.size, "timestamp",
                                            (json_int_t)(clock_wall_ms() * 1000000)),
                                  err);
}

static int send_error(struct cell *cell, const char *name, const char *value, struct error *err)
{
    return send_line(cell,
                     json_pack("{s:s, s:s, s:o, s:s}", "type", "error", "name", name, "value",
                               json_text(value), "traceback", ""),
                     err);
}

/* 1 once the context is this cell's. */
static int claim(struct cell *cell, struct error *err)
{
    struct e2b_call *call = cell->call;
    const char *id = json_member_text(call->body, "context_id");
    const struct language *language = id ? NULL : chosen_language(call, err);
    LOCKED(&call->lease->lock);
    struct code_context *context =
        id || language ? find(call, id ? id : language->name, err) : NULL;
    if (!context && !language)
        return error_result(err);
    context = context ? context : add(call, language->name, language, NULL);
    if (context->busy) {
        condition_wait(&call->lease->changed, &call->lease->lock, E2B_LOOK_MS);
        return fd_is_readable(call->caller.cancel_fd) ? fail_cancelled(err) : 0;
    }
    free(context->job_id);
    context->job_id = xstrdup(cell->job_id);
    context->busy = true;
    cell->context_id = xstrdup(context->id);
    cell->interpreter = xstrdup(context->interpreter);
    cell->directory = xstrdup(context->directory);
    cell->language = context->language;
    cell->count = ++context->count;
    return 1;
}

/* The sandbox wrote it. Python's SDK fails on a member that it does not know. */
static int send_result(struct cell *cell, struct bytes line, struct error *err)
{
    scoped_json *given = json_load_bounded(line.data, line.size, JSON_ALLOW_NUL);
    const char *type = json_member_text(given, "type");
    if (!type)
        return send_output(
            cell, STREAM_ERR,
            bytes_of("cubby: a result was left out, since it is too large or is not valid text\n"),
            err);
    bool is_error = text_equal(type, "error");
    const char *const *errors = WORDS("name", "value", "traceback");
    const char *const *results = WORDS("is_main_result", "text", "html", "markdown", "svg", "png",
                                       "jpeg", "pdf", "latex", "json", "javascript", "data");
    json_t *result = json_pack("{s:s}", "type", is_error ? "error" : "result");
    for (const char *const *key = is_error ? errors : results; *key; key++)
        json_put(result, *key, json_incref(json_object_get(given, *key)));
    cell->has_error |= is_error;
    return send_line(cell, result, err);
}

static int take_results(void *user, struct bytes piece, struct error *err)
{
    struct cell *cell = user;
    buffer_append(&cell->results.data, piece.data, piece.size);
    for (struct bytes line; lines_next(&cell->results, false, &line);)
        if (send_result(cell, line, err) < 0)
            return error_result(err);
    return cell->results.data.length > RESULT_MAX
               ? fail(err, E2BIG, "a result is over 64 MiB; write it to a file")
               : 0;
}

static void send_plot(void *user, struct bytes png)
{
    scoped_buffer text = { 0 };
    base64_encode(&text, png.data, png.size);
    send_line(user,
              json_pack("{s:s, s:b, s:s, s:s}", "type", "result", "is_main_result", false, "text",
                        "<Figure>", "png", buffer_text(&text)),
              &(struct error){ 0 });
}

static int send_ending(struct cell *cell, struct outcome *outcome, struct error *err)
{
    struct sandbox *sandbox = &cell->call->sandbox;
    scoped_strings paths = { 0 }, deleted = { 0 }, missing = { 0 };
    scoped_buffer why = { 0 }, notes = { 0 };
    strings_adopt(&paths, xformat(NOTEBOOK_RESULTS, cell->job_id));
    int result = files_download(sandbox, paths.items[0], take_results, cell, err);
    if (result < 0 && err->code != ENOENT)
        return result;
    *strrchr(paths.items[0], '/') = '\0';
    if (result == 0)
        files_delete(sandbox, &paths, true, &deleted, &missing, &(struct error){ 0 });
    if (!cell->language->bootstrap)
        plots_fetch(sandbox, &outcome->plots, send_plot, cell, &outcome->notes);
    outcome_explain(outcome, &why);
    if (why.length)
        buffer_printf(&notes, "%s%s\n",
                      outcome->blocked_count ? "" : "cubby: ", buffer_text(&why) + strlen("; "));
    scoped_free char *status = xformat("exit status %d%s", outcome->exit_code, buffer_text(&why));
    json_put_number(cell->call->audit, "exit_code", (uint64_t)outcome->exit_code);
    return outcome->exit_code && !cell->has_error
               ? send_error(cell, "ExitError", status, err)
               : send_output(cell, STREAM_ERR, buffer_bytes(&notes), err);
}

static int run_cell(struct cell *cell, const struct strings *env, struct error *err)
{
    struct sandbox *sandbox = &cell->call->sandbox;
    scoped_outcome outcome = { 0 };
    const struct code_request request = {
        cell->language, bytes_of(json_member_text(cell->call->body, "code")),
        true,           cell->interpreter,
        .env = env,     cell->job_id,
        cell->directory
    };
    struct output_view view = { OUTPUT_EVERY_MS, 256 * KIB, .paged = { true, true } };
    if (send_line(cell,
                  json_pack("{s:s, s:I}", "type", "number_of_executions", "execution_count",
                            (json_int_t)cell->count),
                  err) < 0 ||
        code_run(sandbox, &request, &view, &outcome, err) < 0)
        return error_result(err);
    for (;;) {
        bool more = outcome.status == JOB_RUNNING;
        for (int i = 0; i < STREAM_COUNT; i++) {
            const struct outcome_stream *stream = &outcome.streams[i];
            more |= stream->next_offset > view.offset[i] && stream->next_offset < stream->total;
            view.offset[i] = stream->next_offset;
            if (send_output(cell, i, buffer_bytes(&stream->text), err) < 0)
                return error_result(err);
        }
        if (cell->call->lease->gone)
            return store_deny_existence(cell->call->lease->id, err);
        if (!more)
            return send_ending(cell, &outcome, err);
        outcome_fini(&outcome);
        outcome = (struct outcome){ 0 };
        if (keep_alive(cell, err) < 0 ||
            jobs_check(sandbox, cell->job_id, &view, &outcome, err) < 0)
            return error_result(err);
    }
}

int code_execute(struct e2b_call *call, struct error *err)
{
    scoped(cell_fini) struct cell cell = { call, .job_id = random_name("job-", 8),
                                           .wrote_ms = clock_now_ms() };
    scoped_strings env = { 0 };
    const char *code = json_member_text(call->body, "code");
    int result;
    if (!code ||
        (json_member_text(call->body, "context_id") && json_member_text(call->body, "language")))
        return fail(err, EINVAL, "give code, and at most one of context_id and language");
    if (variables_read(json_object_get(call->body, "env_vars"), &env, err) < 0 ||
        call_log_text(call, "code", code, &env, err) < 0)
        return error_result(err);
    while ((result = claim(&cell, err)) == 0 && (result = keep_alive(&cell, err)) == 0)
        continue;
    if (result > 0 && (result = run_cell(&cell, &env, err)) < 0 && !call->lease->gone)
        code_abandon_job(&call->sandbox, cell.job_id, &(struct error){ 0 });
    if (result < 0 && (!request_is_answered(call->request) || call->lease->gone))
        return result;
    struct error ignored;
    if (result < 0)
        send_error(&cell, "SandboxError", err->text, &ignored);
    send_line(&cell, json_pack("{s:s}", "type", "end_of_execution"), &ignored);
    request_finish(call->request);
    return result;
}
