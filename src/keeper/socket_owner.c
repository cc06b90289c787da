#include "keeper/socket_owner.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include "base/fd.h"

#define LOOPBACK_INDEX 1

int socket_owner(const struct sockaddr_in *local, const struct sockaddr_in *remote, uid_t *owner)
{
    const struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } request = { { sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST },
                  { .sdiag_family = AF_INET, /* This also finds a dual-stack socket. */
                    .sdiag_protocol = IPPROTO_TCP,
                    .id = { .idiag_sport = local->sin_port,
                            .idiag_dport = remote->sin_port,
                            .idiag_src = { local->sin_addr.s_addr },
                            .idiag_dst = { remote->sin_addr.s_addr },
                            .idiag_if = LOOPBACK_INDEX,
                            .idiag_cookie = { INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE } } } };
    struct {
        struct nlmsghdr header;
        union {
            struct inet_diag_msg found;
            struct nlmsgerr refusal;
        };
    } reply = { 0 };
    /* The kernel has answered by the time that send() returns. */
    scoped_fd fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    if (fd < 0 || send(fd, &request, sizeof request, 0) < 0 ||
        recv(fd, &reply, sizeof reply, 0) < 0)
        return -errno;
    if (reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return reply.refusal.error < 0 ? reply.refusal.error : -EPROTO;
    /* With no such connection, the kernel offers whoever listens on that port. And it gives a
     * socket that its process has closed to root, though with no inode. */
    if (reply.found.id.idiag_dport != remote->sin_port ||
        (!reply.found.idiag_uid && !reply.found.idiag_inode))
        return -ENOENT;
    *owner = reply.found.idiag_uid;
    return 0;
}
