/* Remedies in the terms of whoever asked: flags for a person, arguments and tools for a model. */
#pragma once

#include "sandbox/sandbox.h"

extern const struct wording wording_for_commands, wording_for_tools, wording_for_programs;
