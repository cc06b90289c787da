/* Emulation takes seconds to boot a kernel. So that is done once for each kind of machine, with a
 * blank disk, and the result is saved when init is waiting for its plan. Every start then resumes a
 * copy. No sandbox has run in what is saved, and the plan brings the time and fresh randomness. */
#include "backend/qemu/machine.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "backend/qemu/cache.h"
#include "backend/qemu/disks.h"
#include "backend/qemu/hardware.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "base/random.h"
#include "base/strings.h"

#define LINE_MAX_BYTES 300
#define FOUND_MAX_BYTES 160
#define LOG_FILE CACHE_FOLDER "/boot.log"
#define LOG_QUOTED_BYTES 450
#define PANIC "Kernel panic - not syncing: "
#define ENDING_MS 2000

/* Only ASCII, so that any cut leaves valid text. */
static void split_lines(const char *log, size_t size, struct strings *lines)
{
    scoped_free char *text = xalloc(size + 1);
    for (size_t i = 0; i < size; i++) {
        bool plain = (log[i] >= ' ' && log[i] <= '~') || log[i] == '\n' || log[i] == '\r';
        text[i] = (char)(plain ? log[i] : log[i] == '\t' ? ' ' : '?');
    }
    strings_split(lines, text, "\r\n");
    for (size_t i = 0; i < lines->count; i++)
        lines->items[i][strnlen(lines->items[i], LINE_MAX_BYTES)] = '\0';
}

char *console_tail(const char *log, size_t size, size_t max_bytes)
{
    scoped_strings lines = { 0 };
    split_lines(log, size, &lines);
    size_t first = lines.count, length = 0;
    while (first > 0 && (length += strlen(lines.items[first - 1]) + 1) <= max_bytes)
        first--;
    if (first == lines.count)
        return xstrdup("");
    return strings_join(&(struct strings){ lines.items + first, lines.count - first }, "\n");
}

char *console_find(const char *log, size_t size, const char *marker)
{
    scoped_strings lines = { 0 };
    split_lines(log, size, &lines);
    for (size_t i = lines.count; i-- > 0;) {
        const char *found = strstr(lines.items[i], marker);
        if (found)
            return xformat("%.*s", FOUND_MAX_BYTES, found + strlen(marker));
    }
    return NULL;
}

#define WITH_EVENTS "{\"capabilities\":[{\"capability\":\"events\",\"state\":true}]}"

struct boot {
    const struct box_spec *spec;
    struct hardware hardware;
    uint64_t deadline_ms;
    struct machine *machine;
};

void machine_fini(struct machine *machine)
{
    qemu_fini(&machine->qemu);
    fd_drop(&machine->orders_fd);
    fd_drop(&machine->link_fd);
}

/* Any other byte is an answer that came too late, or noise. */
static int await_word(const struct machine *machine, enum machine_word word, uint64_t deadline_ms,
                      struct error *err)
{
    for (uint64_t now_ms; (now_ms = clock_now_ms()) < deadline_ms;) {
        char heard;
        if (fd_wait(machine->orders_fd, POLLIN, (int)(deadline_ms - now_ms)) <= 0)
            continue;
        if (read(machine->orders_fd, &heard, 1) != 1)
            return fail(err, ECONNRESET, "QEMU ended");
        if (heard == (char)word)
            return 0;
    }
    return fail(err, ETIMEDOUT, "the machine did not answer in time");
}

static int tell(const struct machine *machine, const void *data, size_t size, struct error *err)
{
    if (send(machine->orders_fd, data, size, MSG_NOSIGNAL | MSG_DONTWAIT) != (ssize_t)size)
        return fail(err, ECONNRESET, "QEMU ended");
    return 0;
}

int machine_order(struct machine *machine, enum machine_word order, uint64_t patience_ms,
                  struct error *err)
{
    if (tell(machine, &(char){ (char)order }, 1, err) < 0)
        return error_result(err);
    return await_word(machine, order, clock_now_ms() + patience_ms, err);
}

static int launch(const struct boot *boot, struct jail *jail, struct error *err)
{
    struct machine *machine = boot->machine;
    scoped_fd orders = -1, link = -1;
    if (fd_socket_pair(SOCK_STREAM, &machine->orders_fd, &orders) < 0 ||
        fd_socket_pair(SOCK_STREAM, &machine->link_fd, &link) < 0)
        return fail(err, errno, "cannot make a socket pair: %m");
    jail_add_option(jail, "-chardev", "socket,id=orders,fd=%d", jail_pass(jail, orders));
    jail_add_option(jail, "-chardev", "socket,id=link,fd=%d", jail_pass(jail, link));
    return launch_qemu(jail, &machine->qemu, boot->deadline_ms, err);
}

static int prepare(const struct boot *boot, struct jail *jail, struct error *err)
{
    if (launch_prepare(jail, boot->spec, err) < 0)
        return error_result(err);
    hardware_describe(&boot->hardware, jail);
    return 0;
}

/* Moves the whole of the one into the other. One of them is the pipe. */
static int pour(int from, int to, int pipe_fd, uint64_t deadline_ms, struct error *err)
{
    for (ssize_t moved = -1; moved;) {
        int ready = fd_await(pipe_fd, pipe_fd == from ? POLLIN : POLLOUT, deadline_ms, -1, err);
        if (ready <= 0)
            return ready ? ready : fail(err, ETIMEDOUT, "QEMU took too long over a saved machine");
        moved = splice(from, NULL, to, NULL, MIB, SPLICE_F_NONBLOCK);
        if (moved < 0 && errno != EAGAIN && errno != EINTR)
            return fail(err, errno, "cannot pass on a saved machine: %m");
    }
    return 0;
}

/* Through a pipe, since QEMU 11 takes no file's descriptor and QEMU 7 no file's name. */
static int migrate(struct monitor *monitor, bool saves, int fd, struct error *err)
{
    scoped_fd ours = -1, theirs = -1;
    if (fd_pipe(saves ? &ours : &theirs, saves ? &theirs : &ours) < 0)
        return fail(err, errno, "cannot make a pipe: %m");
    fcntl(ours, F_SETPIPE_SZ, (int)MIB);
    if (monitor_call(monitor, "migrate-set-capabilities", WITH_EVENTS, err) < 0 ||
        monitor_give(monitor, "saved", theirs, err) < 0 ||
        monitor_call(monitor, saves ? "migrate" : "migrate-incoming", "{\"uri\":\"fd:saved\"}",
                     err) < 0)
        return error_result(err);
    fd_drop(&theirs);
    /* QEMU may close its end without reading the description that follows the state. */
    if (pour(saves ? ours : fd, saves ? fd : ours, ours, monitor->deadline_ms, err) < 0 &&
        err->code != EPIPE)
        return error_result(err);
    fd_drop(&ours);
    return monitor_await(monitor, "MIGRATION", "completed", err);
}

static int fill_booted(void *user, int fd, const char *path, struct error *err)
{
    (void)path;
    const struct boot *boot = user;
    struct machine *machine = boot->machine;
    struct monitor *monitor = &machine->qemu.monitor;
    scoped_jail jail = { 0 };
    if (prepare(boot, &jail, err) < 0)
        return error_result(err);
    disks_attach_blank(&jail);
    if (launch(boot, &jail, err) < 0 ||
        await_word(machine, MACHINE_BOOTED, boot->deadline_ms, err) < 0 ||
        monitor_call(monitor, "migrate-set-parameters", "{\"max-bandwidth\":10000000000}", err) <
            0 ||
        migrate(monitor, true, fd, err) < 0)
        return error_result(err);
    machine_fini(machine);
    return 0;
}

static char *name_booted(const struct boot *boot, const struct jail *jail)
{
    scoped_buffer recipe = { 0 };
    scoped_free char *arguments = strings_join(&jail->argv, " ");
    cache_stamp(&recipe, jail->argv.items[0]);
    buffer_printf(&recipe, "%s %s ", boot->hardware.initrd, arguments);
    /* The kernel has measured the host's clock, which a reboot may change. */
    file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", KIB, &recipe);
    return cache_path(CACHE_BOOTED, buffer_text(&recipe));
}

static int resume(struct boot *boot, struct jail *jail, const char *path, struct error *err)
{
    const struct store *store = boot->spec->store;
    if (cache_provide(store, path, fill_booted, boot, -1, err) < 0)
        return error_result(err);
    scoped_fd saved = openat(store->fd, path, O_RDONLY | O_CLOEXEC);
    if (saved < 0)
        return fail(err, errno, "cannot open %.600s/%s: %m", store->path, path);
    jail_add(jail, "-incoming", "defer", NULL);
    if (launch(boot, jail, err) < 0)
        return error_result(err);
    if (migrate(&boot->machine->qemu.monitor, false, saved, err) == 0)
        return 0;
    unlinkat(store->fd, path, 0);
    error_append(err, " as it read a saved machine, which has been deleted; try again");
    return error_result(err);
}

static int send_plan(const struct boot *boot, struct error *err)
{
    const struct record *record = boot->spec->record;
    struct machine_plan plan = { .wall_ms = clock_wall_ms(),
                                 .memory_bytes = record->limits.memory_bytes,
                                 .disk_bytes = record->limits.disk_bytes,
                                 .pids = record->limits.pids,
                                 .withheld_blocks = disks_withheld_blocks(boot->spec) };
    random_bytes(plan.seed, sizeof plan.seed);
    return tell(boot->machine, &plan, sizeof plan, err);
}

static int run(struct boot *boot, struct error *err)
{
    scoped_jail jail = { 0 };
    if (hardware_choose(&boot->hardware, boot->spec, err) < 0 || prepare(boot, &jail, err) < 0)
        return error_result(err);
    bool resumes =
        !boot->hardware.kvm && json_is_true(json_object_get(boot->spec->record->box, "resume"));
    scoped_free char *booted = resumes ? name_booted(boot, &jail) : NULL;
    if (disks_attach(&jail, boot->spec, err) < 0)
        return error_result(err);
    if (booted ? resume(boot, &jail, booted, err) < 0
               : launch(boot, &jail, err) < 0 ||
                     await_word(boot->machine, MACHINE_BOOTED, boot->deadline_ms, err) < 0)
        return error_result(err);
    if (send_plan(boot, err) < 0)
        return error_result(err);
    return await_word(boot->machine, MACHINE_STARTED, boot->deadline_ms, err);
}

static void quote_log(struct machine *machine, const struct store *store, struct error *err)
{
    scoped_buffer log = { 0 };
    if (err->code == ETIMEDOUT)
        error_set(err, ETIMEDOUT, "the machine was not ready within --boot-timeout");
    else if (err->code == ECONNRESET)
        machine_explain(machine, err);
    capture_read(machine->qemu.process.log_fd, &log);
    scoped_free char *whole = console_tail(log.data, log.length, JAILED_LOG_MAX);
    scoped_free char *tail = console_tail(log.data, log.length, LOG_QUOTED_BYTES);
    if (*tail && file_write(store->fd, LOG_FILE, whole, strlen(whole), 0600) == 0)
        error_append(err, ". The boot log is in %.200s/" LOG_FILE ", and ends:\n%s", store->path,
                     tail);
    else if (*tail)
        error_append(err, ". The boot log ends:\n%s", tail);
}

int machine_start(struct machine *machine, const struct box_spec *spec, struct error *err)
{
    struct boot boot = { spec, .deadline_ms = clock_now_ms() + spec->record->boot_timeout_ms,
                         .machine = machine };
    int result = run(&boot, err);
    hardware_fini(&boot.hardware);
    if (result < 0 && machine->qemu.process.log_fd >= 0)
        quote_log(machine, spec->store, err);
    return result;
}

static char *find_in_log(const struct machine *machine, const char *marker)
{
    scoped_buffer log = { 0 };
    capture_read(machine->qemu.process.log_fd, &log);
    return console_find(log.data, log.length, marker);
}

void machine_explain(struct machine *machine, struct error *err)
{
    struct jailed *process = &machine->qemu.process;
    if (process->ended_fd < 0 || fd_wait(process->ended_fd, POLLIN, ENDING_MS) <= 0)
        return;
    jailed_end(process);
    scoped_free char *panic = find_in_log(machine, PANIC);
    scoped_free char *last_words = find_in_log(machine, MACHINE_LAST_WORDS);
    if (WIFSIGNALED(process->status))
        error_append(err, ": QEMU was killed by SIG%s", sigabbrev_np(WTERMSIG(process->status)));
    else if (panic)
        error_append(err, ": the machine's kernel panicked (%s)", panic);
    else if (last_words)
        error_append(err, ": %s", last_words);
    else if (process->status)
        error_append(err, ": QEMU failed with status %d", WEXITSTATUS(process->status));
    else
        error_append(err, ": the machine was reset or shut down");
}

bool machine_ran_out_of_memory(const struct machine *machine)
{
    scoped_free char *found = find_in_log(machine, MACHINE_LAST_WORDS MACHINE_OUT_OF_MEMORY);
    return found != NULL;
}
