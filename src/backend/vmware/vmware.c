/* The vmware backend: each sandbox is a linked clone in VMware Workstation, driven through vmrun.
 * The guest is copied in and started through Tools, and speaks over the first serial port. */
#include "backend/vmware/vmware.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "backend/vmware/power.h"
#include "base/file.h"
#include "base/random.h"
#include "link/protocol.h"
#include "storage/image/skeleton.h"

#define CPUS_MAX 32
#define SNAPSHOTS_SUGGESTED 10

static char *access_path(const struct clone *clone)
{
    return xformat("%s/screen", clone->folder);
}

static struct sockaddr_in loopback(uint16_t port)
{
    return (struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
}

int screen_choose(const struct clone *clone, struct screen_access *out, struct error *err)
{
    static const char letters[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    scoped_fd fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (bind(fd, (struct sockaddr *)&address, size) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &size) < 0)
        return fail(err, errno, "cannot find a free port for the VM's screen: %m");
    unsigned char picks[sizeof out->password - 1];
    random_bytes(picks, sizeof picks);
    *out = (struct screen_access){ ntohs(address.sin_port) };
    for (size_t i = 0; i < sizeof picks; i++)
        out->password[i] = letters[picks[i] % (sizeof letters - 1)];
    scoped_free char *path = access_path(clone);
    scoped_free char *text = xformat("%u %s", out->port, out->password);
    if (file_write(AT_FDCWD, path, text, strlen(text), 0600) < 0)
        return fail(err, errno, "cannot write %.600s: %m", path);
    return 0;
}

void screen_forget(const struct clone *clone)
{
    scoped_free char *path = access_path(clone);
    unlink(path);
}

/* As in struct backend. */
static int screen_connect(const struct box_spec *spec, struct box_screen *out, struct error *err)
{
    scoped_clone clone = { 0 };
    scoped_buffer text = { 0 };
    char *rest;
    if (!spec->record->screen)
        return fail(err, ENOTSUP,
                    "this VM was made without --gui, so its screen is not served; make another, "
                    "or fork it");
    if (clone_find(&clone, spec->record->box, err) < 0)
        return error_result(err);
    scoped_free char *path = access_path(&clone);
    if (file_read(AT_FDCWD, path, KIB, &text) < 0)
        return fail(err, ENOTSUP, "the VM is not running, so it has no screen");
    struct sockaddr_in address = loopback((uint16_t)strtoul(buffer_text(&text), &rest, 10));
    if (strlen(rest) != sizeof out->password)
        return fail(err, EBADMSG, "%.600s is damaged; restart the sandbox", path);
    scoped_fd fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return fail(err, ENOTSUP, "VMware is not serving the VM's screen: %s; restart the sandbox",
                    strerror(errno));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    memcpy(out->password, rest + 1, sizeof out->password);
    out->fd = fd_move(&fd);
    return 0;
}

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
    .transport = TRANSPORT_NOISY,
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
