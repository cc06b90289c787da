/* sudo, su and runuser. No program in a sandbox can gain a privilege, so these ask their job's
 * reaper to start the command, and stand in for it until it ends.
 *
 *   reaper ─┬─ command ── sudo ···▶ its streams and folder, a request; then signals
 *           └─ a reaper of its own ── what sudo runs ···▶ the wait status */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "guest/guest.h"
#include "guest/users.h"

#define SUDO_SOCKET "cubby-sudo-" /* Abstract. The reaper's pid follows. */
enum sudo_request { SUDO_RUN = MESSAGE_ERROR + 1, SUDO_PACKAGES };

/* service.c */

/* In the guest, before any workload: provides BOX_GUEST, and the links that an image lacks. */
void sudo_install(void);
/* Where that reaper listens. Returns the length. */
socklen_t sudo_address(pid_t reaper, struct sockaddr_un *address);
/* In a reaper. Fails as a system call does. */
int sudo_listen(void);
void sudo_accept(int listener, const struct guest_config *config);

/* arguments.c */

struct sudo_plan {
    struct user user;
    struct strings argv; /* Empty if there is nothing to run. */
    char *directory;     /* Or NULL. */
    bool background;
};

/* Reads the command line of the program that argv[0] names, and changes our variables to match. */
int sudo_read_arguments(char **argv, struct sudo_plan *plan, struct error *err);

/* client.c: each returns the exit code. */
int sudo_main(char **argv);
int sudo_ask_for_packages(int argc, char **argv);
