/* Replies and audit records. */
#include "front/profiles/vm/vm.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/utf8.h"
#include "front/profiles/state.h"
#include "store/audit.h"

#define CURSOR_MEMO "vm-sandbox-cursor.json"
#define FOLLOWED_BYTES_MAX (2 * AUDIT_ROTATE_BYTES)

/* `time` is RFC 3339, of which whole seconds are kept. */
static json_t *begin_record(const char *time, const char *event)
{
    return json_pack("{s:o, s:s}", "time", json_format("%.19sZ", time), "event", event);
}

static void write_record(const json_t *record)
{
    struct error err;
    if (audit_write(vm_settings.audit_log, record, &err) < 0)
        say("%s", err.text);
}

/* Keepers' events */

/* NULL for an entry of cubby's log that is not one of the other server's events. */
static json_t *translate_event(const json_t *entry)
{
    const char *event = json_member_text(entry, "event"), *time = json_member_text(entry, "time");
    const char *id = json_member_text(entry, "sandbox"), *host = json_member_text(entry, "host");
    const char *outcome = json_member_text(entry, "outcome");
    if (!event || !time || !id || !vm_is_id(id))
        return NULL;
    if (text_equal(event, "expiry")) {
        json_t *record = begin_record(time, "auto_destroy");
        json_put(record, "sandbox_id", json_string(id));
        json_put(record, "reason", json_incref(json_object_get(entry, "reason")));
        json_put(record, "ok", json_true());
        return record;
    }
    if (!host || !outcome || (!text_equal(event, "connection") && !text_equal(event, "lookup")))
        return NULL;
    json_int_t port = json_integer_value(json_object_get(entry, "port"));
    json_t *record = begin_record(time, "web");
    json_put(record, "client", json_string(id));
    json_put(record, "method", json_string(port ? "CONNECT" : "LOOKUP"));
    json_put(record, "target", port ? json_format("%s:%d", host, (int)port) : json_string(host));
    json_put(record, "address", json_null());
    json_put(record, "ok", json_boolean(text_equal(outcome, "ok")));
    if (!text_equal(outcome, "ok"))
        json_put(record, "error", json_incref(json_object_get(entry, "rule")));
    return record;
}

/* Copies the events in whole lines from `offset` on, and returns the offset after them. */
static uint64_t copy_events(int fd, uint64_t offset)
{
    struct lines text = { 0 };
    lseek(fd, (off_t)offset, SEEK_SET);
    for (uint64_t end = offset + FOLLOWED_BYTES_MAX;
         offset + text.data.length < end && buffer_read(&text.data, fd, MIB) > 0;)
        for (struct bytes line; lines_next(&text, false, &line); offset += line.size) {
            scoped_json *entry = memmem(line.data, line.size, "\"sbx-", 5)
                                     ? json_loadb(line.data, line.size, 0, NULL)
                                     : NULL;
            scoped_json *record = translate_event(entry);
            if (record)
                write_record(record);
        }
    buffer_fini(&text.data);
    return offset;
}

/* Keepers log expiries and connections in cubby's own log, even while no server runs. Each call
 * carries on from where the last one stopped reading that: a file's inode, and an offset. */
static void follow_keepers(const struct call *call)
{
    struct error ignored;
    struct stat file;
    scoped_strings cursor = { 0 }, next = { 0 };
    const char *path = call->settings->audit_log;
    const struct store *store = context_store(call->caller->context, &ignored);
    scoped_named_lock lock =
        store && path ? named_lock(call->caller, "follow", path, &ignored) : -1;
    scoped_fd fd = lock < 0 ? -1 : open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || fstat(fd, &file) < 0 || !S_ISREG(file.st_mode) ||
        memo_load(store->fd, CURSOR_MEMO, &cursor, &ignored) < 0)
        return;
    uint64_t inode = cursor.count == 2 ? strtoull(cursor.items[0], NULL, 10) : 0;
    uint64_t offset = cursor.count == 2 ? strtoull(cursor.items[1], NULL, 10) : 0;
    if (inode != file.st_ino) {
        struct stat older;
        scoped_free char *rotated = xformat("%s.1", path);
        scoped_fd older_fd = open(rotated, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
        if (older_fd >= 0 && fstat(older_fd, &older) == 0 && older.st_ino == inode)
            copy_events(older_fd, offset);
    }
    offset = copy_events(fd, inode == file.st_ino && offset <= (uint64_t)file.st_size ? offset : 0);
    strings_adopt(&next, xformat("%ju", (uintmax_t)file.st_ino));
    strings_adopt(&next, xformat("%ju", (uintmax_t)offset));
    memo_save(store->fd, CURSOR_MEMO, &next, &ignored);
}

/* Calls */

/* In full, but for the guest's password and the values of --env. */
static json_t *masked(const struct call *call, const char *text)
{
    scoped_strings secrets = { 0 };
    scoped_json *holder = json_object();
    strings_add(&secrets, "VMSANDBOX_GUEST_PASSWORD");
    strings_extend(&secrets, &call->settings->env);
    audit_add_text(holder, "text", bytes_of(text), true, &secrets);
    return json_incref(json_object_get(holder, "text"));
}

static json_t *argument_for_record(const struct call *call, const struct param *param)
{
    json_t *value = json_object_get(call->args, param->name);
    if (!value)
        return json_null();
    if (param->type == PARAM_INTEGER)
        return json_integer((json_int_t)json_number_value(value));
    /* A short password may well be part of an id, which is no secret. */
    bool free_text = json_is_string(value) && !param->choices && !strstr(param->name, "_id");
    return free_text ? masked(call, json_string_value(value)) : json_incref(value);
}

static void record_call(const struct tool *tool, const struct call *call,
                        const struct error *failure)
{
    uint64_t tenths = (clock_now_ms() - call->began_ms + 50) / 100;
    scoped_json *record =
        begin_record(clock_text(clock_wall_ms()).text, tool->name + strlen("sandbox_"));
    for (const struct param *param = tool->params; param->name; param++)
        json_put(record, param->name, argument_for_record(call, param));
    json_put(record, "ok", json_boolean(!failure));
    json_put(record, "seconds", json_real((double)tenths / 10));
    if (failure)
        json_put(record, "error", masked(call, failure->text));
    else
        json_object_update(record, call->facts);
    write_record(record);
}

static void answer(const struct tool *tool, struct call *call, const struct error *failure,
                   struct tool_reply *reply)
{
    follow_keepers(call);
    if (call->args && tool->params->name)
        record_call(tool, call, failure);
    if (failure)
        reply_exception(reply, tool, failure);
    else
        reply_result(reply, call, JSON_INDENT(2));
}

const struct dialect vm_dialect = { answer, &vm_settings.bad };
