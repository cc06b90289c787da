/* Requests to the Machines API, through the helper cubby-fly. Each waits for its turn under the
 * rate limits, and is sent again after a passing failure until the site's deadline. So every
 * request must be one that can safely arrive twice. */
#pragma once

#include <stdint.h>

#include "link/message.h"
#include "store/store.h"

/* Where a sandbox's Machine is and how to reach it, as the record's `box` says. */

/* The texts are borrowed from the `box`. */
struct fly_site {
    const char *api, *app, *token_file, *program, *pace_file;
    uint64_t deadline_ms; /* Of whatever is being done, by clock_now_ms(). */
};

/* A new `box`, without a Machine's name or size. */
json_t *fly_site_describe(const struct settings *settings, struct error *err);

int fly_site_open(struct fly_site *site, const json_t *box, uint64_t patience_ms,
                  struct error *err);

uint64_t fly_site_time_left_ms(const struct fly_site *site);

struct fly_request {
    const char *method;
    const char *machine; /* Its id, or NULL for the app's collection. */
    const char *rest;    /* What follows that in the URL, or NULL. */
    const json_t *body;
};

/* `reply` may be NULL. It fails with
 *
 *   ENOENT     404
 *   EEXIST     the name is taken
 *   EBUSY      the Machine is in the wrong state, or a wait ran out: look again
 *   ETIMEDOUT  the deadline passed, and the request may have been carried out
 *   ENOTSUP    anything else */
int fly_api_call(const struct fly_site *site, const struct fly_request *request, json_t **reply,
                 struct error *err);

struct fly_answer {
    unsigned status;
    uint64_t retry_after_ms;
    struct bytes body;
    json_t *json; /* NULL if the body is something else. */
};

/* Reads what the helper printed. `body` points into it, and the caller frees `json`. */
struct fly_answer fly_answer_parse(struct bytes output);

/* Fly's API token. It travels only in pipes and in flyctl's environment. */

/* From the file, or with NULL from FLY_TOKEN_VARIABLE. Returns the value of an Authorization
 * header, for the caller to free. */
char *fly_token_load(const char *file, struct error *err);
/* The same from the token's text. NULL if it cannot be one. */
char *fly_token_parse(const char *text);

/* As program_quote(), for words that may repeat any part of the token. */
void fly_token_quote(const char *authorization, struct bytes said, struct error *err);
