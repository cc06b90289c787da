/* One connection to a sandbox's display. Every wait has a deadline and can be cancelled. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "sandbox/desktop/rfb.h"
#include "sandbox/sandbox.h"

struct viewer {
    struct wire wire;
    struct wire presence; /* With a hypervisor: to the keeper, which then counts this as use. */
    struct rfb rfb;
    bool hypervisor; /* Its keys go to an emulated US keyboard, not to an X server. */
    char *note;      /* What the guest says is wrong with the display, or NULL. */
    unsigned x, y;
    uint8_t buttons; /* Held now. */
};

#define VIEWER_CLOSED ((struct viewer){ .wire = WIRE_CLOSED, .presence = WIRE_CLOSED })
/* Lets go of any button. */
void viewer_fini(struct viewer *viewer);
#define scoped_viewer scoped(viewer_fini) struct viewer

/* Both leave the size in `viewer->rfb`. The second takes the screen's descriptor. */
int viewer_open(struct viewer *viewer, struct sandbox *sandbox, struct error *err);
int viewer_open_screen(struct viewer *viewer, const struct box_screen *screen, int cancel_fd,
                       struct error *err);

/* Sends what has been added to `viewer->rfb`, and waits until the display has acted on it. */
int viewer_sync(struct viewer *viewer, struct error *err);
/* Sends it, and lets some time pass. */
int viewer_pause(struct viewer *viewer, uint64_t ms, struct error *err);
void viewer_point(struct viewer *viewer, unsigned x, unsigned y, uint8_t buttons);

/* Fetches the whole frame. */
int viewer_capture(struct viewer *viewer, struct error *err);
/* After that: asks for the next change, and then waits for it: 1 if it came before `until_ms`. */
int viewer_watch(struct viewer *viewer, struct error *err);
int viewer_await_change(struct viewer *viewer, uint64_t until_ms, struct error *err);

/* VNC's password check, which a hypervisor's display asks for. */

#define PASSWORD_CHALLENGE 16

/* Both arrays have PASSWORD_CHALLENGE bytes. The protocol uses only eight of the password's. */
int password_respond(const char *password, const uint8_t *challenge, uint8_t *response,
                     struct error *err);

/* Calls take turns at a sandbox's mouse and keyboard, whichever process they are in, so that no
 * text gets mixed with another. The lock file's time also tells when the last input ended. */

/* Waits, and returns a descriptor for turn_end(). */
int turn_take(const struct sandbox *sandbox, struct error *err);
/* Copes with a negative one. */
void turn_end(int *fd);

/* UINT64_MAX if there has been no input. */
uint64_t turn_ended_ms_ago(const struct sandbox *sandbox);
