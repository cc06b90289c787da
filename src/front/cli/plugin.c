/* `cubby plugin`: an Agent Plugin from a registry record. */
#include "front/cli/command.h"

#include <stdio.h>

#include "front/plugin/plugin.h"
#include "store/text_file.h"

static int read_json(const char *path, json_t **json, struct error *err)
{
    scoped_buffer text = { 0 };
    json_error_t problem;
    if (text_file_read(text_equal(path, "-") ? "/dev/stdin" : path, PLUGIN_INPUT_MAX, &text, err) <
        0)
        return error_result(err);
    if (!(*json = json_loadb(buffer_text(&text), text.length, JSON_REJECT_DUPLICATES, &problem)))
        return fail(err, EINVAL, "%s is not JSON: line %d: %s", path, problem.line, problem.text);
    return 0;
}

static int read_record(const struct invocation *invocation, struct plugin *plugin,
                       struct error *err)
{
    const char *path = invocation->operands.items[0], *use = invocation_option(invocation, "use");
    const char *name = invocation_option(invocation, "name");
    scoped_json *document = NULL;
    scoped_free char *folder = NULL;
    char *end = "";
    size_t choice = use ? strtoul(use, &end, 10) : 0;
    if (use && (*end || !choice))
        return fail(err, EINVAL, "--use takes a number from 1");
    if (read_json(path, &document, err) < 0)
        return error_result(err);
    if (listing_read(&plugin->listing, document, invocation_option(invocation, "server"), err) < 0)
        return fail_context(err, "%s", path);
    path_split(text_equal(path, "-") ? "standard input" : path, &folder, &plugin->origin);
    const char *last = strrchr(plugin->listing.name, '/');
    plugin->name = plugin_valid_name(name   ? name
                                     : last ? last
                                            : plugin->listing.name,
                                     true, PLUGIN_NAME_MAX);
    if (!*plugin->name)
        return fail(err, EINVAL,
                    "a plugin's name needs a letter or digit from a-z and 0-9; give --name");
    return wiring_choose(&plugin->wiring, &plugin->listing, choice, err);
}

static int read_grants(const struct invocation *invocation, struct plugin *plugin,
                       struct error *err)
{
    static const char *const kinds[] = { "read", "write", "allow-host", "env" };
    bool wrapped =
        invocation_option(invocation, "probe") || invocation_option(invocation, "confine");
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        scoped_strings values = { 0 };
        invocation_option_values(invocation, kinds[i], &values);
        for (size_t j = 0; j < values.count; j++) {
            if (!wrapped)
                return fail(err, EINVAL, "--%s has an effect only with --probe or --confine",
                            kinds[i]);
            if (i < 2 && !strchr("/~", *values.items[j]))
                return fail(err, EINVAL,
                            "--%s needs a whole path, since clients start in another folder",
                            kinds[i]);
            if (text_equal(kinds[i], "env") && strchr(values.items[j], '='))
                return fail(err, EINVAL,
                            "--env takes only a name, so that no value is written down");
            strings_adopt(&plugin->grants, xformat("--%s=%s", kinds[i], values.items[j]));
        }
    }
    return 0;
}

static int read_jobs(const char *path, struct plugin *plugin, struct error *err)
{
    if (!path)
        return 0;
    if (read_json(path, &plugin->jobs, err) < 0)
        return error_result(err);
    return plugin_check_jobs(plugin->jobs, err) < 0 ? fail_context(err, "%s", path) : 0;
}

static void warn(const struct plugin *plugin)
{
    const struct wiring *wiring = &plugin->wiring;
    for (size_t i = 0; !wiring->entry && i < wiring->refused.count; i++)
        print_notice("the record cannot be wired, so the plugin starts nothing. %s",
                     wiring->refused.items[i]);
    if (wiring->entry && !wiring->pinned)
        print_notice("the server's version is not pinned; LIMITS.md says why");
    if (json_object_get(plugin->observed, "problem"))
        print_notice("the server did not list its tools: %s",
                     member_text(plugin->observed, "problem"));
}

static int make_plugin(struct invocation *invocation, struct error *err)
{
    const char *folder = invocation_option(invocation, "output"),
               *spec = invocation_option(invocation, "spec");
    scoped(plugin_fini) struct plugin plugin = { .spec = spec ? spec : "1.1.0" };
    scoped_strings variables = { 0 };
    invocation_option_values(invocation, "env", &variables);
    if (!folder || !*folder)
        return fail(err, EINVAL, "say where the plugin goes, with -o DIR");
    if (!text_equal(plugin.spec, "1.1.0") && !text_equal(plugin.spec, "1.0.0"))
        return fail(err, EINVAL, "--spec is 1.1.0 or 1.0.0");
    if (plugin_check_folder(folder, invocation_option(invocation, "force"), err) < 0 ||
        read_record(invocation, &plugin, err) < 0 || read_grants(invocation, &plugin, err) < 0 ||
        read_jobs(invocation_option(invocation, "jobs"), &plugin, err) < 0)
        return error_result(err);
    if (invocation_option(invocation, "probe") && plugin_probe(&plugin, &variables, err) < 0)
        return fail_context(err, "--probe");
    if (invocation_option(invocation, "confine") && wiring_confine(&plugin, err) < 0)
        return fail_context(err, "--confine");
    plugin_add_manifests(&plugin);
    plugin_add_skills(&plugin);
    plugin_add_readme(&plugin);
    plugin_add_limits(&plugin);
    if (plugin_write(&plugin, folder, err) < 0)
        return error_result(err);
    warn(&plugin);
    printf("Wrote the plugin %s to %s. Read its LIMITS.md first.\n", plugin.name, folder);
    if (text_equal(plugin.spec, "1.1.0"))
        puts("Codex and OpenClaw refuse a plugin of version 1.1.0. For them, give --spec 1.0.0.");
    return 0;
}

const struct command commands_plugin[] = {
    { "plugin", "RECORD -o DIR [OPTIONS]",
      "Make an Agent Plugin from an MCP registry record. It writes only what the record supports, "
      "and says what that leaves open in LIMITS.md. RECORD is a JSON file, or - for standard "
      "input.",
      (const struct option_row[]){
          { "output", "DIR", "The plugin's folder. -o is the same.", 'o' },
          { "force", NULL, "Write over the plugin files in a folder that is not empty." },
          { "spec", "VERSION", "1.1.0, or 1.0.0 for loaders that refuse that." },
          { "name", "NAME", "The plugin's name, instead of the last part of the server's." },
          { "server", "NAME", "Which record to take from a list." },
          { "use", "N", "Which of the record's packages and remotes to wire, counting from 1." },
          { "jobs", "FILE", "Your own jobs, which become the skills." },
          { "probe", NULL, "Run the server once under cubby wrap, and add what was observed." },
          { "confine", NULL, "Wire the server through cubby wrap." },
          { "read", "PATH", "With those two: a grant, as for cubby wrap. Repeatable." },
          { "write", "PATH", "The same." },
          { "allow-host", "HOST", "The same." },
          { "env", "NAME", "The same." },
          { 0 } },
      .min_operands = 1, .max_operands = 1, .unlogged = true, .run = make_plugin },
    { 0 },
};
