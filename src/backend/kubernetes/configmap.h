/* A sandbox's ConfigMap: the ConfigMap that holds its id in the namespace, whether or not it runs.
 * Its annotations are the record that every machine follows. */
#pragma once

#include "backend/backend.h"
#include "backend/kubernetes/manifest.h"

#define NOTE_RECORD "cubby/record"
#define NOTE_RUNTIME_CLASS "cubby/runtime-class"
#define NOTE_GENERATION_MS "cubby/generation-since-ms"
#define NOTE_CHANGE "cubby/change" /* Which machine wrote last, and a digest of what it wrote. */

/* Files in the sandbox's local folder. */
#define FILE_UNANNOUNCED "kube-unannounced" /* The cluster has yet to hear of this generation. */
#define FILE_UNSTARTED "kube-unstarted"     /* This generation began here and has had no pod. */
#define FILE_LAST_POD "kube-pod"            /* The name of the pod that was last joined. */

/* What the cluster has of one sandbox. Either may be NULL, and both belong to `list`. */
struct observation {
    json_t *list, *configmap, *pod;
};

void observation_fini(struct observation *observation);
#define scoped_observation scoped(observation_fini) struct observation

/* `pod` is that of the ConfigMap's generation. */
int observation_take(const struct record *record, struct observation *observation,
                     struct error *err);

const char *configmap_note(const json_t *configmap, const char *name);
uint64_t configmap_generation(const json_t *configmap);
/* The record that it carries, with a `box` made of `site` and the ConfigMap's labels. One that is
 * damaged or too new is left for record_from_json() to refuse. */
json_t *configmap_record(const json_t *configmap, const json_t *site);

/* Whether its record and generation are as they were written through this sandbox folder. */
bool configmap_changed_here(int dir_fd, const json_t *configmap);

/* As in struct backend. */
int configmap_announce(const struct box_spec *spec, struct error *err);
/* Deletes the ConfigMap that has this instance label, and all that it owns. Does not wait. */
int configmap_destroy(const json_t *site, const char *instance, struct error *err);

/* Which sandboxes the cluster has. Both functions are as in struct backend. */

/* Also deletes the temporary ones that are over, whichever machine made them. */
int discovery_discover(const struct settings *settings, const char *id, json_t *records,
                       struct error *err);
int discovery_lookup(const struct box_spec *spec, json_t **record, struct error *err);
