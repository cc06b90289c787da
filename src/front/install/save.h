#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Replaces a file that belongs to another program, atomically, through any link to it, keeping its
 * mode and owner. A new one is private, and its folders are made. */
int config_save(const char *path, struct bytes text, struct error *err);
