/* One Machine's life. It is ours if it has the random name that we gave it: names cannot change,
 * while root in any Machine of the app can rewrite every Machine's metadata. */
#pragma once

#include "backend/backend.h"
#include "backend/fly/api.h"
#include "store/record.h"

#define FLY_WORD_MAX 63

struct fly_machine {
    char name[FLY_WORD_MAX + 1];
    char id[FLY_WORD_MAX + 1]; /* "" until it is known. */
};

/* As Fly last described it. */
struct fly_observation {
    char id[FLY_WORD_MAX + 1], state[FLY_WORD_MAX + 1], version[FLY_WORD_MAX + 1];
    int exit_code; /* Of the main process's latest end, or -1. */
    bool out_of_memory;
};

/* False unless it describes a Machine of that name. */
bool fly_observation_parse(const json_t *json, const char *name, struct fly_observation *out);

/* These find the id if it is not known, and fail with ENOENT if the Machine is gone. */

int fly_machine_look(const struct fly_site *site, struct fly_machine *machine,
                     struct fly_observation *out, struct error *err);
/* Waits until it runs. One that is at rest is started, once, if `wake`. */
int fly_machine_run(const struct fly_site *site, struct fly_machine *machine, bool wake,
                    struct error *err);
/* Appends how its main process ended, if Fly says. */
void fly_observation_explain(const struct fly_observation *observation, struct error *err);

/* These succeed if it is gone. */

/* Ends every process of the sandbox, and keeps the files for as long as the Machine lasts. */
int fly_machine_halt(const struct fly_site *site, struct fly_machine *machine, bool temporary,
                     struct error *err);

/* The sizes of Machine that Fly sells. */

/* A config's `guest`: the smallest Machine that has these CPUs and this memory. */
json_t *fly_size_choose(enum fly_cpu_kind kind, const struct limits *limits, struct error *err);

/* The request that makes a sandbox's Machine. Anybody who can read the app can read it back, so it
 * holds no secret and none of the sandbox's variables. */

/* The record names the Machine that the sandbox should have, and a reset gives it a new name. The
 * claim, a file beside the record, names the one that it may have. It is written before Fly is
 * asked, so that no crash leaves a Machine that nothing knows of, and gains the id afterwards. */

/* The Machine that the record names, with no id. */
struct fly_machine fly_claim_wanted(const struct record *record);

/* Deletes the claimed Machine if the record names another. Gives the record's, which has an id if
 * it has been made. */
int fly_claim_settle(const struct box_spec *spec, const struct fly_site *site,
                     struct fly_machine *machine, struct error *err);

/* After fly_claim_settle(): makes the record's Machine, and sets its id. */
int fly_claim_create(const struct box_spec *spec, const struct fly_site *site,
                     struct fly_machine *machine, struct error *err);

/* Succeeds only if the sandbox has no Machine afterwards, and none can still appear. */
int fly_claim_delete(const struct box_spec *spec, const struct fly_site *site, struct error *err);
