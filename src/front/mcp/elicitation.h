/* Asks the person behind a stdio client for a yes, by MCP's elicitation.
 *
 * Before the modern era that is a request of ours, and the call waits. In it, the call ends with
 * the question, and the client calls again with the answer. So whoever asks must not yet have done
 * anything that could not be done twice. */
#pragma once

#include "front/mcp/revision.h"

/* What one call has to do with it. */
struct elicitation {
    enum revision revision;
    const json_t *params; /* Of its tools/call. */
    int cancel_fd;
    json_t *instead; /* If set, the result to answer with, in place of the tool's. */
};

/* `send` may be called from any thread. */
struct questions *questions_new(void (*send)(void *user, const json_t *message), void *user);
void questions_free(struct questions *questions);

/* For a client's capabilities. */
bool elicitation_is_offered(const json_t *capabilities);

/* A question that was answered with no is not put again. */
bool questions_ask(struct questions *questions, struct elicitation *call, const char *text);

/* Takes any response that the client sends. */
void questions_hear(struct questions *questions, const json_t *response);
