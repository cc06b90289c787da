/* One channel from the guest, for the files of this folder.
 *
 *   OPENING ─┬─ a lookup: answered at once
 *            ├─ a granted service ───────────────▶ dial ─▶ RELAYING
 *            ├─ SNIFFING ─┬─ TLS, name agrees ───▶ dial ─▶ RELAYING
 *            │     ▲      └─ anything else ─┐
 *            │     └─ CONNECT ─┐            ▼
 *            └─ by proxy ─────▶ FORWARDING: each HTTP request is judged (forward.c)
 *
 * TLS to a host that is inspected is relayed to cubby-intercept, which is given the server.
 * A refusal leads from any of these to REFUSING, which explains it in the client's protocol. */
#pragma once

#include <sys/queue.h>

#include "base/clock.h"
#include "keeper/egress/client.h"
#include "keeper/egress/egress.h"
#include "keeper/intercept/interceptor.h"
#include "link/protocol.h"

#define HANDSHAKE_MS (30 * SECOND_MS) /* For a client's hello, or one request's head. */

struct egress {
    struct loop *loop;
    int queue_fd;
    struct interceptor *interceptor;
    struct egress_observer observer;
    struct network_policy policy;
    LIST_HEAD(, grant) grants;
    LIST_HEAD(, connection) connections;
    size_t grant_count, connection_count;
};

struct connection {
    LIST_ENTRY(connection) entry;
    struct egress *egress;
    struct channel *channel;
    enum { OPENING, SNIFFING, DIALLING, RELAYING, FORWARDING, REFUSING, LINGERING } stage;
    struct timer *timer;
    char job[JOB_ID_MAX + 1], cause[JOB_ID_MAX + 1];
    bool by_proxy;          /* Each request may name another target. */
    struct endpoint target; /* Its port is 0 until there is one. */
    struct ruling ruling;
    bool reported, intercepted;
    struct remote_dial *dial;
    struct relay *relay;
    struct forward *forward;
};

/* egress.c. `job` is "" for a connection that no grant's job made. */
struct ruling egress_judge(const struct egress *egress, const char *job,
                           const struct endpoint *target);

/* connection.c. Each of these may free the connection. */

void connection_free(struct connection *connection);
/* Cuts it unless what it has reached is still allowed. */
void connection_review(struct connection *connection);
/* Goes on with a client that believes it has reached `target`. */
void connection_open(struct connection *connection);
void connection_refuse(struct connection *connection, struct ruling ruling);
/* Dials `target`, which `ruling` allows, and passes the result on. */
void connection_dial(struct connection *connection, bool tls);
/* From now on bytes pass unread. Takes `fd`. */
void connection_relay(struct connection *connection, int fd);

/* forward.c. Each of the first three may free the connection. */
void forward_start(struct connection *connection);
void forward_advance(struct connection *connection);
void forward_connected(struct connection *connection, const struct dial_result *result);
bool forward_awaits_head(const struct forward *forward);
void forward_free(struct forward *forward);
