/* What must not be written into a client's configuration or a plugin, as far as its text shows. */
#pragma once

#include <stdbool.h>

/* In any case. `parts` ends at NULL. */
bool contains_any(const char *text, const char *const *parts);
bool name_is_secret(const char *name);
/* NAME=VALUE with such a name, or a URL with a log-in. */
bool value_is_secret(const char *value);
