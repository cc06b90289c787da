#include "backend/kubernetes/status.h"

#include "backend/kubernetes/manifest.h"

#define GUEST_GAVE_UP 125

static const struct {
    const char *reason, *meaning;
} hopeless[] = {
    { "ErrImagePull", "its image cannot be pulled" },
    { "ImagePullBackOff", "its image cannot be pulled" },
    { "ErrImageNeverPull", "its image is not on the node" },
    { "InvalidImageName", "its image's name is not valid" },
    { "CreateContainerConfigError", "its container cannot be configured" },
    { "CreateContainerError", "its container cannot be made" },
    { "RunContainerError", "its container cannot be started" },
};

/* `source` has a reason and a message, as statuses and conditions do. */
static enum pod_state because(enum pod_state state, const char *meaning, const json_t *source,
                              struct error *why)
{
    const char *reason = object_text(source, "reason"), *message = object_text(source, "message");
    error_set(why, ENOTSUP, "%s", meaning);
    if (*reason)
        error_append(why, " (%.60s)", reason);
    program_quote((struct bytes){ message, strlen(message) }, why);
    return state;
}

/* The condition of this type, if it has this status. */
static const json_t *condition(const json_t *pod, const char *type, const char *status)
{
    const json_t *conditions = object_at(pod, "status.conditions");
    for (size_t i = 0; i < json_array_size(conditions); i++) {
        const json_t *one = json_array_get(conditions, i);
        if (text_equal(object_text(one, "type"), type) &&
            text_equal(object_text(one, "status"), status))
            return one;
    }
    return NULL;
}

/* An injected sidecar's may come first. */
static const json_t *own_status(const json_t *pod)
{
    const json_t *all = object_at(pod, "status.containerStatuses");
    for (size_t i = 0; i < json_array_size(all); i++)
        if (text_equal(object_text(json_array_get(all, i), "name"), CONTAINER_NAME))
            return json_array_get(all, i);
    return NULL;
}

static const json_t *last_end(const json_t *pod)
{
    const json_t *end = object_at(own_status(pod), "state.terminated");
    return end ? end : object_at(own_status(pod), "lastState.terminated");
}

static enum pod_state judge_container(const json_t *pod, struct error *why)
{
    const json_t *waiting = object_at(own_status(pod), "state.waiting"), *end = last_end(pod);
    const json_t *unscheduled = condition(pod, "PodScheduled", "False");
    if (object_at(own_status(pod), "state.running"))
        return POD_RUNNING;
    for (size_t i = 0; i < COUNT_OF(hopeless); i++)
        if (text_equal(object_text(waiting, "reason"), hopeless[i].reason))
            return because(POD_STUCK, hopeless[i].meaning, waiting, why);
    if (json_integer_value(object_at(end, "exitCode")) == GUEST_GAVE_UP ||
        text_equal(object_text(end, "reason"), "StartError"))
        return because(POD_STUCK, "its guest program cannot start", end, why);
    if (end)
        return because(POD_PENDING, "its container ended and has not been started again", end, why);
    if (unscheduled)
        return because(POD_PENDING, "its pod cannot be scheduled", unscheduled, why);
    return because(POD_PENDING, "its pod is pending", waiting, why);
}

enum pod_state status_judge(const json_t *pod, struct error *why)
{
    const json_t *status = object_at(pod, "status");
    const json_t *disruption = condition(pod, "DisruptionTarget", "True");
    const char *phase = object_text(status, "phase");
    if (text_equal(object_text(status, "reason"), "Evicted"))
        return because(POD_ENDED, "its pod was evicted", status, why);
    if (disruption)
        return because(POD_ENDED, "its pod was evicted", disruption, why);
    if (!pod || object_at(pod, "metadata.deletionTimestamp"))
        return because(POD_ENDED, "its pod was deleted", NULL, why);
    if (text_equal(phase, "Failed"))
        return because(POD_ENDED, "its pod failed", status, why);
    if (text_equal(phase, "Succeeded"))
        return because(POD_ENDED, "its pod ended by itself, with no cubby using it", NULL, why);
    return judge_container(pod, why);
}

uint64_t status_restarts(const json_t *pod)
{
    return (uint64_t)json_integer_value(object_at(own_status(pod), "restartCount"));
}

bool status_out_of_memory(const json_t *pod)
{
    return text_equal(object_text(last_end(pod), "reason"), "OOMKilled");
}
