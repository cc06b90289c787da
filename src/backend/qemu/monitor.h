/* QEMU's monitor protocol, QMP. A machine may have taken QEMU over, so what it says is bounded,
 * and is never used for more than the text of an error. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "store/json.h"

struct monitor {
    int fd;
    uint64_t deadline_ms; /* For every wait, on clock_now_ms(). */
    struct lines input;
    json_t *events; /* The newest few that came during a call. */
};

void monitor_fini(struct monitor *monitor);

/* `arguments` is a JSON object, or NULL. */
int monitor_call(struct monitor *monitor, const char *command, const char *arguments,
                 struct error *err);

/* Hands QEMU a descriptor, which commands can then name. */
int monitor_give(struct monitor *monitor, const char *name, int fd, struct error *err);

/* Waits for an event, with this status unless that is NULL. It fails if one reports a failure. */
int monitor_await(struct monitor *monitor, const char *event, const char *status,
                  struct error *err);
