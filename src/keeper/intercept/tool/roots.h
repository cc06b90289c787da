/* The authorities that the host trusts, by which servers are verified. */
#pragma once

#include <openssl/ssl.h>

#include "base/buffer.h"

/* Appends them as PEM, while files can still be opened. */
void roots_read(struct buffer *pem);
/* Empties `pem` into the context. This is the slow part, so it waits for the first connection. */
void roots_load(struct buffer *pem, SSL_CTX *context);
