#include "sandbox/findings.h"

#include "base/clock.h"
#include "base/disk.h"
#include "base/units.h"
#include "link/protocol_disk.h"
#include "link/protocol_net.h"
#include "policy/policy.h"
#include "sandbox/network.h"

/* A job this short can have written little, and the keeper's watch will still find that. */
#define BRIEF_MS 5
#define SMALL_WRITE_BYTES (64 * KIB) /* It may go into the reserve, so that edits still work. */

/* For a host that only the mode or the list stands in the way of. */
static char *how_to_allow_host(const struct sandbox *sandbox, const char *host, bool *by_tool)
{
    const struct context *context = sandbox->caller->context;
    const struct network_policy *policy = &sandbox->record.network;
    scoped_strings ceiling = { 0 };
    network_host_ceiling(context->settings, &sandbox->record, &ceiling);
    bool offline = policy->mode == NETWORK_NONE,
         listed = patterns_cover(&policy->allow_hosts, host);
    if (!context->from_tool)
        return xformat("a sandbox made with --network web%s%s would reach it",
                       listed ? "" : " --allow-host ", listed ? "" : host);
    if (context->settings->max_network == NETWORK_NONE)
        return xstrdup("only the operator can allow it, with --max-network web");
    if (!patterns_cover(&ceiling, host))
        return xformat("only the operator can allow it, with --allow-host %s", host);
    *by_tool = true;
    if (sandbox->record.one_off)
        return xstrdup("to allow it, run again with network \"web\"");
    if (offline && listed)
        return xstrdup("to allow it, call sandbox_network with network \"web\"");
    return xformat("to allow it, call sandbox_network with network \"web\" and \"%s\" added to "
                   "allow_hosts",
                   host);
}

/* NULL if no setting would help. */
static char *how_to_allow(const struct sandbox *sandbox, const struct endpoint *target,
                          enum verdict verdict, bool *by_tool)
{
    struct network_policy online = sandbox->record.network;
    online.mode = NETWORK_WEB;
    if (verdict == VERDICT_OFFLINE) /* Going online may not be enough. */
        verdict = policy_judge(&online, target).verdict;
    switch (verdict) {
    case VERDICT_GRANTED:
        return xstrdup("network \"web\" would reach it");
    case VERDICT_PUBLIC:
    case VERDICT_NOT_LISTED:
        return how_to_allow_host(sandbox, target->host.text, by_tool);
    case VERDICT_PORT:
        return xstrdup("use an https:// URL, or ask the operator for --web-ports or network nat");
    case VERDICT_NOT_PUBLIC:
        return xformat("only the operator can allow it, with --allow-private %s%s",
                       endpoint_text(target, 0).text, target->port ? "" : ":PORT");
    case VERDICT_TOO_MANY:
        return xstrdup("open fewer at once");
    default:
        return NULL;
    }
}

/* True if the reply leaves some out. */
static bool visit_refusals(const struct message *reply, refusal_visitor *visit, void *user)
{
    struct bytes field;
    struct message refusal;
    for (size_t cursor = 0; message_next(reply, FIELD_REFUSAL, &cursor, &field);) {
        if (message_parse(field.data, field.size, &refusal) <= 0)
            continue;
        const char *host = message_text(&refusal, FIELD_HOST);
        struct refused_connection refused = {
            { .port = (uint16_t)message_number(&refusal, FIELD_PORT) },
            MIN(message_number(&refusal, FIELD_VERDICT), VERDICT_COUNT),
            message_text(&refusal, FIELD_TEXT)
        };
        if (host && refused.why && (!*host || host_parse(bytes_of(host), &refused.target.host)))
            visit(user, &refused);
    }
    return message_has(reply, FIELD_TRUNCATED);
}

int findings_refused_since(const struct sandbox *sandbox, uint64_t since_ms, refusal_visitor *visit,
                           void *user)
{
    const uint64_t overlap_ms = 250; /* For the time that the question takes to arrive. */
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, KEEPER_FINDINGS);
    message_add_text(&request, FIELD_JOB, "none"); /* With no such job, it goes by age alone. */
    message_add_number(&request, FIELD_AGE_MS, clock_now_ms() - since_ms + overlap_ms);
    if (sandbox_ask_running_keeper(sandbox, &request, &wire, &reply, &(struct error){ 0 }) < 0)
        return -1;
    return visit_refusals(&reply, visit, user);
}

struct job_findings {
    const struct sandbox *sandbox;
    struct outcome *outcome;
};

static void add_refusal(void *user, const struct refused_connection *refused)
{
    const struct sandbox *sandbox = ((struct job_findings *)user)->sandbox;
    struct outcome *outcome = ((struct job_findings *)user)->outcome;
    const struct endpoint target = refused->target;
    enum verdict verdict = refused->verdict;
    const char *why = refused->why;
    if (verdict == VERDICT_UNREACHABLE) {
        strings_adopt(&outcome->notes, xformat("%s is allowed but could not be reached: %s.",
                                               endpoint_text(&target, 0).text, why));
        return;
    }
    bool by_tool = false;
    scoped_free char *remedy = how_to_allow(sandbox, &target, verdict, &by_tool);
    char *reason = remedy ? xformat("%s; %s", why, remedy) : xstrdup(why);
    outcome->blocked =
        xrealloc(outcome->blocked, outcome->blocked_count + 1, sizeof *outcome->blocked);
    outcome->blocked[outcome->blocked_count++] =
        (struct blocked_connection){ xstrdup(target.host.text), reason, target.port,
                                     (int)strlen(by_tool ? why : reason) };
}

static struct disk_space space_in(const struct message *reply)
{
    return (struct disk_space){ .total_bytes = message_number(reply, FIELD_DISK_TOTAL),
                                .available_bytes = message_number(reply, FIELD_DISK_AVAILABLE) };
}

static char *describe_full_host(const struct message *reply)
{
    struct disk_space space = space_in(reply);
    uint64_t used = message_number(reply, FIELD_DISK_BYTES);
    return xformat("host's disk is nearly full: it has %s free, and sandboxes must leave %s. This "
                   "sandbox holds %s. Delete files or sandboxes, or free space on the host",
                   units_size(space.available_bytes).text,
                   units_size(disk_reserve(&space, used)).text, units_size(used).text);
}

bool findings_add_to_outcome(const struct sandbox *sandbox, struct outcome *outcome)
{
    bool disk_is_watched = sandbox->backend->measure != NULL;
    bool may_have_filled = outcome->duration_ms >= BRIEF_MS || outcome->limit == LIMIT_DISK;
    if (!(may_have_filled && disk_is_watched) && !outcome->used_network)
        return false;
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    struct error ignored;
    uint64_t asked_ms = clock_now_ms();
    message_begin(&request, KEEPER_FINDINGS);
    if (outcome->used_network) {
        message_add_text(&request, FIELD_JOB, *outcome->job_id ? outcome->job_id : NULL);
        message_add_number(&request, FIELD_AGE_MS, outcome->age_ms);
    }
    if (sandbox_ask_running_keeper(sandbox, &request, &wire, &reply, &ignored) < 0)
        return false;
    if (visit_refusals(&reply, add_refusal, &(struct job_findings){ sandbox, outcome }))
        strings_add(&outcome->notes, "More connections were blocked than are listed.");
    /* A job can fill the disk and end between two looks of the watch. */
    bool just_ended =
        outcome->status != JOB_RUNNING && outcome->age_ms - outcome->duration_ms < SECOND_MS;
    bool breached =
        message_has(&reply, FIELD_AGE_MS) &&
        message_number(&reply, FIELD_AGE_MS) <= clock_now_ms() - asked_ms + outcome->age_ms;
    if (!outcome->limit && just_ended && breached)
        outcome->limit = LIMIT_DISK;
    struct disk_space space = space_in(&reply);
    uint64_t used = message_number(&reply, FIELD_DISK_BYTES);
    bool host_is_full =
        breached ? message_number(&reply, FIELD_RESERVE)
                 : disk_room(&space, used) < 0 && used <= sandbox->record.limits.disk_bytes;
    if (outcome->limit != LIMIT_DISK || !host_is_full)
        return false;
    scoped_free char *cause = describe_full_host(&reply);
    strings_adopt(&outcome->notes, xformat("The %s.", cause));
    return true;
}

int findings_check_room(struct sandbox *sandbox, uint64_t bytes, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    message_begin(&request, KEEPER_FINDINGS);
    message_add_number(&request, FIELD_SIZE, bytes);
    if (sandbox_ask_keeper(sandbox, &request, &wire, &reply, err) < 0)
        return error_result(err);
    uint64_t used = message_number(&reply, FIELD_DISK_BYTES);
    uint64_t limit = sandbox->record.limits.disk_bytes;
    if (used > limit || bytes > limit - used)
        return fail(err, EDQUOT,
                    "%s would not fit: the sandbox uses %s of its disk limit of %s; "
                    "delete files first",
                    units_size(bytes).text, units_size(used).text, units_size(limit).text);
    struct disk_space space = space_in(&reply);
    if ((int64_t)bytes <= disk_room(&space, used) ||
        (bytes <= SMALL_WRITE_BYTES && space.available_bytes >= MIB))
        return 0;
    scoped_free char *cause = describe_full_host(&reply);
    return fail(err, ENOSPC, "%s would not fit, because the %s", units_size(bytes).text, cause);
}
