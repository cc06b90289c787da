/* The names of keys, as the bytes that xterm sends for them. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* `names` are combinations between spaces, with the desktop's names: "Down Down ctrl+c". */
int terminal_keys(const char *names, struct buffer *out, struct error *err);
