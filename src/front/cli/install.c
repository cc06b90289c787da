/* `cubby install` and `cubby uninstall`: cubby's entry in an MCP client. */
#include "front/cli/command.h"

#include <stdio.h>

#include "base/file.h"
#include "base/program.h"
#include "front/install/clients.h"
#include "front/profiles/profile.h"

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

static int check_text(const char *program, const struct strings *args, struct error *err)
{
    scoped_free char *joined = strings_join(args, " ");
    scoped_json *valid = json_pack("[s, s]", program, joined);
    return valid
               ? 0
               : fail(err, EINVAL, "a client's configuration can hold only UTF-8 paths and values");
}

/* `keys` gets the way to the entry. NULL on failure. */
static const struct client *find_entry(const struct invocation *invocation, const char *keys[4],
                                       struct error *err)
{
    const struct client *client = client_find(invocation->operands.items[0], err);
    const char *name = invocation_option(invocation, "name");
    size_t depth = 0;
    for (; client && client->keys[depth]; depth++)
        keys[depth] = client->keys[depth];
    keys[depth] = name ? name : "cubby";
    if (!name || (*name && !name[strspn(name, NAME_CHARACTERS)] && strlen(name) <= 64))
        return client;
    error_set(err, EINVAL, "--name must be 1 to 64 letters, digits, _ and -");
    return NULL;
}

static int check_variables(const struct client *client, const struct entry_variables *variables,
                           struct error *err)
{
    scoped_free char *names = strings_join(&variables->secret, ", ");
    if (client->passes == PASSES_NONE && variables->needed.count)
        return fail(err, EINVAL,
                    "%s passes none of its variables to a server, so %s would be missing; set `env "
                    "= NAME=VALUE` in cubby's config.ini instead",
                    client->name, variables->needed.items[0]);
    if (*names)
        print_notice(client->passes == PASSES_NONE
                         ? "the server will lack %s, which may hold secrets"
                         : "start the client with %s set; the entry has no secret's value",
                     names);
    return 0;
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

static int edit_file(const struct client *client, struct entry_edit edit, const char *path,
                     struct buffer *old, struct buffer *new, struct error *err)
{
    if (file_read(AT_FDCWD, path, CONFIG_MAX, old) < 0 && errno != ENOENT)
        return fail(err, errno, "cannot read %s: %m", path);
    edit.text = (struct bytes){ buffer_text(old), old->length };
    int found = memchr(edit.text.data, 0, old->length) ? fail(err, EINVAL, "it is not UTF-8 text")
                                                       : client->edit(&edit, new, err);
    if (found >= 0)
        return found;
    error_append(err, ". Nothing was changed; %s by hand",
                 edit.entry ? "--print gives the entry to add" : "remove the entry");
    return fail_context(err, "cannot edit %s", path);
}

static int update_file(const struct invocation *invocation, const struct client *client,
                       struct entry_edit edit, struct error *err)
{
    const char *file = invocation_option(invocation, "file");
    scoped_free char *path = file ? xstrdup(file) : client_file(client);
    scoped_buffer old = { 0 }, new = { 0 };
    if (!path)
        return fail(err, EINVAL, "there is no home directory; set HOME or give --file");
    scoped_free char *backup = xformat("%s.before-cubby", path);
    int found = edit_file(client, edit, path, &old, &new, err);
    if (found < 0)
        return found;
    if (edit.entry ? text_equal(buffer_text(&new), buffer_text(&old)) : !found) {
        printf(edit.entry ? "%s already has this entry.\n" : "%s has no such entry.\n", path);
        return 0;
    }
    if (found && edit.entry && !invocation_option(invocation, "replace"))
        return fail(err, EEXIST,
                    "%s has a different entry of this name; give --replace, or another --name",
                    path);
    if ((found && config_save(backup, buffer_bytes(&old), err) < 0) ||
        config_save(path, buffer_bytes(&new), err) < 0)
        return error_result(err);
    printf(edit.entry ? "Added cubby to %s. Restart the client to use it.\n"
                      : "Removed the entry from %s. Your sandboxes stay; see `cubby list`.\n",
           path);
    if (found)
        printf("The old file is %s.\n", backup);
    if (edit.entry && client->advice)
        puts(client->advice);
    return 0;
}

static int install(struct invocation *invocation, struct error *err)
{
    const char *keys[4] = { 0 };
    const struct client *client = find_entry(invocation, keys, err);
    scoped_free char *program = program_self();
    scoped_strings args = { 0 }, tools = { 0 };
    scoped(entry_variables_fini) struct entry_variables variables = { 0 };
    /* A client would say only that the server did not start. */
    if (!client || !invocation_toolset(invocation, &tools, err))
        return error_result(err);
    if (!program)
        return fail(err, ENOTSUP, "cannot find cubby's own path; it needs /proc to be mounted");
    build_arguments(invocation, &args);
    const struct profile *profile = profile_named_in(&args);
    if (check_text(program, &args, err) < 0 ||
        entry_variables_find(&variables, &invocation->settings, profile ? profile->variables : NULL,
                             err) < 0 ||
        check_variables(client, &variables, err) < 0)
        return error_result(err);
    scoped_json *entry = client_entry(client, program, &args, &variables);
    const struct entry_edit edit = { .keys = keys, .entry = entry };
    return invocation_option(invocation, "print") ? print_snippet(client, edit, err)
                                                  : update_file(invocation, client, edit, err);
}

static int uninstall(struct invocation *invocation, struct error *err)
{
    const char *keys[4] = { 0 };
    const struct client *client = find_entry(invocation, keys, err);
    return client ? update_file(invocation, client, (struct entry_edit){ .keys = keys }, err)
                  : error_result(err);
}

const struct command commands_install[] = {
    { "install", "CLIENT [SETTINGS]",
      "Add cubby to an MCP client. CLIENT is claude-code, claude-desktop, codex, cursor, gemini, "
      "vscode, opencode, openclaw or hermes. Settings given as flags or variables become the "
      "server's. The rest of the client's file stays as it is.",
      (const struct option_row[]){
          { "print", NULL, "Print the entry, and change nothing." },
          { "name", "NAME", "The server's name in the client. Default: cubby." },
          { "file", "FILE", "The file to edit, such as a project's, instead of the user's." },
          { "replace", NULL, "Replace a different entry of that name, keeping the old file." },
          { "profile", "NAME", "As for `cubby mcp`." },
          { "tools", "LIST", "As for `cubby mcp`." },
          { 0 } },
      .min_operands = 1, .max_operands = 1, .unlogged = true, .run = install },
    { "uninstall", "CLIENT", "Remove cubby from an MCP client, keeping the old file.",
      (const struct option_row[]){
          { "name", "NAME", "As for `cubby install`." }, { "file", "FILE", "The same." }, { 0 } },
      .min_operands = 1, .max_operands = 1, .unlogged = true, .run = uninstall },
    { 0 },
};
