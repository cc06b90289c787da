/* A project's large ignored folders are mounts, which the kernel will neither remove nor rename.
 * So a job's reaper has an emptied one unmounted before the call goes on, and answers a rename as
 * one across file systems, which `mv` and its like then do by copying. */
#pragma once

#include "guest/notify.h"

#ifdef SYS_rmdir
#define NOTIFY_RMDIR SYS_rmdir
#else
#define NOTIFY_RMDIR (-4)
#endif

/* For an rmdir(), an unlinkat() or a rename. Returns an errno to refuse it with, or 0. */
int live_folders_look_at(const struct seccomp_notif *call);
