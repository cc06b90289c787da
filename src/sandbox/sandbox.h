/* The one API that every front end calls. Its functions block, and any number of threads may use
 * it at once, each with a caller of its own. This header has a sandbox's life; the others in this
 * folder have what can be done inside one. */
#pragma once

#include <pthread.h>

#include "backend/backend.h"
#include "link/protocol.h"
#include "link/wire.h"

struct sandbox;

/* How a front end names the remedies that errors and notes suggest. */
struct wording {
    const char *person; /* Who can run cubby's commands: "You" or "The user". */
    const char *discard, *replace, *pick_project;
    /* How to reach a host that only the mode or the list bars, for the caller to free. It sets
     * `*names_tool` if that needs one of cubby's own tools, which a profile lacks. */
    char *(*allow_host)(const struct sandbox *sandbox, const char *host, bool *names_tool);
};

/* One for each process. */
struct context {
    const struct settings *settings;
    const struct wording *wording;
    bool from_tool;    /* The requests come from a model, not from the operator. */
    bool outlived;     /* Temporary sandboxes do not end with this process, one-offs aside. */
    bool fork_keepers; /* See keeper_start(). */
    pthread_mutex_t lock;
    struct store store;
    struct spare *spare; /* A server sets this (one_off.h). */
    pthread_mutex_t shared_lock;
    json_t *shared_ids;      /* By tenant (project/shared.h). Under `lock`. */
    struct strings sent_ids; /* Its temporary sandboxes whose projects were sent. Under `lock`. */
};

void context_init(struct context *context, const struct settings *settings,
                  const struct wording *wording);
void context_fini(struct context *context);
/* Opened on first use, so that a server starts without side effects. NULL on failure. */
const struct store *context_store(struct context *context, struct error *err);

/* One for each request. */
struct caller {
    struct context *context;
    int cancel_fd; /* Once readable, the request fails with ECANCELED. -1 for never. */
    /* Optional: news for whoever is waiting. `total` is 0 when unknown. */
    void (*progress)(void *user, const char *text, uint64_t done, uint64_t total);
    void *user;
    const char *tenant;      /* If set, only sandboxes with this `tenant` exist for the caller. */
    bool watching;           /* It only looks: it starts no box, and keeps none from going idle. */
    const char *connection;  /* Names the client connection, where the transport has several. */
    struct strings *notices; /* Where caller_notice() collects. Without it, they go to stderr. */
    struct ticket *ticket;   /* Its place among calls that keep their order (ticket.h), or NULL. */
    /* Optional. Puts a question to the operator, past the model. False unless they say yes. */
    bool (*confirm)(void *user, const char *question);
};

/* Tells whoever called something that they would not otherwise learn, even if the call fails. */
void caller_notice(const struct caller *caller, const char *fmt, ...)
    __attribute__((format(printf, 2, 3)));

void caller_progress(const struct caller *caller, const char *text, uint64_t done, uint64_t total);

struct sandbox {
    const struct caller *caller;
    const struct store *store;
    int dir_fd;
    struct record record;
    const struct backend *backend; /* NULL only if the record is damaged. */
    struct box_report report;      /* Only if this handle started the box. */
    const char
        *acts_as;  /* Optional: one of user_names, for its jobs and its files by absolute path. */
    bool locked;   /* This handle holds the sandbox's lock. */
    bool settling; /* It is giving a box that has just started its project. */
    bool used_at_once;   /* As in its options. */
    bool stopped_source; /* Making this fork stopped the sandbox that it is from. */
};

#define SANDBOX_CLOSED ((struct sandbox){ .dir_fd = -1 })
void sandbox_fini(struct sandbox *sandbox);
#define scoped_sandbox scoped(sandbox_fini) struct sandbox
/* Lets go of its lock early. */
void sandbox_unlock(struct sandbox *sandbox);

/* What a caller means to do with a sandbox. gate.c says who may. */
enum operation {
    OPERATION_USE, /* Anything that is not below. */
    OPERATION_SET_NETWORK,
    OPERATION_DROP_CHECKPOINT, /* Delete or replace one that no model saved. */
    OPERATION_RESET,
    OPERATION_DESTROY,
};

/* Finds a sandbox and passes the gate. It does not start it; its first use does. REASON_NO_SANDBOX
 * if there is none. With `lock`, it holds the sandbox's lock until sandbox_fini(). */
int sandbox_open_for(const struct caller *caller, const char *id, enum operation operation,
                     bool lock, struct sandbox *sandbox, struct error *err);
/* Both are for OPERATION_USE. */
int sandbox_open(const struct caller *caller, const char *id, struct sandbox *sandbox,
                 struct error *err);
int sandbox_open_locked(const struct caller *caller, const char *id, struct sandbox *sandbox,
                        struct error *err);
struct box_spec sandbox_spec(const struct sandbox *sandbox);

/* What is not set here comes from the settings, which are also the ceiling. */
struct sandbox_options {
    const char *id, *image;
    bool persistent;
    bool one_off, spare;
    bool replaces;   /* Its source is about to be deleted, so --max-sandboxes does not stop it. */
    bool never_idle; /* Its maker ends it. */
    const json_t *labels;
    bool used_at_once;   /* The first request may then be what learns that the guest failed. */
    const char *network; /* A mode's name. */
    const struct strings *allow_hosts; /* NULL for the operator's list. */
    uint64_t memory_bytes, cpu_millis;
    const char *project, *from;
    bool without_project;
    const char *user;            /* One of user_names. */
    const struct strings *env;   /* NAME=VALUE, for every command. */
    const struct wrapping *wrap; /* For `cubby wrap` alone. No tool can use such a sandbox. */
    const struct strings *masks; /* More host paths that no grant may show. */
};

/* create.c: two words to read and say, and 60 bits so that it cannot be guessed. */
char *sandbox_new_id(void);
/* Makes one and starts it. */
int sandbox_create(const struct caller *caller, const struct sandbox_options *options,
                   struct sandbox *sandbox, struct error *err);

/* For the operator. Gives a locked sandbox the grants and limits that a new one would get from the
 * settings and `masks`, and stops it, so that its next start has the secrets' present values. One
 * that is in use goes on as it is, which is a failure unless it has just those already. */
int sandbox_regrant(struct sandbox *sandbox, const struct strings *masks, struct error *err);

/* lifecycle.c */

/* Starts a locked sandbox's box, which must not be running. */
int sandbox_boot(struct sandbox *sandbox, struct error *err);
/* Stops a locked sandbox's box for a caller whose own result says so. Others learn at their next
 * call what that ended, and `also`, a sentence about its files, if it is not NULL. */
int sandbox_stop_on_request(struct sandbox *sandbox, const char *also, struct error *err);
/* Both end every process and leave `sandbox` open and running. A restart also syncs a project, and
 * a reset erases the files. `discard` allows that, or the next, although there is unapplied work.
 */
int sandbox_restart(const struct caller *caller, const char *id, struct sandbox *sandbox,
                    struct error *err);
int sandbox_reset(const struct caller *caller, const char *id, bool discard,
                  struct sandbox *sandbox, struct error *err);
int sandbox_destroy(const struct caller *caller, const char *id, bool discard, struct error *err);
/* True once its box has stopped. It stays if a call or a recent background process is using it. */
bool sandbox_stop_if_unused(const struct sandbox *sandbox);
/* Ends a one-off whose command is over. True if it is gone; otherwise `notes` say why not. */
bool sandbox_end_one_off(struct sandbox *sandbox, struct strings *notes);

/* Listing */

struct sandbox_summary {
    struct record record; /* Only the id, if there is a `problem`. */
    bool running;
    /* After project_examine_all(). */
    json_t *unapplied;      /* NULL if it has no project, or that cannot be told now. */
    char *unapplied_text;   /* NULL if it has none. */
    uint64_t kept_until_ms; /* 0 unless it is stopped and kept, and has none. */
    char *problem;          /* Why the record cannot be read. */
};

struct sandbox_listing {
    struct sandbox_summary *items; /* In order of id. */
    size_t count;
};

int sandbox_list(const struct caller *caller, struct sandbox_listing *listing, struct error *err);
void sandbox_listing_fini(struct sandbox_listing *listing);
/* An entry of the listing that tools and `cubby list --json` give. */
json_t *sandbox_describe(const struct record *record, bool running);
json_t *sandbox_listing_json(const struct sandbox_listing *listing);

/* Clears up after crashes in the background, if there is a state directory yet. */
void sandbox_sweep_later(struct context *context);

/* Reaching its keeper, for this folder alone */

/* Sends the keeper a request and receives its MESSAGE_OK, starting the box if need be. The request
 * is sent again if a keeper goes away without answering, so it must be safe to repeat. */
int sandbox_ask_keeper(struct sandbox *sandbox, const struct buffer *request, struct wire *wire,
                       struct message *reply, struct error *err);
/* Starts the box, unless it is running. */
int sandbox_start(struct sandbox *sandbox, struct error *err);
/* Like sandbox_ask_keeper(), without starting anything: REASON_DISCONNECTED if no keeper answers.
 */
int sandbox_ask_running_keeper(const struct sandbox *sandbox, const struct buffer *request,
                               struct wire *wire, struct message *reply, struct error *err);
/* Opens a channel to the guest and sends `request` on it. `dial` is a KEEPER_DIAL, or NULL. */
int sandbox_ask_guest(struct sandbox *sandbox, const struct buffer *dial,
                      const struct buffer *request, struct wire *wire, struct error *err);
/* Gives the caller a notice of each loss that it has not heard of. Asking a keeper does this. */
void sandbox_report_losses(const struct sandbox *sandbox);
/* After REASON_DISCONNECTED: why the box stopped. */
struct stop_note sandbox_why_stopped(const struct sandbox *sandbox);
