/* The size and the order of a tool's result, so that no client cuts it. docs/reference/mcp.md has
 * the reasons. */
#pragma once

#include "store/json.h"

/* The text_weight() that a tool gives its bulk by default. The rest is for small fields and notes.
 */
#define RESULT_BUDGET 14000
/* Past this, a result that was not asked to be large loses the end of its longest list. */
#define RESULT_TEXT_MAX 24000

/* Of a member of a large result, or of an item in one of its lists. */
size_t result_weight(const json_t *value);

/* Puts the small members first, and returns the text for the caller to free. */
char *result_finish(json_t *result, bool bounded);
