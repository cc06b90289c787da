#include "guest/census.h"

#include <ctype.h>
#include <signal.h>
#include <stdio.h>

#include "base/file.h"

static bool read_proc_file(pid_t pid, const char *name, struct buffer *out)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return file_read(AT_FDCWD, path, 64 * KIB, out) == 0;
}

static bool read_process(int proc_fd, pid_t pid, struct process *process)
{
    char path[32];
    scoped_buffer stat = { 0 };
    snprintf(path, sizeof path, "%d/stat", pid);
    if (file_read(proc_fd, path, 64 * KIB, &stat) < 0)
        return false;
    /* The name, in brackets, may hold anything. A one-letter state and numbers follow it. */
    char *next = strrchr(buffer_text(&stat), ')');
    if (!next || strlen(next) < 4)
        return false;
    long fields[17];
    char state = next[2];
    next += 3;
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        fields[i] = strtol(next, &next, 10);
    *process = (struct process){ .pid = pid,
                                 .parent = (pid_t)fields[0],
                                 .group = (pid_t)fields[1],
                                 .session = (pid_t)fields[2],
                                 .threads = (unsigned)MAX(fields[16], 1),
                                 .state = state };
    for (size_t i = 10; i < 14; i++) /* utime, stime, cutime and cstime */
        process->cpu_ticks += (uint64_t)fields[i];
    return true;
}

static int compare_pids(const void *a, const void *b)
{
    return ((const struct process *)a)->pid - ((const struct process *)b)->pid;
}

const struct process *census_find(const struct census *census, pid_t pid)
{
    return bsearch(&(struct process){ .pid = pid }, census->processes, census->count,
                   sizeof *census->processes, compare_pids);
}

/* Reapers and tasks stay in the guest's session, which no workload can join. */
static pid_t find_reaper(const struct census *census, const struct process *process, pid_t guest,
                         pid_t guest_session)
{
    for (size_t steps = 0; process && steps < census->count; steps++) {
        if (process->reaper)
            return process->reaper;
        if (process->parent == guest)
            return process->session == guest_session ? process->pid : CENSUS_ORPHANS;
        process = census_find(census, process->parent);
    }
    return 0;
}

void census_take(struct census *census)
{
    scoped_fd proc = folder_open(AT_FDCWD, "/proc");
    census_read(census, proc);
}

void census_read(struct census *census, int proc_fd)
{
    scoped_strings names = { 0 };
    folder_list(proc_fd, &names);
    *census = (struct census){ .processes = xrealloc(NULL, names.count, sizeof(struct process)) };
    for (size_t i = 0; i < names.count; i++) {
        struct process *process = &census->processes[census->count];
        if (isdigit((unsigned char)names.items[i][0]) &&
            read_process(proc_fd, (pid_t)strtol(names.items[i], NULL, 10), process)) {
            census->count++;
            /* The guest's further threads only hold spare slots. */
            census->tasks += process->pid == getpid() ? 1 : process->threads;
        }
    }
    qsort(census->processes, census->count, sizeof *census->processes, compare_pids);
    pid_t guest = getpid(), session = getsid(0);
    for (size_t i = 0; i < census->count; i++)
        census->processes[i].reaper = find_reaper(census, &census->processes[i], guest, session);
}

void census_fini(struct census *census)
{
    free(census->processes);
    *census = (struct census){ 0 };
}

size_t census_tasks_of(const struct census *census, pid_t reaper)
{
    size_t tasks = 0;
    for (size_t i = 0; i < census->count; i++)
        if (census->processes[i].reaper == reaper)
            tasks += census->processes[i].threads;
    return tasks;
}

struct written census_written_by(const struct census *census, pid_t reaper)
{
    struct written written = { 0 };
    for (size_t i = 0; i < census->count; i++) {
        scoped_buffer io = { 0 };
        if ((reaper != CENSUS_EVERYONE && census->processes[i].reaper != reaper) ||
            !read_proc_file(census->processes[i].pid, "io", &io))
            continue;
        written.disk_bytes += text_number_after(buffer_text(&io), "write_bytes:", 0);
        written.any_bytes += text_number_after(buffer_text(&io), "wchar:", 0);
    }
    return written;
}

uint64_t census_memory_of(pid_t pid)
{
    scoped_buffer status = { 0 };
    const char *text = read_proc_file(pid, "status", &status) ? buffer_text(&status) : "";
    uint64_t resident = text_number_after(text, "VmRSS:", 0);
    return (resident - MIN(resident, text_number_after(text, "RssFile:", 0))) * KIB;
}

size_t census_signal(const struct census *census, pid_t reaper, int signal)
{
    size_t count = 0;
    pid_t own_group = getpgrp(), last_group = 0;
    for (size_t i = 0; i < census->count; i++) {
        const struct process *process = &census->processes[i];
        if (process->reaper != reaper || process->pid == reaper)
            continue;
        /* A group dies at once, so a fork loop cannot outrun the snapshot. */
        if (signal == SIGKILL && process->group > 1 && process->group != own_group &&
            process->group != last_group)
            kill(-(last_group = process->group), signal);
        kill(process->pid, signal);
        count++;
    }
    return count;
}
