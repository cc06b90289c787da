#include "sandbox/project/shared.h"

#include "sandbox/network.h"

static int open_or_create(const struct caller *caller, const char *network, struct sandbox *sandbox,
                          struct error *err)
{
    struct context *context = caller->context;
    const char *tenant = caller->tenant ? caller->tenant : "",
               *id = json_member_text(context->shared_ids, tenant);
    int result = id ? sandbox_open(caller, id, sandbox, err) : 0;
    if (id && !failed_as(result, err, REASON_NO_SANDBOX))
        return result;
    const struct sandbox_options options = { .network = network,
                                             .project = context->settings->projects.items[0] };
    if (sandbox_create(caller, &options, sandbox, err) < 0)
        return error_result(err);
    if (!context->shared_ids)
        context->shared_ids = json_object();
    json_object_set_new_nocheck(context->shared_ids, tenant, json_string(sandbox->record.id));
    return 1;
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
