/* Prints docs/reference.md from the tables of commands, settings and tools. */
#include "front/cli/command.h"

#include <stdio.h>

#include "front/tools/toolset.h"

static void print_commands(void)
{
    const struct command *command;
    puts("\n## Commands\n\nEvery command also takes every setting as a flag. A failure of cubby "
         "itself exits with 125.");
    for (size_t i = 0; (command = command_at(i)); i++) {
        printf("\n### cubby %s\n\n    cubby %s%s%s\n\n%s\n", command->name, command->name,
               *command->usage ? " " : "", command->usage, command->help);
        for (const struct option_row *option = command->options; option && option->name; option++) {
            scoped_free char *flag = help_flag(option->name, option->placeholder);
            printf("%s- `%s`: %s\n", option == command->options ? "\n" : "", flag, option->help);
        }
    }
}

static void print_settings(void)
{
    puts("\n## Settings\n\n[settings.md](settings.md) says how to give them.\n\n"
         "| Flag | Default | Meaning |\n|---|---|---|");
    const struct setting *setting;
    for (size_t row = 0; (setting = setting_at(row)); row++) {
        const char *initial = setting->initial ? setting->initial : setting->default_note;
        scoped_free char *flag = help_flag(setting->name, setting->placeholder);
        printf("| `%s` | %s | %s%s |\n", flag, initial ? initial : "", setting->help,
               setting->separators ? " Repeatable." : "");
    }
}

static void print_type(const struct param *param)
{
    static const char *const names[] = {
        [PARAM_TEXT] = "string",     [PARAM_DATA] = "string",  [PARAM_INTEGER] = "integer",
        [PARAM_NUMBER] = "number",   [PARAM_FLAG] = "boolean", [PARAM_TEXTS] = "strings",
        [PARAM_OBJECTS] = "objects",
    };
    if (!param->choices)
        fputs(names[param->type], stdout);
    for (const char *const *choice = param->choices; choice && *choice; choice++)
        printf("%s`%s`", choice == param->choices ? "" : ", ", *choice);
    if (!param->max)
        return;
    if (param->type == PARAM_INTEGER || param->type == PARAM_NUMBER)
        printf(", %.15g to %.15g", param->min, param->max);
    else
        printf(", at most %.0f%s", param->max, param->type < PARAM_INTEGER ? " bytes" : "");
}

static void print_params(const struct param *params, const char *prefix)
{
    for (const struct param *param = params; param->name; param++) {
        printf("| `%s%s` | ", prefix, param->name);
        print_type(param);
        printf(" | %s | ", param->required ? "required" : param->initial ? param->initial : "");
        for (const char *at = param->help; *at; at++)
            printf("%s%c", *at == '|' || *at == '\\' || *at == '*' ? "\\" : "", *at);
        puts(" |");
        scoped_free char *inner = xformat("%s[].", param->name);
        if (param->fields)
            print_params(param->fields, inner);
    }
}

static void print_tools(void)
{
    const struct tool *tool;
    puts("\n## Tools\n\n[mcp.md](mcp.md) describes results, outcomes and errors.");
    for (size_t i = 0; (tool = toolset_at(&toolset_cubby, i)); i++) {
        printf("\n### %s\n\n%s\n", tool->name, tool->help);
        if (tool->params->name)
            puts("\n| Argument | Type | Default | Meaning |\n|---|---|---|---|");
        print_params(tool->params, "");
        printf("\nReturns: %s.\n", tool->returns);
    }
}

void reference_print(void)
{
    puts("# Reference\n\nGenerated from the tables in the code by `./dev docs`.");
    print_commands();
    print_settings();
    print_tools();
}
