/* The programs that start a registry's packages, and what a record's arguments to them mean. */
#pragma once

#include "front/plugin/plugin.h"

struct launcher {
    const char *registry, *homes[3]; /* The registry's own addresses. */
    const char *commands[3];         /* The usual one first. */
    const char *joiner;              /* Between the identifier and the version. */
    /* Its options, with spaces between: those without a value, those with one, and those whose
     * value is the package. None of the first two changes which package runs. */
    const char *flags, *valued, *selectors;
    bool engine;
};

/* NULL if there is none. */
const struct launcher *launcher_find(const char *registry);

/* Stands among `recorded` for a value that may not be written down. */
#define WORD_WITHHELD ""

/* From the record's words for the launcher, makes those that start `identifier` at its version, and
 * adds to `rest` those that were meant for the server. False if the record does not say how. */
bool launcher_words(struct wiring *wiring, const struct launcher *launcher, const char *identifier,
                    const struct strings *recorded, struct strings *words, struct strings *rest);

/* Says why in `refused`. */
#define refuse(wiring, ...) (markdown_note(&(wiring)->refused, __VA_ARGS__), false)

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
/* And it does not start like an option or a path. */
bool is_made_of(const char *text, const char *characters);
