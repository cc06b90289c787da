/* Decides what a sandbox is made of and can reach: a new one, a fork, or one that is granted anew.
 */

#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "base/tree.h"
#include "base/units.h"
#include "keeper/expiry.h"
#include "keeper/keeper.h"
#include "policy/policy.h"
#include "sandbox/checkpoints.h"
#include "sandbox/discover.h"
#include "sandbox/environment.h"
#include "sandbox/gate.h"
#include "sandbox/network.h"
#include "sandbox/one_off.h"
#include "sandbox/project.h"
#include "sandbox/project/sync.h"
#include "sandbox/sandbox.h"
#include "sandbox/secrets.h"
#include "storage/image/image.h"
#include "storage/project/base.h"
#include "store/settings_network.h"
#include "store/store.h"

#define ONE_OFF_IDLE_MS (5 * MINUTE_MS)

static void add_missing(struct strings *list, const struct strings *more)
{
    for (size_t i = 0; i < more->count; i++)
        strings_add_once(list, more->items[i]);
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
    static const char *const inherited[] = { "image", "project", "read",         "hide",
                                             "show",  "secret",  "allow-request" };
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
    scoped_strings registries = { 0 };
    registries_add(&registries);
    int result = settings_add_hosts(&policy->allow_hosts,
                                    own_hosts ? &settings->allow_hosts : &from->allow_hosts, err);
    /* A person allowed these for the source alone. Of a registry, that was the uploads. */
    for (size_t i = 0; !own_hosts && i < from->granted_hosts.count; i++)
        if (!strings_contain(&registries, from->granted_hosts.items[i]) ||
            !patterns_cover(&settings->allow_hosts, from->granted_hosts.items[i]))
            strings_remove(&policy->allow_hosts, from->granted_hosts.items[i]);
    return result;
}

static void inherit_inspection(const struct network_policy *from, struct network_policy *policy)
{
    scoped_strings registries = { 0 };
    registries_add(&registries);
    network_copy_inspection(policy, from);
    for (size_t i = 0; from->download_hosts.count && i < from->granted_hosts.count; i++)
        if (strings_contain(&registries, from->granted_hosts.items[i]))
            strings_add_once(&policy->download_hosts, from->granted_hosts.items[i]);
}

static int inherit(const struct context *context, const struct sandbox_options *options,
                   const struct record *source, struct record *record, struct error *err)
{
    const struct settings *settings = context->settings;
    if (check_options(context, options, source, err) < 0 ||
        inherit_network(context, options, source, &record->network, err) < 0)
        return error_result(err);
    inherit_inspection(&source->network, &record->network);
    if (network_check_inspection(&record->network, err) < 0)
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
    record->project_sent = source->project_sent;
    record->project_fetched = source->project_fetched;
    strings_extend(&record->read, &source->read);
    strings_extend(&record->hide, &source->hide);
    strings_extend(&record->show, &source->show);
    add_missing(&record->masks, &source->masks);
    strings_extend(&record->env, &source->env);
    record->image_variables = source->image_variables;
    if (given_as_flag(context, "env"))
        strings_extend(&record->env, &settings->env);
    record->user = text_copy(source->user);
    return environment_choose(settings, options, record, err);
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

/* Other backends delete a temporary box's files as it stops, before anybody could look for work. */
static void keep_if_sent(struct record *record)
{
    if (!record->project_sent || !record->temporary)
        return;
    record->temporary = record->one_off = false;
    record->kept_since_ms = record->created_ms;
    free(take(record->creator));
}

/* Gives a draft the files, image, grants and limits of `options->from`, within the caller's
 * ceiling. The draft's record so far has only what the caller's own settings say. */
static int fork_fill(struct sandbox *draft, const struct sandbox_options *options,
                     struct error *err)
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
    keep_if_sent(&draft->record);
    checkpoint_choose_bases(&source.record, at ? at + 1 : NULL, &draft->record);
    const struct box_spec spec = sandbox_spec(draft);
    if (base_hold(&spec, err) < 0)
        return error_result(err);
    return draft->backend->storage->rewind(draft->store, draft->dir_fd, &draft->record, snapshot,
                                           err);
}

char *sandbox_new_id(void)
{
    static const char *const adjectives[] = { "amber", "brisk", "calm",  "deft",  "eager", "fair",
                                              "glad",  "hardy", "keen",  "lucid", "merry", "neat",
                                              "plain", "quiet", "swift", "tidy" };
    static const char *const nouns[] = { "aspen", "brook", "cedar", "dune",  "fern",  "grove",
                                         "heron", "iris",  "lark",  "maple", "otter", "pine",
                                         "reed",  "slate", "tern",  "wren" };
    unsigned char pick[2];
    random_bytes(pick, sizeof pick);
    scoped_free char *words = xformat("%s-%s-", adjectives[pick[0] % COUNT_OF(adjectives)],
                                      nouns[pick[1] % COUNT_OF(nouns)]);
    return random_name(words, 12);
}

static int choose_limits(const struct settings *settings, const struct sandbox_options *options,
                         struct limits *limits, struct error *err)
{
    *limits = (struct limits){
        .memory_bytes = options->memory_bytes ? options->memory_bytes : settings->memory,
        .cpu_millis = options->cpu_millis ? options->cpu_millis : settings->cpu_millis,
        .pids = settings->pids,
        .disk_bytes = settings->disk,
    };
    if (limits->memory_bytes > settings->max_memory)
        return fail(err, EPERM, "%s of memory is over the operator's ceiling of %s (--max-memory)",
                    units_size(limits->memory_bytes).text, units_size(settings->max_memory).text);
    if (settings->cpu_millis && limits->cpu_millis > settings->cpu_millis)
        return fail(err, EPERM, "%g CPUs is over the operator's ceiling of %g (--cpus)",
                    (double)limits->cpu_millis / 1000, (double)settings->cpu_millis / 1000);
    return 0;
}

static void copy_wrapping(const struct wrapping *from, struct wrapping *to)
{
    *to = (struct wrapping){ .server = xstrdup(from->server),
                             .unix_sockets = from->unix_sockets,
                             .home = text_copy(from->home),
                             .home_at = text_copy(from->home_at),
                             .package = text_copy(from->package),
                             .package_at = text_copy(from->package_at) };
    strings_extend(&to->write, &from->write);
    strings_extend(&to->watch, &from->watch);
}

static int write_record(const struct caller *caller, const struct sandbox_options *options,
                        struct record *record, struct error *err)
{
    const struct context *context = caller->context;
    const struct settings *settings = context->settings;
    *record = (struct record){
        .id = options->id ? xstrdup(options->id) : sandbox_new_id(),
        .backend = xstrdup(settings->backend),
        .created_ms = clock_wall_ms(),
        .temporary = !options->persistent,
        .one_off = options->one_off,
        .tenant = text_copy(caller->tenant),
        .made_by_model = context->from_tool,
        .labels = json_deep_copy(options->labels),
        .idle_ms = options->one_off ? MIN(ONE_OFF_IDLE_MS, settings->idle_ms) : settings->idle_ms,
        /* `cubby run` has no time limit of its own, unless the operator gave one. */
        .lifetime_ms = context->from_tool || settings_source(settings, "max-lifetime")
                           ? settings->lifetime_ms
                           : RECORD_NO_LIFETIME_MS,
        .boot_timeout_ms = settings->boot_timeout_ms,
        .screen = settings->desktop.gui ? xstrdup(settings->desktop.screen) : NULL,
        .audit_log = text_copy(settings->audit_log),
    };
    if (record->temporary && (!context->outlived || record->one_off) &&
        !(record->creator = creator_token()))
        return fail(err, ENOTSUP, "cannot read /proc/self/stat; cubby needs /proc to be mounted");
    settings_private_paths(settings, &record->masks);
    if (options->masks)
        strings_extend(&record->masks, options->masks);
    if (options->wrap)
        copy_wrapping(options->wrap, &record->wrap);
    if (record_check_id(record->id, err) < 0)
        return error_result(err);
    return choose_limits(settings, options, &record->limits, err);
}

/* What a sandbox is made of and can reach. A fork inherits these instead. */
static int choose_contents(const struct caller *caller, const struct backend *backend,
                           const struct sandbox_options *options, struct record *record,
                           struct error *err)
{
    const struct context *context = caller->context;
    const struct settings *settings = context->settings;
    const struct image_watcher watcher = { caller->cancel_fd, caller->progress, caller->user };
    const struct box_order order = { .store = &context->store,
                                     .settings = settings,
                                     .image = options->image ? options->image : settings->image,
                                     .tool_chose = context->from_tool && options->image,
                                     .watcher = &watcher };
    if (project_choose(context, options, record, err) < 0 ||
        network_choose(settings, options->network, options->allow_hosts, &record->network, err) <
            0 ||
        network_choose_inspection(settings, &record->network, err) < 0 ||
        backend_check_network(backend, record->network.mode, err) < 0)
        return error_result(err);
    if (!backend->project && (settings->read.count || options->wrap))
        return fail(err, ENOTSUP,
                    "the %s backend cannot show host folders (--read); copy the files in, or use "
                    "the native backend",
                    backend->name);
    record->project_sent = record->project && !backend->project;
    keep_if_sent(record);
    if (backend->configure(&order, record, err) < 0)
        return error_result(err);
    strings_extend(&record->read, &settings->read);
    strings_sort(&record->read); /* A folder before what is granted inside it. */
    environment_add_toolchains(record);
    record->image_variables = record->env.count;
    strings_extend(&record->env, &settings->env);
    return environment_choose(settings, options, record, err);
}

static bool is_hidden(const struct sandbox *draft)
{
    struct error ignored;
    scoped_record holder = { 0 };
    scoped_fd fd = store_find(draft->store, draft->record.id, &ignored);
    return fd >= 0 && record_load(&holder, fd, &ignored) == 0 &&
           !gate_shows(draft->caller, &holder);
}

static int publish(struct sandbox *sandbox, const char *draft, bool replaces, struct error *err)
{
    uint64_t max = replaces ? UINT64_MAX : sandbox->caller->context->settings->max_sandboxes;
    int result = store_publish(sandbox->store, draft, &sandbox->record, max, err);
    if (result == 0 || !err->reason)
        return result;
    /* What is in the way may have expired with no keeper to see to it. */
    expiry_retire_all_due(sandbox->store);
    bool evicts = err->reason == REASON_TOO_MANY_SANDBOXES && !store_is_spare(sandbox->dir_fd);
    if (evicts)
        spare_evict_all(sandbox->caller, sandbox->store);
    do
        result = store_publish(sandbox->store, draft, &sandbox->record, max, err);
    while (failed_as(result, err, REASON_TOO_MANY_SANDBOXES) && evicts &&
           room_make(sandbox->caller, sandbox->store));
    return result;
}

/* A stdio server's sandbox ends with the server, so only the operator's own timers end it sooner.
 */
static void relax_timers(const struct context *context, const struct backend *backend,
                         struct record *record)
{
    const struct settings *settings = context->settings;
    if (!context->from_tool || !record->creator || record->one_off || settings->has_profile)
        return;
    /* What runs elsewhere may cost money until it ends. */
    if (!backend->traits.needs_keeper && !settings_source(settings, "max-lifetime"))
        record->lifetime_ms = RECORD_NO_LIFETIME_MS;
    record->outlasts_idle = !settings_source(settings, "idle-timeout");
    if (record->outlasts_idle && (backend->traits.needs_keeper || record->files_in_memory))
        record->idle_ms = record->lifetime_ms; /* It cannot stop and keep its files. */
}

static int fill_draft(struct sandbox *sandbox, const struct sandbox_options *options,
                      struct error *err)
{
    if (options->from)
        return fork_fill(sandbox, options, err);
    const struct backend *backend = sandbox->backend = backend_find(sandbox->record.backend, err);
    if (!backend)
        return error_result(err);
    if (backend->prepare)
        backend->prepare();
    if (choose_contents(sandbox->caller, backend, options, &sandbox->record, err) < 0 ||
        project_take_base(sandbox, err) < 0)
        return error_result(err);
    return backend->reset(sandbox->store, sandbox->dir_fd, &sandbox->record, err);
}

/* Once it is `saved`, an engine that others share may know of it. */
static void abandon_draft(const struct sandbox *sandbox, const char *draft, bool saved)
{
    struct error ignored;
    const struct box_spec spec = sandbox_spec(sandbox);
    const struct backend *backend = sandbox->backend;
    if (backend && backend->await_prepared)
        backend->await_prepared();
    if (backend && saved && backend->shared)
        backend->destroy(&spec, &ignored);
    tree_remove(sandbox->store->trash_fd, draft, &ignored);
}

int sandbox_create(const struct caller *caller, const struct sandbox_options *options,
                   struct sandbox *sandbox, struct error *err)
{
    struct error ignored;
    scoped_free char *draft = NULL;
    *sandbox =
        (struct sandbox){ .caller = caller, .dir_fd = -1, .used_at_once = options->used_at_once };
    if (!(sandbox->store = context_store(caller->context, err)) ||
        (options->id && discover_one(caller, options->id, err) < 0) ||
        write_record(caller, options, &sandbox->record, err) < 0 ||
        (sandbox->dir_fd = store_draft(sandbox->store, &draft, err)) < 0)
        return error_result(err);
    bool filled = fill_draft(sandbox, options, err) >= 0;
    if (filled)
        relax_timers(caller->context, sandbox->backend, &sandbox->record);
    if (options->never_idle)
        sandbox->record.idle_ms = sandbox->record.lifetime_ms;

    bool saved = filled && (!options->spare || store_mark_spare(sandbox->dir_fd, err) >= 0) &&
                 discover_save(sandbox, err) >= 0;
    if (!saved || publish(sandbox, draft, options->replaces, err) < 0) {
        abandon_draft(sandbox, draft, saved);
        if (err->reason == REASON_ID_TAKEN && is_hidden(sandbox))
            return store_deny_id(sandbox->record.id, err);
        return error_result(err);
    }
    sandbox->locked = true;
    int result = sandbox_boot(sandbox, err);
    if (result == 0 && !options->from)
        project_introduce_user(sandbox);
    if (result == 0 && sandbox->record.kept_since_ms && !options->one_off &&
        !caller->context->outlived) {
        pthread_mutex_lock(&caller->context->lock);
        strings_add(&caller->context->sent_ids, sandbox->record.id);
        pthread_mutex_unlock(&caller->context->lock);
    }
    if (result < 0) {
        store_discard(sandbox->store, sandbox->record.id, NULL, &ignored);
        keeper_order(sandbox->dir_fd, KEEPER_STOP_FOR_GOOD); /* It may still be starting. */
    }
    sandbox_unlock(sandbox);
    if (result < 0)
        keeper_sweep_later(sandbox->store);
    return result;
}

static bool differs(const struct strings *a, const struct strings *b)
{
    scoped_free char *one = strings_join(a, "\n"), *other = strings_join(b, "\n");
    return !text_equal(one, other);
}

/* Its files make sense only with these. */
static int check_same_contents(const struct settings *settings, const struct record *record,
                               struct error *err)
{
    scoped_record wanted = { 0 };
    const struct context context = { settings };
    if (project_choose(&context, &(struct sandbox_options){ 0 }, &wanted, err) < 0)
        return error_result(err);
    const char *other =
        !text_equal(settings->backend, record->backend) ? "backend"
        : settings_source(settings, "image") && !text_starts(record->image, settings->image)
            ? "image"
        : !wanted.project || !record->project || !text_equal(wanted.project, record->project)
            ? "project"
        : differs(&wanted.hide, &record->hide) ? "hide"
        : differs(&wanted.show, &record->show) ? "show"
                                               : NULL;
    if (other)
        return fail(err, EINVAL,
                    "sandbox '%s' was made with another --%s; give the same, or start afresh after "
                    "`cubby rm %s`",
                    record->id, other, record->id);
    return 0;
}

static int choose_grants_again(const struct settings *settings, const struct strings *masks,
                               struct record *record, struct error *err)
{
    scoped(policy_fini) struct network_policy old = record->network;
    scoped_strings env = record->env;
    struct network_policy *policy = &record->network;
    *policy = (struct network_policy){ 0 };
    record->env = (struct strings){ 0 };
    for (size_t i = 0; i < MIN(record->image_variables, env.count); i++)
        strings_add(&record->env, env.items[i]);
    strings_extend(&record->env, &settings->env);
    strings_fini(&record->read);
    record->read = (struct strings){ 0 };
    strings_extend(&record->read, &settings->read);
    strings_sort(&record->read);
    add_missing(&record->masks, masks);
    if (choose_limits(settings, &(struct sandbox_options){ 0 }, &record->limits, err) < 0 ||
        network_choose(settings, NULL, NULL, policy, err) < 0 ||
        network_choose_inspection(settings, policy, err) < 0)
        return error_result(err);
    secrets_keep_placeholders(policy, &old);
    strings_extend(&policy->declined_hosts, &old.declined_hosts);
    for (size_t i = 0; i < old.granted_hosts.count; i++)
        policy_grant_host(policy, old.granted_hosts.items[i]);
    return 0;
}

int sandbox_regrant(struct sandbox *sandbox, const struct strings *masks, struct error *err)
{
    const struct settings *settings = sandbox->caller->context->settings;
    struct record *record = &sandbox->record;
    scoped_json *before = record_to_json(record);
    if (check_same_contents(settings, record, err) < 0 ||
        choose_grants_again(settings, masks, record, err) < 0)
        return error_result(err);
    scoped_json *after = record_to_json(record);
    if (sandbox_stop_if_unused(sandbox))
        return discover_save(sandbox, err);
    if (!json_equal(before, after))
        return fail(
            err, EBUSY,
            "sandbox '%s' is in use, with other grants or limits; end what runs there, as with "
            "`cubby restart %s`",
            record->id, record->id);
    if (record->network.secrets.count)
        caller_notice(sandbox->caller,
                      "sandbox '%s' is in use, and keeps the keys that it started with; for new "
                      "ones, end what runs there and start again",
                      record->id);
    return 0;
}
