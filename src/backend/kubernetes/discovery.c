#include "backend/kubernetes/discovery.h"

#include "backend/kubernetes/configmap.h"
#include "backend/kubernetes/site.h"
#include "backend/kubernetes/status.h"
#include "base/clock.h"
#include "base/file.h"

/* How long after its anchor a first pod may come, with room for clocks that differ. */
#define FIRST_POD_MS (5 * MINUTE_MS)

/* A temporary sandbox's files are in its pod, so it ends with that. */
static bool is_over(const json_t *record, const json_t *anchor, const json_t *pod, bool had_pod,
                    struct error *why)
{
    uint64_t since_ms = strtoull(anchor_note(anchor, NOTE_GENERATION_MS), NULL, 10);
    return json_integer_value(object_at(record, "version")) == RECORD_VERSION &&
           json_is_true(object_at(record, "temporary")) && status_judge(pod, why) == POD_ENDED &&
           (pod || had_pod || clock_wall_ms() > since_ms + FIRST_POD_MS);
}

static json_t *describe(const json_t *site, const json_t *anchor, const json_t *pod)
{
    json_t *record = anchor_record(anchor, site);
    json_put(object_at(record, "box"), "running",
             json_boolean(status_judge(pod, &(struct error){ 0 }) == POD_RUNNING));
    return record;
}

/* Only an object that cubby would have made under this name speaks for the id. */
static bool is_anchor(const json_t *object, const json_t *record)
{
    return text_equal(object_text(object, "kind"), "ConfigMap") &&
           strlen(object_text(record, "box.instance")) == INSTANCE_LENGTH &&
           text_equal(object_text(object, "metadata.name"),
                      manifest_anchor_name(object_text(record, "id")).text);
}

int roster_discover(const struct settings *settings, const char *id, json_t *records,
                    struct error *err)
{
    struct error ignored;
    scoped_json *site = site_of_settings(settings, err), *list = NULL;
    scoped_free char *selector =
        xformat("--selector=" SELECT_OURS "%s%s", id ? "=" : "", id ? manifest_label(id).text : "");
    if (!site || sighting_list(site, selector, &list, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *anchor = json_array_get(list, i), *pod = sighting_find_pod(list, anchor);
        scoped_json *record = describe(site, anchor, pod);
        if (!is_anchor(anchor, record) || (id && !text_equal(object_text(record, "id"), id)))
            continue;
        if (is_over(record, anchor, pod, false, &ignored))
            anchor_destroy(site, object_text(record, "box.instance"), &ignored);
        else
            json_array_append(records, record);
    }
    return 0;
}

static bool had_pod(const struct box_spec *spec, const json_t *anchor)
{
    scoped_buffer name = { 0 };
    return anchor_generation(anchor) == manifest_generation(spec->record) &&
           file_read(spec->dir_fd, FILE_LAST_POD, KIB, &name) == 0 &&
           text_equal(buffer_text(&name), manifest_pod_name(spec->record).text);
}

int roster_lookup(const struct box_spec *spec, json_t **record, struct error *err)
{
    scoped_sighting sighting = { 0 };
    if (sighting_take(spec->record, &sighting, err) < 0)
        return error_result(err);
    if (!sighting.anchor)
        return fail_as(err, REASON_BOX_GONE, ENOENT, "it expired, or was destroyed from elsewhere");
    scoped_json *found = describe(site_of(spec->record), sighting.anchor, sighting.pod);
    if (is_over(found, sighting.anchor, sighting.pod, had_pod(spec, sighting.anchor), err))
        return fail_as(err, REASON_BOX_GONE, ENOENT, "%s", err->text);
    *record = take(found);
    return 0;
}
