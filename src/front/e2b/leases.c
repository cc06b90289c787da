#include "front/e2b/leases.h"

#include <stdatomic.h>

#include "base/random.h"
#include "base/units.h"
#include "base/utf8.h"
#include "front/e2b/steps.h"
#include "front/e2b/stored.h"
#include "sandbox/pause.h"
#include "store/audit.h"

#define STORE_AHEAD_MS MINUTE_MS /* Of the end of a paused sandbox's lifetime. */

struct lease *lease_hold(struct lease *lease)
{
    LOCKED(&lease->api->lock);
    lease->references++;
    return lease;
}

static bool let_go(struct lease *lease)
{
    LOCKED(&lease->api->lock);
    return !--lease->references;
}

void lease_drop(struct lease **lease)
{
    struct lease *self = take(*lease);
    if (!self || !let_go(self))
        return;
    commands_forget(self);
    watchers_forget(self);
    code_contexts_forget(self);
    json_decref(self->facts);
    json_decref(self->network);
    json_decref(self->samples);
    free(self->id);
    free(self->tenant);
    free(self);
}

struct lease *lease_search(struct api *api,
                           bool (*matches)(const struct lease *lease, const void *user),
                           const void *user)
{
    struct lease *lease;
    LOCKED(&api->lock);
    LIST_FOREACH (lease, &api->leases, entry)
        if (matches(lease, user))
            break;
    if (lease)
        lease->references++;
    return lease;
}

static bool is_visible(const struct lease *lease, const char *tenant)
{
    return !tenant || (lease->tenant && text_equal(lease->tenant, tenant));
}

static bool is_named(const struct lease *lease, const void *user)
{
    const char *const *wanted = user;
    return text_equal(lease->id, wanted[0]) && is_visible(lease, wanted[1]);
}

struct lease *lease_find(struct api *api, const char *id, const char *tenant)
{
    return lease_search(api, is_named, (const char *[]){ id, tenant });
}

static void invent(json_t *facts, const char *key, size_t length)
{
    scoped_free char *value = random_name("", length);
    if (!json_object_get(facts, key))
        json_put(facts, key, json_string(value));
}

static struct lease *lease_new(struct api *api, const struct record *record, json_t *facts)
{
    struct lease *lease = xalloc(sizeof *lease);
    json_put_number(facts, "cpuCount",
                    record->limits.cpu_millis ? limits_whole_cpus(&record->limits)
                                              : (uint64_t)sysconf(_SC_NPROCESSORS_ONLN));
    json_put_number(facts, "memoryMB", record->limits.memory_bytes / MIB);
    json_put_number(facts, "diskSizeMB", record->limits.disk_bytes / MIB);
    if (!json_object_get(facts, "startedAt"))
        json_put(facts, "startedAt", json_string(clock_text(record->created_ms).text));
    *lease = (struct lease){ .api = api,
                             xstrdup(record->id),
                             text_copy(record->tenant),
                             .facts = json_incref(facts),
                             record->created_ms + record->lifetime_ms -
                                 MIN(STORE_AHEAD_MS, record->lifetime_ms / 20),
                             .references = 2,
                             .lock = PTHREAD_MUTEX_INITIALIZER,
                             PTHREAD_COND_INITIALIZER };
    lease->caller = (struct caller){ api->context, -1, .tenant = lease->tenant };
    TAILQ_INIT(&lease->code_contexts);
    lease_set_timeout(lease, E2B_TIMEOUT_MS);
    LOCKED(&api->lock);
    LIST_INSERT_HEAD(&api->leases, lease, entry);
    return lease;
}

struct lease *lease_start(struct api *api, const struct caller *caller,
                          struct sandbox_options options, const json_t *facts, uint64_t timeout_ms,
                          struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_strings env = { 0 };
    scoped_json *own = json_deep_copy(facts);
    invent(own, "sandboxID", 20);
    invent(own, "envdAccessToken", 32);
    invent(own, "trafficAccessToken", 32);
    options.id = json_member_text(own, "sandboxID");
    strings_add(&env, "E2B_SANDBOX=true");
    strings_adopt(&env, xformat("E2B_SANDBOX_ID=%s", options.id));
    strings_adopt(&env, xformat("E2B_TEMPLATE_ID=%s", json_member_text(own, "templateID")));
    if (options.env)
        strings_extend(&env, options.env);
    options.env = &env;
    options.user = "user";
    options.without_project = options.never_idle = true;
    if (lease_check_timeout(api, timeout_ms, err) < 0 ||
        sandbox_create(caller, &options, &sandbox, err) < 0)
        return NULL;
    scoped_lease *lease = lease_new(api, &sandbox.record, own);
    if ((fd_is_readable(api->stopped_fd) ? fail_cancelled(err) : steps_start(&sandbox, own, err)) ==
        0) {
        lease_set_timeout(lease, timeout_ms);
        return take(lease);
    }
    lease_end(lease, &(struct error){ 0 });
    return NULL;
}

static json_t *describe(const struct lease *lease)
{
    json_t *facts = json_deep_copy(lease->facts);
    json_put(facts, "state", json_string(lease->paused ? "paused" : "running"));
    json_put(facts, "endAt", json_string(clock_text(lease->end_ms).text));
    if (lease->network)
        json_object_update_new(facts, json_deep_copy(lease->network));
    return facts;
}

json_t *lease_describe(struct lease *lease)
{
    LOCKED(&lease->api->lock);
    return describe(lease);
}

void leases_describe(struct api *api, const char *tenant, json_t *list)
{
    const struct lease *lease;
    LOCKED(&api->lock);
    LIST_FOREACH (lease, &api->leases, entry)
        if (is_visible(lease, tenant))
            json_array_append_new(list, describe(lease));
}

/* The caller has a reference of its own. False if it was gone already. */
static bool withdraw(struct lease *lease)
{
    LOCKED(&lease->api->lock);
    if (lease->gone)
        return false;
    lease->gone = true;
    lease->references--;
    LIST_REMOVE(lease, entry);
    return true;
}

int lease_open(struct lease *lease, const struct caller *caller, struct sandbox *sandbox,
               struct error *err)
{
    int result = lease->gone ? store_deny_existence(lease->id, err)
                             : sandbox_open(caller, lease->id, sandbox, err);
    if (failed_as(result, err, REASON_NO_SANDBOX))
        withdraw(lease);
    return result;
}

int lease_check_timeout(const struct api *api, uint64_t timeout_ms, struct error *err)
{
    uint64_t most_ms = api->context->settings->lifetime_ms;
    /* The SDKs send the usual one unasked. The sandbox's lifetime still holds. */
    if (timeout_ms > MAX(most_ms, E2B_TIMEOUT_MS))
        return fail(err, EINVAL,
                    "the timeout is over the operator's ceiling of %s (--max-lifetime)",
                    units_duration(most_ms).text);
    return 0;
}

static void set_timeout(struct lease *lease, uint64_t timeout_ms)
{
    lease->timeout_ms = timeout_ms;
    lease->end_ms = MIN(clock_wall_ms() + timeout_ms, lease->ends_by_ms);
}

void lease_set_timeout(struct lease *lease, uint64_t timeout_ms)
{
    LOCKED(&lease->api->lock);
    set_timeout(lease, timeout_ms);
}

/* A box that has stopped has no processes to pause or resume. */
static int set_paused(struct lease *lease, bool paused, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (lease_open(lease, &lease->caller, &sandbox, err) < 0 ||
        ((paused ? sandbox_pause : sandbox_resume)(&sandbox, err) < 0 &&
         err->reason != REASON_DISCONNECTED))
        return error_result(err);
    LOCKED(&lease->api->lock);
    lease->paused = paused;
    lease->expiring = lease->expiring && paused;

    lease->end_ms = clock_wall_ms() + (paused ? 0 : E2B_TIMEOUT_MS);
    return 0;
}

int lease_end(struct lease *lease, struct error *err)
{
    return withdraw(lease) ? sandbox_destroy(&lease->caller, lease->id, true, err)
                           : store_deny_existence(lease->id, err);
}

int lease_park(struct lease *lease, struct error *err)
{
    scoped_json *facts = lease_describe(lease);
    json_put(facts, "state", json_string("paused"));
    return stored_park(&lease->caller, facts, err) < 0 ? error_result(err) : lease_end(lease, err);
}

int lease_pause(struct lease *lease, bool keeps_processes, struct error *err)
{
    if (lease->paused)
        return fail(err, EEXIST, "sandbox '%s' is already paused", lease->id);
    return keeps_processes ? set_paused(lease, true, err) : lease_park(lease, err);
}

static int resume(struct lease *lease, struct error *err)
{
    if (lease->gone)
        return store_deny_existence(lease->id, err);
    return !lease->paused ? 0 : set_paused(lease, false, err) < 0 ? error_result(err) : 1;
}

int lease_resume(struct lease *lease, uint64_t timeout_ms, struct error *err)
{
    int resumed = resume(lease, err);
    LOCKED(&lease->api->lock);
    if (resumed > 0 || (resumed == 0 && clock_wall_ms() + timeout_ms > lease->end_ms))
        set_timeout(lease, timeout_ms);
    return resumed;
}

static bool is_paused(struct lease *lease, uint64_t *timeout_ms)
{
    LOCKED(&lease->api->lock);
    *timeout_ms = lease->timeout_ms;
    return lease->paused;
}

int lease_wake(struct lease *lease, struct error *err)
{
    uint64_t timeout_ms;
    if (!is_paused(lease, &timeout_ms))
        return 0;
    if (json_is_true(json_object_get(json_object_get(lease->facts, "lifecycle"), "autoResume"))) {
        IN_TURN(lease->api, lease->id);
        int resumed = lease_resume(lease, MAX(timeout_ms, E2B_TIMEOUT_MS), err);
        return MIN(resumed, 0);
    }
    return fail_as(err, REASON_NO_SANDBOX, ENOENT, "sandbox '%s' is paused; connect to resume it",
                   lease->id);
}

static bool pauses_at_timeout(const struct lease *lease)
{
    return text_equal(json_member_text(json_object_get(lease->facts, "lifecycle"), "onTimeout"),
                      "pause");
}

/* One that is to outlast its record is stored before that ends. */
static bool must_be_stored(const struct lease *lease)
{
    return (lease->paused || pauses_at_timeout(lease)) &&
           (clock_wall_ms() >= lease->ends_by_ms || fd_is_readable(lease->api->stopped_fd));
}

static bool is_due(const struct lease *lease)
{
    return must_be_stored(lease) || (!lease->paused && clock_wall_ms() >= lease->end_ms);
}

static void note_expiry(const struct lease *lease)
{
    scoped_json *entry = audit_entry("expiry");
    json_put(entry, "sandbox", json_string(lease->id));
    json_put(entry, "reason", json_string("timeout"));
    audit_write(lease->api->context->settings->audit_log, entry, &(struct error){ 0 });
}

/* One that cannot be stored stands still, and is not tried again until it has run. */
static void expire(void *user)
{
    scoped_lease *lease = user;
    struct error err;
    int result = 0;
    IN_TURN(lease->api, lease->id);
    if (lease->gone || !is_due(lease))
        result = 0;
    else if (must_be_stored(lease) ||
             json_is_false(json_object_get(lease->facts, "autoPauseMemory")))
        result = lease_park(lease, &err);
    else if (pauses_at_timeout(lease))
        result = set_paused(lease, true, &err);
    else if ((result = lease_end(lease, &err)) == 0)
        note_expiry(lease);
    if (result < 0) {
        say("sandbox %s could not be paused or ended: %s", lease->id, err.text);
        set_paused(lease, true, &err);
    }
    lease->expiring = result < 0;
}

static bool claim_if_due(const struct lease *lease, const void *user)
{
    (void)user;
    return is_due(lease) && !atomic_exchange(&((struct lease *)lease)->expiring, true);
}

void leases_keep_time(void *user)
{
    struct api *api = user;
    while (fd_pause(E2B_LOOK_MS, api->stopped_fd, &(struct error){ 0 }) >= 0)
        for (struct lease *lease; (lease = lease_search(api, claim_if_due, NULL));)
            if (api_spawn(api, expire, lease, &(struct error){ 0 }) < 0)
                expire(lease);
}

static bool is_any(const struct lease *lease, const void *user)
{
    (void)lease, (void)user;
    return true;
}

void leases_end_all(struct api *api)
{
    for (struct lease *lease; (lease = lease_search(api, is_any, NULL)); lease_drop(&lease)) {
        struct error err;
        IN_TURN(lease->api, lease->id);
        if (!lease->gone && must_be_stored(lease) && lease_park(lease, &err) < 0)
            say("the files of sandbox %s could not be kept: %s", lease->id, err.text);
        lease_end(lease, &err);
    }
}
