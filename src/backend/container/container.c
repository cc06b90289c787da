/* Measures what a container has written, where its engine has no quota. The guest's reports of free
 * space say when to count, and the engine counts. It leaves out volumes and deleted files, so those
 * are counted inside. */
#include <ctype.h>
#include <poll.h>
#include <signal.h>

#include "backend/backend.h"
#include "backend/container/engine.h"
#include "backend/container/labels.h"
#include "backend/container/launch.h"
#include "backend/container/plan.h"
#include "backend/container/storage.h"
#include "backend/disk_gauge.h"
#include "base/fd.h"
#include "guest/boxes/container.h"
#include "link/protocol.h"

struct disk_count {
    const struct site *site;
    struct disk_gauge gauge;
    struct program program;
    int fd; /* Its output, while it runs. */
    struct buffer output;
    bool inside; /* The count is at its second step. */
    uint64_t bytes;
    bool complete;
};

/* A running container, as the keeper's supervisor holds it. Each is as in struct backend. */

/* The docker and podman backends, which differ only in their kind (engine.h). */

#define RECOUNT_MS (30 * SECOND_MS)
#define OUTPUT_MAX 64
#define COUNT_MAX ((uint64_t)1 << 52) /* So that sums cannot overflow. */

/* Before the container is started. It borrows `site`. */
static void disk_count_init(struct disk_count *count, const struct site *site)
{
    *count = (struct disk_count){ .site = site, .program = PROGRAM_NONE, .fd = -1 };
    disk_gauge_init(&count->gauge, site->record->limits.disk_bytes, RECOUNT_MS,
                    &(struct disk_signs){ 0 });
    count->gauge.uncounted = site->adopted || site_was_made(site);
}

static void disk_count_fini(struct disk_count *count)
{
    program_close(&count->program);
    fd_drop(&count->fd);
    buffer_fini(&count->output);
}

static void begin_step(struct disk_count *count, bool inside)
{
    scoped_strings words = { 0 };
    const char *container = count->site->plan.container, *guest = CONTAINER_GUEST;
    if (inside)
        words_add(&words, WORDS("exec", container, guest, "container", "count"));
    else
        words_add(&words,
                  WORDS("container", "inspect", "--size", "--format={{json .SizeRw}}", container));
    count->inside = inside;
    count->fd = engine_stream(&count->site->engine, &words, &count->program, &(struct error){ 0 });
}

static void end_step(struct disk_count *count)
{
    const char *text = buffer_text(&count->output);
    if (isdigit((unsigned char)*text))
        count->bytes += MIN(strtoull(text, NULL, 10), COUNT_MAX);
    else
        count->complete = false;
    disk_count_fini(count);
}

static bool is_over(struct disk_count *count)
{
    while (count->fd >= 0 && fd_wait(count->fd, POLLIN, 0) > 0)
        if (buffer_read(&count->output, count->fd, OUTPUT_MAX) <= 0 ||
            strchr(buffer_text(&count->output), '\n') || count->output.length > OUTPUT_MAX)
            return true;
    return count->fd < 0 || clock_now_ms() - count->gauge.count_began_ms > ENGINE_QUICK_MS;
}

/* As a backend's measure(). */
static void disk_count_read(struct disk_count *count, const struct disk_signs *signs,
                            uint64_t wanted_bytes, struct box_usage *usage)
{
    struct disk_gauge *gauge = &count->gauge;
    const struct disk_signs now = *signs;
    if (!gauge->before_count.space.total_bytes) /* The guest's first report. */
        gauge->before_count = now;
    if (gauge->counting && is_over(count)) {
        end_step(count);
        if (!count->inside)
            begin_step(count, true);
        else
            disk_gauge_end_count(gauge, &now, count->bytes, count->complete);
    } else if (disk_gauge_is_due(gauge, &now, wanted_bytes)) {
        count->bytes = 0;
        count->complete = true;
        disk_gauge_begin_count(gauge, &now);
        begin_step(count, false);
    }
    disk_gauge_read(gauge, &now, usage);
}

/*   supervisor ── `run -i` or `start -ai` ── the guest's stdin and stdout      the first stream
 *              └─ `exec -i` ── `cubby-guest attach` ── the guest               any later one
 *
 * The container does not depend on either program, so it outlasts a dropped stream. */

struct container_box {
    struct box box;
    struct site site;
    struct launched launched;
    struct disk_count disk;
    bool connected, ended, out_of_memory;
};

static void container_release(struct box *box)
{
    struct container_box *self = (struct container_box *)box;
    launched_fini(&self->launched);
    disk_count_fini(&self->disk);
    site_fini(&self->site);
    free(self);
}

static int container_start(const struct box_spec *spec, struct box **out, struct error *err)
{
    struct container_box *self = xalloc(sizeof *self);
    self->launched = (struct launched){ PROGRAM_NONE, -1 };
    int result = site_open(&self->site, spec->record, spec->dir_fd, err);
    disk_count_init(&self->disk, &self->site);
    if (result < 0 || launch_container(&self->site, &self->launched, err) < 0) {
        container_release(&self->box);
        return error_result(err);
    }
    bool has_quota = self->site.plan.limits_disk;
    self->box = (struct box){
        .ended_fd = -1,
        .report = { .memory = ENFORCED_ENGINE,
                    .cpus = spec->record->limits.cpu_millis ? ENFORCED_ENGINE : ENFORCED_NOT,
                    .pids = ENFORCED_ENGINE,
                    .disk = has_quota ? ENFORCED_ENGINE : ENFORCED_WATCH,
                    .reports_space = !has_quota },
    };
    *out = &self->box;
    return 0;
}

static int check_running(struct container_box *self, struct error *err)
{
    const char *program = self->site.engine.engine_kind->program;
    scoped_json *container = NULL;
    int result = site_inspect(&self->site, &container, err);
    if (result < 0 && result != -ENOENT && result != -EPERM) {
        err->code = EAGAIN; /* The engine may be restarting. */
        return error_result(err);
    }
    if (engine_state_is(container, "Paused"))
        return fail(err, EAGAIN, "the sandbox's container is paused");
    if (engine_state_is(container, "Running"))
        return 0;
    self->ended = true;
    if (result < 0)
        return fail(err, ENOTSUP, "the sandbox's container was removed from %s", program);
    int code =
        (int)json_number_value(json_object_get(json_object_get(container, "State"), "ExitCode"));
    self->out_of_memory = code == 128 + SIGKILL && engine_state_is(container, "OOMKilled");
    return fail(err, ENOTSUP,
                "the sandbox's container ended with status %d, as when it is stopped or %s "
                "restarts; its files are kept",
                code, program);
}

static int container_connect(struct box *box, struct error *err)
{
    struct container_box *self = (struct container_box *)box;
    bool first = !self->connected;
    self->connected = true;
    if (self->launched.fd >= 0)
        return fd_move(&self->launched.fd);
    launched_fini(&self->launched);
    if (!first && check_running(self, err) < 0)
        return error_result(err);
    scoped_strings words = { 0 };
    const char *guest = CONTAINER_GUEST;
    words_add(&words, WORDS("exec", "--interactive", self->site.plan.container, guest, "attach"));
    return engine_stream(&self->site.engine, &words, &self->launched.stream, err);
}

static void container_measure(struct box *box, uint64_t wanted_bytes, struct box_usage *usage)
{
    if (box->report.reports_space)
        disk_count_read(&((struct container_box *)box)->disk,
                        &(struct disk_signs){ box->reported_space,
                                              box->reported_written_bytes + box->admitted_bytes },
                        wanted_bytes, usage);
}

static void container_explain(struct box *box, struct error *err)
{
    program_explain(&((struct container_box *)box)->launched.stream, err);
}

/* If the engine cannot be reached, the guest ends by itself for want of a keeper. */
static unsigned container_stop(struct box *box)
{
    struct container_box *self = (struct container_box *)box;
    if (!self->ended)
        site_halt(&self->site, &(struct error){ 0 });
    launched_fini(&self->launched);
    return self->out_of_memory ? LIMIT_MEMORY : LIMIT_NONE;
}

/* A sandbox with an owner is not shared, whatever its guest says of other keepers. */
static void container_leave(struct box *box)
{
    struct container_box *self = (struct container_box *)box;
    if (self->site.record->creator)
        container_stop(box);
    launched_fini(&self->launched);
}

static int container_halt(const struct record *record, struct error *err)
{
    scoped_site site = { 0 };
    if (site_open(&site, record, -1, err) < 0 || site_halt(&site, err) < 0)
        return err->code == ENOENT || err->code == EBADMSG ? 0 : error_result(err);
    return 0;
}

static int container_probe(const struct settings *settings, struct strings *notes,
                           struct error *err)
{
    scoped_engine engine = engine_current(settings->backend);
    scoped_strings version = { 0 };
    scoped_free char *scope = plan_scope(settings);
    if (engine_do(&engine, WORDS("ps", "--quiet"), err) < 0 ||
        engine_lines(&engine, WORDS("--version"), &version, err) < 0)
        return error_result(err);
    strings_extend(notes, &version);
    for (size_t i = 0; i < engine.address.count; i++)
        if (strchr(engine.address.items[i], '=') && !strchr(engine.address.items[i], '@'))
            strings_add(notes, engine.address.items[i]);
    strings_adopt(notes, xformat("sandboxes are shared within the scope '%s'", scope));
    return 0;
}

static int container_configure(const struct box_order *order, struct record *record,
                               struct error *err)
{
    const struct settings *settings = order->settings;
    bool has_volumes;
    if (images_choose(order, record, &has_volumes, err) < 0)
        return error_result(err);
    plan_begin(record, settings, has_volumes);
    return 0;
}

#define WHY_NO_NAT "an engine's network also reaches the engine's host and other containers"

static int container_find_image(const struct settings *settings, const char *name, bool remove,
                                struct error *err)
{
    scoped_engine engine = engine_current(settings->backend);
    scoped_json *found = NULL;
    return remove ? engine_remove(&engine, WORDS("rmi", "--", name), err)
                  : engine_inspect(&engine, "image", name, &found, err);
}

static const struct backend_storage storage = { storage_freeze, storage_rewind, storage_compact,
                                                storage_settle };
static const struct backend_shared shared = { labels_discover, labels_lookup, labels_announce,
                                              container_leave };

#define CONTAINER_BACKEND(engine, own_variables)                                                   \
    {                                                                                              \
        .name = (engine), .transport = TRANSPORT_RESUMED,                                          \
        .traits = { .pulls_images = true, .container = true }, .why_no_nat = WHY_NO_NAT,           \
        .variables = "SSH_AUTH_SOCK " own_variables, .storage = &storage, .shared = &shared,       \
        .probe = container_probe, .configure = container_configure, .permits = plan_check_ceiling, \
        .images = images_list, .find_image = container_find_image, .halt = container_halt,         \
        .reset = storage_reset, .start = container_start, .connect = container_connect,            \
        .measure = container_measure, .explain = container_explain, .stop = container_stop,        \
        .release = container_release, .tidy = storage_tidy, .destroy = storage_destroy,            \
    }

const struct backend backend_docker = CONTAINER_BACKEND("docker", "DOCKER_*");
const struct backend backend_podman =
    CONTAINER_BACKEND("podman", "CONTAINER_* CONTAINERS_* PODMAN_* STORAGE_DRIVER STORAGE_OPTS");
