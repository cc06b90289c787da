/* Bringing a sandbox's pod up and down. */
#pragma once

#include "backend/kubernetes/configmap.h"

/* Makes the pod unless the sighting found a usable one, and waits until it runs. Returns it, or
 * NULL with the cause. */
json_t *pod_provide(const struct box_spec *spec, const struct sighting *sighting,
                    struct error *err);

/* Ends every process. A persistent sandbox's pod is deleted. A temporary one's has its files, so it
 * stays, unless the processes cannot be ended any other way. */
int pod_halt(const struct record *record, struct error *err);
