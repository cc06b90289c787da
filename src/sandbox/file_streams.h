/* Operations on a sandbox's files whose input or answer has no bound. Paths are as in files.h. */
#pragma once

#include "sandbox/sandbox.h"

/* Nothing changes until upload_finish(). */
struct upload {
    struct sandbox *sandbox;
    struct wire wire;
    uint64_t size, checked; /* What was written, and what the disk is known to have room for. */
};

#define UPLOAD_NONE ((struct upload){ .wire = WIRE_CLOSED })

/* `attributes` is NULL, or extended ones as user.NAME=VALUE. */
int upload_start(struct upload *upload, struct sandbox *sandbox, const char *path,
                 const struct strings *attributes, struct error *err);
int upload_write(struct upload *upload, struct bytes data, struct error *err);
int upload_finish(struct upload *upload, struct error *err);
void upload_fini(struct upload *upload);

typedef int piece_visitor(void *user, struct bytes piece, struct error *err);
int files_download(struct sandbox *sandbox, const char *path, piece_visitor *visit, void *user,
                   struct error *err);

/* Its texts are borrowed. A symlink has the mode, size and time of what it leads to. */
struct file_entry {
    const char *path, *owner, *group; /* No `path` if it is gone. */
    const char *target;               /* Of a symlink, resolved. */
    mode_t mode;
    uint64_t size, modified_ms;
    struct strings attributes;
    /* For a watch. */
    const char *name;
    enum file_change change;
};

typedef int entry_visitor(void *user, const struct file_entry *entry, struct error *err);

/* With no `depth` the path itself, and otherwise what is beneath it, depth first. */
int files_describe(struct sandbox *sandbox, const char *path, uint64_t depth, entry_visitor *visit,
                   void *user, struct error *err);
/* Both make parents, and show the result. A folder that is there already is EEXIST. */
int files_move(struct sandbox *sandbox, const char *from, const char *to, entry_visitor *visit,
               void *user, struct error *err);
int files_make_folder(struct sandbox *sandbox, const char *path, entry_visitor *visit, void *user,
                      struct error *err);

struct file_watch {
    struct wire wire;
};

#define FILE_WATCH_NONE ((struct file_watch){ WIRE_CLOSED })

/* The watch may outlast the sandbox's handle and its caller. */
int files_watch(struct sandbox *sandbox, const char *path, bool recursive, struct file_watch *watch,
                struct error *err);
void file_watch_fini(struct file_watch *watch);
/* Shows one change and returns 1, or returns 0 if none came in time. */
int files_next_change(struct file_watch *watch, uint64_t wait_ms, int cancel_fd,
                      entry_visitor *visit, void *user, struct error *err);
