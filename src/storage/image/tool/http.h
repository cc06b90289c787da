/* Downloads, with redirects, retries and a bound on the size. */
#pragma once

#include <curl/curl.h>
#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"

struct http_request {
    const char *url;
    const char *accept;        /* Optional. */
    const char *authorization; /* Optional. Sent only to the scheme, host and port of `url`. */
    const char *form;          /* Makes it a POST, which is never redirected. */
    int body_fd;               /* An empty file, for the body of a success. */
    uint64_t max_bytes;
    const char *label; /* Shows progress towards `max_bytes`, unless NULL. */
};

struct http_response {
    long status;
    struct buffer challenge; /* Its WWW-Authenticate header. */
    struct buffer complaint; /* The start of the body of a failure. */
};

void http_response_fini(struct http_response *response);
#define scoped_http_response scoped(http_response_fini) struct http_response

/* Any final status is a success here. EPROTO means that the server does not speak TLS.
 * Plain HTTP is spoken only to this machine, and never after a redirect from elsewhere. */
int http_fetch(CURL *curl, const struct http_request *request, struct http_response *response,
               struct error *err);

bool http_is_loopback(const char *url);
