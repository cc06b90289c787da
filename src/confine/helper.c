/* A helper is `PROGRAM helper JOB VERSION`, with a socket as its stdin:
 *   caller: a byte of access with each descriptor, then AS_USER or AS_ROOT
 *   helper: for AS_ROOT, unshare and one byte: whether it has a user namespace
 *   caller: for AS_ROOT, the id maps and one byte: whether they hold. Then the request.
 *   helper: its confinement, the work, and the reply */
#include "confine/helper.h"

#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "base/capability.h"
#include "base/file.h"
#include "base/tree.h"
#include "config.h"
#include "confine/filter.h"
#include "confine/landlock.h"

enum { AS_USER = 'u', AS_ROOT = 'r' };

static bool send_byte(int fd, int byte, int passed_fd)
{
    return fd_send(fd, (struct bytes){ &(char){ (char)byte }, 1 }, &passed_fd, 1) == 1;
}

static int died(struct error *err)
{
    return fail(err, EIO, "a helper process died before it finished");
}

static int map_ids(const struct idmap *ids, pid_t pid, int fd, struct error *err)
{
    char own_namespace;
    if (fd_read_all(fd, &own_namespace, 1) != 1)
        return died(err);
    if (!own_namespace)
        error_set(err, ENOTSUP, "cannot make a user namespace; `cubby doctor` says why");
    bool mapped = own_namespace && idmap_apply(ids, pid, err) == 0;
    /* Where no sandbox can run, the leftovers of trying must still be removable. */
    if (!mapped && (ids->uid != geteuid() || ids->sub_count))
        return error_result(err);
    return send_byte(fd, mapped, -1) ? 0 : died(err);
}

static int brief(const struct helper_plan *plan, struct helper *helper, struct error *err)
{
    int fd = helper->wire.fd;
    scoped_buffer none = { 0 };
    for (size_t i = 0; i < plan->file_count; i++)
        if (!send_byte(fd, plan->files[i].access, plan->files[i].fd))
            return fail(err, errno, "cannot pass a file to a helper process: %m");
    if (!send_byte(fd, plan->ids ? AS_ROOT : AS_USER, -1))
        return died(err);
    if (plan->ids && map_ids(plan->ids, helper->program.pid, fd, err) < 0)
        return error_result(err);
    message_begin(&none, MESSAGE_OK);
    fd_set_nonblocking(fd);
    return wire_send(&helper->wire, plan->request ? plan->request : &none, err);
}

int helper_start(const struct helper_plan *plan, struct helper *helper, struct error *err)
{
    scoped_fd theirs = -1;
    scoped_strings argv = { 0 };
    scoped_free char *path = plan->program ? program_path(plan->program, err) : xstrdup(own_file);
    if (!path)
        return error_result(err);
    *helper = HELPER_NONE;
    helper->wire.cancel_fd = plan->cancel_fd ? *plan->cancel_fd : -1;
    if (fd_socket_pair(SOCK_STREAM, &helper->wire.fd, &theirs) < 0)
        return fail(err, errno, "cannot start a helper process: %m");
    words_add(&argv,
              WORDS(plan->program ? plan->program : "cubby", "helper", plan->job, CUBBY_VERSION));
    const struct program_call call = { &argv, .path = path, .only_env = RUNTIME_VARIABLES };
    int result = program_start(&call, &theirs, 1, &helper->program, err);
    fd_drop(&theirs);
    if (result < 0 || (result = brief(plan, helper, err)) < 0)
        helper_fini(helper);
    return result;
}

void helper_fini(struct helper *helper)
{
    program_close(&helper->program);
    wire_fini(&helper->wire);
}

int helper_receive(struct helper *helper, struct message *out, struct error *err)
{
    int result = wire_receive(&helper->wire, out, err);
    return failed_as(result, err, REASON_DISCONNECTED) ? died(err) : result;
}

int helper_run(const struct helper_plan *plan, struct error *err)
{
    scoped_helper helper = HELPER_NONE;
    if (helper_start(plan, &helper, err) < 0)
        return error_result(err);
    return helper_receive(&helper, &(struct message){ 0 }, err);
}

static int empty_folder(struct helper_task *task, struct error *err)
{
    return tree_remove(task->fds[0], ".", err);
}

const struct helper_job helper_job_remove = { "remove", empty_folder };

int helper_remove(const struct idmap *ids, int dir_fd, const char *name, struct error *err)
{
    if (unlinkat(dir_fd, name, AT_REMOVEDIR) == 0 || errno == ENOENT)
        return 0;
    scoped_fd fd = folder_open(dir_fd, name);
    if (fd < 0)
        return fail(err, errno, "cannot open '%s': %m", name);
    const struct helper_plan plan = { "remove", NULL, ids,
                                      &(struct helper_file){ fd, HELPER_WRITE }, 1 };
    if (helper_run(&plan, err) < 0)
        return error_result(err);
    if (unlinkat(dir_fd, name, AT_REMOVEDIR) < 0 && errno != ENOENT)
        return fail(err, errno, "cannot remove '%s': %m", name);
    return 0;
}

/* In the helper. */

struct confinement {
    struct landlock_rule *rules;
    size_t count;
    bool as_root, mapped, writes;
};

/* False if the caller has gone. */
static bool take_briefing(struct helper_task *task, struct confinement *confinement)
{
    char kind;
    for (int fd = -1; fd_receive(STDIN_FILENO, &kind, 1, &fd, 1) == 1; fd = -1) {
        if (kind == AS_USER)
            return true;
        if ((confinement->as_root = kind == AS_ROOT))
            return send_byte(STDIN_FILENO, unshare(CLONE_NEWUSER) == 0, -1) &&
                   fd_read_all(STDIN_FILENO, &confinement->mapped, 1) == 1;
        task->fds = xrealloc(task->fds, task->fd_count + 1, sizeof *task->fds);
        task->fds[task->fd_count++] = fd;
        if (kind == HELPER_USE)
            continue;
        confinement->writes |= kind == HELPER_WRITE;
        confinement->rules =
            xrealloc(confinement->rules, confinement->count + 1, sizeof *confinement->rules);
        confinement->rules[confinement->count++] =
            (struct landlock_rule){ fd, kind == HELPER_WRITE };
    }
    return false;
}

static int confine(const struct confinement *confinement, struct error *err)
{
    pid_t parent = getppid();
    if (confinement->mapped && idmap_become_root(err) < 0)
        return error_result(err);
    /* The host's root must still read a project that a user owns. */
    uint64_t kept = confinement->count ? CAP_BIT(DAC_READ_SEARCH) : 0;
    if (confinement->as_root)
        umask(0);
    else if (capability_keep_only(kept) < 0)
        return fail(err, errno, "cannot drop capabilities: %m");
    /* A change of user has cleared this. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(1);
    if (landlock_confine(confinement->rules, confinement->count, err) < 0)
        return error_result(err);
    if (!(confinement->as_root && confinement->writes) &&
        filter_install(&filter_no_attributes, err) < 0)
        return error_result(err);
    return filter_install(&filter_helper, err);
}

static int do_job(const struct helper_job *job, const char *version, struct helper_task *task,
                  struct error *err)
{
    static struct confinement confinement;
    if (!take_briefing(task, &confinement))
        return died(err);
    fd_set_nonblocking(STDIN_FILENO);
    if (wire_receive(&task->wire, &task->request, err) < 0)
        return error_result(err);
    if (!job || !text_equal(version, CUBBY_VERSION))
        return fail(err, ENOTSUP, "cubby was upgraded while this server ran; restart the server");
    task->request.fields =
        memcpy(xalloc(task->request.size + 1), task->request.fields, task->request.size);
    if ((job->prepare && job->prepare(task, err) < 0) || confine(&confinement, err) < 0)
        return error_result(err);
    return job->work(task, err);
}

void helper_serve(int argc, char **argv, const struct helper_job *const *jobs)
{
    static struct helper_task task;
    struct error err;
    if (argc != 4 || !text_equal(argv[1], "helper"))
        return;
    while (*jobs && !text_equal((*jobs)->name, argv[2]))
        jobs++;
    prctl(PR_SET_NAME, "cubby-helper");
    wire_init(&task.wire, STDIN_FILENO, -1, 0);
    message_begin(&task.reply, MESSAGE_OK);
    if (do_job(*jobs, argv[3], &task, &err) < 0)
        message_from_error(&task.reply, &err);
    _exit(wire_send(&task.wire, &task.reply, &err) < 0);
}
