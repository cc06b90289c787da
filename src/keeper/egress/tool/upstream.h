/* The operator's own proxy, from https_proxy, http_proxy and no_proxy. */
#pragma once

#include "base/buffer.h"
#include "policy/host.h"

struct upstream {
    struct endpoint proxy;
    char *fields; /* Header lines for it, perhaps none. NULL when no proxy is used. */
};

/* Which proxy, if any, the environment gives for `target`. The caller frees `out->fields`.
 * A failure never quotes the variable, which may hold a password. */
int upstream_choose(const struct endpoint *target, bool tls, struct upstream *out,
                    struct error *err);

/* The pure parts of that. */
bool upstream_parse(const char *url, struct upstream *out);
bool upstream_exempts(const char *no_proxy, const struct endpoint *target);

/* Adds to `reply` what has come of the answer to a CONNECT. 1 once the proxy has agreed, and 0
 * while there is more to wait for. */
int upstream_read_reply(int fd, struct buffer *reply, struct error *err);
