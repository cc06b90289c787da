/* Finds a program as the user's shell would. */
#pragma once

#include <stdbool.h>

#include "base/error.h"
#include "base/strings.h"

/* `name` is a path, or is on our PATH. The shim of a version manager such as pyenv is replaced by
 * the program that it would run, and nothing in the real `changeable` folders has a say in that.
 * The caller frees the result. A failure is ENOENT, or EPERM for a manager in those folders. */
char *lookup_program(const char *name, const struct strings *changeable, struct error *err);

bool lookup_is_program(const char *path);
