#include "sandbox/pause.h"

#include "sandbox/outcome.h"

static int ask_running_guest(const struct sandbox *sandbox, uint8_t type, struct wire *wire,
                             struct message *reply, struct error *err)
{
    scoped_buffer request = { 0 };
    message_begin(&request, KEEPER_DIAL);
    if (sandbox_ask_running_keeper(sandbox, &request, wire, reply, err) < 0)
        return error_result(err);
    message_begin(&request, type);
    return wire_send(wire, &request, err) < 0 ? error_result(err)
                                              : wire_expect(wire, MESSAGE_OK, reply, err);
}

static int order(struct sandbox *sandbox, uint8_t type, struct error *err)
{
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    /* A box that other machines use may run with no keeper here. */
    if (box_is_running(sandbox->dir_fd, &sandbox->record) && sandbox_start(sandbox, err) < 0)
        return error_result(err);
    return ask_running_guest(sandbox, type, &wire, &reply, err);
}

int sandbox_pause(struct sandbox *sandbox, struct error *err)
{
    return order(sandbox, GUEST_PAUSE, err);
}

int sandbox_resume(struct sandbox *sandbox, struct error *err)
{
    return order(sandbox, GUEST_RESUME, err);
}

int sandbox_hold(struct sandbox *sandbox, struct hold *hold, struct error *err)
{
    struct message reply;
    if (findings_room(sandbox, &hold->room_bytes, &hold->busy, err) < 0 ||
        ask_running_guest(sandbox, GUEST_HOLD, &hold->wire, &reply, err) < 0)
        return error_result(err);
    hold->busy |= message_number(&reply, FIELD_COUNT) > 0;
    return 0;
}
