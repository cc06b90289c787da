/* The sandbox's certificate authority. Its key is only ever in this process's memory. */
#pragma once

#include <openssl/ssl.h>

#include "base/strings.h"

struct authority {
    EVP_PKEY *key, *leaf_key;
    X509 *certificate;
};

/* It can vouch only for `hosts`, which are names, patterns and addresses, and what lies beneath
 * them. */
bool authority_init(struct authority *authority, const struct strings *hosts);

/* Has `ssl` present a new certificate for `host`. */
bool authority_vouch(const struct authority *authority, const char *host, SSL *ssl);
