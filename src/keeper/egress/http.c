#include "keeper/egress/http.h"

#include <ctype.h>

#define LENGTH_DIGITS_MAX 18

static struct bytes after(struct bytes text, size_t count)
{
    return (struct bytes){ text.data + count, text.size - count };
}

static bool starts(struct bytes text, const char *prefix)
{
    return text.size >= strlen(prefix) && strncasecmp(text.data, prefix, strlen(prefix)) == 0;
}

bool http_is(struct bytes text, const char *word)
{
    return text.size == strlen(word) && starts(text, word);
}

static bool mentions(struct bytes text, const char *word)
{
    for (; text.size; text = after(text, 1))
        if (starts(text, word))
            return true;
    return false;
}

/* Takes what comes before `separator` off `rest`, and the separator too. */
static bool split(struct bytes *rest, const char *separator, struct bytes *before)
{
    const char *found = memmem(rest->data, rest->size, separator, strlen(separator));
    if (!found)
        return false;
    *before = (struct bytes){ rest->data, (size_t)(found - rest->data) };
    *rest = after(*rest, before->size + strlen(separator));
    return true;
}

static bool is_token(struct bytes text)
{
    for (size_t i = 0; i < text.size; i++)
        if (!isalnum((unsigned char)text.data[i]) && !*strchrnul("!#$%&'*+-.^_`|~", text.data[i]))
            return false;
    return text.size > 0;
}

static bool is_control(char byte)
{
    return ((unsigned char)byte < ' ' && byte != '\t') || byte == 0x7f;
}

/* A line may end only with CR LF, and hold no other control byte. */
static bool has_stray_control(struct bytes head, bool whole)
{
    for (size_t i = 0; i < head.size; i++) {
        if (head.data[i] == '\r' && (i + 1 == head.size ? !whole : head.data[i + 1] == '\n'))
            i++;
        else if (is_control(head.data[i]))
            return true;
    }
    return false;
}

bool http_next_field(struct bytes *rest, struct http_field *field)
{
    if (!split(rest, "\r\n", &field->line))
        return false;
    struct bytes value = field->line;
    if (!split(&value, ":", &field->name))
        field->name = (struct bytes){ "", 0 };
    while (value.size && isblank((unsigned char)value.data[0]))
        value = after(value, 1);
    while (value.size && isblank((unsigned char)value.data[value.size - 1]))
        value.size--;
    field->value = value;
    return true;
}

static bool read_length(struct bytes text, struct http_body *body)
{
    for (size_t i = 0; i < text.size; i++) {
        if (i == LENGTH_DIGITS_MAX || !isdigit((unsigned char)text.data[i]))
            return false;
        body->left = body->left * 10 + (uint64_t)(text.data[i] - '0');
    }
    body->state = body->left ? BODY_PLAIN : BODY_DONE;
    return text.size > 0;
}

/* Frameworks heed these, and some take "_" for "-". */
static bool overrides_request_line(struct bytes name)
{
    bool replaces = mentions(name, "override") || mentions(name, "http") ||
                    mentions(name, "original") || mentions(name, "forwarded");
    return http_is(name, "x-method") || (replaces && mentions(name, "method")) ||
           (mentions(name, "url") && (mentions(name, "original") || mentions(name, "rewrite")));
}

static const char *read_fields(struct http_request *request, struct bytes *host)
{
    unsigned hosts = 0, framings = 0;
    struct http_field field;
    for (struct bytes rest = request->fields; http_next_field(&rest, &field);) {
        if (!is_token(field.name))
            return "a header line of the HTTP request is malformed";
        if (http_is(field.name, "host")) {
            *host = field.value;
            hosts++;
        } else if (http_is(field.name, "content-length")) {
            if (framings++ || !read_length(field.value, &request->body))
                return "the HTTP request's length is ambiguous";
        } else if (http_is(field.name, "transfer-encoding")) {
            if (framings++ || !http_is(field.value, "chunked") ||
                !http_is(request->version, "HTTP/1.1"))
                return "the HTTP request's length is ambiguous";
            request->body.state = BODY_SIZE_START;
        } else if (overrides_request_line(field.name)) {
            request->disguised = true;
        } else if (http_is(field.name, "upgrade")) {
            request->websocket |= http_is(field.value, "websocket");
        } else if (http_is(field.name, "connection") &&
                   (mentions(field.value, "host") || mentions(field.value, "content-length") ||
                    mentions(field.value, "transfer-encoding"))) {
            return "the HTTP request asks proxies to drop a header that it needs";
        }
    }
    return hosts > 1 ? "the HTTP request has more than one Host header" : NULL;
}

static const char *read_target(struct http_request *request, struct bytes authority)
{
    struct bytes *path = &request->path;
    if (request->connect) {
        authority = *path;
    } else if (starts(*path, "http://")) {
        authority = after(*path, strlen("http://"));
        size_t length = 0;
        while (length < authority.size && !strchr("/?", authority.data[length]))
            length++;
        *path = after(authority, length);
        authority.size = length;
    } else if (!starts(*path, "/")) {
        return "the HTTP request's target is neither a path nor an http:// URL";
    }
    if (!endpoint_parse(authority, request->connect ? 0 : HTTP_PORT, &request->target))
        return "the HTTP request names no valid host";
    return NULL;
}

static const char *read_head(struct bytes head, struct http_request *request)
{
    struct bytes line, host = { "", 0 };
    if (!split(&head, "\r\n", &line) || !split(&line, " ", &request->method) ||
        !split(&line, " ", &request->path) || !is_token(request->method) ||
        memchr(request->path.data, '\t', request->path.size) ||
        !(http_is(line, "HTTP/1.1") || http_is(line, "HTTP/1.0")))
        return "only web traffic (HTTP/1 and HTTPS) is allowed";
    /* An upstream proxy would echo the password that is added for it. */
    if (http_is(request->method, "TRACE") || http_is(request->method, "TRACK"))
        return "the TRACE method is not allowed";
    request->version = line;
    request->fields = head;
    request->connect = http_is(request->method, "CONNECT");
    const char *problem = read_fields(request, &host);
    return problem ? problem : read_target(request, host);
}

int http_parse(struct bytes input, struct http_request *request, const char **problem)
{
    struct bytes seen = { input.data, MIN(input.size, HTTP_HEAD_MAX) }, rest = seen, head = seen;
    bool whole = split(&rest, "\r\n\r\n", &head);
    *request = (struct http_request){ .head_size = head.size + 4 };
    *problem = NULL;
    if (has_stray_control(head, whole) || starts(head, "SSH-"))
        *problem = "only web traffic (HTTP/1 and HTTPS) is allowed";
    else if (whole)
        *problem = read_head((struct bytes){ head.data, head.size + 2 }, request);
    else if (seen.size == HTTP_HEAD_MAX)
        *problem = "the HTTP request's headers are over 64 KiB";
    return *problem ? -1 : whole;
}

struct request_summary http_summary(const struct http_request *request)
{
    return (struct request_summary){ request->method, request->path,
                                     request->body.state != BODY_DONE, request->websocket,
                                     request->disguised };
}

char *refusal_sentence(const struct endpoint *target, const struct ruling *ruling)
{
    return xformat("cubby %s %s: %s",
                   ruling->verdict == VERDICT_UNREACHABLE ? "could not reach" : "blocked",
                   target->port ? endpoint_text(target, 0).text : "a request", ruling->why);
}

void http_write_refusal(const struct endpoint *target, const struct ruling *ruling,
                        struct buffer *out)
{
    scoped_free char *text = refusal_sentence(target, ruling);
    buffer_printf(out,
                  "HTTP/1.1 %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
                  "Connection: close\r\n\r\n%s\n",
                  ruling->verdict == VERDICT_UNREACHABLE ? "502 Bad Gateway" : "403 Forbidden",
                  strlen(text) + 1, text);
}

void http_write_head(const struct http_request *request, unsigned usual_port,
                     const char *proxy_fields, struct buffer *out)
{
    struct endpoint_text authority = endpoint_text(&request->target, usual_port);
    buffer_append(out, request->method.data, request->method.size);
    buffer_printf(out, " %s%s%s", proxy_fields ? "http://" : "", proxy_fields ? authority.text : "",
                  starts(request->path, "/") ? "" : "/");
    buffer_append(out, request->path.data, request->path.size);
    buffer_printf(out, " HTTP/1.%c\r\nHost: %s\r\n%s",
                  request->version.data[request->version.size - 1], authority.text,
                  proxy_fields ? proxy_fields : "");
    struct http_field field;
    /* Any other upgrade, such as to HTTP/2, could carry requests that are not judged. */
    for (struct bytes rest = request->fields; http_next_field(&rest, &field);)
        if (!http_is(field.name, "host") && !starts(field.name, "proxy-") &&
            (!http_is(field.name, "upgrade") || http_is(field.value, "websocket")))
            buffer_append(out, field.line.data, field.line.size + 2);
    buffer_append_text(out, "\r\n");
}

static bool add_size_digit(struct http_body *body, char byte)
{
    if (!isxdigit((unsigned char)byte) || body->left >> 56)
        return false;
    body->left = body->left * 16 + (uint64_t)(byte <= '9' ? byte - '0' : (byte | 0x20) - 'a' + 10);
    body->state = BODY_SIZE;
    return true;
}

/* One byte of a chunked body that is not part of a chunk. */
static bool step_chunked(struct http_body *body, char byte)
{
    switch (body->state) {
    case BODY_SIZE_START:
        return add_size_digit(body, byte);
    case BODY_SIZE:
        if (byte != ';' && byte != '\r')
            return add_size_digit(body, byte);
        /* fall through */
    case BODY_EXTENSION:
        body->state = byte == '\r' ? BODY_SIZE_LF : BODY_EXTENSION;
        return byte == '\r' || (!is_control(byte) && byte != '"');
    case BODY_SIZE_LF:
        body->state = body->left ? BODY_CHUNK : BODY_TRAILER_START;
        return byte == '\n';
    case BODY_CHUNK_CR:
        body->state = BODY_CHUNK_LF;
        return byte == '\r';
    case BODY_CHUNK_LF:
        body->state = BODY_SIZE_START;
        return byte == '\n';
    case BODY_TRAILER_START:
        body->state = byte == '\r' ? BODY_LAST_LF : BODY_TRAILER;
        return byte == '\r' || is_token((struct bytes){ &byte, 1 });
    case BODY_TRAILER:
        body->state = byte == '\r' ? BODY_TRAILER_LF : BODY_TRAILER;
        return byte == '\r' || !is_control(byte);
    default:
        body->state = body->state == BODY_LAST_LF ? BODY_DONE : BODY_TRAILER_START;
        return byte == '\n';
    }
}

ssize_t http_body_scan(struct http_body *body, struct bytes input)
{
    size_t used = 0;
    while (used < input.size && body->state != BODY_DONE) {
        if (body->state == BODY_PLAIN || body->state == BODY_CHUNK) {
            size_t size = MIN(body->left, input.size - used);
            used += size;
            if (!(body->left -= size))
                body->state = body->state == BODY_PLAIN ? BODY_DONE : BODY_CHUNK_CR;
        } else if (!step_chunked(body, input.data[used++])) {
            return -1;
        }
    }
    return (ssize_t)used;
}

unsigned http_status(struct bytes response)
{
    if (response.size < HTTP_STATUS_BYTES || !starts(response, "HTTP/1."))
        return 0;
    return port_parse((struct bytes){ response.data + HTTP_STATUS_BYTES - 3, 3 });
}

int http_parse_response(struct bytes input, struct http_response *response)
{
    struct bytes rest = { input.data, MIN(input.size, HTTP_HEAD_MAX) }, head, line;
    struct http_body counted = { 0 };
    struct http_field field;
    bool has_length = false, encoded = false, chunked = false;
    if (!split(&rest, "\r\n\r\n", &head))
        return rest.size == HTTP_HEAD_MAX ? -1 : 0;
    *response = (struct http_response){ head.size + 4, http_status(head) };
    head.size += 2;
    split(&head, "\r\n", &line);
    while (http_next_field(&head, &field)) {
        struct http_body body = { 0 };
        if (http_is(field.name, "transfer-encoding")) {
            encoded = true;
            chunked = http_is(field.value, "chunked");
        } else if (http_is(field.name, "content-length")) {
            if (!read_length(field.value, &body) || (has_length && body.left != counted.left))
                return -1;
            has_length = true;
            counted = body;
        }
    }
    response->body = chunked ? (struct http_body){ BODY_SIZE_START } : counted;
    response->until_close = !chunked && (encoded || !has_length);
    return response->status ? 1 : -1;
}
