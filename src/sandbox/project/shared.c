#include "sandbox/project/shared.h"

#include "sandbox/network.h"

char *project_shared_id(const struct caller *caller)
{
    struct context *context = caller->context;
    const char *tenant = caller->tenant ? caller->tenant : "";
    scoped_free char *fresh = sandbox_new_id();
    pthread_mutex_lock(&context->lock);
    if (!context->shared_ids)
        context->shared_ids = json_object();
    if (!json_object_get(context->shared_ids, tenant))
        json_object_set_new_nocheck(context->shared_ids, tenant, json_string(fresh));
    char *id = xstrdup(json_member_text(context->shared_ids, tenant));
    pthread_mutex_unlock(&context->lock);
    return id;
}

static int open_or_create(const struct caller *caller, const char *network, struct sandbox *sandbox,
                          struct error *err)
{
    scoped_free char *id = project_shared_id(caller);
    int result = sandbox_open(caller, id, sandbox, err);
    if (!failed_as(result, err, REASON_NO_SANDBOX))
        return result;
    const struct sandbox_options options = {
        .id = id, .network = network, .project = caller->context->settings->projects.items[0]
    };
    return sandbox_create(caller, &options, sandbox, err) < 0 ? error_result(err) : 1;
}

int project_open_shared(const struct caller *caller, const char *network, struct sandbox *sandbox,
                        struct error *err)
{
    pthread_mutex_lock(&caller->context->shared_lock);
    int result = open_or_create(caller, network, sandbox, err);
    pthread_mutex_unlock(&caller->context->shared_lock);
    if (result || !network || text_equal(network, network_mode_names[sandbox->record.network.mode]))
        return result;

    scoped_free char *id = xstrdup(sandbox->record.id);
    sandbox_fini(sandbox);
    if (sandbox_open_for(caller, id, OPERATION_SET_NETWORK, true, sandbox, err) < 0 ||
        network_change(sandbox, network, NULL, err) < 0)
        return error_result(err);
    sandbox_unlock(sandbox);
    caller_notice(caller, "Sandbox %s has network %s from now on.", id, network);
    return 0;
}
