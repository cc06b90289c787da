/* Which job made a connection: from its addresses to its socket, and from that to a process. */
#include "guest/net/parts.h"

#include <stdio.h>

#include "base/file.h"
#include "guest/census.h"
#include "guest/job.h"

#define TABLE_MAX (16 * MIB)
#define COLUMNS_BEFORE_INODE 6 /* After the two addresses. */

/* As /proc/net/tcp and tcp6 print one. A dual-stack client's addresses are mapped. */
static void print_endpoint(struct buffer *out, const struct sockaddr_in *endpoint, bool mapped)
{
    if (mapped)
        buffer_printf(out, "%016X%08X", 0, htonl(0xffff));
    buffer_printf(out, "%08X:%04X ", endpoint->sin_addr.s_addr, ntohs(endpoint->sin_port));
}

/* 0 if there is none. */
static unsigned long find_inode(const struct sockaddr_in *client, const struct sockaddr_in *server,
                                bool mapped)
{
    scoped_buffer table = { 0 }, key = { 0 };
    buffer_append_text(&key, " ");
    print_endpoint(&key, client, mapped);
    print_endpoint(&key, server, mapped);
    if (file_read(AT_FDCWD, mapped ? "/proc/self/net/tcp6" : "/proc/self/net/tcp", TABLE_MAX,
                  &table) < 0)
        return 0;
    const char *at = strstr(buffer_text(&table), buffer_text(&key));
    if (!at)
        return 0;
    at += key.length;
    for (int column = 0; column < COLUMNS_BEFORE_INODE; column++) {
        at += strspn(at, " ");
        at += strcspn(at, " ");
    }
    return strtoul(at, NULL, 10);
}

static bool holds_socket(pid_t pid, const char *link)
{
    scoped_free char *path = xformat("/proc/%d/fd", pid);
    scoped_fd folder = folder_open(AT_FDCWD, path);
    scoped_strings names = { 0 };
    folder_list(folder, &names);
    for (size_t i = names.count; i > 0; i--) { /* A new socket tends to have a high number. */
        scoped_free char *target = file_read_link(folder, names.items[i - 1]);
        if (target && text_equal(target, link))
            return true;
    }
    return false;
}

const char *owner_find_job(const struct net *net, const struct sockaddr_in *client,
                           const struct sockaddr_in *server)
{
    unsigned long inode;
    if (!net->granted_jobs.count || !((inode = find_inode(client, server, false)) ||
                                      (inode = find_inode(client, server, true))))
        return NULL;
    scoped_free char *link = xformat("socket:[%lu]", inode);
    scoped_census census = { 0 };
    census_take(&census);
    for (size_t i = 0; i < net->granted_jobs.count; i++) {
        const struct job *job = job_find(net->guest, net->granted_jobs.items[i]);
        if (!job || job->status != JOB_RUNNING || job->owner <= 0)
            continue;
        for (size_t j = 0; j < census.count; j++)
            if (census.processes[j].owner == job->owner &&
                holds_socket(census.processes[j].pid, link))
                return job->id;
    }
    return NULL;
}
