#include "storage/project/review.h"

#include "storage/project/caution.h"
#include "storage/project/host.h"

#define INDEX_MS (2 * MINUTE_MS)

enum { CONFLICT = 1, HAS_CONTROLS = 2 };

static int send_path(struct wire *wire, uint8_t type, const char *path, uint64_t code,
                     const struct change *change, struct error *err)
{
    scoped_buffer message = { 0 };
    message_begin(&message, type);
    message_add_text(&message, FIELD_PATH, path);
    message_add_number(&message, FIELD_CODE, code);
    if (change) {
        const struct version both[] = { change->before, change->after };
        message_add_bytes(&message, FIELD_DATA, both, sizeof both);
        message_add_text(&message, FIELD_NOTE, change->caution);
    }
    return wire_send(wire, &message, err);
}

int changes_send(struct wire *wire, const struct changes *changes, struct error *err)
{
    const char *folder;
    json_t *unused;
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *one = &changes->items[i];
        uint64_t flags = (one->conflict ? CONFLICT : 0) | (one->has_controls ? HAS_CONTROLS : 0);
        if (send_path(wire, REVIEW_CHANGE, one->path, flags, one, err) < 0)
            return error_result(err);
    }
    json_object_foreach (changes->folders, folder, unused) {
        if (send_path(wire, REVIEW_FOLDER, folder, 0, NULL, err) < 0)
            return error_result(err);
    }
    for (size_t why = 0; why < OMISSION_COUNT; why++)
        for (size_t i = 0; i < changes->omitted[why].count; i++)
            if (send_path(wire, REVIEW_OMISSION, changes->omitted[why].items[i], why, NULL, err) <
                0)
                return error_result(err);
    return 0;
}

/* Whatever the scan says, an apply stays in the working tree. */
static bool is_in_working_tree(const char *path)
{
    scoped_free char *copy = xstrdup(path);
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));)
        if (!path_is_name(name) || caution_is_git(name))
            return false;
    return true;
}

static bool is_sound(const struct version *version)
{
    return version->size <= REVIEW_FILE_MAX && memchr(version->digest, 0, sizeof version->digest) &&
           (!version->mode || S_ISREG(version->mode) || S_ISLNK(version->mode));
}

int changes_take(struct changes *changes, const struct message *message, struct error *err)
{
    const char *path = message_text(message, FIELD_PATH),
               *caution = message_text(message, FIELD_NOTE);
    uint64_t code = message_number(message, FIELD_CODE);
    struct bytes data = message_bytes(message, FIELD_DATA);
    struct version both[2] = { 0 };
    memcpy(both, data.data, MIN(data.size, sizeof both));
    if (path && message->type == REVIEW_FOLDER)
        json_object_set_new_nocheck(changes->folders, path, json_null());
    else if (path && message->type == REVIEW_OMISSION && code < OMISSION_COUNT)
        strings_add(&changes->omitted[code], path);
    else if (path && is_in_working_tree(path) && is_sound(&both[0]) && is_sound(&both[1]))
        changes_add(changes,
                    &(struct change){ (char *)path, both[0], both[1], code & CONFLICT,
                                      code & HAS_CONTROLS,
                                      .caution = caution ? caution : caution_for_path(path) });
    else
        return fail(err, EPROTO, "the comparison gave a result that cannot be");
    return 0;
}

int scan_check_project(const struct record *record, struct error *err)
{
    if (record->project)
        return 0;
    return fail(err, EINVAL,
                "sandbox '%s' has no project to compare with; that needs one made with "
                "--project",
                record->id);
}

/* The index may be outside the project, where the scan cannot read. */
static int send_tracked(struct wire *wire, const char *project, const struct message *question,
                        struct error *err)
{
    const char *folder = message_text(question, FIELD_PATH);
    scoped_strings argv = { 0 };
    scoped_buffer list = { 0 }, reply = { 0 };
    scoped_free char *program = program_path("cubby-git", err);
    if (!program)
        return error_result(err);
    if (!folder || (*folder && !is_in_working_tree(folder)))
        return fail(err, EPROTO, "the comparison asked for a folder outside the project");
    words_add(&argv, WORDS(program, "tracked"));
    strings_adopt(&argv, xformat("%s/%s%s", project, folder, *folder ? "/" : ""));
    message_begin(&reply, MESSAGE_OK);
    if (program_run(
            &(struct program_call){ &argv, .timeout_ms = INDEX_MS, .cancel_fd = &wire->cancel_fd },
            &list, err) < 0)
        message_from_error(&reply, err);
    message_add_number(&reply, FIELD_SIZE, list.length);
    buffer_append(&reply, list.data, list.length);
    return wire_write(wire, reply.data, reply.length, err);
}

int scan_changes(const struct box_spec *spec, const struct scan_options *options,
                 struct changes *changes, struct error *err)
{
    scoped_helper reader = HELPER_NONE, scanner = HELPER_NONE;
    scoped_buffer request = { 0 };
    struct message news;
    if (scan_check_project(spec->record, err) < 0 ||
        (changes->project_fd = host_open_project(spec->record->project, err)) < 0 ||
        (!options->first_only && (changes->spool_fd = spool_open(spec->dir_fd, err)) < 0) ||
        layer_reader_start(&reader, spec, err) < 0)
        return error_result(err);
    changes->folders = json_object();
    message_begin(&request, MESSAGE_OK);
    message_add_list(&request, FIELD_PATH, &options->paths);
    message_add_number(&request, REVIEW_IGNORED, options->ignored);
    const struct helper_file files[] = { [SCAN_PROJECT] = { changes->project_fd, HELPER_READ },
                                         [SCAN_SPOOL] = { changes->spool_fd },
                                         [SCAN_READER] = { reader.wire.fd },
                                         [SCAN_SANDBOX] = { spec->dir_fd } };
    const struct helper_plan plan = {
        "scan", NULL, NULL, files, COUNT_OF(files), &request, &(int){ box_cancel_fd(spec) }
    };
    if (helper_start(&plan, &scanner, err) < 0)
        return error_result(err);
    scanner.wire.patience_ms = 2 * SCAN_MAX_MS;
    while (helper_receive(&scanner, &news, err) == 0) {
        if (news.type == MESSAGE_OK) {
            changes_sort(changes);
            return 0;
        }
        if ((news.type == REVIEW_TRACKED
                 ? send_tracked(&scanner.wire, spec->record->project, &news, err)
                 : changes_take(changes, &news, err)) < 0)
            break;
    }
    return error_result(err);
}

int review_has_unapplied(const struct box_spec *spec, struct error *err)
{
    scoped_changes changes = CHANGES_EMPTY;
    if (!spec->record->project)
        return 0;
    if (scan_changes(spec, &(struct scan_options){ .first_only = true }, &changes, err) < 0)
        return error_result(err);
    /* These cannot be applied, but may well be work. */
    return changes.count || changes.omitted[OMITTED_OVERSIZE].count ||
           changes.omitted[OMITTED_HIDDEN].count || changes.omitted[OMITTED_COMMITS].count;
}

int patch_write(const struct patch_request *request, struct strings *left_out, struct error *err)
{
    const struct changes *changes = request->changes;
    scoped_helper helper = HELPER_NONE;
    scoped_buffer message = { 0 };
    scoped_fd view_fd = -1;
    struct message reply;
    if (!changes->count)
        return 0;
    if (request->readable_in && idmap_privileged() &&
        (view_fd = idmap_open_tree(request->ids, request->readable_in, &(struct error){ 0 })) < 0 &&
        (view_fd = host_open_project(request->readable_in, err)) < 0)
        return error_result(err);
    message_begin(&message, MESSAGE_OK);
    message_add_number(&message, FIELD_MODE, request->style);
    message_add_number(&message, FIELD_MAX_BYTES, request->max_bytes);
    message_add_number(&message, FIELD_COUNT, changes->count);
    const struct helper_file files[] = { [PATCH_SPOOL] = { changes->spool_fd },
                                         [PATCH_OUT] = { request->out_fd },
                                         [PATCH_VIEW] = { view_fd } };
    const struct helper_plan plan = { "patch", "cubby-git",     request->ids,
                                      files,   COUNT_OF(files), &message };
    if (helper_start(&plan, &helper, err) < 0 ||
        changes_send(&helper.wire, &(struct changes){ changes->items, changes->count }, err) < 0 ||
        helper_receive(&helper, &reply, err) < 0)
        return error_result(err);
    struct bytes written = message_bytes(&reply, FIELD_DATA);
    for (size_t i = 0; i < changes->count; i++)
        if (i >= written.size || !written.data[i])
            strings_add(left_out, changes->items[i].path);
    return 0;
}
