/* What a project's files were when its newest base was made, so that the next start can tell with
 * one stat() for each whether that base still holds. It is a cache: one that cannot be read, or
 * that is of another version, only costs a full copy. */
#pragma once

#include <sys/stat.h>

#include "base/buffer.h"
#include "storage/layers/frozen.h"

#define MANIFEST_FILE "manifest"
#define MANIFEST_DRAFT "manifest.new"

struct stamp {
    uint64_t mode, inode, size, modified_ns, changed_ns;
};

struct stamp stamp_of(const struct stat *found);
/* MANIFEST_UNSETTLED or 0, for what a walk finds that began at `began_ns` by the wall clock. */
uint64_t stamp_doubt(const struct stat *found, uint64_t began_ns);

enum manifest_flag {
    MANIFEST_IN_BASE = 1,
    MANIFEST_TRACKED = 2,
    MANIFEST_UNWATCHED = 4,  /* A git object, which never changes. */
    MANIFEST_ONLY_INODE = 8, /* A live folder, whose contents do not matter. */
    MANIFEST_UNSETTLED = 16, /* It had only just changed, and may have again within the tick. */
    MANIFEST_FOLLOW = 32,    /* A setting outside the project, which may be a symlink. */
    MANIFEST_LIVE = 64,
    MANIFEST_BY_NAMES = 128, /* A git folder, whose own times do not matter. */
};

/* In the order of a walk. It is followed by its name in the base, and by the path of what it was
 * made from, which starts at the project unless it is absolute. */
struct manifest_entry {
    struct stamp stamp;
    uint64_t rewritten; /* A hash of what the base has, if not a plain copy; or a survey's terms. */
    uint64_t flags;
    uint64_t size;      /* With the two texts and padding. */
    uint64_t tree_size; /* With the entries beneath it too. */
};

static inline const char *manifest_name(const struct manifest_entry *entry)
{
    return (const char *)(entry + 1);
}

/* Whether that is still what the entry, which may be NULL, was made from. */
bool manifest_vouches(const struct manifest_entry *entry, const struct stat *found);

struct manifest_header {
    char magic[16];
    char boot[40]; /* Until the base has been flushed, it is trusted only within that boot. */
    char top[24];  /* The frozen layer. */
    uint64_t whole_bytes, stack_bytes;
    uint64_t size;
};

struct manifest {
    struct manifest_header *header; /* Mapped, or NULL for none. The entries follow. */
};

void manifest_load(struct manifest *manifest, int cache_fd, const char *name);
void manifest_unmap(struct manifest *manifest);
#define scoped_manifest scoped(manifest_unmap) struct manifest

/* The first of the entries at the top, and the end of the last. */
const struct manifest_entry *manifest_begin(const struct manifest *manifest);
const struct manifest_entry *manifest_end(const struct manifest *manifest);
static inline const struct manifest_entry *manifest_skip(const struct manifest_entry *entry,
                                                         uint64_t bytes)
{
    return (const void *)((const char *)entry + bytes);
}

/* For one that was loaded: true if nothing that the base was made from has changed. */
bool manifest_holds(const struct manifest *manifest, int project_fd);

/* Writing one: `out` starts with room for the header. The first returns where the entry is, and
 * manifest_at() that entry until the next addition. */
size_t manifest_add(struct buffer *out, struct manifest_entry entry, const char *name,
                    const char *source);
static inline struct manifest_entry *manifest_at(const struct buffer *out, size_t offset)
{
    return (void *)(out->data + offset);
}
/* Fails as a system call does. */
int manifest_save(struct buffer *out, int cache_fd, const char *name, const char *top,
                  uint64_t whole_bytes, uint64_t stack_bytes);

/* For a sweep: once the base has reached the disk, lets it outlast this boot. */
void manifest_settle(int cache_fd);
