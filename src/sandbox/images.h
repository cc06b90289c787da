/* Making an image of what a sandbox wrote. */
#pragma once

#include "sandbox/sandbox.h"

/* For a new sandbox: fails unless its files could be one more layer of its image. */
int images_check_base(const struct sandbox *sandbox, struct error *err);

/* Stops it and takes its files, so it is then only good to destroy. `name` is a reference's, and
 * `variables` are NAME=VALUE. */
int images_adopt(const struct caller *caller, const char *id, const char *name,
                 const struct strings *variables, struct error *err);
