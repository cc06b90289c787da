#include "backend/kubernetes/configmap.h"

#include "backend/kubernetes/kubernetes.h"
#include "backend/kubernetes/status.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "base/sha256.h"

#define FILE_AUTHOR "kube-author"
#define CONFLICTS_MAX 8
#define RECORD_TEXT_MAX (200 * KIB) /* The API allows an object 256 KiB of annotations. */
/* How long after its ConfigMap a first pod may come, with room for clocks that differ. */
#define FIRST_POD_MS (5 * MINUTE_MS)

static const char *const policy_keys[] = { "network", "allow_hosts", "allow_private", "web_ports" };

static const char *label_of(const json_t *object, const char *name)
{
    return object_text(object_at(object, "metadata.labels"), name);
}

const char *configmap_note(const json_t *configmap, const char *name)
{
    return object_text(object_at(configmap, "metadata.annotations"), name);
}

uint64_t configmap_generation(const json_t *configmap)
{
    return strtoull(label_of(configmap, LABEL_GENERATION), NULL, 10) & INT32_MAX;
}

json_t *configmap_record(const json_t *configmap, const json_t *site)
{
    json_t *record = json_loads(configmap_note(configmap, NOTE_RECORD), 0, NULL);
    json_t *box = json_pack("{s:o, s:s, s:I}", "site", json_deep_copy(site), "instance",
                            label_of(configmap, LABEL_INSTANCE), "generation",
                            (json_int_t)configmap_generation(configmap));
    if (!json_is_object(record)) {
        json_decref(record);
        record = json_object();
    }
    json_put(record, "box", box);
    return record;
}

/* Looking */

void observation_fini(struct observation *observation)
{
    json_decref(observation->list);
    *observation = (struct observation){ 0 };
}

/* Pods first. A reset changes the ConfigMap and then deletes the pod, so in the other order a live
 * sandbox could seem to have lost its pod. */
/* Lists the pods and ConfigMaps that a --selector flag picks. */
static int observation_list(const json_t *site, const char *selector, json_t **list,
                            struct error *err)
{
    scoped_json *answer = NULL;
    if (kubectl_run(site, WORDS("get", "pods,configmaps", selector, "--output=json"), NULL, &answer,
                    err) < 0) {
        err->code = ENOTSUP;
        return error_result(err);
    }
    if (!json_is_array(object_at(answer, "items")))
        return fail(err, ENOTSUP, "kubectl get printed no list");
    *list = json_incref(object_at(answer, "items"));
    return 0;
}

static json_t *observation_find_pod(const json_t *list, const json_t *configmap)
{
    for (size_t i = 0; configmap && i < json_array_size(list); i++) {
        json_t *one = json_array_get(list, i);
        if (text_equal(object_text(one, "kind"), "Pod") &&
            text_equal(label_of(one, LABEL_INSTANCE), label_of(configmap, LABEL_INSTANCE)) &&
            text_equal(label_of(one, LABEL_GENERATION), label_of(configmap, LABEL_GENERATION)) &&
            text_equal(object_text(one, "metadata.ownerReferences.0.uid"),
                       object_text(configmap, "metadata.uid")))
            return one;
    }
    return NULL;
}

int observation_take(const struct record *record, struct observation *observation,
                     struct error *err)
{
    observation_fini(observation);
    if (observation_list(site_of(record), manifest_selector(record, "").text, &observation->list,
                         err) < 0)
        return error_result(err);
    for (size_t i = 0; i < json_array_size(observation->list); i++) {
        json_t *one = json_array_get(observation->list, i);
        if (text_equal(object_text(one, "kind"), "ConfigMap") &&
            text_equal(object_text(one, "metadata.name"), manifest_configmap_name(record->id).text))
            observation->configmap = one;
    }
    observation->pod = observation_find_pod(observation->list, observation->configmap);
    return 0;
}

/* Changing */

static char *signature(const char *author, const json_t *configmap)
{
    scoped_free char *text = xformat("%s %s", label_of(configmap, LABEL_GENERATION),
                                     configmap_note(configmap, NOTE_RECORD));
    return xformat("%s.%s", author, sha256_of(bytes_of(text)).text);
}

bool configmap_changed_here(int dir_fd, const json_t *configmap)
{
    scoped_buffer author = { 0 };
    if (file_read(dir_fd, FILE_AUTHOR, KIB, &author) < 0)
        return false;
    scoped_free char *own = signature(buffer_text(&author), configmap);
    return text_equal(own, configmap_note(configmap, NOTE_CHANGE));
}

static int sign(json_t *configmap, int dir_fd, struct error *err)
{
    scoped_buffer author = { 0 };
    if (file_read(dir_fd, FILE_AUTHOR, KIB, &author) < 0) {
        scoped_free char *name = random_name("", INSTANCE_LENGTH);
        buffer_append_text(&author, name);
        if (file_replace(dir_fd, FILE_AUTHOR, author.data, author.length, false) < 0)
            return fail(err, errno, "cannot write to the sandbox's folder: %m");
    }
    scoped_free char *change = signature(buffer_text(&author), configmap);
    json_put(object_at(configmap, "metadata.annotations"), NOTE_CHANGE, json_string(change));
    return 0;
}

static int write_notes(json_t *configmap, const json_t *record, int dir_fd, struct error *err)
{
    json_t *notes = object_at(configmap, "metadata.annotations");
    scoped_free char *text = json_dumps(record, JSON_COMPACT);
    if (!text || strlen(text) > RECORD_TEXT_MAX)
        return fail(err, EINVAL,
                    "the sandbox's variables and hosts are over the 200 KiB that the cluster can "
                    "keep; give fewer, or pass long variables by name");
    json_put(notes, NOTE_RECORD, json_string(text));
    return sign(configmap, dir_fd, err);
}

static void begin_generation(json_t *configmap, const struct record *record)
{
    json_put(object_at(configmap, "metadata.labels"), LABEL_GENERATION,
             json_format("%ju", (uintmax_t)manifest_generation(record)));
    json_put(object_at(configmap, "metadata.annotations"), NOTE_GENERATION_MS,
             json_format("%ju", (uintmax_t)clock_wall_ms()));
}

static int create(const struct box_spec *spec, struct error *err)
{
    const struct record *record = spec->record;
    scoped_json *configmap = manifest_configmap(record), *shared = record_to_shared_json(record);
    for (const char *const *key = WORDS("box", "owner"); *key; key++)
        json_object_del(shared, *key);
    json_put(object_at(configmap, "metadata"), "annotations",
             json_pack("{s:s*}", NOTE_RUNTIME_CLASS,
                       json_member_text(site_of(record), "runtime_class")));
    begin_generation(configmap, record);
    if (write_notes(configmap, shared, spec->dir_fd, err) < 0)
        return error_result(err);
    int result = kubectl_create(site_of(record), configmap, NULL, err);
    if (result == -EEXIST)
        return fail(err, EEXIST,
                    "sandbox '%s' already exists in the cluster; use it or choose "
                    "another id",
                    record->id);
    if (result == -ENOENT)
        return fail(err, ENOTSUP,
                    "the cluster has no namespace '%s'; make it, or give --kube-namespace",
                    object_text(site_of(record), "namespace"));
    return result;
}

/* Only what changed here is written, so that a stale copy cannot undo another machine's change. */
static int amend(const struct box_spec *spec, bool reset, struct observation *observation,
                 struct error *err)
{
    const struct record *record = spec->record;
    if (observation_take(record, observation, err) < 0)
        return error_result(err);
    if (!observation->configmap)
        return fail(err, ENOENT, "sandbox '%s' was destroyed from elsewhere", record->id);
    scoped_json *shared = configmap_record(observation->configmap, site_of(record));
    scoped_json *own = record_to_json(record);
    json_object_del(shared, "box");
    for (size_t i = 0; !reset && i < COUNT_OF(policy_keys); i++)
        json_object_set(shared, policy_keys[i], json_object_get(own, policy_keys[i]));
    if (reset && manifest_generation(record) <= configmap_generation(observation->configmap))
        return fail(err, EBUSY, "sandbox '%s' has just been reset from elsewhere", record->id);
    if (reset)
        begin_generation(observation->configmap, record);
    if (write_notes(observation->configmap, shared, spec->dir_fd, err) < 0)
        return error_result(err);
    return kubectl_run(site_of(record), WORDS("replace", "--validate=false", "--filename=-"),
                       observation->configmap, NULL, err);
}

static void delete_older_generations(const struct record *record)
{
    scoped_free char *older =
        xformat("," LABEL_GENERATION "<%ju", (uintmax_t)manifest_generation(record));
    /* Whatever stays goes with the ConfigMap. */
    kubectl_run(site_of(record),
                WORDS("delete", "pods,persistentvolumeclaims", "--wait=false",
                      manifest_selector(record, older).text),
                NULL, NULL, &(struct error){ 0 });
}

/* Every keeper reads the ConfigMap before it connects again, so when this returns none that has the
 * old policy is joined. If it fails, each one's follower still ends it a moment later. */
static void sever_keepers(const struct record *record, const json_t *pod)
{
    struct error ignored;
    if (status_judge(pod, &ignored) == POD_RUNNING)
        kubectl_run(site_of(record),
                    WORDS("exec", object_text(pod, "metadata.name"), "--container", CONTAINER_NAME,
                          "--", manifest_guest_path(record).text, "pod", "sever"),
                    NULL, NULL, &ignored);
}

static int update(const struct box_spec *spec, bool reset, struct error *err)
{
    scoped_observation observation = { 0 };
    int result = -EAGAIN;
    for (int tries = 0; result == -EAGAIN && tries < CONFLICTS_MAX; tries++)
        result = amend(spec, reset, &observation, err);
    if (result == 0 && reset)
        delete_older_generations(spec->record);
    else if (result == 0)
        sever_keepers(spec->record, observation.pod);
    return result;
}

int configmap_announce(const struct box_spec *spec, struct error *err)
{
    bool unannounced = unlinkat(spec->dir_fd, FILE_UNANNOUNCED, 0) == 0;
    if (unannounced && manifest_generation(spec->record) == 1)
        return create(spec, err);
    if (update(spec, unannounced, err) == 0)
        return 0;
    if (unannounced)
        unlinkat(spec->dir_fd, FILE_UNSTARTED, 0);
    return error_result(err);
}

/* The cluster's garbage collector would see to the rest, but later. */
int configmap_destroy(const json_t *site, const char *instance, struct error *err)
{
    scoped_free char *selector =
        xformat("--selector=" SELECT_OURS "," LABEL_INSTANCE "=%s", instance);
    return kubectl_run(
        site, WORDS("delete", "configmaps,pods,persistentvolumeclaims", "--wait=false", selector),
        NULL, NULL, err);
}

/* A temporary sandbox's files are in its pod, so it ends with that. */
static bool is_over(const json_t *record, const json_t *configmap, const json_t *pod, bool had_pod,
                    struct error *why)
{
    uint64_t since_ms = strtoull(configmap_note(configmap, NOTE_GENERATION_MS), NULL, 10);
    return document_check(record, RECORD_VERSION, "the record", &(struct error){ 0 }) == 0 &&
           json_is_true(object_at(record, "temporary")) && status_judge(pod, why) == POD_ENDED &&
           (pod || had_pod || clock_wall_ms() > since_ms + FIRST_POD_MS);
}

static json_t *describe(const json_t *site, const json_t *configmap, const json_t *pod)
{
    json_t *record = configmap_record(configmap, site);
    json_put(object_at(record, "box"), "running",
             json_boolean(status_judge(pod, &(struct error){ 0 }) == POD_RUNNING));
    return record;
}

/* Only an object that cubby would have made under this name speaks for the id. */
static bool is_configmap(const json_t *object, const json_t *record)
{
    return text_equal(object_text(object, "kind"), "ConfigMap") &&
           strlen(object_text(record, "box.instance")) == INSTANCE_LENGTH &&
           text_equal(object_text(object, "metadata.name"),
                      manifest_configmap_name(object_text(record, "id")).text);
}

int discovery_discover(const struct settings *settings, const char *id, json_t *records,
                       struct error *err)
{
    struct error ignored;
    scoped_json *site = site_of_settings(settings, err), *list = NULL;
    scoped_free char *selector =
        xformat("--selector=" SELECT_OURS "%s%s", id ? "=" : "", id ? manifest_label(id).text : "");
    if (!site || observation_list(site, selector, &list, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *configmap = json_array_get(list, i),
                     *pod = observation_find_pod(list, configmap);
        scoped_json *record = describe(site, configmap, pod);
        if (!is_configmap(configmap, record) || (id && !text_equal(object_text(record, "id"), id)))
            continue;
        if (is_over(record, configmap, pod, false, &ignored))
            configmap_destroy(site, object_text(record, "box.instance"), &ignored);
        else
            json_array_append(records, record);
    }
    return 0;
}

static bool had_pod(const struct box_spec *spec, const json_t *configmap)
{
    scoped_buffer name = { 0 };
    return configmap_generation(configmap) == manifest_generation(spec->record) &&
           file_read(spec->dir_fd, FILE_LAST_POD, KIB, &name) == 0 &&
           text_equal(buffer_text(&name), manifest_pod_name(spec->record).text);
}

int discovery_lookup(const struct box_spec *spec, json_t **record, struct error *err)
{
    scoped_observation observation = { 0 };
    if (observation_take(spec->record, &observation, err) < 0)
        return error_result(err);
    if (!observation.configmap)
        return fail_as(err, REASON_BOX_GONE, ENOENT, "it expired, or was destroyed from elsewhere");
    scoped_json *found = describe(site_of(spec->record), observation.configmap, observation.pod);
    if (is_over(found, observation.configmap, observation.pod, had_pod(spec, observation.configmap),
                err))
        return fail_as(err, REASON_BOX_GONE, ENOENT, "%s", err->text);
    *record = take(found);
    return 0;
}
