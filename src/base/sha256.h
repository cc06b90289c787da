#pragma once

#include <sha2.h>

#include "base/buffer.h"

/* In hexadecimal. Host only. */
struct sha256 {
    char text[SHA256_DIGEST_STRING_LENGTH];
};

static inline struct sha256 sha256_of(struct bytes bytes)
{
    struct sha256 digest;
    SHA256Data((const uint8_t *)bytes.data, bytes.size, digest.text);
    return digest;
}
