/* What cubby knows of each coding agent: a section of agents.ini, its own or the user's. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

struct agent {
    char *name, *program, *folder, *folder_variable, *advice;
    struct strings copy, secrets, base_urls, logins, login_details, hosts, env, script;
};

/* The user's section takes the place of cubby's. `agent` needs agent_fini() even if this fails. */
int agent_find(struct agent *agent, const char *name, struct error *err);
void agent_fini(struct agent *agent);

/* Where a path of its row is on the host, and in the sandbox. The caller frees both. */
char *agent_host_path(const struct agent *agent, const char *path);
char *agent_guest_path(const struct agent *agent, const char *path);
