#include "keeper/egress/resolver.h"

#include <errno.h>
#include <event2/util.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/memory.h"
#include "keeper/egress/evdns_library.h"

#define LOOKUPS_MAX 1024 /* Cancelled ones count until they are answered. */
#define FILE_MAX (64 * MIB)

static const char *const files[] = { "/etc/resolv.conf", "/etc/hosts" };

struct file_stamp {
    uint64_t device, inode, size, changed_ns;
};

struct resolver {
    struct loop *loop;
    const struct evdns_library *evdns;
    struct evdns_base *dns;
    size_t pending;
    uint64_t first_asked_ms;
    bool asking, answered;
    void (*want_files)(void *user);
    void *user;
    struct file_stamp stamps[COUNT_OF(files)]; /* From before the latest copy was asked for. */
    bool loaded;
    unsigned copies_due;
    LIST_HEAD(, lookup) waiting;
};

struct lookup {
    struct resolver *resolver;
    struct timer *delivery; /* evdns may answer before it returns. */
    LIST_ENTRY(lookup) entry;
    char *host; /* While it waits for the files. */
    struct answer answer;
    void (*done)(void *user, const struct answer *answer);
    void *user;
};

struct resolver *resolver_new(struct loop *loop, void (*want_files)(void *user), void *user)
{
    struct resolver *resolver = xalloc(sizeof *resolver);
    *resolver = (struct resolver){ .loop = loop, .want_files = want_files, .user = user };
    return resolver;
}

static struct evdns_base *open_dns(const struct evdns_library *evdns, struct loop *loop)
{
    struct evdns_base *dns = evdns->base_new(loop_event_base(loop), 0);
    if (!dns)
        abort();
    evdns->base_set_option(dns, "timeout", "3");
    evdns->base_set_option(dns, "randomize-case", "0"); /* Some home routers cannot answer it. */
    /* It probes a server that seems down with a name of its own. Real queries do that as well. */
    evdns->base_set_option(dns, "initial-probe-timeout", "3600");
    return dns;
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
    if (resolver->evdns->getaddrinfo(resolver->dns, host, NULL, &hints, on_answer, lookup) &&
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

/* The host's files. One copy holds both, since evdns skips the lines of the other kind. */

int resolver_copy_files(void)
{
    scoped_fd copy = memfd_create("resolver", MFD_CLOEXEC);
    for (size_t i = 0; copy >= 0 && i < COUNT_OF(files); i++) {
        scoped_buffer text = { 0 };
        if (file_read(AT_FDCWD, files[i], FILE_MAX, &text) < 0 && errno != ENOENT &&
            errno != EACCES)
            return -1;
        buffer_append_text(&text, "\n");
        if (fd_write_all(copy, text.data, text.length) < 0)
            return -1;
    }
    return fd_move(&copy);
}

static void follow_files(struct resolver *resolver)
{
    struct file_stamp stamps[COUNT_OF(files)] = { 0 };
    struct stat st;
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (stat(files[i], &st) == 0)
            stamps[i] = (struct file_stamp){ st.st_dev, st.st_ino, (uint64_t)st.st_size,
                                             (uint64_t)st.st_ctim.tv_sec * 1000000000 +
                                                 (uint64_t)st.st_ctim.tv_nsec };
    if ((resolver->loaded || resolver->copies_due) &&
        memcmp(stamps, resolver->stamps, sizeof stamps) == 0)
        return;
    memcpy(resolver->stamps, stamps, sizeof stamps);
    resolver->first_asked_ms = 0;
    resolver->answered = false;
    resolver->copies_due++;
    resolver->want_files(resolver->user);
}

/* Queries that are under way are sent again, to the new servers. */
static bool read_copy(struct resolver *resolver, int copy_fd)
{
    const struct evdns_library *evdns = resolver->evdns;
    struct fd_path path = fd_path(copy_fd, NULL);
    if (!resolver->dns)
        resolver->dns = open_dns(evdns, resolver->loop);
    evdns->base_clear_nameservers_and_suspend(resolver->dns);
    evdns->base_clear_host_addresses(resolver->dns);
    /* No search domains: only the name that was judged is asked for. */
    evdns->base_resolv_conf_parse(resolver->dns, DNS_OPTION_NAMESERVERS, path.text);
    evdns->base_resume(resolver->dns);
    return evdns->base_load_hosts(resolver->dns, path.text) == 0;
}

void resolver_load(struct resolver *resolver, int copy_fd)
{
    if (!resolver->copies_due || --resolver->copies_due)
        return;
    resolver->loaded = copy_fd >= 0 && read_copy(resolver, copy_fd);
    for (struct lookup *lookup; (lookup = LIST_FIRST(&resolver->waiting));) {
        LIST_REMOVE(lookup, entry);
        scoped_free char *host = take(lookup->host);
        if (resolver->loaded)
            ask(resolver, host, lookup);
        else
            refuse(lookup,
                   "the host's /etc/resolv.conf or /etc/hosts cannot be read, or is over 64 MiB");
    }
}

static void ask_when_current(struct resolver *resolver, const char *host, struct lookup *lookup)
{
    follow_files(resolver);
    if (resolver->copies_due) {
        lookup->host = xstrdup(host);
        LIST_INSERT_HEAD(&resolver->waiting, lookup, entry);
    } else {
        ask(resolver, host, lookup);
    }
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
    } else if (!resolver->evdns && !(resolver->evdns = evdns_library_load())) {
        refuse(lookup, "libevent_extra cannot be loaded; install it and restart the sandbox");
    } else {
        ask_when_current(resolver, host, lookup);
    }
    return lookup;
}

bool lookup_is_answered(const struct lookup *lookup)
{
    return lookup->answer.count > 0 || lookup->answer.unasked;
}

bool lookup_is_waiting(const struct lookup *lookup)
{
    return lookup->host != NULL;
}

void lookup_cancel(struct lookup *lookup)
{
    if (lookup)
        lookup->done = NULL;
}
