/* Counters for /metrics, in Prometheus's text format. They name no tenant and no sandbox. */
#pragma once

#include "front/tools/toolset.h"

struct metrics *metrics_new(const struct toolset *toolset);
void metrics_free(struct metrics *metrics);

void metrics_count_response(struct metrics *metrics, int status);

enum call_ending { CALL_OK, CALL_ERROR, CALL_CANCELLED };
void metrics_count_call(struct metrics *metrics, const struct tool *tool, enum call_ending ending,
                        uint64_t duration_ms);

struct metrics_gauges {
    size_t connections, calls, sandboxes;
};
void metrics_print(const struct metrics *metrics, const struct metrics_gauges *gauges,
                   struct buffer *out);
