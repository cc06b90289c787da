/* One request, and what handlers share. */
#pragma once

#include "front/e2b/leases.h"
#include "front/http/request.h"
#include "sandbox/outcome.h"

struct e2b_call {
    struct api *api;
    struct request *request;
    struct caller caller;
    struct strings notices;
    struct strings names; /* What the route's * stood for, decoded. */
    json_t *body;
    struct buffer unread; /* Of a body in frames. */
    json_t *audit;
    json_int_t load[2]; /* Its part of its tenant's. */

    /* For a call to a sandbox. It is open, and acts as the call's user. */
    struct lease *lease;
    struct sandbox sandbox;

    /* Unless the handler answers by itself. With no `reply` the status is 204. */
    json_t *reply;
    int status;
};

typedef int e2b_handler(struct e2b_call *call, struct error *err);

#define UNAUTHENTICATED EKEYREJECTED /* As an error's code. */

/* NULL if absent. */
const char *call_header(const struct e2b_call *call, const char *lower_case_name);
const char *call_query(const struct e2b_call *call, const char *name);

/* Counts calls and bytes against its tenant's limits, even if it then fails. */
int call_add_load(struct e2b_call *call, json_int_t calls, json_int_t bytes, struct error *err);
/* As request_read(), onto `unread`. */
ssize_t call_read(struct e2b_call *call, struct error *err);

/* The next frame of the body becomes `body`. 0 at its end. */
int call_read_frame(struct e2b_call *call, struct error *err);
/* Sends a message of a stream, and takes it. */
int call_send(struct e2b_call *call, json_t *message, struct error *err);
int call_send_frames(struct e2b_call *call, struct bytes frames, struct error *err);

/* A member in seconds, or else E2B's usual timeout. */
int call_timeout(const struct e2b_call *call, uint64_t *timeout_ms, struct error *err);
/* Logs what is to be run, before it is. */
int call_log_text(struct e2b_call *call, const char *name, const char *text,
                  const struct strings *env, struct error *err);

/* Sets `lease`, by the first of `names`. */
int call_find_lease(struct e2b_call *call, struct error *err);

/* In the sandbox, as E2B reads a path. NULL or "" is the template's folder. The caller frees it. */
char *call_path(const struct e2b_call *call, const char *path);

/* The constant for a user that cubby has. NULL on failure. */
const char *user_named(const char *name, struct error *err);
const char *user_home(const char *user);

/* Adds NAME=VALUE for each member of `object`, which may be NULL. */
int variables_read(const json_t *object, struct strings *env, struct error *err);

/* Appends "; " and each of an outcome's notes and refusals. */
void outcome_explain(const struct outcome *outcome, struct buffer *text);

/* An error's HTTP status, and Connect's word for it. */
int status_of(const struct error *err, const char **word);
json_t *error_object(const struct error *err);
