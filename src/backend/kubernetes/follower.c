#include "backend/kubernetes/follower.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "backend/kubernetes/configmap.h"
#include "base/clock.h"

#define RENEW_MS (5 * MINUTE_MS) /* A watch can go deaf without ending. */
#define UNCONFIRMED_MAX_MS MINUTE_MS
#define RETRY_MS 1000
#define VERSION "metadata.resourceVersion"

struct follower {
    const struct box_spec *spec;
    char *first_version;
    int alarm_fd, quit_fd;
    pthread_t thread;
    _Atomic(const char *) verdict;
};

static void raise_alarm(struct follower *follower, const char *verdict)
{
    follower->verdict = verdict;
    eventfd_write(follower->alarm_fd, 1);
}

void follower_observe(struct follower *follower, const json_t *anchor)
{
    if (!text_equal(object_text(anchor, VERSION), follower->first_version) &&
        !anchor_changed_here(follower->spec->dir_fd, anchor))
        raise_alarm(follower, "the sandbox was reset, or its network was changed, from elsewhere");
}

/* True if there was a whole one. */
static bool take_anchors(struct follower *follower, struct buffer *text)
{
    bool any = false;
    for (json_t *anchor; (anchor = kubectl_take_object(text)); any = true) {
        follower_observe(follower, anchor);
        json_decref(anchor);
    }
    return any;
}

/* One watch, which first prints the present value. True if it got that far. */
static bool watch_once(struct follower *follower, uint64_t give_up_ms)
{
    const struct record *record = follower->spec->record;
    scoped_program stream = PROGRAM_NONE;
    scoped_buffer text = { 0 };
    scoped_fd fd = kubectl_stream(site_of(record),
                                  WORDS("get", "configmap", manifest_anchor_name(record->id).text,
                                        "--watch", "--output=json"),
                                  &stream, &(struct error){ 0 });
    uint64_t renew_ms = clock_now_ms() + RENEW_MS;
    bool confirmed = false;
    while (fd >= 0 && text.length < WATCH_TEXT_MAX) {
        uint64_t end_ms = confirmed ? renew_ms : give_up_ms;
        if (fd_await(fd, POLLIN, end_ms, follower->quit_fd, &(struct error){ 0 }) <= 0 ||
            buffer_read(&text, fd, 64 * KIB) <= 0)
            break;
        confirmed |= take_anchors(follower, &text);
    }
    return confirmed;
}

static void *follow(void *user)
{
    struct follower *follower = user;
    uint64_t give_up_ms = clock_now_ms() + UNCONFIRMED_MAX_MS;
    do {
        if (watch_once(follower, give_up_ms))
            give_up_ms = clock_now_ms() + UNCONFIRMED_MAX_MS;
        else if (clock_now_ms() >= give_up_ms)
            raise_alarm(follower, "the cluster did not confirm the sandbox's policy for a minute");
    } while (!follower->verdict && fd_wait(follower->quit_fd, POLLIN, RETRY_MS) == 0);
    return NULL;
}

static void dispose(struct follower *follower)
{
    fd_drop(&follower->alarm_fd);
    fd_drop(&follower->quit_fd);
    free(follower->first_version);
    free(follower);
}

struct follower *follower_new(const struct box_spec *spec, const json_t *anchor, struct error *err)
{
    struct follower *follower = xalloc(sizeof *follower);
    follower->spec = spec;
    follower->first_version = xstrdup(object_text(anchor, VERSION));
    follower->alarm_fd = eventfd(0, EFD_CLOEXEC);
    follower->quit_fd = eventfd(0, EFD_CLOEXEC);
    if (follower->alarm_fd >= 0 && follower->quit_fd >= 0 &&
        !(errno = pthread_create(&follower->thread, NULL, follow, follower)))
        return follower;
    error_set(err, errno, "cannot watch the sandbox's record in the cluster: %m");
    dispose(follower);
    return NULL;
}

void follower_free(struct follower *follower)
{
    if (!follower)
        return;
    eventfd_write(follower->quit_fd, 1);
    pthread_join(follower->thread, NULL);
    dispose(follower);
}

int follower_fd(const struct follower *follower)
{
    return follower->alarm_fd;
}

const char *follower_verdict(const struct follower *follower)
{
    return follower->verdict;
}
