/* A session's id is a secret that is stored nowhere: its sandbox is named after a hash of it. The
 * keeper sees to expiry, and to the end of the sandbox with the server. */
#include "front/profiles/code/code.h"

#include <sha2.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/random.h"
#include "front/profiles/profile.h"
#include "policy/host.h"
#include "sandbox/code/language.h"

#define ID_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
#define TRANSFER_SECONDS 10
#define SLOWEST_BYTES_PER_SECOND (8 * KIB) /* A serial line to a virtual machine. */
#define EXPIRED_REMEMBERED 100

/* The sandboxes that this process made, until a caller has been told that they are gone. */
static struct strings issued;
static pthread_mutex_t issued_lock = PTHREAD_MUTEX_INITIALIZER;

static char *hash_digits(struct bytes id, int digits)
{
    char hash[SHA256_DIGEST_STRING_LENGTH];
    return xformat("%.*s", digits, SHA256Data((const uint8_t *)id.data, id.size, hash));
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

void visit_abandon(struct visit *visit)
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
