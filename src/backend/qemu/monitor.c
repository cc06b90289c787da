#include "backend/qemu/monitor.h"

#include <poll.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/utf8.h"

#define LINE_MAX_BYTES (16 * KIB)
#define EVENTS_MAX 32

void monitor_fini(struct monitor *monitor)
{
    fd_drop(&monitor->fd);
    buffer_fini(&monitor->input.data);
    monitor->input = (struct lines){ 0 };
    json_decref(take(monitor->events));
}

static int receive(struct monitor *monitor, json_t **message, struct error *err)
{
    struct buffer *input = &monitor->input.data;
    for (uint64_t now_ms; (now_ms = clock_now_ms()) < monitor->deadline_ms;) {
        struct bytes line;
        if (lines_next(&monitor->input, false, &line)) {
            *message = json_loadb(line.data, line.size, 0, NULL);
            return *message ? 0
                            : fail(err, EPROTO, "QEMU's monitor sent something that is not JSON");
        }
        if (input->length > LINE_MAX_BYTES)
            return fail(err, EPROTO, "QEMU's monitor sent too long a line");
        if (fd_wait(monitor->fd, POLLIN, (int)(monitor->deadline_ms - now_ms)) > 0 &&
            buffer_read(input, monitor->fd, LINE_MAX_BYTES) <= 0)
            return fail(err, ECONNRESET, "QEMU ended");
    }
    return fail(err, ETIMEDOUT, "QEMU did not answer in time");
}

static int refuse(const char *what, const char *reason, struct error *err)
{
    scoped_free char *text = utf8_printable(reason ? reason : "no reason given");
    return fail(err, ENOTSUP, "QEMU's %s failed: %.300s", what, text);
}

static int call(struct monitor *monitor, const char *command, const char *arguments, int fd,
                struct error *err)
{
    scoped_free char *request =
        xformat("{\"execute\":\"%s\",\"arguments\":%s}\n", command, arguments ? arguments : "{}");
    if (fd_wait(monitor->fd, POLLOUT, 0) <= 0 ||
        fd_send(monitor->fd, bytes_of(request), &fd, 1) < 0)
        return fail(err, ECONNRESET, "QEMU ended");
    if (!monitor->events)
        monitor->events = json_array();
    for (;;) {
        scoped_json *message = NULL;
        if (receive(monitor, &message, err) < 0)
            return error_result(err);
        if (json_object_get(message, "return"))
            return 0;
        const json_t *error = json_object_get(message, "error");
        if (error)
            return refuse(command, json_member_text(error, "desc"), err);
        if (json_array_size(monitor->events) == EVENTS_MAX)
            json_array_remove(monitor->events, 0);
        json_array_append(monitor->events, message);
    }
}

int monitor_call(struct monitor *monitor, const char *command, const char *arguments,
                 struct error *err)
{
    return call(monitor, command, arguments, -1, err);
}

int monitor_give(struct monitor *monitor, const char *name, int fd, struct error *err)
{
    scoped_free char *arguments = xformat("{\"fdname\":\"%s\"}", name);
    return call(monitor, "getfd", arguments, fd, err);
}

int monitor_await(struct monitor *monitor, const char *event, const char *status, struct error *err)
{
    for (;;) {
        scoped_json *message = json_incref(json_array_get(monitor->events, 0));
        if (message)
            json_array_remove(monitor->events, 0);
        else if (receive(monitor, &message, err) < 0)
            return error_result(err);
        const json_t *data = json_object_get(message, "data");
        const char *name = json_member_text(message, "event");
        const char *reached = json_member_text(data, "status");
        if (!name || !text_equal(name, event))
            continue;
        if (json_object_get(data, "error") || (reached && text_equal(reached, "failed")))
            return refuse("job", json_member_text(data, "error"), err);
        if (!status || (reached && text_equal(reached, status)))
            return 0;
    }
}
