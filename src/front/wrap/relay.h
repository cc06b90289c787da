/* Joins a wrapped server to the client on our standard input and output. */
#pragma once

#include "front/wrap/server.h"

/* Runs the server in its open sandbox, and returns its exit status. Messages pass byte for byte,
 * except those of a server whose tools are not the pinned ones. */
int wrap_relay(struct wrap_server *server, struct error *err);
