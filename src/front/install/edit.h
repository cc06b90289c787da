/* Puts one server's entry into a client's configuration. Every other byte stays as it is, comments
 * and layout too, which no library that parses and prints would do. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "store/json.h"

struct entry_edit {
    struct bytes text;       /* The file; empty if there is none. */
    const char *const *keys; /* The way to the entry, its own name last. Ends at NULL. */
    const json_t *entry;     /* An object of strings, flags and lists of strings. */
};

/* Appends the new file to `out`. Returns 1 if that replaces an entry, and 0 if it adds one. A file
 * that is not understood is EINVAL. */
typedef int entry_editor(const struct entry_edit *edit, struct buffer *out, struct error *err);

/* JSON takes comments, trailing commas, single quotes and bare keys, as several clients do. */
entry_editor edit_json, edit_toml, edit_yaml;
