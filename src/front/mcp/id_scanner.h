/* Finds the id of a request that is too large or too broken to parse, so that its sender gets an
 * error at once instead of waiting for a timeout. It takes the text in pieces and keeps none. */
#pragma once

#include "store/json.h"

/* Start from zero. */
struct id_scanner {
    size_t depth;
    bool in_string, escaped;
    char member[256]; /* The start of the current top-level member. */
    size_t length;
    char id[256];
};

void id_scanner_feed(struct id_scanner *scanner, const char *data, size_t size);

/* NULL if none was found. */
json_t *id_scanner_result(struct id_scanner *scanner);
