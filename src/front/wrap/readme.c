#include "front/wrap/readme.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "base/random.h"
#include "base/utf8.h"
#include "config.h"
#include "front/wrap/check.h"
#include "front/wrap/paths.h"
#include "front/wrap/secrets.h"

#define README_MAX (16 * MIB)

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
