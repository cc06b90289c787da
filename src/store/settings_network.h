/* The checks and defaults of the network settings. */
#pragma once

#include "policy/registries.h"
#include "store/settings.h"

int settings_check_host(const char *value, struct error *err);
int settings_check_private(const char *value, struct error *err);
int settings_check_port(const char *value, struct error *err);
int settings_check_secret(const char *value, struct error *err);
int settings_check_request(const char *value, struct error *err);

/* Afterwards `allow_hosts` is the ceiling, and every list has the spelling of policy/host.h. */
int settings_complete_network(struct settings *settings, struct error *err);

/* Fills `allow_hosts` and `download_hosts`, which must be empty, from a list as it was given. With
 * `sees_data`, any registry that the list does not name takes only downloads. */
int settings_settle_hosts(struct settings *settings, const struct strings *given, bool sees_data,
                          struct error *err);

/* Adds the patterns in that spelling, without repeats. */
int settings_add_hosts(struct strings *list, const struct strings *patterns, struct error *err);
