/* What cubby stores as JSON: an object with a "version". One from a newer cubby is refused. */
#pragma once

#include "base/error.h"
#include "store/json.h"

struct document_format {
    int version;
    size_t max_bytes;
    const char *what; /* For errors, as in "the sandbox's record". */
};

/* ENOTSUP if it is newer than `version`, and REASON_DAMAGED if it has no version. */
int document_check(const json_t *document, int version, const char *what, struct error *err);

/* Reads and checks it. REASON_NO_DOCUMENT if there is no such file. */
int document_load(const struct document_format *format, int dir_fd, const char *name,
                  json_t **document, struct error *err);

/* Gives it the format's version, and replaces the file atomically. */
int document_save(const struct document_format *format, int dir_fd, const char *name,
                  json_t *document, bool durable, struct error *err);
