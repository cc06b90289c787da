#include "storage/project/version.h"

#include <sha2.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/disk.h"
#include "base/random.h"
#include "base/units.h"

#define SNIFFED_BYTES 8000

unsigned version_git_mode(const struct version *version)
{
    if (!version->mode)
        return 0;
    return S_ISLNK(version->mode) ? 0120000 : version->mode & S_IXUSR ? 0100755 : 0100644;
}

void version_measure(struct version *version, const struct buffer *bytes)
{
    char hash[SHA256_DIGEST_STRING_LENGTH];
    SHA256Data((const uint8_t *)(bytes->length ? bytes->data : ""), bytes->length, hash);
    version->size = bytes->length;
    snprintf(version->digest, sizeof version->digest, "%06o:%s", version_git_mode(version), hash);
}

bool version_equal(const struct version *a, const struct version *b)
{
    return text_equal(a->digest, b->digest);
}

bool bytes_look_binary(const struct buffer *bytes)
{
    return bytes->length && memchr(bytes->data, 0, MIN(bytes->length, SNIFFED_BYTES));
}

int spool_open(int dir_fd, struct error *err)
{
    /* Work must be recoverable from a full disk. */
    struct disk_space space = disk_space_of(dir_fd);
    if (disk_room(&space, REVIEW_TOTAL_MAX) < 0) {
        int memory_fd = memfd_create("review-spool", MFD_CLOEXEC);
        return memory_fd < 0 ? fail(err, errno, "cannot make a scratch file in memory: %m")
                             : memory_fd;
    }
    /* Not O_TMPFILE, which some file systems lack. */
    scoped_free char *name = random_name("review-spool-", 12);
    scoped_fd fd = openat(dir_fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || unlinkat(dir_fd, name, 0) < 0)
        return fail(err, errno, "cannot make a scratch file in the state directory: %m");
    return fd_move(&fd);
}

int spool_add(int spool_fd, struct version *version, const struct buffer *bytes, struct error *err)
{
    off_t end = lseek(spool_fd, 0, SEEK_END);
    if (end >= 0 && (uint64_t)end + bytes->length > REVIEW_TOTAL_MAX)
        return fail(err, EFBIG, "the changed files come to more than %s; name fewer paths",
                    units_size(REVIEW_TOTAL_MAX).text);
    if (end < 0 || fd_write_all(spool_fd, bytes->data, bytes->length) < 0)
        return fail(err, errno, "cannot write a scratch file in the state directory: %m");
    version->offset = (uint64_t)end;
    return 0;
}

int spool_get(int spool_fd, const struct version *version, struct buffer *bytes, struct error *err)
{
    struct version found = *version;
    bytes->length = 0;
    if (!version->mode)
        return 0;
    ssize_t got = -1;
    if (lseek(spool_fd, (off_t)version->offset, SEEK_SET) < 0 ||
        (got = fd_read_all(spool_fd, buffer_reserve(bytes, version->size + 1), version->size)) < 0)
        return fail(err, errno, "cannot read a saved file: %m");
    bytes->length = (size_t)got;
    version_measure(&found, bytes);
    return version_equal(&found, version) ? 0 : fail(err, EBADMSG, "a saved file is damaged");
}
