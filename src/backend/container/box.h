/* A running container, as the keeper's supervisor holds it. Each is as in struct backend. */
#pragma once

#include "backend/backend.h"

int container_start(const struct box_spec *spec, struct box **out, struct error *err);
int container_connect(struct box *box, struct error *err);
void container_measure(struct box *box, uint64_t wanted_bytes, struct box_usage *usage);
void container_explain(struct box *box, struct error *err);
void container_leave(struct box *box);
unsigned container_stop(struct box *box);
void container_release(struct box *box);
int container_halt(const struct record *record, struct error *err);
