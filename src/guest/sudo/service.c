#include "guest/sudo/sudo.h"

#include <elf.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/sendfile.h>

#include "base/capability.h"
#include "base/file.h"
#include "guest/asks.h"
#include "guest/boxes/names.h"
#include "guest/spawn.h"
#include "guest/workload.h"
#include "link/wire.h"

#define ANCESTORS_MAX 4096

/* Without the debugging information that may follow. */
static size_t program_bytes(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel gives it as a number. */
    const Elf64_Phdr *parts = (const Elf64_Phdr *)getauxval(AT_PHDR);
    size_t size = 0;
    for (size_t i = 0; i < getauxval(AT_PHNUM); i++)
        size = MAX(size, parts[i].p_offset + parts[i].p_filesz);
    return size;
}

/* A machine's guest came from a file system that has gone since. A native box's is not mounted,
 * since the table of mounts would name its folder on the host. */
static void provide_program(void)
{
    struct stat own, named;
    if (access(BOX_HOST_GUEST, X_OK) == 0 && symlink(BOX_HOST_GUEST, BOX_GUEST) == 0)
        return;
    scoped_free char *path = file_read_link(AT_FDCWD, "/proc/self/exe");
    scoped_fd from = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    if (path && fstat(from, &own) == 0 && stat(path, &named) == 0 && own.st_ino == named.st_ino &&
        own.st_dev == named.st_dev && named.st_mode & S_IXOTH && symlink(path, BOX_GUEST) == 0)
        return;
    scoped_fd to = open(BOX_GUEST, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0755);
    if (to >= 0 && sendfile(to, from, NULL, program_bytes()) != (ssize_t)program_bytes())
        unlink(BOX_GUEST);
}

void sudo_install(void)
{
    static const char *const names[] = { BOX_GUEST_NAMES };
    provide_program();
    scoped_fd folder = folder_make(AT_FDCWD, "/usr/local/bin", 0755);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (symlinkat(BOX_GUEST, folder, names[i]) < 0 && errno != EEXIST)
            return;
}

socklen_t sudo_address(pid_t reaper, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){ AF_UNIX };
    int length =
        snprintf(address->sun_path + 1, sizeof address->sun_path - 1, SUDO_SOCKET "%d", reaper);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

int sudo_listen(void)
{
    struct sockaddr_un address;
    socklen_t size = sudo_address(getpid(), &address);
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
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
