/* The objects that a sandbox has in the cluster.
 *
 *   ConfigMap cubby-ID-record             its record (configmap.h), which owns the others
 *   Pod cubby-INSTANCE-GENERATION         while it runs
 *   PersistentVolumeClaim, named alike    if it is persistent
 *
 * The instance is random, and tells a sandbox from any earlier one with its id. Each reset starts
 * a generation. Both are in the record's `box` and in labels, and cubby deletes only by label. */
#pragma once

#include "backend/kubernetes/kubectl.h"

#define LABEL_SANDBOX "cubby/sandbox"
#define LABEL_INSTANCE "cubby/instance"
#define LABEL_GENERATION "cubby/generation"
#define SELECT_OURS "app.kubernetes.io/managed-by=cubby," LABEL_SANDBOX
#define INSTANCE_LENGTH 16
#define CONTAINER_NAME "sandbox"

struct manifest_name {
    char text[256];
};

uint64_t manifest_generation(const struct record *record);
struct manifest_name manifest_configmap_name(const char *id);
struct manifest_name manifest_pod_name(const struct record *record);
/* The guest's path in the pod. It has the instance in it, so that no image can have a link or a
 * volume ready that puts another program there. */
struct manifest_name manifest_guest_path(const struct record *record);
/* A sandbox id in a form that a label can hold. */
struct manifest_name manifest_label(const char *id);
/* A --selector flag for the sandbox's objects. `more` starts with a comma, or is empty. */
struct manifest_name manifest_selector(const struct record *record, const char *more);

/* With no contents yet. */
json_t *manifest_configmap(const struct record *record);
json_t *manifest_claim(const struct record *record, const json_t *configmap);
json_t *manifest_pod(const struct record *record, const json_t *configmap, const char *guest_map);

/* The operator's pod template. It adds to a sandbox's pod, and cannot undo what isolates it. */

/* NULL on failure. */
json_t *template_read(const json_t *site, const char *path, struct error *err);

/* How the guest gets into a pod of any image: as an executable file in a ConfigMap. The map is
 * immutable and named after its contents, and all sandboxes of a namespace share it. */

#define GUEST_MAP_KEY "guest"

/* Makes the map if it is missing. Returns its name, for the caller to free, or NULL. */
char *guest_map_provide(const json_t *site, struct error *err);
