/* A sandbox's anchor: the ConfigMap that holds its id in the namespace, whether or not it runs.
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
struct sighting {
    json_t *list, *anchor, *pod;
};

void sighting_fini(struct sighting *sighting);
#define scoped_sighting scoped(sighting_fini) struct sighting

/* `pod` is that of the anchor's generation. */
int sighting_take(const struct record *record, struct sighting *sighting, struct error *err);
/* Lists the pods and anchors that a --selector flag picks. */
int sighting_list(const json_t *site, const char *selector, json_t **list, struct error *err);
json_t *sighting_find_pod(const json_t *list, const json_t *anchor);

const char *anchor_note(const json_t *anchor, const char *name);
uint64_t anchor_generation(const json_t *anchor);
/* The record that it carries, with a `box` made of `site` and the anchor's labels. One that is
 * damaged or too new is left for record_from_json() to refuse. */
json_t *anchor_record(const json_t *anchor, const json_t *site);

/* Whether its record and generation are as they were written through this sandbox folder. */
bool anchor_changed_here(int dir_fd, const json_t *anchor);

/* As in struct backend. */
int anchor_announce(const struct box_spec *spec, struct error *err);
/* Deletes the anchor that has this instance label, and all that it owns. Does not wait. */
int anchor_destroy(const json_t *site, const char *instance, struct error *err);
