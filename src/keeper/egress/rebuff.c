/* Tells a client why it was refused, in a form that it will show to its user. */
#include "keeper/egress/connection.h"

#include <arpa/inet.h>

#include "keeper/egress/tls.h"

static void write_tls_alert(struct buffer *out, bool denied)
{
    enum { ALERT = 21, FATAL = 2, ACCESS_DENIED = 49, INTERNAL_ERROR = 80 };
    const uint8_t record[] = { ALERT, 3, 3, 0, 2, FATAL, denied ? ACCESS_DENIED : INTERNAL_ERROR };
    buffer_append(out, record, sizeof record);
}

static void add_u32(struct buffer *out, size_t number)
{
    buffer_append(out, &(uint32_t){ htonl((uint32_t)number) }, sizeof(uint32_t));
}

/* A banner and a disconnect packet (RFC 4253), whose text ssh prints. */
static void write_ssh_disconnect(struct buffer *out, const char *text)
{
    enum { DISCONNECT = 1, HOST_NOT_ALLOWED = 1, ALIGNMENT = 8 };
    static const char zeros[2 * ALIGNMENT];
    size_t payload = 1 + 4 + 4 + strlen(text) + 4;
    size_t padding = 2 * ALIGNMENT - (4 + 1 + payload) % ALIGNMENT;
    buffer_append_text(out, "SSH-2.0-cubby\r\n");
    add_u32(out, 1 + payload + padding);
    buffer_append(out, (uint8_t[]){ (uint8_t)padding, DISCONNECT }, 2);
    add_u32(out, HOST_NOT_ALLOWED);
    add_u32(out, strlen(text));
    buffer_append_text(out, text);
    add_u32(out, 0);
    buffer_append(out, zeros, padding);
}

void rebuff_write(struct buffer *out, struct bytes first, const struct endpoint *target,
                  const struct ruling *ruling)
{
    bool denied = ruling->verdict != VERDICT_UNREACHABLE;
    scoped_free char *text =
        xformat("cubby %s %s: %s", denied ? "blocked" : "could not reach",
                target->port ? endpoint_text(target, 0).text : "a request", ruling->why);
    if (!first.size)
        buffer_printf(out, "%s\r\n", text);
    else if (first.data[0] == TLS_HANDSHAKE)
        write_tls_alert(out, denied);
    else if (first.size >= 4 && memcmp(first.data, "SSH-", 4) == 0)
        write_ssh_disconnect(out, text);
    else
        buffer_printf(out,
                      "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                      "Connection: close\r\n\r\n%s\n",
                      denied ? "403 Forbidden" : "502 Bad Gateway", strlen(text) + 1, text);
}
