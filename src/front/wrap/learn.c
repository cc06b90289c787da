#include "front/wrap/learn.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "base/random.h"
#include "base/utf8.h"
#include "config.h"
#include "front/wrap/check.h"
#include "front/wrap/paths.h"
#include "policy/inspection.h"
#include "storage/project/credentials.h"

#define README_MAX (16 * MIB)

/* A server that asks for a credential, or one of these, has not thereby earned it. */
static const char *const sensitive[] = {
    "*/.docker", "*/.npmrc",     "*/.env*",  "*/.mozilla",    "*/keyrings", "*/.*_history",
    "*.pem",     "/etc/shadow*", "/etc/ssh", "/etc/sudoers*", NULL,
};

static bool is_sensitive(const char *path)
{
    for (const char *const *pattern = sensitive; *pattern; pattern++)
        if (fnmatch(*pattern, path, FNM_LEADING_DIR) == 0)
            return true;
    return credential_holds(path);
}

/* NULL if nothing speaks against it. */
static const char *objection(const struct wrap_server *server, const char *key, const char *value)
{
    bool writes = text_equal(key, "write");
    if (text_equal(key, "allow-private"))
        return "it is a private service";
    if (!writes && !text_equal(key, "read"))
        return NULL;
    const char *in_home = path_beneath(value, server->user_home);
    if (path_beneath(server->user_home, value) || (in_home && text_equal(in_home, ".config")))
        return "it holds far more than one server needs";
    if (is_sensitive(value) || paths_holder(&server->hidden, value))
        return "it may hold keys or passwords";
    if (writes && (paths_is_system(value) || path_beneath(value, "/etc") ||
                   (in_home && *in_home == '.') || paths_holder(&server->program.read, value)))
        return "programs or their settings are kept there";
    return NULL;
}

/* `wanted` has a list of values for each key. */
static bool is_covered(const struct wrap_server *server, const json_t *wanted, const char *key,
                       const char *value)
{
    static const char *const wider_keys[] = { "write", "read" };
    size_t count = text_equal(key, "read") ? 2 : text_equal(key, "write") ? 1 : 0;
    for (size_t i = 0; i < count; i++) {
        scoped_strings others = { 0 };
        json_names_value(json_object_get(wanted, wider_keys[i]), &others);
        for (size_t j = 0; j < others.count; j++) {
            const char *rest = path_beneath(value, others.items[j]);
            if (rest && (*rest || !text_equal(key, wider_keys[i])) &&
                !objection(server, wider_keys[i], others.items[j]))
                return true;
        }
    }
    return false;
}

static json_t *gather(const json_t *denials)
{
    size_t i;
    const char *key;
    json_t *denial, *value, *wanted = json_object();
    json_array_foreach (denials, i, denial)
        json_object_foreach (json_object_get(denial, "grant"), key, value) {
            if (!json_object_get(wanted, key))
                json_put(wanted, key, json_array());
            json_array_append(json_object_get(wanted, key), value);
        }
    return wanted;
}

static void propose(const struct wrap_server *server, const char *key, const char *value,
                    struct buffer *out)
{
    scoped_free char *line = wrap_policy_line(key, value);
    const char *against = objection(server, key, value);
    if (wrap_secrets_within(server->policy, &server->secrets, value))
        buffer_printf(out, "# A value for %s is left out, since it holds a variable's value.\n",
                      key);
    else if (line && against)
        buffer_printf(out, "# Tried, but left out, since %s:\n# %s\n", against, line);
    else
        wrap_policy_print_line(key, value, out);
}

void learn_propose(const struct wrap_server *server, struct buffer *out)
{
    const char *key;
    json_t *list;
    scoped_json *wanted = gather(server->denials);
    buffer_append_text(out, LEARN_PROPOSAL_MARK
                       " `cubby wrap --learn`. Nothing is granted until you pass "
                       "it with --policy.\n");
    wrap_policy_print(server->policy, out);
    buffer_append_text(
        out, json_object_size(wanted)
                 ? "\n# The server also tried these. Keep only what it has a reason to reach.\n"
                 : "\n# The server tried nothing more that could be granted.\n");
    json_object_foreach (wanted, key, list) {
        scoped_strings values = { 0 };
        json_names_value(list, &values);
        strings_sort(&values);
        for (size_t i = 0; i < values.count; i++)
            if ((!i || !text_equal(values.items[i], values.items[i - 1])) &&
                !is_covered(server, wanted, key, values.items[i]))
                propose(server, key, values.items[i], out);
    }
    scoped_strings reasons = { 0 };
    for (size_t i = 0; i < json_array_size(server->denials); i++) {
        const json_t *denial = json_array_get(server->denials, i);
        const char *reason = json_member_text(denial, "reason");
        if (!json_object_get(denial, "path") || json_object_get(denial, "grant") ||
            strings_contain(&reasons, reason))
            continue;
        strings_add(&reasons, reason);
        buffer_printf(out, "# But it was refused a path: %s.\n", reason);
    }
}

static json_t *client_configuration(const struct wrap_server *server)
{
    const struct wrap_policy *policy = server->policy;
    scoped_strings args = { 0 };
    scoped_free char *self = program_self();
    scoped_json *env = json_object();
    strings_add(&args, "wrap");
    strings_extend(&args, &policy->flags);
    strings_add(&args, "--");
    strings_extend(&args, &server->command);
    for (size_t i = 0; i < policy->env.count; i++)
        if (!strchr(policy->env.items[i], '='))
            json_put(env, policy->env.items[i], json_string(""));
    for (size_t i = 0; i < policy->secrets.count; i++) {
        scoped_free char *name = secret_name(policy->secrets.items[i]);
        json_put(env, name, json_string(""));
    }
    return json_pack("{s:{s:{s:o, s:o, s:O*}}}", "mcpServers", server->label, "command",
                     json_text(self ? self : "cubby"), "args", json_names(&args), "env",
                     json_object_size(env) ? env : NULL);
}

/* No line here begins with the server's words, so none can end a block or the section. */
static void write_section(const struct wrap_server *server, const json_t *checks,
                          struct buffer *out)
{
    scoped_json *configuration = client_configuration(server);
    scoped_free char *json = json_dumps(configuration, JSON_INDENT(2));
    buffer_printf(out,
                  "## %s, confined by cubby\n\n`cubby wrap --record` rewrites this section.\n\n",
                  server->label);
    buffer_append_text(out, "The policy:\n\n```ini\n");
    wrap_policy_print(server->policy, out);
    buffer_printf(out, "```\n\nThe proof, from cubby " CUBBY_VERSION " on %.10s:\n\n```text\n",
                  clock_text(clock_wall_ms()).text);
    check_print(server, checks, out);
    scoped_free char *pinned = server->package ? utf8_printable(server->package_version) : NULL;
    if (pinned)
        buffer_printf(out, "The installed package is %s.\n", pinned);
    buffer_printf(
        out, "```\n\nThe client's configuration%s:\n\n```json\n%s\n```\n",
        strstr(json, "\"env\": {") ? ", in which the variables are left for you to fill in" : "",
        json);
}

static int refuse_secrets(const struct wrap_server *server, const char *section, struct error *err)
{
    /* In the section, JSON's escapes may disguise one. */
    scoped_free char *command = strings_join(&server->command, " ");
    for (size_t i = 0; i < server->secrets.count; i++) {
        const char *item = server->secrets.items[i], *value = strchr(item, '=') + 1;
        const struct strings one = { server->secrets.items + i, 1 };
        if (wrap_secrets_within(server->policy, &one, section) ||
            wrap_secrets_within(server->policy, &one, command))
            return fail(err, EINVAL,
                        "the value of %.*s is also in the command line or the policy, and would be "
                        "written down; take it out of there, or, if it is no secret, set it in a "
                        "policy file as env = NAME=VALUE",
                        (int)(value - item - 1), item);
    }
    return 0;
}

static const char *find_line(const char *text, const char *line)
{
    for (const char *at = text; (at = strstr(at, line)); at++)
        if (at == text || at[-1] == '\n')
            return at;
    return NULL;
}

int readme_splice(const char *name, struct buffer *old, const char *section, struct buffer *out,
                  struct error *err)
{
    scoped_free char *begin = xformat("<!-- cubby wrap %s: begin -->", name);
    scoped_free char *end = xformat("<!-- cubby wrap %s: end -->", name);
    const char *text = buffer_text(old);
    const char *from = find_line(text, begin), *to = find_line(text, end);
    if (strlen(text) != old->length)
        return fail(err, EINVAL, "it is not UTF-8 text");
    if (!from != !to || from > to || (from && find_line(from + 1, begin)))
        return fail(err, EINVAL, "it must have one line '%s' and, below that, one '%s'; mend them",
                    begin, end);
    buffer_append(out, text, from ? (size_t)(from - text) : old->length);
    if (!from && old->length)
        buffer_append_text(out, text[old->length - 1] == '\n' ? "\n" : "\n\n");
    buffer_printf(out, "%s\n%s%s%s", begin, section, end, to ? to + strlen(end) : "\n");
    return 0;
}

static int replace(int dir_fd, const char *name, const struct buffer *text, struct error *err)
{
    struct stat old;
    scoped_free char *draft = random_name(".cubby-", 12);
    scoped_fd fd = openat(dir_fd, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd >= 0 && fstatat(dir_fd, name, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
        fchown(fd, old.st_uid, old.st_gid) <= 0)
        fchmod(fd, old.st_mode & ACCESSPERMS);
    if (fd >= 0 && fd_write_all(fd, text->data, text->length) == 0 && fsync(fd) == 0 &&
        renameat(dir_fd, draft, dir_fd, name) == 0)
        return 0;
    error_set(err, errno, "cannot write it: %m");
    unlinkat(dir_fd, draft, 0);
    return error_result(err);
}

int readme_record(const struct wrap_server *server, const json_t *checks, const char *path,
                  struct error *err)
{
    struct stat found;
    scoped_buffer section = { 0 }, old = { 0 }, new = { 0 };
    scoped_free char *link = paths_link_within(path, &server->write);
    scoped_free char *real = realpath(path, NULL);
    scoped_free char *place = real ? take(real) : paths_locate(path);
    if (link)
        return fail(err, EPERM, "%.600s is a link that the server could have made", link);
    scoped_free char *folder = place ? paths_parent(place) : NULL;
    scoped_fd dir_fd = folder ? folder_open(AT_FDCWD, folder) : -1;
    if (dir_fd < 0)
        return fail(err, errno, "cannot open its folder: %m");
    if (stat(place, &found) == 0 && !S_ISREG(found.st_mode))
        return fail(err, EINVAL, "it is not a regular file");
    if (file_read(dir_fd, paths_name(place), README_MAX, &old) < 0 && errno != ENOENT)
        return fail(err, errno, "cannot read it: %m");
    write_section(server, checks, &section);
    if (refuse_secrets(server, buffer_text(&section), err) < 0 ||
        readme_splice(server->name, &old, buffer_text(&section), &new, err) < 0)
        return error_result(err);
    return replace(dir_fd, paths_name(place), &new, err);
}
