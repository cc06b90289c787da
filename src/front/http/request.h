/* A request that a thread of its own serves, with calls that block. */
#pragma once

#include "front/http/peers.h"

struct request {
    char *method, *path;           /* The path has its escapes. */
    struct strings headers, query; /* As from peer_list(). */
    char *tenant;                  /* NULL with no valid token, and empty for one that sees all. */
    int cancel_fd;                 /* Readable once the client has gone. */
};

/* In the loop's thread, for a peer whose head has come. `token` may be NULL. */
void request_start(struct peer *peer, struct loop *loop, const struct token *token,
                   const struct http_api *api);

/* Appends some of the body. 0 at its end. It cannot be read once the answer has begun. */
ssize_t request_read(struct request *request, struct buffer *out, struct error *err);

void request_add_header(struct request *request, const char *name, const char *value);
/* `type` is a constant, or NULL. */
void request_reply(struct request *request, int status, const char *type, struct bytes body);

/* An answer in pieces. Unless it is finished, the client sees it break off. */
void request_begin(struct request *request, int status, const char *type);
bool request_is_answered(const struct request *request);
int request_write(struct request *request, struct bytes piece, struct error *err);
void request_finish(struct request *request);
