/* The audit log: one line of JSON for every call, refusal and expiry. docs/audit.md has the format.
 * Any number of processes may write at once. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "store/json.h"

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

/* The entry as it stands in the log, with its newline. The caller frees it. */
char *audit_line(const json_t *entry);

/* Does nothing for a NULL path. A call's entry goes through audit_calls.h instead. */
int audit_write(const char *path, const json_t *entry, struct error *err);

/* Fails unless the log can be written and has room for an entry of about `size` bytes. It keeps
 * blocks in hand, so that calls are still logged on a disk that has filled. */
int audit_reserve(const char *path, size_t size, struct error *err);
