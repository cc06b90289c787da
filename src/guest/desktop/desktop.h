/* The sandbox's display, which starts when a program or the host first connects to it.
 *
 *   guest ─┬─ manager ─┬─ reaper ── sh ── Xvnc, the window manager          (display.c)
 *          │           └─ relay      one for each program that came early
 *          └─ task                   one for each wait or change of keys    (keymap.c)
 *
 * X clients try an abstract socket first and a file second. The guest listens on the first while
 * there is no display, and Xvnc on the second. None of these processes is a job. */
#pragma once

#include "guest/guest.h"
#include "link/protocol.h"

/* Sees every request first. If one has a FIELD_SCREEN, connecting to the display starts it from now
 * on. */
void desktop_offer(struct guest *guest, const struct message *request);

request_handler desktop_request;
