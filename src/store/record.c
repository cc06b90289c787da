#include "store/record.h"

#include "base/file.h"
#include "link/account.h"
#include "policy/registries.h"

#define RECORD_FILE "record.json"
#define RECORD_MAX (64 * MIB)

enum member_type {
    MEMBER_TEXT,
    MEMBER_OPTIONAL_TEXT,
    MEMBER_NUMBER,
    MEMBER_FLAG,
    MEMBER_LIST,
    MEMBER_OPTIONAL_NUMBER,
    MEMBER_OPTIONAL_FLAG,
    MEMBER_OPTIONAL_LIST,
    MEMBER_OPTIONAL_OBJECT
};

static const struct document_format format = { RECORD_VERSION, RECORD_MAX, "its record", true };

#define AT(member) offsetof(struct record, member)

static const struct member {
    const char *key;
    enum member_type type;
    size_t offset;
} members[] = {
    { "id", MEMBER_TEXT, AT(id) },
    { "backend", MEMBER_TEXT, AT(backend) },
    { "image", MEMBER_TEXT, AT(image) },
    { "image_id", MEMBER_OPTIONAL_TEXT, AT(image_id) },
    { "created_ms", MEMBER_NUMBER, AT(created_ms) },
    { "temporary", MEMBER_FLAG, AT(temporary) },
    { "one_off", MEMBER_FLAG, AT(one_off) },
    { "outlasts_idle", MEMBER_OPTIONAL_FLAG, AT(outlasts_idle) },
    { "owner", MEMBER_OPTIONAL_TEXT, AT(creator) },
    { "tenant", MEMBER_OPTIONAL_TEXT, AT(tenant) },
    { "made_by_model", MEMBER_OPTIONAL_FLAG, AT(made_by_model) },
    { "labels", MEMBER_OPTIONAL_OBJECT, AT(labels) },
    { "idle_ms", MEMBER_NUMBER, AT(idle_ms) },
    { "lifetime_ms", MEMBER_NUMBER, AT(lifetime_ms) },
    { "boot_timeout_ms", MEMBER_NUMBER, AT(boot_timeout_ms) },
    { "user", MEMBER_OPTIONAL_TEXT, AT(user) },
    { "memory_bytes", MEMBER_NUMBER, AT(limits.memory_bytes) },
    { "cpu_millis", MEMBER_NUMBER, AT(limits.cpu_millis) },
    { "pids", MEMBER_NUMBER, AT(limits.pids) },
    { "disk_bytes", MEMBER_NUMBER, AT(limits.disk_bytes) },
    { "uid", MEMBER_NUMBER, AT(ids.uid) },
    { "gid", MEMBER_NUMBER, AT(ids.gid) },
    { "sub_uid", MEMBER_NUMBER, AT(ids.sub_uid) },
    { "sub_gid", MEMBER_NUMBER, AT(ids.sub_gid) },
    { "sub_count", MEMBER_NUMBER, AT(ids.sub_count) },
    { "network", MEMBER_NUMBER, AT(network.mode) },
    { "allow_hosts", MEMBER_LIST, AT(network.allow_hosts) },
    { "allow_private", MEMBER_LIST, AT(network.allow_private) },
    { "web_ports", MEMBER_LIST, AT(network.web_ports) },
    { "allow_requests", MEMBER_OPTIONAL_LIST, AT(network.requests) },
    { "secrets", MEMBER_OPTIONAL_LIST, AT(network.secrets) },
    { "placeholders", MEMBER_OPTIONAL_LIST, AT(network.placeholders) },
    { "download_hosts", MEMBER_OPTIONAL_LIST, AT(network.download_hosts) },
    { "granted_hosts", MEMBER_OPTIONAL_LIST, AT(network.granted_hosts) },
    { "declined_hosts", MEMBER_OPTIONAL_LIST, AT(network.declined_hosts) },
    { "env", MEMBER_LIST, AT(env) },
    { "image_variables", MEMBER_OPTIONAL_NUMBER, AT(image_variables) },
    { "read", MEMBER_LIST, AT(read) },
    { "masks", MEMBER_LIST, AT(masks) },
    { "project", MEMBER_OPTIONAL_TEXT, AT(project) },
    { "project_since_ms", MEMBER_NUMBER, AT(project_since_ms) },
    { "base", MEMBER_OPTIONAL_TEXT, AT(base) },
    { "ancestor", MEMBER_OPTIONAL_TEXT, AT(ancestor) },
    { "checkpoint_bases", MEMBER_OPTIONAL_OBJECT, AT(checkpoint_bases) },
    { "project_sent", MEMBER_OPTIONAL_FLAG, AT(project_sent) },
    { "project_fetched", MEMBER_OPTIONAL_FLAG, AT(project_fetched) },
    { "hide", MEMBER_LIST, AT(hide) },
    { "show", MEMBER_LIST, AT(show) },
    { "wrapped", MEMBER_OPTIONAL_TEXT, AT(wrap.server) },
    { "write", MEMBER_OPTIONAL_LIST, AT(wrap.write) },
    { "watch", MEMBER_OPTIONAL_LIST, AT(wrap.watch) },
    { "unix_sockets", MEMBER_OPTIONAL_FLAG, AT(wrap.unix_sockets) },
    { "home", MEMBER_OPTIONAL_TEXT, AT(wrap.home) },
    { "home_at", MEMBER_OPTIONAL_TEXT, AT(wrap.home_at) },
    { "package", MEMBER_OPTIONAL_TEXT, AT(wrap.package) },
    { "package_at", MEMBER_OPTIONAL_TEXT, AT(wrap.package_at) },
    { "screen", MEMBER_OPTIONAL_TEXT, AT(screen) },
    { "audit_log", MEMBER_OPTIONAL_TEXT, AT(audit_log) },
    { "box", MEMBER_OPTIONAL_OBJECT, AT(box) },
    { "upper", MEMBER_OPTIONAL_TEXT, AT(upper) },
    { "files_in_memory", MEMBER_FLAG, AT(files_in_memory) },
    { "checkpoints", MEMBER_LIST, AT(checkpoints) },
    { "checkpoint_snapshots", MEMBER_LIST, AT(checkpoint_snapshots) },
    { "model_checkpoints", MEMBER_OPTIONAL_LIST, AT(model_checkpoints) },
    { "snapshot", MEMBER_OPTIONAL_TEXT, AT(snapshot) },
    { "frozen_upper", MEMBER_OPTIONAL_TEXT, AT(frozen_upper) },
    { "upper_copy", MEMBER_OPTIONAL_TEXT, AT(upper_copy) },
    { "kept_since_ms", MEMBER_NUMBER, AT(kept_since_ms) },
};

void record_fini(struct record *record)
{
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        void *slot = (char *)record + members[i].offset;
        if (members[i].type == MEMBER_TEXT || members[i].type == MEMBER_OPTIONAL_TEXT)
            free(*(char **)slot);
        else if (members[i].type == MEMBER_LIST || members[i].type == MEMBER_OPTIONAL_LIST)
            strings_fini(slot);
        else if (members[i].type == MEMBER_OPTIONAL_OBJECT)
            json_decref(*(json_t **)slot);
    }
    *record = (struct record){ 0 };
}

/* A missing limit must not read as "none", so only what is optional may be absent. */
static bool load_member(const struct member *member, const json_t *value, void *slot)
{
    switch (member->type) {
    case MEMBER_TEXT:
    case MEMBER_OPTIONAL_TEXT:
        *(char **)slot = json_name_value(value);
        return json_is_string(value) || (!value && member->type == MEMBER_OPTIONAL_TEXT);
    case MEMBER_NUMBER:
    case MEMBER_OPTIONAL_NUMBER:
        *(uint64_t *)slot = (uint64_t)json_integer_value(value);
        return (json_is_integer(value) && json_integer_value(value) >= 0) ||
               (!value && member->type == MEMBER_OPTIONAL_NUMBER);
    case MEMBER_FLAG:
    case MEMBER_OPTIONAL_FLAG:
        *(bool *)slot = json_is_true(value);
        return json_is_boolean(value) || (!value && member->type == MEMBER_OPTIONAL_FLAG);
    case MEMBER_LIST:
    case MEMBER_OPTIONAL_LIST:
        json_names_value(value, slot);
        return json_is_array(value) || (!value && member->type == MEMBER_OPTIONAL_LIST);
    case MEMBER_OPTIONAL_OBJECT:
        *(json_t **)slot = json_deep_copy(value);
        return !value || json_is_object(value);
    }
    return false;
}

static json_t *save_member(const struct member *member, const void *slot)
{
    switch (member->type) {
    case MEMBER_TEXT:
    case MEMBER_OPTIONAL_TEXT:
        return json_name(*(char *const *)slot);
    case MEMBER_NUMBER:
    case MEMBER_OPTIONAL_NUMBER:
        return json_integer((json_int_t) * (const uint64_t *)slot);
    case MEMBER_FLAG:
        return json_boolean(*(const bool *)slot);
    case MEMBER_LIST:
        return json_names(slot);
    case MEMBER_OPTIONAL_FLAG:
        return *(const bool *)slot ? json_true() : NULL;
    case MEMBER_OPTIONAL_LIST:
        return ((const struct strings *)slot)->count ? json_names(slot) : NULL;
    case MEMBER_OPTIONAL_OBJECT:
        return json_deep_copy(*(json_t *const *)slot);
    }
    return NULL;
}

/* A record without image_variables says neither who made it nor which variables were granted.
 * Only the command line left a sandbox with no lifetime. In a person's sandbox, whatever follows
 * the variables that cubby itself set counts as a grant, since an image's own cannot be told from
 * one. */
static void infer_maker(struct record *record)
{
    scoped_strings usual = { 0 };
    strings_split(&usual,
                  "PATH HOME USER LANG PYTHONUNBUFFERED DEBIAN_FRONTEND PIP_BREAK_SYSTEM_PACKAGES "
                  "PIP_ROOT_USER_ACTION PIP_DISABLE_PIP_VERSION_CHECK NPM_CONFIG_PREFIX "
                  "NPM_CONFIG_FETCH_RETRY_MINTIMEOUT NPM_CONFIG_FETCH_RETRY_MAXTIMEOUT",
                  " ");
    record->made_by_model = record->lifetime_ms != RECORD_NO_LIFETIME_MS;
    bool trusts_all = record->made_by_model && !text_equal(record->image, "host");
    for (; record->image_variables < record->env.count; record->image_variables++) {
        const char *item = record->env.items[record->image_variables];
        scoped_free char *name = xstrndup(item, strcspn(item, "="));
        if (!trusts_all && !strings_contain(&usual, name))
            break;
    }
}

/* Nor does it say which registries its maker named. A list with the last of the default ones is
 * taken for the default. */
static void infer_download_hosts(struct record *record)
{
    struct network_policy *policy = &record->network;
    bool chosen =
        !record->made_by_model && !strings_contain(&policy->allow_hosts, "dl-cdn.alpinelinux.org");
    if ((record->project || record->read.count) && !strings_contain(&policy->allow_hosts, "*"))
        registries_add(&policy->download_hosts);
    for (size_t i = 0; chosen && i < policy->allow_hosts.count; i++)
        strings_remove(&policy->download_hosts, policy->allow_hosts.items[i]);
}

/* Version 2 has request rules and secrets, which a reader of version 1 would pass over. */
static int version_of(const struct record *record)
{
    return record->network.requests.count || record->network.secrets.count ? 2 : 1;
}

int record_from_json(struct record *record, const json_t *json, struct error *err)
{
    if (document_check(json, RECORD_VERSION, format.what, err) < 0 && err->reason != REASON_DAMAGED)
        return error_result(err);
    const char *bad = json_integer_value(json_object_get(json, "version")) < 1 ? "version" : NULL;
    for (size_t i = 0; i < COUNT_OF(members) && !bad; i++)
        if (!load_member(&members[i], json_object_get(json, members[i].key),
                         (char *)record + members[i].offset))
            bad = members[i].key;
    if (!bad && !record->upper && !record->box)
        bad = "upper";
    if (!bad && (!record->wrap.home != !record->wrap.home_at ||
                 !record->wrap.package != !record->wrap.package_at))
        bad = "home";
    if (!bad && (record->ancestor ? !record->base : record->base && !record->project_sent))
        bad = "base";
    if (!bad && !account_parse(record->user, &(struct account){ 0 }))
        bad = "user";
    if (!bad && record->network.mode > NETWORK_NAT)
        bad = "network";
    if (!bad && record->checkpoints.count != record->checkpoint_snapshots.count)
        bad = "checkpoints";
    if (!bad && !json_object_get(json, "image_variables")) {
        infer_maker(record);
        infer_download_hosts(record);
    }
    if (!bad)
        return 0;
    record_fini(record);
    return fail_as(err, REASON_DAMAGED, EBADMSG,
                   "its " RECORD_FILE " is damaged at '%s'; remove it with `cubby rm --discard`",
                   bad);
}

int record_load(struct record *record, int dir_fd, struct error *err)
{
    scoped_json *json = NULL;
    if (document_load(&format, dir_fd, RECORD_FILE, &json, err) < 0 &&
        err->reason != REASON_DAMAGED)
        return error_result(err);
    return record_from_json(record, json, err);
}

json_t *record_to_json(const struct record *record)
{
    json_t *json = json_pack("{s:i}", "version", version_of(record));
    for (size_t i = 0; i < COUNT_OF(members); i++)
        json_put(json, members[i].key,
                 save_member(&members[i], (const char *)record + members[i].offset));
    return json;
}

json_t *record_to_shared_json(const struct record *record)
{
    scoped_strings env = { 0 };
    struct record shared = *record;
    for (size_t i = 0; i < record->env.count; i++)
        if (i < record->image_variables || !strchr(record->env.items[i], '='))
            strings_add(&env, record->env.items[i]);
    shared.env = env;
    shared.masks = shared.hide = shared.show = (struct strings){ 0 };
    shared.audit_log = shared.project = shared.base = shared.ancestor = NULL;
    shared.checkpoint_bases = NULL;
    return record_to_json(&shared);
}

int record_save(const struct record *record, int dir_fd, struct error *err)
{
    scoped_json *json = record_to_json(record);
    struct document_format own = format;
    own.version = version_of(record);
    return document_save(&own, dir_fd, RECORD_FILE, json, !record->temporary, err);
}

bool record_is_for(const struct record *record, const char *tenant)
{
    return record->tenant && tenant ? text_equal(record->tenant, tenant) : record->tenant == tenant;
}

int record_check_id(const char *id, struct error *err)
{
    size_t length = strlen(id);
    if (length < 1 || length > SANDBOX_ID_MAX ||
        strspn(id, "abcdefghijklmnopqrstuvwxyz0123456789-") != length)
        return fail(err, EINVAL, "'%.80s' is not a sandbox id; use 1 to %d of a-z, 0-9 and -", id,
                    SANDBOX_ID_MAX);
    return 0;
}
