/* A stream to the guest through `flyctl ssh console`, over Fly's private network. */
#pragma once

#include "backend/backend.h"
#include "backend/fly/site.h"

/* Returns a socket once the guest's side has answered. EAGAIN if another try may work. */
int fly_console_open(const struct fly_site *site, const char *machine_id, struct program *stream,
                     struct error *err);

/* Adds what flyctl says its version is. */
int fly_console_probe(const struct fly_site *site, struct strings *notes, struct error *err);
