#include "front/e2b/steps.h"

#include "front/e2b/call.h"
#include "front/e2b/formats.h"
#include "sandbox/code/run.h"
#include "sandbox/file_streams.h"

#define READY_MS (55 * SECOND_MS) /* The SDKs wait for a minute. */
#define LINE_MAX_BYTES (16 * KIB)
#define ARCHIVE "/tmp/.cubby-copy.tar"

extern const char script_copy_step_sh[];

static const char *user_of(const json_t *facts, const char *key)
{
    const char *name = json_member_text(facts, key);
    return name && text_equal(name, "root") ? "root" : "user";
}

static char *owner_of(const char *name)
{
    return strchr(name, ':') ? xstrdup(name) : xformat("%s:%s", name, name);
}

static char *path_of(const json_t *facts, const char *path)
{
    const char *home = user_home(user_of(facts, "user")),
               *directory = json_member_text(facts, "directory");
    return path_from_home(directory && *path != '~' ? directory : home, path);
}

static void log_lines(struct steps *steps, struct lines *lines, bool end)
{
    for (struct bytes line; lines_next(lines, end || lines->data.length > LINE_MAX_BYTES, &line);) {
        scoped_free char *text =
            xstrndup(line.data, line.size - (line.data[line.size - 1] == '\n'));
        steps->log(steps->user, text);
    }
}

/* Its stdout goes to `out`, if that is not NULL, and the rest to the log. */
static int run(struct steps *steps, struct job_request request, struct buffer *out,
               struct error *err)
{
    scoped(attached_fini) struct attached job = ATTACHED_NONE;
    scoped_outcome outcome = { 0 };
    scoped_buffer why = { 0 };
    scoped_free char *directory = path_of(steps->facts, "");
    struct attached_news news = { 0 };
    struct lines lines = { 0 };
    request.directory = request.directory ? request.directory : directory;
    request.env = request.env ? request.env : &steps->env;
    int result = attached_start(&job, steps->sandbox, &request, NULL, err);
    if (result == 0)
        attached_end_input(&job);
    while (result == 0 && news.kind < ATTACHED_ENDED && (result = attached_await(&job, err)) == 0 &&
           (result = attached_next(&job, &news, &outcome, err)) == 0) {
        bool kept = out && news.stream == STREAM_OUT && out->length < MIB;
        if (news.kind == ATTACHED_OUTPUT)
            buffer_append(kept ? out : &lines.data, news.output.data, news.output.size);
        log_lines(steps, &lines, news.kind >= ATTACHED_ENDED);
    }
    buffer_fini(&lines.data);
    outcome_explain(&outcome, &why);
    if (result == 0 && (outcome.exit_code || news.kind == ATTACHED_LOST))
        return fail(err, EINVAL, "exit status %d%s", outcome.exit_code, buffer_text(&why));
    return result;
}

static int run_script(struct steps *steps, const char *script, const char *const *words,
                      struct buffer *out, struct error *err)
{
    scoped_strings args = { 0 }, env = { 0 };
    strings_extend(&env, &steps->env);
    code_script_job(script, *words, &args, &env);
    words_add(&args, words + 1);
    return run(steps,
               (struct job_request){ .args = &args, .directory = "/", .env = &env, .user = "root" },
               out, err);
}

static int copy(struct steps *steps, const struct strings *args, int archive_fd, struct error *err)
{
    scoped(upload_fini) struct upload upload = UPLOAD_NONE;
    scoped_buffer block = { 0 };
    if (archive_fd < 0 || lseek(archive_fd, 0, SEEK_SET) < 0)
        return fail(err, EINVAL, "its files were not uploaded");
    const char *given = args->items[1],
               *owner = *args->items[2] ? args->items[2] : user_of(steps->facts, "user");
    scoped_free char *path = path_of(steps->facts, given);
    scoped_free char *to =
        xformat("%s%s", path, *given && given[strlen(given) - 1] == '/' ? "/" : "");
    scoped_free char *both = owner_of(owner);
    if (upload_start(&upload, steps->sandbox, ARCHIVE, NULL, err) < 0)
        return error_result(err);
    for (ssize_t got; (got = buffer_read(&block, archive_fd, MIB)); block.length = 0)
        if (got < 0 ? fail(err, errno, "cannot read its upload: %m")
                    : upload_write(&upload, buffer_bytes(&block), err))
            return error_result(err);
    if (upload_finish(&upload, err) < 0)
        return error_result(err);
    return run_script(steps, script_copy_step_sh,
                      WORDS(ARCHIVE, args->items[0], to, both, args->items[3]), NULL, err);
}

/* A value may use other variables, as in a Dockerfile. */
static int set_variable(struct steps *steps, const char *name, const char *value, struct error *err)
{
    scoped_buffer command = { 0 }, expanded = { 0 };
    if (!*name || strchr(name, '='))
        return fail(err, EINVAL, "'%.80s' is not a variable's name", name);
    buffer_append_text(&command, "printf %s \"");
    for (const char *at = value; *at; at++)
        buffer_printf(&command, strchr("\"`\\", *at) || text_starts(at, "$(") ? "\\%c" : "%c", *at);
    buffer_append_text(&command, "\"");
    const struct job_request request = { buffer_text(&command),
                                         .user = user_of(steps->facts, "user") };
    if (strchr(value, '$') && run(steps, request, &expanded, err) < 0)
        return error_result(err);
    scoped_free char *assignment =
        xformat("%s=%s", name, strchr(value, '$') ? buffer_text(&expanded) : value);
    strings_assign(&steps->env, assignment);
    return 0;
}

static int set_directory(struct steps *steps, const char *given, struct error *err)
{
    scoped_free char *path = path_of(steps->facts, given),
                     *owner = owner_of(user_of(steps->facts, "user"));
    if (run_script(steps, "[ -d \"$1\" ] || { mkdir -p \"$1\" && chown \"$2\" \"$1\"; }",
                   WORDS(path, owner), NULL, err) < 0)
        return error_result(err);
    json_put(steps->facts, "directory", json_text(path));
    return 0;
}

int steps_run(struct steps *steps, const json_t *step, int archive_fd, struct error *err)
{
    const char *type = json_member_text(step, "type"), *user;
    const json_t *list = json_object_get(step, "args");
    scoped_strings args = { 0 };
    do { /* Those that are missing are empty. */
        const char *arg = json_string_value(json_array_get(list, args.count));
        strings_add(&args, arg ? arg : "");
    } while (args.count < MAX(json_array_size(list) + 1, 4));
    if (!steps->has_user &&
        run(steps, (struct job_request){ "true", .directory = "/" }, NULL, err) < 0)
        return error_result(err);
    steps->has_user = true;
    scoped_free char *title = xformat("%.20s %.200s", type ? type : "", args.items[0]);
    steps->log(steps->user, title);
    enum { RUN, COPY, ENV, WORKDIR, USER };
    switch (type ? text_index(WORDS("RUN", "COPY", "ENV", "WORKDIR", "USER"), type) : -1) {
    case RUN:
        user = *args.items[1] ? user_named(args.items[1], err) : user_of(steps->facts, "user");
        return user ? run(steps, (struct job_request){ args.items[0], .user = user }, NULL, err)
                    : error_result(err);
    case COPY:
        return copy(steps, &args, archive_fd, err);
    case ENV:
        for (size_t i = 0; i < json_array_size(list); i += 2)
            if (set_variable(steps, args.items[i], args.items[i + 1], err) < 0)
                return error_result(err);
        return 0;
    case WORKDIR:
        return set_directory(steps, args.items[0], err);
    case USER:
        json_put(steps->facts, "user", json_text(user = user_named(args.items[0], err)));
        return user ? 0 : error_result(err);
    default:
        return fail(err, EINVAL, "a step is one of RUN, COPY, ENV, WORKDIR and USER");
    }
}

static int await_ready(struct sandbox *sandbox, const char *start_id, const char *ready_id,
                       struct error *err)
{
    for (;;) {
        scoped_outcome start = { 0 }, ready = { 0 };
        if (jobs_check(sandbox, ready_id, &(struct output_view){ SECOND_MS }, &ready, err) < 0)
            return error_result(err);
        if (ready.status != JOB_RUNNING && !ready.exit_code)
            return 0;
        if (start_id && jobs_check(sandbox, start_id, &(struct output_view){ .max_bytes = 600 },
                                   &start, err) < 0)
            return error_result(err);
        const char *said = buffer_text(&start.streams[STREAM_ERR].text);
        if (start.status != JOB_RUNNING && start.exit_code)
            return fail(err, EINVAL, "the template's start command ended with status %d. %s",
                        start.exit_code, said);
        if (ready.status != JOB_RUNNING)
            return fail(err, EINVAL, "the template's ready command did not succeed within 55 s. %s",
                        said);
    }
}

int steps_start(struct sandbox *sandbox, const json_t *facts, struct error *err)
{
    const char *start = json_member_text(facts, "startCmd"),
               *ready = json_member_text(facts, "readyCmd");
    scoped_free char *directory = path_of(facts, "");
    scoped_outcome started = { 0 }, waited = { 0 };
    scoped_strings args = { 0 };
    struct job_request request = { start, .directory = directory, .user = user_of(facts, "user") };
    if (start && jobs_run(sandbox, &request, &(struct output_view){ 0 }, &started, err) < 0)
        return error_result(err);
    if (!ready)
        return 0;
    words_add(&args, WORDS("sh", "-c",
                           "until \"$(command -v bash || echo sh)\" -c \"$0\"; do sleep 0.1; done",
                           ready));
    request.command = NULL;
    request.args = &args;
    request.timeout_ms = READY_MS;
    if (jobs_run(sandbox, &request, &(struct output_view){ 0 }, &waited, err) < 0)
        return error_result(err);
    return await_ready(sandbox, start ? started.job_id : NULL, waited.job_id, err);
}
