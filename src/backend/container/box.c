/*   supervisor ── `run -i` or `start -ai` ── the guest's stdin and stdout      the first stream
 *              └─ `exec -i` ── `cubby-guest attach` ── the guest               any later one
 *
 * The container does not depend on either program, so it outlasts a dropped stream. */
#include "backend/container/box.h"

#include <signal.h>

#include "backend/container/disk_count.h"
#include "backend/container/launch.h"
#include "guest/boxes/container.h"
#include "link/protocol.h"

struct container_box {
    struct box box;
    struct site site;
    struct launched launched;
    struct disk_count disk;
    bool connected, ended, out_of_memory;
};

int container_start(const struct box_spec *spec, struct box **out, struct error *err)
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
    const char *program = self->site.engine.dialect->program;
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

int container_connect(struct box *box, struct error *err)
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

void container_measure(struct box *box, uint64_t wanted_bytes, struct box_usage *usage)
{
    if (box->report.reports_space)
        disk_count_read(&((struct container_box *)box)->disk,
                        &(struct disk_signs){ box->reported_space, box->reported_written_bytes },
                        wanted_bytes, usage);
}

void container_explain(struct box *box, struct error *err)
{
    program_explain(&((struct container_box *)box)->launched.stream, err);
}

/* A sandbox with an owner is not shared, whatever its guest says of other keepers. */
void container_leave(struct box *box)
{
    struct container_box *self = (struct container_box *)box;
    if (self->site.record->owner)
        container_stop(box);
    launched_fini(&self->launched);
}

/* If the engine cannot be reached, the guest ends by itself for want of a keeper. */
unsigned container_stop(struct box *box)
{
    struct container_box *self = (struct container_box *)box;
    if (!self->ended)
        site_halt(&self->site, &(struct error){ 0 });
    launched_fini(&self->launched);
    return self->out_of_memory ? LIMIT_MEMORY : LIMIT_NONE;
}

void container_release(struct box *box)
{
    struct container_box *self = (struct container_box *)box;
    launched_fini(&self->launched);
    disk_count_fini(&self->disk);
    site_fini(&self->site);
    free(self);
}

int container_halt(const struct record *record, struct error *err)
{
    scoped_site site = { 0 };
    if (site_open(&site, record, -1, err) < 0 || site_halt(&site, err) < 0)
        return err->code == ENOENT || err->code == EBADMSG ? 0 : error_result(err);
    return 0;
}
