/* One connection to a sandbox's display. Keys and the pointer are written from here, and all that
 * the display sends is read by a helper, cubby-screen. Every wait has a deadline and can be
 * cancelled. */
#pragma once

#include "confine/helper.h"
#include "sandbox/sandbox.h"

#define DISPLAY_PATIENCE_MS (30 * SECOND_MS)

/* Orders to the helper. It answers its start and each order with the screen's size, and FIELD_SIZE
 * bytes of PNG. A capture first waits until the screen has been still for FIELD_WAIT_MS. */
enum { SCREEN_SYNC = 220, SCREEN_CAPTURE };

struct viewer {
    struct helper reader;
    struct wire wire;
    struct wire presence; /* With a hypervisor: to the keeper, which then counts this as use. */
    struct buffer events; /* Not yet sent. */
    unsigned width, height;
    bool hypervisor; /* Its keys go to an emulated US keyboard, not to an X server. */
    char *note;      /* What the guest says is wrong with the display, or NULL. */
    unsigned x, y;
    uint8_t buttons; /* Held now. */
};

#define VIEWER_CLOSED ((struct viewer){ HELPER_NONE, WIRE_CLOSED, WIRE_CLOSED })
/* Lets go of any button. */
void viewer_fini(struct viewer *viewer);
#define scoped_viewer scoped(viewer_fini) struct viewer

/* Both set the size. The second takes the screen's descriptor. */
int viewer_open(struct viewer *viewer, struct sandbox *sandbox, struct error *err);
int viewer_open_screen(struct viewer *viewer, const struct box_screen *screen, int cancel_fd,
                       struct error *err);

void viewer_key(struct viewer *viewer, uint32_t keysym, bool down);
void viewer_point(struct viewer *viewer, unsigned x, unsigned y, uint8_t buttons);
/* Sends what those two have added, and waits until the display has acted on it. */
int viewer_sync(struct viewer *viewer, struct error *err);
/* Sends it, and lets some time pass. */
int viewer_pause(struct viewer *viewer, uint64_t ms, struct error *err);

/* Calls take turns at a sandbox's mouse and keyboard, whichever process they are in, so that no
 * text gets mixed with another. The lock file's time also tells when the last input ended. */

/* Waits, and returns a descriptor for turn_end(). */
int turn_take(const struct sandbox *sandbox, struct error *err);
/* Copes with a negative one. */
void turn_end(int *fd);
