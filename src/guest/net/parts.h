/* For the files of this folder.
 *
 * While the tunnel is on, every IPv4 address is local. The stub gives each allowed name an address
 * of its own, a listener on each port accepts whatever is sent there, and the address that the
 * workload chose tells which host it meant. */
#pragma once

#include <netinet/in.h>

#include "guest/net/net.h"
#include "link/protocol.h"

/* Of 198.18.0.0/15, which no real host has. The first is the sandbox's own. */
#define OWN_ADDRESS 0xc6120001U
#define FIRST_NAME_ADDRESS 0xc6120100U
#define NAME_ADDRESSES 0x1fe00U
#define NAMES_MAX 4096

struct net {
    struct guest *guest;
    uint64_t activity, serial;
    const struct link *configured_by; /* Whose `serial` that is. Only compared. */
    bool nat, tunnel;
    struct strings granted_jobs;

    int stub_fd;
    size_t queries;
    struct name *names; /* A ring, made on first use. */
    uint64_t name_count;

    LIST_HEAD(, listener) listeners;
    size_t connections;
};

static inline struct sockaddr_in ipv4_endpoint(uint32_t address, unsigned port)
{
    return (struct sockaddr_in){ .sin_family = AF_INET,
                                 .sin_port = htons((uint16_t)port),
                                 .sin_addr = { htonl(address) } };
}

/* tunnel.c */
void stub_open(struct net *net);

/* tunnel.c: listens on just these ports, and for proxy requests if there are any. */
void tunnel_set_ports(struct net *net, const struct strings *ports);
bool tunnel_holds_port(const struct net *net, unsigned port);

/* sockets.c: the granted job that holds the other end of an accepted connection, or NULL. */
const char *socket_find_job(const struct net *net, const struct sockaddr_in *client,
                            const struct sockaddr_in *server);

/* Where several jobs have processes, the one that holds that end, or with no `server` the one that
 * sent a query. Otherwise NULL. */
const char *socket_find_cause(const struct net *net, const struct sockaddr_in *client,
                              const struct sockaddr_in *server);
