#include "backend/qemu/hardware.h"

#include <sched.h>

#include "backend/qemu/cache.h"
#include "backend/qemu/disks.h"
#include "backend/qemu/kernel.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "link/machine.h"

#define PATIENCE_MS (20 * SECOND_MS)
#define KERNEL_MAX (256 * MIB)
#define CPUS_MAX 128
/* With no limit. Under emulation, each one more slows the boot. */
#define EMULATED_CPUS_MAX 8
/* The kernel's own memory, and then a thirty-second for the tables that describe the rest. */
#define KERNEL_MEMORY (128 * MIB)

static int plug(struct card *card, struct machine *machine, struct error *err)
{
    unsigned serial = ++card->serial;
    scoped_free char *network = xformat("{\"type\":\"user\",\"id\":\"net%u\",\"ipv4\":true,"
                                        "\"ipv6\":false,\"net\":\"" MACHINE_NETWORK "\"}",
                                        serial);
    scoped_free char *device = xformat(
        "{\"driver\":\"virtio-net-pci\",\"id\":\"card%u\",\"netdev\":\"net%u\",\"romfile\":\"\"}",
        serial, serial);
    if (monitor_call(&machine->qemu.monitor, "netdev_add", network, err) < 0 ||
        monitor_call(&machine->qemu.monitor, "device_add", device, err) < 0 ||
        machine_order(machine, MACHINE_CARD_ADDED, PATIENCE_MS, err) < 0)
        return fail_context(err, "cannot give the machine a network card");
    return 0;
}

static void unplug(struct card *card, struct machine *machine)
{
    struct error ignored;
    struct monitor *monitor = &machine->qemu.monitor;
    scoped_free char *device = xformat("{\"id\":\"card%u\"}", card->serial);
    scoped_free char *network = xformat("{\"id\":\"net%u\"}", card->serial);
    nat_switch(&card->nat, 0, false, &ignored);
    monitor->deadline_ms = clock_now_ms() + PATIENCE_MS;
    if (monitor_call(monitor, "device_del", device, &ignored) == 0)
        monitor_await(monitor, "DEVICE_DELETED", NULL, &ignored);
    monitor_call(monitor, "netdev_del", network, &ignored);
}

int card_switch(struct card *card, struct machine *machine, bool on, struct error *err)
{
    if (on == (card->nat != NULL))
        return 0;
    if (on && nat_switch(&card->nat, machine->qemu.process.pid, true, err) < 0)
        return error_result(err);
    machine->qemu.monitor.deadline_ms = clock_now_ms() + PATIENCE_MS;
    int result = on ? plug(card, machine, err) : 0;
    if (!on || result < 0)
        unplug(card, machine);
    return result;
}

/* A panic ends QEMU. A busy host must not fail the kernel's test of its timer. */
#define COMMAND_LINE                                                                               \
    "console=ttyS0 loglevel=4 panic=-1 oops=panic no_timer_check cryptomgr.notests "               \
    "rcupdate.rcu_expedited=1 net.ifnames=0 i8042.noaux i8042.nokbd"
/* These guard the machine's programs from each other, and are slow to emulate. With random
 * addresses, QEMU translates the C library anew for every process, which then takes three times as
 * long. */
#define WHEN_EMULATED " mitigations=off init_on_alloc=0 norandmaps"
/* Emulated, five-level paging and the "fast" string instructions are slower than doing without. */
#define EMULATED_CPU "max,la57=off,erms=off,fsrm=off"

struct boot_files {
    struct kernel kernel;
    char *guest;
};

static void boot_files_fini(struct boot_files *files)
{
    kernel_fini(&files->kernel);
    free(files->guest);
}

void hardware_fini(struct hardware *hardware)
{
    free(take(hardware->kernel));
    free(take(hardware->initrd));
}

static int write_buffer(int fd, const struct buffer *contents, struct error *err)
{
    if (fd_write_all(fd, contents->data, contents->length) < 0)
        return fail(err, errno, "cannot write in the state directory: %m");
    return 0;
}

static int fill_kernel(void *user, int fd, const char *path, struct error *err)
{
    (void)path;
    const struct boot_files *files = user;
    scoped_buffer kernel = { 0 };
    if (file_read(AT_FDCWD, files->kernel.path, KERNEL_MAX, &kernel) < 0)
        return fail(err, errno, "cannot read the kernel %.600s: %m", files->kernel.path);
    return write_buffer(fd, &kernel, err);
}

static int fill_initrd(void *user, int fd, const char *path, struct error *err)
{
    (void)path;
    const struct boot_files *files = user;
    scoped_buffer archive = { 0 };
    if (initramfs_build(&files->kernel, files->guest, &archive, err) < 0)
        return error_result(err);
    return write_buffer(fd, &archive, err);
}

static int provide_boot_files(struct hardware *hardware, const struct box_spec *spec,
                              struct error *err)
{
    const json_t *box = spec->record->box;
    scoped(boot_files_fini) struct boot_files files = { 0 };
    scoped_buffer recipe = { 0 };
    if (!(files.guest = program_path("cubby-guest", err)) ||
        kernel_find(&files.kernel, json_member_text(box, "kernel"),
                    json_member_text(box, "modules"), err) < 0)
        return error_result(err);
    cache_stamp(&recipe, files.kernel.path);
    hardware->kernel = cache_path("kernel-", buffer_text(&recipe));
    cache_stamp(&recipe, files.guest);
    cache_stamp(&recipe, files.kernel.modules ? files.kernel.modules : "");
    hardware->initrd = cache_path("initrd-", buffer_text(&recipe));
    if (cache_provide(spec->store, hardware->kernel, fill_kernel, &files, -1, err) < 0)
        return error_result(err);
    return cache_provide(spec->store, hardware->initrd, fill_initrd, &files, -1, err);
}

int hardware_choose_accel(enum qemu_accel accel, bool *kvm, struct error *err)
{
    *kvm = accel != QEMU_ACCEL_TCG && jail_check_kvm(err) == 0;
    return accel == QEMU_ACCEL_KVM && !*kvm ? fail_context(err, "--qemu-accel is kvm") : 0;
}

int hardware_check_limits(const struct limits *limits, struct error *err)
{
    if (limits->cpu_millis % 1000)
        return fail(err, ENOTSUP,
                    "a virtual machine cannot have %g CPUs; ask for a whole number of CPUs",
                    (double)limits->cpu_millis / 1000);
    return 0;
}

static unsigned count_cpus(const struct limits *limits, bool kvm)
{
    cpu_set_t allowed;
    uint64_t ours = sched_getaffinity(0, sizeof allowed, &allowed) < 0
                        ? CPUS_MAX
                        : (uint64_t)CPU_COUNT(&allowed);
    uint64_t asked = limits->cpu_millis ? limits->cpu_millis / 1000
                     : kvm              ? CPUS_MAX
                                        : EMULATED_CPUS_MAX;
    return (unsigned)MIN(MIN(ours, asked), CPUS_MAX);
}

int hardware_choose(struct hardware *hardware, const struct box_spec *spec, struct error *err)
{
    const struct limits *limits = &spec->record->limits;
    json_int_t accel = json_integer_value(json_object_get(spec->record->box, "accel"));
    if (hardware_check_limits(limits, err) < 0 ||
        hardware_choose_accel((enum qemu_accel)accel, &hardware->kvm, err) < 0)
        return error_result(err);
    hardware->cpus = count_cpus(limits, hardware->kvm);
    hardware->memory_mib = (limits->memory_bytes / 32 * 33 + KERNEL_MEMORY) / MIB;
    return provide_boot_files(hardware, spec, err);
}

void hardware_describe(const struct hardware *hardware, struct jail *jail)
{
    bool kvm = jail->kvm = hardware->kvm;
    jail_show(jail, hardware->kernel, "/boot/kernel", false);
    jail_show(jail, hardware->initrd, "/boot/initrd", false);
    /* Not microvm, which cannot be given a network card once it is running. */
    jail_add(jail, "-machine", "pc,usb=off,vmport=off,smm=off,graphics=off", "-no-reboot", "-accel",
             kvm ? "kvm" : "tcg,tb-size=256", "-cpu", kvm ? "host" : EMULATED_CPU, "-kernel",
             "/boot/kernel", "-initrd", "/boot/initrd", NULL);
    jail_add_option(jail, "-append", COMMAND_LINE "%s -- machine", kvm ? "" : WHEN_EMULATED);
    jail_add_option(jail, "-m", "%ju", (uintmax_t)hardware->memory_mib);
    jail_add_option(jail, "-smp", "%u", hardware->cpus);
    jail_add(jail, "-chardev", "stdio,id=console,signal=off", "-serial", "chardev:console",
             "-device",
             "virtio-blk-pci,drive=" DISK_NODE ",num-queues=1,werror=report,rerror=report",
             "-device", "virtio-serial-pci,max_ports=3", NULL);
    jail_add_option(jail, "-device", "virtserialport,chardev=orders,nr=%d", MACHINE_PORT_ORDERS);
    jail_add_option(jail, "-device", "virtserialport,chardev=link,nr=%d", MACHINE_PORT_LINK);
}
