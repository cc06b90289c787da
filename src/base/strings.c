#include "base/strings.h"

#include <limits.h>

void strings_fini(struct strings *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct strings){ 0 };
}

void strings_adopt(struct strings *list, char *text)
{
    /* The capacity is implied: it doubles whenever the count reaches a power of two. */
    if ((list->count & (list->count - 1)) == 0)
        list->items = xrealloc(list->items, list->count * 2 + 2, sizeof *list->items);
    list->items[list->count++] = text;
    list->items[list->count] = NULL;
}

void strings_add(struct strings *list, const char *text)
{
    strings_adopt(list, xstrdup(text));
}

void strings_add_once(struct strings *list, const char *text)
{
    if (!strings_contain(list, text))
        strings_add(list, text);
}

void strings_remove(struct strings *list, const char *text)
{
    struct strings kept = { 0 };
    for (size_t i = 0; i < list->count; i++)
        if (!text_equal(list->items[i], text))
            strings_add(&kept, list->items[i]);
    strings_fini(list);
    *list = kept;
}

void strings_extend(struct strings *list, const struct strings *more)
{
    for (size_t i = 0; i < more->count; i++)
        strings_add(list, more->items[i]);
}

bool strings_contain(const struct strings *list, const char *text)
{
    return list->count && text_index((const char *const *)list->items, text) >= 0;
}

static int compare(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strings_sort(struct strings *list)
{
    if (list->count)
        qsort(list->items, list->count, sizeof *list->items, compare);
}

void strings_split(struct strings *list, const char *text, const char *separators)
{
    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        strings_adopt(list, xstrndup(text, length));
        text += length;
    }
}

char *strings_join(const struct strings *list, const char *separator)
{
    scoped_buffer joined = { 0 };
    for (size_t i = 0; i < list->count; i++)
        buffer_printf(&joined, "%s%s", i ? separator : "", list->items[i]);
    return xstrdup(buffer_text(&joined));
}

static char **find_variable(const struct strings *list, const char *name)
{
    size_t length = strcspn(name, "=");
    for (size_t i = 0; i < list->count; i++)
        if (strncmp(list->items[i], name, length) == 0 && list->items[i][length] == '=')
            return &list->items[i];
    return NULL;
}

const char *strings_lookup(const struct strings *list, const char *name)
{
    char **item = find_variable(list, name);
    return item ? strchr(*item, '=') + 1 : NULL;
}

void strings_assign(struct strings *list, const char *assignment)
{
    char *copy = xstrdup(assignment);
    char **item = find_variable(list, copy);
    if (!item) {
        strings_adopt(list, copy);
        return;
    }
    free(*item);
    *item = copy;
}

int text_index_any_case(const char *const *list, const char *text)
{
    for (int i = 0; list && list[i]; i++)
        if (strcasecmp(list[i], text) == 0)
            return i;
    return -1;
}

int text_index(const char *const *list, const char *text)
{
    for (int i = 0; list[i]; i++)
        if (text_equal(list[i], text))
            return i;
    return -1;
}

const char *path_beneath(const char *path, const char *folder)
{
    if (!text_starts(path, folder))
        return NULL;
    const char *rest = path + strlen(folder);
    if (*rest == '/')
        return rest + 1;
    return !*rest || text_equal(folder, "/") ? rest : NULL;
}

void text_redact(struct buffer *out, struct bytes text, const struct strings *secrets, size_t limit)
{
    for (size_t at = 0, longest; at < text.size && out->length < limit; at += MAX(longest, 1)) {
        longest = 0;
        for (size_t i = 0; i < secrets->count; i++) {
            const char *secret = secrets->items[i];
            size_t length = *secret == text.data[at] ? strlen(secret) : 0;
            if (length <= text.size - at && memcmp(text.data + at, secret, length) == 0)
                longest = MAX(longest, length);
        }
        buffer_append(out, longest ? "[secret]" : text.data + at, longest ? strlen("[secret]") : 1);
    }
}

char *path_join(const char *folder, const char *name)
{
    return xformat("%s%s%s", folder, *folder && *name ? "/" : "", name);
}

char *text_copy(const char *text)
{
    return text ? xstrdup(text) : NULL;
}

void path_split(const char *path, char **parent, char **name)
{
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    *name = start < end ? xstrndup(path + start, end - start) : xstrdup(".");
    *parent = start ? xstrndup(path, MAX(start - 1, 1)) : xstrdup(".");
}

char *path_resolve(const char *path)
{
    char *real = realpath(path, NULL);
    if (real)
        return real;
    scoped_free char *parent = NULL, *name = NULL;
    path_split(path, &parent, &name);
    scoped_free char *above = text_equal(parent, path) ? xstrdup(path) : path_resolve(parent);
    return xformat("%s/%s", text_equal(above, "/") ? "" : above, name);
}

bool path_is_name(const char *name)
{
    return *name && strlen(name) <= NAME_MAX && !strchr(name, '/') && !text_equal(name, ".") &&
           !text_equal(name, "..");
}

void words_add(struct strings *list, const char *const *words)
{
    while (*words)
        strings_add(list, *words++);
}

bool paths_any_within(const struct strings *paths, const char *folder)
{
    for (size_t i = 0; i < paths->count; i++)
        if (path_beneath(paths->items[i], folder))
            return true;
    return false;
}

bool path_within_any(const char *path, const struct strings *folders)
{
    for (size_t i = 0; i < folders->count; i++)
        if (path_beneath(path, folders->items[i]))
            return true;
    return false;
}
