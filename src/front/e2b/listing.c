/* Lists of sandboxes and snapshots, in pages. */
#include <time.h>

#include "front/e2b/formats.h"
#include "front/e2b/routes.h"
#include "front/e2b/stored.h"

#define PAGE_MAX 100

json_t *listing_describe(const struct api *api, const json_t *facts, bool tokens)
{
    json_t *entry = json_pack("{s:s, s:s, s:s, s:[]}", "clientID", "cubby", "envdVersion",
                              E2B_VERSION, "domain", api->domain, "volumeMounts");
    for (const char *const *key =
             WORDS("sandboxID", "templateID", "alias", "state", "startedAt", "endAt", "cpuCount",
                   "memoryMB", "diskSizeMB", "metadata", "lifecycle", "network",
                   "allowInternetAccess", tokens ? "envdAccessToken" : NULL, "trafficAccessToken");
         *key; key++)
        json_put(entry, *key, json_deep_copy(json_object_get(facts, *key)));
    return entry;
}

/* `entries` are by keys that sort by time, the last of which leads to the next page. */
static int answer_page(struct e2b_call *call, json_t *entries, struct error *err)
{
    const char *given = call_query(call, "limit"), *order = call_query(call, "order"),
               *after = call_query(call, "nextToken"), *key;
    unsigned long limit = given ? strtoul(given, NULL, 10) : PAGE_MAX;
    bool rising = order && text_equal(order, "asc");
    scoped_strings keys = { 0 };
    json_t *entry;
    if (!limit)
        return fail(err, EINVAL, "limit must be a number above 0");
    json_object_foreach (entries, key, entry)
        if (!after || !*after || (rising ? strcmp(key, after) > 0 : strcmp(key, after) < 0))
            strings_add(&keys, key);
    strings_sort(&keys);
    call->reply = json_array();
    for (size_t i = 0; i < MIN(keys.count, MIN(limit, PAGE_MAX)); i++) {
        key = keys.items[rising ? i : keys.count - 1 - i];
        json_array_append(call->reply, json_object_get(entries, key));
    }
    if (json_array_size(call->reply) < keys.count)
        request_add_header(call->request, "X-Next-Token", key);
    return 0;
}

/* RFC 3339, as clock_text() would write it. */
static int read_time(const char *text, struct clock_text *out, struct error *err)
{
    struct tm parts = { 0 };
    char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
    double fraction = rest && *rest == '.' ? strtod(rest, &rest) : 0;
    if (!rest || !(rest = strptime(rest, "%z", &parts)) || *rest || fraction >= 1)
        return fail(err, EINVAL, "startedAfter must be a time such as 2030-01-31T12:00:00Z");
    long offset = parts.tm_gmtoff;
    time_t seconds = timegm(&parts) - offset;
    *out = clock_text((uint64_t)MAX(seconds, 0) * SECOND_MS + (uint64_t)(fraction * 1000 + 0.001));
    return 0;
}

static bool has(const json_t *facts, const char *key, const char *text)
{
    return json_member_text(facts, key) && text_equal(json_member_text(facts, key), text);
}

static bool is_wanted(const struct e2b_call *call, const json_t *facts, const char *since)
{
    const char *template = call_query(call, "template"), *filter = call_query(call, "metadata");
    const char *started = json_member_text(facts, "startedAt");
    scoped_strings states = { 0 };
    for (size_t i = 0; i < call->request->query.count; i++)
        if (text_starts(call->request->query.items[i], "state="))
            strings_split(&states, call->request->query.items[i] + strlen("state="), ",");
    if (!text_starts(call->request->path, "/v2/"))
        strings_add(&states, "running");
    return started && strcmp(started, since) >= 0 &&
           (!states.count ||
            strings_contain(&states, has(facts, "state", "running") ? "running" : "paused")) &&
           (!template || has(facts, "templateID", template) || has(facts, "alias", template)) &&
           (!filter || metadata_matches(json_object_get(facts, "metadata"), filter));
}

int listing_sandboxes(struct e2b_call *call, struct error *err)
{
    struct clock_text since = { "" };
    scoped_json *all = NULL, *entries = json_object();
    if ((call_query(call, "startedAfter") &&
         read_time(call_query(call, "startedAfter"), &since, err) < 0) ||
        !(all = stored_list(&call->caller, err)))
        return error_result(err);
    leases_describe(call->api, call->caller.tenant, all);
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *facts = json_array_get(all, i);
        if (!json_member_text(facts, "sandboxID") || !is_wanted(call, facts, since.text))
            continue;
        scoped_free char *key = xformat("%s-%s", json_member_text(facts, "startedAt"),
                                        json_member_text(facts, "sandboxID"));
        json_put(entries, key, listing_describe(call->api, facts, false));
    }
    return answer_page(call, entries, err);
}

int listing_snapshots(struct e2b_call *call, struct error *err)
{
    const char *source = call_query(call, "sandboxID"), *name = call_query(call, "name");
    scoped_json *all = stored_list(&call->caller, err), *entries = json_object();
    for (size_t i = 0; i < json_array_size(all); i++) {
        const json_t *facts = json_array_get(all, i);
        const char *id = json_member_text(facts, "templateID");
        scoped_free char *key =
            xformat("%020lld-%s", json_integer_value(json_object_get(facts, "storedAt")), id);
        if (stored_is(facts, "snapshot") && (!source || has(facts, "source", source)) &&
            (!name || template_has_name(facts, name)))
            json_put(entries, key,
                     json_pack("{s:s, s:O}", "snapshotID", id, "names",
                               json_object_get(facts, "names")));
    }
    return all ? answer_page(call, entries, err) : error_result(err);
}
