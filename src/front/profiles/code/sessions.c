/* A session's id is a secret that is stored nowhere: its sandbox is named after a hash of it. The
 * keeper sees to expiry, and to the end of the sandbox with the server. */
#include <signal.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/random.h"
#include "base/sha256.h"
#include "front/profiles/code/code.h"
#include "front/profiles/command.h"
#include "front/profiles/profile.h"
#include "link/restrict.h"
#include "policy/host.h"
#include "sandbox/code/run.h"

#define ID_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
#define TRANSFER_SECONDS 10
#define SLOWEST_BYTES_PER_SECOND (8 * KIB) /* A serial line to a virtual machine. */
#define EXPIRED_REMEMBERED 100
#define ARGUMENT_BYTES_MAX 4096
#define EXIT_KILLED (128 + SIGKILL)

/* The sandboxes that this process made, until a caller has been told that they are gone. */
static struct strings issued;
static pthread_mutex_t issued_lock = PTHREAD_MUTEX_INITIALIZER;

static char *hash_digits(struct bytes id, int digits)
{
    return xformat("%.*s", digits, sha256_of(id).text);
}

char *code_session_hash(struct bytes id)
{
    return hash_digits(id, 16);
}

/* The tenant is part of the hash, so another's session is simply not known. */
static char *name_sandbox(const struct call *call, const char *session)
{
    scoped_free char *key =
        xformat("%s %s", session, call->caller->tenant ? call->caller->tenant : "");
    scoped_free char *hash = hash_digits(bytes_of(key), 40);
    return xformat(CODE_SANDBOX_PREFIX "%s", hash);
}

static char *named_sandbox(const struct call *call, struct error *err)
{
    struct bytes session = arg_bytes(call->args, "session_id");
    if (strspn(session.data, ID_LETTERS) == session.size)
        return name_sandbox(call, session.data);
    error_set(err, CODE_INVALID_REQUEST, "a session_id has only letters, digits, _ and -");
    return NULL;
}

static bool is_issued(const char *id)
{
    pthread_mutex_lock(&issued_lock);
    bool found = strings_contain(&issued, id);
    pthread_mutex_unlock(&issued_lock);
    return found;
}

static void remove_issued(size_t index)
{
    free(issued.items[index]);
    memmove(&issued.items[index], &issued.items[index + 1],
            (issued.count-- - index) * sizeof(char *));
}

static void forget(const char *id)
{
    pthread_mutex_lock(&issued_lock);
    int index = issued.count ? text_index((const char *const *)issued.items, id) : -1;
    if (index >= 0)
        remove_issued((size_t)index);
    pthread_mutex_unlock(&issued_lock);
}

static bool exists(const struct caller *caller, const char *id)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    struct error err;
    return sandbox_open_locked(caller, id, &sandbox, &err) == 0 || err.reason != REASON_NO_SANDBOX;
}

/* Also forgets the oldest of the expired, so that the list is bounded. */
static size_t count_live(const struct caller *caller)
{
    size_t live = 0;
    struct caller anybody = *caller;
    anybody.tenant = NULL; /* Or another tenant's sessions would pass for expired. */
    pthread_mutex_lock(&issued_lock);
    for (size_t i = issued.count, expired = 0; i-- > 0;) {
        if (exists(caller, issued.items[i]))
            live++;
        else if (!exists(&anybody, issued.items[i]) && ++expired > EXPIRED_REMEMBERED)
            remove_issued(i);
    }
    pthread_mutex_unlock(&issued_lock);
    return live;
}

static char *new_session_id(void)
{
    unsigned char secret[32];
    scoped_buffer text = { 0 };
    random_bytes(secret, sizeof secret);
    base64_encode(&text, secret, sizeof secret);
    char *id = xstrndup(text.data, strcspn(buffer_text(&text), "="));
    for (char *at = id; (at = strpbrk(at, "+/"));)
        *at = *at == '+' ? '-' : '_';
    return id;
}

static int classify_start(struct error *err)
{
    if (err->code != ECANCELED && err->reason != REASON_TOO_MANY_SANDBOXES)
        err->code = err->reason == REASON_START_FAILED ? CODE_CONTAINER_START_FAILED
                                                       : CODE_CONTAINER_UNAVAILABLE;
    return error_result(err);
}

static int check_node(struct sandbox *sandbox, struct error *err)
{
    scoped_free char *version = NULL;
    const struct language *javascript = language_find("javascript", err);
    int found = language_probe(javascript, sandbox, &version, err);
    if (found)
        return MIN(found, 0);
    return fail(err, CODE_CONTAINER_UNAVAILABLE,
                "the image '%.200s' has no node. Install it there, or start the server with an "
                "--image that has it",
                sandbox->record.image);
}

int code_create(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *server = xformat("%d", getpid());
    scoped_named_lock lock = named_lock(call->caller, "code-create", server, err);
    if (lock < 0)
        return lock;
    if (count_live(call->caller) >= code_settings.max_sessions)
        return fail(err, CODE_WORKSPACE_LIMIT_EXCEEDED,
                    "there are %ju sandboxes already, the most allowed; destroy one",
                    (uintmax_t)code_settings.max_sessions);
    scoped_free char *session = new_session_id(), *id = name_sandbox(call, session);
    if (sandbox_create(call->caller, &(struct sandbox_options){ .id = id, .network = "none" },
                       &sandbox, err) < 0)
        return classify_start(err);
    if (check_node(&sandbox, err) < 0) {
        sandbox_destroy(call->caller, id, true, &(struct error){ 0 });
        return error_result(err);
    }
    pthread_mutex_lock(&issued_lock);
    strings_add(&issued, id);
    pthread_mutex_unlock(&issued_lock);
    struct clock_text end = clock_text(sandbox.record.created_ms + sandbox.record.lifetime_ms);
    json_put(call->audit, "sandbox", json_string(id));
    json_put(call->result, "session_id", json_string(session));
    json_put(call->result, "expires_at", json_format("%.23s000+00:00", end.text));
    json_put(call->result, "profile", json_string("javascript-offline"));
    return 0;
}

/* 1 if it was there. */
static int remove_session(struct call *call, const char *id, struct error *err)
{
    bool present = is_issued(id) && exists(call->caller, id);
    if (present && sandbox_destroy(call->caller, id, false, err) < 0 && exists(call->caller, id)) {
        json_put(call->facts, "cleanup_result", json_string("removal_failed"));
        return fail(err, CODE_CONTAINER_REMOVAL_FAILED, "%s; try again", err->text);
    }
    forget(id);
    json_put(call->facts, "cleanup_result", json_string(present ? "removed" : "already_absent"));
    return present;
}

int code_destroy(struct call *call, struct error *err)
{
    scoped_free char *id = named_sandbox(call, err);
    int present = id ? remove_session(call, id, err) : error_result(err);
    if (present < 0)
        return present;
    json_put(call->audit, "sandbox", json_string(id));
    json_put(call->result, "ok", json_true());
    json_put(call->result, "destroyed", json_boolean(present));
    return 0;
}

/* Destroys the session of a visit that went wrong. */
static void visit_abandon(struct visit *visit)
{
    remove_session(visit->call, visit->sandbox.record.id, &(struct error){ 0 });
}

/* The visit's own cancel_fd becomes readable when the call's does, or when its timer fires. */
static int watch_both(struct visit *visit, struct error *err)
{
    struct epoll_event readable = { .events = EPOLLIN };
    int call_fd = visit->call->caller->cancel_fd;
    visit->caller = *visit->call->caller;
    int fd = visit->caller.cancel_fd = epoll_create1(EPOLL_CLOEXEC);
    visit->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (fd < 0 || visit->timer_fd < 0 ||
        epoll_ctl(fd, EPOLL_CTL_ADD, visit->timer_fd, &readable) < 0 ||
        (call_fd >= 0 && epoll_ctl(fd, EPOLL_CTL_ADD, call_fd, &readable) < 0))
        return fail(err, EIO, "cannot make a timer: %s", strerror(errno));
    return 0;
}

int visit_begin(struct call *call, struct visit *visit, struct error *err)
{
    scoped_free char *id = named_sandbox(call, err);
    visit->call = call;
    if (!id || (visit->lock = named_lock(call->caller, "use", id, err)) < 0 ||
        watch_both(visit, err) < 0)
        return error_result(err);
    if (!is_issued(id))
        return fail(err, CODE_INVALID_SESSION, "there is no such session; call create_sandbox");
    json_put(call->audit, "sandbox", json_string(id));
    if (exists(call->caller, id))
        return sandbox_open(&visit->caller, id, &visit->sandbox, err);
    forget(id);
    return fail(err, CODE_SESSION_EXPIRED,
                "the session has expired and its files are gone; call create_sandbox");
}

void visit_expect_transfer(struct visit *visit, uint64_t bytes)
{
    const struct itimerspec in = { .it_value.tv_sec = (time_t)(TRANSFER_SECONDS +
                                                               bytes / SLOWEST_BYTES_PER_SECOND) };
    timerfd_settime(visit->timer_fd, 0, &in, NULL);
}

void visit_fini(struct visit *visit)
{
    uint64_t firings;
    if (visit->timer_fd >= 0 && read(visit->timer_fd, &firings, sizeof firings) > 0)
        json_put(visit->call->facts, "overdue", json_true());
    sandbox_fini(&visit->sandbox);
    fd_drop(&visit->caller.cancel_fd);
    fd_drop(&visit->timer_fd);
    named_unlock(&visit->lock);
}

static int build_command(const struct call *call, const char *path, struct strings *args,
                         struct error *err)
{
    static const char *const suffixes[] = { ".js", ".mjs", ".cjs", NULL };
    const json_t *given = json_object_get(call->args, "arguments");
    if (!strrchr(path, '.') || text_index(suffixes, strrchr(path, '.')) < 0)
        return fail(err, CODE_INVALID_REQUEST, "the entrypoint must end in .js, .mjs or .cjs");
    strings_split(args, "node --disable-proto=throw", " ");
    strings_adopt(args, xformat(WORKSPACE "/%s", path));
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *item = json_array_get(given, i);
        size_t length = json_string_length(item);
        if (length > ARGUMENT_BYTES_MAX || strlen(json_string_value(item)) != length)
            return fail(err, CODE_INVALID_REQUEST, "an argument has at most %d bytes, and no NUL",
                        ARGUMENT_BYTES_MAX);
        strings_add(args, json_string_value(item));
    }
    return 0;
}

static void report(struct call *call, struct outcome *outcome)
{
    bool timed_out = outcome->limit == LIMIT_TIME;
    bool overflowed =
        outcome->streams[STREAM_OUT].truncated || outcome->streams[STREAM_ERR].truncated;
    bool signalled = outcome->exit_code > 128 && outcome->exit_code < 128 + SIGRTMIN;
    if (!timed_out && (overflowed || signalled))
        outcome->exit_code = EXIT_KILLED;
    command_fit(outcome, false, REPLY_TEXT_ROOM);
    command_audit(call, outcome);
    json_put(call->result, "ok", json_true());
    json_put_number(call->result, "exit_code", (uint64_t)outcome->exit_code);
    command_put_streams(call->result, outcome);
    json_put(call->result, "timed_out", json_boolean(timed_out));
    command_put_truncated(call->result, outcome);
    json_put_number(call->result, "duration_ms", outcome->duration_ms);
    if (timed_out || overflowed)
        json_put(call->result, "termination_reason",
                 json_string(timed_out ? "TIMEOUT" : "OUTPUT_LIMIT_EXCEEDED"));
    json_put_number(call->facts, "stdout_bytes", outcome->streams[STREAM_OUT].text.length);
    json_put_number(call->facts, "stderr_bytes", outcome->streams[STREAM_ERR].text.length);
}

static int run(struct visit *visit, const struct strings *args, uint64_t timeout_ms,
               struct outcome *outcome, struct error *err)
{
    scoped_strings env = { 0 };
    strings_split(
        &env, "HOME=/tmp TMPDIR=/tmp NODE_ENV=production " RESTRICT_CAPS "=ffffffffffffffff", " ");
    const struct job_request request = { .args = args, .env = &env, .timeout_ms = timeout_ms };
    if (command_run(&visit->sandbox, &request, &(struct output_rule){ MIB, .kill = true }, outcome,
                    err) < 0) {
        if (err->code == ECANCELED)
            visit_abandon(visit);
        return error_result(err);
    }
    /* A box that stopped has forgotten the job, and has no processes either. */
    if (code_abandon_job(&visit->sandbox, outcome->job_id, err) == 0 || err->code == ENOENT)
        return 0;
    visit_abandon(visit);
    return fail(
        err, CODE_PROCESS_CLEANUP_FAILED,
        "what the script left running could not be stopped, so the session was destroyed: %s",
        err->text);
}

int code_run_javascript(struct call *call, struct error *err)
{
    scoped_visit visit = VISIT_CLOSED;
    scoped_outcome outcome = { 0 };
    scoped_listing listing = { 0 };
    scoped_strings args = { 0 };
    scoped_free char *path = code_path_parse(arg_bytes(call->args, "entrypoint"), err);
    uint64_t seconds = arg_count(call->args, "timeout_seconds");
    uint64_t timeout_ms = call->settings->default_timeout_ms;
    if (!path || build_command(call, path, &args, err) < 0 ||
        (seconds && command_timeout(call, seconds, &timeout_ms, err) < 0) ||
        visit_begin(call, &visit, err) < 0 || workspace_find_file(&visit, path, err) < 0 ||
        run(&visit, &args, timeout_ms, &outcome, err) < 0)
        return error_result(err);
    report(call, &outcome);
    /* The output stays in the result beside this failure, and the session can be mended. */
    return workspace_survey(&visit, &listing, err) < 0 ? error_result(err)
                                                       : workspace_check(&listing, err);
}
