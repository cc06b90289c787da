/* File operations. Each runs in a task: a process of its own, with a workload's rights, whose
 * working directory is the workspace. So it may block, and relative paths need no thought. */
#pragma once

#include "link/account.h"
#include "link/protocol.h"
#include "link/wire.h"

struct task {
    struct wire wire;
    const struct message *request;
    const char *path;       /* The request's first FIELD_PATH, or ".". */
    int journal_fd;         /* For base/staging.h, or -1. */
    int lock_fd;            /* For task_lock(). */
    struct account account; /* Whom it acts for. */
    bool owns_roots;        /* To that user's programs, root's files look like their own. */
    struct buffer reply;    /* Sent on success. Starts as an empty MESSAGE_OK. */
};

/* Keeps every other task from changing files until this one ends. Call it once the request has all
 * arrived, so that a slow sender holds up nobody. One lock serves the whole sandbox, since symlinks
 * and recursive deletes let different paths reach one file. */
int task_lock(struct task *task, struct error *err);

typedef int task_handler(struct task *task, struct error *err);

task_handler files_write, files_edit;              /* files_write.c */
task_handler files_read, files_list, files_delete; /* files.c */
task_handler files_stream, files_copy_in, files_copy_out;
task_handler files_describe, files_move, files_make_folder; /* files_entries.c */
task_handler files_watch;                                   /* files_watch.c */

task_handler files_serve_project; /* files_project.c */

/* Opens a regular file for reading. Never blocks on a FIFO or a device. */
int files_open_regular(const char *path, struct error *err);

/* Whether a folder is git's, or holds dependencies or a build's cache. */
bool files_is_bulk_folder(int dir_fd, const char *name);

/* Adds a FILE_ENTRY's fields for what is at `path`. Fails as a system call does. */
int files_add_entry(const struct task *task, const char *path, struct buffer *message);
