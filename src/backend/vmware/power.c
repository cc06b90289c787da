#include "backend/vmware/power.h"

#include "backend/vmware/clones.h"
#include "backend/vmware/vmware.h"
#include "backend/vmware/vmx.h"
#include "base/file.h"
#include "base/program.h"
#include "base/random.h"
#include "guest/boxes/serial.h"

#define VMX_MAX (256 * KIB)
#define LOG_MAX (64 * KIB)
/* The VM decides how large its log is, and vmrun copies all of it. */
#define LOG_COPY_MS (10 * SECOND_MS)
#define RETRY_MS 500
/* Together under the minute that front ends wait for a stop. */
#define SHUTDOWN_MS (20 * SECOND_MS)
#define CUT_MS (20 * SECOND_MS)
/* In the clone's folder from before a start until the VM is known to be off. */
#define ON_FILE "may-be-on"

/* vmrun's status says nothing, and its words come on either stream, among lines of its log. */
static const struct {
    const char *words;
    int code;
} failures[] = {
    { "Guest program exited with non-zero exit code", ECHILD },
    { "Invalid user name or password", EACCES },
    { "The virtual machine is not powered on", ESRCH },
    { "Error: ", ENOTSUP },
};

void vmrun_quote(const struct vmrun *vmrun, const char *said, struct error *err)
{
    /* Before it is shortened, which could leave half of the password. */
    scoped_free char *masked = vmware_mask(said, vmrun->password);
    program_quote((struct bytes){ masked, strlen(masked) }, err);
}

static int explain(const struct vmrun *vmrun, const char *command, struct program_result *result,
                   struct error *err)
{
    scoped_free char *said =
        xformat("%s\n%s", buffer_text(&result->errors), buffer_text(&result->out));
    char *line = NULL;
    int code = ENOTSUP;
    for (size_t i = 0; i < COUNT_OF(failures) && !line; i++)
        if ((line = strstr(said, failures[i].words)))
            code = failures[i].code;
    if (line)
        line[strcspn(line, "\n")] = '\0';
    error_set(err, code, "vmrun %s failed", command);
    if (!line)
        error_append(err, " with status %d", result->status);
    vmrun_quote(vmrun, line ? line : said, err);
    return error_result(err);
}

static int call(const struct vmrun *vmrun, uint64_t timeout_ms, const char *const *words,
                struct program_result *result, struct error *err)
{
    scoped_strings argv = { 0 }, env = { 0 };
    const char *const first[] = {
        vmrun->program,  "-T", "ws", vmrun->user ? "-gu" : NULL, vmrun->user, "-gp",
        vmrun->password, NULL
    };
    for (const char *const *word = first; *word; word++)
        strings_add(&argv, *word);
    for (const char *const *word = words; *word; word++)
        strings_add(&argv, *word);
    strings_add(&env, VMWARE_PASSWORD_VARIABLE);
    strings_add(&env, "LC_ALL=C");
    if (program_try(&(struct program_call){ &argv, &env, .timeout_ms = timeout_ms }, result, err) <
        0)
        return fail_context(err, "vmrun %s", words[0]);
    return result->status ? explain(vmrun, words[0], result, err) : 0;
}

int vmrun_do(const struct vmrun *vmrun, uint64_t timeout_ms, const char *const *words,
             struct error *err)
{
    scoped_program_result result = { 0 };
    return call(vmrun, timeout_ms, words, &result, err);
}

bool vmrun_parse_list(const char *said, const char *heading, struct strings *items)
{
    scoped_strings lines = { 0 };
    uint64_t left = 0;
    bool found = false;
    strings_split(&lines, said, "\r\n");
    for (size_t i = 0; i < lines.count; i++) {
        if (left) {
            strings_add(items, lines.items[i]);
            left--;
        } else if (!found && text_starts(lines.items[i], heading)) {
            left = strtoull(lines.items[i] + strlen(heading), NULL, 10);
            found = true;
        }
    }
    return found && !left;
}

static int list(const struct vmrun *vmrun, const char *const *words, const char *heading,
                struct strings *items, struct error *err)
{
    scoped_program_result result = { 0 };
    if (call(vmrun, VMRUN_BRIEF_MS, words, &result, err) < 0)
        return error_result(err);
    if (vmrun_parse_list(buffer_text(&result.out), heading, items))
        return 0;
    error_set(err, ENOTSUP, "vmrun %s printed no whole list; check --vmware-vmrun", words[0]);
    vmrun_quote(vmrun, buffer_text(&result.out), err);
    return error_result(err);
}

/* The rest of a path can be spelt in more than one way. */
static const char *folder_and_file(const char *path)
{
    const char *last = strrchr(path, '/');
    const char *before = last ? memrchr(path, '/', (size_t)(last - path)) : NULL;
    return before ? before : path;
}

int vmrun_is_running(const struct vmrun *vmrun, const char *vmx, struct error *err)
{
    scoped_strings running = { 0 };
    if (list(vmrun, WORDS("list"), "Total running VMs:", &running, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < running.count; i++)
        if (text_equal(folder_and_file(running.items[i]), folder_and_file(vmx)))
            return 1;
    return 0;
}

int vmrun_snapshots(const struct vmrun *vmrun, const char *vmx, struct strings *names,
                    struct error *err)
{
    return list(vmrun, WORDS("listSnapshots", vmx), "Total snapshots:", names, err);
}

static char *file_of(const struct clone *clone, const char *name)
{
    return xformat("%s/%s", clone->folder, name);
}

/* Off */

static void note_off(const struct clone *clone)
{
    scoped_free char *note = file_of(clone, ON_FILE);
    screen_forget(clone);
    unlink(clone->serial);
    unlink(note);
}

/* The VM's system has a say in this, so only the list shows that it has happened. */
static bool shut_down(const struct clone *clone)
{
    struct error err;
    uint64_t end_ms = clock_now_ms() + SHUTDOWN_MS;
    int result = vmrun_do(&clone->vmrun, SHUTDOWN_MS, WORDS("stop", clone->vmx, "soft"), &err);
    if (result < 0 && result != -ESRCH && result != -ETIMEDOUT)
        clock_sleep_ms(3 * SERIAL_SYNC_MS); /* For the guest to write out what it can. */
    if (result < 0)
        return false;
    while ((result = vmrun_is_running(&clone->vmrun, clone->vmx, &err)) > 0 &&
           clock_now_ms() < end_ms)
        clock_sleep_ms(RETRY_MS);
    return result == 0;
}

int power_off(const struct clone *clone, enum power_manner manner, struct error *err)
{
    const struct vmrun *vmrun = &clone->vmrun;
    bool off = manner == POWER_GENTLY && shut_down(clone);
    if (!off && vmrun_do(vmrun, CUT_MS, WORDS("stop", clone->vmx, "hard"), err) < 0 &&
        vmrun_is_running(vmrun, clone->vmx, &(struct error){ 0 }) != 0)
        return fail_context(err, "cannot power off %.300s", clone->vmx);
    note_off(clone);
    return 0;
}

int power_ensure_off(const struct clone *clone, enum power_manner manner, struct error *err)
{
    int running = vmrun_is_running(&clone->vmrun, clone->vmx, err);
    if (running == 0)
        note_off(clone);
    return running > 0 ? power_off(clone, manner, err) : running;
}

int power_halt_orphan(const struct record *record, struct error *err)
{
    scoped_clone clone = { 0 };
    if (clone_find(&clone, record->box, err) < 0)
        return err->code == EBADMSG ? 0 : error_result(err);
    scoped_free char *note = file_of(&clone, ON_FILE);
    return access(note, F_OK) == 0 ? power_ensure_off(&clone, POWER_GENTLY, err) : 0;
}

/* On */

struct boot {
    const struct clone *clone;
    const struct record *record;
    struct vmrun login;
    uint64_t deadline_ms;
};

/* In whole seconds, for the sake of messages. */
static uint64_t time_left_ms(const struct boot *boot)
{
    uint64_t left_ms = boot->deadline_ms - MIN(boot->deadline_ms, clock_now_ms());
    return roundup(left_ms, SECOND_MS);
}

static int write_vmx(const struct clone *clone, const struct record *record, struct error *err)
{
    scoped_buffer old = { 0 }, new = { 0 };
    struct screen_access screen = { 0 };
    uint64_t bytes = record->limits.memory_bytes +
                     (uint64_t)json_integer_value(json_object_get(record->box, "system_memory"));
    scoped_fd folder_fd = folder_open(AT_FDCWD, clone->folder);
    if (folder_fd < 0 || file_read(AT_FDCWD, clone->vmx, VMX_MAX, &old) < 0)
        return fail(err, errno, "cannot read %.600s: %m; reset the sandbox", clone->vmx);
    if (record->screen && screen_choose(clone, &screen, err) < 0)
        return error_result(err);
    vmx_harden(buffer_text(&old),
               &(struct vmx_plan){ .memory_mib = roundup(bytes, 4 * MIB) / MIB,
                                   .cpus = howmany(record->limits.cpu_millis, 1000),
                                   .nat = record->network.mode == NETWORK_NAT,
                                   .serial_path = clone->serial,
                                   .vnc_port = screen.port,
                                   .vnc_password = screen.password },
               &new);
    if (file_replace(folder_fd, basename(clone->vmx), new.data, new.length, true) < 0 ||
        file_write(folder_fd, ON_FILE, "", 0, 0600) < 0)
        return fail(err, errno, "cannot write %.600s: %m", clone->vmx);
    return 0;
}

/* checkToolsState can say `installed` of Tools that work, so the copy itself is the test. */
static int copy_guest(const struct boot *boot, const char *target, struct error *err)
{
    scoped_free char *program = program_path("cubby-guest", err);
    if (!program)
        return error_result(err);
    for (;; clock_sleep_ms(RETRY_MS)) {
        int result =
            vmrun_do(&boot->login, MIN(MAX(time_left_ms(boot), 5 * SECOND_MS), VMRUN_BRIEF_MS),
                     WORDS("CopyFileFromHostToGuest", boot->clone->vmx, program, target), err);
        if (result == -EACCES)
            error_append(err, "; check --vmware-user and the password");
        if (result == 0 || result == -EACCES || result == -ESRCH)
            return result;
        if (time_left_ms(boot) <= SECOND_MS)
            return fail_context(err, "VMware Tools did not answer within --boot-timeout; the "
                                     "snapshot needs open-vm-tools");
    }
}

static void quote_guest_log(const struct boot *boot, const char *copy, struct error *err)
{
    scoped_free char *theirs = xformat("%s.log", copy), *ours = file_of(boot->clone, "guest.log");
    scoped_buffer log = { 0 };
    struct error ignored;
    if (vmrun_do(&boot->login, MIN(time_left_ms(boot), LOG_COPY_MS),
                 WORDS("CopyFileFromGuestToHost", boot->clone->vmx, theirs, ours), &ignored) == 0 &&
        file_read(AT_FDCWD, ours, LOG_MAX, &log) == 0)
        vmrun_quote(&boot->login, buffer_text(&log), err);
    unlink(ours);
}

/* A shell reads whatever Tools runs, so the script holds only numbers and names of our making. */
static int start_guest(const struct boot *boot, struct error *err)
{
    const struct record *record = boot->record;
    scoped_free char *copy = random_name("/tmp/cubby-guest-", 16);
    scoped_free char *script =
        xformat("copy=%s; exec >$copy.log 2>&1; root=; [ $(id -u) = 0 ] || root='sudo -n'; "
                "$root install -D -m 700 $copy " SERIAL_GUEST " || "
                "{ echo 'the account must be root, or have sudo with no password'; exit 1; }; "
                "$root " SERIAL_GUEST " serial %ju %ju %s && rm $copy $copy.log",
                copy, (uintmax_t)record->limits.memory_bytes, (uintmax_t)record->limits.pids,
                record->network.mode == NETWORK_NAT ? SERIAL_ONLINE : SERIAL_OFFLINE);
    if (copy_guest(boot, copy, err) < 0)
        return error_result(err);
    if (vmrun_do(&boot->login, time_left_ms(boot),
                 WORDS("runScriptInGuest", boot->clone->vmx, "/bin/sh", script), err) == 0)
        return 0;
    if (err->code == ECHILD)
        quote_guest_log(boot, copy, err);
    return fail_context(err, "cannot start the guest program in the VM");
}

int power_on(const struct clone *clone, const struct record *record, struct error *err)
{
    const char *user = json_member_text(record->box, "user");
    scoped_free char *password =
        vmware_password(json_member_text(record->box, "password_file"), err);
    const struct boot boot = { .clone = clone,
                               .record = record,
                               .login = { clone->vmrun.program, user, password },
                               .deadline_ms = clock_now_ms() + record->boot_timeout_ms };
    /* What a killed keeper left may have another network, and its .vmx cannot be changed. */
    if (!password || power_ensure_off(clone, POWER_GENTLY, err) < 0 ||
        write_vmx(clone, record, err) < 0)
        return error_result(err);
    if (vmrun_do(&clone->vmrun, time_left_ms(&boot), WORDS("start", clone->vmx, "nogui"), err) < 0)
        error_append(err, "; see that the base VM starts in Workstation, within --boot-timeout");
    else if (start_guest(&boot, err) == 0)
        return 0;
    power_off(clone, POWER_AT_ONCE, &(struct error){ 0 });
    return error_result(err);
}
