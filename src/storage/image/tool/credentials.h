/* The operator's log-in for a registry, from where Docker keeps it. */
#pragma once

#include "base/error.h"
#include "base/memory.h"

struct credentials {
    char *basic;         /* USER:PASSWORD in base64, or NULL. */
    char *refresh_token; /* Or NULL. */
};

void credentials_fini(struct credentials *credentials);
#define scoped_credentials scoped(credentials_fini) struct credentials

/* Fills a zeroed struct. Having none is no failure. */
int credentials_find(const char *registry, struct credentials *credentials, struct error *err);
