/* A sandbox's record as the engine keeps it, so that another state directory can use the sandbox.
 *
 * The container carries the record that it was made with. A label cannot change, so each later
 * record goes on an empty volume, a note, and the note with the highest serial number holds.
 * Notes can be pruned, so only they grant a network: the container's record always says none.
 * A sandbox that ends with one process (it has an owner) is not offered to others. */
#pragma once

#include "backend/container/plan.h"

#define LABEL_SCOPE "cubby.scope"
#define LABEL_ID "cubby.id"
#define LABEL_KEY "cubby.key"
#define LABEL_RECORD "cubby.record"
#define LABEL_TEMPORARY "cubby.temporary"

/* Adds the --label flags of a container or a note. */
int labels_add(const struct site *site, bool for_note, struct strings *words, struct error *err);
/* Once a new sandbox has its container: writes the first note, if it has a network. */
int labels_complete(const struct site *site, struct error *err);

/* Reads one line of a listing, `NAME "LABEL" [STATUS]`, which anybody with access to the engine can
 * have written. NULL unless it is the container or a note of the record in the label. */
json_t *labels_parse(const char *line, bool is_note, uint64_t *serial);

/* Removes every container and note with the sandbox's key. */
int labels_remove_all(const struct site *site, struct error *err);

/* As in struct backend. */
int labels_discover(const struct settings *settings, const char *id, json_t *observations,
                    struct error *err);
int labels_lookup(const struct box_spec *spec, json_t **record, struct error *err);
int labels_announce(const struct box_spec *spec, struct error *err);
