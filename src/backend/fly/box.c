#include "backend/fly/box.h"

#include "backend/fly/claim.h"
#include "backend/fly/console.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "link/protocol.h"

/* In the sandbox's folder from when a keeper lets go until the processes are known to have ended.
 * A stop cannot report failure, so the next start or sweep finishes it. */
#define HALT_DUE "fly-halt-due"
#define END_PATIENCE_MS (45 * SECOND_MS) /* Front ends wait a minute for a stop. */
#define LOOK_PATIENCE_MS (10 * SECOND_MS)
#define CONNECT_PATIENCE_MS (30 * SECOND_MS)
#define CONNECT_PAUSE_MS 500

struct fly_box {
    struct box box;
    const struct box_spec *spec;
    struct fly_site site;
    struct fly_machine machine;
    struct program stream;
    int first_fd;
    bool ended, out_of_memory;
};

static int halt(const struct box_spec *spec, const struct fly_site *site,
                struct fly_machine *machine, struct error *err)
{
    if (*machine->id && fly_machine_halt(site, machine, spec->record->temporary, err) < 0)
        return fail_context(err, "cannot stop the sandbox's Machine");
    unlinkat(spec->dir_fd, HALT_DUE, 0);
    return 0;
}

/* Does what a reset or a stop has left undone, and gives the record's Machine. */
static int catch_up(const struct box_spec *spec, const struct fly_site *site,
                    struct fly_machine *machine, struct error *err)
{
    if (fly_claim_settle(spec, site, machine, err) < 0)
        return error_result(err);
    return faccessat(spec->dir_fd, HALT_DUE, F_OK, 0) == 0 ? halt(spec, site, machine, err) : 0;
}

int fly_box_reset(const struct store *store, int dir_fd, struct record *record, struct error *err)
{
    (void)store, (void)dir_fd;
    if (fly_site_open(&(struct fly_site){ 0 }, record->box, 0, err) < 0)
        return error_result(err);
    scoped_free char *name = random_name("cubby-", 20);
    json_put(record->box, "name", json_string(name));
    return 0;
}

static int fail_gone(const struct fly_box *self, struct error *err)
{
    return fail(err, ENOTSUP,
                "Machine %s has been destroyed, and the sandbox's files with it%s. Reset the "
                "sandbox for an empty one, or remove it",
                self->machine.id,
                self->spec->record->temporary
                    ? ", as a temporary one is when it stops or has no keeper"
                    : "");
}

/* Fails if Fly says that it is not running. If Fly says nothing, the stream may work even so. */
static int check_running(struct fly_box *self, struct error *err)
{
    struct fly_sighting now;
    struct fly_site site = self->site;
    site.deadline_ms = MIN(site.deadline_ms, clock_now_ms() + LOOK_PATIENCE_MS);
    int result = fly_machine_look(&site, &self->machine, &now, err);
    if (result != -ENOENT && (result < 0 || text_equal(now.state, "started")))
        return 0;
    self->ended = result == -ENOENT;
    self->out_of_memory = now.out_of_memory;
    if (self->ended)
        fail_gone(self, err);
    else
        error_set(err, ENOTSUP, "the sandbox's Machine %s is %s", now.id, now.state);
    fly_sighting_explain(&now, err);
    return error_result(err);
}

static int bring_up(struct fly_box *self, struct error *err)
{
    const struct box_spec *spec = self->spec;
    struct fly_machine *machine = &self->machine;
    if (catch_up(spec, &self->site, machine, err) < 0)
        return error_result(err);
    bool is_new = !*machine->id;
    if (is_new && fly_claim_create(spec, &self->site, machine, err) < 0)
        return fail_context(err, "cannot make a Machine in the app %s", self->site.app);
    /* A temporary one would come back with an empty disk. */
    int result = fly_machine_run(&self->site, machine, !spec->record->temporary, err);
    if (result == -ENOENT && is_new)
        return fail(err, ENOTSUP,
                    "Machine %s ended as it started; check the image, and see `fly logs --app %s`",
                    machine->id, self->site.app);
    return result == -ENOENT ? fail_gone(self, err) : result;
}

/* Its SSH server starts a little after Fly calls it started. */
static int first_connect(struct fly_box *self, struct error *err)
{
    struct error ending;
    while ((self->first_fd = fly_console_open(&self->site, self->machine.id, &self->stream, err)) ==
           -EAGAIN) {
        if (check_running(self, &ending) < 0)
            return fail(err, ENOTSUP, "%s", ending.text);
        if (fly_site_time_left_ms(&self->site) < 2 * SECOND_MS)
            return fail_context(err, "the Machine was not reached within --boot-timeout");
        clock_sleep_ms(CONNECT_PAUSE_MS);
    }
    return MIN(self->first_fd, 0);
}

int fly_box_start(const struct box_spec *spec, struct box **out, struct error *err)
{
    const struct record *record = spec->record;
    struct fly_box *self = xalloc(sizeof *self);
    *self = (struct fly_box){
        .box = { .ended_fd = -1,
                 .report = { .memory = ENFORCED_CGROUP,
                             .cpus = record->limits.cpu_millis ? ENFORCED_MACHINE : ENFORCED_NOT,
                             .pids = ENFORCED_CGROUP } },
        .spec = spec,
        .stream = PROGRAM_NONE,
        .first_fd = -1,
    };
    if (fly_site_open(&self->site, record->box, record->boot_timeout_ms, err) == 0 &&
        bring_up(self, err) == 0 && first_connect(self, err) == 0) {
        *out = &self->box;
        return 0;
    }
    /* It costs money. The front end waits only a little past the boot timeout. */
    self->site.deadline_ms = clock_now_ms() + LOOK_PATIENCE_MS / 2;
    if (*self->machine.id && !record->temporary)
        fly_machine_halt(&self->site, &self->machine, false, &(struct error){ 0 });
    fly_box_release(&self->box);
    return error_result(err);
}

int fly_box_connect(struct box *box, struct error *err)
{
    struct fly_box *self = (struct fly_box *)box;
    if (self->first_fd >= 0)
        return fd_move(&self->first_fd);
    program_close(&self->stream);
    self->site.deadline_ms = clock_now_ms() + CONNECT_PATIENCE_MS;
    if (check_running(self, err) < 0)
        return error_result(err);
    return fly_console_open(&self->site, self->machine.id, &self->stream, err);
}

unsigned fly_box_stop(struct box *box)
{
    struct fly_box *self = (struct fly_box *)box;
    self->site.deadline_ms = clock_now_ms() + END_PATIENCE_MS;
    if (!self->ended) {
        file_write(self->spec->dir_fd, HALT_DUE, "", 0, 0600);
        halt(self->spec, &self->site, &self->machine, &(struct error){ 0 });
    }
    program_close(&self->stream);
    return self->out_of_memory ? LIMIT_MEMORY : LIMIT_NONE;
}

void fly_box_release(struct box *box)
{
    struct fly_box *self = (struct fly_box *)box;
    program_close(&self->stream);
    if (self->first_fd >= 0)
        close(self->first_fd);
    free(self);
}

int fly_box_halt(const struct record *record, struct error *err)
{
    struct fly_site site;
    struct fly_machine machine = fly_claim_wanted(record);
    if (fly_site_open(&site, record->box, END_PATIENCE_MS, err) < 0 ||
        fly_machine_halt(&site, &machine, record->temporary, err) < 0)
        return fail_context(err, "cannot stop the sandbox's Machine");
    return 0;
}

void fly_box_tidy(const struct box_spec *spec)
{
    struct error ignored;
    struct fly_site site;
    if (fly_site_open(&site, spec->record->box, END_PATIENCE_MS, &ignored) == 0)
        catch_up(spec, &site, &(struct fly_machine){ 0 }, &ignored);
}

int fly_box_destroy(const struct box_spec *spec, struct error *err)
{
    struct fly_site site;
    if (fly_site_open(&site, spec->record->box, END_PATIENCE_MS, err) < 0)
        return error_result(err);
    return fly_claim_delete(spec, &site, err);
}
