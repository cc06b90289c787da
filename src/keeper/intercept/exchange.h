/* The HTTP inside one intercepted connection, a request at a time. Each is judged, and gets its
 * secrets; each response has them masked. Bodies stream. Pure. */
#pragma once

#include "keeper/egress/http.h"
#include "keeper/intercept/brief.h"
#include "keeper/intercept/mask.h"

struct exchange {
    const struct brief *brief;
    struct endpoint target;
    bool downloads_only;
    /* The caller fills the first two and drains the others. */
    struct buffer from_client, from_server, to_client, to_server;
    enum {
        EXCHANGE_IDLE,
        EXCHANGE_AWAITING_HEAD,
        EXCHANGE_IN_BODY,
        EXCHANGE_UNTIL_CLOSE,
        EXCHANGE_WEBSOCKET,
        EXCHANGE_OVER, /* `to_client` has the last of it. */
    } stage;
    bool cut_short;        /* The client must not take the end for a proper one. */
    struct ruling refusal; /* Why it is over, if that is a refusal. */

    struct http_body request_body, response_body;
    bool asked_head, asked_websocket, chunked;
    struct mask mask;
};

void exchange_init(struct exchange *exchange, const struct brief *brief,
                   const struct endpoint *target, bool downloads_only);
void exchange_fini(struct exchange *exchange);

/* Moves on all that it can. */
void exchange_advance(struct exchange *exchange);
/* Nothing more will come from the server. */
void exchange_end(struct exchange *exchange, bool properly);
/* Ends it, with an answer that says why if none has begun. */
void exchange_refuse(struct exchange *exchange, struct ruling ruling);
