/* The small formats of E2B's wire. Pure. */
#pragma once

#include "store/json.h"

#define FRAME_MAX (32 * MIB)
enum { FRAME_MESSAGE = 0, FRAME_LAST = 2 };

/* Of Connect's streams: a flag, a length and JSON. Returns its size, or 0 if it is not all there.
 */
ssize_t frame_parse(struct bytes input, json_t **message, struct error *err);
void frame_write(struct buffer *out, uint8_t flag, const json_t *message);

/* A request's body, of at most FRAME_MAX. An empty one is an empty object. NULL on failure. */
json_t *object_parse(struct bytes text, struct error *err);

/* Whether `metadata` has each pair in a list's filter, as that is after a query's decoding. */
bool metadata_matches(const json_t *metadata, const char *filter);

/* Of a URL for a file. `expiry` may be NULL. The caller frees it. */
char *signature_of(const char *path, bool writes, const char *user, const char *token,
                   const char *expiry);
/* In a time that tells nothing of `expected`. `given` may be NULL. */
bool secret_matches(const char *given, const char *expected);

/* `path` from `home`, where ~ is that too, with no . or .. left. The caller frees it. */
char *path_from_home(const char *home, const char *path);
