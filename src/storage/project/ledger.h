/* What review remembers about a sandbox, as versioned JSON in the sandbox's folder. Keys are paths
 * as json_name() writes them. Whoever saves holds the sandbox's lock. */
#pragma once

#include "base/error.h"
#include "store/json.h"

#define LEDGER_VERSION 1

/* What the last `cubby diff` showed: `ignored`, and `files` of { before, after } digests, with
 * `taken` once the host has had one. */
#define LEDGER_SHOWN "review-shown.json"

json_t *ledger_new(void);
/* A new one if there is none. NULL on failure. */
json_t *ledger_load(int dir_fd, const char *name, struct error *err);
int ledger_save(json_t *ledger, int dir_fd, const char *name, struct error *err);
/* For anything of review's that is stored. `what` names it in the message. */
int ledger_check(const json_t *ledger, const char *what, struct error *err);

json_t *ledger_files(const json_t *ledger);
/* Returns the new entry, which the ledger owns. */
json_t *ledger_put(json_t *ledger, const char *path, const char *before, const char *after);
/* NULL if there is none. */
json_t *ledger_entry(const json_t *ledger, const char *path);
/* True if the entry for `path` has this text as its `member`. */
bool ledger_says(const json_t *ledger, const char *path, const char *member, const char *text);
/* The path that a key stands for. The caller frees it. */
char *ledger_path(const char *key);
