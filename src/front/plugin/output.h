/* Markdown in which other people's text stays text. */
#pragma once

#include "base/buffer.h"
#include "base/strings.h"

/* Appends `format`, in which each of these takes a string: %t is text on one line, %c is the same
 * as code, %y is a quoted YAML value, and %m is Markdown of our own. */
void markdown_add(struct buffer *page, const char *format, ...);
/* The same, as a new item of a list. */
void markdown_note(struct strings *notes, const char *format, ...);
/* A bullet for each item, which is Markdown. */
void markdown_list(struct buffer *page, const struct strings *items);
