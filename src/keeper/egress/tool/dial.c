#include "keeper/egress/tool/dial.h"

#include <ifaddrs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include "base/clock.h"
#include "base/fd.h"
#include "keeper/egress/tool/upstream.h"

#define LOOKUP_MS (15 * SECOND_MS)
#define LOOKUP_BEHIND_PROXY_MS (2 * SECOND_MS) /* There may be no DNS at all. */
#define LOOKUP_WITHOUT_DNS_MS 50
#define CONNECT_MS (20 * SECOND_MS)
#define CONNECT_WITH_OTHERS_LEFT_MS (3 * SECOND_MS)

enum stage { STARTING, FINDING_TARGET, FINDING_PROXY, CONNECTING, AWAITING_PROXY };

struct dial {
    struct dial_plan plan;
    struct resolver *resolver;
    struct upstream upstream;
    enum stage stage;
    struct timer *timer;
    struct lookup *lookup;
    struct answer answer;
    size_t tried;
    int fd;
    struct watch *watch;
    struct buffer reply;
};

static void drop_socket(struct dial *dial)
{
    watch_free(take(dial->watch));
    fd_drop(&dial->fd);
}

void dial_cancel(struct dial *dial)
{
    if (!dial)
        return;
    drop_socket(dial);
    lookup_cancel(dial->lookup);
    timer_free(dial->timer);
    buffer_fini(&dial->reply);
    free(dial->upstream.fields);
    free(dial);
}

static void finish(struct dial *dial, struct dial_result result)
{
    struct dial_plan plan = dial->plan;
    scoped_free char *fields = take(dial->upstream.fields);
    result.proxy_fields = plan.tls ? NULL : fields;
    dial_cancel(dial);
    plan.done(plan.user, &result);
}

static void succeed(struct dial *dial)
{
    finish(dial, (struct dial_result){ fd_move(&dial->fd) });
}

static void give_up(struct dial *dial, const char *why)
{
    const char *who = dial->upstream.fields ? "the operator's proxy failed: " : "";
    finish(dial, (struct dial_result){ -1, ruling_of(VERDICT_UNREACHABLE, "%s%s", who, why) });
}

/* The proxy */

static void on_proxy_reply(void *user, unsigned events)
{
    (void)events;
    struct dial *dial = user;
    struct error err;
    int agreed = upstream_read_reply(dial->fd, &dial->reply, &err);
    if (agreed < 0)
        give_up(dial, err.text);
    else if (agreed)
        succeed(dial);
}

static void ask_proxy(struct dial *dial)
{
    struct endpoint_text target = endpoint_text(&dial->plan.target, 0);
    scoped_free char *request = xformat("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", target.text,
                                        target.text, dial->upstream.fields);
    if (send(dial->fd, request, strlen(request), MSG_NOSIGNAL) != (ssize_t)strlen(request)) {
        give_up(dial, "it did not take the request");
        return;
    }
    dial->stage = AWAITING_PROXY;
    watch_free(dial->watch);
    dial->watch = watch_new(dial->plan.loop, dial->fd, WATCH_READ, on_proxy_reply, dial);
    timer_start(dial->timer, CONNECT_MS);
}

/* Connecting */

static void connect_next(struct dial *dial, int last_error);

static void on_connected(void *user, unsigned events)
{
    (void)events;
    struct dial *dial = user;
    int error = 0;
    getsockopt(dial->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof error });
    if (error)
        connect_next(dial, error);
    else if (dial->upstream.fields && dial->plan.tls)
        ask_proxy(dial);
    else
        succeed(dial);
}

static void connect_next(struct dial *dial, int last_error)
{
    unsigned port = dial->upstream.fields ? dial->upstream.proxy.port : dial->plan.target.port;
    dial->stage = CONNECTING;
    while (dial->tried < dial->answer.count) {
        struct sockaddr_storage to;
        socklen_t size = address_to_socket(&dial->answer.addresses[dial->tried++], port, &to);
        drop_socket(dial);
        dial->fd = socket(to.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
        if (dial->fd < 0 ||
            (connect(dial->fd, (struct sockaddr *)&to, size) < 0 && errno != EINPROGRESS)) {
            last_error = last_error ? last_error : errno;
            continue;
        }
        setsockopt(dial->fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
        setsockopt(dial->fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
        dial->watch = watch_new(dial->plan.loop, dial->fd, WATCH_WRITE, on_connected, dial);
        timer_start(dial->timer,
                    dial->tried < dial->answer.count ? CONNECT_WITH_OTHERS_LEFT_MS : CONNECT_MS);
        return;
    }
    give_up(dial, strerror(last_error));
}

static void connect_to(void *user, const struct answer *answer)
{
    struct dial *dial = user;
    dial->lookup = NULL;
    dial->answer = *answer;
    if (answer->count)
        connect_next(dial, 0);
    else
        give_up(dial, answer->problem);
}

/* Resolving and judging */

static const char *why_not_dialled(const struct address *address, const struct ifaddrs *own,
                                   bool fake_ip)
{
    if (address_in_range(address, FAKE_IP_RANGE) && !fake_ip)
        return "a reserved address; if that is a fake-IP proxy's, give "
               "--allow-private " FAKE_IP_WORD;
    /* Such a proxy's device has the whole range as its subnet. */
    if (address_in_range(address, FAKE_IP_RANGE))
        return address_is_own(address, own) ? address_why_local(address, own) : NULL;
    const char *what = address_why_not_public(address);
    return what ? what : address_why_local(address, own);
}

static struct ruling judge_addresses(const struct answer *answer, bool fake_ip)
{
    struct ifaddrs *own; /* Read each time, since a laptop's change. */
    const char *what = NULL;
    if (getifaddrs(&own) < 0)
        return ruling_of(VERDICT_UNREACHABLE, "the host's own addresses cannot be listed");
    for (size_t i = 0; i < answer->count && !what; i++)
        what = why_not_dialled(&answer->addresses[i], own, fake_ip);
    freeifaddrs(own);
    return what ? ruling_of(VERDICT_NOT_PUBLIC, "it leads to %s", what)
                : (struct ruling){ VERDICT_PUBLIC };
}

static void find_proxy(struct dial *dial)
{
    dial->stage = FINDING_PROXY;
    lookup_cancel(dial->lookup);
    dial->lookup =
        resolver_lookup(dial->resolver, dial->upstream.proxy.host.text, connect_to, dial);
    timer_start(dial->timer, LOOKUP_MS);
}

static void on_target_found(void *user, const struct answer *answer)
{
    struct dial *dial = user;
    dial->lookup = NULL;
    struct ruling ruling = dial->plan.granted ? (struct ruling){ VERDICT_GRANTED }
                                              : judge_addresses(answer, dial->plan.fake_ip);
    if (!ruling_allows(&ruling))
        finish(dial, (struct dial_result){ -1, ruling });
    else if (dial->upstream.fields && !answer->unasked)
        find_proxy(dial);
    else
        connect_to(dial, answer);
}

static void find_target(struct dial *dial)
{
    const struct dial_plan *plan = &dial->plan;
    struct error err;
    if (!plan->granted && upstream_choose(&plan->target, plan->tls, &dial->upstream, &err) < 0) {
        give_up(dial, err.text);
        return;
    }
    dial->stage = FINDING_TARGET;
    dial->lookup = resolver_lookup(dial->resolver, plan->target.host.text, on_target_found, dial);
    if (!dial->upstream.fields)
        timer_start(dial->timer, LOOKUP_MS);
    else if (resolver_silence_ms(dial->resolver) < LOOKUP_BEHIND_PROXY_MS)
        timer_start(dial->timer, LOOKUP_BEHIND_PROXY_MS);
    else
        timer_start(dial->timer, LOOKUP_WITHOUT_DNS_MS);
}

static void on_timer(void *user)
{
    struct dial *dial = user;
    if (dial->stage == STARTING)
        find_target(dial);
    else if (dial->stage == FINDING_TARGET && dial->upstream.fields &&
             lookup_is_answered(dial->lookup))
        return; /* It is about to be judged, and must be. */
    else if (dial->stage == FINDING_TARGET && dial->upstream.fields)
        find_proxy(dial);
    else if (dial->stage == CONNECTING)
        connect_next(dial, ETIMEDOUT);
    else
        give_up(dial, dial->stage == AWAITING_PROXY ? "it did not answer"
                                                    : "the host's DNS did not answer");
}

struct dial *dial_start(struct resolver *resolver, const struct dial_plan *plan)
{
    struct dial *dial = xalloc(sizeof *dial);
    *dial =
        (struct dial){ *plan, resolver, .fd = -1, .timer = timer_new(plan->loop, on_timer, dial) };
    timer_start(dial->timer, 0);
    return dial;
}
