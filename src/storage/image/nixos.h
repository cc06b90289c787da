/* The host image on NixOS, whose programs are in /nix/store. So are copies of the user's flakes and
 * of the system's settings, so only what the installed programs refer to is shown. */
#pragma once

#include "storage/image/skeleton.h"

#define NIX_STORE "/nix/store"
#define NIXOS_SYSTEM "/run/current-system"
#define NIXOS_PROGRAMS NIXOS_SYSTEM "/sw"

/* Adds the links into the store, and a place for each entry to show. Elsewhere it does nothing. */
int nixos_fill_layer(const struct skeleton *skeleton, struct error *err);
