/* The state directory, which any number of cubby processes share. docs/architecture.md draws it.
 *
 * A sandbox is a folder in sandboxes/. It is built in trash/ and renamed in, and renamed back to
 * be deleted, so a crash leaves it whole or leaves garbage that the next sweep removes.
 *
 * Two locks guard it. The sandbox's lock, on its folder, is held while it is started, stopped or
 * changed. The running lock is held by its keeper for as long as the box exists. */
#pragma once

#include <stdbool.h>

#include "base/fd.h"
#include "store/record.h"

struct store {
    char *path;
    int fd, sandboxes_fd, trash_fd;
};

/* A sandbox at rest. Everything in it is borrowed and outlives the box. */
struct box_spec {
    const struct store *store;
    const struct record *record;
    int dir_fd;           /* The sandbox's folder. */
    const int *cancel_fd; /* Optional: once it is readable, a long wait fails with ECANCELED. */
};

static inline int box_cancel_fd(const struct box_spec *spec)
{
    return spec->cancel_fd ? *spec->cancel_fd : -1;
}

/* The folder in which copies to the host note their partial files (base/staging.h). */
#define STORE_JOURNAL "staging"

#define STORE_CLOSED ((struct store){ .fd = -1, .sandboxes_fd = -1, .trash_fd = -1 })

/* Creates what is missing. */
int store_open(struct store *store, const char *path, struct error *err);
void store_fini(struct store *store);
#define scoped_store scoped(store_fini) struct store

/* Opens one of the store's own folders, such as "images", creating it if need be. */
int store_folder(const struct store *store, const char *name, struct error *err);

/* A sandbox's folder. REASON_NO_SANDBOX says whether it expired, and when. */
int store_find(const struct store *store, const char *id, struct error *err);
/* The same, holding the sandbox's lock until the descriptor is closed. */
int store_lock(const struct store *store, const char *id, struct error *err);
/* The same two for a tenant, to whom another's sandbox, present or expired, has never existed.
 * A NULL tenant sees every sandbox. */
int store_find_visible(const struct store *store, const char *id, const char *tenant,
                       struct error *err);
int store_lock_visible(const struct store *store, const char *id, const char *tenant, int cancel_fd,
                       struct error *err);
/* flock(LOCK_EX) with a deadline. `cancel_fd` may be -1. */
int store_await_lock(int fd, uint64_t timeout_ms, int cancel_fd, struct error *err);
/* Fail as for an id that was never used, and for one taken by what the caller cannot see. */
int store_deny_existence(const char *id, struct error *err);
int store_deny_id(const char *id, struct error *err);
/* Leaves out spares. */
size_t store_count_visible(const struct store *store, const char *tenant);
/* True while `dir_fd` is still the folder of `id`. */
bool store_holds(const struct store *store, const char *id, int dir_fd);

/* A new, locked folder in the trash, in which to build something. The caller frees `*name`. */
int store_draft(const struct store *store, char **name, struct error *err);
/* Makes a draft the sandbox `record->id`: REASON_ID_TAKEN if there is one, and
 * REASON_TOO_MANY_SANDBOXES if its tenant has `max`. Those with no tenant are counted together, and
 * one that is kept and stopped is not counted. */
int store_publish(const struct store *store, const char *draft, const struct record *record,
                  uint64_t max, struct error *err);
/* Moves a locked sandbox to the trash. `exit reason`, if any, is what later users of the id are
 * told.
 */
int store_discard(const struct store *store, const char *id, const char *exit_reason,
                  struct error *err);
void store_forget_old_exit_reasons(const struct store *store);

/* The mark of a store that has served several tenants. It stays, since their files do. */
int store_mark_shared(const struct store *store, struct error *err);
bool store_is_shared(const struct store *store);

/* The mark of a sandbox that nobody has asked for yet. Only one claim of it succeeds. */
int store_mark_spare(int dir_fd, struct error *err);
bool store_is_spare(int dir_fd);
bool store_claim_spare(int dir_fd);

/* Takes the running lock, until the returned descriptor is closed. */
int store_claim_running(int dir_fd, struct error *err);
bool store_is_running(int dir_fd);
/* False if the keeper is still there after the timeout. */
bool store_await_stopped(int dir_fd, uint64_t timeout_ms);

/* Why the box last stopped: a sentence, and the limit that caused it (link/protocol.h), if any. */
struct stop_note {
    uint64_t limit, at_ms;
    char text[1020];
};
void store_write_stop_note(int dir_fd, uint64_t limit, const char *text);
void store_clear_stop_note(int dir_fd);
bool store_read_stop_note(int dir_fd, struct stop_note *note);

/* Names a process in a way that stays true after its pid is reused or the machine restarts. */

/* For this process. The caller frees it. NULL if /proc cannot be read. */
char *creator_token(void);

/* A pidfd, which becomes readable when the process ends, or -1 if it has ended. */
int creator_open(const char *token);
