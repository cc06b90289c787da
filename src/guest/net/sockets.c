/* What the kernel's tables say of workloads' sockets: which listen, and which job has one. */
#include "base/file.h"
#include "guest/job.h"
#include "guest/net/parts.h"

#define TABLE_MAX (16 * MIB)
#define COLUMNS_BEFORE_INODE 6 /* After the two addresses. */

/* As /proc/net/tcp and tcp6 print one. A dual-stack client's addresses are mapped. */
static void print_endpoint(struct buffer *out, const struct sockaddr_in *endpoint, bool mapped)
{
    if (mapped)
        buffer_printf(out, "%016X%08X", 0, htonl(0xffff));
    buffer_printf(out, "%08X:%04X ", endpoint->sin_addr.s_addr, ntohs(endpoint->sin_port));
}

/* Of the first row whose addresses end with `key`, after `columns` more. 0 if there is none. */
static unsigned long inode_in(const char *table_name, const char *key, int columns)
{
    scoped_free char *path = xformat("/proc/self/net/%s", table_name);
    scoped_buffer table = { 0 };
    file_read(AT_FDCWD, path, TABLE_MAX, &table);
    const char *at = strstr(buffer_text(&table), key);
    if (!at)
        return 0;
    at += strlen(key);
    for (int column = 0; column < columns; column++) {
        at += strspn(at, " ");
        at += strcspn(at, " ");
    }
    return strtoul(at, NULL, 10);
}

static unsigned long find_inode(const struct sockaddr_in *client, const struct sockaddr_in *server)
{
    unsigned long inode = 0;
    for (int mapped = 0; mapped < 2 && !inode; mapped++) {
        scoped_buffer key = { 0 };
        buffer_append_text(&key, " ");
        print_endpoint(&key, client, mapped);
        print_endpoint(&key, server, mapped);
        inode = inode_in(mapped ? "tcp6" : "tcp", buffer_text(&key), COLUMNS_BEFORE_INODE);
    }
    return inode;
}

bool net_is_listening(const struct net *net, unsigned port)
{
    scoped_free char *v4 = xformat(":%04X %08X:0000 0A", port, 0);
    scoped_free char *v6 = xformat(":%04X %032X:0000 0A", port, 0);
    return (!tunnel_holds_port(net, port) && inode_in("tcp", v4, COLUMNS_BEFORE_INODE - 1)) ||
           inode_in("tcp6", v6, COLUMNS_BEFORE_INODE - 1);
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

/* Among the running jobs in `only`, or with NULL among all. */
static const char *find_holder(const struct net *net, unsigned long inode,
                               const struct strings *only)
{
    if (!inode)
        return NULL;
    scoped_free char *link = xformat("socket:[%lu]", inode);
    scoped_census census = { 0 };
    census_take(&census);
    const struct job *job;
    TAILQ_FOREACH (job, &net->guest->jobs, entry) {
        if (job->reaper <= 0 ||
            (only && (job->status != JOB_RUNNING || !strings_contain(only, job->id))))
            continue;
        for (size_t i = 0; i < census.count; i++)
            if (census.processes[i].reaper == job->reaper &&
                holds_socket(census.processes[i].pid, link))
                return job->id;
    }
    return NULL;
}

const char *socket_find_job(const struct net *net, const struct sockaddr_in *client,
                            const struct sockaddr_in *server)
{
    return net->granted_jobs.count
               ? find_holder(net, find_inode(client, server), &net->granted_jobs)
               : NULL;
}

const char *socket_find_cause(const struct net *net, const struct sockaddr_in *client,
                              const struct sockaddr_in *server)
{
    size_t suspects = 0;
    const struct job *job;
    TAILQ_FOREACH (job, &net->guest->jobs, entry)
        suspects += job->reaper > 0;
    if (suspects < 2)
        return NULL;
    /* A resolver's socket may be bound to no address, so its port must do. */
    scoped_free char *port = xformat(":%04X ", ntohs(client->sin_port));
    return find_holder(
        net, server ? find_inode(client, server) : inode_in("udp", port, COLUMNS_BEFORE_INODE + 1),
        NULL);
}
