/* What outlasts the server: snapshots, built templates, and sandboxes that were paused with no
 * processes. Each is a stopped, persistent sandbox, whose labels have its facts and its `kind`. */
#pragma once

#include "front/e2b/api.h"

/* Stores the files of `options.from`, or of a new sandbox, as `options.id`. */
int stored_add(const struct caller *caller, struct sandbox_options options, const char *kind,
               const json_t *facts, struct error *err);
/* What to fork for a sandbox with those files. The caller frees it. */
char *stored_source(const json_t *facts);
/* The facts of each that the caller can see, newest first, with `storedAs` and `tenant`. */
json_t *stored_list(const struct caller *caller, struct error *err);
bool stored_is(const json_t *facts, const char *kind);
int stored_remove(const struct caller *caller, const json_t *facts, struct error *err);

int stored_park(const struct caller *caller, const json_t *facts, struct error *err);
/* NULL on failure, with REASON_NO_SANDBOX if there is none. */
json_t *stored_find_parked(const struct caller *caller, const char *id, struct error *err);

/* A template or a snapshot, by its id or one of its `names`. NULL on failure, with ENOENT if there
 * is none. */
json_t *stored_find_template(const struct caller *caller, const char *name, struct error *err);
/* Removes the older ones of its kind that no name leads to any more. */
void stored_supersede(const struct caller *caller, const char *id);

/* Whether it stands for the operator's --image. */
bool template_is_default(const char *name);
int template_check_name(const char *name, struct error *err);
/* NAME and NAME:default are the same. */
bool template_has_name(const json_t *facts, const char *name);
/* Copies those facts that a sandbox has from its template. `from` may be NULL. */
void template_pass_on(const json_t *from, json_t *to);
