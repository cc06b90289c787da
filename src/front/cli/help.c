#include "front/cli/command.h"

#include <stdio.h>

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

char *help_flag(const char *name, const char *placeholder)
{
    return xformat("--%s%s%s", name, placeholder ? " " : "", placeholder ? placeholder : "");
}

void help_overview(void)
{
    const struct command *command;
    puts("cubby: disposable Linux computers for AI agents\n\nUsage: cubby COMMAND [OPTIONS]\n");
    for (size_t i = 0; (command = command_at(i)); i++) {
        const char *end = strstr(command->help, ". ");
        scoped_free char *sentence =
            xstrndup(command->help, end ? (size_t)(end - command->help) + 1 : SIZE_MAX);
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

char *help_setting(const struct setting *setting)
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
