/* A server that runs one-offs keeps one unused sandbox ready for the next. None is ever reused.
 *
 * A spare is an ordinary one-off with a mark in its folder (store/store.h). Whoever removes the
 * mark owns it. Listings leave it out, and it makes way when its place is needed. */
#pragma once

#include "sandbox/sandbox.h"

struct spare *spare_new(struct context *context);
/* Waits for one that is being made. It then ends with this process, as any one-off does. */
void spare_free(struct spare *spare);

/* Whether making one has nothing to pull, copy or boot. */
bool one_off_is_quick(const struct settings *settings);
/* A fresh one-off for a tool: the spare if that will do, or else a new one. `id` may be NULL. */
int spare_take_or_create(const struct caller *caller, const char *id, const char *network,
                         struct sandbox *sandbox, struct error *err);

/* Call when a one-off is over. Starts making the next in the background. */
void spare_replenish(struct context *context);

/* Removes every server's spare. */
void spare_evict_all(const struct caller *caller, const struct store *store);

/* One-offs that stay after their call give way when --max-sandboxes is reached. */

/* For a one-off whose call is over, and that is left for its output or its files. */
void room_offer(const struct sandbox *sandbox);

/* Ends the oldest such one-off of the caller's tenant that is not in use. False if there is none.
 */
bool room_make(const struct caller *caller, const struct store *store);
