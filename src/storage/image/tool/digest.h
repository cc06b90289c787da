/* Content digests, as "sha256:HEX". OpenSSL's are several times faster than libmd's. */
#pragma once

#include <openssl/evp.h>

#include "base/error.h"

struct digest {
    char text[sizeof "sha256:" + 64];
};

EVP_MD_CTX *digest_start(void);
/* Also frees the context. */
struct digest digest_finish(EVP_MD_CTX *context);

struct digest digest_of(const void *data, size_t size);

/* EBADMSG unless the whole file has this digest. Leaves its position alone. */
int digest_check_file(int fd, const char *expected, struct error *err);
int digest_check(const struct digest *actual, const char *expected, struct error *err);
