/* Finds where each HTTP/1 request begins and ends, and whom it is for. Pure.
 *
 * Whatever two servers might read differently is refused, so that no request can hide inside
 * another. libevent's parser is of no use here: it is lenient, and holds whole bodies. */
#pragma once

#include "policy/inspection.h"

#define HTTP_HEAD_MAX (64 * KIB)
#define HTTP_PORT 80
#define HTTPS_PORT 443

/* Zero is a body that has ended. */
struct http_body {
    enum {
        BODY_DONE,
        BODY_PLAIN,
        BODY_SIZE_START,
        BODY_SIZE,
        BODY_EXTENSION,
        BODY_SIZE_LF,
        BODY_CHUNK,
        BODY_CHUNK_CR,
        BODY_CHUNK_LF,
        BODY_TRAILER_START,
        BODY_TRAILER,
        BODY_TRAILER_LF,
        BODY_LAST_LF,
    } state;
    uint64_t left;
};

/* Its bytes point into the input. */
struct http_request {
    size_t head_size;
    struct bytes method, path, version, fields;
    struct endpoint target;
    bool connect, websocket, disguised;
    struct http_body body;
};

/* 1 once `input` holds a whole head, 0 if more is needed, or -1 and what is wrong with it. */
int http_parse(struct bytes input, struct http_request *request, const char **problem);

struct request_summary http_summary(const struct http_request *request);

/* Appends the head as it goes on, naming only `request->target`. `proxy_fields` is NULL for a
 * server. For a proxy it holds whole lines to add, if any. */
void http_write_head(const struct http_request *request, unsigned usual_port,
                     const char *proxy_fields, struct buffer *out);

/* The whole answer to a request that is refused, or to whose `target` there is no way. */
void http_write_refusal(const struct endpoint *target, const struct ruling *ruling,
                        struct buffer *out);
/* The sentence in it. The caller frees it. */
char *refusal_sentence(const struct endpoint *target, const struct ruling *ruling);

struct http_field {
    struct bytes name, value, line;
};

/* Takes the first line off `rest`, which starts as a head's `fields`. */
bool http_next_field(struct bytes *rest, struct http_field *field);
/* In any letter case. */
bool http_is(struct bytes text, const char *word);

struct http_response {
    size_t head_size;
    unsigned status;
    bool until_close; /* Nothing else says where its body ends. */
    struct http_body body;
};

/* As http_parse(). Whether it may have a body at all is for the caller to say. */
int http_parse_response(struct bytes input, struct http_response *response);

/* How many of the first bytes of `input` belong to the body, or -1 if it is malformed. */
ssize_t http_body_scan(struct http_body *body, struct bytes input);

/* The status in the first 12 bytes of a response, or 0. */
#define HTTP_STATUS_BYTES 12
unsigned http_status(struct bytes response);
