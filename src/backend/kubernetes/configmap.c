#include "backend/kubernetes/configmap.h"

#include <sha2.h>

#include "backend/kubernetes/status.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"

#define FILE_AUTHOR "kube-author"
#define CONFLICTS_MAX 8
#define RECORD_TEXT_MAX (200 * KIB) /* The API allows an object 256 KiB of annotations. */

static const char *const policy_keys[] = { "network", "allow_hosts", "allow_private", "web_ports" };

static const char *label_of(const json_t *object, const char *name)
{
    return object_text(object_at(object, "metadata.labels"), name);
}

const char *anchor_note(const json_t *anchor, const char *name)
{
    return object_text(object_at(anchor, "metadata.annotations"), name);
}

uint64_t anchor_generation(const json_t *anchor)
{
    return strtoull(label_of(anchor, LABEL_GENERATION), NULL, 10) & INT32_MAX;
}

json_t *anchor_record(const json_t *anchor, const json_t *site)
{
    json_t *record = json_loads(anchor_note(anchor, NOTE_RECORD), 0, NULL);
    json_t *box = json_pack("{s:o, s:s, s:I}", "site", json_deep_copy(site), "instance",
                            label_of(anchor, LABEL_INSTANCE), "generation",
                            (json_int_t)anchor_generation(anchor));
    if (!json_is_object(record)) {
        json_decref(record);
        record = json_object();
    }
    json_put(record, "box", box);
    return record;
}

/* Looking */

void sighting_fini(struct sighting *sighting)
{
    json_decref(sighting->list);
    *sighting = (struct sighting){ 0 };
}

/* Pods first. A reset changes the anchor and then deletes the pod, so in the other order a live
 * sandbox could seem to have lost its pod. */
int sighting_list(const json_t *site, const char *selector, json_t **list, struct error *err)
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

json_t *sighting_find_pod(const json_t *list, const json_t *anchor)
{
    for (size_t i = 0; anchor && i < json_array_size(list); i++) {
        json_t *one = json_array_get(list, i);
        if (text_equal(object_text(one, "kind"), "Pod") &&
            text_equal(label_of(one, LABEL_INSTANCE), label_of(anchor, LABEL_INSTANCE)) &&
            text_equal(label_of(one, LABEL_GENERATION), label_of(anchor, LABEL_GENERATION)) &&
            text_equal(object_text(one, "metadata.ownerReferences.0.uid"),
                       object_text(anchor, "metadata.uid")))
            return one;
    }
    return NULL;
}

int sighting_take(const struct record *record, struct sighting *sighting, struct error *err)
{
    sighting_fini(sighting);
    if (sighting_list(site_of(record), manifest_selector(record, "").text, &sighting->list, err) <
        0)
        return error_result(err);
    for (size_t i = 0; i < json_array_size(sighting->list); i++) {
        json_t *one = json_array_get(sighting->list, i);
        if (text_equal(object_text(one, "kind"), "ConfigMap") &&
            text_equal(object_text(one, "metadata.name"), manifest_anchor_name(record->id).text))
            sighting->anchor = one;
    }
    sighting->pod = sighting_find_pod(sighting->list, sighting->anchor);
    return 0;
}

/* Changing */

static char *signature(const char *author, const json_t *anchor)
{
    char digest[SHA256_DIGEST_STRING_LENGTH];
    scoped_free char *text =
        xformat("%s %s", label_of(anchor, LABEL_GENERATION), anchor_note(anchor, NOTE_RECORD));
    return xformat("%s.%s", author, SHA256Data((const uint8_t *)text, strlen(text), digest));
}

bool anchor_changed_here(int dir_fd, const json_t *anchor)
{
    scoped_buffer author = { 0 };
    if (file_read(dir_fd, FILE_AUTHOR, KIB, &author) < 0)
        return false;
    scoped_free char *own = signature(buffer_text(&author), anchor);
    return text_equal(own, anchor_note(anchor, NOTE_CHANGE));
}

static int sign(json_t *anchor, int dir_fd, struct error *err)
{
    scoped_buffer author = { 0 };
    if (file_read(dir_fd, FILE_AUTHOR, KIB, &author) < 0) {
        scoped_free char *name = random_name("", INSTANCE_LENGTH);
        buffer_append_text(&author, name);
        if (file_replace(dir_fd, FILE_AUTHOR, author.data, author.length, false) < 0)
            return fail(err, errno, "cannot write to the sandbox's folder: %m");
    }
    scoped_free char *change = signature(buffer_text(&author), anchor);
    json_put(object_at(anchor, "metadata.annotations"), NOTE_CHANGE, json_string(change));
    return 0;
}

static int write_notes(json_t *anchor, const json_t *record, int dir_fd, struct error *err)
{
    json_t *notes = object_at(anchor, "metadata.annotations");
    scoped_free char *text = json_dumps(record, JSON_COMPACT);
    if (!text || strlen(text) > RECORD_TEXT_MAX)
        return fail(err, EINVAL,
                    "the sandbox's variables and hosts are over the 200 KiB that the cluster can "
                    "keep; give fewer, or pass long variables by name");
    json_put(notes, NOTE_RECORD, json_string(text));
    return sign(anchor, dir_fd, err);
}

static void begin_generation(json_t *anchor, const struct record *record)
{
    json_put(object_at(anchor, "metadata.labels"), LABEL_GENERATION,
             json_format("%ju", (uintmax_t)manifest_generation(record)));
    json_put(object_at(anchor, "metadata.annotations"), NOTE_GENERATION_MS,
             json_format("%ju", (uintmax_t)clock_wall_ms()));
}

static int create(const struct box_spec *spec, struct error *err)
{
    const struct record *record = spec->record;
    scoped_json *anchor = manifest_anchor(record), *shared = record_to_shared_json(record);
    for (const char *const *key = WORDS("box", "owner"); *key; key++)
        json_object_del(shared, *key);
    json_put(object_at(anchor, "metadata"), "annotations",
             json_pack("{s:s*}", NOTE_RUNTIME_CLASS,
                       json_member_text(site_of(record), "runtime_class")));
    begin_generation(anchor, record);
    if (write_notes(anchor, shared, spec->dir_fd, err) < 0)
        return error_result(err);
    int result = kubectl_create(site_of(record), anchor, NULL, err);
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
static int amend(const struct box_spec *spec, bool reset, struct sighting *sighting,
                 struct error *err)
{
    const struct record *record = spec->record;
    if (sighting_take(record, sighting, err) < 0)
        return error_result(err);
    if (!sighting->anchor)
        return fail(err, ENOENT, "sandbox '%s' was destroyed from elsewhere", record->id);
    scoped_json *shared = anchor_record(sighting->anchor, site_of(record));
    scoped_json *own = record_to_json(record);
    json_object_del(shared, "box");
    for (size_t i = 0; !reset && i < COUNT_OF(policy_keys); i++)
        json_object_set(shared, policy_keys[i], json_object_get(own, policy_keys[i]));
    if (reset && manifest_generation(record) <= anchor_generation(sighting->anchor))
        return fail(err, EBUSY, "sandbox '%s' has just been reset from elsewhere", record->id);
    if (reset)
        begin_generation(sighting->anchor, record);
    if (write_notes(sighting->anchor, shared, spec->dir_fd, err) < 0)
        return error_result(err);
    return kubectl_run(site_of(record), WORDS("replace", "--validate=false", "--filename=-"),
                       sighting->anchor, NULL, err);
}

static void delete_older_generations(const struct record *record)
{
    scoped_free char *older =
        xformat("," LABEL_GENERATION "<%ju", (uintmax_t)manifest_generation(record));
    /* Whatever stays goes with the anchor. */
    kubectl_run(site_of(record),
                WORDS("delete", "pods,persistentvolumeclaims", "--wait=false",
                      manifest_selector(record, older).text),
                NULL, NULL, &(struct error){ 0 });
}

/* Every keeper reads the anchor before it connects again, so when this returns none that has the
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
    scoped_sighting sighting = { 0 };
    int result = -EAGAIN;
    for (int tries = 0; result == -EAGAIN && tries < CONFLICTS_MAX; tries++)
        result = amend(spec, reset, &sighting, err);
    if (result == 0 && reset)
        delete_older_generations(spec->record);
    else if (result == 0)
        sever_keepers(spec->record, sighting.pod);
    return result;
}

int anchor_announce(const struct box_spec *spec, struct error *err)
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
int anchor_destroy(const json_t *site, const char *instance, struct error *err)
{
    scoped_free char *selector =
        xformat("--selector=" SELECT_OURS "," LABEL_INSTANCE "=%s", instance);
    return kubectl_run(
        site, WORDS("delete", "configmaps,pods,persistentvolumeclaims", "--wait=false", selector),
        NULL, NULL, err);
}
