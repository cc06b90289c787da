/* The common package registries: what is allowed by default once a sandbox can see the host's data.
 */
#pragma once

#include "base/strings.h"

/* In a list of hosts that is given or shown, this stands for them. */
#define REGISTRIES_WORD "registries"

void registries_add(struct strings *hosts);
/* Adds `hosts`, with that word in their place if it has them all. */
void registries_abbreviate(const struct strings *hosts, struct strings *out);

/* Adds the requests (inspection.h) that installing from `host` takes. */
void registries_add_download_rules(const char *host, struct strings *rules);
