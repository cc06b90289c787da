/* The server's side of TLS, 1.2 or newer. */
#pragma once

#include <event2/bufferevent.h>

#include "base/error.h"

/* Both files are PEM. NULL on failure. */
struct tls_server *tls_server_new(const char *cert_path, const char *key_path, struct error *err);
void tls_server_free(struct tls_server *tls);

/* A stream with no socket yet, which starts with a handshake. Never NULL. */
struct bufferevent *tls_server_stream(struct tls_server *tls, struct event_base *base);
