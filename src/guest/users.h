/* Running as somebody who is not the sandbox's root.
 *
 * Where the box has the id, the process simply takes it. A native box may have no id but its
 * root's, and shows a project as its root's, so there the process enters a namespace in which that
 * id has another number (link/ask.h). */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "link/account.h"

#define USER_GROUPS_MAX 32

struct user {
    struct account account;
    bool ours; /* cubby made the account. */
    gid_t groups[USER_GROUPS_MAX];
    size_t group_count;
    int namespace_fd; /* After user_prepare(), or -1. */
};

struct guest_config;

/* In a reaper or a task, with a workload's rights: adds one of our accounts to /etc/passwd and
 * makes its home, as far as the root is writable. */
void user_furnish(const struct user *user, const struct guest_config *config);
int user_prepare(struct user *user, const struct guest_config *config, struct error *err);
/* Safe after vfork(). Fails as a system call does. */
int user_enter(const struct user *user);

/* By name or by "#UID", as sudo reads them. `shell` is for the caller to free. */
bool user_find(const char *name, struct user *user, char **shell);
/* The same for a group. */
bool user_find_group(const char *name, gid_t *gid);
