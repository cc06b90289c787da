/* libevent's HTTP server and its OpenSSL binding, loaded when a server starts. Linking to them
 * would add milliseconds to every start of cubby. */
#pragma once

#include <event2/http.h>

#include "base/error.h"

/* clang-format off */
#define EVHTTP_FUNCTIONS(X) \
    X(add_header) X(bind_listener) X(connection_free) X(connection_set_closecb) \
    X(del_accept_socket) X(find_header) X(free) X(new) X(request_free) X(request_get_command) \
    X(request_get_connection) X(request_get_evhttp_uri) X(request_get_input_buffer) \
    X(request_get_input_headers) X(request_get_output_buffer) X(request_get_output_headers) \
    X(request_set_on_complete_cb) X(send_reply) X(send_reply_chunk) X(send_reply_end) \
    X(send_reply_start) X(set_allowed_methods) X(set_bevcb) X(set_default_content_type) \
    X(set_flags) X(set_gencb) X(set_max_body_size) X(set_max_headers_size) X(uri_get_path)
/* clang-format on */

/* `libhttp.new` is evhttp_new(), and so on, once libhttp_load() has succeeded. */
extern struct libhttp {
#define DECLARE(name) __typeof__(evhttp_##name) *(name);
    EVHTTP_FUNCTIONS(DECLARE)
#undef DECLARE
} libhttp;

int libhttp_load(struct error *err);

/* A dlopen() handle to the `part` of the libevent in use, such as "openssl". NULL on failure. */
void *libevent_open(const char *part, struct error *err);
