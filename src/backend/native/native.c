/* The native backend's box, for the files of this folder. */
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "backend/backend.h"
#include "backend/nat.h"
#include "backend/native/asks.h"
#include "backend/native/cgroup.h"
#include "backend/native/delegation.h"
#include "backend/native/diagnose.h"
#include "backend/native/grant_survey.h"
#include "backend/native/launch.h"
#include "backend/native/live_survey.h"
#include "backend/native/meter.h"
#include "backend/native/show.h"
#include "base/file.h"
#include "base/program.h"
#include "link/protocol.h"
#include "storage/image/image.h"
#include "storage/layers/frozen.h"
#include "storage/layers/layers.h"
#include "store/losses.h"

struct native_box {
    struct box box;
    const struct box_spec *spec;
    struct image image;
    struct cgroup cgroup;
    struct launched guest;
    struct rootfs *rootfs; /* While it starts. */
    int link_fd;
    /* Hold the overlays past the box's end. Unmounting one may sync the host's whole disk. */
    int root_fd, workspace_fd;
    struct meter *meter;
    struct refresh refresh;
    struct nat *nat;
    struct asks asks;
};

/* The native backend: Linux namespaces, an overlay root and a system call filter. */

static int native_nat(struct box *box, bool on, struct error *err)
{
    struct native_box *native = (struct native_box *)box;
    return nat_switch(&native->nat, native->guest.pid, on, err);
}

static unsigned native_stop(struct box *box)
{
    struct native_box *native = (struct native_box *)box;
    unsigned limit = LIMIT_NONE;
    meter_free(take(native->meter));
    asks_fini(&native->asks);
    native_nat(box, false, &(struct error){ 0 });
    if (native->guest.pid > 0) {
        int status = 0;
        bool was_dead = fd_wait(box->ended_fd, POLLIN, 0) > 0;
        kill(native->guest.pid, SIGKILL);
        /* The kernel lets process 1 end only after all the others. */
        (void)TEMP_FAILURE_RETRY(waitpid(native->guest.pid, &status, 0));
        if (was_dead && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL &&
            cgroup_oom_kills(&native->cgroup))
            limit = LIMIT_MEMORY;
    }
    cgroup_fini(&native->cgroup);
    cgroup_remove(native->spec->dir_fd);
    return limit;
}

static void native_release(struct box *box)
{
    struct native_box *native = (struct native_box *)box;
    fd_drop(&native->root_fd);
    fd_drop(&native->workspace_fd);
    asks_release(&native->asks);
    fd_drop(&native->link_fd);
    fd_drop(&native->guest.pid_fd);
    fd_drop(&native->guest.status_fd);
    rootfs_free(native->rootfs);
    refresh_fini(&native->refresh);
    image_fini(&native->image);
    free(native);
}

static int choose_enforcement(struct native_box *native, unsigned *pinned_cpus, struct error *err)
{
    const struct cgroup *cgroup = &native->cgroup;
    uint64_t cpu_millis = native->spec->record->limits.cpu_millis;
    struct box_report *report = &native->box.report;
    report->memory = cgroup->memory ? ENFORCED_CGROUP : ENFORCED_WATCH;
    report->pids = cgroup->pids ? ENFORCED_CGROUP : ENFORCED_RLIMIT;
    report->disk = ENFORCED_WATCH;
    report->cpus = !cpu_millis ? ENFORCED_NOT : cgroup->cpu ? ENFORCED_CGROUP : ENFORCED_AFFINITY;
    if (report->cpus != ENFORCED_AFFINITY)
        return 0;
    if (cpu_millis % 1000)
        return fail(err, ENOTSUP,
                    "a limit of %g CPUs needs a cgroup with the cpu controller, which this user "
                    "cannot have here; ask for a whole number of CPUs",
                    (double)cpu_millis / 1000);
    *pinned_cpus = (unsigned)(cpu_millis / 1000);
    return 0;
}

static int explain_launch(struct error *err)
{
    struct host_facts host = diagnose_host();
    scoped_free char *program = program_self();
    if (err->reason != REASON_GRANT) /* A refused grant says enough by itself. */
        diagnose_failure(&host, program ? program : "cubby", err);
    return error_result(err);
}

static int boot(struct native_box *native, struct error *err)
{
    const struct box_spec *spec = native->spec;
    scoped_fd guest_end = -1, asking_end = -1;
    struct launch launch = { .record = spec->record, .cgroup = &native->cgroup };
    cgroup_remove(spec->dir_fd);
    if (cgroup_create(&native->cgroup, &spec->record->limits, spec->dir_fd, err) < 0 ||
        choose_enforcement(native, &launch.pinned_cpus, err) < 0)
        return error_result(err);
    if (fd_socket_pair(SOCK_STREAM, &native->link_fd, &guest_end) < 0 ||
        fd_socket_pair(SOCK_SEQPACKET, &native->asks.fd, &asking_end) < 0 ||
        fd_set_nonblocking(native->asks.fd) < 0)
        return fail(err, errno, "cannot make the link: %m");
    launch.link_fd = guest_end;
    launch.ask_fd = asking_end;
    if (!(launch.rootfs = native->rootfs = rootfs_plan(spec, &native->box.report, err)))
        return error_result(err);
    int result = launch_begin(&launch, &native->guest, err);
    native->box.ended_fd = native->guest.pid_fd;
    if (result < 0)
        return explain_launch(err);
    if (image_open(&native->image, spec->store, spec->record, err) < 0)
        return error_result(err);
    return launch_proceed(&native->guest, &native->image.layers, err);
}

static int native_await(struct box *box, struct error *err)
{
    struct native_box *native = (struct native_box *)box;
    const struct box_spec *spec = native->spec;
    if (launch_await(&native->guest, spec->record->boot_timeout_ms, err) < 0)
        return explain_launch(err);
    rootfs_collect(native->rootfs, &native->refresh);

    scoped_free char *root = xformat("/proc/%d/root", native->guest.pid);
    if ((native->root_fd = open(root, O_PATH | O_CLOEXEC)) < 0)
        return fail(err, errno, "cannot watch the sandbox's memory and disk: %m");
    if (spec->record->project)
        native->workspace_fd = folder_open(native->root_fd, "workspace");
    asks_hold_live_folders(&native->asks, native->workspace_fd,
                           rootfs_live_folders(native->rootfs));
    rootfs_free(take(native->rootfs));
    int meminfo_fd = -1; /* The first packet, sent before the guest ran. */
    fd_receive(native->asks.fd, &(char){ 0 }, 1, &meminfo_fd, 1);
    native->meter = meter_new(spec, native->root_fd, meminfo_fd, &native->box.report);
    native->asks.guest = native->guest.pid;
    box->asks_fd = native->asks.fd;
    /* Its other files must stay within reach. */
    if (asks_restore_packages(&native->asks, err) < 0) {
        scoped_free char *sentence =
            xformat("The packages that were installed are not shown: %s.", err->text);
        losses_add(spec->dir_fd, sentence);
    }
    return 0;
}

static int native_start(const struct box_spec *spec, struct box **out, struct error *err)
{
    struct native_box *native = xalloc(sizeof *native);
    *native = (struct native_box){ .box.ended_fd = -1,
                                   .spec = spec,
                                   .image = IMAGE_CLOSED,
                                   .cgroup = CGROUP_NONE,
                                   .guest = LAUNCHED_NONE,
                                   .link_fd = -1,
                                   .asks = { spec, &native->image, -1 },
                                   .root_fd = -1,
                                   .workspace_fd = -1 };
    if (boot(native, err) < 0) {
        native_stop(&native->box);
        native_release(&native->box);
        return error_result(err);
    }
    *out = &native->box;
    return 0;
}

static int native_connect(struct box *box, struct error *err)
{
    struct native_box *native = (struct native_box *)box;
    if (native->link_fd < 0)
        return fail(err, ECONNRESET, "a native box has only one link");
    return fd_move(&native->link_fd);
}

static void native_measure(struct box *box, uint64_t wanted_bytes, struct box_usage *usage)
{
    struct native_box *native = (struct native_box *)box;
    refresh_tick(&native->refresh);
    if (box->awaited)
        meter_expire(native->meter);
    meter_read(native->meter, box->admitted_bytes + native->asks.allocated_bytes, wanted_bytes,
               usage);
    native->asks.disk_bytes = usage->disk_bytes;
}

static bool native_answer(struct box *box)
{
    return asks_answer(&((struct native_box *)box)->asks);
}

static void native_tidy(const struct box_spec *spec)
{
    if (!store_is_running(spec->dir_fd))
        cgroup_remove(spec->dir_fd);
    if (layers_settle(spec))
        frozen_collect(spec->store);
}

static int native_destroy(const struct box_spec *spec, struct error *err)
{
    cgroup_remove(spec->dir_fd);
    return layers_destroy(spec, err);
}

static int native_reset(const struct store *store, int dir_fd, struct record *record,
                        struct error *err)
{
    return layers_reset(NULL, store, dir_fd, record, err);
}

static int native_freeze(const struct store *store, int dir_fd, struct record *record,
                         struct error *err)
{
    return layers_freeze(NULL, store, dir_fd, record, err);
}

static int native_rewind(const struct store *store, int dir_fd, struct record *record,
                         const char *snapshot, struct error *err)
{
    return layers_rewind(NULL, store, dir_fd, record, snapshot, err);
}

static int native_compact(const struct store *store, int dir_fd, struct record *record,
                          struct error *err)
{
    return layers_compact(NULL, store, dir_fd, record, err);
}

static const struct backend_project project = { survey_load, grant_survey_load };

static const struct backend_storage storage = {
    .freeze = native_freeze,
    .rewind = native_rewind,
    .compact = native_compact,
    .copy = layers_copy_upper,
    .settle = layers_settle,
    .sweep = frozen_collect,
};

const struct backend backend_native = {
    .name = "native",
    .traits = { .host_kernel = true },
    .storage = &storage,
    .project = &project,
    .configure = backend_use_own_image,
    .prepare = delegation_begin,
    .await_prepared = delegation_await,
    .reset = native_reset,
    .start = native_start,
    .await = native_await,
    .connect = native_connect,
    .measure = native_measure,
    .answer = native_answer,
    .nat = native_nat,
    .stop = native_stop,
    .release = native_release,
    .tidy = native_tidy,
    .destroy = native_destroy,
};
