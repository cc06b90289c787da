#include "backend/native/meter.h"

#include <ctype.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/vfs.h>
#include <time.h>

#include "backend/disk_gauge.h"
#include "backend/native/devices.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "storage/layers/frozen.h"
#include "storage/layers/usage.h"

#define SCAN_BUDGET_MS 100 /* The supervisor does nothing else meanwhile. */
#define RECOUNT_MS (5 * SECOND_MS)
/* Between two looks at every process, unless the host's own figures call for one. With many
 * processes it is longer, so that looking takes only one part in LOOK_SHARE of a core. */
#define LOOK_EVERY_MS 100
#define LOOK_EVERY_MS_MAX (2 * SECOND_MS)
#define LOOK_SHARE 70
#define LOOK_AFTER_BYTES (32 * MIB) /* Of the host's disk, whoever took them. */
#define UNNAMED_EVERY_MS 400
#define MEMINFO_EVERY_MS 500
#define FROZEN_PER_COUNT 64

void workloads_init(struct workloads *workloads, int root_fd)
{
    scoped_strings names = { 0 };
    /* A mount point, so the sandbox cannot have put anything else under this name. */
    *workloads = (struct workloads){ .proc_fd = folder_open(root_fd, "proc") };
    folder_list(workloads->proc_fd, &names);
    for (size_t i = 0; i < names.count; i++)
        if (isdigit((unsigned char)*names.items[i]) && !text_equal(names.items[i], "1"))
            strings_add(&workloads->pids, names.items[i]);
}

void workloads_fini(struct workloads *workloads)
{
    fd_drop(&workloads->proc_fd);
    strings_fini(&workloads->pids);
}

/* A process whose first thread has exited shows no memory and no files. Its other threads do. */
static int open_live_thread(const struct workloads *workloads, const char *pid)
{
    scoped_fd process = folder_open(workloads->proc_fd, pid);
    scoped_buffer sizes = { 0 };
    if (file_read(process, "statm", KIB, &sizes) < 0 || !text_starts(buffer_text(&sizes), "0 "))
        return fd_move(&process);
    scoped_fd tasks = folder_open(process, "task");
    scoped_strings threads = { 0 };
    folder_list(tasks, &threads);
    return threads.count ? folder_open(tasks, threads.items[threads.count - 1]) : -1;
}

struct scan {
    struct file_tally disk, memory;
    uint64_t deadline_ms;
};

static void scan_descriptors(struct scan *scan, int thread_fd)
{
    scoped_fd fds = folder_open(thread_fd, "fd");
    scoped_strings names = { 0 };
    folder_list(fds, &names);
    for (size_t i = 0; i < names.count && clock_now_ms() < scan->deadline_ms; i++) {
        struct stat file;
        struct statfs fs;
        if (fstatat(fds, names.items[i], &file, 0) < 0 || !S_ISREG(file.st_mode) || file.st_nlink ||
            statfs(fd_path(fds, names.items[i]).text, &fs) < 0)
            continue;
        if (fs.f_type == OVERLAYFS_SUPER_MAGIC)
            file_tally_add(&scan->disk, &file);
        else if (fs.f_type == TMPFS_MAGIC)
            file_tally_add(&scan->memory, &file);
    }
}

struct unnamed_files workloads_unnamed_files(const struct workloads *workloads)
{
    const struct strings *pids = &workloads->pids;
    struct scan scan = { .deadline_ms = clock_now_ms() + SCAN_BUDGET_MS };
    struct unnamed_files found = { 0 };
    uint64_t most = 0;
    uint32_t first;
    random_bytes(&first, sizeof first);
    for (size_t i = 0; i < pids->count && clock_now_ms() < scan.deadline_ms; i++) {
        const char *pid = pids->items[(first + i) % pids->count];
        scoped_fd thread_fd = open_live_thread(workloads, pid);
        scan_descriptors(&scan, thread_fd);
        if (scan.memory.bytes - found.memory_bytes > most) {
            most = scan.memory.bytes - found.memory_bytes;
            found.holder = (pid_t)strtol(pid, NULL, 10);
        }
        found.memory_bytes = scan.memory.bytes;
    }
    found.disk_bytes = scan.disk.bytes;
    file_tally_fini(&scan.disk);
    file_tally_fini(&scan.memory);
    return found;
}

struct memory {
    uint64_t own, shared;
};

static struct memory memory_of(int thread_fd, bool exact)
{
    scoped_buffer file = { 0 };
    if (file_read(thread_fd, exact ? "smaps_rollup" : "status", MIB, &file) < 0)
        return exact ? memory_of(thread_fd, false) : (struct memory){ 0 };
    const char *text = buffer_text(&file);
    return (struct memory){
        .own = KIB * (text_number_after(text, exact ? "Pss_Anon:" : "RssAnon:", 0) +
                      text_number_after(text, exact ? "SwapPss:" : "VmSwap:", 0)),
        .shared = KIB * text_number_after(text, exact ? "Pss_Shmem:" : "RssShmem:", 0),
    };
}

void workloads_memory(const struct workloads *workloads, const struct unnamed_files *unnamed,
                      bool exact, struct box_usage *usage)
{
    struct memory total = { 0 };
    uint64_t most = unnamed->memory_bytes;
    usage->largest = unnamed->holder;
    for (size_t i = 0; i < workloads->pids.count; i++) {
        scoped_fd thread_fd = open_live_thread(workloads, workloads->pids.items[i]);
        struct memory held = memory_of(thread_fd, exact);
        total.own += held.own;
        total.shared += held.shared;
        if (held.own + held.shared > most) {
            most = held.own + held.shared;
            usage->largest = (pid_t)strtol(workloads->pids.items[i], NULL, 10);
        }
    }
    usage->largest_bytes = most;
    /* A file in memory is usually mapped as well, so the two are not added. */
    usage->memory_bytes = total.own + MAX(total.shared, unnamed->memory_bytes);
}

uint64_t host_memory_in_use(void)
{
    scoped_buffer file = { 0 };
    file_read(AT_FDCWD, "/proc/meminfo", MIB, &file);
    const char *text = buffer_text(&file);
    return KIB *
           (text_number_after(text, "AnonPages:", 0) + text_number_after(text, "Shmem:", 0) +
            text_number_after(text, "SwapTotal:", 0) - text_number_after(text, "SwapFree:", 0));
}

static uint64_t written_by(int proc_fd, const char *pid)
{
    scoped_free char *path = xformat("%s/io", pid);
    scoped_buffer file = { 0 };
    file_read(proc_fd, path, MIB, &file);
    return text_number_after(buffer_text(&file), "write_bytes:", 0);
}

/* A process's figure includes its dead children's, so with the guest's this is the box's total. */
uint64_t workloads_written_bytes(const struct workloads *workloads)
{
    uint64_t bytes = written_by(workloads->proc_fd, "1");
    for (size_t i = 0; i < workloads->pids.count; i++)
        bytes += written_by(workloads->proc_fd, workloads->pids.items[i]);
    return bytes;
}

struct meter {
    const struct box_spec *spec;
    int root_fd, upper_fd;
    bool watch_memory;
    int meminfo_fd;
    uint64_t meminfo_at_ms;
    struct unnamed_files unnamed; /* For the memory watch. */
    uint64_t unnamed_at_ms, unnamed_at_host_bytes;
    struct box_usage usage; /* As of the last look. */
    uint64_t look_at_ms;
    uint64_t host_memory_bytes, host_unused_bytes; /* The least and the most since then. */
    struct disk_gauge disk;
    struct disk_signs signs;
    uint64_t unnamed_bytes, admitted_bytes;
    struct helper counter;
    /* Frozen layers are counted once, by the first box that lies over them. */
    size_t holds;
    uint64_t frozen_bytes;
    struct strings unmeasured;
};

/* Files in memory take nothing from the state directory's disk. */
static struct disk_space read_space(const struct box_spec *spec)
{
    return spec->record->files_in_memory ? (struct disk_space){ 0 } : disk_space_of(spec->dir_fd);
}

struct meter *meter_new(const struct box_spec *spec, int root_fd, int meminfo_fd,
                        const struct box_report *report)
{
    struct meter *meter = xalloc(sizeof *meter);
    *meter = (struct meter){ .spec = spec,
                             .root_fd = root_fd,
                             .meminfo_fd = meminfo_fd,
                             .counter = HELPER_NONE,
                             .upper_fd = folder_open(spec->dir_fd, spec->record->upper),
                             .watch_memory = report->memory == ENFORCED_WATCH,
                             .signs.space = read_space(spec) };
    disk_gauge_init(&meter->disk, spec->record->limits.disk_bytes, RECOUNT_MS, &meter->signs);
    scoped_fd written = folder_open(meter->upper_fd, "root");
    scoped_strings names = { 0 };
    meter->disk.uncounted = folder_list(written, &names) < 0 || names.count ||
                            spec->record->project || spec->record->snapshot ||
                            spec->record->checkpoints.count;
    return meter;
}

void meter_free(struct meter *meter)
{
    if (!meter)
        return;
    helper_fini(&meter->counter);
    fd_drop(&meter->upper_fd);
    fd_drop(&meter->meminfo_fd);
    strings_fini(&meter->unmeasured);
    free(meter);
}

/* Deleting a checkpoint changes the holds of a running box. */
static void review_frozen(struct meter *meter)
{
    scoped_strings holds = { 0 };
    frozen_list_holds(meter->spec->dir_fd, &holds);
    if (holds.count == meter->holds && !meter->unmeasured.count)
        return;
    meter->holds = holds.count;
    strings_fini(&meter->unmeasured);
    meter->frozen_bytes = frozen_bytes(meter->spec->store, &holds, &meter->unmeasured);
}

static void begin_count(struct meter *meter, const struct workloads *workloads)
{
    struct error ignored; /* Then the next reading tries again. */
    struct helper_file folders[1 + FROZEN_PER_COUNT] = { { meter->upper_fd, HELPER_READ } };
    struct helper_plan plan = { "count", NULL, &meter->spec->record->ids, folders, 1 };
    review_frozen(meter);
    for (size_t i = 0; i < MIN(meter->unmeasured.count, FROZEN_PER_COUNT); i++) {
        scoped_free char *path = frozen_path(meter->unmeasured.items[i], NULL);
        int fd = folder_open(meter->spec->store->fd, path);
        if (fd < 0)
            break;
        folders[plan.file_count++] = (struct helper_file){ fd, HELPER_READ };
    }
    meter->unnamed_bytes = workloads_unnamed_files(workloads).disk_bytes;
    if (helper_start(&plan, &meter->counter, &ignored) == 0)
        disk_gauge_begin_count(&meter->disk, &meter->signs);
    for (size_t i = 1; i < plan.file_count; i++)
        close(folders[i].fd);
}

static void end_count(struct meter *meter)
{
    struct error ignored;
    struct message reply = { 0 };
    struct bytes field;
    uint64_t bytes = 0;
    size_t numbers = 0;
    bool complete = helper_receive(&meter->counter, &reply, &ignored) == 0;
    for (size_t cursor = 0; complete && numbers <= meter->unmeasured.count &&
                            message_next(&reply, FIELD_SIZE, &cursor, &field);
         numbers++) {
        bytes += field_number(field);
        if (numbers)
            frozen_set_bytes(meter->spec->store, meter->unmeasured.items[numbers - 1],
                             field_number(field));
    }
    helper_fini(&meter->counter);
    bytes += meter->unnamed_bytes + meter->frozen_bytes;
    disk_gauge_end_count(&meter->disk, &meter->signs, bytes, complete);
    meter->disk.uncounted = !complete || numbers > FROZEN_PER_COUNT;
}

static void read_memory(struct meter *meter, const struct workloads *workloads, uint64_t host_bytes)
{
    struct box_usage *usage = &meter->usage;
    uint64_t limit = meter->spec->record->limits.memory_bytes;
    workloads_memory(workloads, &meter->unnamed, false, usage);
    meter->unnamed_at_host_bytes = MIN(meter->unnamed_at_host_bytes, host_bytes);
    if (usage->memory_bytes + host_bytes - meter->unnamed_at_host_bytes > limit ||
        clock_now_ms() - meter->unnamed_at_ms >= UNNAMED_EVERY_MS) {
        uint64_t before = meter->unnamed.memory_bytes;
        meter->unnamed = workloads_unnamed_files(workloads);
        meter->unnamed_at_ms = clock_now_ms();
        meter->unnamed_at_host_bytes = host_bytes;
        if (meter->unnamed.memory_bytes != before)
            workloads_memory(workloads, &meter->unnamed, false, usage);
    }
    /* The quick figure can be too high, so confirm it before anything is killed. */
    if (usage->memory_bytes > limit)
        workloads_memory(workloads, &meter->unnamed, true, usage);
}

static void show_memory(struct meter *meter, const struct workloads *workloads)
{
    struct box_usage usage = meter->usage;
    if (usage.busy && clock_now_ms() - meter->meminfo_at_ms < MEMINFO_EVERY_MS)
        return;
    meter->meminfo_at_ms = clock_now_ms();
    if (!meter->watch_memory)
        workloads_memory(workloads, &meter->unnamed, false, &usage);
    devices_write_meminfo(meter->meminfo_fd, meter->spec->record->limits.memory_bytes,
                          usage.memory_bytes);
}

static void look(struct meter *meter, uint64_t wanted_bytes, uint64_t host_bytes)
{
    scoped(workloads_fini) struct workloads workloads;
    workloads_init(&workloads, meter->root_fd);
    meter->usage.busy = workloads.pids.count > 0;
    meter->host_memory_bytes = host_bytes;
    meter->host_unused_bytes = meter->signs.space.unused_bytes;
    if (meter->watch_memory)
        read_memory(meter, &workloads, host_bytes);
    if (meter->usage.memory_bytes > meter->spec->record->limits.memory_bytes && !wanted_bytes)
        return; /* That cannot wait. */
    show_memory(meter, &workloads);
    meter->signs.written_bytes = workloads_written_bytes(&workloads) + meter->admitted_bytes;
    if (meter->disk.counting && fd_wait(meter->counter.wire.fd, POLLIN, 0) > 0)
        end_count(meter);
    else if (disk_gauge_is_due(&meter->disk, &meter->signs, wanted_bytes))
        begin_count(meter, &workloads);
}

static bool must_look(struct meter *meter, uint64_t wanted_bytes, uint64_t host_bytes)
{
    uint64_t taken_bytes = meter->host_unused_bytes - meter->signs.space.unused_bytes;
    return !meter->usage.busy || clock_now_ms() >= meter->look_at_ms ||
           taken_bytes > MIN(LOOK_AFTER_BYTES, meter->disk.limit_bytes / 4) ||
           meter->usage.memory_bytes + host_bytes - meter->host_memory_bytes >
               meter->spec->record->limits.memory_bytes ||
           disk_gauge_is_due(&meter->disk, &meter->signs, wanted_bytes) ||
           (meter->disk.counting &&
            (meter->disk.pressing || fd_wait(meter->counter.wire.fd, POLLIN, 0) > 0));
}

/* Not the time that has passed, or a busy host would put the next look off. */
static uint64_t own_cpu_ms(void)
{
    return (uint64_t)clock() * SECOND_MS / CLOCKS_PER_SEC;
}

void meter_expire(struct meter *meter)
{
    meter->look_at_ms = 0;
}

void meter_read(struct meter *meter, uint64_t admitted_bytes, uint64_t wanted_bytes,
                struct box_usage *usage)
{
    /* The box can hardly have grown by more than the host's memory in use has. */
    uint64_t host_bytes = meter->watch_memory ? host_memory_in_use() : 0;
    meter->host_memory_bytes = MIN(meter->host_memory_bytes, host_bytes);
    meter->admitted_bytes = admitted_bytes;
    meter->signs.space = read_space(meter->spec);
    meter->host_unused_bytes = MAX(meter->host_unused_bytes, meter->signs.space.unused_bytes);
    if (must_look(meter, wanted_bytes, host_bytes)) {
        uint64_t began_ms = own_cpu_ms();
        look(meter, wanted_bytes, host_bytes);
        meter->look_at_ms =
            clock_now_ms() +
            MIN(MAX(LOOK_SHARE * (own_cpu_ms() - began_ms), LOOK_EVERY_MS), LOOK_EVERY_MS_MAX);
    }
    *usage = meter->usage;
    usage->memory_bytes_at_most = usage->memory_bytes + host_bytes - meter->host_memory_bytes;
    disk_gauge_read(&meter->disk, &meter->signs, usage);
}
