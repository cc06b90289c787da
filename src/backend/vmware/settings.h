/* The settings of the vmware backend. Its images are the base VM's snapshots. */
#pragma once

#include "base/error.h"
#include "base/strings.h"

/* Holds the guest account's password, unless --vmware-password-file does. */
#define VMWARE_PASSWORD_VARIABLE "CUBBY_VMWARE_PASSWORD"

struct vmware_settings {
    char *vmx, *clones_dir, *user, *password_file, *vmrun;
    uint64_t system_memory;
};

/* From `file`, or if that is NULL from the variable. The caller frees it. */
char *vmware_password(const char *file, struct error *err);
/* A copy of `text` with stars for `password`, which may be NULL. */
char *vmware_mask(const char *text, const char *password);
