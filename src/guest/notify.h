/* Seccomp notification: being told of another process's system calls. */
#pragma once

#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <sys/types.h>

/* Newer architectures have only the last of the three renames. */
#ifdef SYS_rename
#define NOTIFY_PLAIN_RENAME SYS_rename
#else
#define NOTIFY_PLAIN_RENAME (-1)
#endif

/* Installs the filter and returns its listener. Fails as a system call does. */
int notify_listen(const struct sock_fprog *filter);

/* The same for a reaper, of the renames, the fallocate() calls or both of its descendants. There is
 * one filter for both, since a process can have only one listener. */
int notify_listen_to_job(bool renames, bool allocations);
/* As its sixth argument, this lets the reaper's own call by. Workloads cannot know it. */
uint32_t notify_own_mark(void);

/* Once `listener` is readable: shows one call to `look`, which returns an errno to refuse it with,
 * or 0 to let it go on. */
void notify_serve(int listener, int (*look)(const struct seccomp_notif *call, void *user),
                  void *user);

/* False once the caller has been killed. */
bool notify_is_waiting(int listener, const struct seccomp_notif *call);

/* False if the path is empty, or the caller's memory is closed to us. */
bool notify_read_path(pid_t pid, uint64_t address, char path[PATH_MAX]);
