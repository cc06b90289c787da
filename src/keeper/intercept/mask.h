/* Overwrites secrets in a stream with as many asterisks. Pure. */
#pragma once

#include "base/strings.h"

/* Zero masks nothing. */
struct mask {
    struct strings forms;
    struct buffer tail; /* The end of what came, where that could begin one of them. */
    size_t tail_sent;
};

void mask_fini(struct mask *mask);

/* Adds the value, and what base64, a URL or JSON would make of it. */
void mask_add(struct mask *mask, const char *value);

/* Appends `input` to `out`, masked. Unless `whole`, the end of an open line waits for the
 * next call. With it, that end goes out, and only the rest of such a secret is masked. */
void mask_pass(struct mask *mask, struct bytes input, bool whole, struct buffer *out);
