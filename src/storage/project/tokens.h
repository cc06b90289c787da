/* Recognising credentials in a file's contents. */
#pragma once

#include "base/buffer.h"

#define TOKENS_FILE_MAX (64 * KIB)

/* A private key, or a token in the form that a well-known service issues. */
bool tokens_find_issued(struct bytes text);

/* For a file of settings, by its name: a long random value under a key such as "api_key". */
bool tokens_find_assigned(const char *name, struct bytes text);

/* Appends `text` without the user and password of any URL that could hold a token. */
void tokens_strip_urls(struct bytes text, struct buffer *out);

/* Whether a file of this name usually holds a program's settings. */
bool tokens_is_settings(const char *name);
