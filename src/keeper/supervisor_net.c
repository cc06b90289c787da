#include "keeper/supervisor_net.h"

#include <errno.h>

#include "base/clock.h"
#include "base/fd.h"
#include "keeper/egress/resolver.h"
#include "keeper/sockets.h"
#include "link/protocol_net.h"
#include "policy/policy.h"
#include "store/audit.h"

/* A connection costs a sandbox nothing, so a flood of them could push everything else out of the
 * log. After a burst, one is written for each interval and the rest are counted. Those that reached
 * something have a budget of their own, so that refusals cannot hide them. */
#define REACHED_BURST 20000
#define OTHERS_BURST 5000
#define INTERVAL_MS SECOND_MS

static bool spend(struct log_budget *budget, uint64_t burst)
{
    uint64_t now_ms = clock_now_ms();
    budget->paid_until_ms = MAX(budget->paid_until_ms, now_ms);
    if (budget->paid_until_ms - now_ms >= burst * INTERVAL_MS) {
        budget->omitted++;
        return false;
    }
    budget->paid_until_ms += INTERVAL_MS;
    return true;
}

static const char *outcome_of(enum verdict verdict)
{
    return verdict <= VERDICT_GRANTED       ? "ok"
           : verdict == VERDICT_UNREACHABLE ? "unavailable"
           : verdict == VERDICT_ABANDONED   ? "cancelled"
                                            : "denied";
}

void network_log_flush(struct network_log *log, const struct record *record)
{
    struct error ignored;
    if (!log->reached.omitted && !log->others.omitted)
        return;
    scoped_json *entry = audit_entry("connections_omitted");
    json_put(entry, "sandbox", json_string(record->id));
    json_put_number(entry, "reached", log->reached.omitted);
    json_put_number(entry, "others", log->others.omitted);
    audit_write(record->audit_log, entry, &ignored);
    log->reached.omitted = log->others.omitted = 0;
}

void network_log_write(struct network_log *log, const struct record *record,
                       const struct message *event)
{
    struct error ignored;
    const char *host = message_text(event, FIELD_HOST);
    uint16_t port = (uint16_t)message_number(event, FIELD_PORT);
    enum verdict verdict = MIN(message_number(event, FIELD_VERDICT), VERDICT_COUNT);
    bool allowed = verdict <= VERDICT_GRANTED;
    if (!host || strlen(host) > HOST_MAX)
        return;
    if (!(allowed ? spend(&log->reached, REACHED_BURST) : spend(&log->others, OTHERS_BURST)))
        return;
    network_log_flush(log, record);
    scoped_json *entry = audit_entry(port || !*host ? "connection" : "lookup");
    json_put(entry, "sandbox", json_string(record->id));
    json_put(entry, "host", json_text(host));
    if (port)
        json_put_number(entry, "port", port);
    json_put(entry, "outcome", json_string(outcome_of(verdict)));
    json_put(entry, "rule", json_string(verdict_name(verdict)));
    audit_write(record->audit_log, entry, &ignored);
}

void supervisor_send_resolver_files(int worker_fd)
{
    scoped_buffer reply = { 0 };
    scoped_fd copy = resolver_copy_files();
    message_begin(&reply, NET_RESOLVER_FILES);
    packet_send(worker_fd, &reply, copy);
}

int supervisor_match_nat(const struct backend *backend, struct box *box,
                         const struct record *record, struct error *err)
{
    if (backend->nat)
        return backend->nat(box, record->network.mode == NETWORK_NAT, err);
    return backend_check_network(backend, record->network.mode, err);
}
