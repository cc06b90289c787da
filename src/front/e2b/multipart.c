#include "front/e2b/multipart.h"

#include <strings.h>

#define HEAD_MAX (32 * KIB)
#define BOUNDARY_MAX 200

/* Browsers write three characters as escapes, and Python's httpx doubles a backslash. */
static char *read_quoted(const char **at)
{
    static const char *const escapes[] = { "%22", "%0D", "%0A", "\\\\", "\\\"" };
    scoped_buffer value = { 0 };
    while (**at && **at != '"') {
        size_t i = 0;
        while (i < COUNT_OF(escapes) && !text_starts(*at, escapes[i]))
            i++;
        buffer_append(&value, i < COUNT_OF(escapes) ? &"\"\r\n\\\""[i] : *at, 1);
        *at += i < COUNT_OF(escapes) ? strlen(escapes[i]) : 1;
    }
    return xstrdup(buffer_text(&value));
}

/* NULL if the header has none of that name. The caller frees it. */
static char *parameter(const char *header, const char *name)
{
    for (const char *at = header; (at = strchr(at, ';'));) {
        at += 1 + strspn(at + 1, " \t");
        bool wanted = strncasecmp(at, name, strlen(name)) == 0 && at[strlen(name)] == '=';
        at += strcspn(at, "=;");
        if (*at != '=')
            continue;
        bool quoted = *++at == '"';
        at += quoted;
        scoped_free char *value = quoted ? read_quoted(&at) : xstrndup(at, strcspn(at, "; \t"));
        if (wanted)
            return take(value);
    }
    return NULL;
}

int multipart_init(struct multipart *reader, const char *content_type, struct error *err)
{
    scoped_free char *boundary = parameter(content_type, "boundary");
    *reader = (struct multipart){ 0 };
    if (!boundary || !*boundary || strlen(boundary) > BOUNDARY_MAX)
        return fail(err, EINVAL, "the form's Content-Type needs a boundary of 1 to %d bytes",
                    BOUNDARY_MAX);
    reader->delimiter = xformat("\r\n--%s", boundary);
    buffer_append_text(&reader->input, "\r\n");
    return 0;
}

void multipart_fini(struct multipart *reader)
{
    free(reader->delimiter);
    free(reader->name);
    free(reader->filename);
    buffer_fini(&reader->input);
}

static int read_head(struct multipart *reader, struct error *err)
{
    struct bytes input = buffer_bytes(&reader->input);
    const char *end = memmem(input.data, MIN(input.size, HEAD_MAX), "\r\n\r\n", 4);
    if (input.size >= 2 && memcmp(input.data, "--", 2) == 0) {
        reader->stage = MULTIPART_DONE;
        return MULTIPART_NEEDS_MORE;
    }
    if (!end)
        return input.size < HEAD_MAX
                   ? MULTIPART_NEEDS_MORE
                   : fail(err, EINVAL, "a part of the form has over 32 KiB of headers");
    if (memchr(input.data, 0, (size_t)(end - input.data)))
        return fail(err, EINVAL, "a part of the form has a NUL in its headers");
    scoped_free char *head = xstrndup(input.data, (size_t)(end - input.data));
    const char *start = strcasestr(head, "\nContent-Disposition:");
    scoped_free char *line = start ? xstrndup(start + 1, strcspn(start + 1, "\r\n")) : xstrdup("");
    free(reader->name);
    free(reader->filename);
    reader->name = parameter(line, "name");
    reader->filename = parameter(line, "filename");
    reader->given = (size_t)(end - input.data) + 4;
    reader->stage = MULTIPART_IN_PART;
    return MULTIPART_BEGIN;
}

int multipart_next(struct multipart *reader, struct bytes *data, struct error *err)
{
    buffer_consume(&reader->input,
                   reader->stage == MULTIPART_DONE ? reader->input.length : reader->given);
    reader->given = 0;
    if (reader->stage == MULTIPART_DONE)
        return MULTIPART_NEEDS_MORE;
    if (reader->stage == MULTIPART_AT_HEAD)
        return read_head(reader, err);
    struct bytes input = buffer_bytes(&reader->input);
    size_t length = strlen(reader->delimiter);
    const char *end = memmem(input.data, input.size, reader->delimiter, length);
    bool in_part = reader->stage == MULTIPART_IN_PART;
    *data = (struct bytes){ input.data, end ? (size_t)(end - input.data)
                                            : input.size - MIN(input.size, length) };
    reader->given = data->size;
    if (in_part && data->size)
        return MULTIPART_DATA;
    if (!end)
        return MULTIPART_NEEDS_MORE;
    buffer_consume(&reader->input, data->size + length);
    reader->given = 0;
    reader->stage = MULTIPART_AT_HEAD;
    return in_part ? MULTIPART_END : read_head(reader, err);
}
