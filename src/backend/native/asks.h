/* The supervisor's end of link/ask.h. It reads five numbers, and takes no descriptor. Whatever
 * needs the box's namespaces is done in a child. */
#pragma once

#include "backend/backend.h"

#define ASKS_USERS_MAX 64

struct asks {
    const struct box_spec *spec;
    const struct image *image;
    int fd;
    pid_t guest;
    uint64_t disk_bytes; /* As last counted. */
    uint64_t allocated_bytes;
    /* The same namespace each time, so that a user's jobs can see each other. */
    struct nested_user {
        uint32_t uid, gid;
        int fd;
    } users[ASKS_USERS_MAX];
    size_t user_count;
    pid_t mounter; /* The child that last saw to packages, or 0. */
    int *live_fds; /* The mounts of the project's live folders. */
    size_t live_count;
};

/* Once `fd` is readable. False if the box has closed it. */
bool asks_answer(struct asks *asks);
/* For a box that has just started: shows it the packages that it installed before. */
int asks_restore_packages(struct asks *asks, struct error *err);
/* The same: opens the only mounts that it may ask to have unmounted, until asks_release(). */
void asks_hold_live_folders(struct asks *asks, int workspace_fd, const struct strings *folders);
void asks_release(struct asks *asks);
/* As the box stops. */
void asks_fini(struct asks *asks);
