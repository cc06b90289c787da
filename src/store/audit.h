/* The audit log: one line of JSON for every call, refusal and expiry. docs/reference/audit.md has
 * the format. Any number of processes may write at once. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "store/json.h"
#include "store/settings.h"

#define AUDIT_VERSION 1
#define AUDIT_ROTATE_BYTES (16 * MIB)
#define AUDIT_OLD_FILES 4 /* PATH.1 is the newest of them. */

/* A new entry with its version, time and event. */
json_t *audit_entry(const char *event);

/* Adds NAME_sha256 and NAME_bytes, and with `reveal` also the text itself as NAME, with the values
 * of `variables` (NAME=VALUE, or a NAME from our environment) blanked out. */
void audit_add_text(json_t *entry, const char *name, struct bytes text, bool reveal,
                    const struct strings *variables);

/* The first 64 KiB of `text`, blanked out in that way. */
json_t *audit_without_secrets(const char *text, const struct strings *variables);

/* Has both blank out this too, from now on. Only before any thread starts. */
void audit_hide(const char *secret);

/* Does nothing for a NULL path. A call's entry goes through audit_begin() instead. */
int audit_write(const char *path, const json_t *entry, struct error *err);

/* Keeps any call from running unlogged. A call's entry goes into the log when it ends, so until
 * then it waits in this process's journal in the state directory. What a process leaves there when
 * it is killed, or when the log could not be written, the next process moves into the log. */

/* These do nothing if the log is off. A process uses one log. */

/* Before the call has any effect; again whenever `entry` has gained something that must not be
 * lost. It fails, and the call must not run, unless the entry is safe and the log has room. */
int audit_begin(const struct settings *settings, const json_t *entry, struct error *err);

/* Adds the outcome and the duration, and writes the entry, whether or not it was begun. If the
 * write fails, it says so on stderr, and audit_begin() fails until it succeeds. */
void audit_end(const struct settings *settings, json_t *entry, const char *outcome,
               uint64_t began_ms);
/* `failure` is NULL for success. Only its kind is logged, since its text may quote anything. */
const char *audit_outcome(const struct error *failure);

/* For an entry that was begun and is not to be logged after all. */
void audit_drop(const json_t *entry);

/* Moves into the log what processes that have ended left in their journals. */
int audit_recover(const struct settings *settings, struct error *err);

/* At the end of the process: removes its journal, if nothing is left in it. */
void audit_close(void);
