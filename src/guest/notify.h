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

/* Once `listener` is readable: shows one call to `look`, which returns an errno to refuse it with,
 * 0 to let it go on, or NOTIFY_DONE for it to succeed with no more ado. To that it may add a
 * result, as NOTIFY_DONE - result. */
#define NOTIFY_DONE (-1)
void notify_serve(int listener, int (*look)(const struct seccomp_notif *call, void *user),
                  void *user);

/* False once the caller has been killed. */
bool notify_is_waiting(int listener, const struct seccomp_notif *call);

/* False if the path is empty, or the caller's memory is closed to us. */
bool notify_read_path(pid_t pid, uint64_t address, char path[PATH_MAX]);

/* A path of the caller's, as we can reach it, or with "" the descriptor itself. The caller frees.
 */
char *notify_reach(pid_t pid, int dir_fd, const char *path);

/* False if the caller's memory is closed to us. */
bool notify_write(int listener, const struct seccomp_notif *call, uint64_t address,
                  const void *data, size_t size);
