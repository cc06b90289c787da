#include "sandbox/gate.h"

#include "sandbox/network.h"
#include "sandbox/project.h"
#include "storage/project/credentials.h"
#include "store/store.h"

/* What a model needs for each operation, besides a sandbox that has no grant beyond its server's.
 */
static const struct rule {
    bool any_network;    /* The operation itself brings the network under the ceiling. */
    const char *command; /* If set, it is not for a person's sandbox. They can run this instead. */
} rules[] = {
    [OPERATION_USE] = { 0 },
    [OPERATION_SET_NETWORK] = { .any_network = true },
    [OPERATION_DROP_CHECKPOINT] = { .command = "checkpoint --delete" },
    [OPERATION_RESET] = { .command = "reset" },
    [OPERATION_DESTROY] = { .command = "rm" },
};

static bool is_owned_here(const struct record *record)
{
    scoped_free char *self = record->creator ? creator_token() : NULL;
    return self && text_equal(record->creator, self);
}

bool gate_shows(const struct caller *caller, const struct record *record)
{
    if (!caller->context->from_tool)
        return true;
    if (record->wrap.server)
        return false;
    if (!record->creator || is_owned_here(record))
        return true;
    /* Once its owner has ended, a sandbox is either deleted or kept for whoever comes next. */
    scoped_fd creator_fd = creator_open(record->creator);
    return creator_fd < 0;
}

static int check_paths(const struct strings *grants, const struct strings *paths, struct error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        scoped_free char *path = path_resolve(paths->items[i]);
        bool granted = false, secret = credential_holds(path) || credential_holds(paths->items[i]);
        for (size_t j = 0; j < grants->count && !granted; j++) {
            scoped_free char *grant = path_resolve(grants->items[j]);
            /* A grant of the folder around a credential would have hidden it. */
            granted = path_beneath(path, grant) &&
                      (!secret || text_equal(path, grant) || credential_holds(grants->items[j]) ||
                       credential_holds(grant));
        }
        if (!granted)
            return fail(err, EPERM, "it is shown %.600s, which this server was not given (--read)",
                        paths->items[i]);
    }
    return 0;
}

static int check_variables(const struct strings *grants, const struct record *record,
                           struct error *err)
{
    for (size_t i = 0; i < record->env.count; i++) {
        const char *item = record->env.items[i];
        size_t length = strcspn(item, "=");
        if ((i < record->image_variables && item[length]) || strings_contain(grants, item))
            continue;
        return fail(err, EPERM, "it is passed %s%.*s, which this server was not given (--env)",
                    item[length] ? "a value for " : "", (int)MIN(length, 200), item);
    }
    return 0;
}

static int check_grants(const struct settings *settings, const struct record *record,
                        struct error *err)
{
    const struct backend *backend = backend_find(record->backend, err);
    if ((backend && backend->permits && backend->permits(settings, record, err) < 0) ||
        check_paths(&settings->read, &record->read, err) < 0 ||
        check_variables(&settings->env, record, err) < 0 ||
        network_check_grants(settings, &record->network, err) < 0)
        return error_result(err);
    return record->project ? project_check_use(settings, record, err) : 0;
}

int gate_admit(const struct caller *caller, const char *id, const struct record *record,
               enum operation operation, struct error *err)
{
    const struct settings *settings = caller->context->settings;
    const struct rule *rule = &rules[operation];
    if (!caller->context->from_tool)
        return 0;
    if (!record)
        return fail(err, EPERM,
                    "the record of sandbox '%s' is damaged, so nothing says whose it is; only the "
                    "user can remove it, with `cubby rm --discard %s`",
                    id, id);
    /* This server made its own with these settings, whatever has become of the folders since. */
    if (!is_owned_here(record) && check_grants(settings, record, err) < 0)
        return fail(err, EPERM, "cannot use sandbox '%s': %s", id, err->text);
    if (!rule->any_network && network_check_use(settings, record, err) < 0)
        return fail(err, EPERM, "%s", err->text);
    if (rule->command && !record->made_by_model)
        return fail(err, EPERM,
                    "the user made %s'%s', so only they can do that, with `cubby %s %s`",
                    operation == OPERATION_DROP_CHECKPOINT ? "this checkpoint of " : "sandbox ", id,
                    rule->command, id);
    return 0;
}
