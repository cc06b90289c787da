#pragma once

#include "front/mcp/session.h"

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
