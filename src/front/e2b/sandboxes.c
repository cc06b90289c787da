/* A sandbox's life. */
#include "base/random.h"
#include "front/e2b/routes.h"
#include "front/e2b/stored.h"

#define FORKS_MAX 100
#define FACTS_MAX (64 * KIB)

static int answer_with(struct e2b_call *call, int status, struct error *err)
{
    if (!call->lease)
        return error_result(err);
    scoped_json *facts = lease_describe(call->lease);
    json_put(call->audit, "sandbox", json_string(call->lease->id));
    call->reply = listing_describe(call->api, facts, true);
    call->status = status;
    return 0;
}

static int read_facts(const json_t *body, json_t *facts, struct error *err)
{
    json_t *metadata = json_object_get(body, "metadata"), *value;
    const char *key;
    bool pauses = json_is_true(json_object_get(body, "autoPause")),
         resumes = json_is_true(json_object_get(json_object_get(body, "autoResume"), "enabled")),
         keeps_processes = !json_is_false(json_object_get(body, "autoPauseMemory"));
    if (json_array_size(json_object_get(body, "volumeMounts")) ||
        json_object_size(json_object_get(body, "iam")))
        return fail(err, ENOTSUP, "cubby has no volumes and no workload identity; leave them out");
    if (resumes && !keeps_processes)
        return fail(err, EINVAL,
                    "a sandbox that pauses without its memory cannot resume by itself");
    json_object_foreach (metadata, key, value)
        if (!json_is_string(value))
            return fail(err, EINVAL, "the metadata '%.80s' must be a string", key);
    json_put(facts, "metadata",
             json_is_object(metadata) ? json_deep_copy(metadata) : json_object());
    json_put(
        facts, "lifecycle",
        json_pack("{s:s, s:b}", "onTimeout", pauses ? "pause" : "kill", "autoResume", resumes));
    json_put(facts, "autoPauseMemory", json_boolean(keeps_processes || !pauses));
    if (json_dumpb(facts, NULL, 0, JSON_COMPACT) > FACTS_MAX)
        return fail(err, E2BIG, "the metadata and the network's rules are over 64 KiB");
    return 0;
}

int sandboxes_create(struct e2b_call *call, struct error *err)
{
    scoped(network_choice_fini) struct network_choice network = { 0 };
    scoped_strings env = { 0 };
    scoped_json *facts = json_object(), *template = NULL;
    const char *name = json_member_text(call->body, "templateID");
    uint64_t timeout_ms;
    if (!name)
        return fail(err, EINVAL, "templateID is missing; use \"base\"");
    if (call_timeout(call, &timeout_ms, err) < 0 ||
        variables_read(json_object_get(call->body, "envVars"), &env, err) < 0 ||
        network_read(call->api->context->settings, json_object_get(call->body, "network"),
                     json_object_get(call->body, "allow_internet_access"), &network, err) < 0 ||
        (!template_is_default(name) &&
         !(template = stored_find_template(&call->caller, name, err)) && err->code != ENOENT))
        return error_result(err);
    json_put(facts, "templateID",
             json_string(template ? json_member_text(template, "templateID") : name));
    json_put(facts, "alias", json_string(name));
    json_object_update(facts, network.facts);
    if (read_facts(call->body, facts, err) < 0)
        return error_result(err);
    template_pass_on(template, facts);
    scoped_free char *from = template ? stored_source(template) : NULL;
    const struct sandbox_options options = { .image = template || template_is_default(name) ? NULL
                                                                                            : name,
                                             .network = network.mode,
                                             network.lists ? &network.hosts : NULL,
                                             .from = from,
                                             .env = &env };
    if (!(call->lease = lease_start(call->api, &call->caller, options, facts, timeout_ms, err)) &&
        options.image)
        return fail_context(err, "there is no template '%.200s', and as an image", name);
    return answer_with(call, 201, err);
}

static void forget(json_t *facts, const char *const *keys)
{
    while (*keys)
        json_object_del(facts, *keys++);
}

static struct lease *unpark(struct e2b_call *call, uint64_t timeout_ms, struct error *err)
{

    struct caller owner = call->caller;
    struct lease *lease;
    scoped_json *stored = stored_find_parked(&owner, call->names.items[0], err);
    if (!stored)
        return NULL;
    scoped_free char *from = stored_source(stored);
    owner.tenant = json_member_text(stored, "tenant");
    if ((lease = lease_start(call->api, &owner,
                             (struct sandbox_options){ .replaces = true, .from = from }, stored,
                             timeout_ms, err)))
        stored_remove(&lease->caller, stored, &(struct error){ 0 });
    return lease;
}

int sandboxes_connect(struct e2b_call *call, struct error *err)
{
    uint64_t timeout_ms;
    if (call_timeout(call, &timeout_ms, err) < 0)
        return error_result(err);
    int resumed = call_find_lease(call, err);
    bool reboots =
        resumed == 0 && call->lease->paused && json_is_false(json_object_get(call->body, "memory"));
    if (resumed == 0)
        resumed =
            reboots ? lease_park(call->lease, err) : lease_resume(call->lease, timeout_ms, err);
    if (resumed < 0 && err->reason != REASON_NO_SANDBOX)
        return resumed;
    if (resumed < 0 || reboots) {
        lease_drop(&call->lease);
        call->lease = unpark(call, timeout_ms, err);
    }
    return answer_with(
        call, resumed || reboots || strstr(call->request->path, "/resume") ? 201 : 200, err);
}

/* Sets either `lease` or `*parked`. */
static int find_anywhere(struct e2b_call *call, json_t **parked, struct error *err)
{
    if (call_find_lease(call, err) == 0)
        return 0;
    lease_drop(&call->lease);
    return err->reason == REASON_NO_SANDBOX &&
                   (*parked = stored_find_parked(&call->caller, call->names.items[0], err))
               ? 0
               : error_result(err);
}

int sandboxes_describe(struct e2b_call *call, struct error *err)
{
    scoped_json *parked = NULL;
    if (find_anywhere(call, &parked, err) < 0)
        return error_result(err);
    if (!parked)
        return answer_with(call, 200, err);
    call->reply = listing_describe(call->api, parked, true);
    return 0;
}

int sandboxes_kill(struct e2b_call *call, struct error *err)
{
    scoped_json *parked = NULL;
    if (find_anywhere(call, &parked, err) < 0)
        return error_result(err);
    return parked ? stored_remove(&call->caller, parked, err) : lease_end(call->lease, err);
}

int sandboxes_set_timeout(struct e2b_call *call, struct error *err)
{
    uint64_t timeout_ms;
    if (call_timeout(call, &timeout_ms, err) < 0 || call_find_lease(call, err) < 0)
        return error_result(err);
    lease_set_timeout(call->lease, timeout_ms);
    return 0;
}

int sandboxes_pause(struct e2b_call *call, struct error *err)
{
    scoped_json *parked = NULL;
    if (find_anywhere(call, &parked, err) < 0)
        return error_result(err);
    if (parked)
        return fail(err, EEXIST, "the sandbox is already paused");
    return lease_pause(call->lease, !json_is_false(json_object_get(call->body, "memory")), err);
}

int sandboxes_fork(struct e2b_call *call, struct error *err)
{
    const json_t *given = json_object_get(call->body, "count");
    json_int_t count = given ? json_integer_value(given) : 1;
    uint64_t timeout_ms;
    if (count < 1 || count > FORKS_MAX)
        return fail(err, EINVAL, "count must be from 1 to %d", FORKS_MAX);
    if (call_timeout(call, &timeout_ms, err) < 0 || call_find_lease(call, err) < 0)
        return error_result(err);
    scoped_json *facts = lease_describe(call->lease);
    forget(facts, WORDS("sandboxID", "envdAccessToken", "trafficAccessToken", "startedAt"));
    call->reply = json_array();
    call->status = 201;
    while (count--) {
        scoped_lease *fork = lease_start(call->api, &call->caller,
                                         (struct sandbox_options){ .from = call->lease->id }, facts,
                                         timeout_ms, err);
        scoped_json *own = fork ? lease_describe(fork) : NULL;
        json_array_append_new(call->reply, fork ? json_pack("{s:o}", "sandbox",
                                                            listing_describe(call->api, own, true))
                                                : json_pack("{s:o}", "error", error_object(err)));
    }
    return 0;
}

int sandboxes_snapshot(struct e2b_call *call, struct error *err)
{
    const char *name = json_member_text(call->body, "name");
    scoped_free char *id = random_name("snapshot-", 16);
    if ((name && template_check_name(name, err) < 0) || call_find_lease(call, err) < 0)
        return error_result(err);
    scoped_json *facts =
        json_pack("{s:s, s:s, s:[s*]}", "templateID", id, "source", call->lease->id, "names", name);
    template_pass_on(call->lease->facts, facts);
    if (stored_add(&call->caller, (struct sandbox_options){ id, .from = call->lease->id },
                   "snapshot", facts, err) < 0)
        return error_result(err);

    call->reply = json_pack("{s:s, s:[s*]}", "snapshotID", id, "names", name);
    call->status = 201;
    return 0;
}

int sandboxes_delete_template(struct e2b_call *call, struct error *err)
{
    scoped_json *facts = stored_find_template(&call->caller, call->names.items[0], err);
    return facts ? stored_remove(&call->caller, facts, err) : error_result(err);
}
