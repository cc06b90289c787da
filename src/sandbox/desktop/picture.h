/* PNG, through libpng, which is loaded for the first screenshot. */
#pragma once

#include "sandbox/desktop/rfb.h"

/* Replaces `png` with the frame, whose pixels must have arrived. */
int picture_encode(const struct rfb *frame, struct buffer *png, struct error *err);
