#include "storage/layers/usage.h"

#include <search.h>

#include "base/disk.h"
#include "base/tree.h"

/* Counting takes time with the square of the depth, so a deeper tree is taken to be too large. */
#define DEPTH_MAX 8192
#define UNCOUNTABLE_BYTES ((uint64_t)1 << 52)

int file_compare_inodes(const void *a, const void *b)
{
    return (*(const ino_t *)a > *(const ino_t *)b) - (*(const ino_t *)a < *(const ino_t *)b);
}

void file_tally_add(struct file_tally *tally, const struct stat *file)
{
    if (!S_ISDIR(file->st_mode) && file->st_nlink != 1) {
        if (tfind(&file->st_ino, &tally->seen, file_compare_inodes))
            return;
        ino_t *inode = xalloc(sizeof *inode);
        *inode = file->st_ino;
        tsearch(inode, &tally->seen, file_compare_inodes);
    }
    tally->bytes += MAX((uint64_t)file->st_blocks * 512, DISK_ENTRY_BYTES);
}

void file_tally_fini(struct file_tally *tally)
{
    tdestroy(take(tally->seen), free);
}

static int count_entry(void *user, const struct tree_entry *entry, struct error *err)
{
    (void)err;
    struct file_tally *tally = user;
    file_tally_add(tally, &entry->stat);
    if (entry->depth < DEPTH_MAX)
        return TREE_CONTINUE;
    tally->bytes = UNCOUNTABLE_BYTES;
    return TREE_STOP;
}

static int count_files(struct helper_task *task, struct error *err)
{
    for (size_t i = 0; i < task->fd_count; i++) {
        scoped(file_tally_fini) struct file_tally tally = { 0 };
        const struct tree_visitor visitor = { count_entry, .user = &tally, .lenient = true };
        if (tree_walk(task->fds[i], ".", &visitor, err) < 0)
            return error_result(err);
        message_add_number(&task->reply, FIELD_SIZE, tally.bytes);
    }
    return 0;
}

const struct helper_job helper_job_count = { "count", count_files };
