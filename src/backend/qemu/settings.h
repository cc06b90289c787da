/* The settings of the qemu backend. */
#pragma once

#include "base/strings.h"

enum qemu_accel { QEMU_ACCEL_AUTO, QEMU_ACCEL_KVM, QEMU_ACCEL_TCG };

struct qemu_settings {
    char *program, *kernel, *modules; /* NULL to look for them. */
    uint64_t accel;                   /* enum qemu_accel */
    bool resume;
};
