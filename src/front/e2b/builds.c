/* Template builds. Their steps run in a sandbox, whose files are then stored. */
#include "base/disk.h"
#include "base/random.h"
#include "base/units.h"
#include "front/e2b/formats.h"
#include "front/e2b/routes.h"
#include "front/e2b/steps.h"
#include "front/e2b/stored.h"
#include "sandbox/images.h"
#include "storage/image/reference.h"
#include "store/audit.h"

#define BUILDS_MAX 100 /* Of a tenant's that are remembered. */
#define UPLOADS_MAX 500
#define LOG_BYTES_MAX (4 * MIB)
#define LOG_PAGE 1000
#define FORGET_MS HOUR_MS

/* Under the api's lock. */
struct build {
    LIST_ENTRY(build) entry;
    struct api *api;
    char *id, *tenant, *secret;
    json_t *names;
    uint64_t memory_bytes, cpu_millis;
    json_t *uploads; /* By hash: a descriptor. */
    uint64_t uploaded_bytes;
    json_t *plan; /* NULL until it starts. */
    json_t *log, *reason;
    size_t log_bytes;
    const char *status;
    uint64_t touched_ms;
};

static void close_uploads(struct build *build)
{
    const char *hash;
    json_t *fd;
    json_object_foreach (build->uploads, hash, fd)
        close((int)json_integer_value(fd));
    json_object_clear(build->uploads);
    build->uploaded_bytes = 0;
}

static void build_free(struct build *build)
{
    LIST_REMOVE(build, entry);
    close_uploads(build);
    json_decref(build->names);
    json_decref(build->uploads);
    json_decref(build->plan);
    json_decref(build->log);
    json_decref(build->reason);
    free(build->id);
    free(build->tenant);
    free(build->secret);
    free(build);
}

static bool is_for(const struct build *build, const char *tenant)
{
    return tenant && build->tenant ? text_equal(tenant, build->tenant) : tenant == build->tenant;
}

/* With a `secret`, that stands for the tenant. */
static struct build *find(const struct e2b_call *call, const char *secret, struct error *err)
{
    struct build *build;
    LIST_FOREACH (build, &call->api->builds, entry)
        if (text_equal(build->id, call->names.items[0]) &&
            (secret ? secret_matches(secret, build->secret) : is_for(build, call->caller.tenant))) {
            build->touched_ms = clock_now_ms();
            return build;
        }
    error_set(err, ENOENT, "there is no such build; this server forgets one after an hour");
    return NULL;
}

int builds_has_name(struct e2b_call *call, struct error *err)
{
    const char *name = call->names.items[0];
    scoped_json *facts = template_is_default(name) ? json_pack("{s:s}", "templateID", name)
                                                   : stored_find_template(&call->caller, name, err);
    if (!facts)
        return error_result(err);
    call->reply = json_pack("{s:s, s:b}", "templateID", json_member_text(facts, "templateID"),
                            "public", false);
    return 0;
}

static int read_names(const json_t *body, json_t *names, struct error *err)
{
    const char *name = json_member_text(body, json_object_get(body, "name") ? "name" : "alias");
    scoped_strings tags = { 0 };
    json_names_value(json_object_get(body, "tags"), &tags);
    if (template_check_name(name, err) < 0)
        return error_result(err);
    if (tags.count > BUILDS_MAX)
        return fail(err, E2BIG, "a template has at most %d tags", BUILDS_MAX);
    if (!tags.count || strchr(name, ':'))
        json_array_append_new(names, json_string(name));
    for (size_t i = 0; i < tags.count; i++) {
        scoped_free char *tagged = xformat("%.*s:%s", (int)strcspn(name, ":"), name, tags.items[i]);
        if (template_check_name(tagged, err) < 0)
            return error_result(err);
        json_array_append_new(names, json_string(tagged));
    }
    return 0;
}

static uint64_t read_count(const json_t *body, const char *key)
{
    return (uint64_t)MIN(MAX(json_integer_value(json_object_get(body, key)), 0), INT32_MAX);
}

int builds_request(struct e2b_call *call, struct error *err)
{
    scoped_json *names = json_array();
    const json_t *tags = json_object_get(call->body, "tags");
    size_t count = 0;
    if (read_names(call->body, names, err) < 0)
        return error_result(err);
    LOCKED(&call->api->lock);
    for (struct build *next, *old = LIST_FIRST(&call->api->builds); old; old = next) {
        next = LIST_NEXT(old, entry);
        bool is_own = is_for(old, call->caller.tenant);
        if (!text_equal(old->status, "building") &&
            (clock_now_ms() > old->touched_ms + FORGET_MS ||
             (is_own && old->plan && count >= BUILDS_MAX / 2)))
            build_free(old);
        else
            count += is_own;
    }
    if (count >= BUILDS_MAX)
        return fail(err, EAGAIN, "%d builds are waiting or running; let some finish", BUILDS_MAX);
    struct build *build = xalloc(sizeof *build);
    *build = (struct build){ .api = call->api,
                             random_name("template-", 16),
                             text_copy(call->caller.tenant),
                             random_name("", 32),
                             json_deep_copy(names),
                             read_count(call->body, "memoryMB") * MIB,
                             read_count(call->body, "cpuCount") * 1000,
                             json_object(),
                             .log = json_array(),
                             .status = "waiting",
                             clock_now_ms() };
    LIST_INSERT_HEAD(&call->api->builds, build, entry);
    call->reply = json_pack("{s:s, s:s, s:b, s:O, s:O, s:o}", "templateID", build->id, "buildID",
                            build->id, "public", false, "aliases", names, "names", names, "tags",
                            json_is_array(tags) ? json_deep_copy(tags) : json_array());
    call->status = 202;
    return 0;
}

int builds_offer_upload(struct e2b_call *call, struct error *err)
{
    LOCKED(&call->api->lock);
    const struct build *build = find(call, NULL, err);
    if (!build)
        return error_result(err);
    const char *scheme = call_header(call, "x-forwarded-proto");
    if (!scheme)
        scheme = call->api->context->settings->http.tls_cert ? "https" : "http";
    call->reply = json_pack("{s:b, s:o}", "present",
                            !!json_object_get(build->uploads, call->names.items[1]), "url",
                            json_format("%s://%s%s?token=%s", scheme, call_header(call, "host"),
                                        call->request->path, build->secret));
    call->status = 201;
    return 0;
}

/* Counts `size` more bytes, and with an `fd` takes that as the whole upload. */
static int account(struct e2b_call *call, uint64_t size, int *fd, struct error *err)
{
    const char *secret = call_query(call, "token");
    uint64_t limit = call->api->context->settings->disk;
    LOCKED(&call->api->lock);
    struct build *build = find(call, secret ? secret : "", err);
    if (!build)
        return error_result(err);
    const struct build *each;
    uint64_t uploads = 0, bytes = size;
    LIST_FOREACH (each, &call->api->builds, entry)
        if (is_for(each, build->tenant)) {
            uploads += json_object_size(each->uploads);
            bytes += each->uploaded_bytes;
        }
    if (build->plan || uploads >= UPLOADS_MAX)
        return fail(err, EINVAL,
                    "a key's builds take at most %d uploads at once, each before it starts",
                    UPLOADS_MAX);
    build->uploaded_bytes += bytes > limit ? 0 : size;
    if (bytes > limit)
        return fail(err, EDQUOT, "the build's files are over the disk limit of %s",
                    units_size(limit).text);
    if (fd && !json_object_get(build->uploads, call->names.items[1]) &&
        json_object_set_new(build->uploads, call->names.items[1], json_integer(*fd)) == 0)
        fd_move(fd);
    return 0;
}

int builds_upload(struct e2b_call *call, struct error *err)
{
    scoped_buffer piece = { 0 };
    const struct store *store =
        account(call, 0, NULL, err) < 0 ? NULL : context_store(call->api->context, err);
    if (!store)
        return error_result(err);
    scoped_fd fd = openat(store->fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    for (ssize_t got; (got = request_read(call->request, &piece, err)); piece.length = 0) {
        if (got < 0 || account(call, piece.length, NULL, err) < 0)
            return error_result(err);
        struct disk_space space = disk_space_at(store->path);
        if (disk_room(&space, 0) < got)
            return fail(err, ENOSPC, "the host's disk has no room for the build's files");
        if (fd_write_all(fd, piece.data, piece.length) < 0)
            return fail(err, errno, "cannot keep the build's files: %m");
    }
    call->reply = json_object();
    return account(call, 0, &fd, err);
}

static void add_to_log(void *user, const char *line)
{
    struct build *build = user;
    LOCKED(&build->api->lock);
    if (build->log_bytes > LOG_BYTES_MAX)
        return;
    build->log_bytes += strlen(line) + JSON_VALUE_BYTES;
    json_array_append_new(
        build->log,
        json_pack("{s:s, s:s, s:o}", "timestamp", clock_text(clock_wall_ms()).text, "level", "info",
                  "message",
                  json_text(build->log_bytes > LOG_BYTES_MAX ? "The rest of the log is left out."
                                                             : line)));
}

static int make_base(struct build *build, const struct caller *caller, struct steps *steps,
                     struct error *err)
{
    scoped(network_choice_fini) struct network_choice network = { 0 };
    const char *image = json_member_text(build->plan, "fromImage"),
               *name = json_member_text(build->plan, "fromTemplate");
    bool named = name && !template_is_default(name);
    scoped_json *template = named ? stored_find_template(caller, name, err) : NULL;
    if (named && !template && err->code != ENOENT)
        return error_result(err);
    if (json_object_size(json_object_get(build->plan, "fromImageRegistry")))
        return fail(err, ENOTSUP,
                    "cubby takes a registry's log-in from Docker's config.json where it runs; "
                    "leave it out here");
    scoped_free char *from = template ? stored_source(template) : NULL;
    image = template ? NULL : name ? name : image;
    template_pass_on(template, steps->facts);
    if (network_read(caller->context->settings, NULL, NULL, &network, err) < 0)
        return error_result(err);
    const struct sandbox_options options = { .image = image && !template_is_default(image) ? image
                                                                                           : NULL,
                                             .never_idle = true,
                                             .network = network.mode,
                                             .memory_bytes = build->memory_bytes,
                                             build->cpu_millis,
                                             .from = from,
                                             .without_project = true,
                                             .user = "user" };
    return sandbox_create(caller, &options, steps->sandbox, err);
}

/* So that one that does not start replaces no other. */
static int try_starting(const struct caller *caller, const char *id, struct error *err)
{
    scoped(network_choice_fini) struct network_choice network = { 0 };
    scoped_sandbox trial = SANDBOX_CLOSED;
    scoped_json *facts = stored_find_template(caller, id, err);
    scoped_free char *from = facts ? stored_source(facts) : NULL;
    if (!facts || network_read(caller->context->settings, NULL, NULL, &network, err) < 0 ||
        sandbox_create(caller, &(struct sandbox_options){ .network = network.mode, .from = from },
                       &trial, err) < 0)
        return error_result(err);
    int result = steps_start(&trial, facts, err);
    sandbox_destroy(caller, trial.record.id, true, &(struct error){ 0 });
    return result;
}

/* Every user of the state directory can use an image, so a tenant's build does not become one. */
static int keep(struct build *build, const struct caller *caller, struct steps *steps,
                struct error *err)
{
    const struct record *record = &steps->sandbox->record;
    scoped_reference image = { 0 };
    scoped_free char *name = xformat("e2b-%s", json_string_value(json_array_get(build->names, 0)));
    struct sandbox_options options = { build->id, .network = "none", .from = record->id,
                                       .env = &steps->env };
    if (!caller->tenant && !record->snapshot && images_check_base(steps->sandbox, err) == 0 &&
        reference_parse(&image, name, err) == 0) {
        if (images_adopt(caller, record->id, image.name, &steps->env, err) < 0)
            return error_result(err);
        options = (struct sandbox_options){ build->id,         image.name,
                                            .network = "none", .memory_bytes = build->memory_bytes,
                                            build->cpu_millis, .user = "user" };
        scoped_free char *news = xformat("It is also cubby's image %s.", image.name);
        add_to_log(build, news);
    }
    for (const char *const *key = WORDS("startCmd", "readyCmd"); *key; key++)
        json_put(steps->facts, *key, json_text(json_member_text(build->plan, *key)));
    if (stored_add(caller, options, "template", steps->facts, err) < 0)
        return error_result(err);
    if (json_object_get(steps->facts, "readyCmd") && try_starting(caller, build->id, err) < 0) {
        sandbox_destroy(caller, build->id, true, &(struct error){ 0 });
        return error_result(err);
    }

    stored_supersede(caller, build->id);
    return 0;
}

static void conclude(struct build *build, const struct error *failure, size_t step)
{
    LOCKED(&build->api->lock);
    close_uploads(build);
    build->status = failure ? "error" : "ready";
    build->touched_ms = clock_now_ms();
    if (failure)
        build->reason = json_pack("{s:o, s:o, s:[]}", "message", json_text(failure->text), "step",
                                  !step ? json_string("base")
                                  : step > json_array_size(json_object_get(build->plan, "steps"))
                                      ? json_string("finalize")
                                      : json_format("%zu", step),
                                  "logEntries");
}

static void run_build(void *user)
{
    struct build *build = user;
    struct caller caller = { build->api->context, build->api->stopped_fd, .tenant = build->tenant };
    const json_t *list = json_object_get(build->plan, "steps");
    struct sandbox sandbox = SANDBOX_CLOSED;
    scoped_json *facts =
        json_pack("{s:s, s:o}", "templateID", build->id, "names", json_deep_copy(build->names));
    struct steps steps = { &sandbox, facts, .log = add_to_log, build };
    struct error err;
    size_t done = 0;
    int result = make_base(build, &caller, &steps, &err);
    bool made = result == 0;
    while (result == 0 && done++ < json_array_size(list)) {
        const json_t *step = json_array_get(list, done - 1);
        const char *hash = json_member_text(step, "filesHash");
        const json_t *upload = hash ? json_object_get(build->uploads, hash) : NULL;
        if ((result =
                 steps_run(&steps, step, upload ? (int)json_integer_value(upload) : -1, &err)) < 0)
            error_prefix(&err, "step %zu failed", done);
    }
    if (result == 0)
        result = keep(build, &caller, &steps, &err);
    caller.cancel_fd = -1;
    if (made)
        sandbox_destroy(&caller, sandbox.record.id, true, &(struct error){ 0 });
    sandbox_fini(&sandbox);
    strings_fini(&steps.env);
    conclude(build, result < 0 ? &err : NULL, done);
}

int builds_start(struct e2b_call *call, struct error *err)
{
    scoped_free char *text = json_dumps(json_object_get(call->body, "steps"), JSON_COMPACT);
    struct build *build = NULL;
    audit_add_text(call->audit, "command", bytes_of(text ? text : ""), false, NULL);
    {
        LOCKED(&call->api->lock);
        if (!(build = find(call, NULL, err)))
            return error_result(err);
        if (build->plan)
            return fail(err, EINVAL, "this build has been started already");
        build->plan = take(call->body);
        build->status = "building";
    }
    if (api_spawn(call->api, run_build, build, err) < 0)
        conclude(build, err, 0);
    call->reply = json_object();
    call->status = 202;
    return 0;
}

int builds_status(struct e2b_call *call, struct error *err)
{
    const char *given = call_query(call, "logsOffset");
    LOCKED(&call->api->lock);
    const struct build *build = find(call, NULL, err);
    if (!build)
        return error_result(err);
    json_t *entries = json_array();
    for (size_t i = given ? strtoul(given, NULL, 10) : 0;
         i < json_array_size(build->log) && json_array_size(entries) < LOG_PAGE; i++)
        json_array_append_new(entries, json_deep_copy(json_array_get(build->log, i)));
    call->reply = json_pack("{s:s, s:s, s:s, s:[], s:o, s:o*}", "templateID", build->id, "buildID",
                            build->id, "status", build->status, "logs", "logEntries", entries,
                            "reason", json_deep_copy(build->reason));
    return 0;
}
