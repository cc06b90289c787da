#pragma once

#include "store/record.h"

/* Gives a box's root its /dev, its /proc, and the little of /sys that it gets. */
int devices_mount(int root_fd, const struct limits *limits, struct error *err);
