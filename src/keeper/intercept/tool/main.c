/* cubby-intercept: the one process that has a sandbox's secrets and its authority's key
 * (keeper/intercept/interceptor.h). It can open no file and make no socket, and verifies for itself
 * that each server is the host that a secret is for. */
#include <signal.h>
#include <sys/prctl.h>

#include "base/capability.h"
#include "base/fd.h"
#include "confine/filter.h"
#include "confine/landlock.h"
#include "keeper/egress/client.h"
#include "keeper/intercept/tool/bridge.h"
#include "keeper/intercept/tool/roots.h"
#include "keeper/sockets.h"
#include "link/protocol.h"

static struct bridges bridges;
static struct buffer roots;

static void on_connection(void *user, unsigned events)
{
    (void)user;
    (void)events;
    char packet[KIB];
    int fds[2] = { -1, -1 };
    struct message request;
    ssize_t got = fd_receive(bridges.worker_fd, packet, sizeof packet, fds, COUNT_OF(fds));
    if (got < 0 && errno == EAGAIN)
        return;
    if (got <= 0 || message_parse(packet, (size_t)got, &request) != got)
        _exit(0);
    const char *host = message_text(&request, FIELD_HOST),
               *cause = message_text(&request, FIELD_CAUSE);
    struct endpoint target = { .port = (uint16_t)message_number(&request, FIELD_PORT) };
    if (!host || !cause || !host_parse(bytes_of(host), &target.host))
        _exit(0);
    roots_load(&roots, bridges.for_servers);
    if (fds[0] >= 0) /* Or we are out of descriptors, and the client sees its connection close. */
        bridge_start(&bridges, &target, message_number(&request, FIELD_DOWNLOAD_HOST), cause, fds);
}

static int make_authority(struct buffer *answer, struct error *err)
{
    scoped_strings hosts = { 0 };
    unsigned char *certificate = NULL;
    policy_add_bound_hosts(&bridges.brief.policy, &hosts);
    strings_extend(&hosts, &bridges.brief.policy.download_hosts);
    if (strings_contain(&hosts, "localhost") || strings_contain(&hosts, "127.0.0.1"))
        words_add(&hosts, WORDS("localhost", "127.0.0.1"));
    int size = bridges_init_tls(&bridges) && authority_init(&bridges.authority, &hosts)
                   ? i2d_X509(bridges.authority.certificate, &certificate)
                   : 0;
    if (size <= 0)
        return fail(err, ENOTSUP, "OpenSSL could not make the sandbox's certificate authority");
    message_begin(answer, MESSAGE_OK);
    message_add_bytes(answer, FIELD_AUTHORITY, certificate, (size_t)size);
    OPENSSL_free(certificate);
    return 0;
}

int main(void)
{
    scoped_buffer storage = { 0 }, answer = { 0 };
    struct message request;
    struct error err;
    prctl(PR_SET_DUMPABLE, 0);
    signal(SIGPIPE, SIG_IGN);
    error_log_to_stderr();
    fd_allow_many();
    bridges.loop = loop_new();
    roots_read(&roots);
    if (brief_read(EGRESS_BRIEF_FD, &bridges.brief, &err) < 0 ||
        make_authority(&answer, &err) < 0 ||
        packet_receive(EGRESS_QUEUE_FD, &storage, &request, &bridges.worker_fd) < 0)
        _exit(1);
    watch_new(bridges.loop, bridges.worker_fd, WATCH_READ, on_connection, NULL);
    if (capability_keep_only(0) == 0 && landlock_confine(NULL, 0, &err) == 0 &&
        filter_install(&filter_intercept, &err) == 0 &&
        fd_write_all(bridges.worker_fd, answer.data, answer.length) == 0)
        loop_run(bridges.loop);
    _exit(1);
}
