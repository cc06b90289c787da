#include "front/tools/result.h"

#include <ctype.h>
#include <sys/param.h>

#include "sandbox/excerpt.h"

#define SMALL_BYTES 200
#define CLIENT_CAP 16000 /* The lowest, where a client may count both copies. */
#define PRECISION JSON_REAL_PRECISION(15)

static size_t size_of(const json_t *value)
{
    return json_dumpb(value, NULL, 0, JSON_COMPACT | JSON_ENCODE_ANY | PRECISION);
}

size_t result_weight(const json_t *value)
{
    const size_t indent = 9;
    if (json_is_string(value))
        return text_weight((struct bytes){ json_string_value(value), json_string_length(value) }) +
               indent;
    return size_of(value) + indent * (json_object_size(value) + 2);
}

static void move_to_end(json_t *result, const char *key)
{
    scoped_free char *name = xstrdup(key);
    json_t *value = json_incref(json_object_get(result, name));
    json_object_del(result, name);
    json_put(result, name, value);
}

/* Each is its size, which sorts as text, a space and its key. Notes count as small. */
static void list_large(json_t *result, struct strings *large)
{
    const char *key;
    json_t *value;
    json_object_foreach (result, key, value) {
        size_t size = json_is_string(value) ? json_string_length(value) : size_of(value);
        if (size > SMALL_BYTES && !text_equal(key, "notes"))
            strings_adopt(large, xformat("%020zu %s", size, key));
    }
    strings_sort(large);
}

/* False if no list is left to shorten. */
static bool shorten_longest(json_t *result, size_t excess)
{
    const size_t note_bytes = 150;
    const char *key, *name = NULL;
    json_t *value, *list = NULL;
    json_object_foreach (result, key, value) {
        if (json_array_size(value) > 1 && (!list || size_of(value) > size_of(list))) {
            list = value;
            name = key;
        }
    }
    size_t count = json_array_size(list), left = count;
    for (size_t freed = 0; left > 1 && freed < excess + note_bytes; json_array_remove(list, left))
        freed += size_of(json_array_get(list, --left)) + 1;
    if (!list || text_equal(name, "notes"))
        return list != NULL;
    if (!json_object_get(result, "notes"))
        json_put(result, "notes", json_array());
    json_array_append_new(
        json_object_get(result, "notes"),
        json_format("There is room for only the first %zu of the %zu in %s.", left, count, name));
    json_put(result, "truncated", json_true());
    return true;
}

/* A client drops the second copy only if it is just what JavaScript would write. */
static char *dump_as_javascript(const json_t *result)
{
    char *text = json_dumps(result, JSON_INDENT(2) | PRECISION);
    for (char *at = text; (at = strchr(at, '\\')); at += 2)
        if (at[1] == 'u')
            at[5] = (char)tolower((unsigned char)at[5]);
    return text;
}

char *result_finish(json_t *result, bool bounded)
{
    scoped_strings large = { 0 };
    size_t size = size_of(result);
    while (bounded && size > RESULT_TEXT_MAX && shorten_longest(result, size - RESULT_TEXT_MAX))
        size = size_of(result);
    list_large(result, &large);
    for (size_t i = 0; i < large.count; i++)
        move_to_end(result, strchr(large.items[i], ' ') + 1);
    scoped_free char *indented =
        2 * size > CLIENT_CAP * 3 / 4 && size < CLIENT_CAP ? dump_as_javascript(result) : NULL;
    return indented && strlen(indented) < RESULT_TEXT_MAX
               ? take(indented)
               : json_dumps(result, JSON_COMPACT | PRECISION);
}
