#include "base/buffer.h"

#include <assert.h>
#include <errno.h>
#include <stdarg.h>
#include <unistd.h>

void buffer_fini(struct buffer *buffer)
{
    free(buffer->storage);
    *buffer = (struct buffer){ 0 };
}

char *buffer_reserve(struct buffer *buffer, size_t size)
{
    assert(size < SIZE_MAX / 4);
    size_t consumed = buffer->storage ? (size_t)(buffer->data - buffer->storage) : 0;
    size_t needed = buffer->length + size;
    if (buffer->storage && consumed + needed <= buffer->capacity)
        return buffer->data + buffer->length;
    if (consumed)
        memmove(buffer->storage, buffer->data, buffer->length);
    /* Half as much again, so that a long queue is not moved for every append. */
    size_t roomy = MAX(needed + buffer->length / 2, 128);
    if (!buffer->storage || roomy > buffer->capacity) {
        buffer->storage = xrealloc(buffer->storage, roomy, 1);
        buffer->capacity = roomy;
    }
    buffer->data = buffer->storage;
    return buffer->data + buffer->length;
}

void buffer_append(struct buffer *buffer, const void *data, size_t size)
{
    if (!size)
        return;
    memcpy(buffer_reserve(buffer, size), data, size);
    buffer->length += size;
}

void buffer_append_text(struct buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

void buffer_printf(struct buffer *buffer, const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    scoped_free char *text = xvformat(fmt, args);
    va_end(args);
    buffer_append_text(buffer, text);
}

void buffer_consume(struct buffer *buffer, size_t size)
{
    assert(size <= buffer->length);
    buffer->length -= size;
    buffer->data = buffer->length ? buffer->data + size : buffer->storage;
}

char *buffer_text(struct buffer *buffer)
{
    *buffer_reserve(buffer, 1) = '\0';
    return buffer->data;
}

ssize_t buffer_read(struct buffer *buffer, int fd, size_t limit)
{
    char *room = buffer_reserve(buffer, limit);
    ssize_t got = TEMP_FAILURE_RETRY(read(fd, room, limit));
    if (got > 0)
        buffer->length += (size_t)got;
    return got;
}

bool lines_next(struct lines *lines, bool end, struct bytes *line)
{
    struct buffer *data = &lines->data;
    if (lines->given)
        buffer_consume(data, lines->given);
    lines->given = 0;
    if (!data->length)
        return false;
    const char *newline =
        memchr(data->data + lines->searched, '\n', data->length - lines->searched);
    lines->searched = newline || end ? 0 : data->length;
    lines->given = newline ? (size_t)(newline - data->data) + 1 : end ? data->length : 0;
    *line = (struct bytes){ data->data, lines->given };
    return lines->given;
}
