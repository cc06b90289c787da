/* Docker or Podman, through its own program. */
#pragma once

#include "backend/backend.h"
#include "base/clock.h"

#define ENGINE_QUICK_MS (2 * MINUTE_MS)
#define ENGINE_SLOW_MS HOUR_MS /* For work that grows with the files: pulls, commits, removals. */
/* When something is removed while Podman lists its kind, it fails as if what was asked for were
 * missing. */
#define ENGINE_RACE_TRIES 5

/* Where the two differ. Lists end with NULL. */
struct engine_kind {
    const char *program;
    const char *const *variables;    /* Those that choose which engine the program talks to. */
    const char *const *create_flags; /* For `run` and `create`. */
    const char *const *run_flags;    /* For `run` alone. */
    const char *label_format;        /* Prints the label %s in a listing, in quotes. */
    bool has_contexts;
    bool writes_resolver;    /* It makes /etc/resolv.conf for a container with no network. */
    bool can_ignore_volumes; /* Those that an image declares. */
};

struct engine {
    const struct engine_kind *engine_kind;
    struct strings address; /* Each of the kind's variables: NAME=VALUE, or NAME if unset. */
};

/* The engine that this process's environment chooses for the backend of that name. */
struct engine engine_current(const char *backend);
/* The one whose `address` was stored as a JSON list. */
struct engine engine_at(const char *backend, const json_t *address);
void engine_fini(struct engine *engine);
#define scoped_engine scoped(engine_fini) struct engine

struct engine_call {
    const char *const *words; /* After the program's name. */
    uint64_t timeout_ms;
    const int *cancel_fd;
    struct buffer *warnings; /* Optional. Gets the stderr of a call that succeeds. */
};

/* `out` may be NULL. ENOENT means that the engine answered and has no such object, and EEXIST that
 * it has one of that name. Any other failure says nothing about what it has. */
int engine_call(const struct engine *engine, struct engine_call call, struct buffer *out,
                struct error *err);
/* A quick call whose output is of no interest. */
int engine_do(const struct engine *engine, const char *const *words, struct error *err);
/* Succeeds if the object is not there. */
int engine_remove(const struct engine *engine, const char *const *words, struct error *err);
/* Whether it runs or not, and with its unnamed volumes. */
int engine_remove_container(const struct engine *engine, const char *name, struct error *err);
int engine_lines(const struct engine *engine, const char *const *words, struct strings *lines,
                 struct error *err);
/* `kind` is "container" or "image". The caller owns `*out`. */
int engine_inspect(const struct engine *engine, const char *kind, const char *name, json_t **out,
                   struct error *err);
/* The label of an inspected container or image, or NULL. */
const char *engine_label(const json_t *object, const char *name);
/* A flag in an inspected container's state, such as "Running". */
bool engine_state_is(const json_t *container, const char *flag);

/* As program_stream(). */
int engine_stream(const struct engine *engine, const struct strings *words, struct program *stream,
                  struct error *err);
/* The errno for what the engine said, as for engine_call(). */
int engine_classify(const char *said);

/* The engine's own images. cubby reads and pulls them, and never alters or removes one. */

/* Sets the record's image, image_id and variables, pulling the image if that is allowed.
 * `has_volumes` says whether the engine will put volumes over some of its folders. */
int images_choose(const struct box_order *order, struct record *record, bool *has_volumes,
                  struct error *err);

/* As in struct backend. The default comes first, pulled or not. */
int images_list(const struct settings *settings, struct strings *names, struct error *err);
