/* Reads the server name out of the start of a TLS connection. Pure. */
#pragma once

#include "policy/host.h"

#define TLS_HANDSHAKE 0x16 /* The first byte of a connection. */
#define TLS_HELLO_MAX (32 * KIB)

/* 1 once `input` holds a whole ClientHello, 0 if more is needed, -1 if it is malformed, too long
 * or names more than one server. `name` is empty if it names none. */
int tls_server_name(struct bytes input, struct host *name);
