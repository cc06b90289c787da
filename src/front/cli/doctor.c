/* `cubby doctor`: starts a real sandbox and tries its boundary on canaries that it plants itself.
 * A probe names the programs that it runs, since a missing one would look like a refusal. */
#include "front/cli/command.h"

#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "base/random.h"
#include "base/tree.h"
#include "confine/landlock.h"
#include "sandbox/jobs.h"
#include "storage/image/image.h"

#define CANARY_VARIABLE "DOCTOR_CANARY"
#define LACKS_PROGRAM 127

enum standing { IN_FORCE, UNTRIED, BEST_EFFORT, MISSING, NOT_OFFERED, NOTE };

struct doctor {
    const struct backend *backend;
    struct sandbox sandbox;
    char *folder; /* With a canary in shown/, which is granted, and one in private/. */
    int file_fd, listener_fd;
    struct strings env; /* Tells the probes where the canaries are. */
    json_t *checks;
    bool failed;
};

struct probe {
    const char *name, *programs, *script;
    /* Only for a backend that shows host folders, and so builds its own root. */
    bool own_namespaces;
};

static const struct probe probes[] = {
    { "host files are hidden", "", "test -n \"$D\" && ! test -e \"$D/private/canary\"" },
    { "only granted files are shown", "", "test -r \"$D/shown/canary\" && ! test -e /etc/shadow",
      true },
    { "granted files are read-only", "",
      "echo x > /workspace/x && ! (echo x > \"$D/shown/canary\") && ! (echo x > /usr/.probe)",
      true },
    { "host processes are hidden", "grep",
      "test -d /proc/$$ && ! grep -qsa 'docto[r]' /proc/[0-9]*/cmdline" },
    { "host variables are hidden", "", "test -n \"$D\" && test -z \"$" CANARY_VARIABLE "\"" },
    { "inherited descriptors are closed", "ls grep",
      "ls -l /proc/$$/fd > /tmp/fds && grep -q null /tmp/fds && ! grep -q canary /tmp/fds" },
    { "the host's network is out of reach", "",
      "if test -n \"$BASH\"; then e=$( (: > /dev/tcp/127.0.0.1/$PORT) 2>&1 ); "
      "else need timeout wget; e=$(timeout 9 wget -Y off -O - http://127.0.0.1:$PORT 2>&1); fi; "
      "case $e in *refused*) ;; *) false ;; esac" },
    { "no route out", "grep sed",
      "grep -q lo: /proc/net/dev && test \"$(sed 1d /proc/net/route | grep -vc ^lo)\" = 0" },
    { "few capabilities", "sed",
      "c=0x$(sed -n 's/^CapEff:.//p' /proc/self/status) && test $((c & ~0x4fb)) = 0" },
    { "not the host's root", "",
      "read -r in out n < /proc/self/uid_map && test \"$n\" = 1 && "
      "! test -w /proc/sys/kernel/core_pattern",
      true },
    { "no new privileges", "grep", "grep -q '^NoNewPrivs:.1' /proc/self/status" },
    { "system calls are filtered", "grep unshare",
      "grep -q '^Seccomp:.2' /proc/self/status && ! unshare --user true", true },
    { "the guest is out of reach", "sleep cat", "kill -KILL 1; sleep 0.05; ! cat /proc/1/environ" },
};

static void doctor_fini(struct doctor *doctor)
{
    struct error ignored;
    if (doctor->folder)
        tree_remove(AT_FDCWD, doctor->folder, &ignored);
    free(doctor->folder);
    sandbox_fini(&doctor->sandbox);
    fd_drop(&doctor->file_fd);
    fd_drop(&doctor->listener_fd);
    strings_fini(&doctor->env);
    json_decref(doctor->checks);
}

static void record(struct doctor *doctor, const char *name, enum standing verdict,
                   const char *detail)
{
    static const char *const words[] = { "in force", "set, not tried", "best effort",
                                         "missing",  "not offered",    "note" };
    doctor->failed |= verdict == MISSING;
    json_array_append_new(doctor->checks, json_pack("{s:s, s:s, s:o}", "protection", name, "state",
                                                    words[verdict], "detail", json_text(detail)));
}

static int plant_file(const char *folder, const char *name)
{
    scoped_free char *path = xformat("%s/%s", folder, name);
    scoped_fd dir_fd = folder_make(AT_FDCWD, path, 0755);
    /* Not close-on-exec, on purpose. */
    return dir_fd < 0 ? -1 : openat(dir_fd, "canary", O_RDWR | O_CREAT, 0644);
}

static int plant_canaries(struct doctor *doctor, struct error *err)
{
    struct sockaddr_in address = { .sin_family = AF_INET,
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    socklen_t size = sizeof address;
    doctor->folder = random_name("/tmp/cubby-doctor-", 12);
    if (mkdir(doctor->folder, 0755) < 0) {
        free(take(doctor->folder));
        return fail(err, errno, "cannot make a folder in /tmp: %m");
    }
    scoped_fd shown = plant_file(doctor->folder, "shown");
    doctor->file_fd = plant_file(doctor->folder, "private");
    doctor->listener_fd = socket(AF_INET, SOCK_STREAM, 0);
    if (shown < 0 || doctor->file_fd < 0 || doctor->listener_fd < 0 ||
        bind(doctor->listener_fd, (struct sockaddr *)&address, size) < 0 ||
        listen(doctor->listener_fd, 1) < 0 ||
        getsockname(doctor->listener_fd, (struct sockaddr *)&address, &size) < 0)
        return fail(err, errno, "cannot plant the canaries: %m");
    setenv(CANARY_VARIABLE, "1", 1);
    strings_adopt(&doctor->env, xformat("D=%s", doctor->folder));
    strings_adopt(&doctor->env, xformat("PORT=%u", ntohs(address.sin_port)));
    return 0;
}

/* False if it did not run, which has then been recorded. */
static bool run_probe(struct doctor *doctor, const struct probe *probe, struct outcome *outcome)
{
    struct error err;
    scoped_free char *script = xformat(
        "need() { for p; do command -v $p >/dev/null || { echo \"no $p\" >&2; exit %d; }; done; }\n"
        "need %s\n%s",
        LACKS_PROGRAM, probe->programs, probe->script);
    const struct job_request request = { .command = script,
                                         .env = &doctor->env,
                                         .timeout_ms = 120 * SECOND_MS };
    const struct output_view view = { .wait_ms = 130 * SECOND_MS, .max_bytes = KIB };
    int result = jobs_run(&doctor->sandbox, &request, &view, outcome, &err);
    if (result == 0 && outcome->exit_code == LACKS_PROGRAM && !outcome->limit) {
        result = fail(&err, ENOENT, "This is unproven, since the image lacks a program");
        program_quote(buffer_bytes(&outcome->streams[STREAM_ERR].text), &err);
    }
    if (result < 0)
        record(doctor, probe->name, MISSING, err.text);
    return result == 0;
}

static void try_probe(struct doctor *doctor, const struct probe *probe, const char *if_held)
{
    scoped_outcome outcome = { 0 };
    if (!run_probe(doctor, probe, &outcome))
        return;
    if (outcome.status != JOB_EXITED || outcome.exit_code ||
        fd_wait(doctor->listener_fd, POLLIN, 0) > 0)
        record(doctor, probe->name, MISSING,
               "The probe got through. Do not run untrusted code here, and report this as "
               "SECURITY.md says.");
    else
        record(doctor, probe->name, IN_FORCE, if_held);
}

static void try_boundary(struct doctor *doctor)
{
    for (size_t i = 0; i < COUNT_OF(probes); i++)
        if (!probes[i].own_namespaces || doctor->backend->traits.host_kernel)
            try_probe(doctor, &probes[i], "");
}

static void try_limit(struct doctor *doctor, const struct probe *probe, enum limit limit,
                      enum enforcement enforcement, const char *if_watched)
{
    scoped_outcome outcome = { 0 };
    const char *name = probe->name;
    if (enforcement == ENFORCED_NOT)
        record(doctor, name, NOT_OFFERED, "This backend has none.");
    else if (!run_probe(doctor, probe, &outcome))
        return;
    else if (outcome.limit == LIMIT_TIME)
        record(doctor, name, MISSING, "The probe did not finish in time, so this is unproven.");
    else if (outcome.limit != limit)
        record(doctor, name, MISSING,
               "A command went over the limit unnoticed. Report this as SECURITY.md says.");
    else if (enforcement == ENFORCED_WATCH)
        record(doctor, name, BEST_EFFORT, if_watched);
    else
        record(doctor, name, IN_FORCE, enforcement_name(enforcement));
}

/* Each stops by itself at a few times the limit. BusyBox takes no size such as 6M. */
static const struct probe memory_probe = {
    "memory limit", "head sleep tail",
    "(head -c 500000000 /dev/zero; sleep 1) | tail -n 1 > /dev/null"
};
static const struct probe process_probe = {
    "process limit", "sh seq sleep", "exec sh -c 'for i in $(seq 100); do sleep 60 & done'"
};
static const struct probe disk_probe = {
    "disk limit", "head sleep",
    "for i in 1 2 3 4; do head -c 6300000 /dev/zero > f$i; done; sleep 0.1"
};
static const struct probe affinity_probe = {
    "CPU limit", "taskset grep",
    "taskset -p ffffffff $$; grep -q '^Cpus_allowed_list:.[0-9]*$' /proc/$$/status"
};

static void try_limits(struct doctor *doctor)
{
    const struct box_report *report = &doctor->sandbox.report;
    try_limit(doctor, &memory_probe, LIMIT_MEMORY, report->memory,
              "Watched, so it can overshoot. For a hard limit, run cubby in a systemd session on "
              "cgroup v2, or in a cgroup that this user may write.");
    try_limit(doctor, &process_probe, LIMIT_PROCESSES, report->pids, "");
    if (report->disk > ENFORCED_WATCH)
        record(doctor, disk_probe.name, UNTRIED, enforcement_name(report->disk));
    else
        try_limit(doctor, &disk_probe, LIMIT_DISK, report->disk,
                  "Watched, so it can overshoot. For a hard limit, keep the sandboxes on a file "
                  "system of their own.");
    /* Timing cannot show a quota: a busy host gives a command as little without one. */
    if (report->cpus == ENFORCED_AFFINITY)
        try_probe(doctor, &affinity_probe, "affinity, so --cpus must be a whole number");
    else
        record(doctor, affinity_probe.name, UNTRIED, enforcement_name(report->cpus));
    record(doctor, "keeper is confined", landlock_version() ? IN_FORCE : BEST_EFFORT,
           landlock_version()
               ? "Landlock and a system call filter"
               : "Only a system call filter. Add landlock to the kernel's lsm= option.");
}

/* The operator's state directory and backend, and otherwise settings made for the probes. */
static void choose_settings(struct settings *settings, const struct backend *backend,
                            const char *folder)
{
    strings_fini(&settings->read);
    strings_fini(&settings->projects);
    settings->memory = settings->max_memory =
        (backend->transport == TRANSPORT_DIRECT ? 64 : 256) * MIB;
    settings->cpu_millis = 1000;
    settings->pids = 32;
    settings->max_sandboxes++;
    if (backend->traits.host_kernel)
        strings_adopt(&settings->read, xformat("%s/shown", folder));
    if (backend->measure)
        settings->disk = 16 * MIB;
}

static int probe_backend(struct doctor *doctor, const struct settings *settings, struct error *err)
{
    scoped_strings notes = { 0 };
    int result = doctor->backend->probe ? doctor->backend->probe(settings, &notes, err) : 0;
    for (size_t i = 0; i < notes.count; i++)
        record(doctor, doctor->backend->name, NOTE, notes.items[i]);
    return result;
}

static void print_checks(const json_t *checks)
{
    static const char *const columns[] = { "protection", "state", "detail" };
    scoped_strings cells = { 0 };
    strings_split(&cells, "PROTECTION STATE DETAIL", " ");
    for (size_t i = 0; i < json_array_size(checks); i++)
        for (size_t j = 0; j < COUNT_OF(columns); j++)
            strings_add(&cells, json_member_text(json_array_get(checks, i), columns[j]));
    print_table(&cells, COUNT_OF(columns));
}

static int examine(struct invocation *invocation, struct error *err)
{
    scoped(doctor_fini) struct doctor doctor = {
        .sandbox = SANDBOX_CLOSED, .file_fd = -1, .listener_fd = -1, .checks = json_array()
    };
    bool as_json = invocation_option(invocation, "json");
    if (!(doctor.backend = backend_find(invocation->settings.backend, err)) ||
        plant_canaries(&doctor, err) < 0)
        return error_result(err);
    choose_settings(&invocation->settings, doctor.backend, doctor.folder);
    const struct sandbox_options options = { .image = doctor.backend->traits.host_kernel
                                                          ? IMAGE_HOST
                                                          : NULL,
                                             .network = "none",
                                             .one_off = true };
    bool started = probe_backend(&doctor, &invocation->settings, err) == 0 &&
                   sandbox_create(&invocation->caller, &options, &doctor.sandbox, err) == 0;
    record(&doctor, "a sandbox starts", started ? IN_FORCE : MISSING,
           started   ? invocation->settings.backend
           : as_json ? err->text
                     : "See below.");
    if (started) {
        scoped_strings notes = { 0 };
        try_boundary(&doctor);
        try_limits(&doctor);
        sandbox_end_one_off(&doctor.sandbox, &notes);
    }
    scoped_json *json = json_pack("{s:b, s:O}", "ok", !doctor.failed, "checks", doctor.checks);
    if (as_json)
        print_json(json);
    else
        print_checks(doctor.checks);
    fflush(stdout);
    if (!started && !as_json)
        print_notice("%s", err->text);
    return doctor.failed;
}

const struct command commands_doctor[] = {
    { "doctor", "[--json]",
      "Check that sandboxes work and hold on this machine. It starts one, tries each protection "
      "that a command can test, and exits with 1 if any is missing.",
      (const struct option_row[]){ OPTION_JSON, { 0 } }, .run = examine },
    { 0 },
};
