/* Servers that npx or uvx would fetch at every start. cubby installs each once, in a sandbox that
 * reaches the registry and nothing of the policy's, and then runs it from there, read-only.
 *
 *   wrapped/packages/NAME-HASH/pin.json     which of the folders below is in use, and what it holds
 *                              files-XXXX/  an installation; locked while a server runs from it */
#pragma once

#include "base/error.h"
#include "base/strings.h"
#include "front/wrap/server.h"

/* Reads an npx or uvx command line, so that cubby can do the launcher's job in two steps. */

enum launcher_kind { LAUNCHER_NONE, LAUNCHER_NPX, LAUNCHER_UVX };

struct launcher {
    enum launcher_kind kind;
    struct strings specs; /* What to install. The server's own package is the first. */
    char *command;        /* NULL for the npm package's own. */
    char *name;           /* Of that package, with no scope or version. */
    char *registry, *python;
    struct strings args; /* The server's. */
};

void launcher_fini(struct launcher *launcher);

/* `launcher` must be zeroed. Any other command is LAUNCHER_NONE. */
int launcher_parse(struct launcher *launcher, const struct strings *command, struct error *err);

/* Installs it if it has not been, or with `update`, and sets the server's package and arguments.
 * An update that fails leaves the old one in use. */
int package_prepare(struct wrap_server *server, const struct launcher *launcher, bool update,
                    struct error *err);
