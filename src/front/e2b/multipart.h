/* Reads multipart/form-data as it arrives. Pure.
 *
 * libmicrohttpd's reader belongs to a connection and its thread, and passes over empty files. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

struct multipart {
    char *delimiter;
    struct buffer input; /* The caller appends to it. */
    size_t given;
    enum { MULTIPART_BEFORE, MULTIPART_AT_HEAD, MULTIPART_IN_PART, MULTIPART_DONE } stage;
    char *name, *filename; /* Of the part that has begun. Either may be NULL. */
};

int multipart_init(struct multipart *reader, const char *content_type, struct error *err);
void multipart_fini(struct multipart *reader);

enum multipart_news { MULTIPART_NEEDS_MORE, MULTIPART_BEGIN, MULTIPART_DATA, MULTIPART_END };
/* Returns one of those. `data` is valid until the next call or addition. */
int multipart_next(struct multipart *reader, struct bytes *data, struct error *err);
