/* Reads an npx or uvx command line, so that cubby can do the launcher's job in two steps. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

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
