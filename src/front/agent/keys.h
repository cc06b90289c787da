/* Finds the keys or the log-in that an agent would use, and makes them the sandbox's secrets. */
#pragma once

#include "front/agent/table.h"
#include "store/settings.h"

/* Adds to loaded `settings` the secrets and their hosts, and to `env` what the agent may see. */
int keys_grant(const struct agent *agent, struct settings *settings, struct strings *env,
               struct error *err);
