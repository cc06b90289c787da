#include "front/wrap/denials.h"

#include <limits.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/file.h"
#include "front/wrap/paths.h"
#include "policy/policy.h"
#include "sandbox/outcome.h"
#include "store/audit.h"

#define DENIALS_MAX 500
#define HIDDEN_REASON "it is hidden as a likely credential"

/* Language runtimes and libc look here by habit, and manage without. */
static const char *const routine[] = {
    "/proc",
    "/sys",
    "/dev",
    "/run/systemd",
    "/run/nscd",
    "/etc/gai.conf",
    "/etc/host.conf",
    "/etc/ld.so.preload",
    "/etc/ssl/private",
    "/etc/localtime",
    "/etc/netconfig",
    NULL,
};

/* The grants that would allow it, as flags. NULL if none would. */
static char *grant_flags(const json_t *denial)
{
    const char *key;
    json_t *value;
    scoped_strings words = { 0 };
    json_object_foreach (json_object_get(denial, "grant"), key, value) {
        scoped_free char *text = json_name_value(value);
        strings_adopt(&words, xformat("--%s", key));
        strings_adopt(&words, wrap_quote(text));
    }
    return words.count ? strings_join(&words, " ") : NULL;
}

static void log_denial(const struct wrap_server *server, json_t *denial, const char *flags)
{
    static const char *const copied[] = { "access", "port" };
    scoped_json *entry = wrap_server_event(server, "refusal");
    json_put(entry, "outcome", json_string("denied"));
    for (size_t i = 0; i < COUNT_OF(copied); i++)
        json_put(entry, copied[i], json_incref(json_object_get(denial, copied[i])));
    /* The server chose these words, and may have put a secret in them. */
    const char *const texts[][2] = { { "path", json_member_text(denial, "path") },
                                     { "host", json_member_text(denial, "host") },
                                     { "grant", flags } };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (texts[i][1])
            json_put(entry, texts[i][0], audit_without_secrets(texts[i][1], &server->secrets));
    wrap_server_log(server, entry);
}

/* Takes `denial`. */
static void report(struct wrap_server *server, json_t *denial, const char *what)
{
    scoped_json *owned = denial;
    size_t count = json_array_size(server->denials);
    if (server->installing)
        json_put(denial, "installer", json_true());
    for (size_t i = 0; i < count; i++)
        if (json_equal(json_array_get(server->denials, i), denial))
            return;
    if (count == DENIALS_MAX)
        return;
    json_array_append(server->denials, owned);
    scoped_free char *flags = grant_flags(denial);
    scoped_free char *line =
        xformat("refused %s: %s%s%s%s", what, json_member_text(denial, "reason"), flags ? "; " : "",
                flags ? flags : "", flags ? " would allow it" : "");
    scoped_json *discreet = audit_without_secrets(line, &server->secrets);
    say("%s", json_string_value(discreet));
    log_denial(server, denial, flags);
    if (count + 1 == DENIALS_MAX)
        say("that makes %d refusals; no more are reported", DENIALS_MAX);
}

/* Paths */

/* NULL if it can be granted. */
static const char *why_not_grantable(const struct wrap_server *server, const char *path)
{
    struct stat found;
    if (paths_holder(&server->private_paths, path))
        return "no grant can show cubby's own files or the session's sockets";
    if (path_beneath(path, WRAP_PACKAGE_AT))
        return "its own package is read-only; have it use a file in its home or in a --write "
               "folder, by a variable or an argument that its README names";
    if (text_equal(path, "/"))
        return "its folder must exist on the host, and be granted with --write";
    if (stat(path, &found) < 0 || !(S_ISDIR(found.st_mode) || S_ISREG(found.st_mode)))
        return "only folders and regular files can be granted";
    return NULL;
}

/* `grant` is the path that --read or --write would take. */
static void report_path(struct wrap_server *server, const char *access, const char *path,
                        const char *grant, const char *reason)
{
    const char *obstacle = why_not_grantable(server, grant);
    json_t *denial = json_pack("{s:s, s:o, s:s}", "access", access, "path", json_name(path),
                               "reason", obstacle ? obstacle : reason);
    if (!obstacle)
        json_put(denial, "grant", json_pack("{s:o}", access, json_name(grant)));
    scoped_free char *what = xformat("to %s %s", access, path);
    report(server, denial, what);
}

static bool is_scratch(const char *folder)
{
    return text_equal(folder, "/tmp") || text_equal(folder, "/var/tmp");
}

/* Whether it is the private home's job to stand in for `path`. */
static bool is_kept_privately(const struct wrap_server *server, const char *path)
{
    const char *rest = path_beneath(path, server->user_home);
    return rest && (!*rest || *rest == '.') && !paths_holder(&server->shown, path);
}

static bool is_shown(const struct wrap_server *server, const char *path)
{
    return paths_is_system(path) || paths_holder(&server->shown, path) ||
           paths_holder(&server->write, path);
}

static bool is_routine(const char *path)
{
    for (const char *const *folder = routine; *folder; folder++)
        if (path_beneath(path, *folder))
            return true;
    return false;
}

/* Whether it is in order that the box has a folder of its own in the place of this one. */
static bool may_stand_in(const struct wrap_server *server, const char *folder)
{
    const struct strings *own = &server->program.read;
    for (size_t i = 0; i < own->count; i++) { /* Python lists the folder of its script. */
        const char *rest = path_beneath(own->items[i], folder);
        if (rest && !strchr(rest, '/'))
            return true;
    }
    return is_kept_privately(server, folder) || is_scratch(folder) || text_equal(folder, "/") ||
           path_beneath(folder, "/etc");
}

/* For what is granted, and was missing all the same. */
static void explain_missing(struct wrap_server *server, const char *path)
{
    scoped_free char *place = paths_locate(path);
    if (place && !is_shown(server, place))
        report_path(server, "read", path, place, "it is a link outside the grants");
}

static void judge_read(struct wrap_server *server, const char *path, bool hollow)
{
    struct stat found;
    scoped_free char *real = realpath(path, NULL);
    if (!real || is_routine(real) || stat(real, &found) < 0)
        return;
    if (paths_holder(&server->hidden, real)) {
        report_path(server, "read", path, real, HIDDEN_REASON);
        return;
    }
    if (is_shown(server, real) && !paths_holder(&server->sandbox.record.masks, real)) {
        if (!hollow)
            explain_missing(server, path);
        return;
    }
    if (hollow && (S_ISDIR(found.st_mode) ? may_stand_in(server, real) : !found.st_size))
        return;
    report_path(server, "read", path, real,
                hollow ? "it is outside the grants, so the server saw an empty stand-in"
                       : "it is outside the grants");
}

void denials_from_home(struct wrap_server *server, int home_fd)
{
    for (size_t i = 1; i < server->command.count; i++) {
        const char *path = server->command.items[i], *rest = path_beneath(path, server->user_home);
        scoped_strings names = { 0 };
        scoped_fd fd = rest && *rest ? folder_open(home_fd, rest) : -1;
        if (fd >= 0 && folder_list(fd, &names) >= 0 && !names.count)
            judge_read(server, path, true);
    }
}

static char *nearest_folder(const char *path)
{
    scoped_free char *parent = paths_parent(path);
    char *real = realpath(parent, NULL);
    return real || text_equal(parent, path) ? real : nearest_folder(parent);
}

/* The least that must be writable for it: the file, or the folder whose entries would change. */
static char *write_target(const struct wrap_server *server, const char *path, bool entry)
{
    struct stat found;
    scoped_free char *real = realpath(path, NULL);
    if (!entry)
        return take(real);
    scoped_free char *folder = nearest_folder(path);
    bool stand_in = folder && (is_scratch(folder) || text_equal(folder, server->user_home));
    bool made_anew =
        real && stat(real, &found) == 0 && S_ISDIR(found.st_mode) && !is_shown(server, real);
    return real && (stand_in || made_anew) ? take(real) : take(folder);
}

/* Whether it is a new name of the kind that a person would look for at the top of their home. */
static bool is_visible_in_home(const struct wrap_server *server, const char *path)
{
    const char *rest = path_beneath(path, server->user_home);
    return rest && *rest && *rest != '.';
}

static void judge_write(struct wrap_server *server, const char *path, bool entry)
{
    bool in_package = path_beneath(path, WRAP_PACKAGE_AT) != NULL;
    if (strstr(path, "/__pycache__") || (in_package && server->installing))
        return;
    scoped_free char *target = in_package ? xstrdup(path) : write_target(server, path, entry);
    if (!target || is_routine(target) || is_scratch(target))
        return;
    if (paths_holder(&server->hidden, target)) {
        report_path(server, "write", path, target, HIDDEN_REASON);
        return;
    }
    const char *writable = paths_holder(&server->write, target);
    const char *readable = paths_holder(&server->shown, target);
    if (writable ? (!readable || strlen(readable) <= strlen(writable)) &&
                       !paths_holder(&server->private_paths, target)
                 : is_kept_privately(server, target) && !is_visible_in_home(server, path))
        return;
    report_path(server, "write", path, target,
                readable || paths_is_system(target)
                    ? "it is read-only"
                    : "it is outside the grants, so nothing reached the host");
}

/* An overlay passes on neither the host's events nor its locks. */
static void judge_watch(struct wrap_server *server, const char *path, const char *reason)
{
    const char *grant = paths_holder(&server->read, path);
    scoped_strings bound = { 0 };
    paths_add_real(&bound, &server->policy->watch);
    strings_extend(&bound, &server->write);
    if (grant && !paths_holder(&bound, path))
        report_path(server, "watch", grant, grant, reason);
}

/* SQLite looks for one whenever it opens a database. */
static bool is_journal(const char *path)
{
    const char *dash = strrchr(path, '-');
    return dash && text_index(WORDS("-journal", "-wal"), dash) >= 0;
}

bool denials_strands(const struct wrap_server *server, const char *path)
{
    return !is_shown(server, path) &&
           (path_beneath(path, server->user_home) || path_beneath(path, "/tmp") ||
            path_beneath(path, "/var/tmp"));
}

/* Hosts */

static void report_listener(struct wrap_server *server, unsigned port)
{
    scoped_free char *number = xformat("%u", port), *what = xformat("visitors to port %u", port);
    if (!server->installing && !strings_contain(&server->policy->publish, number))
        report(server,
               json_pack("{s:s, s:i, s:s, s:{s:s}}", "access", "listen", "port", port, "reason",
                         "nothing on the host can reach it", "grant", "publish", number),
               what);
}

static json_t *host_grant(const struct wrap_server *server, const struct endpoint *target)
{
    scoped(policy_fini) struct network_policy open = { .mode = NETWORK_WEB };
    const struct network_policy *policy = &server->sandbox.record.network;
    strings_add(&open.allow_hosts, "*");
    strings_extend(&open.web_ports, &policy->web_ports);
    enum verdict verdict = policy_judge(&open, target).verdict;
    json_t *grant = json_object();
    if (verdict != VERDICT_NOT_PUBLIC && !patterns_cover(&policy->allow_hosts, target->host.text))
        json_put(grant, server->installing ? "install-host" : "allow-host",
                 json_text(target->host.text));
    if (server->installing)
        return grant;
    if (verdict == VERDICT_PORT) {
        scoped_free char *ports = strings_join(&policy->web_ports, ",");
        json_put(grant, "web-ports", json_format("%s,%u", ports, target->port));
    } else if (target->port && !json_object_size(grant)) {
        json_put(grant, "allow-private", json_text(endpoint_text(target, 0).text));
    }
    return grant;
}

static void report_host(struct wrap_server *server, const struct endpoint *target,
                        enum verdict verdict, const char *why)
{
    bool grantable = verdict >= VERDICT_OFFLINE && verdict <= VERDICT_NOT_PUBLIC;
    scoped_json *grant = grantable ? host_grant(server, target) : json_object();
    json_t *denial =
        json_pack("{s:s, s:o}", "access", "connect", "host", json_text(target->host.text));
    if (target->port)
        json_put_number(denial, "port", target->port);
    json_put(denial, "reason",
             grantable && !json_object_size(grant) && !server->installing
                 ? json_format("%s; --allow-private %s:PORT would allow it", why, target->host.text)
                 : json_text(why));
    if (json_object_size(grant))
        json_put(denial, "grant", take(grant));
    scoped_free char *what = xformat("to connect to %s", endpoint_text(target, 0).text);
    report(server, denial, what);
}

void denials_from_trace(struct wrap_server *server, const struct trace_event *event)
{
    if (event->type == TRACE_CONNECT) {
        struct ruling ruling = policy_judge(&server->sandbox.record.network, &event->target);
        if (!ruling_allows(&ruling))
            report_host(server, &event->target, ruling.verdict, ruling.why);
        return;
    }
    if (event->type == TRACE_LISTEN)
        report_listener(server, event->target.port);
    const char *path = event->type == TRACE_PATH ? event->path : NULL;
    enum trace_use use = event->use;
    if (!path || *path != '/' || strlen(path) >= PATH_MAX || is_routine(path) ||
        json_array_size(server->denials) == DENIALS_MAX)
        return;
    if (use == TRACE_WATCH)
        judge_watch(server, path, "--read passes on no events");
    else if (is_journal(path) && paths_holder(&server->read, path))
        judge_watch(server, path,
                    "--read passes on no locks, so a database that the host is writing may be read "
                    "in a torn state");
    else if (use == TRACE_MISSING || use == TRACE_HOLLOW)
        judge_read(server, path, use == TRACE_HOLLOW);
    else if (use == TRACE_CHANGE || use == TRACE_ENTRY)
        judge_write(server, path, use == TRACE_ENTRY);
}

static void report_refusal(void *server, const struct refused_connection *refused)
{
    scoped_free char *why = xformat(
        "%s%s",
        refused->verdict == VERDICT_UNREACHABLE ? "it is allowed but cannot be reached: " : "",
        refused->why);
    if (*refused->target.host.text && !text_equal(refused->target.host.text, DENIALS_TEST_HOST))
        report_host(server, &refused->target, refused->verdict, why);
}

uint64_t denials_from_keeper(struct wrap_server *server, uint64_t since_ms)
{
    uint64_t asked_ms = clock_now_ms();
    int more = findings_refused_since(&server->sandbox, since_ms, report_refusal, server);
    if (more > 0 && json_array_size(server->denials) < DENIALS_MAX)
        say("more hosts were refused at once than are listed; `cubby audit` has them all");
    return more < 0 ? since_ms : asked_ms;
}

static void cross_off(void *user, const struct refused_connection *refused)
{
    const char **host = user;
    if (*host && text_equal(refused->target.host.text, *host) &&
        refused->verdict < VERDICT_UNREACHABLE)
        *host = NULL;
}

bool denials_keeper_refused(struct wrap_server *server, const char *host, uint64_t since_ms)
{
    findings_refused_since(&server->sandbox, since_ms, cross_off, &host);
    return !host;
}
