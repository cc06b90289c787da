#include "backend/kubernetes/pod.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "backend/kubernetes/manifest.h"
#include "backend/kubernetes/status.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/units.h"
#include "link/protocol.h"
#include "policy/host.h"
#include "store/store.h"

#define RENEW_MS (5 * MINUTE_MS) /* A watch can go deaf without ending. */
#define UNCONFIRMED_MAX_MS MINUTE_MS
#define RETRY_MS 1000
#define VERSION "metadata.resourceVersion"
#define REWATCH_MS 250

struct follower {
    const struct box_spec *spec;
    char *first_version;
    int alarm_fd, quit_fd;
    pthread_t thread;
    _Atomic(const char *) verdict;
};

static void raise_alarm(struct follower *follower, const char *verdict)
{
    follower->verdict = verdict;
    eventfd_write(follower->alarm_fd, 1);
}

/* Tells it of a version of the ConfigMap that was seen some other way. */
static void follower_observe(struct follower *follower, const json_t *configmap)
{
    if (!text_equal(object_text(configmap, VERSION), follower->first_version) &&
        !configmap_changed_here(follower->spec->dir_fd, configmap))
        raise_alarm(follower, "the sandbox was reset, or its network was changed, from elsewhere");
}

/* True if there was a whole one. */
static bool take_configmaps(struct follower *follower, struct buffer *text)
{
    bool any = false;
    for (json_t *configmap; (configmap = kubectl_take_object(text)); any = true) {
        follower_observe(follower, configmap);
        json_decref(configmap);
    }
    return any;
}

/* One watch, which first prints the present value. True if it got that far. */
static bool follower_watch_once(struct follower *follower, uint64_t give_up_ms)
{
    const struct record *record = follower->spec->record;
    scoped_program stream = PROGRAM_NONE;
    scoped_buffer text = { 0 };
    scoped_fd fd =
        kubectl_stream(site_of(record),
                       WORDS("get", "configmap", manifest_configmap_name(record->id).text,
                             "--watch", "--output=json"),
                       &stream, &(struct error){ 0 });
    uint64_t renew_ms = clock_now_ms() + RENEW_MS;
    bool confirmed = false;
    while (fd >= 0 && text.length < WATCH_TEXT_MAX) {
        uint64_t end_ms = confirmed ? renew_ms : give_up_ms;
        if (fd_await(fd, POLLIN, end_ms, follower->quit_fd, &(struct error){ 0 }) <= 0 ||
            buffer_read(&text, fd, 64 * KIB) <= 0)
            break;
        confirmed |= take_configmaps(follower, &text);
    }
    return confirmed;
}

static void *follow(void *user)
{
    struct follower *follower = user;
    uint64_t give_up_ms = clock_now_ms() + UNCONFIRMED_MAX_MS;
    do {
        if (follower_watch_once(follower, give_up_ms))
            give_up_ms = clock_now_ms() + UNCONFIRMED_MAX_MS;
        else if (clock_now_ms() >= give_up_ms)
            raise_alarm(follower, "the cluster did not confirm the sandbox's policy for a minute");
    } while (!follower->verdict && fd_wait(follower->quit_fd, POLLIN, RETRY_MS) == 0);
    return NULL;
}

static void dispose(struct follower *follower)
{
    fd_drop(&follower->alarm_fd);
    fd_drop(&follower->quit_fd);
    free(follower->first_version);
    free(follower);
}

/* `ConfigMap` is as it stands when the keeper starts. NULL on failure. */
static struct follower *follower_new(const struct box_spec *spec, const json_t *configmap,
                                     struct error *err)
{
    struct follower *follower = xalloc(sizeof *follower);
    follower->spec = spec;
    follower->first_version = xstrdup(object_text(configmap, VERSION));
    follower->alarm_fd = eventfd(0, EFD_CLOEXEC);
    follower->quit_fd = eventfd(0, EFD_CLOEXEC);
    if (follower->alarm_fd >= 0 && follower->quit_fd >= 0 &&
        !(errno = pthread_create(&follower->thread, NULL, follow, follower)))
        return follower;
    error_set(err, errno, "cannot watch the sandbox's record in the cluster: %m");
    dispose(follower);
    return NULL;
}

static void follower_free(struct follower *follower)
{
    if (!follower)
        return;
    eventfd_write(follower->quit_fd, 1);
    pthread_join(follower->thread, NULL);
    dispose(follower);
}

/* Becomes readable when the keeper must let go. */
static int follower_fd(const struct follower *follower)
{
    return follower->alarm_fd;
}

/* Why it must, or NULL. */
static const char *follower_verdict(const struct follower *follower)
{
    return follower->verdict;
}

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
    scoped_observation observation = { 0 };
    if (!record->temporary)
        return delete_pod(record, true, err);
    if (kubectl_run(site_of(record),
                    WORDS("exec", manifest_pod_name(record).text, "--container", CONTAINER_NAME,
                          "--", manifest_guest_path(record).text, "pod", "halt"),
                    NULL, NULL, err) == 0)
        return 0;
    if (observation_take(record, &observation, err) < 0)
        return error_result(err);
    return status_judge(observation.pod, err) == POD_RUNNING ? delete_pod(record, true, err) : 0;
}

/* Making */

/* Another machine may be starting the same sandbox. */
static int create_or_share(const struct record *record, json_t *object, struct error *err)
{
    scoped_json *held = object;
    int result = kubectl_create(site_of(record), held, NULL, err);
    return result == -EEXIST ? 0 : result;
}

static int check_runtime(const struct record *record, const json_t *configmap, struct error *err)
{
    const char *wanted = configmap_note(configmap, NOTE_RUNTIME_CLASS);
    if (*wanted && !text_equal(wanted, object_text(site_of(record), "runtime_class")))
        return fail(err, EPERM,
                    "it was made with --kube-runtime-class %.100s, which this machine was not "
                    "given when it first saw the sandbox",
                    wanted);
    return 0;
}

static int create(const struct box_spec *spec, const struct observation *observation,
                  struct error *err)
{
    const struct record *record = spec->record;
    if (record->temporary && faccessat(spec->dir_fd, FILE_UNSTARTED, F_OK, 0) < 0) {
        status_judge(observation->pod, err);
        error_append(err, "%s. Its files were in the pod; make another sandbox",
                     observation->pod ? "" : ", or is still being made elsewhere");
        return error_result(err);
    }
    scoped_free char *guest_map = NULL;
    if (check_runtime(record, observation->configmap, err) < 0 ||
        (observation->pod && delete_pod(record, true, err) < 0) ||
        !(guest_map = guest_map_provide(site_of(record), err)) ||
        (!record->temporary &&
         create_or_share(record, manifest_claim(record, observation->configmap), err) < 0) ||
        create_or_share(record, manifest_pod(record, observation->configmap, guest_map), err) < 0)
        return error_result(err);
    unlinkat(spec->dir_fd, FILE_UNSTARTED, 0);
    return 0;
}

/* Waiting */

struct pod_wait {
    const struct record *record;
    uint64_t end_ms;
    int creator_fd;
    json_t *pod; /* As last seen. */
    enum pod_state state;
};

static void take_pods(struct pod_wait *pod_wait, struct buffer *text, struct error *why)
{
    for (json_t *pod; (pod = kubectl_take_object(text));) {
        json_decref(pod_wait->pod);
        pod_wait->pod = pod;
        pod_wait->state = status_judge(pod, why);
    }
}

static bool is_waiting(const struct pod_wait *pod_wait)
{
    return pod_wait->state == POD_PENDING && clock_now_ms() < pod_wait->end_ms &&
           (pod_wait->creator_fd < 0 || fd_wait(pod_wait->creator_fd, POLLIN, 0) == 0);
}

static void watch_once(struct pod_wait *pod_wait, struct error *why)
{
    scoped_program stream = PROGRAM_NONE;
    scoped_buffer text = { 0 };
    scoped_fd fd = kubectl_stream(
        site_of(pod_wait->record),
        WORDS("get", "pod", manifest_pod_name(pod_wait->record).text, "--watch", "--output=json"),
        &stream, why);
    while (fd >= 0 && is_waiting(pod_wait) && text.length < WATCH_TEXT_MAX) {
        if (fd_await(fd, POLLIN, clock_now_ms() + SECOND_MS, pod_wait->creator_fd,
                     &(struct error){ 0 }) <= 0)
            continue;
        if (buffer_read(&text, fd, 64 * KIB) <= 0) {
            error_set(why, ENOTSUP, "its pod cannot be watched");
            program_explain(&stream, why);
            if (strstr(why->text, "(NotFound)") || strstr(why->text, "(Forbidden)"))
                pod_wait->state = POD_ENDED;
            return;
        }
        take_pods(pod_wait, &text, why);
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
    scoped_fd creator_fd = record->creator ? creator_open(record->creator) : -1;
    struct pod_wait pod_wait = { record, record->creator && creator_fd < 0 ? 0 : end_ms,
                                 creator_fd };
    error_set(err, ENOTSUP, "its pod is pending");
    for (bool again = false; is_waiting(&pod_wait); again = true) {
        clock_sleep_ms(again ? REWATCH_MS : 0);
        watch_once(&pod_wait, err);
    }
    if (pod_wait.state == POD_RUNNING)
        return pod_wait.pod;
    json_decref(pod_wait.pod);
    if (pod_wait.state == POD_PENDING) {
        add_warning(record, err);
        error_prefix(err, "it was not ready within %s (--boot-timeout)",
                     units_duration(record->boot_timeout_ms).text);
    }
    return NULL;
}

/* Makes the pod unless the observation found a usable one, and waits until it runs. Returns it, or
 * NULL with the cause. */
static json_t *pod_provide(const struct box_spec *spec, const struct observation *observation,
                           struct error *err)
{
    const struct record *record = spec->record;
    uint64_t end_ms = clock_now_ms() + record->boot_timeout_ms;
    enum pod_state state = status_judge(observation->pod, err);
    bool replace = state == POD_ENDED || (state == POD_STUCK && !record->temporary);
    if (state == POD_RUNNING)
        return json_incref(observation->pod);
    if (replace && create(spec, observation, err) < 0)
        return NULL;
    json_t *pod = await(record, end_ms, err);
    if (!pod && replace)
        delete_pod(record, false, &(struct error){ 0 });
    return pod;
}

struct pod_box {
    struct box box;
    const struct box_spec *spec;
    json_t *pod; /* As it was when it was joined. */
    struct follower *follower;
    struct program stream;
    bool connected_before;
    /* Set once the container that was joined is gone, or is no longer this keeper's to stop. */
    struct error lost;
    unsigned limit;
};

static bool all_within(const struct strings *items, const struct strings *ceiling,
                       bool (*covers)(const struct strings *, const char *))
{
    for (size_t i = 0; i < items->count; i++)
        if (!covers(ceiling, items->items[i]))
            return false;
    return true;
}

static bool policy_within(const struct network_policy *own, const struct network_policy *shared)
{
    return own->mode == NETWORK_NONE ||
           (own->mode <= shared->mode &&
            all_within(&own->allow_hosts, &shared->allow_hosts, patterns_cover) &&
            all_within(&own->allow_private, &shared->allow_private, strings_contain) &&
            all_within(&own->web_ports, &shared->web_ports, strings_contain));
}

/* The local record was refreshed a moment ago, but the follower starts from what is seen now. */
static int check_current(const struct record *record, const json_t *configmap, struct error *err)
{
    scoped_record shared = { 0 };
    if (!configmap)
        return fail(err, ENOENT, "it expired, or was destroyed from elsewhere");
    scoped_json *json = configmap_record(configmap, site_of(record));
    if (record_from_json(&shared, json, err) < 0)
        return error_result(err);
    if (configmap_generation(configmap) != manifest_generation(record) ||
        !policy_within(&record->network, &shared.network))
        return fail(err, EAGAIN, "it has just been changed from elsewhere; try again");
    /* Running it with less would mislead, since another machine's keeper may carry its traffic. */
    if (!policy_within(&shared.network, &record->network))
        return fail(
            err, EPERM,
            "it has more network than this machine's settings allow (--max-network, "
            "--allow-host, --allow-private, --web-ports); give those, or lower its network");
    return 0;
}

static int join(struct pod_box *self, struct error *err)
{
    const struct box_spec *spec = self->spec;
    struct manifest_name name = manifest_pod_name(spec->record);
    scoped_observation observation = { 0 };
    /* Whoever made or reset the sandbox may have been killed before it told the cluster. */
    bool unannounced = faccessat(spec->dir_fd, FILE_UNANNOUNCED, F_OK, 0) == 0;
    if ((unannounced && configmap_announce(spec, err) < 0) ||
        observation_take(spec->record, &observation, err) < 0 ||
        check_current(spec->record, observation.configmap, err) < 0 ||
        !(self->follower = follower_new(spec, observation.configmap, err)) ||
        !(self->pod = pod_provide(spec, &observation, err)))
        return error_result(err);
    file_replace(spec->dir_fd, FILE_LAST_POD, name.text, strlen(name.text), false);
    self->box.ended_fd = follower_fd(self->follower);
    return 0;
}

int pod_box_start(const struct box_spec *spec, struct box **out, struct error *err)
{
    struct pod_box *self = xalloc(sizeof *self);
    *self = (struct pod_box){
        /* A pod cannot be given a process limit, and the kernel exempts root from RLIMIT_NPROC. */
        .box.report = { .memory = ENFORCED_ENGINE,
                        .cpus = spec->record->limits.cpu_millis ? ENFORCED_ENGINE : ENFORCED_NOT,
                        .pids = ENFORCED_WATCH,
                        /* The kubelet evicts for a pod's own disk, but not for a claim's. */
                        .disk = spec->record->temporary ? ENFORCED_ENGINE : ENFORCED_WATCH },
        .spec = spec,
        .stream = PROGRAM_NONE,
    };
    if (join(self, err) < 0) {
        pod_box_release(&self->box);
        return error_result(err);
    }
    *out = &self->box;
    return 0;
}

/* Sets `lost` if the observation shows that. False if there is no telling yet. */
static bool judge(struct pod_box *self, const struct observation *observation)
{
    struct error why;
    enum pod_state state = status_judge(observation->pod, &why);
    bool same = text_equal(object_text(observation->pod, "metadata.uid"),
                           object_text(self->pod, "metadata.uid"));
    bool died =
        state != POD_RUNNING || status_restarts(observation->pod) != status_restarts(self->pod);
    if (observation->configmap)
        follower_observe(self->follower, observation->configmap);
    if (!observation->configmap)
        error_set(&self->lost, ENOTSUP, "the sandbox was destroyed from elsewhere");
    else if (follower_verdict(self->follower))
        error_set(&self->lost, ENOTSUP, "%s", follower_verdict(self->follower));
    else if (state == POD_ENDED || state == POD_STUCK)
        error_set(&self->lost, ENOTSUP, "the sandbox stopped because %s", why.text);
    else if (!same)
        error_set(&self->lost, ENOTSUP, "the sandbox's pod was replaced from elsewhere");
    else if (died && (state == POD_RUNNING || status_out_of_memory(observation->pod)))
        error_set(&self->lost, ENOTSUP, "the sandbox's container died and was started again");
    if (same && died && status_out_of_memory(observation->pod))
        self->limit = LIMIT_MEMORY;
    return self->lost.code || state == POD_RUNNING;
}

static int check_again(struct pod_box *self, struct error *err)
{
    scoped_observation observation = { 0 };
    error_set(err, ENOTSUP, "kubectl exec failed");
    program_explain(&self->stream, err);
    if (strstr(err->text, "is forbidden")) /* kubectl's words. */
        return fail_as(err, REASON_EXEC_FAILED, ENOTSUP, "%s", err->text);
    if (observation_take(self->spec->record, &observation, err) < 0 || !judge(self, &observation))
        return fail(err, EAGAIN, "the cluster cannot yet say what became of the sandbox's pod");
    if (!self->lost.code)
        return 0;
    *err = self->lost;
    return error_result(err);
}

int pod_box_connect(struct box *box, struct error *err)
{
    struct pod_box *self = (struct pod_box *)box;
    if (self->connected_before && check_again(self, err) < 0)
        return error_result(err);
    self->connected_before = true;
    program_close(&self->stream);
    return kubectl_stream(site_of(self->spec->record),
                          WORDS("exec", "--stdin", object_text(self->pod, "metadata.name"),
                                "--container", CONTAINER_NAME, "--",
                                manifest_guest_path(self->spec->record).text, "attach"),
                          &self->stream, err);
}

void pod_box_explain(struct box *box, struct error *err)
{
    struct pod_box *self = (struct pod_box *)box;
    if (!self->lost.code && follower_verdict(self->follower))
        error_set(&self->lost, ENOTSUP, "%s", follower_verdict(self->follower));
    if (self->lost.code)
        *err = self->lost;
    else if (err->reason != REASON_EXEC_FAILED)
        program_explain(&self->stream, err);
}

void pod_box_leave(struct box *box)
{
    struct pod_box *self = (struct pod_box *)box;
    program_close(&self->stream);
    follower_free(take(self->follower));
}

unsigned pod_box_stop(struct box *box)
{
    struct pod_box *self = (struct pod_box *)box;
    pod_box_leave(box);
    /* If the cluster is out of reach, the guest ends by itself for want of a keeper. */
    if (!self->lost.code)
        pod_halt(self->spec->record, &(struct error){ 0 });
    return self->limit;
}

void pod_box_release(struct box *box)
{
    struct pod_box *self = (struct pod_box *)box;
    pod_box_leave(box);
    json_decref(self->pod);
    free(self);
}
