/* Small conveniences over Jansson. */
#pragma once

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"

static inline void json_drop(json_t **value)
{
    json_decref(*value);
}
#define scoped_json scoped(json_drop) json_t

/* Parsed, a value takes up to JSON_VALUE_BYTES although its text may be one byte. So text from a
 * client or a sandbox is counted before it is parsed. */
#define JSON_VALUES_MAX 250000
#define JSON_VALUE_BYTES 256

/* Without parsing or allocating. An empty array or object counts twice. */
size_t json_count_values(const char *text, size_t size);

/* json_loadb(), but NULL for more than JSON_VALUES_MAX values. */
json_t *json_load_bounded(const char *text, size_t size, size_t flags);

/* Appends `text` with null for each array or object that is inside `depth` others. */
void json_outline(const char *text, size_t size, size_t depth, struct buffer *out);

/* A string from bytes of unknown origin: what is not UTF-8 becomes U+FFFD. */
json_t *json_text(const char *text);
json_t *json_format(const char *fmt, ...) __attribute__((format(printf, 1, 2)));

/* A string from a file name, with nothing lost: a byte that is not UTF-8 is written as \xNN, and
 * so is a backslash that would be mistaken for that. json_name_value() is the way back. */
json_t *json_name(const char *name);
char *json_name_value(const json_t *string);

/* Lists of names, both ways. Items that are not strings are passed over. */
json_t *json_names(const struct strings *list);
void json_names_value(const json_t *array, struct strings *out);

/* Sets a member, taking the value. NULL sets nothing. */
void json_put(json_t *object, const char *key, json_t *value);
void json_put_number(json_t *object, const char *key, uint64_t number);

/* NULL unless the member is a string. */
const char *json_member_text(const json_t *object, const char *key);

/* What cubby stores as JSON: an object with a "version". One from a newer cubby is refused. */

struct document_format {
    int version;
    size_t max_bytes;
    const char *what; /* For errors, as in "the sandbox's record". */
    bool indented;
};

/* ENOTSUP if it is newer than `version`, and REASON_DAMAGED if it has no version. */
int document_check(const json_t *document, int version, const char *what, struct error *err);

/* Reads and checks it. REASON_NO_DOCUMENT if there is no such file. */
int document_load(const struct document_format *format, int dir_fd, const char *name,
                  json_t **document, struct error *err);

/* Gives it the format's version, and replaces the file atomically. */
int document_save(const struct document_format *format, int dir_fd, const char *name,
                  json_t *document, bool durable, struct error *err);
