/* A list of owned strings, and small questions about text and paths. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "base/buffer.h"

/* Zero is an empty list. Once it has an item, `items` ends with NULL, as exec wants. */
struct strings {
    char **items;
    size_t count;
};

void strings_fini(struct strings *list);
#define scoped_strings scoped(strings_fini) struct strings

void strings_add(struct strings *list, const char *text);
void strings_add_once(struct strings *list, const char *text);
/* Keeps the order of the rest. */
void strings_remove(struct strings *list, const char *text);
void strings_adopt(struct strings *list, char *text);
void strings_extend(struct strings *list, const struct strings *more);
bool strings_contain(const struct strings *list, const char *text);
void strings_sort(struct strings *list);
/* Adds the non-empty pieces of `text` between any of `separators`. */
void strings_split(struct strings *list, const char *text, const char *separators);
char *strings_join(const struct strings *list, const char *separator);

/* A list that ends with NULL. */
#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })
void words_add(struct strings *list, const char *const *words);

/* For a list of NAME=VALUE: the second replaces an item of the same name. */
const char *strings_lookup(const struct strings *list, const char *name);
void strings_assign(struct strings *list, const char *assignment);

static inline bool text_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static inline bool text_starts(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The index of `text` in a list that ends with NULL, or -1. */
int text_index(const char *const *list, const char *text);
int text_index_any_case(const char *const *list, const char *text);

/* For normalised paths: what follows `folder` in `path` ("" if equal), or NULL if outside it. */
const char *path_beneath(const char *path, const char *folder);

/* Appends `text` with "[secret]" for each of `secrets`, the longest first, up to about `limit`. */
void text_redact(struct buffer *out, struct bytes text, const struct strings *secrets,
                 size_t limit);

/* "a/b", or just the one that is not empty. The caller frees it. */
char *path_join(const char *folder, const char *name);

/* NULL for NULL. The caller frees it. */
char *text_copy(const char *text);

/* Splits off the last component, ignoring trailing slashes. The caller frees both parts. */
void path_split(const char *path, char **parent, char **name);

/* With links and ".." resolved as far as the path exists. The caller frees it. */
char *path_resolve(const char *path);

/* True for one component of a path other than "." and "..". */
bool path_is_name(const char *name);

/* Whether any of `paths` is `folder` or inside it, and whether `path` is or is inside any of
 * `folders`. */
bool paths_any_within(const struct strings *paths, const char *folder);
bool path_within_any(const char *path, const struct strings *folders);
