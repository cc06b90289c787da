/* A job's input while it is open: a pipe or a terminal, and what the job has yet to take. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/loop.h"

struct input {
    int fd; /* -1 once it is closed. */
    bool terminal, ending;
    bool raw;              /* As FIELD_RAW. */
    bool application_keys; /* The program asked for the other form of the cursor keys. */
    struct buffer waiting;
    struct watch *watch;
    struct timer *reminder;
    uint64_t reminder_ms, reminders;
    /* Optional. Hears how much more the job has taken. */
    void (*taken)(void *user, size_t size);
    void *user;
};

/* Takes `fd`. */
void input_open(struct input *input, struct loop *loop, int fd, bool terminal);
void input_close(struct input *input);

void input_write(struct input *input, struct bytes data);
/* The same, with line ends as a terminal's Enter key gives them. It refuses what would be lost. */
int input_type(struct input *input, struct bytes text, struct error *err);
/* The job reads the end of its input after all that was written. */
void input_end(struct input *input);

/* For a terminal that no person is at. The first takes what xterm sends for some keys. The second
 * sees the job's output, and answers or obeys what a program says there to its terminal. */
void input_press(struct input *input, struct bytes keys);
void input_hear(struct input *input, struct bytes output);
