/* What the image commands share. */
#pragma once

#include "front/cli/command.h"
#include "storage/image/reference.h"

/* image.c */

/* Reads the name of an image that is made here, and so has no digest, into the audit log too. */
int image_command_local_name(struct invocation *invocation, const char *text,
                             struct reference *reference, struct error *err);

/* image_build.c */
int image_command_build(struct invocation *invocation, struct error *err);
