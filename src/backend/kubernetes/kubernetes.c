/* The Kubernetes backend: a pod for each sandbox, through kubectl. manifest.h lists the objects. */
#include "backend/kubernetes/box.h"
#include "backend/kubernetes/discovery.h"
#include "backend/kubernetes/pod.h"
#include "backend/kubernetes/probe.h"
#include "backend/kubernetes/site.h"
#include "backend/remote_image.h"
#include "base/file.h"
#include "base/random.h"

static int configure(const struct box_order *order, struct record *record, struct error *err)
{
    json_t *site;
    if (remote_image_choose(order, record, err) < 0 ||
        !(site = site_of_settings(order->settings, err)))
        return error_result(err);
    scoped_free char *instance = random_name("", INSTANCE_LENGTH);
    record->box = json_pack("{s:o, s:s}", "site", site, "instance", instance);
    return 0;
}

static int reset(const struct store *store, int dir_fd, struct record *record, struct error *err)
{
    (void)store;
    if (file_write(dir_fd, FILE_UNANNOUNCED, "", 0, 0600) < 0 ||
        file_write(dir_fd, FILE_UNSTARTED, "", 0, 0600) < 0)
        return fail(err, errno, "cannot write to the sandbox's folder: %m");
    json_put_number(record->box, "generation", manifest_generation(record) + 1);
    return 0;
}

/* What a killed keeper leaves may be in use from elsewhere, and ends by itself if it is not. */
static void tidy(const struct box_spec *spec)
{
    (void)spec;
}

static int destroy(const struct box_spec *spec, struct error *err)
{
    return anchor_destroy(site_of(spec->record), object_text(spec->record->box, "instance"), err);
}

static const struct backend_shared shared = {
    .discover = roster_discover,
    .lookup = roster_lookup,
    .announce = anchor_announce,
    .leave = pod_box_leave,
};

const struct backend backend_kubernetes = {
    .name = "kubernetes",
    .traits = { .pulls_images = true, .needs_keeper = true, .keeps_only_work = true },
    .shared = &shared,
    .carriage = CARRIAGE_RESUMED,
    /* The last four are for the clouds' credential plugins. */
    .variables = "KUBECONFIG KUBECACHEDIR KUBECTL_* KUBERNETES_* AWS_* AZURE_* CLOUDSDK_* "
                 "GOOGLE_APPLICATION_CREDENTIALS",
    .why_no_nat = "a pod's own network also reaches the cluster's services and its nodes",
    .probe = kubernetes_probe,
    .configure = configure,
    .images = remote_image_list,
    .halt = pod_halt,
    .reset = reset,
    .start = pod_box_start,
    .connect = pod_box_connect,
    .explain = pod_box_explain,
    .stop = pod_box_stop,
    .release = pod_box_release,
    .tidy = tidy,
    .destroy = destroy,
};
