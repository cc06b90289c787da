/* Gives an agent the user's settings, rules and skills, without the credentials among them. */
#pragma once

#include "front/agent/table.h"
#include "sandbox/sandbox.h"

/* The caller gets a notice of each file that was left out or had something taken from it. */
int home_furnish(const struct agent *agent, struct sandbox *sandbox, struct error *err);
