#include "guest/sudo/sudo.h"

#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/capability.h"
#include "base/file.h"
#include "guest/asks.h"
#include "guest/boxes/names.h"
#include "guest/spawn.h"
#include "guest/workload.h"
#include "link/wire.h"

#define GUEST_BYTES_MAX (64 * MIB)
#define ANCESTORS_MAX 4096

/* A machine's guest came from a file system that has gone since. */
static void provide_program(void)
{
    struct stat own, named;
    scoped_free char *path = file_read_link(AT_FDCWD, "/proc/self/exe");
    scoped_buffer program = { 0 };
    if (path && stat("/proc/self/exe", &own) == 0 && stat(path, &named) == 0 &&
        own.st_ino == named.st_ino && own.st_dev == named.st_dev && named.st_mode & S_IXOTH &&
        symlink(path, BOX_GUEST) == 0)
        return;
    if (file_read(AT_FDCWD, "/proc/self/exe", GUEST_BYTES_MAX, &program) == 0)
        file_write(AT_FDCWD, BOX_GUEST, program.data, program.length, 0755);
}

void sudo_install(void)
{
    static const char *const names[] = { BOX_GUEST_NAMES };
    if (access(BOX_GUEST, X_OK) < 0)
        provide_program();
    scoped_fd folder = folder_make(AT_FDCWD, "/usr/local/bin", 0755);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (symlinkat(BOX_GUEST, folder, names[i]) < 0 && errno != EEXIST)
            return;
}

int sudo_listen(void)
{
    struct sockaddr_un address = { AF_UNIX };
    int length =
        snprintf(address.sun_path + 1, sizeof address.sun_path - 1, SUDO_SOCKET "%d", getpid());
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, SOMAXCONN) < 0
               ? -1
               : fd_move(&fd);
}

/* Another job may have given up rights that this one has. */
static bool is_descendant(pid_t pid)
{
    for (int steps = 0; pid > 1 && pid != getpid() && steps < ANCESTORS_MAX; steps++) {
        scoped_free char *path = xformat("/proc/%d/status", pid);
        scoped_buffer status = { 0 };
        file_read(AT_FDCWD, path, 64 * KIB, &status);
        pid = (pid_t)text_number_after(buffer_text(&status), "PPid:", 0);
    }
    return pid == getpid();
}

static bool read_user(const struct message *request, struct user *user)
{
    struct bytes bytes = message_bytes(request, FIELD_USER);
    if (bytes.size != sizeof *user)
        return false;
    memcpy(user, bytes.data, sizeof *user);
    user->account.name[sizeof user->account.name - 1] = '\0';
    user->account.home[sizeof user->account.home - 1] = '\0';
    user->ours = bytes.data[offsetof(struct user, ours)] != 0;
    return user->group_count <= USER_GROUPS_MAX;
}

static void provide_packages(int fd, int errors_fd)
{
    struct ask_answer answer;
    struct error err;
    int result = asks_send((struct ask){ .kind = ASK_PACKAGES }, &answer, NULL, &err);
    if (result < 0)
        dprintf(errors_fd, "cubby: cannot install packages in the host image: %s\n", err.text);
    else
        sudo_install();
    fd_write_all(fd, &(int){ result < 0 }, sizeof(int));
}

static void serve(int fd, const struct guest_config *config)
{
    enum { FOLDER = 3 };
    int fds[] = { -1, -1, -1, -1 };
    char byte;
    struct wire wire;
    struct message request;
    struct error err;
    struct user user;
    scoped_strings argv = { 0 }, env = { 0 };
    wire_init(&wire, fd, -1, 0);
    if (fd_close_others((int[]){ fd, asks_fd() }, 2) < 0 || setsid() < 0 ||
        fd_write_all(fd, "y", 1) < 0 || fd_receive(fd, &byte, 1, fds, 2) != 1 ||
        fd_receive(fd, &byte, 1, fds + 2, 2) != 1 || wire_receive(&wire, &request, &err) < 0)
        return;
    if (request.type == SUDO_PACKAGES) {
        provide_packages(fd, fds[STDERR_FILENO]);
        return;
    }
    message_list(&request, FIELD_ARG, &argv);
    message_list(&request, FIELD_ENV, &env);
    /* Only now may signals follow, or the wire could have read them. */
    if (!argv.count || !env.count || !read_user(&request, &user) || fchdir(fds[FOLDER]) < 0 ||
        fd_write_all(fd, "y", 1) < 0)
        return;
    umask((mode_t)message_number(&request, FIELD_MODE));
    const struct spawn spawn = { .argv = argv.items,
                                 .env = env.items,
                                 .user = &user,
                                 .fds = { fds[0], fds[1], fds[2], -1 },
                                 .terminal = message_number(&request, FIELD_TERMINAL),
                                 .for_sudo = true };
    spawn_become_reaper(&spawn, config, fd);
}

void sudo_accept(int listener, const struct guest_config *config)
{
    struct ucred peer;
    scoped_fd fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0)
        return;
    /* /proc hides a process that is not dumpable from a workload's rights. */
    bool ours = capability_use_only(UINT64_MAX) == 0 && is_descendant(peer.pid);
    if (capability_use_only(CAPS_WORKLOAD) < 0)
        _exit(1);
    if (ours && workload_limit_processes(config) == 0 && fork() == 0) {
        serve(fd, config);
        _exit(0);
    }
}
