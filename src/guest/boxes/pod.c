/* The guest in a Kubernetes pod.
 *
 *   pod EXPIRY   process 1: takes the pod's network away, then serves whoever attaches
 *   pod halt     through `kubectl exec`: ends every process but the guest
 *   pod sever    the same way: drops every keeper's stream */
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/utsname.h>

#include "base/capability.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/file.h"
#include "guest/boxes/names.h"
#include "guest/keepers.h"
#include "guest/workload.h"

#define HALT_TRIES 1000
#define HALT_PAUSE_MS 10
#define HOSTS BOX_HOSTS_LOCAL BOX_HOSTS_OWN

/* What `ip link delete` does. The kernel has acted by the time that send() returns. */
static void delete_interface(unsigned index)
{
    struct {
        struct nlmsghdr header;
        struct ifinfomsg link;
    } request = { { sizeof request, RTM_DELLINK, NLM_F_REQUEST }, { .ifi_index = (int)index } };
    scoped_fd fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
    send(fd, &request, sizeof request, 0);
}

/* Hardware, and the tunnel devices that the kernel gives every namespace, can only be turned off.
 */
static int visit(int fd, const struct if_nameindex *interface, bool change, struct error *err)
{
    struct ifreq request = { 0 };
    strncpy(request.ifr_name, interface->if_name, IFNAMSIZ - 1);
    if (ioctl(fd, SIOCGIFFLAGS, &request) < 0)
        return errno == ENODEV ? 0 : fail(err, errno, "cannot inspect %s: %m", request.ifr_name);
    if (request.ifr_flags & IFF_LOOPBACK)
        return 0;
    if (!change)
        return request.ifr_flags & IFF_UP
                   ? fail(err, EPERM, "%s is still up; the pod needs NET_ADMIN", request.ifr_name)
                   : 0;
    request.ifr_flags &= ~IFF_UP;
    ioctl(fd, SIOCSIFFLAGS, &request);
    delete_interface(interface->if_index);
    return 0;
}

static int visit_all(bool change, struct error *err)
{
    scoped_fd fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    struct if_nameindex *all = fd < 0 ? NULL : if_nameindex();
    if (!all)
        return fail(err, errno, "cannot list the interfaces: %m");
    int result = 0;
    for (const struct if_nameindex *at = all; at->if_index && result == 0; at++)
        result = visit(fd, at, change, err);
    if_freenameindex(all);
    return result;
}

/* Leaves this network namespace with nothing but loopback that can carry a packet, and checks that.
 * Only NET_ADMIN could undo it, which no workload has. */
static int pod_network_remove(struct error *err)
{
    if (visit_all(true, err) < 0 || visit_all(false, err) < 0)
        return fail_context(err, "cannot take the pod's network away");
    return 0;
}

static int termination_fd = -1;

static bool is_beside_guest(void)
{
    scoped_buffer name = { 0 };
    return getppid() == 0 && getpid() != 1 &&
           file_read(AT_FDCWD, "/proc/1/comm", KIB, &name) == 0 &&
           text_equal(buffer_text(&name), "cubby-guest\n");
}

/* The dead count until the guest has reaped them, so this also fails if the guest is stuck. */
static int halt(struct error *err)
{
    for (int tries = 0; tries < HALT_TRIES; tries++) {
        if (kill(-1, SIGKILL) < 0 && errno == ESRCH)
            return 0;
        poll(NULL, 0, HALT_PAUSE_MS);
    }
    return fail(err, EBUSY, "some processes will not end");
}

/* What the runtime starts has its parent outside the pod. */
static int sever(struct error *err)
{
    scoped_strings names = { 0 };
    scoped_fd proc_fd = folder_open(AT_FDCWD, "/proc");
    if (folder_list(proc_fd, &names) < 0)
        return fail(err, errno, "cannot list the processes: %m");
    for (size_t i = 0; i < names.count; i++) {
        pid_t pid = (pid_t)strtol(names.items[i], NULL, 10);
        scoped_free char *path = xformat("%d/status", pid);
        scoped_buffer status = { 0 };
        if (pid > 1 && pid != getpid() && file_read(proc_fd, path, 64 * KIB, &status) == 0 &&
            text_number_after(buffer_text(&status), "PPid:", 1) == 0)
            kill(pid, SIGKILL);
    }
    return 0;
}

/* An admission webhook could have put the pod on its node's network, which must be left alone.
 * It then has the node's host name, and usually its address. */
static int check_own_network(struct error *err)
{
    const char *pod = getenv("CUBBY_POD_IP"), *node = getenv("CUBBY_NODE_IP");
    struct utsname names;
    if (uname(&names) < 0 || !text_equal(names.nodename, BOX_HOSTNAME) || getpid() != 1 || !pod ||
        !*pod || !node || !*node || text_equal(pod, node))
        return fail(err, EPERM,
                    "this is not process 1 of a pod with a network of its own, so it cannot "
                    "isolate a sandbox");
    return 0;
}

/* The kubelet adds the API server's address to every pod. */
static void forget_cluster(void)
{
    for (size_t i = 0; environ[i];) {
        scoped_free char *name = xstrndup(environ[i], strcspn(environ[i], "="));
        bool unwanted = text_starts(name, "KUBERNETES_") || text_equal(name, "CUBBY_POD_IP") ||
                        text_equal(name, "CUBBY_NODE_IP");
        if (!unwanted || !strchr(environ[i], '=') || unsetenv(name) < 0)
            i++;
    }
}

/* Only from outside the pod does a plain kill() have no sender. A status of 0 would make the
 * kubelet report an evicted pod as one that succeeded. */
static void on_termination(void *user, unsigned events)
{
    (void)user, (void)events;
    struct signalfd_siginfo info;
    while (read(termination_fd, &info, sizeof info) > 0)
        if (info.ssi_code == SI_USER && info.ssi_pid == 0)
            _exit(128 + SIGTERM);
}

/* Heeding the kubelet's SIGTERM saves each deletion its grace period. */
static int begin(struct guest *guest, struct error *err)
{
    sigset_t termination;
    sigemptyset(&termination);
    sigaddset(&termination, SIGTERM);
    sigprocmask(SIG_BLOCK, &termination, NULL);
    if ((termination_fd = signalfd(-1, &termination, SFD_CLOEXEC | SFD_NONBLOCK)) < 0)
        return fail(err, errno, "cannot watch for signals: %m");
    watch_new(guest->loop, termination_fd, WATCH_READ, on_termination, NULL);
    return keepers_listen(guest, err);
}

static int serve(const char *expiry)
{
    struct error err;
    if (check_own_network(&err) < 0 || pod_network_remove(&err) < 0 ||
        workload_forbid_prlimit(&err) < 0)
        return box_give_up(&err);
    capability_forbid_core_dumps();
    forget_cluster();
    box_furnish();
    /* The kubelet's names an address that the pod no longer has. */
    file_write(AT_FDCWD, "/etc/hosts", HOSTS, strlen(HOSTS), 0644);
    chmod(WORKSPACE, 0755); /* Volumes come open to all, which git and ssh object to. */
    chmod("/root", 0700);
    return guest_serve(&(struct serving){ .link_fd = -1,
                                          .oom_fd = box_open_oom_counter(),
                                          .expiry = box_parse_expiry(expiry),
                                          .begin = begin });
}

int mode_pod(int argc, char **argv)
{
    struct error err;
    const char *word = argc ? argv[0] : "";
    bool halting = text_equal(word, "halt");
    if (!halting && !text_equal(word, "sever"))
        return serve(word);
    if (!is_beside_guest())
        error_set(&err, EPERM, "only cubby can ask for that, from outside the pod");
    else if ((halting ? halt(&err) : sever(&err)) == 0)
        return 0;
    return box_give_up(&err);
}
