/* Messages: how front ends, the keeper and the guest talk over any byte stream.
 * protocol.h lists the types and fields. Numbers are little-endian.
 *
 * A message is a type (1 byte), a length (4, at most 4 MiB) and fields. A field is a tag (1), a
 * length (4) and bytes. A number has 8 bytes; text ends with its only NUL; a list repeats its
 * tag. Any request can be answered by MESSAGE_ERROR with CODE, an errno, and TEXT. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/strings.h"

#define MESSAGE_HEADER 5
#define MESSAGE_MAX (4 * MIB)

/* A view of bytes that the reader owns. message_parse() has checked that the fields fit. */
struct message {
    uint8_t type;
    const char *fields;
    size_t size;
};

/* Starts a message in `out`, replacing what was there. Each addition leaves it complete. */
void message_begin(struct buffer *out, uint8_t type);
void message_add_bytes(struct buffer *out, uint8_t tag, const void *data, size_t size);
void message_add_number(struct buffer *out, uint8_t tag, uint64_t number);
/* Adds nothing for NULL. */
void message_add_text(struct buffer *out, uint8_t tag, const char *text);
void message_add_list(struct buffer *out, uint8_t tag, const struct strings *list);

/* Starts a MESSAGE_ERROR, and turns one back into a failure. */
void message_from_error(struct buffer *out, const struct error *err);
int message_to_error(const struct message *message, struct error *err);

/* The length of the message at the start of `data`, 0 if it is not all there, -1 if invalid. */
ssize_t message_parse(const char *data, size_t size, struct message *out);
/* How many more bytes it has at least. 0 once it is all there. */
size_t message_missing(const char *data, size_t size);

/* A field that is absent or of the wrong shape reads as empty, 0 or NULL. */
bool message_has(const struct message *message, uint8_t tag);
struct bytes message_bytes(const struct message *message, uint8_t tag);
uint64_t message_number(const struct message *message, uint8_t tag);
const char *message_text(const struct message *message, uint8_t tag);
/* Adds every text with this tag, in order. */
void message_list(const struct message *message, uint8_t tag, struct strings *out);

/* Steps through the fields with this tag. `*cursor` starts at 0. */
bool message_next(const struct message *message, uint8_t tag, size_t *cursor, struct bytes *out);
uint64_t field_number(struct bytes value);

/* Little-endian numbers, as the link's frames also use. */
uint32_t wire_get_u32(const void *data);
void wire_put_u32(void *data, uint32_t number);
