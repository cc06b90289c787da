#include "front/e2b/stored.h"

#include "sandbox/checkpoints.h"

#define CHECKPOINT "e2b"
#define LABELS_VERSION 1
#define NAME_MAX_BYTES 128

int stored_add(const struct caller *caller, struct sandbox_options options, const char *kind,
               const json_t *facts, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED, locked = SANDBOX_CLOSED;
    scoped(checkpoint_result_fini) struct checkpoint_result result = { 0 };
    scoped_json *labels = json_pack("{s:{s:i, s:s, s:O}}", "e2b", "version", LABELS_VERSION, "kind",
                                    kind, "facts", facts);
    options.labels = labels;
    options.persistent = options.without_project = true;
    if (sandbox_create(caller, &options, &sandbox, err) < 0)
        return error_result(err);
    bool saved =
        checkpoint_act(caller, options.id, CHECKPOINT_ADD, CHECKPOINT, &result, err) == 0 &&
        sandbox_open_locked(caller, options.id, &locked, err) == 0 &&
        sandbox_stop_on_request(&locked, NULL, err) == 0;
    sandbox_unlock(&locked);
    if (saved)
        return 0;
    struct caller patient = *caller;
    patient.cancel_fd = -1;
    sandbox_destroy(&patient, options.id, true, &(struct error){ 0 });
    return error_result(err);
}

char *stored_source(const json_t *facts)
{
    return xformat("%s@" CHECKPOINT, json_member_text(facts, "storedAs"));
}

/* 0 with no facts if it is not one of these, or not yet whole. */
static int read_facts(const struct record *record, json_t **facts, struct error *err)
{
    const json_t *own = json_object_get(record->labels, "e2b"),
                 *held = json_object_get(own, "facts");
    if (!own || !strings_contain(&record->checkpoints, CHECKPOINT))
        return 0;
    if (document_check(own, LABELS_VERSION, "what E2B's API stored", err) < 0)
        return fail_context(err, "sandbox '%s'", record->id);
    if (!json_member_text(own, "kind") || !json_member_text(held, "templateID"))
        return 0;
    *facts = json_deep_copy(held);
    json_put(*facts, "kind", json_string(json_member_text(own, "kind")));
    json_put(*facts, "storedAs", json_string(record->id));
    json_put(*facts, "tenant", json_text(record->tenant));
    json_put_number(*facts, "storedAt", record->created_ms);
    return 0;
}

static json_int_t stored_at(const json_t *facts)
{
    return json_integer_value(json_object_get(facts, "storedAt"));
}

json_t *stored_list(const struct caller *caller, struct error *err)
{
    scoped(sandbox_listing_fini) struct sandbox_listing listing = { 0 };
    scoped_json *list = json_array();
    if (sandbox_list(caller, &listing, err) < 0)
        return NULL;
    for (size_t i = 0; i < listing.count; i++) {
        json_t *facts = NULL;
        size_t at = 0;
        if (read_facts(&listing.items[i].record, &facts, err) < 0)
            return NULL;
        while (facts && at < json_array_size(list) &&
               stored_at(json_array_get(list, at)) > stored_at(facts))
            at++;
        json_array_insert_new(list, at, facts);
    }
    return take(list);
}

bool stored_is(const json_t *facts, const char *kind)
{
    return text_equal(json_member_text(facts, "kind"), kind);
}

int stored_remove(const struct caller *caller, const json_t *facts, struct error *err)
{
    return sandbox_destroy(caller, json_member_text(facts, "storedAs"), true, err);
}

int stored_park(const struct caller *caller, const json_t *facts, struct error *err)
{
    const char *id = json_member_text(facts, "sandboxID");
    scoped_free char *name = xformat("%s-paused", id);
    return stored_add(caller, (struct sandbox_options){ name, .replaces = true, .from = id },
                      "paused", facts, err);
}

json_t *stored_find_parked(const struct caller *caller, const char *id, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *name = xformat("%s-paused", id);
    json_t *facts = NULL;
    if (record_check_id(name, err) == 0 && (sandbox_open(caller, name, &sandbox, err) < 0
                                                ? err->reason != REASON_NO_SANDBOX
                                                : read_facts(&sandbox.record, &facts, err) < 0))
        return NULL;
    if (!facts)
        (void)fail_as(err, REASON_NO_SANDBOX, ENOENT, "sandbox '%.80s' was not found", id);
    return facts;
}

static size_t length_without_default(const char *name)
{
    const char *tag = strrchr(name, ':');
    return tag && text_equal(tag, ":default") ? (size_t)(tag - name) : strlen(name);
}

bool template_has_name(const json_t *facts, const char *name)
{
    const json_t *names = json_object_get(facts, "names");
    size_t length = length_without_default(name);
    for (size_t i = 0; i <= json_array_size(names); i++) {
        const char *own = i ? json_string_value(json_array_get(names, i - 1))
                            : json_member_text(facts, "templateID");
        if (own && length_without_default(own) == length && strncmp(own, name, length) == 0)
            return true;
    }
    return false;
}

/* The operator sees every tenant's, but a name means only their own. */
static json_t *first_named(const struct caller *caller, const json_t *list, const char *name)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *facts = json_array_get(list, i);
        bool own = caller->tenant || !json_object_get(facts, "tenant");
        if (!stored_is(facts, "paused") &&
            (own ? template_has_name(facts, name)
                 : text_equal(json_member_text(facts, "templateID"), name)))
            return facts;
    }
    return NULL;
}

json_t *stored_find_template(const struct caller *caller, const char *name, struct error *err)
{
    scoped_json *list = stored_list(caller, err);
    json_t *facts = first_named(caller, list, name);
    if (list && !facts)
        error_set(err, ENOENT, "template '%.200s' was not found", name);
    return json_incref(facts);
}

void stored_supersede(const struct caller *caller, const char *id)
{
    struct error ignored;
    scoped_json *list = stored_list(caller, &ignored);
    const json_t *newest = first_named(caller, list, id);
    for (size_t i = 0; newest && i < json_array_size(list); i++) {
        const json_t *facts = json_array_get(list, i), *names = json_object_get(facts, "names");
        bool replaced = stored_at(facts) < stored_at(newest) && json_array_size(names) &&
                        stored_is(facts, json_member_text(newest, "kind")) &&
                        (caller->tenant || !json_object_get(facts, "tenant"));
        for (size_t j = 0; j < json_array_size(names) && replaced; j++)
            replaced = json_is_string(json_array_get(names, j)) &&
                       template_has_name(newest, json_string_value(json_array_get(names, j)));
        if (replaced)
            stored_remove(caller, facts, &ignored);
    }
}

bool template_is_default(const char *name)
{
    return text_index(WORDS("base", "code-interpreter-v1", "desktop", "mcp-gateway", "e2bdev/base",
                            "e2bdev/base:latest"),
                      name) >= 0;
}

int template_check_name(const char *name, struct error *err)
{
    size_t length =
        name ? strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:/")
             : 0;
    if (!length || name[length] || length > NAME_MAX_BYTES || template_is_default(name))
        return fail(
            err, EINVAL,
            "a template's name has 1 to %d letters, digits and . _ - : /, and is no default one's",
            NAME_MAX_BYTES);
    return 0;
}

void template_pass_on(const json_t *from, json_t *to)
{
    for (const char *const *key = WORDS("user", "directory", "startCmd", "readyCmd"); *key; key++)
        json_put(to, *key, json_text(json_member_text(from, *key)));
}
