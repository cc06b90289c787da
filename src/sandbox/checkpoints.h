/* Checkpoints: named states of a sandbox's files. Each change is one replacement of the record, so
 * a crash leaves the old state or the new one. A box that was stopped starts on its next use. */
#pragma once

#include "sandbox/sandbox.h"

#define CHECKPOINTS_MAX 2000
#define CHECKPOINT_NAME_MAX 63

enum checkpoint_action {
    CHECKPOINT_ADD,
    CHECKPOINT_REPLACE, /* Or add, if there is none. */
    CHECKPOINT_DELETE,
    CHECKPOINT_RESTORE,
};

struct checkpoint_result {
    struct strings names; /* Of all that the sandbox now has, oldest first. */
    bool stopped;         /* It was running, and all its processes were ended. */
};

void checkpoint_result_fini(struct checkpoint_result *result);

int checkpoint_act(const struct caller *caller, const char *id, enum checkpoint_action action,
                   const char *name, struct checkpoint_result *result, struct error *err);

/* For a fork of a locked sandbox: the snapshot of checkpoint `name`, or with NULL a new one of its
 * present files. It is borrowed from the record. NULL on failure. */
const char *checkpoint_snapshot(struct sandbox *sandbox, const char *name, bool *stopped,
                                struct error *err);

/* Gives `record` the base and the ancestor that go with that snapshot. */
void checkpoint_choose_bases(const struct record *source, const char *name, struct record *record);
