/*   supervisor ── slirp4netns ── tap0 in the box's network namespace
 *
 * slirp4netns gets a pipe on which to say that it is ready (3), and one whose closing ends it (4),
 * so it cannot outlive the supervisor. The device goes when it does. */
#include "backend/nat.h"

#include <poll.h>

#include "base/program.h"

#define TUN_DEVICE "/dev/net/tun"
#define READY_MS 20000

struct nat {
    struct program slirp;
    int exit_pipe_fd;
};

static void nat_free(struct nat *nat)
{
    program_close(&nat->slirp);
    fd_drop(&nat->exit_pipe_fd);
    free(nat);
}

static int nat_start(struct nat *nat, pid_t box_pid, struct error *err)
{
    scoped_fd ready = -1, ready_end = -1, exit_pipe_end = -1;
    scoped_strings argv = { 0 };
    scoped_free char *pid = xformat("%d", box_pid);
    if (access(TUN_DEVICE, R_OK | W_OK) < 0)
        return fail(err, ENOTSUP,
                    "network nat needs " TUN_DEVICE ", which this user cannot open (%s); have it "
                    "given mode 0666, as most distributions do, or use web",
                    strerror(errno));
    if (fd_pipe(&ready, &ready_end) < 0 || fd_pipe(&exit_pipe_end, &nat->exit_pipe_fd) < 0 ||
        (nat->slirp.errors_fd = capture_open(4 * KIB)) < 0)
        return fail(err, errno, "cannot start slirp4netns: %m");
    /* It parses the sandbox's packets, so it gives up the host's files and its capabilities. */
    words_add(&argv, WORDS("slirp4netns", "--configure", "--mtu=65520", "--disable-host-loopback",
                           "--enable-sandbox", "--enable-seccomp", "--ready-fd=3", "--exit-fd=4",
                           pid, "tap0"));
    const int fds[] = { -1, -1, nat->slirp.errors_fd, ready_end, exit_pipe_end };
    if (program_start(&(struct program_call){ &argv, .only_env = "" }, fds, COUNT_OF(fds),
                      &nat->slirp, err) < 0)
        return err->reason != REASON_NO_PROGRAM
                   ? error_result(err)
                   : fail(err, ENOTSUP,
                          "network nat needs the program slirp4netns; install it, or use web");
    fd_drop(&ready_end);
    if (fd_wait(ready, POLLIN, READY_MS) > 0 && read(ready, &(char){ 0 }, 1) == 1)
        return 0;
    error_set(err, ENOTSUP, "slirp4netns could not start network nat");
    program_explain(&nat->slirp, err);
    return error_result(err);
}

int nat_switch(struct nat **nat, pid_t pid, bool on, struct error *err)
{
    int result = 0;
    if (on && !*nat) {
        *nat = xalloc(sizeof **nat);
        **nat = (struct nat){ PROGRAM_NONE, -1 };
        result = nat_start(*nat, pid, err);
    }
    if (*nat && (!on || result < 0))
        nat_free(take(*nat));
    return result;
}
