/* Servers that npx or uvx would fetch at every start. cubby installs each once, in a sandbox that
 * reaches the registry and nothing of the policy's, and then runs it from there, read-only.
 *
 *   wrapped/packages/NAME-HASH/pin.json     which of the folders below is in use, and what it holds
 *                              files-XXXX/  an installation; locked while a server runs from it */
#pragma once

#include "front/wrap/launcher.h"
#include "front/wrap/server.h"

/* Installs it if it has not been, or with `update`, and sets the server's package and arguments.
 * An update that fails leaves the old one in use. */
int package_prepare(struct wrap_server *server, const struct launcher *launcher, bool update,
                    struct error *err);
