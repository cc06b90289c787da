/* Fly's API token. It travels only in pipes and in flyctl's environment. */
#pragma once

#include "link/message.h"

/* From the file, or with NULL from FLY_TOKEN_VARIABLE. Returns the value of an Authorization
 * header, for the caller to free. */
char *fly_token_load(const char *file, struct error *err);
/* The same from the token's text. NULL if it cannot be one. */
char *fly_token_parse(const char *text);

/* As program_quote(), for words that may repeat any part of the token. */
void fly_token_quote(const char *authorization, struct bytes said, struct error *err);
