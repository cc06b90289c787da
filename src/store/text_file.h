#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Reads a text file that a person saved, as UTF-8 or UTF-16, into `text` as UTF-8 with no byte
 * order mark. Only a missing file is ENOENT. */
int text_file_read(const char *path, size_t limit, struct buffer *text, struct error *err);
