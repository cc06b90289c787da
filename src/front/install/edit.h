/* Adds or removes one server's entry in a client's configuration. Every other byte stays as it is,
 * comments and layout too, which no library that parses and prints would do. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "store/json.h"

struct entry_edit {
    struct bytes text;       /* The file; empty if there is none. */
    const char *const *keys; /* The way to the entry, its own name last. Ends at NULL. */
    const json_t *entry;     /* Of strings, flags, and lists or objects of strings. NULL removes. */
};

/* Appends the new file to `out`. Returns 1 if the old one had the entry, and otherwise 0. A file
 * that is not understood is EINVAL. With nothing to remove, `out` is of no use. */
typedef int entry_editor(const struct entry_edit *edit, struct buffer *out, struct error *err);

/* JSON takes comments, trailing commas, single quotes and bare keys, as several clients do. */
entry_editor edit_json, edit_toml, edit_yaml;
