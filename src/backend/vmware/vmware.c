/* The vmware backend: each sandbox is a linked clone in VMware Workstation, driven through vmrun.
 * The guest is copied in and started through Tools, and speaks over the first serial port. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "backend/vmware/clones.h"
#include "backend/vmware/ledger.h"
#include "backend/vmware/power.h"
#include "backend/vmware/screen.h"
#include "link/protocol.h"
#include "storage/image/skeleton.h"

#define CPUS_MAX 32
#define SNAPSHOTS_SUGGESTED 10

struct vmware_box {
    struct box box;
    struct clone clone;
    int lock_fd;
    bool nat;
};

static int vmware_images(const struct settings *settings, struct strings *names, struct error *err)
{
    const struct vmware_settings *own = &settings->vmware;
    if (!own->vmx)
        return fail(err, EINVAL, "the vmware backend needs --vmware-vmx, the base VM's .vmx file");
    if (vmrun_snapshots(&(struct vmrun){ own->vmrun }, own->vmx, names, err) < 0)
        return fail_context(err, "cannot list the snapshots of the base VM (--vmware-vmx)");
    return 0;
}

/* The default image stands for the first snapshot. The caller frees the name. */
static char *choose_snapshot(const struct settings *settings, const char *image, struct error *err)
{
    scoped_strings names = { 0 };
    if (vmware_images(settings, &names, err) < 0)
        return NULL;
    if (strings_contain(&names, image))
        return xstrdup(image);
    if (names.count && text_equal(image, IMAGE_HOST) && text_equal(settings->image, IMAGE_HOST))
        return xstrdup(names.items[0]);
    error_set(err, ENOENT, "the base VM has no snapshot '%.80s'; %s", image,
              names.count ? "it has" : "power it off and take one");
    for (size_t i = 0; i < MIN(names.count, SNAPSHOTS_SUGGESTED); i++)
        error_append(err, "%s '%.80s'", i ? "," : "", names.items[i]);
    return NULL;
}

static int check_login(const struct vmware_settings *settings, struct error *err)
{
    if (!settings->user || !*settings->user)
        return fail(err, EINVAL, "the vmware backend needs --vmware-user, an account in the VM");
    scoped_free char *password = vmware_password(settings->password_file, err);
    return password ? 0 : error_result(err);
}

static int vmware_probe(const struct settings *settings, struct strings *notes, struct error *err)
{
    strings_add(notes, "this backend has never been run against real VMware, only against a "
                       "stand-in for vmrun; `./dev test --on vmware` can run the suite on yours");
    scoped_free char *snapshot = choose_snapshot(settings, settings->image, err);
    if (!snapshot || check_login(&settings->vmware, err) < 0)
        return error_result(err);
    strings_adopt(notes, xformat("sandboxes are linked clones of the snapshot '%s' of %s", snapshot,
                                 settings->vmware.vmx));
    strings_add(notes, "vmrun takes the guest's password as an argument, which other users of "
                       "this machine can see; use one that opens nothing else");
    return 0;
}

static int check_cpus(uint64_t millis, struct error *err)
{
    if (millis % 1000 || millis / 1000 > CPUS_MAX)
        return fail(err, ENOTSUP, "a VM has a whole number of CPUs, at most %d", CPUS_MAX);
    return 0;
}

static int refuse_disk(const struct record *record, struct error *err)
{
    (void)record;
    return fail(err, ENOTSUP,
                "the vmware backend cannot enforce --disk: a clone's disk is as large as the "
                "base VM's. Leave it out");
}

/* A keeper has another working directory. */
static char *absolute_program(const char *program)
{
    scoped_free char *here = *program != '/' && strchr(program, '/') ? getcwd(NULL, 0) : NULL;
    return here ? xformat("%s/%s", here, program) : xstrdup(program);
}

static int vmware_configure(const struct box_order *order, struct record *record, struct error *err)
{
    const struct settings *settings = order->settings;
    const struct vmware_settings *own = &settings->vmware;
    if (settings_source(settings, "disk"))
        return refuse_disk(record, err);
    if (check_cpus(record->limits.cpu_millis, err) < 0 ||
        !(record->image = choose_snapshot(settings, order->image, err)) ||
        check_login(own, err) < 0)
        return error_result(err);
    scoped_free char *folder = clones_make_folder(settings, err);
    scoped_free char *program = absolute_program(own->vmrun);
    if (!folder)
        return error_result(err);
    record->box =
        json_pack("{si ss ss ss ss ss* sI}", "version", CLONES_BOX_VERSION, "vmrun", program,
                  "base", own->vmx, "clones_dir", folder, "user", own->user, "password_file",
                  own->password_file, "system_memory", (json_int_t)own->system_memory);
    if (!record->box)
        return fail(err, EINVAL, "the --vmware settings must be UTF-8");
    skeleton_environment(&record->env);
    return 0;
}

static void vmware_release(struct box *box)
{
    struct vmware_box *self = (struct vmware_box *)box;
    fd_drop(&self->lock_fd);
    clone_fini(&self->clone);
    free(self);
}

static int vmware_start(const struct box_spec *spec, struct box **out, struct error *err)
{
    const struct record *record = spec->record;
    struct vmware_box *self = xalloc(sizeof *self);
    self->box.ended_fd = self->lock_fd = -1;
    if (check_cpus(record->limits.cpu_millis, err) < 0 ||
        clone_find(&self->clone, record->box, err) < 0 ||
        (self->lock_fd = ledger_lock(spec->dir_fd, self->clone.name, err)) < 0 ||
        power_on(&self->clone, record, err) < 0) {
        vmware_release(&self->box);
        return error_result(err);
    }
    self->nat = record->network.mode == NETWORK_NAT;
    self->box.report = (struct box_report){
        .memory = ENFORCED_MACHINE,
        .cpus = record->limits.cpu_millis ? ENFORCED_MACHINE : ENFORCED_NOT,
        .pids = ENFORCED_CGROUP,
    };
    *out = &self->box;
    return 0;
}

static int vmware_connect(struct box *box, struct error *err)
{
    const struct clone *clone = &((struct vmware_box *)box)->clone;
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    snprintf(address.sun_path, sizeof address.sun_path, "%s", clone->serial);
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) == 0)
        return fd_move(&fd);
    if (vmrun_is_running(&clone->vmrun, clone->vmx, err) == 0)
        return fail(err, ENOTSUP, "the VM was powered off or crashed, or its guest program died");
    return fail(err, EAGAIN, "the VM's serial port is not there yet");
}

/* An adapter that is only disconnected can be connected again, so there is one only with nat. */
static int vmware_nat(struct box *box, bool on, struct error *err)
{
    if (on == ((struct vmware_box *)box)->nat)
        return 0;
    return fail(err, ENOTSUP, "VMware cannot %s",
                on ? "give a running VM a network adapter; stop the sandbox first, as a "
                     "checkpoint does, or fork it with network nat"
                   : "take the network adapter from a running VM");
}

/* If it fails, the guest powers the VM off once it misses its keeper, and sweeps try again. */
static unsigned vmware_stop(struct box *box)
{
    struct vmware_box *self = (struct vmware_box *)box;
    power_off(&self->clone, POWER_GENTLY, &(struct error){ 0 });
    fd_drop(&self->lock_fd);
    return LIMIT_NONE;
}

static const struct backend_storage storage = {
    .freeze = clones_freeze,
    .rewind = clones_rewind,
    .compact = clones_compact,
    .settle = clones_settle,
    .sweep = clones_sweep,
    .check_disk = refuse_disk,
};

const struct backend backend_vmware = {
    .name = "vmware",
    .traits = { .nat_without_keeper = true },
    .storage = &storage,
    .carriage = CARRIAGE_NOISY,
    .variables = VMWARE_PASSWORD_VARIABLE " VMWARE_* DISPLAY XAUTHORITY",
    .probe = vmware_probe,
    .configure = vmware_configure,
    .images = vmware_images,
    .halt = power_halt_orphan,
    .screen = screen_connect,
    .reset = clones_reset,
    .start = vmware_start,
    .connect = vmware_connect,
    .nat = vmware_nat,
    .stop = vmware_stop,
    .release = vmware_release,
    .tidy = clones_tidy,
    .destroy = clones_destroy,
};
