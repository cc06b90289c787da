/* The vm-sandbox profile: sandboxes that outlive the server, with jobs, copies and a screen. */
#pragma once

#include "front/profiles/command.h"
#include "front/tools/toolset.h"

/* settings.c */

struct vm_settings {
    uint64_t max_sandboxes;
    struct strings images, descriptions; /* In step. */
    const char *user;
    char *home, *audit_log;
    struct error bad;
};

extern struct vm_settings vm_settings;

/* audit.c. A handler's `facts` are the outcome fields of its record. */
extern const struct dialect vm_dialect;

#define PARAM_VM_SANDBOX                                                                           \
    {                                                                                              \
        "sandbox_id", PARAM_TEXT, "The sandbox, as sandbox_create gave it.", .required = true,     \
                                                                             .max = 200            \
    }

extern const struct tool vm_tools_lifecycle[], vm_tools_jobs[], vm_tools_copy[], vm_tools_desktop[];

/* lifecycle.c */

bool vm_is_id(const char *id);
/* Opens the sandbox that the call names. */
int vm_open(struct call *call, struct sandbox *sandbox, struct error *err);

/* "sbx-" or "job-", and eight hexadecimal digits. The caller frees it. */
char *vm_new_id(const char *prefix);
