/* The checks and defaults of the network settings. */
#pragma once

#include "store/settings.h"

int settings_check_host(const char *value, struct error *err);
int settings_check_private(const char *value, struct error *err);
int settings_check_port(const char *value, struct error *err);

/* Afterwards `allow_hosts` is the ceiling, and every list has the spelling of policy/host.h. */
int settings_complete_network(struct settings *settings, struct error *err);

/* Adds the patterns in that spelling, without repeats. */
int settings_add_hosts(struct strings *list, const struct strings *patterns, struct error *err);

/* Adds the hosts that are allowed by default once a sandbox can see the host's data. */
void settings_add_registries(struct strings *list);
/* In a list of hosts that is given or shown, this stands for those. */
#define REGISTRIES_WORD "registries"
void settings_abbreviate_hosts(const struct strings *hosts, struct strings *out);
