/* The worker's part in the network: it keeps the egress policy, the guest's listeners and the
 * box's NAT in step. A tighter policy holds before the guest is told, so the guest has no say. */
#include "keeper/worker_parts.h"

#include "base/clock.h"

#define CONFIGURE_MS (30 * SECOND_MS)
#define GRANT_SLACK_MS MINUTE_MS
#define GRANT_UNTIMED_MS HOUR_MS

/* One NET_CONFIGURE on its way. */
struct guest_request {
    struct channel *channel;
    struct timer *timer;
    struct client *client;
    void (*done)(struct client *client, const struct error *failure);
};

static void guest_request_finish(struct guest_request *guest_request, const struct error *failure)
{
    channel_close(guest_request->channel);
    timer_free(guest_request->timer);
    if (guest_request->client)
        guest_request->done(guest_request->client, failure);
    free(guest_request);
}

static void on_guest_request_timeout(void *user)
{
    guest_request_finish(user,
                         &(struct error){ ETIMEDOUT, "the sandbox did not set up its network" });
}

static void on_guest_request_reply(void *user)
{
    struct guest_request *guest_request = user;
    struct message reply;
    struct error err;
    int received = channel_receive(guest_request->channel, 2 * KIB, &reply);
    if (received > 0 && reply.type == MESSAGE_OK) {
        guest_request_finish(guest_request, NULL);
    } else if (received > 0) {
        message_to_error(&reply, &err);
        guest_request_finish(guest_request, &err);
    } else if (received < 0 || channel_ended(guest_request->channel)) {
        on_guest_request_timeout(guest_request);
    }
}

/* `done` runs later, if there is a client. */
static void configure_guest(struct worker *worker, struct client *client,
                            void (*done)(struct client *, const struct error *))
{
    scoped_buffer message = { 0 };
    struct guest_request *guest_request = xalloc(sizeof *guest_request);
    *guest_request =
        (struct guest_request){ channel_open(worker->link),
                                timer_new(worker->loop, on_guest_request_timeout, guest_request),
                                client, done };
    timer_start(guest_request->timer, guest_request->channel ? CONFIGURE_MS : 0);
    if (!guest_request->channel)
        return;
    message_begin(&message, NET_CONFIGURE);
    message_add_number(&message, FIELD_SERIAL, ++worker->serial);
    /* Other keepers of this box still judge by the old policy. */
    message_add_number(&message, FIELD_ALONE, client && client == worker->switching);
    egress_describe(worker->egress, &message);
    channel_bind(guest_request->channel, on_guest_request_reply, guest_request);
    channel_send(guest_request->channel, &message);
}

/* What the egress reports */

void worker_net_ruled(void *user, const struct endpoint *target, const struct ruling *ruling,
                      const char *job)
{
    struct worker *worker = user;
    scoped_buffer message = { 0 };
    if (!ruling_allows(ruling) && ruling->verdict != VERDICT_ABANDONED &&
        !refusals_add(worker->refusals, target, ruling, job))
        return;
    host_tally_add(worker->hosts, target, ruling);
    message_begin(&message, NET_AUDIT);
    message_add_text(&message, FIELD_HOST, target->host.text);
    message_add_number(&message, FIELD_PORT, target->port);
    message_add_number(&message, FIELD_VERDICT, ruling->verdict);
    if (worker->record->audit_log)
        packet_send(worker->supervisor_fd, &message, -1);
}

void worker_net_changed(void *user)
{
    configure_guest(user, NULL, NULL);
}

/* Grants */

static void on_grant_configured(struct client *client, const struct error *failure)
{
    if (failure)
        client_fail(client, failure);
    else
        client_join_guest(client);
}

int worker_net_grant(struct client *client, struct error *err)
{
    const char *job = message_text(&client->request, FIELD_JOB);
    uint64_t timeout_ms = message_number(&client->request, FIELD_TIMEOUT_MS);
    scoped(policy_fini) struct network_policy policy = { 0 };
    policy_from_message(&policy, &client->request);
    if (!job)
        return fail(err, EPROTO, "a grant lacks its job");
    if (egress_grant(client->worker->egress, job, &policy,
                     timeout_ms ? timeout_ms + GRANT_SLACK_MS : GRANT_UNTIMED_MS, err) < 0)
        return error_result(err);
    configure_guest(client->worker, client, on_grant_configured);
    return 0;
}

/* The call that was to start a job is over. If it started none, its grant must end. */
void worker_net_call_ended(const struct client *client)
{
    scoped_buffer order = { 0 };
    if (!message_has(&client->request, FIELD_GRANT))
        return;
    message_begin(&order, NET_CHECK_JOB);
    message_add_text(&order, FIELD_JOB, message_text(&client->request, FIELD_JOB));
    channel_send(client->worker->control, &order);
}

void worker_net_job_ended(struct worker *worker, const char *job)
{
    if (egress_revoke(worker->egress, job))
        configure_guest(worker, NULL, NULL);
    refusals_end_job(worker->refusals, job);
}

/* Changing the mode. NAT goes off before the guest is asked anything, and comes on only after the
 * guest has taken the tunnel's route away. */

static void finish_switch(struct client *client, const struct error *failure)
{
    scoped_buffer reply = { 0 };
    client->worker->switching = NULL;
    if (failure)
        message_from_error(&reply, failure);
    else
        message_begin(&reply, MESSAGE_OK);
    client_reply(client, &reply);
}

static void switch_nat(struct client *client, const struct error *failure)
{
    scoped_buffer message = { 0 };
    message_begin(&message, NET_SWITCH_NAT);
    if (failure)
        finish_switch(client, failure);
    else /* If this fails, so does the next read, which ends the worker. */
        packet_send(client->worker->supervisor_fd, &message, -1);
}

/* The supervisor's answer to NET_SWITCH_NAT. */
void worker_net_switched(struct worker *worker, const struct message *answer)
{
    struct error err;
    if (!worker->switching)
        return;
    if (answer->type == MESSAGE_ERROR) {
        message_to_error(answer, &err);
        finish_switch(worker->switching, &err);
    } else if (worker->mode == NETWORK_NAT) {
        finish_switch(worker->switching, NULL);
    } else {
        configure_guest(worker, worker->switching, finish_switch);
    }
}

int worker_net_switch(struct client *client, struct error *err)
{
    struct worker *worker = client->worker;
    scoped(policy_fini) struct network_policy policy = { 0 };
    if (worker->switching)
        return fail(err, EBUSY, "an earlier change of the network is still under way; try again");
    policy_from_message(&policy, &client->request);
    egress_set_policy(worker->egress, &policy);
    worker->mode = policy.mode;
    worker->switching = client;
    if (worker->mode == NETWORK_NAT)
        configure_guest(worker, client, switch_nat);
    else
        switch_nat(client, NULL);
    return 0;
}
