/* A growing queue of bytes: append at the end, consume from the front. Zero is an empty one. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/types.h>

#include "base/memory.h"

/* Borrowed. */
struct bytes {
    const char *data;
    size_t size;
};

static inline struct bytes bytes_of(const char *text)
{
    return (struct bytes){ text, strlen(text) };
}

struct buffer {
    char *data; /* The unconsumed bytes. Moves when the buffer grows; NULL until then. */
    size_t length;
    char *storage;
    size_t capacity;
};

static inline struct bytes buffer_bytes(const struct buffer *buffer)
{
    return (struct bytes){ buffer->data ? buffer->data : "", buffer->length };
}

void buffer_fini(struct buffer *buffer);
#define scoped_buffer scoped(buffer_fini) struct buffer

/* Returns room for `size` more bytes. The caller adds what it wrote to `length`. */
char *buffer_reserve(struct buffer *buffer, size_t size) __attribute__((returns_nonnull));
void buffer_append(struct buffer *buffer, const void *data, size_t size);
void buffer_append_text(struct buffer *buffer, const char *text);
void buffer_printf(struct buffer *buffer, const char *fmt, ...)
    __attribute__((format(printf, 2, 3)));
void buffer_consume(struct buffer *buffer, size_t size);

/* The contents with a NUL after them, valid until the next change. */
char *buffer_text(struct buffer *buffer) __attribute__((returns_nonnull));

/* One read() of at most `limit` bytes onto the end, with read()'s result. */
ssize_t buffer_read(struct buffer *buffer, int fd, size_t limit);

/* Gathers a stream into lines. */
struct lines {
    struct buffer data;
    size_t searched; /* That much of it has no newline. */
    size_t given;    /* The length of the line last returned. */
};

/* The next line, with its newline, valid until the next call or addition. At the `end` of the
 * stream the rest counts as one. */
bool lines_next(struct lines *lines, bool end, struct bytes *line);
