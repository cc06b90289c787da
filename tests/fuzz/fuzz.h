/* A fuzz target: a function that gives any bytes to one parser, and valid inputs to start from. */
#pragma once

#include "base/loop.h"
#include "link/message.h"
#include "policy/host.h"
#include "store/json.h"

struct target {
    const char *name;
    void (*run)(struct bytes input);
    /* The rest is optional. Lists end at NULL. */
    const char *const *texts;
    void (*build)(struct buffer *out); /* An input that is not text. fuzz_seed() adds more. */
    const char *const *words; /* For mutations to insert, also as JSON's keys and values. */
    bool messages;            /* The input is a run of the link's messages. */
    unsigned cost;            /* Divides -runs, so that a slow target's short run is short too. */
};

#define TEXTS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define APPEND_LITERAL(buffer, literal) buffer_append(buffer, literal, sizeof(literal) - 1)

/* Each ends at a NULL name. */
extern const struct target targets_link[], targets_guest[], targets_network[], targets_intercept[],
    targets_tunnel[], targets_rpc[], targets_documents[], targets_images[], targets_wrapped[],
    targets_front[], targets_engines[], targets_layers[], targets_login[], targets_workloads[],
    targets_texts[], targets_streams[], targets_processes[], targets_stored[], targets_e2b[];

extern const char *const fuzz_http_words[];

/* Saves an input to start from. The first empties `built`, and the second takes `json`. */
void fuzz_seed(struct buffer *built);
void fuzz_seed_json(json_t *json);

/* Changes `data` in place, in a way that suits the target, and returns its new size. */
size_t fuzz_mutate(const struct target *target, uint8_t *data, size_t size, size_t capacity,
                   unsigned seed);

/* Take from the front of `input`, and give less, or zeroes, once it has run out. */
struct bytes fuzz_take(struct bytes *input, size_t size);
uint32_t fuzz_take_number(struct bytes *input, size_t width);

/* A copy with nothing after it, so that ASan sees a read past the end. The caller frees it. */
char *fuzz_copy(struct bytes input);
/* A file in memory that holds `input`, at its start. */
int fuzz_file(struct bytes input);
/* A socket from which `input` can be read, and then the end. `*far_fd` is its other side. */
int fuzz_socket(struct bytes input, int *far_fd);
/* An empty folder that only this process uses. */
const char *fuzz_folder(void);
/* Replaces the file at `path` in that folder, and makes its parents. */
void fuzz_put(const char *path, struct bytes contents);

struct loop *fuzz_loop(void);
/* Runs that loop until it would have to wait. */
void fuzz_settle(void);

static inline void require(bool condition)
{
    if (!condition)
        abort();
}
