#include "front/http/metrics.h"

#include "base/clock.h"
#include "base/file.h"
#include "config.h"

#define STATUS_LIMIT 600

static const unsigned bounds_ms[] = { 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10000, 60000 };
static const char *const endings[] = { "ok", "error", "cancelled" };

struct tool_counts {
    uint64_t by_ending[COUNT_OF(endings)], within[COUNT_OF(bounds_ms)], count, total_ms;
};

struct metrics {
    const struct toolset *toolset;
    uint64_t started_ms, responses[STATUS_LIMIT];
    size_t tool_count;
    struct tool_counts tools[];
};

struct metrics *metrics_new(const struct toolset *toolset)
{
    size_t count = toolset_count(toolset);
    struct metrics *metrics = xalloc(sizeof *metrics + count * sizeof metrics->tools[0]);
    metrics->toolset = toolset;
    metrics->started_ms = clock_wall_ms();
    metrics->tool_count = count;
    return metrics;
}

void metrics_free(struct metrics *metrics)
{
    free(metrics);
}

void metrics_count_response(struct metrics *metrics, int status)
{
    metrics->responses[status]++;
}

void metrics_count_call(struct metrics *metrics, const struct tool *tool, enum call_ending ending,
                        uint64_t duration_ms)
{
    size_t index = 0;
    while (index < metrics->tool_count && toolset_at(metrics->toolset, index) != tool)
        index++;
    if (index == metrics->tool_count)
        return;
    struct tool_counts *counts = &metrics->tools[index];
    counts->by_ending[ending]++;
    counts->count++;
    counts->total_ms += duration_ms;
    for (size_t i = 0; i < COUNT_OF(bounds_ms); i++)
        counts->within[i] += duration_ms <= bounds_ms[i];
}

static void print_heading(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void print_gauge(struct buffer *out, const char *name, const char *help, uint64_t value)
{
    print_heading(out, name, "gauge", help);
    buffer_printf(out, "%s %ju\n", name, (uintmax_t)value);
}

static void print_calls(const struct metrics *metrics, struct buffer *out)
{
    const char *name = "cubby_tool_calls_total";
    print_heading(out, name, "counter", "Tool calls that have ended.");
    for (size_t i = 0; i < metrics->tool_count; i++)
        for (size_t j = 0; metrics->tools[i].count && j < COUNT_OF(endings); j++)
            buffer_printf(out, "%s{tool=\"%s\",outcome=\"%s\"} %ju\n", name,
                          toolset_at(metrics->toolset, i)->name, endings[j],
                          (uintmax_t)metrics->tools[i].by_ending[j]);
}

static void print_durations(const struct metrics *metrics, struct buffer *out)
{
    const char *name = "cubby_tool_call_duration_seconds";
    print_heading(out, name, "histogram", "How long tool calls took.");
    for (size_t i = 0; i < metrics->tool_count; i++) {
        const struct tool_counts *counts = &metrics->tools[i];
        const char *tool = toolset_at(metrics->toolset, i)->name;
        if (!counts->count)
            continue;
        for (size_t j = 0; j < COUNT_OF(bounds_ms); j++)
            buffer_printf(out, "%s_bucket{tool=\"%s\",le=\"%g\"} %ju\n", name, tool,
                          bounds_ms[j] / 1000.0, (uintmax_t)counts->within[j]);
        buffer_printf(out, "%s_bucket{tool=\"%s\",le=\"+Inf\"} %ju\n", name, tool,
                      (uintmax_t)counts->count);
        buffer_printf(out, "%s_sum{tool=\"%s\"} %.3f\n", name, tool,
                      (double)counts->total_ms / 1000);
        buffer_printf(out, "%s_count{tool=\"%s\"} %ju\n", name, tool, (uintmax_t)counts->count);
    }
}

static void print_process(const struct metrics *metrics, struct buffer *out)
{
    scoped_buffer status = { 0 };
    scoped_strings fds = { 0 };
    scoped_fd folder = folder_open(AT_FDCWD, "/proc/self/fd");
    if (folder_list(folder, &fds) == 0)
        print_gauge(out, "process_open_fds", "Open file descriptors.", fds.count);
    if (file_read(AT_FDCWD, "/proc/self/status", MIB, &status) == 0)
        print_gauge(out, "process_resident_memory_bytes", "Resident memory.",
                    text_number_after(buffer_text(&status), "VmRSS:", 0) * KIB);
    print_gauge(out, "process_start_time_seconds", "When the server started, since 1970.",
                metrics->started_ms / SECOND_MS);
}

void metrics_print(const struct metrics *metrics, const struct metrics_gauges *gauges,
                   struct buffer *out)
{
    print_heading(out, "cubby_build_info", "gauge", "The version of cubby.");
    buffer_append_text(out, "cubby_build_info{version=\"" CUBBY_VERSION "\"} 1\n");
    print_heading(out, "cubby_http_requests_total", "counter", "Requests answered, by status.");
    for (int status = 0; status < STATUS_LIMIT; status++)
        if (metrics->responses[status])
            buffer_printf(out, "cubby_http_requests_total{code=\"%d\"} %ju\n", status,
                          (uintmax_t)metrics->responses[status]);
    print_gauge(out, "cubby_http_connections", "Open connections.", gauges->connections);
    print_gauge(out, "cubby_tool_calls_in_progress", "Tool calls in progress.", gauges->calls);
    print_gauge(out, "cubby_sandboxes", "Sandboxes that the asking token can see.",
                gauges->sandboxes);
    print_calls(metrics, out);
    print_durations(metrics, out);
    print_process(metrics, out);
}
