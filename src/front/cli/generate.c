/* The man page and shell completions, from the tables of commands and settings. */
#include "front/cli/command.h"

#include <stdio.h>

#include "config.h"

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
