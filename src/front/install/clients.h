/* The MCP clients that `cubby install` knows, and where each keeps a user's servers. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "front/install/edit.h"

struct client {
    const char *name;
    /* The file is in the folder that `variable` names, or else in `folder` under the home. */
    const char *variable, *folder, *file;
    const char *other_file; /* Optional: used instead if it exists. */
    const char *keys[3];    /* The way to its servers. */
    entry_editor *edit;
    enum { ENTRY_PLAIN, ENTRY_TYPED, ENTRY_ONE_LIST } shape;
};

const struct client *client_find(const char *name, struct error *err);
/* The caller frees it. NULL with no home. */
char *client_file(const struct client *client);
json_t *client_entry(const struct client *client, const char *program, const struct strings *args);

/* Replaces a file that belongs to another program, atomically, through any link to it, keeping its
 * mode and owner. A new one is private, and its folders are made. */
int config_save(const char *path, struct bytes text, struct error *err);
