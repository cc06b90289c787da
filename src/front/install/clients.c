#include "front/install/clients.h"

#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/random.h"
#include "store/settings.h"

#define XDG "XDG_CONFIG_HOME", ".config"

/* clang-format off */
static const struct client clients[] = {
    { "claude-code", "CLAUDE_CONFIG_DIR", ".", ".claude.json",
      .keys = { "mcpServers" }, edit_json, ENTRY_TYPED },
    { "claude-desktop", XDG, "Claude/claude_desktop_config.json",
      .keys = { "mcpServers" }, edit_json, .passes = PASSES_NONE },
    { "codex", "CODEX_HOME", ".codex", "config.toml",
      .keys = { "mcp_servers" }, edit_toml, .passes = PASSES_LISTED,
      "`codex exec` cannot ask you, and refuses the tools unless the entry also has this line:\n"
      "default_tools_approval_mode = \"approve\"" },
    { "cursor", NULL, ".cursor", "mcp.json", .keys = { "mcpServers" }, edit_json },
    { "gemini", "GEMINI_CLI_HOME", ".", ".gemini/settings.json",
      .keys = { "mcpServers" }, edit_json, .passes = PASSES_REFERENCED },
    { "vscode", XDG, "Code/User/mcp.json", .keys = { "servers" }, edit_json, ENTRY_TYPED },
    { "opencode", XDG, "opencode/opencode.json", "opencode/opencode.jsonc",
      .keys = { "mcp" }, edit_json, ENTRY_ONE_LIST },
    { "openclaw", "OPENCLAW_STATE_DIR", ".openclaw", "openclaw.json",
      .keys = { "mcp", "servers" }, edit_json, .passes = PASSES_REFERENCED },
    { "hermes", "HERMES_HOME", ".hermes", "config.yaml",
      .keys = { "mcp_servers" }, edit_yaml, .passes = PASSES_REFERENCED },
};
/* clang-format on */

/* "VS Code" is "vscode", "claude_code" is "claude-code", and "Gemini CLI" is "gemini". */
static bool is_spelling_of(const char *given, const char *name)
{
    for (;; given++, name++) {
        given += strspn(given, " _-");
        name += strspn(name, "-");
        if (!*given || strncasecmp(given, name, 1) != 0)
            return !*name && (!*given || strcasecmp(given, "cli") == 0);
    }
}

const struct client *client_find(const char *name, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        if (is_spelling_of(name, clients[i].name))
            return &clients[i];
    error_set(err, EINVAL, "there is no client '%.80s'; choose", name);
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        error_append(err, "%s %s", i ? "," : "", clients[i].name);
    error_append(err, ". For another, `cubby install cursor --print` gives the usual form");
    return NULL;
}

char *client_file(const struct client *client)
{
    const char *moved = client->variable ? getenv(client->variable) : NULL;
    scoped_free char *home = settings_home(), *folder = NULL;
    if (moved && *moved == '/')
        folder = xstrdup(moved);
    else if (home)
        folder =
            text_equal(client->folder, ".") ? take(home) : xformat("%s/%s", home, client->folder);
    else
        return NULL;
    scoped_free char *other =
        client->other_file ? xformat("%s/%s", folder, client->other_file) : NULL;
    return other && access(other, F_OK) == 0 ? take(other) : xformat("%s/%s", folder, client->file);
}

static void add_variables(const struct client *client, const struct entry_variables *variables,
                          json_t *entry)
{
    scoped_json *env = json_copy(variables->values);
    const struct strings *secret = &variables->secret;
    for (size_t i = 0; client->passes == PASSES_REFERENCED && i < secret->count; i++)
        json_put(env, secret->items[i], json_format("${%s}", secret->items[i]));
    if (json_object_size(env))
        json_put(entry, client->shape == ENTRY_ONE_LIST ? "environment" : "env", json_incref(env));
    if (client->passes == PASSES_LISTED && secret->count)
        json_put(entry, "env_vars", json_names(secret));
}

json_t *client_entry(const struct client *client, const char *program, const struct strings *args,
                     const struct entry_variables *variables)
{
    json_t *list = json_array();
    for (size_t i = 0; i < args->count; i++)
        json_array_append_new(list, json_text(args->items[i]));
    if (client->shape == ENTRY_ONE_LIST)
        json_array_insert_new(list, 0, json_text(program));
    json_t *entry =
        client->shape == ENTRY_ONE_LIST
            ? json_pack("{s:s, s:o, s:b}", "type", "local", "command", list, "enabled", true)
            : json_pack("{s:s*, s:o, s:o}", "type", client->shape == ENTRY_TYPED ? "stdio" : NULL,
                        "command", json_text(program), "args", list);
    add_variables(client, variables, entry);
    return entry;
}

int config_save(const char *path, struct bytes text, struct error *err)
{
    scoped_free char *real = realpath(path, NULL), *folder = NULL, *name = NULL;
    scoped_free char *draft = random_name(".cubby-", 12);
    struct stat old = { .st_mode = 0600, .st_uid = (uid_t)-1, .st_gid = (gid_t)-1 };
    if (!real && lstat(path, &(struct stat){ 0 }) == 0)
        return fail(err, ENOENT, "%s is a link to nothing; mend or remove it", path);
    if (real && (stat(real, &old) < 0 || access(real, W_OK) < 0))
        return fail(err, errno, "cannot write %s: %m", path);
    path_split(real ? real : path, &folder, &name);
    scoped_fd dir_fd = folder_make(AT_FDCWD, folder, 0700);
    scoped_fd fd =
        dir_fd < 0 ? -1 : openat(dir_fd, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0 && fd_write_all(fd, text.data, text.size) == 0 &&
        (fchown(fd, old.st_uid, old.st_gid) == 0 || old.st_uid == geteuid()) &&
        fchmod(fd, old.st_mode & 0777) == 0 && fsync(fd) == 0 &&
        renameat(dir_fd, draft, dir_fd, name) == 0)
        return 0;
    error_set(err, errno, "cannot write %s: %m", path);
    unlinkat(dir_fd, draft, 0);
    return error_result(err);
}
