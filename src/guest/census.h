/* A snapshot of the sandbox's processes, sorted into the jobs that they belong to. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/memory.h"

/* The `reaper` of a process whose reaper was killed. */
#define CENSUS_ORPHANS ((pid_t)-1)

struct process {
    pid_t pid, parent, group, session;
    pid_t reaper; /* The reaper above it (or itself), CENSUS_ORPHANS, or 0 if unknown. */
    unsigned threads;
    char state;         /* As ps shows it. */
    uint64_t cpu_ticks; /* Its own, and those of the children that it has reaped. */
};

struct census {
    struct process *processes;
    size_t count;
    size_t tasks; /* Processes and threads, as the limit counts them. */
};

void census_take(struct census *census);
/* The same from a /proc that is open. */
void census_read(struct census *census, int proc_fd);
void census_fini(struct census *census);
#define scoped_census scoped(census_fini) struct census

const struct process *census_find(const struct census *census, pid_t pid);
size_t census_tasks_of(const struct census *census, pid_t reaper);

struct written {
    uint64_t disk_bytes;
    uint64_t any_bytes; /* To a tmpfs, a pipe or a socket too. */
};

#define CENSUS_EVERYONE ((pid_t)-2)

/* By the processes of `reaper`, those that ended included. */
struct written census_written_by(const struct census *census, pid_t reaper);

/* Resident bytes of a process, without the files that it maps. */
uint64_t census_memory_of(pid_t pid);

/* Signals the processes of `reaper`, but not the reaper itself. Returns how many there were. */
size_t census_signal(const struct census *census, pid_t reaper, int signal);
