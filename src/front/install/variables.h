/* What a server needs of this process's environment, since some clients pass on next to nothing. */
#pragma once

#include "store/json.h"
#include "store/settings.h"

struct entry_variables {
    json_t *values;        /* Those that may be written down. */
    struct strings secret; /* The names of the others. */
    struct strings
        needed; /* Those of them without which the server would refuse to start, or differ. */
};

int entry_variables_find(struct entry_variables *variables, const struct settings *settings,
                         const char *profile_variables, struct error *err);
void entry_variables_fini(struct entry_variables *variables);
