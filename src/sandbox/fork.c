#include "sandbox/fork.h"

#include "sandbox/checkpoints.h"
#include "sandbox/network.h"
#include "sandbox/project.h"
#include "store/settings_network.h"

static void add_missing(struct strings *list, const struct strings *more)
{
    for (size_t i = 0; i < more->count; i++)
        if (!strings_contain(list, more->items[i]))
            strings_add(list, more->items[i]);
}

static bool given_as_flag(const struct context *context, const char *setting)
{
    const char *source = settings_source(context->settings, setting);
    return !context->from_tool && source && text_starts(source, "--");
}

/* The files make sense only over the image and the project that they were written on. */
static int check_options(const struct context *context, const struct sandbox_options *options,
                         const struct record *source, struct error *err)
{
    static const char *const inherited[] = { "image", "project", "read", "hide", "show" };
    const char *extra = NULL;
    if (options->project &&
        !(source->project && project_is_called(source->project, options->project)))
        extra = "project";
    if (options->image && !text_equal(options->image, source->image))
        extra = "image";
    for (size_t i = 0; i < COUNT_OF(inherited); i++)
        if (given_as_flag(context, inherited[i]))
            extra = inherited[i];
    if (extra)
        return fail(err, EINVAL, "a fork takes '%s' from sandbox '%s'; leave it out", extra,
                    source->id);
    return 0;
}

static void inherit_limits(const struct context *context, const struct sandbox_options *options,
                           const struct limits *source, struct limits *limits)
{
    const struct settings *settings = context->settings;
    if (!options->memory_bytes && !given_as_flag(context, "memory"))
        limits->memory_bytes = MIN(source->memory_bytes, settings->max_memory);
    if (!options->cpu_millis && !given_as_flag(context, "cpus") && source->cpu_millis)
        limits->cpu_millis =
            MIN(source->cpu_millis, limits->cpu_millis ? limits->cpu_millis : UINT64_MAX);
    if (!given_as_flag(context, "pids"))
        limits->pids = context->from_tool ? MIN(source->pids, limits->pids) : source->pids;
    if (!given_as_flag(context, "disk"))
        limits->disk_bytes =
            context->from_tool ? MIN(source->disk_bytes, limits->disk_bytes) : source->disk_bytes;
}

static int inherit_network(const struct context *context, const struct sandbox_options *options,
                           const struct record *source, struct network_policy *policy,
                           struct error *err)
{
    const struct settings *settings = context->settings;
    const char *mode = given_as_flag(context, "network") ? network_mode_names[settings->network]
                                                         : options->network;
    /* The lists of a source that is not in web mode have not been held to this server's. */
    if (context->from_tool && (mode || options->allow_hosts || source->network.mode != NETWORK_WEB))
        return network_choose(settings, mode ? mode : network_mode_names[source->network.mode],
                              options->allow_hosts, policy, err);
    /* The default list of hosts depends on the grants, and this command line has none. */
    const struct network_policy *from = &source->network;
    bool own_hosts = given_as_flag(context, "allow-host");
    policy->mode = mode ? settings->network : from->mode;
    strings_extend(&policy->allow_private, given_as_flag(context, "allow-private")
                                               ? &settings->allow_private
                                               : &from->allow_private);
    strings_extend(&policy->web_ports,
                   given_as_flag(context, "web-ports") ? &settings->web_ports : &from->web_ports);
    return settings_add_hosts(&policy->allow_hosts,
                              own_hosts ? &settings->allow_hosts : &from->allow_hosts, err);
}

static int inherit(const struct context *context, const struct sandbox_options *options,
                   const struct record *source, struct record *record, struct error *err)
{
    const struct settings *settings = context->settings;
    if (check_options(context, options, source, err) < 0 ||
        inherit_network(context, options, source, &record->network, err) < 0)
        return error_result(err);
    if (record->network.mode > settings->max_network)
        return fail(err, EPERM,
                    "sandbox '%s' has network %s, which is over the ceiling; give the fork a "
                    "--network, or raise --max-network",
                    source->id, network_mode_names[source->network.mode]);
    inherit_limits(context, options, &source->limits, &record->limits);
    free(record->backend);
    record->backend = xstrdup(source->backend);
    record->image = xstrdup(source->image);
    record->image_id = text_copy(source->image_id);
    record->ids = source->ids;
    record->box = json_deep_copy(source->box);
    if (source->screen && !given_as_flag(context, "screen")) {
        free(record->screen);
        record->screen = xstrdup(source->screen);
    }
    record->project = text_copy(source->project);
    record->project_since_ms = source->project_since_ms;
    strings_extend(&record->read, &source->read);
    strings_extend(&record->hide, &source->hide);
    strings_extend(&record->show, &source->show);
    add_missing(&record->masks, &source->masks);
    strings_extend(&record->env, &source->env);
    record->image_variables = source->image_variables;
    if (given_as_flag(context, "env"))
        strings_extend(&record->env, &settings->env);
    return 0;
}

static int check_backend(const struct context *context, const struct backend *backend,
                         const struct record *record, struct error *err)
{
    bool limits_disk = given_as_flag(context, "disk") ||
                       (context->from_tool && settings_source(context->settings, "disk"));
    if (limits_disk && backend->storage && backend->storage->check_disk &&
        backend->storage->check_disk(record, err) < 0)
        return error_result(err);
    return backend_check_network(backend, record->network.mode, err);
}

int fork_fill(struct sandbox *draft, const struct sandbox_options *options, struct error *err)
{
    const char *at = strchr(options->from, '@'), *snapshot;
    scoped_free char *id = xstrndup(options->from, strcspn(options->from, "@"));
    scoped_sandbox source = SANDBOX_CLOSED;
    /* Publishing decides this, but by then the source's processes would have been stopped. */
    if (faccessat(draft->store->sandboxes_fd, draft->record.id, F_OK, 0) == 0)
        return fail(err, EEXIST, "sandbox '%s' exists; choose another id for the fork",
                    draft->record.id);
    if (sandbox_open_locked(draft->caller, id, &source, err) < 0 ||
        inherit(draft->caller->context, options, &source.record, &draft->record, err) < 0 ||
        check_backend(draft->caller->context, source.backend, &draft->record, err) < 0 ||
        !(snapshot = checkpoint_snapshot(&source, at ? at + 1 : NULL, &draft->stopped_source, err)))
        return error_result(err);
    draft->backend = source.backend;
    return draft->backend->storage->rewind(draft->store, draft->dir_fd, &draft->record, snapshot,
                                           err);
}
