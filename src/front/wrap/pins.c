#include "front/wrap/pins.h"

#include <stdio.h>

#include "base/file.h"
#include "front/wrap/client.h"
#include "front/wrap/paths.h"
#include "front/wrap/say.h"
#include "store/document.h"

#define PINS_VERSION 1
#define PINS_MAX (64 * MIB)

static char *pins_path(const struct wrap_policy *policy)
{
    scoped_free char *real = realpath(policy->file, NULL);
    return xformat("%s.tools.json", real ? real : policy->file);
}

json_t *pins_load(const struct wrap_policy *policy, struct error *err)
{
    scoped_free char *path = pins_path(policy);
    scoped_buffer text = { 0 };
    if (file_read(AT_FDCWD, path, PINS_MAX, &text) < 0) {
        if (errno == ENOENT)
            return json_object();
        error_set(err, errno, "cannot read %.600s: %m", path);
        return NULL;
    }
    scoped_json *file = json_loadb(buffer_text(&text), text.length, JSON_ALLOW_NUL, NULL);
    json_t *pins = json_object_get(file, "tools");
    if (document_check(file, PINS_VERSION, path, err) == 0 && json_is_object(pins))
        return json_incref(pins);
    if (json_integer_value(json_object_get(file, "version")) <= PINS_VERSION)
        error_set(err, EBADMSG,
                  "%.600s is damaged; remove it, and pin the tools again with --accept", path);
    return NULL;
}

/* In ASCII, so that invisible characters show. */
static void add_side(struct strings *lines, char sign, const char *place, const json_t *value)
{
    const size_t flags = JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_SORT_KEYS;
    scoped_free char *text = value ? json_dumps(value, flags) : NULL;
    if (text)
        strings_adopt(lines, xformat("%c %s: %s", sign, place, text));
}

static void add_difference(struct strings *lines, const char *place, json_t *old, json_t *new)
{
    if (json_equal(old, new))
        return;
    if (!json_is_object(old) || !json_is_object(new)) {
        add_side(lines, '-', place, old);
        add_side(lines, '+', place, new);
        return;
    }
    const char *key;
    json_t *value;
    scoped_json *both = json_copy(old);
    json_object_update(both, new);
    json_object_foreach (both, key, value) {
        scoped_free char *inner = xformat("%s.%s", place, key);
        add_difference(lines, inner, json_object_get(old, key), json_object_get(new, key));
    }
}

static const char *name_of(const json_t *tool)
{
    const char *name = json_member_text(tool, "name");
    return name ? name : "";
}

static json_t *by_name(const json_t *tools)
{
    size_t i;
    json_t *tool, *named = json_object();
    json_array_foreach (tools, i, tool)
        json_object_set(named, name_of(tool), tool);
    return named;
}

size_t pins_compare(json_t *pins, const json_t *tools, bool whole, struct strings *lines)
{
    size_t i, changed = 0;
    const char *name;
    json_t *tool;
    json_array_foreach (tools, i, tool) {
        json_t *pinned = json_object_get(pins, name_of(tool));
        changed += !json_equal(pinned, tool);
        add_difference(lines, name_of(tool), pinned, tool);
    }
    scoped_json *listed = whole ? by_name(tools) : NULL;
    json_object_foreach (pins, name, tool)
        if (whole && !json_object_get(listed, name)) {
            changed++;
            add_side(lines, '-', name, tool);
        }
    return changed;
}

static void show(const struct strings *lines)
{
    for (size_t i = 0; i < lines->count; i++)
        wrap_say("%s", lines->items[i]);
}

void pins_report_held(const struct wrap_server *server, const struct strings *lines)
{
    scoped_json *entry = wrap_server_event(server, "held");
    json_put(entry, "outcome", json_string("denied"));
    wrap_server_log(server, entry);
    wrap_say("the server's tools are not those that %s pins:", server->policy->file);
    show(lines);
    wrap_say("if that is as it should be, run the same command once with --accept");
}

static int fetch_tools(struct wrap_server *server, struct wrap_visit *visit, struct error *err)
{
    if (wrap_visit(server, NULL, visit, err) < 0)
        return error_result(err);
    if (visit->problem)
        return fail(err, EPROTO, "cannot compare its tools with the pinned ones: %s",
                    visit->problem);
    return 0;
}

int pins_verify(struct wrap_server *server, json_t *pins, struct error *err)
{
    scoped_wrap_visit visit = { 0 };
    scoped_strings lines = { 0 };
    if (fetch_tools(server, &visit, err) < 0)
        return error_result(err);
    if (!pins_compare(pins, visit.tools, true, &lines))
        return 0;
    pins_report_held(server, &lines);
    return fail(err, EPERM, "the server is held until its tools are accepted");
}

int pins_accept(struct wrap_server *server, struct error *err)
{
    scoped_wrap_visit visit = { 0 };
    scoped_strings lines = { 0 };
    scoped_json *old = pins_load(server->policy, err);
    if (!old || fetch_tools(server, &visit, err) < 0)
        return error_result(err);
    size_t changed = pins_compare(old, visit.tools, true, &lines);
    show(&lines);
    scoped_json *file =
        json_pack("{s:i, s:o}", "version", PINS_VERSION, "tools", by_name(visit.tools));
    scoped_free char *text = json_dumps(file, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_ENSURE_ASCII);
    scoped_free char *path = pins_path(server->policy), *folder = paths_parent(path);
    scoped_fd dir_fd = folder_open(AT_FDCWD, folder);
    if (dir_fd < 0 || file_replace(dir_fd, paths_name(path), text, strlen(text), true) < 0)
        return fail(err, errno, "cannot write %.600s: %m", path);
    scoped_json *entry = wrap_server_event(server, "accepted");
    json_put_number(entry, "changed", changed);
    wrap_server_log(server, entry);
    size_t count = json_array_size(visit.tools);
    wrap_say("pinned %zu tool%s in %s; %zu changed", count, count == 1 ? "" : "s", path, changed);
    return 0;
}
