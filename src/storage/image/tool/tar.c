#include "storage/image/tool/tar.h"

static const char *reason(struct archive *archive)
{
    const char *text = archive_error_string(archive);
    return text ? text : "it is cut short or damaged";
}

static int unreadable(struct archive *archive, struct error *err)
{
    return fail(err, EBADMSG,
                "it is not a whole tar archive, plain or with gzip, zstd, xz or bzip2 (%.200s)",
                reason(archive));
}

static la_ssize_t read_block(struct archive *entries, void *user, const void **block)
{
    struct tar *tar = user;
    la_ssize_t got = archive_format(tar->bytes) == ARCHIVE_FORMAT_EMPTY
                         ? 0
                         : archive_read_data(tar->bytes, tar->block, sizeof tar->block);
    if (got < 0 || (tar->length += (uint64_t)got) > TAR_MAX_BYTES) {
        archive_set_error(entries, EIO, "%s", got < 0 ? reason(tar->bytes) : "it is over 64 GiB");
        return ARCHIVE_FATAL;
    }
    EVP_DigestUpdate(tar->hash, tar->block, (size_t)got);
    *block = tar->block;
    return got;
}

int tar_open(struct tar *tar, int fd, struct error *err)
{
    struct archive_entry *whole;
    tar->hash = digest_start();
    if (!(tar->bytes = archive_read_new()) || !(tar->entries = archive_read_new()))
        abort();
    archive_read_support_filter_gzip(tar->bytes);
    archive_read_support_filter_zstd(tar->bytes);
    archive_read_support_filter_xz(tar->bytes);
    archive_read_support_filter_bzip2(tar->bytes);
    archive_read_support_format_raw(tar->bytes);
    archive_read_support_format_empty(tar->bytes);
    archive_read_support_format_empty(tar->entries);
    archive_read_support_format_tar(tar->entries);
    archive_read_set_format_option(tar->entries, "tar", "mac-ext", NULL);
    if (archive_read_open_fd(tar->bytes, fd, sizeof tar->block) != ARCHIVE_OK ||
        archive_read_next_header(tar->bytes, &whole) < ARCHIVE_OK)
        return unreadable(tar->bytes, err);
    if (archive_read_open(tar->entries, tar, NULL, read_block, NULL) != ARCHIVE_OK)
        return unreadable(tar->entries, err);
    return 0;
}

void tar_fini(struct tar *tar)
{
    archive_read_free(take(tar->entries));
    archive_read_free(take(tar->bytes));
    EVP_MD_CTX_free(take(tar->hash));
}

int tar_next(struct tar *tar, struct archive_entry **entry, struct error *err)
{
    int result = archive_read_next_header(tar->entries, entry);
    /* The usual warning is that a name is not ASCII. In the C locale its bytes are then kept as
     * they are, whereas a UTF-8 locale would normalise them. */
    if (result == ARCHIVE_OK || result == ARCHIVE_WARN)
        return 1;
    return result == ARCHIVE_EOF ? 0 : unreadable(tar->entries, err);
}

int tar_finish(struct tar *tar, struct digest *digest, struct error *err)
{
    const void *padding;
    la_ssize_t got;
    while ((got = read_block(tar->entries, tar, &padding)) > 0)
        continue;
    if (got < 0)
        return unreadable(tar->entries, err);
    *digest = digest_finish(take(tar->hash));
    return 0;
}
