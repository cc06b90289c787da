/* The kinds of file that count as an artifact of code, for the guest and the host alike. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"

#define ARTIFACT_UNKNOWN "application/octet-stream"

struct artifact_kind {
    const char *suffix, *mime_type;
    bool visual; /* A picture or a page, which is an artifact in any sandbox. */
};

static inline struct artifact_kind artifact_kind(const char *path)
{
    static const struct artifact_kind kinds[] = {
        { ".png", "image/png", true },     { ".jpg", "image/jpeg", true },
        { ".jpeg", "image/jpeg", true },   { ".gif", "image/gif", true },
        { ".svg", "image/svg+xml", true }, { ".pdf", "application/pdf", true },
        { ".html", "text/html", true },    { ".csv", "text/csv" },
        { ".json", "application/json" },   { ".md", "text/markdown" },
        { ".txt", "text/plain" },          { ".zip", "application/zip" },
    };
    const char *suffix = strrchr(path, '.');
    for (size_t i = 0; suffix && i < COUNT_OF(kinds); i++)
        if (strcasecmp(suffix, kinds[i].suffix) == 0)
            return kinds[i];
    return (struct artifact_kind){ .mime_type = ARTIFACT_UNKNOWN };
}

static inline const char *artifact_mime_type(const char *path)
{
    return artifact_kind(path).mime_type;
}
