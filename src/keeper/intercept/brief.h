/* What cubby-intercept is told at its start: the policy, and the secrets' values. A front end
 * writes it to a sealed file in memory, which the supervisor passes on unread. */
#pragma once

#include "base/program.h"
#include "policy/inspection.h"

#define INTERCEPT_VARIABLES "SSL_CERT_FILE SSL_CERT_DIR " RUNTIME_VARIABLES

#define SECRET_MIN 8 /* A shorter one would be masked wherever it turned up by chance. */
#define SECRET_MAX (16 * KIB)
#define PLACEHOLDER_MIN 16

struct brief {
    struct network_policy policy;
    struct strings values; /* NAME=VALUE */
};

/* The value of that variable of ours, or NULL if it cannot serve as a secret. */
const char *secret_value(const char *name, struct error *err);

/* Returns the file. A secret with no value is left out, and requests that need it are refused. */
int brief_write(const struct network_policy *policy, struct error *err);
int brief_read(int fd, struct brief *brief, struct error *err);
