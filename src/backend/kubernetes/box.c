#include "backend/kubernetes/box.h"

#include "backend/kubernetes/follower.h"
#include "backend/kubernetes/pod.h"
#include "backend/kubernetes/status.h"
#include "base/file.h"
#include "link/protocol.h"
#include "policy/host.h"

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
static int check_current(const struct record *record, const json_t *anchor, struct error *err)
{
    scoped_record shared = { 0 };
    if (!anchor)
        return fail(err, ENOENT, "it expired, or was destroyed from elsewhere");
    scoped_json *json = anchor_record(anchor, site_of(record));
    if (record_from_json(&shared, json, err) < 0)
        return error_result(err);
    if (anchor_generation(anchor) != manifest_generation(record) ||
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
    scoped_sighting sighting = { 0 };
    /* Whoever made or reset the sandbox may have been killed before it told the cluster. */
    bool unannounced = faccessat(spec->dir_fd, FILE_UNANNOUNCED, F_OK, 0) == 0;
    if ((unannounced && anchor_announce(spec, err) < 0) ||
        sighting_take(spec->record, &sighting, err) < 0 ||
        check_current(spec->record, sighting.anchor, err) < 0 ||
        !(self->follower = follower_new(spec, sighting.anchor, err)) ||
        !(self->pod = pod_provide(spec, &sighting, err)))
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

/* Sets `lost` if the sighting shows that. False if there is no telling yet. */
static bool judge(struct pod_box *self, const struct sighting *sighting)
{
    struct error why;
    enum pod_state state = status_judge(sighting->pod, &why);
    bool same = text_equal(object_text(sighting->pod, "metadata.uid"),
                           object_text(self->pod, "metadata.uid"));
    bool died =
        state != POD_RUNNING || status_restarts(sighting->pod) != status_restarts(self->pod);
    if (sighting->anchor)
        follower_observe(self->follower, sighting->anchor);
    if (!sighting->anchor)
        error_set(&self->lost, ENOTSUP, "the sandbox was destroyed from elsewhere");
    else if (follower_verdict(self->follower))
        error_set(&self->lost, ENOTSUP, "%s", follower_verdict(self->follower));
    else if (state == POD_ENDED || state == POD_STUCK)
        error_set(&self->lost, ENOTSUP, "the sandbox stopped because %s", why.text);
    else if (!same)
        error_set(&self->lost, ENOTSUP, "the sandbox's pod was replaced from elsewhere");
    else if (died && (state == POD_RUNNING || status_out_of_memory(sighting->pod)))
        error_set(&self->lost, ENOTSUP, "the sandbox's container died and was started again");
    if (same && died && status_out_of_memory(sighting->pod))
        self->limit = LIMIT_MEMORY;
    return self->lost.code || state == POD_RUNNING;
}

static int check_again(struct pod_box *self, struct error *err)
{
    scoped_sighting sighting = { 0 };
    error_set(err, ENOTSUP, "kubectl exec failed");
    program_explain(&self->stream, err);
    if (strstr(err->text, "is forbidden")) /* kubectl's words. */
        return fail_as(err, REASON_EXEC_FAILED, ENOTSUP, "%s", err->text);
    if (sighting_take(self->spec->record, &sighting, err) < 0 || !judge(self, &sighting))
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
