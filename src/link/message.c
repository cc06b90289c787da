#include "link/message.h"

#include <endian.h>

#include "link/protocol.h"

/* A message and a field start alike: one byte of type or tag, then four of length. */
#define FIELD_HEADER MESSAGE_HEADER

uint32_t wire_get_u32(const void *data)
{
    uint32_t number;
    memcpy(&number, data, sizeof number);
    return le32toh(number);
}

void wire_put_u32(void *data, uint32_t number)
{
    number = htole32(number);
    memcpy(data, &number, sizeof number);
}

static void append_header(struct buffer *out, uint8_t kind, size_t size)
{
    uint8_t header[FIELD_HEADER] = { kind };
    wire_put_u32(header + 1, (uint32_t)size);
    buffer_append(out, header, sizeof header);
}

void message_begin(struct buffer *out, uint8_t type)
{
    buffer_consume(out, out->length);
    append_header(out, type, 0);
}

void message_add_bytes(struct buffer *out, uint8_t tag, const void *data, size_t size)
{
    append_header(out, tag, size);
    buffer_append(out, data, size);
    wire_put_u32(out->data + 1, (uint32_t)(out->length - MESSAGE_HEADER));
}

void message_add_number(struct buffer *out, uint8_t tag, uint64_t number)
{
    number = htole64(number);
    message_add_bytes(out, tag, &number, sizeof number);
}

void message_add_text(struct buffer *out, uint8_t tag, const char *text)
{
    if (text)
        message_add_bytes(out, tag, text, strlen(text) + 1);
}

void message_add_list(struct buffer *out, uint8_t tag, const struct strings *list)
{
    for (size_t i = 0; i < list->count; i++)
        message_add_text(out, tag, list->items[i]);
}

void message_from_error(struct buffer *out, const struct error *err)
{
    message_begin(out, MESSAGE_ERROR);
    message_add_number(out, FIELD_CODE, (uint64_t)err->code);
    message_add_text(out, FIELD_TEXT, err->text);
}

int message_to_error(const struct message *message, struct error *err)
{
    uint64_t code = message_number(message, FIELD_CODE);
    const char *text = message_text(message, FIELD_TEXT);
    return fail(err, code < 256 ? (int)code : EIO, "%s", text ? text : "no reason was given");
}

size_t message_missing(const char *data, size_t size)
{
    size_t whole = MESSAGE_HEADER + (size < MESSAGE_HEADER ? 0 : (size_t)wire_get_u32(data + 1));
    return whole - MIN(whole, size);
}

ssize_t message_parse(const char *data, size_t size, struct message *out)
{
    if (size < MESSAGE_HEADER)
        return 0;
    size_t length = wire_get_u32(data + 1);
    if (length > MESSAGE_MAX)
        return -1;
    if (size - MESSAGE_HEADER < length)
        return 0;
    const char *fields = data + MESSAGE_HEADER;
    for (size_t at = 0; at < length; at += FIELD_HEADER + (size_t)wire_get_u32(fields + at + 1))
        if (length - at < FIELD_HEADER ||
            wire_get_u32(fields + at + 1) > length - at - FIELD_HEADER)
            return -1;
    *out = (struct message){ .type = (uint8_t)data[0], .fields = fields, .size = length };
    return (ssize_t)(MESSAGE_HEADER + length);
}

bool message_next(const struct message *message, uint8_t tag, size_t *cursor, struct bytes *out)
{
    while (*cursor < message->size) {
        const char *field = message->fields + *cursor;
        size_t size = wire_get_u32(field + 1);
        *cursor += FIELD_HEADER + size;
        if ((uint8_t)field[0] == tag) {
            *out = (struct bytes){ field + FIELD_HEADER, size };
            return true;
        }
    }
    return false;
}

bool message_has(const struct message *message, uint8_t tag)
{
    return message_next(message, tag, &(size_t){ 0 }, &(struct bytes){ 0 });
}

struct bytes message_bytes(const struct message *message, uint8_t tag)
{
    struct bytes value = { "", 0 };
    message_next(message, tag, &(size_t){ 0 }, &value);
    return value;
}

uint64_t field_number(struct bytes value)
{
    uint64_t number = 0;
    if (value.size == sizeof number)
        memcpy(&number, value.data, sizeof number);
    return le64toh(number);
}

uint64_t message_number(const struct message *message, uint8_t tag)
{
    return field_number(message_bytes(message, tag));
}

static const char *as_text(struct bytes value)
{
    return strnlen(value.data, value.size) + 1 == value.size ? value.data : NULL;
}

const char *message_text(const struct message *message, uint8_t tag)
{
    return as_text(message_bytes(message, tag));
}

void message_list(const struct message *message, uint8_t tag, struct strings *out)
{
    struct bytes value;
    for (size_t cursor = 0; message_next(message, tag, &cursor, &value);)
        if (as_text(value))
            strings_add(out, value.data);
}
