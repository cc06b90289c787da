/* Running kubectl. A `site` is a JSON object that says where and how sandboxes are made: "kubectl",
 * "kubeconfig", "context", "namespace", "runtime_class", "storage_class" and "template", each
 * optional. A record's `box` has one. It comes from local settings, never from the cluster. */
#pragma once

#include "backend/backend.h"

static inline const json_t *site_of(const struct record *record)
{
    return json_object_get(record->box, "site");
}

/* `words` follow the site's flags. Sends `input`, if any, and parses what is printed, if anything,
 * into `*out`, if wanted. The API's NotFound is ENOENT, AlreadyExists EEXIST, Conflict EAGAIN, and
 * all else ENOTSUP. */
int kubectl_run(const json_t *site, const char *const *words, const json_t *input, json_t **out,
                struct error *err);
/* The same for output that is not JSON. */
int kubectl_text(const json_t *site, const char *const *words, const json_t *input,
                 struct buffer *out, struct error *err);
int kubectl_create(const json_t *site, const json_t *object, json_t **out, struct error *err);
/* As program_stream(). */
int kubectl_stream(const json_t *site, const char *const *words, struct program *stream,
                   struct error *err);

#define WATCH_TEXT_MAX (4 * MIB)
/* Takes the next whole object, if any, off what `--watch --output=json` has printed. */
json_t *kubectl_take_object(struct buffer *text);

/* The member at a path such as "status.phase", or NULL. A number picks an item of an array. */
json_t *object_at(const json_t *object, const char *path);
/* "" unless that is a string. */
const char *object_text(const json_t *object, const char *path);
