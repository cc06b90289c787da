/* How much of the disk a sandbox's or an image's files take. */
#pragma once

#include <sys/stat.h>

#include "confine/helper.h"

/* Adds up the space of files, each once however many names or descriptors it has. */
struct file_tally {
    void *seen;
    uint64_t bytes;
};

void file_tally_add(struct file_tally *tally, const struct stat *file);
void file_tally_fini(struct file_tally *tally);

/* Replies with a FIELD_SIZE for each of its folders. */
extern const struct helper_job helper_job_count;

/* For tsearch(), of anything that begins with an ino_t. */
int file_compare_inodes(const void *a, const void *b);
