/* Works out which job met the memory, process or disk limit, and frees what the sandbox needs in
 * order to take its next call. Nothing here is the enforcement: the kernel and the keeper are. */
#pragma once

#include "guest/job.h"

/* `oom_fd` is a cgroup file with an "oom_kill" line, or -1. `stat_fd` is as in thrash.h. */
struct pressure *pressure_new(struct guest *guest, int oom_fd, int stat_fd);

/* Just before a job's first process, and just after its command ended. */
void pressure_admit(struct pressure *pressure, struct job *job);
void pressure_judge(struct pressure *pressure, struct job *job);

/* The process id that was last given out, or 0 if the kernel does not say. */
uint64_t pressure_newest_pid(const struct pressure *pressure);

/* Cheap unless the sandbox may be at its process limit. */
void pressure_check_processes(struct pressure *pressure);

/* A keeper has connected. If it cannot see the disk's free space, it is told that from now on. */
void pressure_greet_keeper(struct pressure *pressure);

/* The keeper found the sandbox over a limit that it watches. `pid` is the largest process, and
 * `whole_job` says that its memory would not bring the sandbox under the limit. */
void pressure_relieve_memory(struct pressure *pressure, pid_t pid, bool whole_job);
void pressure_relieve_disk(struct pressure *pressure);
