#include "storage/image/tool/digest.h"

#include <stdio.h>

#include "base/fd.h"
#include "base/strings.h"

EVP_MD_CTX *digest_start(void)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    if (!context || !EVP_DigestInit_ex(context, EVP_sha256(), NULL))
        abort();
    return context;
}

struct digest digest_finish(EVP_MD_CTX *context)
{
    unsigned char bytes[32];
    struct digest digest = { "sha256:" };
    if (!EVP_DigestFinal_ex(context, bytes, NULL))
        abort();
    EVP_MD_CTX_free(context);
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(digest.text + strlen("sha256:") + 2 * i, 3, "%02x", bytes[i]);
    return digest;
}

struct digest digest_of(const void *data, size_t size)
{
    EVP_MD_CTX *context = digest_start();
    EVP_DigestUpdate(context, data, size);
    return digest_finish(context);
}

int digest_check(const struct digest *actual, const char *expected, struct error *err)
{
    if (text_equal(actual->text, expected))
        return 0;
    return fail(err, EBADMSG, "its digest is %s instead of %s, so it is damaged or was altered",
                actual->text, expected);
}

int digest_check_file(int fd, const char *expected, struct error *err)
{
    char block[64 * KIB];
    EVP_MD_CTX *context = digest_start();
    ssize_t got;
    for (off_t at = 0; (got = pread(fd, block, sizeof block, at)) > 0; at += got)
        EVP_DigestUpdate(context, block, (size_t)got);
    int code = errno;
    struct digest actual = digest_finish(context);
    return got < 0 ? fail(err, code, "cannot read it: %m") : digest_check(&actual, expected, err);
}
