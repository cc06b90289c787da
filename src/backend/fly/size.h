/* The sizes of Machine that Fly sells. */
#pragma once

#include "store/record.h"

/* A config's `guest`: the smallest Machine that has these CPUs and this memory. */
json_t *fly_size_choose(enum fly_cpu_kind kind, const struct limits *limits, struct error *err);
