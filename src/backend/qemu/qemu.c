/* The qemu backend: each sandbox is a virtual machine with a kernel of its own. */
#include "backend/qemu/qemu.h"

#include <poll.h>
#include <sys/socket.h>

#include "backend/qemu/cache.h"
#include "backend/qemu/disks.h"
#include "backend/qemu/hardware.h"
#include "backend/qemu/kernel.h"
#include "base/clock.h"
#include "confine/landlock.h"
#include "link/protocol.h"
#include "storage/layers/frozen.h"
#include "storage/layers/layers.h"
#include "store/json.h"

#define PROGRAM "qemu-system-x86_64"
#define QUIT_PATIENCE_MS (int)MINUTE_MS
/* Of the record's `box`, and of the layers. */
#define BOX_VERSION 1
/* For a machine to write what it has cached. Front ends wait twice as long for a stop. */
#define HALT_PATIENCE_MS (30 * SECOND_MS)

void qemu_fini(struct qemu *qemu)
{
    jailed_fini(&qemu->process);
    monitor_fini(&qemu->monitor);
}

/* The real path of QEMU, for the caller to free. `setting` may be NULL. */
static char *launch_find_program(const char *setting, struct error *err)
{
#ifndef __x86_64__
    error_set(err, ENOTSUP, "the qemu backend runs only on x86-64 hosts");
    return NULL;
#endif
    char *path = setting ? realpath(setting, NULL) : jail_find_program(PROGRAM);
    if (!path && setting)
        error_set(err, ENOTSUP, "cannot use %.600s (--qemu-program): %s", setting, strerror(errno));
    else if (!path)
        error_set(err, ENOTSUP,
                  "the qemu backend needs " PROGRAM "; install it (on Debian, qemu-system-x86), or "
                  "set --qemu-program");
    return path;
}

int launch_prepare(struct jail *jail, const struct box_spec *spec, struct error *err)
{
    const struct record *record = spec->record;
    scoped_free char *program = launch_find_program(json_member_text(record->box, "program"), err);
    if (!program)
        return error_result(err);
    jail->store = spec->store;
    jail->ids = (struct idmap){ .uid = record->ids.uid, .gid = record->ids.gid };
    jail_add(jail, program, "-nodefaults", "-no-user-config", "-display", "none", "-sandbox",
             "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny", NULL);
    return 0;
}

int launch_qemu(struct jail *jail, struct qemu *qemu, uint64_t deadline_ms, struct error *err)
{
    scoped_fd theirs = -1;
    if (fd_socket_pair(SOCK_STREAM, &qemu->monitor.fd, &theirs) < 0)
        return fail(err, errno, "cannot make a socket pair: %m");
    jail_add_option(jail, "-chardev", "socket,id=monitor,fd=%d", jail_pass(jail, theirs));
    jail_add(jail, "-mon", "chardev=monitor,mode=control", NULL);
    qemu->monitor.deadline_ms = deadline_ms;
    if (jail_start(jail, &qemu->process, err) < 0)
        return error_result(err);
    fd_drop(&theirs);
    return monitor_call(&qemu->monitor, "qmp_capabilities", NULL, err);
}

int launch_quit(struct qemu *qemu, struct error *err)
{
    /* It may end before it has answered. */
    monitor_call(&qemu->monitor, "quit", NULL, err);
    fd_wait(qemu->process.ended_fd, POLLIN, QUIT_PATIENCE_MS);
    jailed_end(&qemu->process);
    return qemu->process.status == 0 ? 0 : fail(err, EIO, "QEMU did not end cleanly");
}

struct qemu_box {
    struct box box;
    struct machine machine;
    struct card card;
};

static int check_host(const struct qemu_settings *settings, struct kernel *kernel, bool *kvm,
                      struct error *err)
{
    scoped_free char *program = launch_find_program(settings->program, err);
    if (!program || kernel_find(kernel, settings->kernel, settings->modules, err) < 0)
        return error_result(err);
    return hardware_choose_accel((enum qemu_accel)settings->accel, kvm, err);
}

static int qemu_probe(const struct settings *settings, struct strings *notes, struct error *err)
{
    scoped_kernel kernel = { 0 };
    scoped_free char *mke2fs = NULL;
    struct error reason;
    bool kvm;
    if (check_host(&settings->qemu, &kernel, &kvm, err) < 0 ||
        !(mke2fs = base_disk_find_program(err)))
        return error_result(err);
    strings_adopt(notes, xformat("machines boot Linux %s, from %s", kernel.version, kernel.path));
    if (!kernel.modules)
        strings_add(notes, "its modules were not found; unless it needs none, set --qemu-modules");
    if (kvm)
        strings_add(notes, "they run on KVM");
    else
        strings_adopt(notes,
                      xformat("they are emulated, which is slow and a weaker boundary than KVM: %s",
                              settings->qemu.accel == QEMU_ACCEL_TCG || jail_check_kvm(&reason) == 0
                                  ? "--qemu-accel is tcg"
                                  : reason.text));
    if (!landlock_version())
        strings_add(notes, "this kernel has no Landlock, so QEMU is confined without it");
    return 0;
}

static int qemu_configure(const struct box_order *order, struct record *record, struct error *err)
{
    const struct qemu_settings *settings = &order->settings->qemu;
    scoped_kernel kernel = { 0 };
    bool kvm;
    if (!order->image || text_equal(order->image, IMAGE_HOST))
        return fail(err, EINVAL,
                    "a virtual machine cannot use the image 'host', which is this machine's own "
                    "programs; name another, as in --image debian:12, or make one with `cubby "
                    "image import`");
    if (hardware_check_limits(&record->limits, err) < 0 ||
        check_host(settings, &kernel, &kvm, err) < 0 ||
        backend_use_own_image(order, record, err) < 0)
        return error_result(err);
    record->box =
        json_pack("{si ss* ss* ss* si sb}", "version", BOX_VERSION, "program", settings->program,
                  "kernel", settings->kernel, "modules", settings->modules, "accel",
                  (int)settings->accel, "resume", settings->resume);
    if (!record->box)
        return fail(err, EINVAL, "the paths in the --qemu settings must be UTF-8");
    return disks_configure(order, record, err);
}

/* `host` is listed only where it has been left as the default, so that no other passes for that. */
static int qemu_images(const struct settings *settings, struct strings *names, struct error *err)
{
    scoped_store store = STORE_CLOSED;
    scoped_strings all = { 0 };
    if (store_open(&store, settings->state_dir, err) < 0 || image_list(&store, &all, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < all.count; i++)
        if (!text_equal(all.items[i], IMAGE_HOST) || text_equal(settings->image, IMAGE_HOST))
            strings_add(names, all.items[i]);
    return 0;
}

static int check_version(const struct record *record, struct error *err)
{
    return document_check(record->box, BOX_VERSION, "the machine", err) < 0 &&
                   err->reason != REASON_DAMAGED
               ? error_result(err)
               : 0;
}

static int qemu_reset(const struct store *store, int dir_fd, struct record *record,
                      struct error *err)
{
    if (check_version(record, err) < 0 || disks_hold_base(store, dir_fd, record, err) < 0)
        return error_result(err);
    return layers_reset(disks_merge, store, dir_fd, record, err);
}

static int qemu_rewind(const struct store *store, int dir_fd, struct record *record,
                       const char *snapshot, struct error *err)
{
    if (check_version(record, err) < 0 || disks_hold_base(store, dir_fd, record, err) < 0)
        return error_result(err);
    return layers_rewind(disks_merge, store, dir_fd, record, snapshot, err);
}

static int qemu_freeze(const struct store *store, int dir_fd, struct record *record,
                       struct error *err)
{
    if (check_version(record, err) < 0)
        return error_result(err);
    return layers_freeze(disks_merge, store, dir_fd, record, err);
}

static void qemu_release(struct box *box)
{
    machine_fini(&((struct qemu_box *)box)->machine);
    free(box);
}

static int qemu_start(const struct box_spec *spec, struct box **out, struct error *err)
{
    struct qemu_box *self = xalloc(sizeof *self);
    self->machine = MACHINE_NONE;
    if (check_version(spec->record, err) < 0 || machine_start(&self->machine, spec, err) < 0) {
        qemu_release(&self->box);
        return error_result(err);
    }
    self->box.ended_fd = self->machine.qemu.process.ended_fd;
    self->box.report = (struct box_report){
        .memory = ENFORCED_MACHINE,
        .cpus = spec->record->limits.cpu_millis ? ENFORCED_MACHINE : ENFORCED_NOT,
        .pids = ENFORCED_CGROUP,
        .disk = ENFORCED_MACHINE,
    };
    *out = &self->box;
    return 0;
}

static int qemu_connect(struct box *box, struct error *err)
{
    struct machine *machine = &((struct qemu_box *)box)->machine;
    if (machine->link_fd < 0)
        return fail(err, ECONNRESET, "a machine has only one link");
    return fd_move(&machine->link_fd);
}

static int qemu_nat(struct box *box, bool on, struct error *err)
{
    struct qemu_box *self = (struct qemu_box *)box;
    return card_switch(&self->card, &self->machine, on, err);
}

static void qemu_explain(struct box *box, struct error *err)
{
    machine_explain(&((struct qemu_box *)box)->machine, err);
}

static unsigned qemu_stop(struct box *box)
{
    struct qemu_box *self = (struct qemu_box *)box;
    struct error ignored;
    nat_switch(&self->card.nat, 0, false, &ignored);
    machine_order(&self->machine, MACHINE_HALT, HALT_PATIENCE_MS, &ignored);
    jailed_end(&self->machine.qemu.process);
    return machine_ran_out_of_memory(&self->machine) ? LIMIT_MEMORY : LIMIT_NONE;
}

static void qemu_tidy(const struct box_spec *spec)
{
    if (layers_settle(spec))
        frozen_collect(spec->store);
}

static int qemu_compact(const struct store *store, int dir_fd, struct record *record,
                        struct error *err)
{
    return layers_compact(disks_merge, store, dir_fd, record, err);
}

static const struct backend_storage storage = {
    .freeze = qemu_freeze,
    .rewind = qemu_rewind,
    .compact = qemu_compact,
    .settle = layers_settle,
    .sweep = cache_sweep,
};

const struct backend backend_qemu = {
    .name = "qemu",
    .storage = &storage,
    .probe = qemu_probe,
    .configure = qemu_configure,
    .images = qemu_images,
    .reset = qemu_reset,
    .start = qemu_start,
    .connect = qemu_connect,
    .nat = qemu_nat,
    .explain = qemu_explain,
    .stop = qemu_stop,
    .release = qemu_release,
    .tidy = qemu_tidy,
    .destroy = layers_destroy,
};
