#include "keeper/egress/tls.h"

enum { RECORD_HEADER = 5, HANDSHAKE_HEADER = 4, CLIENT_HELLO = 1, EXTENSION_SERVER_NAME = 0 };

static bool take_bytes(struct bytes *from, size_t size, struct bytes *out)
{
    if (from->size < size)
        return false;
    *out = (struct bytes){ from->data, size };
    *from = (struct bytes){ from->data + size, from->size - size };
    return true;
}

static bool take_number(struct bytes *from, size_t width, size_t *out)
{
    struct bytes digits;
    if (!take_bytes(from, width, &digits))
        return false;
    *out = 0;
    for (size_t i = 0; i < width; i++)
        *out = *out << 8 | (uint8_t)digits.data[i];
    return true;
}

/* Bytes that follow their length. */
static bool take_vector(struct bytes *from, size_t width, struct bytes *out)
{
    size_t size;
    return take_number(from, width, &size) && take_bytes(from, size, out);
}

static bool read_name(struct bytes extension, struct host *name)
{
    struct bytes list, text;
    size_t kind;
    return take_vector(&extension, 2, &list) && !extension.size && take_number(&list, 1, &kind) &&
           kind == 0 && take_vector(&list, 2, &text) && !list.size && host_parse(text, name);
}

static bool read_hello(struct bytes hello, struct host *name)
{
    struct bytes skipped, extensions = { 0 }, body;
    /* The version and the random, the session, the ciphers, the compression methods. */
    if (!take_bytes(&hello, 2 + 32, &skipped) || !take_vector(&hello, 1, &skipped) ||
        !take_vector(&hello, 2, &skipped) || !take_vector(&hello, 1, &skipped) ||
        (hello.size && !take_vector(&hello, 2, &extensions)) || hello.size)
        return false;
    *name = (struct host){ 0 };
    for (size_t kind; extensions.size;)
        if (!take_number(&extensions, 2, &kind) || !take_vector(&extensions, 2, &body) ||
            (kind == EXTENSION_SERVER_NAME && (*name->text || !read_name(body, name))))
            return false;
    return true;
}

int tls_server_name(struct bytes input, struct host *name)
{
    scoped_buffer joined = { 0 }; /* A hello may span records. */
    struct bytes rest = { input.data, MIN(input.size, TLS_HELLO_MAX) }, header, fragment, hello;
    while (take_bytes(&rest, RECORD_HEADER - 2, &header)) {
        if (header.data[0] != TLS_HANDSHAKE || header.data[1] != 3)
            return -1;
        if (!take_vector(&rest, 2, &fragment))
            break;
        if (!fragment.size)
            return -1;
        buffer_append(&joined, fragment.data, fragment.size);
        if (joined.data[0] != CLIENT_HELLO)
            return -1;
        struct bytes handshake = { joined.data + 1, joined.length - 1 };
        if (take_vector(&handshake, HANDSHAKE_HEADER - 1, &hello))
            return !handshake.size && read_hello(hello, name) ? 1 : -1;
    }
    return input.size >= TLS_HELLO_MAX ? -1 : 0;
}
