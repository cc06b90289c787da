/* The command line. One row gives a command's options, its help and its page in the reference.
 * Every command also takes every setting as a flag. */
#pragma once

#include <stdio.h>

#include "sandbox/sandbox.h"

#define EXIT_CUBBY_FAILED 125

struct option_row {
    const char *name;
    const char *placeholder; /* NULL if it takes no value. */
    const char *help;
    char letter; /* Optional: -o for --output. */
};

struct invocation {
    const struct command *command;
    struct settings settings;
    struct context context;
    struct caller caller;
    struct strings operands;
    struct strings options; /* The command's own, as NAME=VALUE, in order. */
    struct strings flags;   /* The same for the settings. */
    json_t *audit;          /* The log entry. */
};

struct command {
    const char *name; /* One word, or two as in "image pull". */
    const char *usage, *help;
    const struct option_row *options; /* NULL, or ends at a NULL name. */
    size_t min_operands, max_operands;
    /* From this operand on (counting from 1) comes another program's command line. 0 for never. */
    size_t program_at;
    bool unlogged; /* It changes and reveals nothing, or logs for itself. */
                   /* Optional. Runs when only the flags have been read. */
    int (*before_settings)(struct invocation *invocation, struct error *err);
    /* Returns the exit code, or fails. */
    int (*run)(struct invocation *invocation, struct error *err);
};

#define OPTION_JSON                                                                                \
    {                                                                                              \
        "json", NULL, "Print JSON."                                                                \
    }
#define OPERANDS_UNLIMITED SIZE_MAX

/* arguments.c: the command at `index`, or NULL past the last. */
const struct command *command_at(size_t index);
/* The heading of the commands that start with this one, or NULL. */
const char *command_task(const struct command *command);

/* arguments.c */

/* Fills in the flags and operands. 1 if help was asked for. */
int invocation_parse(struct invocation *invocation, int argc, char **argv, struct error *err);
/* The option's last value ("" if it takes none), or NULL if it was not given. */
const char *invocation_option(const struct invocation *invocation, const char *name);
/* Every value of an option that may be repeated. */
void invocation_option_values(const struct invocation *invocation, const char *name,
                              struct strings *values);
/* For a command on an existing sandbox: fails if a flag was given that could only be ignored. */
int invocation_refuse_creation_flags(const struct invocation *invocation, struct error *err);
int invocation_refuse_creation_flags_but(const struct invocation *invocation, const char *allowed,
                                         struct error *err);
/* The operand as a sandbox's id, which also goes in the audit log. */
const char *invocation_sandbox_id(struct invocation *invocation, size_t index);

/* sandboxes.c: sandbox_create(), with a progress bar if an image must be pulled first. */
int invocation_create_sandbox(struct invocation *invocation, const struct sandbox_options *options,
                              struct sandbox *sandbox, struct error *err);

/* serve.c: what --profile and --tools choose. NULL on failure. */
const struct toolset *invocation_toolset(const struct invocation *invocation,
                                         struct strings *only_tools, struct error *err);

/* help.c */
#define HELP_ON_SOURCES                                                                            \
    "is a flag, a variable (--max-memory is CUBBY_MAX_MEMORY) and a key in "                       \
    "$XDG_CONFIG_HOME/cubby/config.ini, in that order of precedence."
void help_overview(void);
void help_command(const struct command *command);
void help_settings(void);
/* docs/reference/commands.md */
void reference_print(void);

/* print.c */

/* "cubby: ..." on standard error. Control characters other than newlines are shown as escapes. */
void print_notice(const char *fmt, ...) __attribute__((format(printf, 1, 2)));
/* A notice for each. */
void print_notices(const struct strings *notes);
void print_change(FILE *stream, const char *kind, const char *path);
void print_json(const json_t *value);
/* `cells` are row after row, the headings first. They are shown with escapes. */
void print_table(const struct strings *cells, size_t columns);

/* For a caller's `progress`: a bar on standard error, if that is a terminal. */
struct progress_bar {
    uint64_t began_ms, drawn_ms;
};
void progress_bar_draw(void *bar, const char *text, uint64_t done, uint64_t total);
void progress_bar_fini(struct progress_bar *bar);
