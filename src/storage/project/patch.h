/* Changes as a patch in git's format. It is made in a confined helper. */
#pragma once

#include "storage/project/changes.h"

enum patch_style {
    PATCH_EXACT,
    PATCH_UTF8,     /* Also exact: a file that is not UTF-8 goes as binary. */
    PATCH_PAGE,     /* Also exact: a file that was text goes as text, whatever is in it now. */
    PATCH_TERMINAL, /* For reading only: control characters as \xNN, and binary files by size. */
};

struct patch_request {
    const struct changes *changes;
    enum patch_style style;
    uint64_t max_bytes; /* A file whose part would pass this is left out whole. 0 for no limit. */
    int out_fd;
};

/* Adds the paths that it leaves out to `left_out`. */
int patch_write(const struct patch_request *request, struct strings *left_out, struct error *err);

/* The helper's descriptors. */
enum { PATCH_SPOOL, PATCH_OUT };
