#include "backend/kubernetes/pod.h"

#include <poll.h>

#include "backend/kubernetes/guest_map.h"
#include "backend/kubernetes/status.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/units.h"
#include "store/owner.h"

#define REWATCH_MS 250

static int delete_pod(const struct record *record, bool wait, struct error *err)
{
    scoped_free char *generation =
        xformat("," LABEL_GENERATION "=%ju", (uintmax_t)manifest_generation(record));
    return kubectl_run(site_of(record),
                       WORDS("delete", "pods", manifest_selector(record, generation).text,
                             wait ? "--timeout=50s" : "--wait=false"),
                       NULL, NULL, err);
}

int pod_halt(const struct record *record, struct error *err)
{
    scoped_sighting sighting = { 0 };
    if (!record->temporary)
        return delete_pod(record, true, err);
    if (kubectl_run(site_of(record),
                    WORDS("exec", manifest_pod_name(record).text, "--container", CONTAINER_NAME,
                          "--", manifest_guest_path(record).text, "pod", "halt"),
                    NULL, NULL, err) == 0)
        return 0;
    if (sighting_take(record, &sighting, err) < 0)
        return error_result(err);
    return status_judge(sighting.pod, err) == POD_RUNNING ? delete_pod(record, true, err) : 0;
}

/* Making */

/* Another machine may be starting the same sandbox. */
static int create_or_share(const struct record *record, json_t *object, struct error *err)
{
    scoped_json *held = object;
    int result = kubectl_create(site_of(record), held, NULL, err);
    return result == -EEXIST ? 0 : result;
}

static int check_runtime(const struct record *record, const json_t *anchor, struct error *err)
{
    const char *wanted = anchor_note(anchor, NOTE_RUNTIME_CLASS);
    if (*wanted && !text_equal(wanted, object_text(site_of(record), "runtime_class")))
        return fail(err, EPERM,
                    "it was made with --kube-runtime-class %.100s, which this machine was not "
                    "given when it first saw the sandbox",
                    wanted);
    return 0;
}

static int create(const struct box_spec *spec, const struct sighting *sighting, struct error *err)
{
    const struct record *record = spec->record;
    if (record->temporary && faccessat(spec->dir_fd, FILE_UNSTARTED, F_OK, 0) < 0) {
        status_judge(sighting->pod, err);
        error_append(err, "%s. Its files were in the pod; make another sandbox",
                     sighting->pod ? "" : ", or is still being made elsewhere");
        return error_result(err);
    }
    scoped_free char *guest_map = NULL;
    if (check_runtime(record, sighting->anchor, err) < 0 ||
        (sighting->pod && delete_pod(record, true, err) < 0) ||
        !(guest_map = guest_map_provide(site_of(record), err)) ||
        (!record->temporary &&
         create_or_share(record, manifest_claim(record, sighting->anchor), err) < 0) ||
        create_or_share(record, manifest_pod(record, sighting->anchor, guest_map), err) < 0)
        return error_result(err);
    unlinkat(spec->dir_fd, FILE_UNSTARTED, 0);
    return 0;
}

/* Waiting */

struct vigil {
    const struct record *record;
    uint64_t end_ms;
    int owner_fd;
    json_t *pod; /* As last seen. */
    enum pod_state state;
};

static void take_pods(struct vigil *vigil, struct buffer *text, struct error *why)
{
    for (json_t *pod; (pod = kubectl_take_object(text));) {
        json_decref(vigil->pod);
        vigil->pod = pod;
        vigil->state = status_judge(pod, why);
    }
}

static bool is_waiting(const struct vigil *vigil)
{
    return vigil->state == POD_PENDING && clock_now_ms() < vigil->end_ms &&
           (vigil->owner_fd < 0 || fd_wait(vigil->owner_fd, POLLIN, 0) == 0);
}

static void watch_once(struct vigil *vigil, struct error *why)
{
    scoped_program stream = PROGRAM_NONE;
    scoped_buffer text = { 0 };
    scoped_fd fd = kubectl_stream(
        site_of(vigil->record),
        WORDS("get", "pod", manifest_pod_name(vigil->record).text, "--watch", "--output=json"),
        &stream, why);
    while (fd >= 0 && is_waiting(vigil) && text.length < WATCH_TEXT_MAX) {
        if (fd_await(fd, POLLIN, clock_now_ms() + SECOND_MS, vigil->owner_fd,
                     &(struct error){ 0 }) <= 0)
            continue;
        if (buffer_read(&text, fd, 64 * KIB) <= 0) {
            error_set(why, ENOTSUP, "its pod cannot be watched");
            program_explain(&stream, why);
            if (strstr(why->text, "(NotFound)") || strstr(why->text, "(Forbidden)"))
                vigil->state = POD_ENDED;
            return;
        }
        take_pods(vigil, &text, why);
    }
}

/* A volume that will not mount, or a runtime that the node lacks, shows only in events. */
static void add_warning(const struct record *record, struct error *err)
{
    scoped_json *events = NULL;
    scoped_free char *fields = xformat("--field-selector=type=Warning,involvedObject.name=%s",
                                       manifest_pod_name(record).text);
    kubectl_run(
        site_of(record),
        WORDS("get", "events", fields, "--sort-by=.metadata.creationTimestamp", "--output=json"),
        NULL, &events, &(struct error){ 0 });
    const json_t *items = object_at(events, "items");
    const char *message = object_text(json_array_get(items, json_array_size(items) - 1), "message");
    if (!*message || strstr(err->text, message))
        return;
    error_append(err, "; the last warning");
    program_quote((struct bytes){ message, strlen(message) }, err);
}

/* A pod that cannot be scheduled is waited for, since a node may be on its way. */
static json_t *await(const struct record *record, uint64_t end_ms, struct error *err)
{
    scoped_fd owner_fd = record->owner ? owner_open(record->owner) : -1;
    struct vigil vigil = { record, record->owner && owner_fd < 0 ? 0 : end_ms, owner_fd };
    error_set(err, ENOTSUP, "its pod is pending");
    for (bool again = false; is_waiting(&vigil); again = true) {
        clock_sleep_ms(again ? REWATCH_MS : 0);
        watch_once(&vigil, err);
    }
    if (vigil.state == POD_RUNNING)
        return vigil.pod;
    json_decref(vigil.pod);
    if (vigil.state == POD_PENDING) {
        add_warning(record, err);
        error_prefix(err, "it was not ready within %s (--boot-timeout)",
                     units_duration(record->boot_timeout_ms).text);
    }
    return NULL;
}

json_t *pod_provide(const struct box_spec *spec, const struct sighting *sighting, struct error *err)
{
    const struct record *record = spec->record;
    uint64_t end_ms = clock_now_ms() + record->boot_timeout_ms;
    enum pod_state state = status_judge(sighting->pod, err);
    bool replace = state == POD_ENDED || (state == POD_STUCK && !record->temporary);
    if (state == POD_RUNNING)
        return json_incref(sighting->pod);
    if (replace && create(spec, sighting, err) < 0)
        return NULL;
    json_t *pod = await(record, end_ms, err);
    if (!pod && replace)
        delete_pod(record, false, &(struct error){ 0 });
    return pod;
}
