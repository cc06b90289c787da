#include "store/settings.h"

#include <errno.h>

#define OBJECT_NAME_MAX 253

static int check_name(const char *value, struct error *err)
{
    size_t length = strlen(value);
    if (length > OBJECT_NAME_MAX || strchr("-.", *value) ||
        strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789-.") != length)
        return fail(err, EINVAL,
                    "'%.80s' is not a Kubernetes name; use up to %d of a-z, 0-9, - and .", value,
                    OBJECT_NAME_MAX);
    return 0;
}

/* clang-format off */
const struct setting settings_kubernetes[] = {
    { "kubectl", SETTING_PATH, SETTING_FIXED(kubernetes.kubectl), .placeholder = "FILE",
      .default_note = "kubectl on the PATH", .help = "Kubernetes: the client program." },
    { "kube-context", SETTING_TEXT, SETTING_FIXED(kubernetes.context), .placeholder = "NAME",
      .default_note = "the current one", .help = "Kubernetes: the kubeconfig's context." },
    { "kube-namespace", SETTING_TEXT, SETTING_FIXED(kubernetes.namespace), .placeholder = "NAME",
      .check = check_name, .default_note = "the context's",
      .help = "Kubernetes: the namespace for sandboxes." },
    { "kube-runtime-class", SETTING_TEXT, SETTING_FIXED(kubernetes.runtime_class),
      .placeholder = "NAME", .check = check_name,
      .help = "Kubernetes: the pods' RuntimeClass, such as one for Kata Containers." },
    { "kube-storage-class", SETTING_TEXT, SETTING_FIXED(kubernetes.storage_class),
      .placeholder = "NAME", .check = check_name, .default_note = "the cluster's",
      .help = "Kubernetes: the StorageClass of persistent sandboxes' volume claims." },
    { "kube-pod-template", SETTING_PATH, SETTING_FIXED(kubernetes.pod_template),
      .placeholder = "FILE",
      .help = "Kubernetes: a Pod, in YAML or JSON, whose labels, scheduling and volumes every "
              "sandbox gets." },
    { 0 },
};
/* clang-format on */
