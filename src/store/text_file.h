#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Reads a text file that a person saved, as UTF-8 or UTF-16, into `text` as UTF-8 with no byte
 * order mark. A missing file is REASON_NO_DOCUMENT. */
int text_file_read(const char *path, size_t limit, struct buffer *text, struct error *err);

/* Reads an INI file as people and their editors save one: UTF-8 or UTF-16, any line ends,
 * indentation, comments and quoted values. */

typedef int ini_key_handler(void *user, const char *section, const char *name, const char *value,
                            struct error *err);

/* A failure names the file and the line. A missing file is REASON_NO_DOCUMENT. */
int ini_file_read(const char *path, ini_key_handler *handle, void *user, struct error *err);
int ini_text_read(const char *name, const char *text, ini_key_handler *handle, void *user,
                  struct error *err);
