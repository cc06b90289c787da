#include "sandbox/desktop/desktop.h"

#include <errno.h>

#include "base/clock.h"
#include "sandbox/desktop/picture.h"
#include "sandbox/desktop/turn.h"
#include "sandbox/desktop/viewer.h"

#define STILL_MS 35         /* Two frames without a change show that nothing is moving. */
#define AFTER_CHANGE_MS 150 /* Once something has moved, more is likely to. */
#define AFTER_INPUT_MS 300  /* For a program to begin its response. */
#define SETTLE_MAX_MS (2 * SECOND_MS)
#define ATTEMPTS_MAX 3

void desktop_picture_fini(struct desktop_picture *picture)
{
    buffer_fini(&picture->png);
    free(take(picture->note));
}

/* Most screens are still, so the first frame is encoded during the wait that shows it. */
static int encode_when_settled(struct viewer *viewer, uint64_t quiet_ms, struct buffer *png,
                               struct error *err)
{
    uint64_t began_ms = clock_now_ms(), deadline_ms = began_ms + SETTLE_MAX_MS;
    uint64_t until_ms = began_ms + quiet_ms, painted = viewer->rfb.painted;
    if (viewer_watch(viewer, err) < 0 || picture_encode(&viewer->rfb, png, err) < 0)
        return error_result(err);
    int changed;
    while ((changed = viewer_await_change(viewer, until_ms, err)) > 0 &&
           clock_now_ms() < deadline_ms) {
        if (viewer_watch(viewer, err) < 0)
            return error_result(err);
        until_ms = MIN(MAX(until_ms, clock_now_ms() + AFTER_CHANGE_MS), deadline_ms);
    }
    if (changed < 0)
        return changed;
    return viewer->rfb.painted == painted ? 0 : picture_encode(&viewer->rfb, png, err);
}

static int take_picture(struct viewer *viewer, const struct sandbox *sandbox, bool settle,
                        struct desktop_picture *out, struct error *err)
{
    if (viewer_capture(viewer, err) < 0)
        return error_result(err);
    out->width = viewer->rfb.width;
    out->height = viewer->rfb.height;
    if (!settle)
        return picture_encode(&viewer->rfb, &out->png, err);
    uint64_t since_input_ms = turn_ended_ms_ago(sandbox);
    uint64_t quiet_ms = AFTER_INPUT_MS - MIN(since_input_ms, AFTER_INPUT_MS - STILL_MS);
    return encode_when_settled(viewer, quiet_ms, &out->png, err);
}

int desktop_screenshot(struct sandbox *sandbox, bool settle, struct desktop_picture *out,
                       struct error *err)
{
    if (sandbox->caller->context->settings->desktop.gui == GUI_OFF)
        return fail(err, EPERM,
                    "screenshots are off; start cubby with --gui view or --gui control");
    for (int attempts = 1;; attempts++) {
        scoped_viewer viewer = VIEWER_CLOSED;
        if (viewer_open(&viewer, sandbox, err) < 0)
            return error_result(err);
        int result = take_picture(&viewer, sandbox, settle, out, err);
        if (result == 0)
            out->note = take(viewer.note);
        if (result != -EBUSY || attempts == ATTEMPTS_MAX)
            return result;
    }
}
