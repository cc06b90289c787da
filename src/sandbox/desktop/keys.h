/* Text and the names of keys, as X keysyms. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/memory.h"

#define KEY_SHIFT 0xffe1

struct keys {
    uint32_t *keysyms;
    size_t count;
};

void keys_fini(struct keys *keys);
#define scoped_keys scoped(keys_fini) struct keys

/* Both take a zeroed `keys`, and fail with EINVAL and what is valid. */

/* One key for each character. */
int keys_from_text(struct keys *keys, const char *text, struct error *err);
/* The keys of "ctrl+shift+t", in the order of pressing. A letter means its key, in either case. */
int keys_from_chord(struct keys *keys, const char *chord, struct error *err);

/* These two are about a US keyboard. */
bool key_is_foreign(uint32_t keysym);
bool key_needs_shift(uint32_t keysym);
