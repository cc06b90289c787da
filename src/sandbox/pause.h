/* Making a running sandbox's processes stand still. */
#pragma once

#include "sandbox/sandbox.h"

/* Until sandbox_resume(), or until a call next starts, feeds or reaches a process there. */
int sandbox_pause(struct sandbox *sandbox, struct error *err);
int sandbox_resume(struct sandbox *sandbox, struct error *err);

struct hold {
    struct wire wire;    /* They go on when it is closed. */
    bool busy;           /* It has processes or published ports, which a stop would end. */
    uint64_t room_bytes; /* What it may still write. */
};

/* For a locked sandbox. It starts nothing. */
int sandbox_hold(struct sandbox *sandbox, struct hold *hold, struct error *err);
