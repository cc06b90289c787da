#include "sandbox/files.h"

#include <limits.h>

#include "base/units.h"
#include "sandbox/environment.h"
#include "sandbox/jobs.h"
#include "sandbox/outcome.h"

/* Deep folders make paths longer than any that a call could name. */
#define LISTED_PATH_MAX (2 * PATH_MAX)

void files_begin_request(const struct sandbox *sandbox, struct buffer *request, uint8_t type,
                         const char *path)
{
    scoped_free char *expanded = jobs_expand_home(sandbox, path);
    scoped_free char *user =
        sandbox->acts_as ? environment_account(&sandbox->record, sandbox->acts_as) : NULL;
    message_begin(request, type);
    message_add_text(request, FIELD_PATH, expanded);
    message_add_text(request, FIELD_USER, user);
}

int files_write(struct sandbox *sandbox, const struct file_to_write *files, size_t count,
                struct error *err)
{
    scoped_buffer message = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += files[i].content.size;
    files_begin_request(sandbox, &message, GUEST_FILE_WRITE, NULL);
    message_add_number(&message, FIELD_COUNT, count);
    if (findings_check_room(sandbox, total, err) < 0 ||
        sandbox_ask_guest(sandbox, NULL, &message, &wire, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < count; i++) {
        files_begin_request(sandbox, &message, FILE_ENTRY, files[i].path);
        message_add_number(&message, FIELD_SIZE, files[i].content.size);
        if (files[i].executable >= 0)
            message_add_number(&message, FIELD_EXECUTABLE, (uint64_t)files[i].executable);
        if (wire_send(&wire, &message, err) < 0 ||
            wire_write(&wire, files[i].content.data, files[i].content.size, err) < 0)
            return error_result(err);
    }
    return wire_expect(&wire, MESSAGE_OK, &reply, err);
}

void file_part_fini(struct file_part *part)
{
    buffer_fini(&part->data);
}

int files_read(struct sandbox *sandbox, const char *path, uint64_t offset, size_t max_bytes,
               struct file_part *part, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    files_begin_request(sandbox, &request, GUEST_FILE_READ, path);
    message_add_number(&request, FIELD_OFFSET, offset);
    message_add_number(&request, FIELD_MAX_BYTES, MIN(max_bytes, FILE_READ_MAX));
    if (sandbox_ask_guest(sandbox, NULL, &request, &wire, err) < 0 ||
        wire_expect(&wire, MESSAGE_OK, &reply, err) < 0)
        return error_result(err);
    struct bytes data = message_bytes(&reply, FIELD_DATA);
    buffer_consume(&part->data, part->data.length);
    buffer_append(&part->data, data.data, MIN(data.size, max_bytes));
    part->size = message_number(&reply, FIELD_SIZE);
    part->truncated = message_number(&reply, FIELD_TRUNCATED);
    return 0;
}

int files_find_line(struct sandbox *sandbox, const char *path, uint64_t line, uint64_t *offset,
                    struct error *err)
{
    scoped(file_part_fini) struct file_part part = { .truncated = true };
    uint64_t passed = 0;
    *offset = 0;
    for (uint64_t at = 0; passed + 1 < line && part.truncated && at < FILE_LINES_BYTES_MAX;
         at += MAX(part.data.length, 1)) {
        if (files_read(sandbox, path, at, at ? FILE_READ_MAX : 256 * KIB, &part, err) < 0)
            return error_result(err);
        for (size_t i = 0; i < part.data.length && passed + 1 < line; i++)
            if (part.data.data[i] == '\n' && ++passed)
                *offset = at + i + 1;
    }
    if (passed + 1 < line && part.truncated)
        return fail(err, EFBIG,
                    "that line is not in the file's first %s; give an offset, or use sed",
                    units_size(FILE_LINES_BYTES_MAX).text);
    if (passed + 1 < line || (line > 1 && *offset == part.size))
        return fail(err, EINVAL, "'%.300s' has only %ju lines", path,
                    (uintmax_t)(passed + (*offset < part.size)));
    return 0;
}

int64_t files_edit(struct sandbox *sandbox, const struct file_edit *edit, bool *held_open,
                   struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    files_begin_request(sandbox, &request, GUEST_FILE_EDIT, edit->path);
    message_add_number(&request, FIELD_OLD_SIZE, edit->old_text.size);
    message_add_number(&request, FIELD_SIZE, edit->new_text.size);
    message_add_number(&request, FIELD_REPLACE_ALL, edit->replace_all);
    if ((edit->new_text.size > edit->old_text.size &&
         findings_check_room(sandbox, edit->new_text.size - edit->old_text.size, err) < 0) ||
        sandbox_ask_guest(sandbox, NULL, &request, &wire, err) < 0 ||
        wire_write(&wire, edit->old_text.data, edit->old_text.size, err) < 0 ||
        wire_write(&wire, edit->new_text.data, edit->new_text.size, err) < 0 ||
        wire_expect(&wire, MESSAGE_OK, &reply, err) < 0)
        return error_result(err);
    *held_open = message_number(&reply, FIELD_HELD_OPEN);
    return (int64_t)MIN(message_number(&reply, FIELD_COUNT), INT64_MAX);
}

void file_listing_fini(struct file_listing *listing)
{
    while (listing->count)
        free(listing->items[--listing->count].path);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct listed_file *)a)->path, ((const struct listed_file *)b)->path);
}

int files_list(struct sandbox *sandbox, const char *path, unsigned depth,
               struct file_listing *listing, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    files_begin_request(sandbox, &request, GUEST_FILE_LIST, path);
    message_add_number(&request, FIELD_DEPTH, depth);
    message_add_number(&request, FIELD_SHALLOW, listing->shallow);
    if (sandbox_ask_guest(sandbox, NULL, &request, &wire, err) < 0)
        return error_result(err);
    for (;;) {
        if (wire_receive(&wire, &reply, err) < 0)
            return error_result(err);
        if (reply.type == MESSAGE_OK)
            break;
        const char *listed = message_text(&reply, FIELD_PATH);
        if (reply.type != FILE_ENTRY || !listed || listing->count == FILE_LIST_MAX)
            return fail(err, EPROTO, "the sandbox sent an invalid listing");
        listing->items[listing->count++] =
            (struct listed_file){ xstrndup(listed, LISTED_PATH_MAX),
                                  (mode_t)message_number(&reply, FIELD_MODE),
                                  message_number(&reply, FIELD_SIZE) };
    }
    listing->truncated = message_number(&reply, FIELD_TRUNCATED);
    listing->shallow = message_number(&reply, FIELD_SHALLOW);
    qsort(listing->items, listing->count, sizeof *listing->items, compare_paths);
    return 0;
}

int files_delete(struct sandbox *sandbox, const struct strings *paths, bool recursive,
                 struct strings *deleted, struct strings *missing, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    files_begin_request(sandbox, &request, GUEST_FILE_DELETE, NULL);
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        if (*path == '~' && !path[1 + strspn(path + 1, "/")])
            return fail(err, EPERM,
                        "'~' is the home folder; delete what is inside, or write ./~ for a file of "
                        "that name");
        scoped_free char *expanded = jobs_expand_home(sandbox, path);
        message_add_text(&request, FIELD_PATH, expanded);
    }
    message_add_number(&request, FIELD_RECURSIVE, recursive);
    if (sandbox_ask_guest(sandbox, NULL, &request, &wire, err) < 0 ||
        wire_expect(&wire, MESSAGE_OK, &reply, err) < 0)
        return error_result(err);
    message_list(&reply, FIELD_PATH, deleted);
    message_list(&reply, FIELD_MISSING, missing);
    return 0;
}
