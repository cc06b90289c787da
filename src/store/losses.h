/* What ended in a sandbox while nobody was looking, kept in its folder until a call reports it.
 * Tools and people are each told once. Nothing here fails: on a full disk the news is lost. */
#pragma once

#include "base/strings.h"

/* What a box has that would end with it. */
struct living {
    uint64_t guest; /* Tells one run of the box from the next. */
    uint64_t set;   /* enum live (link/protocol.h) */
};

/* For its keeper, which keeps `*fd` (-1 at first). The note outlasts a keeper that is killed. */
void losses_note_living(int dir_fd, int *fd, struct living living);
/* Removes the note. All 0 if there is none. */
struct living losses_take_living(int dir_fd);

/* `sentence` is one line. */
void losses_add(int dir_fd, const char *sentence);
/* Adds to `sentences` what tools, or else people, have not been told. */
void losses_take(int dir_fd, bool for_tools, struct strings *sentences);
