/* Choosing the part of a job's output that a result has room for. Pure. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

/* Roughly the bytes that text takes in a result, which goes out once as JSON and once as JSON
 * within JSON. It is never less than the first. */
size_t text_weight(struct bytes text);
/* How many bytes from the start weigh at most `limit`. It may end within a character. */
size_t text_fitting(struct bytes text, size_t limit);

/* What the guest sent of one stream. */
struct excerpt_source {
    struct bytes head, tail;
    uint64_t gap; /* Bytes between the two, or after a page. */
    bool paged;   /* Only a head is wanted, with nothing left out of it. */
    bool terminal, growing, collapses;
};

struct excerpt {
    struct buffer text;       /* Valid UTF-8. */
    size_t head_bytes;        /* Of the source, up to the first cut. */
    uint64_t missing;         /* Bytes that the cut leaves out. */
    size_t replaced, redraws; /* Bytes that were not UTF-8, and states of progress bars left out. */
};

/* With `weighed` the limit is a text_weight(), and otherwise bytes. No character is ever split.
 * It replaces what `out` had. */
void excerpt_make(struct excerpt *out, const struct excerpt_source *source, size_t limit,
                  bool weighed);
