/* The Kubernetes backend: a pod for each sandbox, through kubectl. manifest.h lists the objects. */
#include "backend/kubernetes/kubernetes.h"

#include <pthread.h>

#include "backend/kubernetes/configmap.h"
#include "backend/kubernetes/manifest.h"
#include "backend/kubernetes/pod.h"
#include "base/file.h"
#include "base/random.h"

#define OWN_NAMESPACE "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

static void put_text(json_t *site, const char *key, const char *text)
{
    json_put(site, key, text && *text ? json_text(text) : NULL);
}

/* A keeper runs in another folder. */
static void pin_kubeconfig(json_t *site)
{
    scoped_strings paths = { 0 };
    const char *list = getenv("KUBECONFIG");
    strings_split(&paths, list ? list : "", ":");
    for (size_t i = 0; i < paths.count; i++) {
        char *real = *paths.items[i] == '/' ? NULL : realpath(paths.items[i], NULL);
        if (real) {
            free(paths.items[i]);
            paths.items[i] = real;
        }
    }
    scoped_free char *joined = strings_join(&paths, ":");
    put_text(site, "kubeconfig", joined);
}

static int pin_context(json_t *site, const char *wanted, struct error *err)
{
    scoped_json *config = NULL;
    scoped_buffer own = { 0 };
    if (kubectl_run(site, WORDS("config", "view", "--output=json"), NULL, &config, err) < 0)
        return error_result(err);
    const char *name = wanted ? wanted : object_text(config, "current-context");
    const json_t *contexts = object_at(config, "contexts");
    for (size_t i = 0; i < json_array_size(contexts); i++) {
        const json_t *context = json_array_get(contexts, i);
        if (!text_equal(object_text(context, "name"), name))
            continue;
        put_text(site, "context", name);
        put_text(site, "namespace", "default");
        put_text(site, "namespace", object_text(context, "context.namespace"));
        return 0;
    }
    if (*name)
        return fail(err, ENOTSUP,
                    "the kubeconfig has no context '%.200s'; `kubectl config get-contexts` lists "
                    "them",
                    name);
    if (!getenv("KUBERNETES_SERVICE_HOST") || file_read(AT_FDCWD, OWN_NAMESPACE, KIB, &own) < 0)
        return fail(err, ENOTSUP,
                    "kubectl has no current context; set KUBECONFIG or give --kube-context");
    put_text(site, "namespace", buffer_text(&own));
    return 0;
}

static json_t *work_out(const struct kubernetes_settings *settings, struct error *err)
{
    scoped_json *site = json_object();
    json_t *template = NULL;
    put_text(site, "kubectl", settings->kubectl);
    pin_kubeconfig(site);
    if (pin_context(site, settings->context, err) < 0 ||
        (settings->pod_template && !(template = template_read(site, settings->pod_template, err))))
        return NULL;
    put_text(site, "namespace", settings->namespace);
    put_text(site, "runtime_class", settings->runtime_class);
    put_text(site, "storage_class", settings->storage_class);
    json_put(site, "template", template);
    return take(site);
}

json_t *site_of_settings(const struct settings *settings, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static json_t *known;
    pthread_mutex_lock(&lock);
    if (!known)
        known = work_out(&settings->kubernetes, err);
    json_t *copy = json_deep_copy(known);
    pthread_mutex_unlock(&lock);
    return copy;
}

/* As in packaging/kubernetes/access.yaml. */
static const struct {
    const char *resource, *verbs;
    const char *only_for; /* NULL if nothing works without it. */
} rights[] = {
    { "configmaps", "create get list watch update delete" },
    { "pods", "create get list watch delete" },
    { "pods/exec", "create" },
    { "persistentvolumeclaims", "create list delete" },
    { "events", "list", "to say why a pod is pending" },
};

static json_t *question(const json_t *site, const char *resource, const char *verb)
{
    const char *slash = strchrnul(resource, '/');
    return json_pack("{s:s, s:s, s:{s:{s:s, s:s, s:s%, s:s}}}", "apiVersion",
                     "authorization.k8s.io/v1", "kind", "SelfSubjectAccessReview", "spec",
                     "resourceAttributes", "namespace", object_text(site, "namespace"), "verb",
                     verb, "resource", resource, (size_t)(slash - resource), "subresource",
                     *slash ? slash + 1 : "");
}

/* Adds each verb of a row that is not allowed to `denied`. */
static int ask(const json_t *site, size_t row, struct strings *denied, struct error *err)
{
    scoped_strings verbs = { 0 }, answers = { 0 };
    scoped_buffer text = { 0 };
    scoped_json *list = json_pack("{s:s, s:s, s:[]}", "apiVersion", "v1", "kind", "List", "items");
    strings_split(&verbs, rights[row].verbs, " ");
    for (size_t i = 0; i < verbs.count; i++)
        json_array_append_new(object_at(list, "items"),
                              question(site, rights[row].resource, verbs.items[i]));
    if (kubectl_text(site,
                     WORDS("create", "--validate=false", "--filename=-",
                           "--output=jsonpath={.status.allowed}{\"\\n\"}"),
                     list, &text, err) < 0)
        return error_result(err);
    strings_split(&answers, buffer_text(&text), "\n");
    for (size_t i = 0; i < verbs.count; i++)
        if (i >= answers.count || !text_equal(answers.items[i], "true"))
            strings_adopt(denied, xformat("%s %s", verbs.items[i], rights[row].resource));
    return 0;
}

/* As in struct backend: whether the cluster answers and grants the rights that cubby needs. */
static int kubernetes_probe(const struct settings *settings, struct strings *notes,
                            struct error *err)
{
    scoped_json *site = site_of_settings(settings, err);
    scoped_strings missing = { 0 };
    if (!site)
        return error_result(err);
    for (size_t row = 0; row < COUNT_OF(rights); row++) {
        scoped_strings denied = { 0 };
        if (ask(site, row, rights[row].only_for ? &denied : &missing, err) < 0)
            return error_result(err);
        if (denied.count)
            strings_adopt(notes, xformat("cubby may not %s, which it needs %s.", denied.items[0],
                                         rights[row].only_for));
    }
    scoped_free char *list = strings_join(&missing, ", ");
    if (missing.count)
        return fail(err, EPERM,
                    "in namespace '%s' cubby may not %s; packaging/kubernetes/access.yaml grants "
                    "what it needs",
                    object_text(site, "namespace"), list);
    strings_adopt(notes,
                  xformat("Sandboxes are pods in namespace '%s'.", object_text(site, "namespace")));
    strings_add(notes, "A pod has no hard process limit but the kubelet's podPidsLimit.");
    return 0;
}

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
    return configmap_destroy(site_of(spec->record), object_text(spec->record->box, "instance"),
                             err);
}

static const struct backend_shared shared = {
    .discover = discovery_discover,
    .lookup = discovery_lookup,
    .announce = configmap_announce,
    .leave = pod_box_leave,
};

const struct backend backend_kubernetes = {
    .name = "kubernetes",
    .traits = { .pulls_images = true, .needs_keeper = true, .keeps_only_work = true },
    .shared = &shared,
    .transport = TRANSPORT_RESUMED,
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
