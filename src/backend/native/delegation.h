/* A version 2 cgroup hands controllers down only if it has no processes of its own. So cubby needs
 * one to itself, steps into a leaf of it, and makes the boxes beside that leaf:
 *
 *   OURS/cubby.self     the front end and its keepers
 *   OURS/cubby-XXXX     a box
 *
 * OURS is the cgroup that cubby was started in, or else a scope that it asks systemd for. systemd
 * removes a scope when its last process ends, so a keeper can outlive the front end. */
#pragma once

#define CGROUP_ROOT "/sys/fs/cgroup"

/* This process's cgroup folder for a version 1 controller, or with NULL for version 2. NULL if the
 * host has no such hierarchy. The caller frees it. */
char *delegation_own_folder(const char *controller);

/* Where boxes' version 2 cgroups go, or NULL if there is no such place. The caller frees it. */
char *delegation_folder(void);

/* In a front end. Only the first call does anything. It may move this process, and so the keepers
 * that it starts later. systemd is asked in a thread, for at most five seconds. A failure is
 * silent: each box reports what it got. */
void delegation_begin(void);
/* Returns once that thread has gone, if there is one. */
void delegation_await(void);
