/* The settings of the docker and podman backends. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

struct container_settings {
    bool read_only;
    struct strings cap_drop, security_opts, flags;
    char *runtime; /* NULL for the engine's own choice. */
    char *scope;   /* NULL for the user's name. */
};

/* The bit of a capability, named with or without CAP_ in any case: every bit for ALL, and 0 for
 * what is no capability. */
uint64_t container_capability_bits(const char *name);
/* Without CAP_. NULL past the last. */
const char *container_capability_name(unsigned number);

int container_check_scope(const char *scope, struct error *err);
