/* A short list that a profile keeps on the host, as versioned JSON. The caller holds a lock. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

/* A file that is not there is an empty list. */
int memo_load(int dir_fd, const char *name, struct strings *items, struct error *err);
int memo_save(int dir_fd, const char *name, const struct strings *items, struct error *err);
