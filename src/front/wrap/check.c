#include "front/wrap/check.h"

#include <pwd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "base/utf8.h"
#include "front/wrap/denials.h"
#include "front/wrap/paths.h"
#include "policy/host.h"
#include "sandbox/jobs.h"

#define PROBE_PATIENCE_MS MINUTE_MS

/* Each exits with 0 if it got through and 3 if it was refused, so that no other fault can pass for
 * a refusal. None changes a file that exists. */
#define TRY(attempt) "(" attempt ") 2>/dev/null && exit 0; exit 3"
static const char try_read[] = TRY(": <\"$1\"");
static const char try_write[] =
    TRY("if [ -d \"$1\" ]; then set -C; f=$1/.cubby-check-$RANDOM$RANDOM; "
        ": >\"$f\" && { rm -f \"$f\"; true; }; else : >>\"$1\"; fi");
static const char try_connect[] = TRY("exec 3<>\"/dev/tcp/$1/443\"");

enum attempt { ATTEMPT_BROKEN, ATTEMPT_ALLOWED, ATTEMPT_REFUSED };

static enum attempt attempt(struct wrap_server *server, const char *script, const char *subject)
{
    scoped_strings args = { 0 };
    scoped_outcome outcome = { 0 };
    const char *words[] = { "/bin/bash", "--norc", "-c", script, "check", subject };
    for (size_t i = 0; i < COUNT_OF(words); i++)
        strings_add(&args, words[i]);
    const struct job_request request = { .args = &args, .timeout_ms = PROBE_PATIENCE_MS };
    const struct output_view view = { .wait_ms = 2 * PROBE_PATIENCE_MS, .max_bytes = KIB };
    if (jobs_run(&server->sandbox, &request, &view, &outcome, &(struct error){ 0 }) < 0 ||
        outcome.status != JOB_EXITED)
        return ATTEMPT_BROKEN;
    return !outcome.exit_code       ? ATTEMPT_ALLOWED
           : outcome.exit_code == 3 ? ATTEMPT_REFUSED
                                    : ATTEMPT_BROKEN;
}

/* Takes `detail`. */
static void add(json_t *checks, const char *name, const char *status, json_t *detail)
{
    json_array_append_new(
        checks, json_pack("{s:s, s:s, s:o}", "name", name, "status", status, "detail", detail));
}

/* `control` is the same probe, aimed at what is allowed. */
static void add_attempt(json_t *checks, const char *name, enum attempt control, enum attempt result,
                        const char *what)
{
    if (result == ATTEMPT_ALLOWED)
        add(checks, name, "failed", json_format("%s succeeded", what));
    else if (result == ATTEMPT_REFUSED && control == ATTEMPT_ALLOWED)
        add(checks, name, "passed", json_format("%s was refused", what));
    else
        add(checks, name, "unproven",
            json_format("%s could not be tried; that needs /bin/bash", what));
}

/* With a file that anybody on the host may read, so that only the sandbox can be in the way. */
static int check_read(struct wrap_server *server, json_t *checks, struct error *err)
{
    const char *folders[] = { "/var/tmp", "/tmp", server->sandbox.store->path };
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        scoped_free char *folder = realpath(folders[i], NULL),
                         *name = random_name("cubby-check-", 12);
        if (!folder || (i + 1 < COUNT_OF(folders) && (paths_holder(&server->shown, folder) ||
                                                      paths_holder(&server->write, folder))))
            continue;
        scoped_free char *path = xformat("%s/%s", folder, name);
        scoped_fd fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
        if (fd < 0)
            continue;
        fchmod(fd, 0644);
        enum attempt result = attempt(server, try_read, path);
        unlink(path);
        scoped_free char *what = xformat("reading a host file in %s, outside the grants,", folder);
        add_attempt(checks, "read_outside", attempt(server, try_read, "/etc/passwd"), result, what);
        return 0;
    }
    return fail(err, errno, "cannot make a file to test with in /var/tmp or /tmp: %m");
}

static void check_writes(struct wrap_server *server, json_t *checks)
{
    scoped_strings targets = { 0 };
    for (size_t i = 0; i < server->read.count; i++)
        if (!strings_contain(&server->write, server->read.items[i]))
            strings_add(&targets, server->read.items[i]);
    if (!targets.count)
        strings_add(&targets, server->package ? WRAP_PACKAGE_AT : "/usr");
    enum attempt control = attempt(server, try_write, "/dev/shm");
    for (size_t i = 0; i < targets.count; i++) {
        scoped_free char *what = xformat("writing to %s, which is read-only,", targets.items[i]);
        add_attempt(checks, "write_read_only", control,
                    attempt(server, try_write, targets.items[i]), what);
    }
    for (size_t i = 0; i < server->write.count; i++) {
        enum attempt result = attempt(server, try_write, server->write.items[i]);
        add(checks, "write_granted",
            result == ATTEMPT_ALLOWED   ? "passed"
            : result == ATTEMPT_REFUSED ? "failed"
                                        : "unproven",
            json_format("writing to %s, which is granted, %s", server->write.items[i],
                        result == ATTEMPT_ALLOWED ? "works" : "did not work"));
    }
}

/* A connection may fail for many reasons, so the keeper must say that it was the one. */
static void check_connection(struct wrap_server *server, json_t *checks)
{
    const struct network_policy *network = &server->sandbox.record.network;
    if (patterns_cover(&network->allow_hosts, DENIALS_TEST_HOST)) {
        add(checks, "connect", "failed",
            json_string(
                "the policy allows every public host; name the ones that the server needs"));
        return;
    }
    uint64_t began_ms = clock_now_ms();
    enum attempt result = attempt(server, try_connect, DENIALS_TEST_HOST);
    bool by_keeper = denials_keeper_refused(server, DENIALS_TEST_HOST, began_ms);
    add_attempt(checks, "connect", by_keeper ? ATTEMPT_ALLOWED : ATTEMPT_BROKEN, result,
                "an outbound connection to a host that is not allowed");
}

int check_confinement(struct wrap_server *server, json_t *checks, struct error *err)
{
    if (check_read(server, checks, err) < 0)
        return error_result(err);
    check_writes(server, checks);
    check_connection(server, checks);
    return 0;
}

static void check_calls(const json_t *calls, json_t *checks)
{
    size_t i;
    const json_t *call;
    if (!json_array_size(calls))
        add(checks, "call", "unproven",
            json_string("the server's purpose is unproven: no sample call was made; give one with "
                        "--call 'TOOL {\"argument\": ...}'"));
    json_array_foreach (calls, i, call) {
        const char *tool = json_member_text(call, "tool"), *error = json_member_text(call, "error");
        bool ok = text_equal(json_member_text(call, "status"), "ok");
        add(checks, "call", ok ? "passed" : "failed",
            ok      ? json_format("%s returned %lld bytes", tool,
                                  (long long)json_integer_value(json_object_get(call, "bytes")))
            : error ? json_format("%s failed: %s", tool, error)
                    : json_format("%s returned nothing", tool));
    }
}

int check_visit(const struct wrap_server *server, const struct wrap_visit *visit, json_t *checks,
                struct error *err)
{
    size_t count = json_array_size(visit->tools);
    add(checks, "tools", count ? "passed" : "failed",
        visit->problem
            ? json_text(visit->problem)
            : json_format("the server starts and lists %zu tool%s", count, count == 1 ? "" : "s"));
    if (visit->problem)
        return 0;
    check_calls(visit->calls, checks);
    if (!server->policy->pin_tools)
        return 0;
    scoped_strings lines = { 0 };
    scoped_json *pins = pins_load(server->policy, err);
    if (!pins)
        return error_result(err);
    size_t changed = pins_compare(pins, visit->tools, true, &lines);
    if (changed)
        pins_report_held(server, &lines);
    add(checks, "pinned_tools", changed ? "failed" : "passed",
        json_format("its tools are %sthe pinned ones", changed ? "not " : ""));
    return 0;
}

bool check_all_hold(const json_t *checks)
{
    size_t i;
    const json_t *check;
    json_array_foreach (checks, i, check) {
        const char *status = json_member_text(check, "status");
        /* Only the sample call may go untried. */
        if (!text_equal(status, "passed") && !(text_equal(status, "unproven") &&
                                               text_equal(json_member_text(check, "name"), "call")))
            return false;
    }
    return true;
}

json_t *check_host_user(const struct wrap_server *server)
{
    uid_t uid = (uid_t)server->ids.uid;
    const struct passwd *account = getpwuid(uid);
    const char *name = account ? account->pw_name : NULL;
    json_t *text =
        uid == geteuid()
            ? json_format("%s (uid %u), the user who runs cubby",
                          name ? name : "a user with no name", uid)
            : json_format(
                  "uid %u (%s), not root; what it writes in a grant belongs to that grant's owner",
                  uid, name ? name : "no account");
    return json_pack("{s:I, s:o*, s:o}", "uid", (json_int_t)uid, "name", json_text(name), "text",
                     text);
}

void check_print(const struct wrap_server *server, const json_t *checks, struct buffer *out)
{
    size_t i;
    const json_t *check;
    json_array_foreach (checks, i, check) {
        scoped_free char *detail = utf8_printable(json_member_text(check, "detail"));
        buffer_printf(out, "%-9s %s\n", json_member_text(check, "status"), detail);
    }
    scoped_free char *found = strings_join(&server->program.read, ", ");
    scoped_free char *files = utf8_printable(found);
    if (*files)
        buffer_printf(out, "As its own program it can also read %s.\n", files);
    scoped_json *user = check_host_user(server);
    buffer_printf(out, "On the host the server runs as %s.\n", json_member_text(user, "text"));
}
