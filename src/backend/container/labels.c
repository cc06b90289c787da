#include "backend/container/labels.h"

#include "base/base64.h"
#include "base/sha256.h"

#define RECORD_LABEL_MAX (96 * KIB) /* One argument of a program can have 128 KiB. */

/* Options can name this machine's files, so a label carries only their hash, and whoever adopts the
 * sandbox supplies options of their own that match it. */
static json_t *options_hash(const json_t *options)
{
    scoped_free char *text = json_dumps(options, JSON_COMPACT | JSON_SORT_KEYS);
    return json_string(sha256_of(bytes_of(text)).text);
}

static bool localise(json_t *record, const json_t *options, const json_t *address)
{
    json_t *box = json_object_get(record, "box");
    scoped_json *hash = options_hash(options);
    if (!json_equal(hash, json_object_get(box, "options")))
        return false;
    json_object_set_new(box, "options", json_deep_copy(options));
    json_object_set_new(box, "address", json_deep_copy(address));
    return true;
}

int labels_add(const struct site *site, bool for_note, struct strings *words, struct error *err)
{
    strings_adopt(words, xformat("--label=" LABEL_SCOPE "=%s", site->plan.scope));
    strings_adopt(words, xformat("--label=" LABEL_ID "=%s", site->record->id));
    strings_adopt(words, xformat("--label=" LABEL_KEY "=%s", site->plan.key));
    strings_adopt(words, xformat("--label=" LABEL_TEMPORARY "=%s",
                                 site->record->temporary ? "true" : "false"));
    scoped_buffer label = { 0 };
    buffer_append_text(&label, "--label=" LABEL_RECORD "=");
    if (!site->record->creator) {
        scoped_json *json = record_to_shared_json(site->record);
        json_object_set_new(json_object_get(json, "box"), "options",
                            options_hash(site->plan.options));
        json_object_del(json_object_get(json, "box"), "address");
        json_object_set_new(json_object_get(json, "box"), "as_made", json_boolean(!for_note));
        if (!for_note)
            json_put_number(json, "network", NETWORK_NONE);
        scoped_free char *text = json_dumps(json, JSON_COMPACT);
        base64_encode(&label, text, strlen(text));
    }
    if (label.length > RECORD_LABEL_MAX)
        return fail(err, EDQUOT,
                    "the sandbox's record is over the 96 KiB that a label can hold; give it fewer "
                    "variables, hosts or checkpoints");
    strings_add(words, buffer_text(&label));
    return 0;
}

/* A container inherits its image's labels, but not its name. So the name must fit the record, and
 * the label is quoted, or a line break in it could make up a name. */
json_t *labels_parse(const char *line, bool is_note, uint64_t *serial)
{
    scoped_buffer text = { 0 };
    const char *label = strchr(line, ' ');
    size_t length = label && label[1] == '"' ? strcspn(label += 2, "\"") : 0;
    if (!length || length > RECORD_LABEL_MAX || !base64_decode(&text, label, length))
        return NULL;
    scoped_json *json = json_loadb(text.data, text.length, 0, NULL);
    const char *id = json_member_text(json, "id");
    const char *generation = json_member_text(json_object_get(json, "box"), "generation");
    if (!id || !generation)
        return NULL;
    scoped_free char *name =
        is_note ? xformat("cubby-%s-note-", id) : xformat("cubby-%s-%s ", id, generation);
    if (!text_starts(line, name))
        return NULL;
    *serial = is_note ? strtoull(line + strlen(name), NULL, 10) : 0;
    return *serial < INT32_MAX ? take(json) : NULL;
}

static int list(const struct engine *engine, bool notes, const char *const *filters,
                struct strings *lines, struct error *err)
{
    scoped_strings words = { 0 };
    scoped_free char *label = xformat(engine->engine_kind->label_format, LABEL_RECORD);
    words_add(&words, notes ? WORDS("volume", "ls") : WORDS("ps", "--all"));
    strings_adopt(
        &words,
        xformat(notes ? "--format={{.Name}} %s" : "--format={{.Names}} %s {{.Status}}", label));
    strings_adopt(&words, xformat("--filter=label=%s=%s", filters[0], filters[1]));
    return engine_lines(engine, (const char *const *)words.items, lines, err);
}

static bool is_running(const json_t *entry)
{
    const json_t *box = json_object_get(json_object_get(entry, "record"), "box");
    return json_is_true(json_object_get(box, "running"));
}

/* Fills `newest` with {serial, record} for each sandbox that has the label `filter`. */
static int survey(const struct engine *engine, const char *const *filter, json_t *newest,
                  struct error *err)
{
    /* Notes last: one is written before the container that it replaces is removed. */
    for (int notes = 0; notes < 2; notes++) {
        scoped_strings lines = { 0 };
        if (list(engine, notes, filter, &lines, err) < 0)
            return error_result(err);
        for (size_t i = 0; i < lines.count; i++) {
            uint64_t serial = 0;
            scoped_json *record = labels_parse(lines.items[i], notes, &serial);
            if (!record)
                continue;
            scoped_free char *which =
                xformat("%s %" JSON_INTEGER_FORMAT, json_member_text(record, "id"),
                        json_integer_value(json_object_get(record, "created_ms")));
            bool running = notes ? is_running(json_object_get(newest, which))
                                 : strstr(lines.items[i], " Up ") != NULL;
            json_object_set_new(json_object_get(record, "box"), "running", json_boolean(running));
            const json_t *rival = json_object_get(json_object_get(newest, which), "serial");
            if (!rival || (uint64_t)json_integer_value(rival) < serial)
                json_object_set_new(
                    newest, which,
                    json_pack("{s:I,s:O}", "serial", (json_int_t)serial, "record", record));
        }
    }
    return 0;
}

static bool is_in_scope(const json_t *record, const char *scope)
{
    const char *its = json_member_text(json_object_get(record, "box"), "scope");
    return its && text_equal(its, scope);
}

int labels_discover(const struct settings *settings, const char *id, json_t *observations,
                    struct error *err)
{
    scoped_engine engine = engine_current(settings->backend);
    scoped_json *newest = json_object(), *options = plan_options(settings);
    scoped_json *address = json_names(&engine.address);
    scoped_free char *scope = plan_scope(settings);
    if (survey(&engine, WORDS(LABEL_SCOPE, scope), newest, err) < 0)
        return error_result(err);
    const char *which;
    json_t *entry;
    json_object_foreach (newest, which, entry) {
        json_t *record = json_object_get(entry, "record");
        if (!is_in_scope(record, scope) || (id && !text_equal(id, json_member_text(record, "id"))))
            continue;
        if (localise(record, options, address))
            json_array_append(observations, record);
        else if (id)
            return fail(err, EPERM,
                        "%s has a sandbox '%s' that was made with other --container-* settings; "
                        "give the same ones to use it from here",
                        settings->backend, id);
    }
    return 0;
}

int labels_lookup(const struct box_spec *spec, json_t **record, struct error *err)
{
    scoped_site site = { 0 };
    scoped_json *newest = json_object();
    if (spec->record->creator)
        return 0;
    if (site_open(&site, spec->record, spec->dir_fd, err) < 0 ||
        survey(&site.engine, WORDS(LABEL_KEY, site.plan.key), newest, err) < 0)
        return error_result(err);
    json_t *found = json_object_get(json_object_iter_value(json_object_iter(newest)), "record");
    if (!found && (site.made || site.adopted))
        return fail_as(err, REASON_BOX_GONE, ENOENT, "its container was removed from %s",
                       spec->record->backend);
    if (found && !localise(found, site.plan.options, site.plan.address))
        return fail(err, EPERM, "the record that %s has was given other --container-* settings",
                    spec->record->backend);
    *record = json_incref(found);
    return 0;
}

static int remove_listed(const struct engine *engine, bool notes, const struct strings *lines,
                         struct error *err)
{
    for (size_t i = 0; i < lines->count; i++) {
        uint64_t serial;
        scoped_json *record = labels_parse(lines->items[i], notes, &serial);
        scoped_free char *name = xstrndup(lines->items[i], strcspn(lines->items[i], " "));
        if (record && (notes ? engine_remove(engine, WORDS("volume", "rm", name), err)
                             : engine_remove_container(engine, name, err)) < 0)
            return error_result(err);
    }
    return 0;
}

static int write_note(const struct site *site, uint64_t serial, struct error *err)
{
    static const char format[] =
        "--format=--label=" LABEL_RECORD "={{index .Labels \"" LABEL_RECORD "\"}}";
    scoped_strings words = { 0 }, kept = { 0 };
    scoped_free char *name =
        xformat("cubby-%s-note-%ju-%s", site->record->id, (uintmax_t)serial, site->plan.key);
    words_add(&words, WORDS("volume", "create"));
    if (labels_add(site, true, &words, err) < 0)
        return error_result(err);
    strings_add(&words, name);
    /* Docker takes a name that exists for success, and keeps the labels that it had. */
    if ((engine_do(&site->engine, (const char *const *)words.items, err) < 0 &&
         err->code != EEXIST) ||
        engine_lines(&site->engine, WORDS("volume", "inspect", format, name), &kept, err) < 0)
        return fail_context(err, "cannot tell %s of the change", site->record->backend);
    if (!kept.count || !strings_contain(&words, kept.items[0]))
        return fail(err, EBUSY, "another machine changed the sandbox at the same time; try again");
    return 0;
}

int labels_complete(const struct site *site, struct error *err)
{
    if (site->record->creator || site->record->network.mode == NETWORK_NONE)
        return 0;
    return write_note(site, 1, err);
}

int labels_announce(const struct box_spec *spec, struct error *err)
{
    scoped_site site = { 0 };
    scoped_strings older = { 0 };
    uint64_t highest = 0;
    if (spec->record->creator)
        return 0;
    if (site_open(&site, spec->record, spec->dir_fd, err) < 0)
        return error_result(err);
    if (site_is_draft(&site, spec->store)) /* Its container is about to carry the record. */
        return 0;
    if (list(&site.engine, true, WORDS(LABEL_KEY, site.plan.key), &older, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < older.count; i++) {
        uint64_t serial = 0;
        scoped_json *record = labels_parse(older.items[i], true, &serial);
        highest = record ? MAX(highest, serial) : highest;
    }
    if (write_note(&site, highest + 1, err) < 0)
        return error_result(err);
    remove_listed(&site.engine, true, &older, &(struct error){ 0 }); /* They no longer count. */
    return 0;
}

int labels_remove_all(const struct site *site, struct error *err)
{
    for (int notes = 0; notes < 2; notes++) {
        scoped_strings lines = { 0 };
        if (list(&site->engine, notes, WORDS(LABEL_KEY, site->plan.key), &lines, err) < 0 ||
            remove_listed(&site->engine, notes, &lines, err) < 0)
            return error_result(err);
    }
    return 0;
}
