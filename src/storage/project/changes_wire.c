#include "storage/project/changes.h"

#include "link/protocol.h"

enum { CONFLICT = 1, HAS_CONTROLS = 2 };

static void begin(struct buffer *message, uint8_t type, const char *path, uint64_t code)
{
    message_begin(message, type);
    message_add_text(message, FIELD_PATH, path);
    message_add_number(message, FIELD_CODE, code);
}

int changes_send(struct wire *wire, const struct changes *changes, struct error *err)
{
    scoped_buffer all = { 0 }, message = { 0 };
    const char *folder;
    json_t *unused;
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *one = &changes->items[i];
        const struct version versions[] = { one->before, one->after, one->target, one->result };
        begin(&message, CHANGES_FILE, one->path,
              (one->conflict ? CONFLICT : 0) | (one->has_controls ? HAS_CONTROLS : 0));
        message_add_bytes(&message, FIELD_DATA, versions, sizeof versions);
        message_add_text(&message, FIELD_NOTE, one->caution);
        buffer_append(&all, message.data, message.length);
    }
    json_object_foreach (changes->folders, folder, unused) {
        begin(&message, CHANGES_FOLDER, folder, 0);
        buffer_append(&all, message.data, message.length);
    }
    for (size_t why = 0; why < OMISSION_COUNT; why++)
        for (size_t i = 0; i < changes->omitted[why].count; i++) {
            begin(&message, CHANGES_OMISSION, changes->omitted[why].items[i], why);
            buffer_append(&all, message.data, message.length);
        }
    for (size_t i = 0; i < changes->commit_count; i++) {
        begin(&message, CHANGES_COMMIT, changes->commits[i].repository, 0);
        message_add_text(&message, FIELD_NAME, changes->commits[i].ref);
        message_add_text(&message, FIELD_TARGET, changes->commits[i].object);
        buffer_append(&all, message.data, message.length);
    }
    message_begin(&message, CHANGES_END);
    buffer_append(&all, message.data, message.length);
    return wire_write(wire, all.data, all.length, err);
}

/* Whatever a helper says, no path leaves the project. */
static bool is_inside(const char *path)
{
    scoped_free char *copy = xstrdup(path);
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));)
        if (!path_is_name(name))
            return false;
    return true;
}

static bool is_sound(const struct version *version)
{
    return version->size <= REVIEW_FILE_MAX && memchr(version->digest, 0, sizeof version->digest) &&
           (!version->mode || (mode_is_file(version->mode) && strchr(version->digest, ':')));
}

static bool take_file(struct changes *changes, const char *path, const struct message *message)
{
    uint64_t code = message_number(message, FIELD_CODE);
    struct bytes data = message_bytes(message, FIELD_DATA);
    struct version versions[4] = { 0 };
    memcpy(versions, data.data, MIN(data.size, sizeof versions));
    for (size_t i = 0; i < COUNT_OF(versions); i++)
        if (!is_sound(&versions[i]))
            return false;
    changes_add(changes, &(struct change){ (char *)path, versions[0], versions[1], versions[2],
                                           versions[3], code & CONFLICT, code & HAS_CONTROLS,
                                           message_text(message, FIELD_NOTE) });
    return true;
}

int changes_take(struct changes *changes, const struct message *message, struct error *err)
{
    const char *path = message_text(message, FIELD_PATH), *ref = message_text(message, FIELD_NAME);
    const char *object = message_text(message, FIELD_TARGET);
    uint64_t code = message_number(message, FIELD_CODE);
    if (!changes->folders)
        changes->folders = json_object();
    if (path && message->type == CHANGES_FOLDER)
        json_object_set_new_nocheck(changes->folders, path, json_null());
    else if (path && message->type == CHANGES_OMISSION && code < OMISSION_COUNT)
        strings_add(&changes->omitted[code], path);
    else if (path && message->type == CHANGES_COMMIT && is_inside(path) && ref && object)
        changes_add_commit(changes, path, ref, object);
    else if (!path || !is_inside(path) || !take_file(changes, path, message))
        return fail(err, EPROTO, "the comparison gave a result that cannot be");
    return 0;
}

int changes_receive(struct wire *wire, struct changes *changes, struct error *err)
{
    for (struct message next; wire_receive(wire, &next, err) == 0;) {
        if (next.type == CHANGES_END)
            return 0;
        if (changes_take(changes, &next, err) < 0)
            break;
    }
    return error_result(err);
}
