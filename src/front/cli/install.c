/* `cubby install`: adds cubby to an MCP client. */
#include "front/cli/command.h"

#include <stdio.h>

#include "base/file.h"
#include "base/program.h"
#include "front/install/clients.h"

#define CONFIG_MAX (256 * MIB)
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

/* Paths are given as cubby resolved them, since the client starts it in another folder. That
 * folder is just what `--project .` is for. */
static void add_settings(const struct invocation *invocation, struct strings *args)
{
    const struct strings *given = &invocation->flags;
    for (size_t i = 0; i < given->count; i++) {
        scoped_free char *name = xstrndup(given->items[i], strcspn(given->items[i], "="));
        const char *value = given->items[i] + strlen(name) + 1;
        const struct setting *setting = setting_find(name);
        bool is_word =
            (setting->choices && text_index(setting->choices, value) >= 0) ||
            (text_equal(setting->name, "project") && text_index(WORDS(".", "./"), value) >= 0);
        bool relative =
            setting->type == SETTING_PATH && *value && !strchr("/~", *value) && !is_word;
        scoped_free char *here = relative ? getcwd(NULL, 0) : NULL;
        strings_adopt(
            args, xformat("--%s=%s%s%s", setting->name, here ? here : "", here ? "/" : "", value));
    }
}

static void build_arguments(const struct invocation *invocation, struct strings *args)
{
    static const char *const passed[] = { "profile", "tools" };
    strings_add(args, "mcp");
    for (size_t i = 0; i < COUNT_OF(passed); i++)
        if (invocation_option(invocation, passed[i]))
            strings_adopt(args,
                          xformat("--%s=%s", passed[i], invocation_option(invocation, passed[i])));
    add_settings(invocation, args);
}

static int check_text(const char *program, const struct strings *args, const char *name,
                      struct error *err)
{
    scoped_free char *joined = strings_join(args, " ");
    scoped_json *valid = json_pack("[s, s]", program, joined);
    if (!*name || name[strspn(name, NAME_CHARACTERS)] || strlen(name) > 64)
        return fail(err, EINVAL, "--name must be 1 to 64 letters, digits, _ and -");
    return valid
               ? 0
               : fail(err, EINVAL, "a client's configuration can hold only UTF-8 paths and values");
}

static int print_snippet(const struct client *client, struct entry_edit edit, struct error *err)
{
    scoped_buffer snippet = { 0 };
    edit.text = (struct bytes){ "", 0 };
    if (client->edit(&edit, &snippet, err) < 0)
        return error_result(err);
    fputs(buffer_text(&snippet), stdout);
    return 0;
}

static int update_file(const struct client *client, struct entry_edit edit, const char *path,
                       bool may_replace, struct error *err)
{
    scoped_buffer old = { 0 }, new = { 0 };
    scoped_free char *backup = xformat("%s.before-cubby", path);
    if (file_read(AT_FDCWD, path, CONFIG_MAX, &old) < 0 && errno != ENOENT)
        return fail(err, errno, "cannot read %s: %m", path);
    edit.text = (struct bytes){ buffer_text(&old), old.length };
    int replaces = memchr(old.data, 0, old.length) ? fail(err, EINVAL, "it is not UTF-8 text")
                                                   : client->edit(&edit, &new, err);
    if (replaces < 0) {
        error_append(err, ". Nothing was changed; --print gives the entry to add by hand");
        return fail_context(err, "cannot edit %s", path);
    }
    if (text_equal(buffer_text(&new), old.data)) {
        printf("%s already has this entry.\n", path);
        return 0;
    }
    if (replaces && !may_replace)
        return fail(err, EEXIST,
                    "%s has a different entry of this name; give --replace, or another --name",
                    path);
    if ((replaces && config_save(backup, edit.text, err) < 0) ||
        config_save(path, (struct bytes){ new.data, new.length }, err) < 0)
        return error_result(err);
    printf("Added cubby to %s. Restart the client to use it.\n", path);
    if (replaces)
        printf("The old file is %s.\n", backup);
    return 0;
}

static int install(struct invocation *invocation, struct error *err)
{
    const struct client *client = client_find(invocation->operands.items[0], err);
    const char *name = invocation_option(invocation, "name"), *keys[4] = { 0 };
    const char *file = invocation_option(invocation, "file");
    scoped_free char *program = program_self();
    scoped_strings args = { 0 }, tools = { 0 };
    size_t depth = 0;
    /* A client would say only that the server did not start. */
    if (!client || !invocation_toolset(invocation, &tools, err))
        return error_result(err);
    if (!program)
        return fail(err, ENOTSUP, "cannot find cubby's own path; it needs /proc to be mounted");
    for (; client->keys[depth]; depth++)
        keys[depth] = client->keys[depth];
    keys[depth] = name ? name : "cubby";
    build_arguments(invocation, &args);
    if (check_text(program, &args, keys[depth], err) < 0)
        return error_result(err);
    scoped_json *entry = client_entry(client, program, &args);
    const struct entry_edit edit = { .keys = keys, .entry = entry };
    if (invocation_option(invocation, "print"))
        return print_snippet(client, edit, err);
    scoped_free char *path = file ? xstrdup(file) : client_file(client);
    if (!path)
        return fail(err, EINVAL, "there is no home directory; set HOME or give --file");
    return update_file(client, edit, path, invocation_option(invocation, "replace"), err);
}

const struct command commands_install[] = {
    { "install", "CLIENT [SETTINGS]",
      "Add cubby to an MCP client. CLIENT is claude-code, claude-desktop, codex, cursor, vscode, "
      "opencode, openclaw or hermes. Settings given as flags become the server's. The rest of the "
      "client's file stays as it is.",
      (const struct option_row[]){
          { "print", NULL, "Print the entry, and change nothing." },
          { "name", "NAME", "The server's name in the client. Default: cubby." },
          { "file", "FILE", "The file to edit, such as a project's, instead of the user's." },
          { "replace", NULL, "Replace a different entry of that name, keeping the old file." },
          { "profile", "NAME", "As for `cubby mcp`." },
          { "tools", "LIST", "As for `cubby mcp`." },
          { 0 } },
      .min_operands = 1, .max_operands = 1, .unlogged = true, .run = install },
    { 0 },
};
