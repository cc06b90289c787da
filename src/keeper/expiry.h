/* The end of a sandbox's life, and the leftovers of crashes. A keeper does this for its own
 * sandbox; anybody may do it for one that has no keeper. */
#pragma once

#include "backend/backend.h"

enum ending {
    ENDING_NONE,
    ENDING_IDLE,
    ENDING_LIFETIME,
    ENDING_CREATOR,
    ENDING_UNCLAIMED,
    ENDING_EVICTED
};

/* A file that marks a draft whose box is not ours to destroy, should the draft be abandoned. */
#define EXPIRY_BORROWED "borrowed"

/* How long a kept sandbox may go unused once it has no unapplied work. */
#define EXPIRY_KEPT_DAYS 7

/* For a temporary or kept sandbox that is locked and not running: if it has unapplied work, makes
 * it outlast its creator and reboots. False if it has none, and may be deleted. */
bool expiry_keep_if_unapplied(const struct box_spec *spec);

/* When a kept sandbox that is not running will be deleted, unless it has unapplied work. */
uint64_t expiry_kept_until_ms(const struct box_spec *spec);

/* Ends or keeps a temporary sandbox that is locked and not running, and logs that. */
void expiry_retire(const struct box_spec *spec, enum ending ending, uint64_t at_ms);

/* The same, if its time has come while it had no keeper. True if it is gone. */
bool expiry_retire_if_due(const struct box_spec *spec);

/* For the keeper of an idle sandbox that has stopped: waits for its creator to end, and retires it
 * then. Returns at once if another waits already, and soon if the sandbox is destroyed. */
void expiry_await_creator(const struct box_spec *spec);

/* expiry_retire_if_due(), for every sandbox. It is quick: files only move to the trash. */
void expiry_retire_all_due(const struct store *store);

/* Also deletes the trash and everything else that nothing refers to. It can take long. */
void expiry_sweep(const struct store *store);

/* Deletes the trash, and does the rest of a sweep if there has been none for a while. */
void expiry_sweep_if_due(const struct store *store);
