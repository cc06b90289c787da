/* `cubby audit`: shows the log, its rotated files included. */
#include "front/cli/command.h"

#include <stdio.h>

#include "base/units.h"
#include "store/audit.h"

#define LAST_DEFAULT 50
#define LAST_MAX 1000000

/* The newest `capacity` entries that match. */
struct selection {
    const char *sandbox;
    json_t **ring;
    size_t capacity, seen, unreadable;
};

static void selection_fini(struct selection *selection)
{
    for (size_t i = 0; i < MIN(selection->seen, selection->capacity); i++)
        json_decref(selection->ring[i]);
    free(selection->ring);
}

static int consider(struct selection *selection, const char *line, const char *path,
                    struct error *err)
{
    scoped_json *entry = json_loads(line, 0, NULL);
    json_int_t version = json_integer_value(json_object_get(entry, "v"));
    const char *sandbox = json_member_text(entry, "sandbox");
    if (version > AUDIT_VERSION)
        return fail(err, ENOTSUP,
                    "%.600s has entries of version %lld, and this cubby reads %d; upgrade it", path,
                    (long long)version, AUDIT_VERSION);
    if (version < 1) {
        selection->unreadable++;
    } else if (!selection->sandbox || (sandbox && text_equal(sandbox, selection->sandbox))) {
        json_t **slot = &selection->ring[selection->seen++ % selection->capacity];
        json_decref(*slot);
        *slot = take(entry);
    }
    return 0;
}

static int read_log(struct selection *selection, const char *path, struct error *err)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT ? 0 : fail(err, errno, "cannot read %.600s: %m", path);
    scoped_free char *line = NULL;
    size_t capacity = 0;
    int result = 0;
    while (result == 0 && getline(&line, &capacity, file) > 0)
        result = consider(selection, line, path, err);
    fclose(file);
    return result;
}

static void add_row(struct strings *cells, json_t *entry)
{
    static const char *const shown[] = { "v", "event", "time", "tool", "sandbox", "outcome", NULL };
    const char *columns[] = { "time", json_object_get(entry, "tool") ? "tool" : "event", "sandbox",
                              "outcome" };
    for (size_t i = 0; i < COUNT_OF(columns); i++) {
        const char *text = json_member_text(entry, columns[i]);
        strings_add(cells, text ? text : "-");
    }
    scoped_strings details = { 0 };
    const char *key;
    json_t *value;
    json_object_foreach (entry, key, value) {
        if (text_index(shown, key) >= 0)
            continue;
        scoped_free char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT);
        bool hash = strstr(key, "_sha256") && json_is_string(value);
        strings_adopt(&details, xformat("%s=%.*s", key, hash ? 12 : 200, text + hash));
    }
    strings_adopt(cells, strings_join(&details, " "));
}

static void print_selection(const struct selection *selection, bool as_json)
{
    scoped_strings cells = { 0 };
    strings_split(&cells, "TIME WHAT SANDBOX OUTCOME DETAILS", " ");
    size_t columns = cells.count;
    for (size_t i = selection->seen - MIN(selection->seen, selection->capacity);
         i < selection->seen; i++) {
        json_t *entry = selection->ring[i % selection->capacity];
        if (!as_json)
            add_row(&cells, entry);
        else if (json_dumpf(entry, stdout, JSON_COMPACT | JSON_ENSURE_ASCII) == 0)
            putchar('\n');
    }
    if (!as_json)
        print_table(&cells, columns);
}

static int show_log(struct invocation *invocation, struct error *err)
{
    const char *path = invocation->settings.audit_log,
               *last = invocation_option(invocation, "last");
    uint64_t count = LAST_DEFAULT;
    if (!path)
        return fail(err, ENOENT, "the audit log is off (%s)",
                    settings_source(&invocation->settings, "audit-log"));
    if (last && (!units_parse_decimal(last, 1, &count) || count < 1 || count > LAST_MAX))
        return fail(err, EINVAL, "--last: '%.80s' is not a number from 1 to %d", last, LAST_MAX);
    if (audit_recover(&invocation->settings, err) < 0)
        print_notice("some calls are missing: %s", err->text);
    scoped(selection_fini) struct selection selection = {
        .sandbox = invocation_option(invocation, "sandbox"),
        .ring = xalloc(count * sizeof(json_t *)),
        .capacity = count,
    };
    for (int age = AUDIT_OLD_FILES; age >= 0; age--) {
        scoped_free char *file = age ? xformat("%s.%d", path, age) : xstrdup(path);
        if (read_log(&selection, file, err) < 0)
            return error_result(err);
    }
    print_selection(&selection, invocation_option(invocation, "json"));
    if (selection.unreadable)
        print_notice("%zu line%s of the log could not be read", selection.unreadable,
                     selection.unreadable == 1 ? "" : "s");
    return 0;
}

const struct command commands_audit[] = {
    { "audit", "[OPTIONS]", "Show the audit log, oldest first.",
      (const struct option_row[]){ { "last", "N", "How many entries to show, if not 50." },
                                   { "sandbox", "ID", "Only this sandbox's." },
                                   { "json", NULL, "Print each entry as a line of JSON." },
                                   { 0 } },
      .unlogged = true, .run = show_log },
    { 0 },
};
