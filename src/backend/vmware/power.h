/* Turning a clone on, with the guest running in it, and off. */
#pragma once

#include "backend/backend.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/strings.h"

struct clone;

enum power_manner {
    POWER_GENTLY, /* Its system is asked to shut down, and has time to write everything. */
    POWER_AT_ONCE,
};

/* Within the record's boot timeout. After a failure the VM is off. */
int power_on(const struct clone *clone, const struct record *record, struct error *err);
/* For one that is thought to be on. Succeeds only if it is off afterwards. */
int power_off(const struct clone *clone, enum power_manner manner, struct error *err);
/* For one that is thought to be off. */
int power_ensure_off(const struct clone *clone, enum power_manner manner, struct error *err);
/* For a sandbox with no keeper. It calls vmrun only if the last one did not stop the VM. */
int power_halt_orphan(const struct record *record, struct error *err);

/* Calls to VMware's vmrun. Each has a deadline, and no failure repeats the guest's password. */

/* For what only reads or writes a few small files. */
#define VMRUN_BRIEF_MS MINUTE_MS
/* For what may copy or merge disks. */
#define VMRUN_LONG_MS (10 * MINUTE_MS)

struct vmrun {
    const char *program;
    const char *user, *password; /* Only for commands that log in to the guest. */
};

/* Fails with ETIMEDOUT, EACCES for a refused login, ESRCH if the VM is off, ECHILD if a program in
 * the guest failed, and otherwise ENOTSUP. */
int vmrun_do(const struct vmrun *vmrun, uint64_t timeout_ms, const char *const *words,
             struct error *err);

/* 1 or 0, unless it fails. The VM's folder must have a name that no other's has. */
int vmrun_is_running(const struct vmrun *vmrun, const char *vmx, struct error *err);
int vmrun_snapshots(const struct vmrun *vmrun, const char *vmx, struct strings *names,
                    struct error *err);

/* Appends the end of `said` to an error, without the password. */
void vmrun_quote(const struct vmrun *vmrun, const char *said, struct error *err);

/* Adds the lines that follow the one that starts with `heading`. False if there is none, or if
 * fewer follow than it says. */
bool vmrun_parse_list(const char *said, const char *heading, struct strings *items);
