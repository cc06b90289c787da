#pragma once

#include <stdint.h>

#include "base/error.h"
#include "front/mcp/session.h"
#include "store/json.h"

/* Serves MCP on standard input and output, one message a line, until the input ends or a signal
 * asks. Afterwards descriptor 1 is standard error, so nothing else can reach the client. */
int mcp_serve_stdio(struct context *context, const struct toolset *toolset,
                    const struct strings *only_tools, struct error *err);

struct mcp_lines {
    int input_fd, output_fd;
    int stop_fd;      /* An eventfd. */
    size_t max_bytes; /* Of one line. */
};

/* The same on descriptors that stay the caller's. Exits if a call will not end. */
void mcp_serve_lines(struct context *context, const struct toolset *toolset,
                     const struct strings *only_tools, const struct mcp_lines *lines);

/* Finds the id of a request that is too large or too broken to parse, so that its sender gets an
 * error at once instead of waiting for a timeout. It takes the text in pieces and keeps none. */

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

/* What a process needs in order to be a server, whatever its transport. */

#define PROCESS_FILES_WANTED ((uint64_t)8192) /* Several for each call in progress. */

/* Raises the limit on descriptors to `count`, as far as the hard limit allows. */
void process_allow_files(uint64_t count);

/* An eventfd, never to be closed, that becomes readable at SIGTERM, SIGINT or SIGHUP. The same
 * signal again ends the process at once, even if it is stuck writing. */
int process_catch_stop(struct error *err);
