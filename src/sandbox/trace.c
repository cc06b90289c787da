#include "sandbox/trace.h"

#include "link/protocol.h"

ssize_t trace_next(struct bytes input, struct trace_event *event)
{
    struct message message;
    uint8_t type = input.size ? (uint8_t)*input.data : TRACE_STDERR;
    ssize_t length = message_parse(input.data, input.size, &message);
    if (type < TRACE_STDERR || type > TRACE_LISTEN || (!length && input.size > TRACE_MESSAGE_MAX))
        return -1;
    if (length <= 0)
        return length;
    const char *host = message_text(&message, FIELD_HOST);
    *event = (struct trace_event){ type,
                                   message_bytes(&message, FIELD_DATA),
                                   message_text(&message, FIELD_PATH),
                                   MIN(message_number(&message, FIELD_TRACE_USE), TRACE_WATCH + 1),
                                   { .port = (uint16_t)message_number(&message, FIELD_PORT) } };
    if ((type == TRACE_PATH && !event->path) ||
        (type == TRACE_CONNECT && !(host && host_parse(bytes_of(host), &event->target.host))))
        event->type = 0;
    return length;
}
