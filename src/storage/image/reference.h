/* Image names, as Docker writes them: [REGISTRY/]REPOSITORY[:TAG][@sha256:HEX]. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

#define REFERENCE_MAX 400
#define DOCKER_HUB "docker.io"

struct reference {
    char *registry, *repository;
    char *version; /* The digest if there is one, or else the tag. */
    char *name;    /* The one spelling under which it is stored, such as "debian:latest". */
};

void reference_fini(struct reference *reference);
#define scoped_reference scoped(reference_fini) struct reference

/* `reference` must be zeroed. */
int reference_parse(struct reference *reference, const char *text, struct error *err);

/* Whether an --allow-image pattern covers it. Only a pattern that names a registry, or a lone "*",
 * reaches past Docker Hub. */
bool reference_matches(const struct reference *reference, const char *glob);

/* "sha256:" and 64 digits. */
bool reference_is_digest(const char *text);
/* The 64 digits alone. */
bool reference_is_hash(const char *text);
