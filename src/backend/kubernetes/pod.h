/* Bringing a sandbox's pod up and down. */
#pragma once

#include "backend/backend.h"
#include "backend/kubernetes/configmap.h"

/* Ends every process. A persistent sandbox's pod is deleted. A temporary one's has its files, so it
 * stays, unless the processes cannot be ended any other way. */
int pod_halt(const struct record *record, struct error *err);

/* A keeper enforces the policy that it started with. So a thread watches the ConfigMap, and ends
 * the keeper when another machine changes it, or when the cluster has not said for a minute that
 * none has. This needs nothing of the guest. */

struct follower;

/* A keeper's hold on a pod. All of this is as in struct backend. */

int pod_box_start(const struct box_spec *spec, struct box **out, struct error *err);
int pod_box_connect(struct box *box, struct error *err);
void pod_box_explain(struct box *box, struct error *err);
void pod_box_leave(struct box *box);
unsigned pod_box_stop(struct box *box);
void pod_box_release(struct box *box);
