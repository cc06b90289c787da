/* LIMITS.md, for whoever decides whether to install the plugin. */
#include "front/plugin/plugin.h"

#include "front/install/secrets.h"
#include "front/plugin/output.h"

static void print_stop(const struct plugin *plugin, const char *key, const char *heading,
                       const char *otherwise, struct buffer *page)
{
    const json_t *list = json_object_get(plugin->jobs, key);
    markdown_add(page, "- **%m:**", heading);
    for (size_t i = 0; i < json_array_size(list); i++)
        markdown_add(page, " %m", json_string_value(json_array_get(list, i)));
    markdown_add(page, json_array_size(list) ? "\n" : " %m\n", otherwise);
}

void limits_print_stops(const struct plugin *plugin, struct buffer *page)
{
    print_stop(plugin, "no_tool_for", "No tool for",
               "Whatever the running server does not list. The plugin adds none of its own.", page);
    print_stop(plugin, "needs_a_person", "Needs a person",
               "Supplying inputs and credentials, and agreeing to anything that cannot be undone.",
               page);
    print_stop(plugin, "not_for", "Must not be pointed at",
               "Production systems, or data that you would not give to its author, until a person "
               "has made the checks in LIMITS.md.",
               page);
}

static void print_entry(const struct wiring *wiring, struct buffer *page)
{
    const json_t *args = json_object_get(wiring->entry, "args");
    scoped_buffer line = { 0 };
    buffer_append_text(&line, member_text(wiring->entry, wiring->remote ? "url" : "command"));
    for (size_t i = 0; i < json_array_size(args); i++) {
        const char *word = json_string_value(json_array_get(args, i));
        buffer_printf(&line, strchr(word, ' ') ? " \"%s\"" : " %s", word);
    }
    if (!wiring->entry)
        markdown_add(page,
                     " **The record cannot be wired**, so mcp.json is empty and nothing starts.");
    else if (wiring->remote)
        markdown_add(page, " Your client connects to %c, over %m.", buffer_text(&line),
                     member_text(wiring->entry, "type"));
    else
        markdown_add(page, " Your client runs %c, which downloads the server.", buffer_text(&line));
    if (wiring->confined)
        markdown_add(
            page,
            " **It was rewired.** The record's command is the part after `--`. It runs under "
            "`cubby wrap`, with only the grants that come before. cubby must be on the PATH.");
    for (size_t i = 0; i < wiring->notes.count; i++)
        buffer_printf(page, " %s", wiring->notes.items[i]);
    for (size_t i = 0; i < wiring->refused.count; i++)
        buffer_printf(page, " %s", wiring->refused.items[i]);
    buffer_append_text(page, "\n");
}

static void print_observations(const struct plugin *plugin, struct buffer *page)
{
    const json_t *tools = json_object_get(plugin->observed, "tools");
    const json_t *refusals = json_object_get(plugin->observed, "refusals");
    scoped_free char *grants = strings_join(&plugin->grants, " ");
    markdown_add(page,
                 "\n### What was observed, apart from the record\n\nThe server was started once "
                 "under `cubby wrap`, with %m%c, and asked for its tools. No tool was called. "
                 "It may do otherwise in use, and its descriptions are its own claims.\n\n",
                 *grants ? "" : "its grants set to ", *grants ? grants : "nothing");
    if (json_object_get(plugin->observed, "problem"))
        markdown_add(page, "- **It did not list its tools:** %t\n",
                     member_text(plugin->observed, "problem"));
    for (size_t i = 0; i < json_array_size(tools); i++)
        markdown_add(page, "- It listed the tool %c: \"%t\"\n",
                     member_text(json_array_get(tools, i), "name"),
                     member_text(json_array_get(tools, i), "description"));
    for (size_t i = 0; i < json_array_size(refusals); i++) {
        const json_t *refusal = json_array_get(refusals, i);
        bool host = json_object_get(refusal, "host");
        markdown_add(page, "- %m tried to %t %m%c, and was refused.\n",
                     json_is_true(json_object_get(refusal, "installer")) ? "Its installer" : "It",
                     member_text(refusal, "access"), host ? "to " : "",
                     member_text(refusal, host ? "host" : "path"));
    }
    if (!json_array_size(refusals))
        markdown_add(page, "- No attempt on a host or path outside its grants was seen.\n");
}

static void print_sources(const struct plugin *plugin, struct buffer *page)
{
    const struct listing *listing = &plugin->listing;
    const char *status =
        member_text(listing->official ? listing->official : listing->server, "status");
    markdown_add(page,
                 "## What this is built from\n\nThis plugin is for the server %c, which is the "
                 "work of whoever "
                 "holds that name, not of whoever made this plugin.",
                 listing->name);
    markdown_add(page,
                 *listing->description ? " Its record says of it: \"%t\""
                                       : " Its record does not say what it does.",
                 listing->description);
    markdown_add(page,
                 *listing->version ? " The record is for version %c."
                                   : " The record states no version.",
                 listing->version);
    markdown_add(page, " It came from the file %c.", plugin->origin);
    if (*member_text(listing->official, "publishedAt"))
        markdown_add(page, " That says that the MCP registry published it at %t.",
                     member_text(listing->official, "publishedAt"));
    markdown_add(page,
                 *listing->repository ? " It gives %c as the source code."
                                      : " It gives no source code.",
                 listing->repository);
    if (*status && !text_equal(status, "active"))
        markdown_add(page, " **The registry marks it %c.**", status);
    markdown_add(
        page,
        plugin->observed
            ? " Nobody read the server's code. **It was run once**, confined, as told below."
            : " **The record is all there was. Nobody ran the server**, or read its code, to make "
              "this plugin.");
    if (plugin->jobs)
        markdown_add(page, " The skills are the plugin author's own, and are not from the record.");
    print_entry(&plugin->wiring, page);
    if (plugin->observed)
        print_observations(plugin, page);
}

static char *name_inputs(const struct plugin *plugin, const char *mark)
{
    scoped_strings names = { 0 };
    for (size_t i = 0; i < json_array_size(plugin->wiring.inputs); i++) {
        const json_t *input = json_array_get(plugin->wiring.inputs, i);
        if (json_is_true(json_object_get(input, mark)) && !json_object_get(input, "preset"))
            markdown_note(&names, "%c", member_text(input, "name"));
    }
    return strings_join(&names, ", ");
}

/* The inputs whose names have one of `parts`, and that are no secrets. The caller frees it. */
static char *name_inputs_like(const struct plugin *plugin, const char *const *parts,
                              bool only_unset)
{
    scoped_strings names = { 0 };
    for (size_t i = 0; i < json_array_size(plugin->wiring.inputs); i++) {
        const json_t *input = json_array_get(plugin->wiring.inputs, i);
        if (contains_any(member_text(input, "name"), parts) &&
            !json_is_true(json_object_get(input, "secret")) &&
            !(only_unset && json_object_get(input, "preset")))
            markdown_note(&names, "%c", member_text(input, "name"));
    }
    return strings_join(&names, ", ");
}

static void print_reach(const struct plugin *plugin, struct buffer *page)
{
    scoped_free char *reaching =
        name_inputs_like(plugin,
                         WORDS("config", "_host", "-host", "sock", "profile", "cert", "_url",
                               "-url", "_uri", "proxy", "connection", "env-file", "env_file"),
                         false);
    scoped_free char *protective = name_inputs_like(
        plugin,
        WORDS("read_only", "read-only", "readonly", "network", "cap_", "cap-", "security", "memory",
              "cpu", "limit", "max_", "max-", "timeout", "allow", "deny", "block", "restrict",
              "dry_run", "dry-run", "safe", "verify", "privileg"),
        true);
    if (*reaching)
        markdown_add(page,
                     "- **What its inputs reach.** By their names, %m can carry a credential or "
                     "lead to one. It does not say what the server may then do there.\n",
                     reaching);
    if (*protective)
        markdown_add(page,
                     "- **What holds it back.** By their names, %m can limit it. This plugin "
                     "leaves them unset, so the server's own defaults apply.\n",
                     protective);
}

static void print_silences(const struct plugin *plugin, const char *secrets, struct buffer *page)
{
    markdown_add(
        page,
        "\n## What the record does not say\n\n"
        "A record has no field for most of this. Beyond what its description may claim, each is "
        "unanswered.\n\n"
        "- **Its tools.** %m\n"
        "- **What it does with what it reads.** It does not say whether anything is kept, logged "
        "or sent on, nor to whom.\n"
        "- **What it costs.** It does not say whether calls are billed or limited.\n"
        "- **What it writes.** It does not say which files, accounts or services it can change.\n",
        plugin->listing.tools ? "It lists some, but not whether that is all, nor what each may do."
                              : "The list was not published.");
    markdown_add(
        page,
        *secrets
            ? "- **Its credentials.** It asks for %m, but not how far they must reach, nor whether "
              "it uses others that it finds.\n"
            : "- **Its credentials.** It marks no input as a secret. It does not say whether the "
              "server uses any that it finds, such as a log-in or an engine's socket.\n",
        secrets);
    print_reach(plugin, page);
}

static void print_checks(const struct plugin *plugin, const char *secrets, struct buffer *page)
{
    const struct wiring *wiring = &plugin->wiring;
    scoped_free char *required = name_inputs(plugin, "required");
    scoped_strings checks = { 0 };
    if (!wiring->entry)
        markdown_note(&checks,
                      "Can it be started at all? Its author's own instructions must say how.");
    markdown_note(&checks, "Do you trust whoever holds %c, and is %m really theirs?",
                  plugin->listing.name, wiring->remote ? "that address" : "the package");
    scoped_free char *steering = strings_join(&wiring->steering, ", ");
    if (*steering)
        markdown_note(
            &checks,
            "Do you understand what the record gives the launcher: %m? Such arguments and "
            "variables can run other code than the package, or give it more of your machine.",
            steering);
    if (wiring->remote)
        markdown_note(
            &checks,
            "May its operator have your data? Whatever the agent passes to a tool goes to them.");
    else if (wiring->confined)
        markdown_note(&checks, "Are its grants right? It can send whatever it may read to any host "
                               "that it may reach.");
    else if (wiring->by_engine)
        markdown_note(&checks, "May it have the container that those arguments give it? By default "
                               "that has your network.");
    else
        markdown_note(
            &checks,
            "May it run as you? It can read and change all that you can, and use your network.");
    if (*required)
        markdown_note(&checks, "Can you supply %m? The record says that it needs them.", required);
    if (*secrets)
        markdown_note(&checks, "Can %m be limited to what this job needs, and revoked?", secrets);
    if (wiring->entry && !wiring->pinned)
        markdown_note(&checks,
                      "Can you accept that it may change without notice? No version is pinned.");
    markdown_note(&checks, "What do its terms say of cost, and of keeping your data?");
    markdown_note(&checks, "Which of its tools change, send or delete things? Start it with "
                           "nothing of value in reach, and read the list.");
    markdown_note(&checks, "Does it give the right answer to a question whose answer you know?");
    markdown_add(page, "\n## What a person has to check before trusting it\n\nIn the order that "
                       "would stop you soonest.\n\n");
    for (size_t i = 0; i < checks.count; i++)
        buffer_printf(page, "%zu. %s\n", i + 1, checks.items[i]);
}

void plugin_add_limits(struct plugin *plugin)
{
    scoped_buffer page = { 0 };
    scoped_free char *secrets = name_inputs(plugin, "secret");
    markdown_add(&page, "# Limits of %m\n\n", plugin->name);
    print_sources(plugin, &page);
    print_silences(plugin, secrets, &page);
    print_checks(plugin, secrets, &page);
    plugin_add_file(plugin, "LIMITS.md", &page);
}
