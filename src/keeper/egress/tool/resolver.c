#include "keeper/egress/tool/resolver.h"

#include <event2/dns.h>
#include <event2/event.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fd.h"
#include "keeper/egress/client.h"

#define LOOKUPS_MAX 1024 /* Cancelled ones count until they are answered. */

static const char *const files[] = EGRESS_RESOLVER_FILES;

struct file_stamp {
    uint64_t device, inode, size, changed_ns;
};

struct resolver {
    struct loop *loop;
    struct evdns_base *dns;
    size_t pending;
    uint64_t first_asked_ms;
    bool asking, answered;
    struct file_stamp stamps[COUNT_OF(files)]; /* From before the latest copy was asked for. */
    bool loaded;
};

struct lookup {
    struct resolver *resolver;
    struct timer *delivery; /* evdns may answer before it returns. */
    struct answer answer;
    void (*done)(void *user, const struct answer *answer);
    void *user;
};

struct resolver *resolver_new(struct loop *loop)
{
    struct resolver *resolver = xalloc(sizeof *resolver);
    *resolver = (struct resolver){ loop, evdns_base_new(loop_event_base(loop), 0) };
    if (!resolver->dns)
        abort();
    evdns_base_set_option(resolver->dns, "timeout", "3");
    evdns_base_set_option(resolver->dns, "randomize-case", "0"); /* Some home routers fail it. */
    /* It probes a server that seems down with a name of its own. Real queries do that as well. */
    evdns_base_set_option(resolver->dns, "initial-probe-timeout", "3600");
    return resolver;
}

static void deliver(void *user)
{
    struct lookup *lookup = user;
    if (lookup->done)
        lookup->done(lookup->user, &lookup->answer);
    lookup->resolver->pending--;
    timer_free(lookup->delivery);
    free(lookup);
}

static void add_family(struct answer *answer, const struct evutil_addrinfo *list, int family)
{
    for (size_t added = 0; list && added < ANSWER_ADDRESSES_MAX / 2; list = list->ai_next)
        if (list->ai_family == family &&
            address_from_socket(list->ai_addr, &answer->addresses[answer->count])) {
            answer->count++;
            added++;
        }
}

static void on_answer(int result, struct evutil_addrinfo *list, void *user)
{
    struct lookup *lookup = user;
    /* An answer that comes during the call is from the hosts file. */
    if (!lookup->resolver->asking && (result == 0 || result == EVUTIL_EAI_NONAME))
        lookup->resolver->answered = true;
    add_family(&lookup->answer, list, AF_INET);
    add_family(&lookup->answer, list, AF_INET6);
    lookup->answer.problem = result == EVUTIL_EAI_NONAME ? "there is no such name"
                                                         : "the host's DNS gave no address for it";
    if (list)
        evutil_freeaddrinfo(list);
    timer_start(lookup->delivery, 0);
}

static void ask(struct resolver *resolver, const char *host, struct lookup *lookup)
{
    static const struct evutil_addrinfo hints = { .ai_socktype = SOCK_STREAM,
                                                  .ai_protocol = IPPROTO_TCP };
    resolver->asking = true;
    if (evdns_getaddrinfo(resolver->dns, host, NULL, &hints, on_answer, lookup) &&
        !resolver->first_asked_ms)
        resolver->first_asked_ms = clock_now_ms();
    resolver->asking = false;
}

static void refuse(struct lookup *lookup, const char *problem)
{
    lookup->answer.problem = problem;
    lookup->answer.unasked = true;
    timer_start(lookup->delivery, 0);
}

/* Queries that are under way are sent again, to the new servers. */
static bool load_files(struct resolver *resolver)
{
    scoped_fd copy_fd = -1;
    fd_send(EGRESS_SUPERVISOR_FD, bytes_of("."), NULL, 0);
    fd_receive(EGRESS_SUPERVISOR_FD, &(char){ 0 }, 1, &copy_fd, 1);
    event_base_update_cache_time(loop_event_base(resolver->loop)); /* That may have taken long. */
    if (copy_fd < 0)
        return false;
    struct fd_path path = fd_path(copy_fd, NULL);
    evdns_base_clear_nameservers_and_suspend(resolver->dns);
    evdns_base_clear_host_addresses(resolver->dns);
    /* No search domains: only the name that was judged is asked for. */
    evdns_base_resolv_conf_parse(resolver->dns, DNS_OPTION_NAMESERVERS, path.text);
    evdns_base_resume(resolver->dns);
    return evdns_base_load_hosts(resolver->dns, path.text) == 0;
}

static bool follow_files(struct resolver *resolver)
{
    struct file_stamp stamps[COUNT_OF(files)] = { 0 };
    struct stat st;
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (stat(files[i], &st) == 0)
            stamps[i] = (struct file_stamp){ st.st_dev, st.st_ino, (uint64_t)st.st_size,
                                             (uint64_t)st.st_ctim.tv_sec * 1000000000 +
                                                 (uint64_t)st.st_ctim.tv_nsec };
    if (resolver->loaded && memcmp(stamps, resolver->stamps, sizeof stamps) == 0)
        return true;
    memcpy(resolver->stamps, stamps, sizeof stamps);
    resolver->first_asked_ms = 0;
    resolver->answered = false;
    return resolver->loaded = load_files(resolver);
}

uint64_t resolver_silence_ms(const struct resolver *resolver)
{
    return resolver->first_asked_ms && !resolver->answered
               ? clock_now_ms() - resolver->first_asked_ms
               : 0;
}

struct lookup *resolver_lookup(struct resolver *resolver, const char *host,
                               void (*done)(void *user, const struct answer *answer), void *user)
{
    struct lookup *lookup = xalloc(sizeof *lookup);
    *lookup = (struct lookup){ resolver, timer_new(resolver->loop, deliver, lookup), .done = done,
                               .user = user };
    resolver->pending++;
    if (address_parse(host, &lookup->answer.addresses[0])) {
        lookup->answer.count = 1;
        timer_start(lookup->delivery, 0);
    } else if (resolver->pending > LOOKUPS_MAX) {
        refuse(lookup, "too many lookups are under way");
    } else if (!follow_files(resolver)) {
        refuse(lookup,
               "the host's /etc/resolv.conf or /etc/hosts cannot be read, or is over 64 MiB");
    } else {
        ask(resolver, host, lookup);
    }
    return lookup;
}

bool lookup_is_answered(const struct lookup *lookup)
{
    return lookup->answer.count > 0 || lookup->answer.unasked;
}

void lookup_cancel(struct lookup *lookup)
{
    if (lookup)
        lookup->done = NULL;
}
