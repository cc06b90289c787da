/* A stream to the guest through `flyctl ssh console`, over Fly's private network. */
#include <poll.h>

#include "backend/backend.h"
#include "backend/fly/api.h"
#include "backend/fly/machine.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "guest/boxes/fly.h"
#include "link/protocol.h"

/* A sandbox's Machine, as struct backend's members of the same names. */

/* The fly backend: each sandbox is a Fly Machine. */

#define ANSWER_PATIENCE_MS (30 * SECOND_MS) /* flyctl sometimes hangs. */
#define LAST_WORDS_MS 1000
#define PREAMBLE_MAX (16 * KIB)
/* In the sandbox's folder from when a keeper lets go until the processes are known to have ended.
 * A stop cannot report failure, so the next start or sweep finishes it. */
#define HALT_DUE "fly-halt-due"
#define END_PATIENCE_MS (45 * SECOND_MS) /* Front ends wait a minute for a stop. */
#define LOOK_PATIENCE_MS (10 * SECOND_MS)
#define CONNECT_PATIENCE_MS (30 * SECOND_MS)
#define CONNECT_PAUSE_MS 500
#define PROBE_PATIENCE_MS (20 * SECOND_MS)

static void set_environment(const char *authorization, struct strings *env)
{
    strings_add(env, "FLY_ACCESS_TOKEN"); /* flyctl would prefer it. */
    strings_add(env, "FLY_NO_UPDATE_CHECK=1");
    strings_adopt(env, xformat(FLY_TOKEN_VARIABLE "=%s", authorization));
}

/* Skips whatever flyctl prints first. It reads a byte at a time, since the link follows. */
static int await_answer(const struct fly_site *site, int fd, struct error *err)
{
    scoped_buffer line = { 0 };
    uint64_t end_ms = MIN(site->deadline_ms, clock_now_ms() + ANSWER_PATIENCE_MS);
    for (size_t count = 0; count < PREAMBLE_MAX; count++) {
        uint64_t now_ms = clock_now_ms();
        char byte;
        if (now_ms >= end_ms || fd_wait(fd, POLLIN, (int)(end_ms - now_ms)) <= 0)
            return fail(err, EAGAIN, "`flyctl ssh console` did not reach the guest in time");
        if (read(fd, &byte, 1) != 1)
            break;
        if (byte != '\n') {
            buffer_append(&line, &byte, 1);
            continue;
        }
        const char *text = buffer_text(&line);
        if (text_equal(text, FLY_ATTACHED))
            return 0;
        if (text_starts(text, FLY_REFUSED)) {
            text += strlen(FLY_REFUSED);
            error_set(err, ENOTSUP, "the guest cannot confine a sandbox in this Machine");
            program_quote((struct bytes){ text, strlen(text) }, err);
            return error_result(err);
        }
        buffer_consume(&line, line.length);
    }
    return fail(err, EAGAIN, "`flyctl ssh console` did not reach the guest");
}

static void quote_errors(const struct program *stream, const char *authorization, struct error *err)
{
    char said[2 * KIB];
    fd_wait(stream->pid_fd, POLLIN, LAST_WORDS_MS);
    off_t end = lseek(stream->errors_fd, 0, SEEK_CUR);
    size_t size = MIN((size_t)MAX(end, 0), sizeof said);
    if (pread(stream->errors_fd, said, size, end - (off_t)size) == (ssize_t)size)
        fly_token_quote(authorization, (struct bytes){ said, size }, err);
}

/* Returns a socket once the guest's side has answered. EAGAIN if another try may work. */
static int fly_console_open(const struct fly_site *site, const char *machine_id,
                            struct program *stream, struct error *err)
{
    static const char command[] = FLY_GUEST " fly attach";
    const char *const words[] = { site->program, "ssh",      "console", "--app",     site->app,
                                  "--machine",   machine_id, "--quiet", "--command", command };
    scoped_strings argv = { 0 }, env = { 0 };
    scoped_free char *authorization = fly_token_load(site->token_file, err);
    if (!authorization)
        return error_result(err);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        strings_add(&argv, words[i]);
    set_environment(authorization, &env);
    scoped_fd fd = program_stream(&(struct program_call){ &argv, &env }, stream, err);
    if (fd < 0)
        return error_result(err);
    if (await_answer(site, fd, err) == 0)
        return fd_move(&fd);
    if (err->code == EAGAIN)
        quote_errors(stream, authorization, err);
    program_close(stream);
    return error_result(err);
}

/* Adds what flyctl says its version is. */
static int fly_console_probe(const struct fly_site *site, struct strings *notes, struct error *err)
{
    scoped_strings argv = { 0 }, env = { 0 };
    scoped_buffer out = { 0 };
    strings_add(&argv, site->program);
    strings_add(&argv, "version");
    strings_add(&env, FLY_TOKEN_VARIABLE);
    strings_add(&env, "FLY_NO_UPDATE_CHECK=1");
    if (program_run(&(struct program_call){ &argv, &env, .timeout_ms = ANSWER_PATIENCE_MS }, &out,
                    err) < 0)
        return fail_context(err, "the fly backend needs flyctl");
    const char *text = buffer_text(&out);
    strings_adopt(notes, xstrndup(text, MIN(strcspn(text, "\n"), 200)));
    return 0;
}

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

static int fly_box_reset(const struct store *store, int dir_fd, struct record *record,
                         struct error *err)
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
    struct fly_observation now;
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
    fly_observation_explain(&now, err);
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

static void fly_box_release(struct box *box)
{
    struct fly_box *self = (struct fly_box *)box;
    program_close(&self->stream);
    if (self->first_fd >= 0)
        close(self->first_fd);
    free(self);
}

static int fly_box_start(const struct box_spec *spec, struct box **out, struct error *err)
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

static int fly_box_connect(struct box *box, struct error *err)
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

static unsigned fly_box_stop(struct box *box)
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

static int fly_box_halt(const struct record *record, struct error *err)
{
    struct fly_site site;
    struct fly_machine machine = fly_claim_wanted(record);
    if (fly_site_open(&site, record->box, END_PATIENCE_MS, err) < 0 ||
        fly_machine_halt(&site, &machine, record->temporary, err) < 0)
        return fail_context(err, "cannot stop the sandbox's Machine");
    return 0;
}

static void fly_box_tidy(const struct box_spec *spec)
{
    struct error ignored;
    struct fly_site site;
    if (fly_site_open(&site, spec->record->box, END_PATIENCE_MS, &ignored) == 0)
        catch_up(spec, &site, &(struct fly_machine){ 0 }, &ignored);
}

static int fly_box_destroy(const struct box_spec *spec, struct error *err)
{
    struct fly_site site;
    if (fly_site_open(&site, spec->record->box, END_PATIENCE_MS, err) < 0)
        return error_result(err);
    return fly_claim_delete(spec, &site, err);
}

static int probe(const struct settings *settings, struct strings *notes, struct error *err)
{
    struct fly_site site;
    strings_add(notes, "this backend has never been run against the real Fly, only against a "
                       "stand-in that follows its documentation");
    scoped_json *box = fly_site_describe(settings, err), *machines = NULL;
    if (!box || fly_site_open(&site, box, PROBE_PATIENCE_MS, err) < 0 ||
        fly_api_call(&site, &(struct fly_request){ "GET", .rest = "?summary=true" }, &machines,
                     err) < 0 ||
        fly_console_probe(&site, notes, err) < 0)
        return error_result(err);
    strings_adopt(notes, xformat("Machines cost money, and the app %s has %zu", site.app,
                                 json_array_size(machines)));
    strings_add(notes, "the disk limit is the size of the root disk (--fly-root-disk)");
    return 0;
}

static int check_disk(const struct settings *settings, struct error *err)
{
    if (settings_source(settings, "disk"))
        return fail(err, ENOTSUP,
                    "the fly backend cannot apply --disk; size the Machine's disk with "
                    "--fly-root-disk instead");
    if (settings->fly.rootfs_bytes % GIB)
        return fail(err, EINVAL, "--fly-root-disk must be a whole number of gigabytes");
    return 0;
}

static int configure(const struct box_order *order, struct record *record, struct error *err)
{
    const struct settings *settings = order->settings;
    if (check_disk(settings, err) < 0 || remote_image_choose(order, record, err) < 0 ||
        !(record->box = fly_site_describe(settings, err)))
        return error_result(err);
    scoped_free char *authorization = fly_token_load(settings->fly.token_file, err);
    json_t *size = authorization ? fly_size_choose((enum fly_cpu_kind)settings->fly.cpu_kind,
                                                   &record->limits, err)
                                 : NULL;
    if (!size)
        return error_result(err);
    json_put(record->box, "size", size);
    return 0;
}

const struct backend backend_fly = {
    .name = "fly",
    .traits = { .pulls_images = true, .needs_keeper = true },
    .transport = TRANSPORT_RESUMED,
    .variables = "FLY_*",
    .why_no_nat = "a Machine's own network also reaches the other Machines and services of its "
                  "organisation",
    .probe = probe,
    .configure = configure,
    .images = remote_image_list,
    .halt = fly_box_halt,
    .reset = fly_box_reset,
    .start = fly_box_start,
    .connect = fly_box_connect,
    .stop = fly_box_stop,
    .release = fly_box_release,
    .tidy = fly_box_tidy,
    .destroy = fly_box_destroy,
};
