/* Bringing plots out of a sandbox, within a budget that every client accepts. */
#pragma once

#include "sandbox/sandbox.h"

#define PLOTS_MAX 20
#define PLOTS_BYTES_MAX (600 * KIB) /* 800 KiB in base64. */

/* A client may reject the whole result over one broken picture, as a killed job can leave. */
bool plots_is_whole_png(const struct buffer *data);

/* Calls `show` for each PNG that fits, in order. What is left out gets a note. */
void plots_fetch(struct sandbox *sandbox, const struct strings *paths,
                 void (*show)(void *user, struct bytes png), void *user, struct strings *notes);
