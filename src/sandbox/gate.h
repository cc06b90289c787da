/* The gate: who may do what to a sandbox that exists. sandbox_open_for() is the only way to one for
 * every front end, and it asks here.
 *
 * A person may do anything. A model may use only what its own server could have made, so that a
 * sandbox is never a way round the operator's settings. */
#pragma once

#include "sandbox/sandbox.h"

/* False if the sandbox does not exist for the caller. The store has already told tenants apart. */
bool gate_shows(const struct caller *caller, const struct record *record);

/* EPERM, with the reason, unless the caller may. `record` is NULL if it is damaged. */
int gate_admit(const struct caller *caller, const char *id, const struct record *record,
               enum operation operation, struct error *err);
