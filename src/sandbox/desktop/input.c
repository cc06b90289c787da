/* The mouse and the keyboard. A typed key's press and release travel in one write. What else is
 * down when a call fails is let go of. */
#include "sandbox/desktop/desktop.h"

#include <errno.h>
#include <inttypes.h>

#include "sandbox/desktop/keys.h"
#include "sandbox/desktop/viewer.h"

#define HOVER_MS 15 /* Programs expect the pointer to arrive before it is pressed. */
#define APART_MS 3  /* Chromium takes two presses in one millisecond for one. */
#define GRIP_MS 60
#define DRAG_STEPS 12
#define DRAG_STRIDE 4
#define EMULATED_KEY_MS 8 /* An emulated keyboard drops what its small buffer cannot hold. */
#define BATCH_MAX 500     /* Keys in one write. */
#define FIRST_WHEEL_BUTTON 3

const char *const desktop_buttons[] = { "left", "middle", "right", NULL };
const char *const desktop_directions[] = { "up", "down", "left", "right", NULL };

struct controls {
    struct sandbox *sandbox;
    struct viewer viewer;
    int turn_fd;
    struct keys held;
};

static void controls_fini(struct controls *controls)
{
    for (size_t i = controls->held.count; i--;)
        viewer_key(&controls->viewer, controls->held.keysyms[i], false);
    if (controls->held.count)
        viewer_sync(&controls->viewer, &(struct error){ 0 });
    keys_fini(&controls->held);
    viewer_fini(&controls->viewer);
    turn_end(&controls->turn_fd);
}
#define scoped_controls scoped(controls_fini) struct controls

static int controls_take(struct controls *controls, struct sandbox *sandbox, struct error *err)
{
    *controls = (struct controls){ sandbox, VIEWER_CLOSED, -1 };
    if (sandbox->caller->context->settings->desktop.gui != GUI_CONTROL)
        return fail(err, EPERM, "the mouse and keyboard are off; start cubby with --gui control");
    if ((controls->turn_fd = turn_take(sandbox, err)) < 0)
        return error_result(err);
    return viewer_open(&controls->viewer, sandbox, err);
}

/* Does nothing for a hypervisor's screen, of which the guest knows nothing. */
static int ask_guest(const struct controls *controls, const struct buffer *request,
                     struct error *err)
{
    struct message reply;
    scoped_wire wire = WIRE_CLOSED;
    if (controls->viewer.hypervisor)
        return 0;
    if (sandbox_ask_guest(controls->sandbox, NULL, request, &wire, err) < 0)
        return error_result(err);
    return wire_expect(&wire, MESSAGE_OK, &reply, err);
}

static int check_point(const struct viewer *viewer, struct desktop_point at, struct error *err)
{
    unsigned width = viewer->width, height = viewer->height;
    if (at.x >= 0 && at.y >= 0 && at.x < width && at.y < height)
        return 0;
    return fail(err, EINVAL,
                "(%" PRId64 ", %" PRId64 ") is off the %ux%u screen; x goes from 0 to %u, and y "
                "from 0 to %u",
                at.x, at.y, width, height, width - 1, height - 1);
}

static int move(struct viewer *viewer, struct desktop_point to, uint8_t buttons, uint64_t rest_ms,
                struct error *err)
{
    viewer_point(viewer, (unsigned)to.x, (unsigned)to.y, buttons);
    return viewer_sync(viewer, err) < 0 ? error_result(err) : viewer_pause(viewer, rest_ms, err);
}

/* Until the controls are given back. `chord` may be NULL. */
static int hold(struct controls *controls, const char *chord, struct error *err)
{
    scoped_keys keys = { 0 };
    if (chord && keys_from_chord(&keys, chord, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < keys.count; i++)
        viewer_key(&controls->viewer, keys.keysyms[i], true);
    controls->held = keys;
    keys = (struct keys){ 0 };
    return 0;
}

/* The wheel is four more buttons. */
static int tap(struct sandbox *sandbox, struct desktop_point at, unsigned button, unsigned times,
               const char *held, struct error *err)
{
    scoped_controls controls;
    struct viewer *viewer = &controls.viewer;
    if (controls_take(&controls, sandbox, err) < 0 || check_point(viewer, at, err) < 0 ||
        hold(&controls, held, err) < 0 || move(viewer, at, 0, HOVER_MS, err) < 0)
        return error_result(err);
    while (times--) {
        viewer_point(viewer, viewer->x, viewer->y, (uint8_t)(1U << button));
        viewer_point(viewer, viewer->x, viewer->y, 0);
        if (viewer_sync(viewer, err) < 0 || viewer_pause(viewer, times ? APART_MS : 0, err) < 0)
            return error_result(err);
    }
    return 0;
}

int desktop_click(struct sandbox *sandbox, struct desktop_point at, enum desktop_button button,
                  bool twice, const char *held, struct error *err)
{
    return tap(sandbox, at, button, twice ? 2 : 1, held, err);
}

int desktop_scroll(struct sandbox *sandbox, struct desktop_point at,
                   enum desktop_direction direction, unsigned amount, struct error *err)
{
    if (amount < 1 || amount > DESKTOP_SCROLL_MAX)
        return fail(err, EINVAL, "the amount must be from 1 to %d", DESKTOP_SCROLL_MAX);
    return tap(sandbox, at, FIRST_WHEEL_BUTTON + direction, amount, NULL, err);
}

int desktop_drag(struct sandbox *sandbox, struct desktop_point from, struct desktop_point to,
                 enum desktop_button button, const char *keys, struct error *err)
{
    scoped_controls controls;
    struct viewer *viewer = &controls.viewer;
    uint8_t held = (uint8_t)(1U << button);
    if (controls_take(&controls, sandbox, err) < 0 || check_point(viewer, from, err) < 0 ||
        check_point(viewer, to, err) < 0 || hold(&controls, keys, err) < 0 ||
        move(viewer, from, 0, HOVER_MS, err) < 0 || move(viewer, from, held, GRIP_MS, err) < 0)
        return error_result(err);
    /* Programs begin a drag only after some movement, and find its target only after more.
     * Each takes them time, so the pointer rests on the way until they have caught up. */
    scoped_buffer calm = { 0 };
    message_begin(&calm, DESKTOP_AWAIT_CALM);
    for (int step = 1; step <= DRAG_STEPS; step++) {
        const struct desktop_point at = { from.x + (to.x - from.x) * step / DRAG_STEPS,
                                          from.y + (to.y - from.y) * step / DRAG_STEPS };
        if (move(viewer, at, held, step < DRAG_STEPS ? HOVER_MS : GRIP_MS, err) < 0 ||
            (step % DRAG_STRIDE == 0 && ask_guest(&controls, &calm, err) < 0))
            return error_result(err);
    }
    return move(viewer, to, 0, 0, err);
}

static int check_keyboard(const struct viewer *viewer, const struct keys *keys, struct error *err)
{
    for (size_t i = 0; viewer->hypervisor && i < keys->count; i++)
        if (key_is_foreign(keys->keysyms[i]))
            return fail(err, EINVAL,
                        "this backend's screen has a US keyboard, which lacks U+%04X; type ASCII, "
                        "or write the text to a file",
                        keys->keysyms[i] & 0xffffff);
    return 0;
}

/* Has the guest put the foreign keys of as many as will fit on its spare keys. Returns how many
 * that covers. The guest is asked at the `start` in any case, as it then waits for the focus. */
static int prepare_keys(struct controls *controls, const uint32_t *keysyms, size_t count,
                        bool start, struct error *err)
{
    char foreign[DESKTOP_SPARE_KEYS][4];
    size_t used = 0, covered = 0;
    for (; covered < MIN(count, BATCH_MAX); covered++) {
        char keysym[4];
        size_t at = 0;
        wire_put_u32(keysym, keysyms[covered]);
        while (at < used && memcmp(foreign[at], keysym, sizeof keysym) != 0)
            at++;
        if (at < used || !key_is_foreign(keysyms[covered]))
            continue;
        if (used == DESKTOP_SPARE_KEYS)
            break;
        memcpy(foreign[used++], keysym, sizeof keysym);
    }
    scoped_buffer request = { 0 };
    message_begin(&request, DESKTOP_MAP_KEYS);
    message_add_bytes(&request, FIELD_KEYSYMS, foreign, used * sizeof *foreign);
    if ((used || start) && ask_guest(controls, &request, err) < 0)
        return error_result(err);
    return (int)covered;
}

/* Presses the keys in order, and releases them in reverse. */
static int strike(struct viewer *viewer, const uint32_t *keysyms, size_t count, struct error *err)
{
    bool shift = key_needs_shift(keysyms[count - 1]);
    for (size_t i = 0; i < count; i++)
        shift &= keysyms[i] != KEY_SHIFT;
    if (shift)
        viewer_key(viewer, KEY_SHIFT, true);
    for (size_t i = 0; i < count; i++)
        viewer_key(viewer, keysyms[i], true);
    while (count--)
        viewer_key(viewer, keysyms[count], false);
    if (shift)
        viewer_key(viewer, KEY_SHIFT, false);
    return viewer->hypervisor ? viewer_pause(viewer, EMULATED_KEY_MS, err) : 0;
}

static int type_keys(struct controls *controls, const struct keys *keys, size_t *done,
                     struct error *err)
{
    while (*done < keys->count) {
        int batch = prepare_keys(controls, keys->keysyms + *done, keys->count - *done, !*done, err);
        for (int i = 0; i < batch; i++)
            if (strike(&controls->viewer, &keys->keysyms[(*done)++], 1, err) < 0)
                return error_result(err);
        if (batch < 0 || viewer_sync(&controls->viewer, err) < 0)
            return error_result(err);
    }
    return 0;
}

int desktop_type(struct sandbox *sandbox, const char *text, size_t *typed, struct error *err)
{
    size_t done = 0;
    scoped_keys keys = { 0 };
    if (keys_from_text(&keys, text, err) < 0)
        return error_result(err);
    scoped_controls controls;
    if (controls_take(&controls, sandbox, err) < 0 ||
        check_keyboard(&controls.viewer, &keys, err) < 0)
        return error_result(err);
    if (type_keys(&controls, &keys, &done, err) < 0)
        return fail_context(err, "stopped after %zu of %zu characters", done, keys.count);
    if (typed)
        *typed = done;
    return 0;
}

int desktop_key(struct sandbox *sandbox, const char *chord, struct error *err)
{
    scoped_keys keys = { 0 };
    if (keys_from_chord(&keys, chord, err) < 0)
        return error_result(err);
    scoped_controls controls;
    struct viewer *viewer = &controls.viewer;
    if (controls_take(&controls, sandbox, err) < 0 || check_keyboard(viewer, &keys, err) < 0 ||
        prepare_keys(&controls, keys.keysyms, keys.count, true, err) < 0 ||
        strike(viewer, keys.keysyms, keys.count, err) < 0)
        return error_result(err);
    return viewer_sync(viewer, err);
}
