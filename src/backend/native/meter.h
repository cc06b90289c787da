/* Measures a running box from outside, for the limits that the kernel does not hold by itself. */
#pragma once

#include <sys/stat.h>

#include "backend/backend.h"

struct meter;

/* `root_fd` is the box's root folder, and stays the caller's. */
struct meter *meter_new(const struct box_spec *spec, int root_fd, int meminfo_fd,
                        const struct box_report *report);
void meter_read(struct meter *meter, uint64_t admitted_bytes, uint64_t wanted_bytes,
                struct box_usage *usage);
void meter_free(struct meter *meter);
/* The next reading counts what has been written, which free space can hide. */
void meter_expire(struct meter *meter);

/* What a box's processes hold, read from its /proc. Only numbers that the kernel wrote are used. */

struct workloads {
    int proc_fd;
    struct strings pids; /* All but the guest. */
};

void workloads_init(struct workloads *workloads, int root_fd);
void workloads_fini(struct workloads *workloads);

/* Open files that have no name, and that no walk would find. */
struct unnamed_files {
    uint64_t disk_bytes, memory_bytes;
    pid_t holder; /* Of most of that memory. */
};

/* Takes a bounded time. With very many descriptors it sees a part, a different one each time. */
struct unnamed_files workloads_unnamed_files(const struct workloads *workloads);

/* Sets the members of `usage` that are about memory. Unless `exact`, a shared page counts for each
 * process. */
void workloads_memory(const struct workloads *workloads, const struct unnamed_files *unnamed,
                      bool exact, struct box_usage *usage);

/* The same kinds of memory for the whole host, which takes one read to find. */
uint64_t host_memory_in_use(void);

/* All that the box has sent to disk since it started. */
uint64_t workloads_written_bytes(const struct workloads *workloads);
