#include "front/cli/command.h"

static const struct option_row *find_option(const struct command *command, const char *name)
{
    for (const struct option_row *option = command->options; option && option->name; option++)
        if (text_equal(option->name, name) ||
            (option->letter && text_equal((char[]){ '-', option->letter, 0 }, name)))
            return option;
    return NULL;
}

/* Returns how many arguments it used. */
static int parse_flag(struct invocation *invocation, const char *word, const char *next,
                      struct error *err)
{
    const char *equals = strchr(word, '=');
    const char *start = word + (word[1] == '-' ? 2 : 0);
    scoped_free char *name = xstrndup(start, equals ? (size_t)(equals - start) : SIZE_MAX);
    const struct option_row *option = find_option(invocation->command, name);
    const struct setting *setting = option ? NULL : setting_find(name);
    if (!option && !setting)
        return fail(err, EINVAL, "there is no option %.*s; see `cubby help %s`",
                    (int)strcspn(word, "="), word, invocation->command->name);
    const char *placeholder = option ? option->placeholder : setting->placeholder;
    if (placeholder && !equals && (!next || text_starts(next, "--")))
        return fail(err, EINVAL, "--%s needs a value: --%s %s", name, name, placeholder);
    if (option && !placeholder && equals)
        return fail(err, EINVAL, "--%s takes no value", name);
    const char *value = equals ? equals + 1 : placeholder ? next : option ? "" : "on";
    if (placeholder && !value[strspn(value, ", \t\n")] && !(setting && setting->empty_is_strictest))
        return fail(err, EINVAL,
                    "%s%s is empty, perhaps from a shell variable that is not set; give it a "
                    "value, or leave it out",
                    word[1] == '-' ? "--" : "", name);
    strings_adopt(option ? &invocation->options : &invocation->flags,
                  xformat("%s=%s", option ? option->name : name, value));
    if (!option && settings_set_flag(&invocation->settings, setting, value, err) < 0)
        return error_result(err);
    return placeholder && !equals ? 2 : 1;
}

int invocation_parse(struct invocation *invocation, int argc, char **argv, struct error *err)
{
    const struct command *command = invocation->command;
    bool flags_over = false;
    for (int i = 0, used; i < argc; i += used) {
        used = 1;
        if (flags_over || argv[i][0] != '-' || !argv[i][1]) {
            strings_add(&invocation->operands, argv[i]);
            flags_over |= invocation->operands.count == command->program_at;
        } else if (text_equal(argv[i], "--")) {
            flags_over = true;
        } else if (text_equal(argv[i], "--help") || text_equal(argv[i], "-h")) {
            return 1;
        } else if ((used = parse_flag(invocation, argv[i], argv[i + 1], err)) < 0) {
            return used;
        }
    }
    if (invocation->operands.count < command->min_operands ||
        invocation->operands.count > command->max_operands)
        return fail(err, EINVAL, "usage: cubby %s %s", command->name, command->usage);
    return 0;
}

static const char *value_of(const char *item, const char *name)
{
    return text_starts(item, name) && item[strlen(name)] == '=' ? item + strlen(name) + 1 : NULL;
}

const char *invocation_option(const struct invocation *invocation, const char *name)
{
    const char *value = NULL;
    for (size_t i = invocation->options.count; i > 0 && !value; i--)
        value = value_of(invocation->options.items[i - 1], name);
    return value;
}

void invocation_option_values(const struct invocation *invocation, const char *name,
                              struct strings *values)
{
    for (size_t i = 0; i < invocation->options.count; i++) {
        const char *value = value_of(invocation->options.items[i], name);
        if (value)
            strings_add(values, value);
    }
}

const char *invocation_sandbox_id(struct invocation *invocation, size_t index)
{
    const char *id = invocation->operands.items[index];
    json_put(invocation->audit, "sandbox", json_format("%.*s", SANDBOX_ID_MAX, id));
    return id;
}

int invocation_refuse_creation_flags(const struct invocation *invocation, struct error *err)
{
    return invocation_refuse_creation_flags_but(invocation, "", err);
}

int invocation_refuse_creation_flags_but(const struct invocation *invocation, const char *allowed,
                                         struct error *err)
{
    const struct setting *setting;
    for (size_t row = 0; (setting = setting_at(row)); row++) {
        const char *source = settings_source(&invocation->settings, setting->name);
        if (setting->fixed && source && text_starts(source, "--") &&
            !text_equal(setting->name, allowed))
            return fail(err, EINVAL,
                        "%s would have no effect: a sandbox keeps what it was made "
                        "with. Give it to `cubby create`",
                        source);
    }
    return 0;
}

/* Each ends at a NULL name. */
extern const struct command commands_run[], commands_mcp[], commands_sandboxes[], commands_copy[],
    commands_checkpoints[], commands_review[], commands_image[], commands_doctor[],
    commands_audit[], commands_wrap[], commands_plugin[], commands_dashboard[], commands_install[],
    commands_generate[], commands_network[], commands_agent[], commands_e2b[];

/* One with no task belongs to the task above it. */
static const struct {
    const struct command *commands;
    const char *task;
} groups[] = {
    { commands_install, "Give your agent sandbox tools" },
    { commands_mcp, NULL },
    { commands_agent, "Run an agent, or a program that uses E2B's SDKs" },
    { commands_e2b, NULL },
    { commands_run, "Run commands" },
    { commands_sandboxes, "Manage sandboxes and their files" },
    { commands_copy, NULL },
    { commands_checkpoints, NULL },
    { commands_review, "Bring changes to and from a repository" },
    { commands_network, "Control the network" },
    { commands_image, "Manage images" },
    { commands_wrap, "Confine and package other MCP servers" },
    { commands_plugin, NULL },
    { commands_dashboard, "Watch and check" },
    { commands_doctor, NULL },
    { commands_audit, NULL },
    { commands_generate, "Package cubby" },
};

const struct command *command_at(size_t index)
{
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        for (const struct command *command = groups[i].commands; command->name; command++)
            if (index-- == 0)
                return command;
    return NULL;
}

const char *command_task(const struct command *command)
{
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        if (groups[i].commands == command)
            return groups[i].task;
    return NULL;
}
