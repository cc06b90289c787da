/* Turning untrusted bytes into text. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

/* The length of the valid character at the start of `data`, or 0 if there is none. */
size_t utf8_character_length(const char *data, size_t size);
/* The code point of a valid character of that length. */
uint32_t utf8_decode(const char *data, size_t length);

bool utf8_valid(const char *data, size_t size);

/* Appends `data` with U+FFFD for each invalid byte, and returns how many there were. */
size_t utf8_append_repaired(struct buffer *out, const char *data, size_t size);

/* How many bytes at the end begin a character that a cut left unfinished. */
size_t utf8_unfinished_tail(const char *data, size_t size);

/* How many bytes at the start finish a character that began before a cut. */
size_t utf8_orphaned_head(const char *data, size_t size);

/* A copy that is safe on one line of a terminal: controls and invalid bytes become \xNN. */
char *utf8_printable(const char *text);

/* The same for bytes, with the controls in `kept` left as they are. */
void utf8_append_printable(struct buffer *out, struct bytes text, const char *kept);

/* "cubby: " and one such line, on standard error. */
void say(const char *fmt, ...) __attribute__((format(printf, 1, 2)));

/* Of a byte order mark at the start, which Windows programs write. */
size_t utf8_bom_length(struct bytes text);
