/* The files of /proc, in which workloads choose the names. The scratch folder has a stand-in. */
#include "fuzz.h"

#include "backend/native/meter.h"
#include "base/file.h"
#include "guest/census.h"
#include "guest/desktop/parts.h"

/* Above the kernel's highest, so that neither is this process. */
#define NAMED "5000001"
#define OTHER "5000002"
#define NAMED_PID 5000001
#define NAME_MAX_BYTES 63
#define STAT_NUMBERS " " OTHER " 3 4 0 -1 0 0 0 0 0 10 20 30 40 20 0 5 0 9\n"

/* In place of display.c, which would bring the rest of the guest. */
const char *const display_servers[] = { "Xvnc", NULL };
const char *const window_managers[] = { "openbox", NULL };

static int open_scratch(const char *path)
{
    scoped_fd dir_fd = folder_open(AT_FDCWD, fuzz_folder());
    return folder_open(dir_fd, path);
}

/* The input is one process's name, which must change nothing, and all of another's file. */
static void run_proc_stat(struct bytes input)
{
    bool running = input.size % 2;
    scoped_free char *name = xstrndup(input.data, MIN(input.size, NAME_MAX_BYTES));
    scoped_free char *stat = xformat(NAMED " (%s) %c" STAT_NUMBERS, name, running ? 'R' : 'S');
    scoped_census census = { 0 };
    fuzz_put("proc/" NAMED "/stat", bytes_of(stat));
    fuzz_put("proc/" OTHER "/stat", input);
    scoped_fd proc_fd = open_scratch("proc");
    census_read(&census, proc_fd);
    const struct process *named = census_find(&census, NAMED_PID);
    require(named && named->parent == NAMED_PID + 1 && named->group == 3 && named->session == 4 &&
            named->cpu_ticks == 100 && named->threads == 5);
    require(calm_look(proc_fd, NAMED_PID).running == running);
    calm_look(proc_fd, NO_PROGRAM);
}

static void link_in_scratch(const char *target, const char *folder, const char *name)
{
    scoped_free char *path = xformat("%s/%s", fuzz_folder(), folder);
    scoped_fd dir_fd = folder_make(AT_FDCWD, path, 0700);
    require(symlinkat(target, dir_fd, name) == 0 || errno == EEXIST);
}

static void build_proc_stat(struct buffer *out)
{
    (void)out;
    link_in_scratch("../../stat", "proc/" NAMED "/task/" NAMED, "stat");
    link_in_scratch("../../../" OTHER "/stat", "proc/" NAMED "/task/" NAMED, "status");
}

/* The input is every file that the supervisor's meter reads, of a process and of its thread. */
static void run_proc_meter(struct bytes input)
{
    scoped(workloads_fini) struct workloads workloads;
    fuzz_put("text", input);
    scoped_fd root_fd = open_scratch(".");
    workloads_init(&workloads, root_fd);
    struct unnamed_files unnamed = workloads_unnamed_files(&workloads);
    for (int exact = 0; exact < 2; exact++) {
        struct box_usage usage = { 0 };
        workloads_memory(&workloads, &unnamed, exact, &usage);
        require(usage.largest == (usage.memory_bytes ? NAMED_PID : 0));
    }
    /* A key counts only at the start of a line, where no name can put it. */
    scoped_free char *lines = xformat("\n%.*s", (int)input.size, input.data);
    require(!workloads_written_bytes(&workloads) || strstr(lines, "\nwrite_bytes:"));
}

static void build_proc_meter(struct buffer *out)
{
    (void)out;
    for (const char *const *name = TEXTS("statm", "status", "smaps_rollup", "io"); *name; name++) {
        link_in_scratch("../../text", "proc/" NAMED, *name);
        link_in_scratch("../../../../text", "proc/" NAMED "/task/" OTHER, *name);
    }
}

const struct target targets_processes[] = {
    { "proc-stat", run_proc_stat,
      TEXTS("a) R 1 1 1", "openbox", X11_RELAY_NAME, OTHER " (a) S " NAMED " 1 1 0 -1 0\n"),
      build_proc_stat,
      TEXTS(")", "(", ") R ", ") D ", "\n", "voluntary_ctxt_switches:", "-9223372036854775808"),
      .cost = 10 },
    { "proc-meter", run_proc_meter,
      TEXTS("Name:\tRssAnon: 9\nRssAnon:\t 4 kB\nRssShmem:\t8 kB\nVmSwap:\t1 kB\n",
            "0 0\nPss_Anon: 4 kB\nPss_Shmem: 8 kB\nSwapPss: 1 kB\n",
            "cancelled_write_bytes: 1\nwrite_bytes: 4096\n"),
      build_proc_meter, TEXTS("\n", "write_bytes:", "18446744073709551615"), .cost = 10 },
    { 0 },
};
