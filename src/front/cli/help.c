#include <stdio.h>

#include "config.h"
#include "front/cli/command.h"
#include "front/tools/toolset.h"

#define WIDTH 80
#define INDENT 26

static void print_wrapped(const char *text, size_t indent, size_t column)
{
    scoped_strings words = { 0 };
    strings_split(&words, text, " ");
    for (size_t i = 0; i < words.count; i++) {
        if (column > indent && (!i || column + 1 + strlen(words.items[i]) > WIDTH)) {
            putchar('\n');
            column = 0;
        }
        int gap = column > indent ? 1 : (int)(indent - column);
        column += (size_t)printf("%*s%s", gap, "", words.items[i]);
    }
    putchar('\n');
}

static void print_entry(const char *term, const char *text)
{
    print_wrapped(text, INDENT, (size_t)printf("  %s ", term));
}

/* "--name VALUE" */
static char *help_flag(const char *name, const char *placeholder)
{
    return xformat("--%s%s%s", name, placeholder ? " " : "", placeholder ? placeholder : "");
}

void help_overview(void)
{
    const struct command *command;
    puts("cubby: disposable Linux computers for AI agents\n\nUsage: cubby COMMAND [OPTIONS]");
    for (size_t i = 0; (command = command_at(i)); i++) {
        const char *end = strstr(command->help, ". ");
        scoped_free char *sentence =
            xstrndup(command->help, end ? (size_t)(end - command->help) + 1 : SIZE_MAX);
        if (command_task(command))
            printf("\n%s:\n", command_task(command));
        print_entry(command->name, sentence);
    }
    puts("\n`cubby help COMMAND` says more. `cubby help settings` lists the flags that every\n"
         "command takes.");
}

void help_command(const struct command *command)
{
    printf("Usage: cubby %s %s\n\n", command->name, command->usage);
    print_wrapped(command->help, 0, 0);
    for (const struct option_row *option = command->options; option && option->name; option++) {
        scoped_free char *flag = help_flag(option->name, option->placeholder);
        if (option == command->options)
            putchar('\n');
        print_entry(flag, option->help);
    }
    puts("\nIt also takes the flags in `cubby help settings`.");
}

/* Its meaning and its default, for the caller to free. */
static char *help_setting(const struct setting *setting)
{
    const char *initial = setting->initial ? setting->initial : setting->default_note;
    return xformat("%s%s%s%s%s", setting->help, setting->separators ? " Repeatable." : "",
                   initial ? " Default: " : "", initial ? initial : "", initial ? "." : "");
}

void help_settings(void)
{
    print_wrapped("Each setting " HELP_ON_SOURCES, 0, 0);
    putchar('\n');
    const struct setting *setting;
    for (size_t row = 0; (setting = setting_at(row)); row++) {
        scoped_free char *flag = help_flag(setting->name, setting->placeholder);
        scoped_free char *text = help_setting(setting);
        print_entry(flag, text);
    }
}

/* Prints docs/reference/commands.md from the tables of commands, settings and tools. */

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
    puts(
        "# Commands, settings and tools\n\nGenerated from the tables in the code by `./dev docs`.");
    print_commands();
    print_settings();
    print_tools();
}

/* The man page and shell completions, from the tables of commands and settings. */

static void print_roff(const char *before, const char *text)
{
    printf("%s\\&", before);
    for (; *text; text++)
        if (*text == '-' || *text == '\\')
            fputs(*text == '-' ? "\\-" : "\\e", stdout);
        else if (*text != '`')
            putchar(*text);
    putchar('\n');
}

static void print_man_flag(const char *name, const char *placeholder, const char *help)
{
    scoped_free char *flag = help_flag(name, placeholder);
    print_roff(".TP\n.B ", flag);
    print_roff("", help);
}

static void print_man(void)
{
    const struct command *command;
    const struct setting *setting;
    puts(".TH CUBBY 1 \"\" \"cubby " CUBBY_VERSION "\"\n"
         ".SH NAME\ncubby \\- disposable Linux computers for AI agents\n"
         ".SH SYNOPSIS\n.B cubby\n.I COMMAND\n.RI [ OPTIONS ]\n.SH COMMANDS");
    for (size_t i = 0; (command = command_at(i)); i++) {
        scoped_free char *usage = xformat("cubby %s %s", command->name, command->usage);
        print_roff(".SS ", usage);
        print_roff("", command->help);
        for (const struct option_row *option = command->options; option && option->name; option++)
            print_man_flag(option->name, option->placeholder, option->help);
    }
    print_roff(".SH SETTINGS\n", "Each " HELP_ON_SOURCES);
    for (size_t i = 0; (setting = setting_at(i)); i++) {
        scoped_free char *help = help_setting(setting);
        print_man_flag(setting->name, setting->placeholder, help);
    }
    puts(".SH EXIT STATUS\nrun and exec exit with the command's status. 124 is a timeout, 125 a "
         "failure of cubby, and 126 and 127 are as in a shell.\n"
         ".SH SEE ALSO\nThe manual in share/doc/cubby.");
}

/* What the shells share: `cubby generate words WORD...` lists what may follow those words. */
static void print_words(char **before, size_t count)
{
    const struct command *command, *chosen = NULL;
    const struct setting *setting;
    scoped_strings words = { 0 };
    scoped_free char *two = count ? xformat("%s %s", before[0], count > 1 ? before[1] : "") : NULL;
    const char *last = count ? before[count - 1] : "";
    for (size_t i = 0; (command = command_at(i)); i++) {
        scoped_free char *first = xstrndup(command->name, strcspn(command->name, " "));
        if (!count && !strings_contain(&words, first))
            strings_add(&words, first);
        else if (count == 1 && text_starts(command->name, two))
            strings_add(&words, command->name + strlen(two));
        else if (count && (text_equal(command->name, before[0]) || text_equal(command->name, two)))
            chosen = command;
    }
    if (chosen && text_starts(last, "--") && (setting = setting_find(last + 2)) &&
        setting->placeholder) {
        for (const char *const *choice = setting->choices; choice && *choice; choice++)
            puts(*choice);
        return;
    }
    for (const struct option_row *row = chosen ? chosen->options : NULL; row && row->name; row++)
        printf("--%s\n", row->name);
    for (size_t i = 0; chosen && (setting = setting_at(i)); i++)
        printf("--%s\n", setting->name);
    for (size_t i = 0; i < words.count; i++)
        puts(words.items[i]);
}

static int generate(struct invocation *invocation, struct error *err)
{
    const struct strings *operands = &invocation->operands;
    if (text_equal(operands->items[0], "man"))
        print_man();
    else if (text_equal(operands->items[0], "words"))
        print_words(operands->items + 1, operands->count - 1);
    else
        return fail(err, EINVAL, "cubby can generate man or words");
    return 0;
}

const struct command commands_generate[] = {
    { "generate", "man | words [WORD...]",
      "Print the man page, or the words that may follow on a command line, for shell completion.",
      .min_operands = 1, .max_operands = OPERANDS_UNLIMITED, .program_at = 1, .unlogged = true,
      .run = generate },
    { 0 },
};
