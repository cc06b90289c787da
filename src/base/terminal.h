/* What a program wrote to a terminal, as the text that a person would have read there. */
#pragma once

#include "base/buffer.h"

#define TERMINAL_ROWS 50
#define TERMINAL_COLUMNS 200

/* Plays `output` on an empty screen, and appends every line that left the screen and then the
 * screen itself. Lines that wrapped are joined again. */
void terminal_render(struct buffer *text, struct bytes output);

/* How many bytes at the end begin an escape sequence that a cut left unfinished. */
size_t terminal_unfinished_tail(struct bytes output);
