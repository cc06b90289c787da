/* The guest's keepers. A native box or a virtual machine has one for its whole life. A box that can
 * be reached again has a session for each, which lasts through any number of framers. */
#pragma once

#include "guest/modes.h"

/* Serves one link over `fd`, and ends the guest with it. */
void keepers_take_direct(struct guest *guest, int fd);

/* Offers a stream to whichever keeper speaks over it. Takes the descriptors, which may be one and
 * the same. `tether_fd`, unless it is -1, is closed with them, and its end is theirs. */
void keepers_take_framer(struct guest *guest, int in_fd, int out_fd, int tether_fd, bool noisy);
/* The same for the guest's stdin and stdout, which become /dev/null. */
int keepers_take_stdio(struct guest *guest, struct error *err);
/* Accepts the streams of `cubby-guest attach`, which the engine must have started. */
int keepers_listen(struct guest *guest, struct error *err);

void keepers_set_expiry(struct guest *guest, struct guest_expiry expiry);
/* Puts off the guest's own expiry, where a running job would. */
void keepers_note_work(struct guest *guest);
/* How many have been heard from lately. */
size_t keepers_count(const struct guest *guest);
/* Ends every session but that of `link`. */
void keepers_dismiss_others(struct guest *guest, const struct link *link);
