#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/file.h"
#include "base/staging.h"
#include "guest/asks.h"
#include "guest/files.h"
#include "guest/users.h"
#include "guest/workload.h"
#include "link/relay.h"

#define JOURNAL "/var/tmp/.cubby-staging"
enum { WIRE_FD = 3, LOCK_FD };

/* In memory, where no workload can remove it and a full disk does not matter. */
static int lock_file = -1;

static const struct {
    task_handler *handle;
    bool writes;
} operations[] = {
    [GUEST_FILE_WRITE] = { files_write, true },
    [GUEST_FILE_READ] = { files_read, false },
    [GUEST_FILE_EDIT] = { files_edit, true },
    [GUEST_FILE_LIST] = { files_list, false },
    [GUEST_FILE_DELETE] = { files_delete, false },
    [GUEST_COPY_IN] = { files_copy_in, true },
    [GUEST_COPY_OUT] = { files_copy_out, false },
    [GUEST_PROJECT] = { files_serve_project, true },
    [GUEST_FILE_STREAM] = { files_stream },
    [GUEST_FILE_DESCRIBE] = { files_describe },
    [GUEST_FILE_MOVE] = { files_move },
    [GUEST_FILE_MAKE_FOLDER] = { files_make_folder },
    [GUEST_FILE_WATCH] = { files_watch },

};

int task_lock(struct task *task, struct error *err)
{
    /* A record lock belongs to a process, so tasks can share the descriptor. */
    while (fcntl(task->lock_fd, F_SETLKW, &(struct flock){ .l_type = F_WRLCK }) < 0)
        if (errno != EINTR)
            return fail(err, errno, "cannot wait for other file operations: %m");
    if (poll(&(struct pollfd){ task->wire.fd, POLLRDHUP }, 1, 0) > 0)
        return fail_cancelled(err);
    return 0;
}

static int become_task(const struct guest_config *config, const struct account *account)
{
    struct rlimit files;
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGIO, SIG_IGN); /* An edit takes a lease. */
    if (workload_enter(config) < 0 || getrlimit(RLIMIT_NOFILE, &files) < 0)
        return -1;
    files.rlim_cur = files.rlim_max;
    mkdir(WORKSPACE, 0755);
    /* In a native box the usual user's files are root's. */
    const struct user user = { *account, .ours = true, .namespace_fd = -1 };
    user_furnish(&user, config);
    if (asks_fd() < 0 && user_enter(&user) < 0)
        return -1;
    return setrlimit(RLIMIT_NOFILE, &files) < 0 ? -1 : chdir(WORKSPACE);
}

static _Noreturn void run_task(const struct guest_config *config, const struct message *request,
                               int fd)
{
    if (fd_arrange((const int[]){ 0, 1, 2, fd, lock_file }, LOCK_FD + 1) < 0)
        _exit(1);
    const char *path = message_text(request, FIELD_PATH);
    struct task task = {
        .request = request, .path = path ? path : ".", .journal_fd = -1, .lock_fd = LOCK_FD
    };
    struct error err;
    wire_init(&task.wire, WIRE_FD, -1, 0);
    message_begin(&task.reply, MESSAGE_OK);
    if (!message_has(request, FIELD_USER) ||
        !account_parse(message_text(request, FIELD_USER), &task.account))
        task.account = config->user;
    task.owns_roots = asks_fd() >= 0;
    int result = become_task(config, &task.account) < 0
                     ? fail(&err, errno, "cannot enter " WORKSPACE ": %m")
                     : 0;
    if (result == 0 && operations[request->type].writes)
        task.journal_fd = folder_make(AT_FDCWD, JOURNAL, 0700);
    if (result < 0 || operations[request->type].handle(&task, &err) < 0)
        message_from_error(&task.reply, &err);
    fd_drop(&task.lock_fd);
    wire_send(&task.wire, &task.reply, &err);
    _exit(0);
}

int task_start(struct guest *guest, struct channel *channel, const struct message *request,
               struct error *err)
{
    scoped_fd ours = -1, theirs = -1;
    if (lock_file < 0)
        lock_file = memfd_create("files-lock", MFD_CLOEXEC);
    if (lock_file < 0 || fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &ours, &theirs) < 0)
        return fail(err, errno, "cannot start the file operation: %m");
    pid_t pid = fork();
    if (pid == 0)
        run_task(&guest->config, request, theirs);
    if (pid < 0)
        return fail(err, errno, "cannot start the file operation: %m");
    relay_new(channel, fd_move(&ours), (struct relay_options){ .lend = true });
    return 0;
}

/* Removes the partial files of writes that a stop or a crash cut short. */
void task_sweep(void)
{
    scoped_fd journal_fd = folder_open(AT_FDCWD, JOURNAL);
    if (journal_fd < 0 || fork() != 0)
        return;
    if (fd_close_others(&journal_fd, 1) == 0 &&
        become_task(&(struct guest_config){ 0 }, &(struct account){ 0 }) == 0)
        staging_sweep(journal_fd);
    _exit(0);
}
