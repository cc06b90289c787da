/* The MCP clients that `cubby install` knows, and where each keeps a user's servers. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "front/install/edit.h"
#include "front/install/variables.h"

struct client {
    const char *name;
    /* The file is in the folder that `variable` names, or else in `folder` under the home. */
    const char *variable, *folder, *file;
    const char *other_file; /* Optional: used instead if it exists. */
    const char *keys[3];    /* The way to its servers. */
    entry_editor *edit;
    enum { ENTRY_PLAIN, ENTRY_TYPED, ENTRY_ONE_LIST } shape;
    /* How a variable of its own reaches a server: always, if env_vars lists it, as ${NAME} in env,
     * or never. */
    enum { PASSES_ALL, PASSES_LISTED, PASSES_REFERENCED, PASSES_NONE } passes;
    const char *advice; /* Optional: printed once it has an entry. */
};

const struct client *client_find(const char *name, struct error *err);
/* The caller frees it. NULL with no home. */
char *client_file(const struct client *client);
json_t *client_entry(const struct client *client, const char *program, const struct strings *args,
                     const struct entry_variables *variables);

/* Replaces a file that belongs to another program, atomically, through any link to it, keeping its
 * mode and owner. A new one is private, and its folders are made. */
int config_save(const char *path, struct bytes text, struct error *err);
