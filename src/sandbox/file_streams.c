#include "sandbox/file_streams.h"

#include <poll.h>

#include "base/clock.h"
#include "base/fd.h"
#include "sandbox/files.h"
#include "sandbox/outcome.h"

#define PIECE_MAX (256 * KIB)
#define CHECK_AHEAD_MAX (16 * MIB)

int upload_start(struct upload *upload, struct sandbox *sandbox, const char *path,
                 const struct strings *attributes, struct error *err)
{
    scoped_buffer message = { 0 };
    *upload = (struct upload){ sandbox, WIRE_CLOSED };
    files_begin_request(sandbox, &message, GUEST_FILE_WRITE, NULL);
    message_add_number(&message, FIELD_COUNT, 1);
    if (sandbox_ask_guest(sandbox, NULL, &message, &upload->wire, err) < 0)
        return error_result(err);
    files_begin_request(sandbox, &message, FILE_ENTRY, path);
    if (attributes)
        message_add_list(&message, FIELD_ATTRIBUTE, attributes);
    return wire_send(&upload->wire, &message, err);
}

static int send_piece(struct upload *upload, const char *data, size_t size, struct error *err)
{
    scoped_buffer message = { 0 };
    message_begin(&message, FILE_DATA);
    message_add_bytes(&message, FIELD_DATA, data, size);
    return wire_send(&upload->wire, &message, err);
}

/* Asks for more than it needs while that is there, since asking takes time. */
static int make_room(struct upload *upload, uint64_t size, struct error *err)
{
    uint64_t ahead = size + MIN(upload->size, CHECK_AHEAD_MAX);
    if (upload->size + size <= upload->checked)
        return 0;
    if (findings_check_room(upload->sandbox, ahead, err) < 0 &&
        findings_check_room(upload->sandbox, ahead = size, err) < 0)
        return error_result(err);
    upload->checked = upload->size + ahead;
    return 0;
}

int upload_write(struct upload *upload, struct bytes data, struct error *err)
{
    if (make_room(upload, data.size, err) < 0)
        return error_result(err);
    upload->size += data.size;
    for (size_t at = 0; at < data.size; at += PIECE_MAX)
        if (send_piece(upload, data.data + at, MIN(data.size - at, PIECE_MAX), err) < 0)
            return error_result(err);
    return 0;
}

int upload_finish(struct upload *upload, struct error *err)
{
    struct message reply;
    return send_piece(upload, "", 0, err) < 0 ? error_result(err)
                                              : wire_expect(&upload->wire, MESSAGE_OK, &reply, err);
}

void upload_fini(struct upload *upload)
{
    wire_fini(&upload->wire);
}

int files_download(struct sandbox *sandbox, const char *path, piece_visitor *visit, void *user,
                   struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    files_begin_request(sandbox, &request, GUEST_FILE_STREAM, path);
    int result = sandbox_ask_guest(sandbox, NULL, &request, &wire, err);
    while (result == 0 && (result = wire_receive(&wire, &reply, err)) == 0 &&
           reply.type != MESSAGE_OK)
        result = visit(user, message_bytes(&reply, FIELD_DATA), err);
    return result;
}

static int show_entry(const struct message *message, entry_visitor *visit, void *user,
                      struct error *err)
{
    struct file_entry entry = {
        .path = message_text(message, FIELD_PATH),
        .owner = message_text(message, FIELD_OWNER),
        .group = message_text(message, FIELD_GROUP),
        .target = message_text(message, FIELD_TARGET),
        .mode = (mode_t)message_number(message, FIELD_MODE),
        .size = message_number(message, FIELD_SIZE),
        .modified_ms = MIN(message_number(message, FIELD_MODIFIED_MS), 2900000 * DAY_MS),
        .name = message_text(message, FIELD_NAME),
        .change = MIN(message_number(message, FIELD_CHANGE), FILE_MODE_CHANGED),
    };
    if (message->type != FILE_ENTRY)
        return fail(err, EPROTO, "the sandbox sent an invalid entry");
    message_list(message, FIELD_ATTRIBUTE, &entry.attributes);
    int result = visit(user, &entry, err);
    strings_fini(&entry.attributes);
    return result;
}

static int ask_for_entries(struct sandbox *sandbox, const struct buffer *request,
                           entry_visitor *visit, void *user, struct error *err)
{
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    int result = sandbox_ask_guest(sandbox, NULL, request, &wire, err);
    while (result == 0 && (result = wire_receive(&wire, &reply, err)) == 0 &&
           reply.type != MESSAGE_OK)
        result = show_entry(&reply, visit, user, err);
    return result;
}

int files_describe(struct sandbox *sandbox, const char *path, uint64_t depth, entry_visitor *visit,
                   void *user, struct error *err)
{
    scoped_buffer request = { 0 };
    files_begin_request(sandbox, &request, GUEST_FILE_DESCRIBE, path);
    message_add_number(&request, FIELD_DEPTH, depth);
    return ask_for_entries(sandbox, &request, visit, user, err);
}

int files_move(struct sandbox *sandbox, const char *from, const char *to, entry_visitor *visit,
               void *user, struct error *err)
{
    scoped_buffer request = { 0 };
    files_begin_request(sandbox, &request, GUEST_FILE_MOVE, from);
    message_add_text(&request, FIELD_TARGET, to);
    return ask_for_entries(sandbox, &request, visit, user, err);
}

int files_make_folder(struct sandbox *sandbox, const char *path, entry_visitor *visit, void *user,
                      struct error *err)
{
    scoped_buffer request = { 0 };
    files_begin_request(sandbox, &request, GUEST_FILE_MAKE_FOLDER, path);
    return ask_for_entries(sandbox, &request, visit, user, err);
}

int files_watch(struct sandbox *sandbox, const char *path, bool recursive, struct file_watch *watch,
                struct error *err)
{
    scoped_buffer request = { 0 };
    struct message reply;
    files_begin_request(sandbox, &request, GUEST_FILE_WATCH, path);
    message_add_number(&request, FIELD_RECURSIVE, recursive);
    if (sandbox_ask_guest(sandbox, NULL, &request, &watch->wire, err) < 0 ||
        wire_expect(&watch->wire, MESSAGE_OK, &reply, err) < 0)
        return error_result(err);
    watch->wire.cancel_fd = -1;
    return 0;
}

void file_watch_fini(struct file_watch *watch)
{
    wire_fini(&watch->wire);
}

int files_next_change(struct file_watch *watch, uint64_t wait_ms, int cancel_fd,
                      entry_visitor *visit, void *user, struct error *err)
{
    struct wire *wire = &watch->wire;
    struct message message;
    int ready = wire_has_message(wire) || fd_is_readable(wire->fd)
                    ? 1
                    : fd_await(wire->fd, POLLIN, clock_now_ms() + wait_ms, cancel_fd, err);
    if (ready <= 0)
        return ready;
    return wire_receive(wire, &message, err) < 0 || show_entry(&message, visit, user, err) < 0
               ? error_result(err)
               : 1;
}
