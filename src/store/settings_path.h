#pragma once

#include <stdbool.h>

#include "base/error.h"

/* An absolute path from one that a user wrote, for the caller to free; NULL on failure. In a file
 * it must not depend on the working directory. */
char *settings_parse_path(const char *text, bool in_file, struct error *err);
