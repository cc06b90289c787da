/* What the supervisor does for the worker's network, because the worker is confined. */
#pragma once

#include "backend/backend.h"
#include "link/message.h"

struct log_budget {
    uint64_t paid_until_ms, omitted;
};

/* Zero to begin with. */
struct network_log {
    struct log_budget reached, others;
};

/* Writes a NET_AUDIT to the sandbox's audit log. */
void network_log_write(struct network_log *log, const struct record *record,
                       const struct message *event);
/* Owns up to any lines that were left out. */
void network_log_flush(struct network_log *log, const struct record *record);

/* Answers a NET_RESOLVER_FILES. */
void supervisor_send_resolver_files(int worker_fd);

/* Gives the box NAT if `record` says so, and otherwise takes it away. */
int supervisor_match_nat(const struct backend *backend, struct box *box,
                         const struct record *record, struct error *err);
