/* Bearer tokens, and the tenant that each stands for. docs/reference/http.md has the file's format.
 */
#pragma once

#include <sha2.h>

#include "sandbox/sandbox.h"

#define TENANT_MAX 32

struct token {
    uint8_t digest[SHA256_DIGEST_LENGTH];
    char tenant[TENANT_MAX + 1]; /* Empty if it sees every sandbox. */
    bool weak;
};

struct token_list {
    struct token *items; /* For the caller to free, after a failure too. */
    size_t count;
};

/* Adds the tokens in the text of a token file. No message quotes it. */
int token_list_parse(struct token_list *list, const char *text, size_t size, struct error *err);

/* Takes `operator_token` if given, and otherwise what the settings say. NULL on failure. */
struct tokens *tokens_new(struct context *context, const char *operator_token, struct error *err);
void tokens_free(struct tokens *tokens);

/* The token in an Authorization header, valid until the next call, or NULL if it is not one of
 * ours. The file is read again if it has changed. */
const struct token *tokens_check(struct tokens *tokens, const char *authorization);
