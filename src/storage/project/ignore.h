/* The rules of .gitignore files. Git's own code reads them only from a real folder, and the
 * sandbox's view of its project is not one on the host. */
#pragma once

#include "base/buffer.h"
#include "base/strings.h"

#define IGNORE_FILE_MAX (256 * KIB)
#define IGNORE_RULES_MAX 10000 /* In a folder and those above it. */

/* The rules of one folder. Zero is the top of the project, with none. */
struct ignore {
    const struct ignore *parent;
    size_t depth; /* How many components the folder's path has. */
    struct ignore_rule *rules;
    size_t count;
};

/* Later rules win. A file that passes either limit adds none. */
void ignore_add(struct ignore *ignore, const char *text, size_t size);
void ignore_fini(struct ignore *ignore);

/* For an entry of that folder, by its path from the top of the project. The caller sees to it that
 * everything in an ignored folder is ignored. */
bool ignore_matches(const struct ignore *ignore, const char *path, bool is_folder);
