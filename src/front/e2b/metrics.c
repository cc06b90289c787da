/* A sandbox's use of its limits. It is measured when it is asked for. */
#include "front/e2b/routes.h"
#include "sandbox/status.h"

#define SAMPLES_MAX 1000

static json_int_t number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

/* The share of the CPUs is that since the last sample, or since the box started. */
static void add_sample(struct lease *lease, const json_t *status)
{
    const json_t *usage = json_object_get(status, "usage"), *facts = lease->facts;
    const json_t *before = json_object_get(
        json_array_get(lease->samples, json_array_size(lease->samples) - 1), "usage");
    if (number(usage, "clock_ms") <= number(before, "clock_ms"))
        before = NULL;
    double spent = (double)MAX(number(usage, "cpu_ms") - number(before, "cpu_ms"), 0),
           had = (double)MAX(number(usage, "clock_ms") - number(before, "clock_ms"), 1) *
                 (double)number(facts, "cpuCount");
    uint64_t now_ms = clock_wall_ms();
    json_t *sample = json_pack(
        "{s:s, s:I, s:I, s:f, s:I, s:I, s:i, s:I, s:I}", "timestamp", clock_text(now_ms).text,
        "timestampUnix", (json_int_t)(now_ms / SECOND_MS), "cpuCount", number(facts, "cpuCount"),
        "cpuUsedPct", MIN(100 * spent / had, 100), "memUsed", number(usage, "memory_bytes"),
        "memTotal", number(facts, "memoryMB") * (json_int_t)MIB, "memCache", 0, "diskUsed",
        number(status, "disk_bytes"), "diskTotal", number(facts, "diskSizeMB") * (json_int_t)MIB);
    lease->samples = lease->samples ? lease->samples : json_array();
    json_array_append_new(
        lease->samples, json_pack("{s:o, s:o}", "usage", json_deep_copy(usage), "sample", sample));
    if (json_array_size(lease->samples) > SAMPLES_MAX)
        json_array_remove(lease->samples, 0);
}

int metrics_get(struct e2b_call *call, struct error *err)
{
    const char *start = call_query(call, "start"), *end = call_query(call, "end");
    scoped_json *status = json_object();
    if (call_find_lease(call, err) < 0 ||
        (!call->lease->paused && status_usage(&call->sandbox, status, err) < 0))
        return error_result(err);
    LOCKED(&call->lease->lock);
    if (json_object_size(status))
        add_sample(call->lease, status);
    call->reply = json_array();
    for (size_t i = 0; i < json_array_size(call->lease->samples); i++) {
        const json_t *sample = json_object_get(json_array_get(call->lease->samples, i), "sample");
        json_int_t at = number(sample, "timestampUnix");
        if ((!start || at >= strtoll(start, NULL, 10)) && (!end || at <= strtoll(end, NULL, 10)))
            json_array_append_new(call->reply, json_deep_copy(sample));
    }
    return 0;
}
