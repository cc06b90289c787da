#include "backend/fly/machine.h"

#include <elf.h>
#include <stdio.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/units.h"
#include "guest/boxes/fly.h"

#define GUEST_MAX (16 * MIB)
#define WAIT_SECONDS 10 /* Short, since a Machine that fails never reaches the awaited state. */
#define LOOK_AGAIN_MS 250
#define RENEW_SECONDS 25
#define RENEW_TRIES 3
#define CLAIM "fly-machine.json" /* Its version is that of the record's `box`. */
/* How long after an unanswered request its Machine may take to show in Fly's list. */
#define DOUBT_MS MINUTE_MS

static const struct kind {
    const char *name, *counts_text;
    uint64_t step_mb, most_mb; /* A CPU has from one step to the most. */
    unsigned counts[10];       /* Ends with 0. */
} kinds[] = {
    [FLY_CPU_SHARED] = { "shared", "1, 2, 4, 6 or 8", 256, 2048, { 1, 2, 4, 6, 8 } },
    [FLY_CPU_PERFORMANCE] = { "performance",
                              "1 or an even number up to 16",
                              2048,
                              8192,
                              { 1, 2, 4, 6, 8, 10, 12, 14, 16 } },
};

json_t *fly_size_choose(enum fly_cpu_kind which, const struct limits *limits, struct error *err)
{
    const struct kind *kind = &kinds[which];
    uint64_t memory_mb = roundup(limits->memory_bytes, kind->step_mb * MIB) / MIB, cpus = 0;
    for (const unsigned *count = kind->counts; *count; count++) {
        if (limits->cpu_millis && limits->cpu_millis != *count * UINT64_C(1000))
            continue;
        cpus = *count;
        if (memory_mb <= cpus * kind->most_mb)
            return json_pack("{ss sI sI}", "cpu_kind", kind->name, "cpus", (json_int_t)cpus,
                             "memory_mb", (json_int_t)MAX(memory_mb, cpus * kind->step_mb));
    }
    if (!cpus)
        error_set(err, ENOTSUP, "a Fly Machine cannot have %g %s CPUs; ask for %s",
                  (double)limits->cpu_millis / 1000, kind->name, kind->counts_text);
    else
        error_set(err, ENOTSUP,
                  "a Fly Machine with %ju %s CPUs has at most %s of memory; ask for less, for more "
                  "CPUs or for another --fly-cpu-kind",
                  (uintmax_t)cpus, kind->name, units_size(cpus * kind->most_mb * MIB).text);
    return NULL;
}

/* Drops the symbols and debugging information, which are half of an unstripped file. */
static int strip(struct buffer *program, struct error *err)
{
    Elf64_Ehdr header = { 0 };
    uint64_t end = sizeof header;
    if (program->length >= sizeof header)
        memcpy(&header, program->data, sizeof header);
    if (header.e_machine != EM_X86_64 ||
        header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr) > program->length)
        return fail(err, ENOTSUP,
                    "Fly Machines are x86-64 and this cubby's guest is not; put one that is in the "
                    "image as " FLY_GUEST ", and turn --fly-send-guest off");
    for (size_t i = 0; i < header.e_phnum; i++) {
        Elf64_Phdr segment;
        memcpy(&segment, program->data + header.e_phoff + i * sizeof segment, sizeof segment);
        end = MAX(end, segment.p_offset + segment.p_filesz);
    }
    header.e_shoff = header.e_shnum = header.e_shstrndx = 0;
    memcpy(program->data, &header, sizeof header);
    program->length = MIN(program->length, end);
    return 0;
}

static int add_guest(json_t *config, struct error *err)
{
    scoped_buffer program = { 0 }, encoded = { 0 };
    scoped_free char *path = program_path("cubby-guest", err);
    if (!path)
        return error_result(err);
    if (file_read(AT_FDCWD, path, GUEST_MAX, &program) < 0)
        return fail(err, errno, "cannot read %s: %m", path);
    if (strip(&program, err) < 0)
        return error_result(err);
    base64_encode(&encoded, program.data, program.length);
    json_put(config, "files",
             json_pack("[{ss ss si}]", "guest_path", FLY_GUEST, "raw_value", buffer_text(&encoded),
                       "mode", 0700));
    return 0;
}

static json_t *main_process(const struct record *record)
{
    scoped_free char *expiry = backend_expiry_argument(record);
    return json_pack("[sss s oo]", FLY_GUEST, "fly", "serve", expiry,
                     json_format("%ju", (uintmax_t)record->limits.memory_bytes),
                     json_format("%ju", (uintmax_t)record->limits.pids));
}

static json_t *fly_config_request(const struct record *record, struct error *err)
{
    const json_t *box = record->box;
    scoped_json *exec = main_process(record);
    /* With no restart, the guest's end is the Machine's. With no services, nothing is public. */
    scoped_json *config = json_pack(
        "{ss sO s{sO} s[{sO ss sb}] s{ss} sb s{ss} s{ss ss} s{sb} s{ss}}", "image", record->image,
        "guest", json_object_get(box, "size"), "init", "exec", exec, "processes", "exec", exec,
        "user", "root", "ignore_app_secrets", true, "restart", "policy", "no", "auto_destroy",
        record->temporary, "rootfs", "persist", record->temporary ? "never" : "always",
        "stop_config", "signal", "SIGTERM", "timeout", "20s", "dns", "skip_registration", true,
        "metadata", "cubby_sandbox", record->id);
    if (!config) {
        error_set(err, EBADMSG, "the sandbox's record is damaged at 'box'");
        return NULL;
    }
    json_int_t root_disk_gb = json_integer_value(json_object_get(box, "root_disk_gb"));
    if (root_disk_gb)
        json_put(json_object_get(config, "rootfs"), "size_gb", json_integer(root_disk_gb));
    if (json_is_true(json_object_get(box, "send_guest")) && add_guest(config, err) < 0)
        return NULL;
    return json_pack("{ss* ss* sO sb sb}", "name", json_member_text(box, "name"), "region",
                     json_member_text(box, "region"), "config", config, "skip_secrets", true,
                     "skip_service_registration", true);
}

static const char *const states_gone[] = { "destroying", "destroyed", NULL };
static const char *const states_at_rest[] = { "stopped", "suspended", "failed", NULL };

/* These go into URLs, flyctl's arguments and messages. */
static bool copy_word(const json_t *object, const char *key, char out[FLY_WORD_MAX + 1])
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    const char *text = json_member_text(object, key);
    bool good = text && *text && strlen(text) <= FLY_WORD_MAX && !text[strspn(text, letters)];
    snprintf(out, FLY_WORD_MAX + 1, "%s", good ? text : "");
    return good;
}

bool fly_observation_parse(const json_t *json, const char *name, struct fly_observation *out)
{
    const char *its_name = json_member_text(json, "name");
    const json_t *event;
    double newest = -1;
    size_t i;
    *out = (struct fly_observation){ .exit_code = -1 };
    json_array_foreach (json_object_get(json, "events"), i, event) {
        const json_t *end = json_object_get(json_object_get(event, "request"), "exit_event");
        double at = json_number_value(json_object_get(event, "timestamp"));
        if (!json_is_object(end) || at <= newest)
            continue;
        newest = at;
        out->exit_code = (int)(json_integer_value(json_object_get(end, "exit_code")) & 0xff);
        out->out_of_memory = json_is_true(json_object_get(end, "oom_killed"));
    }
    copy_word(json, "instance_id", out->version);
    copy_word(json, "state", out->state);
    return its_name && text_equal(its_name, name) && copy_word(json, "id", out->id);
}

void fly_observation_explain(const struct fly_observation *observation, struct error *err)
{
    if (observation->out_of_memory)
        error_append(err, "; it ran out of memory");
    else if (observation->exit_code > 0)
        error_append(err, "; its main process ended with status %d, and `fly logs` may say why",
                     observation->exit_code);
}

static int find(const struct fly_site *site, struct fly_machine *machine, struct error *err)
{
    scoped_json *all = NULL;
    const json_t *one;
    struct fly_observation observation;
    size_t i;
    if (*machine->id)
        return 0;
    if (fly_api_call(site, &(struct fly_request){ "GET", .rest = "?summary=true" }, &all, err) < 0)
        return error_result(err);
    if (!json_is_array(all))
        return fail(err, ENOTSUP, "Fly's list of Machines is not a list");
    json_array_foreach (all, i, one) {
        if (fly_observation_parse(one, machine->name, &observation) &&
            text_index(states_gone, observation.state) < 0) {
            memcpy(machine->id, observation.id, sizeof machine->id);
            return 0;
        }
    }
    return fail(err, ENOENT, "the app has no Machine %s", machine->name);
}

/* Makes it, or finds the one that an earlier try made. Sets the id. */
static int fly_machine_create(const struct fly_site *site, const struct record *record,
                              struct fly_machine *machine, struct error *err)
{
    scoped_json *body = fly_config_request(record, err), *reply = NULL;
    struct fly_observation observation;
    if (!body)
        return error_result(err);
    int result = fly_api_call(site, &(struct fly_request){ "POST", .body = body }, &reply, err);
    if (result < 0 && result != -EEXIST)
        return result;
    if (fly_observation_parse(reply, machine->name, &observation))
        memcpy(machine->id, observation.id, sizeof machine->id);
    /* The list can lag behind. The site's deadline ends this. */
    while ((result = find(site, machine, err)) == -ENOENT)
        clock_sleep_ms(LOOK_AGAIN_MS);
    return result;
}

int fly_machine_look(const struct fly_site *site, struct fly_machine *machine,
                     struct fly_observation *out, struct error *err)
{
    scoped_json *reply = NULL;
    *out = (struct fly_observation){ .exit_code = -1 };
    if (find(site, machine, err) < 0 ||
        fly_api_call(site, &(struct fly_request){ "GET", machine->id }, &reply, err) < 0)
        return error_result(err);
    if (!fly_observation_parse(reply, machine->name, out))
        return fail(err, ENOTSUP, "Machine %s is not the one that cubby made", machine->id);
    if (text_index(states_gone, out->state) >= 0)
        return fail(err, ENOENT, "Machine %s has been destroyed", machine->id);
    return 0;
}

/* 1 if it got there. Otherwise the caller looks again, which also tells of any failure. */
static int await_state(const struct fly_site *site, const struct fly_observation *observation,
                       const char *state, struct error *err)
{
    uint64_t seconds = fly_site_time_left_ms(site) / SECOND_MS;
    if (seconds < 2)
        return fail(err, ETIMEDOUT, "Machine %s is still %s, and not %s", observation->id,
                    observation->state, state);
    scoped_free char *rest =
        xformat("/wait?state=%s&timeout=%u%s%s", state, (unsigned)MIN(seconds - 1, WAIT_SECONDS),
                *observation->version ? "&instance_id=" : "", observation->version);
    return fly_api_call(site, &(struct fly_request){ "GET", observation->id, rest }, NULL, err) ==
           0;
}

int fly_machine_run(const struct fly_site *site, struct fly_machine *machine, bool wake,
                    struct error *err)
{
    for (struct fly_observation now; fly_machine_look(site, machine, &now, err) == 0;) {
        if (text_equal(now.state, "started"))
            return 0;
        bool at_rest = text_index(states_at_rest, now.state) >= 0;
        if ((at_rest && !wake) || text_equal(now.state, "launch_failed")) {
            error_set(err, ENOTSUP, "Machine %s did not start, and is %s", now.id, now.state);
            fly_observation_explain(&now, err);
            return error_result(err);
        }
        if (at_rest) {
            int result =
                fly_api_call(site, &(struct fly_request){ "POST", now.id, "/start" }, NULL, err);
            if (result == -EBUSY)
                continue;
            if (result < 0)
                return result;
            wake = false;
        }
        bool stopping = wake && text_equal(now.state, "stopping");
        int arrived = await_state(site, &now, stopping ? "stopped" : "started", err);
        if (arrived < 0 || (arrived && !stopping))
            return MIN(arrived, 0);
    }
    return error_result(err);
}

static int stop(const struct fly_site *site, struct fly_machine *machine, struct error *err)
{
    for (struct fly_observation now; fly_machine_look(site, machine, &now, err) == 0;) {
        /* A suspended one has processes in its saved memory. */
        if (text_equal(now.state, "stopped") || text_equal(now.state, "failed"))
            return 0;
        scoped_json *body = json_pack("{ss ss}", "signal", "SIGTERM", "timeout", "20s");
        int result = 0;
        if (!text_equal(now.state, "stopping"))
            result = fly_api_call(site, &(struct fly_request){ "POST", now.id, "/stop", body },
                                  NULL, err);
        if (result == 0)
            result = await_state(site, &now, "stopped", err);
        if (result && result != -EBUSY)
            return MIN(result, 0);
    }
    return error_result(err);
}

static bool renew(const struct fly_site *site, const struct fly_machine *machine)
{
    /* Leaves time to delete it instead. */
    struct fly_site sooner = *site;
    sooner.deadline_ms -= fly_site_time_left_ms(site) / 3;
    scoped_json *body =
        json_pack("{s[sss] si}", "command", FLY_GUEST, "fly", "renew", "timeout", RENEW_SECONDS);
    for (int tries = 0; tries < RENEW_TRIES; tries++) {
        scoped_json *reply = NULL;
        if (fly_api_call(&sooner, &(struct fly_request){ "POST", machine->id, "/exec", body },
                         &reply, &(struct error){ 0 }) < 0)
            return false;
        const char *said = json_member_text(reply, "stdout");
        if (said && strstr(said, FLY_RENEWED))
            return true;
    }
    return false;
}

static int fly_machine_delete(const struct fly_site *site, struct fly_machine *machine,
                              struct error *err)
{
    int result = find(site, machine, err);
    if (result < 0)
        return result == -ENOENT ? 0 : result;
    const struct fly_request request = { "DELETE", machine->id, "?force=true" };
    while ((result = fly_api_call(site, &request, NULL, err)) == -EBUSY) {
        struct fly_observation now;
        if ((result = fly_machine_look(site, machine, &now, err)) < 0)
            break;
    }
    return result == -ENOENT ? 0 : result;
}

/* Fly would erase a temporary Machine's disk at a stop. So it stays up with a new guest, which
 * ends it unless a keeper comes soon. */
int fly_machine_halt(const struct fly_site *site, struct fly_machine *machine, bool temporary,
                     struct error *err)
{
    int result = find(site, machine, err);
    if (result == 0 && !temporary)
        result = stop(site, machine, err);
    else if (result == 0 && !renew(site, machine))
        result = fly_machine_delete(site, machine, err);
    return result == -ENOENT ? 0 : result;
}

struct claim {
    struct fly_machine machine; /* With no claim, the name is "". */
    uint64_t doubt_until_ms;    /* By the wall clock. */
};

static void copy_member(const json_t *object, const char *key, char out[FLY_WORD_MAX + 1])
{
    const char *text = json_member_text(object, key);
    snprintf(out, FLY_WORD_MAX + 1, "%s", text ? text : "");
}

static int load(int dir_fd, struct claim *claim, struct error *err)
{
    scoped_buffer text = { 0 };
    *claim = (struct claim){ 0 };
    if (file_read(dir_fd, CLAIM, KIB, &text) < 0)
        return errno == ENOENT ? 0 : fail(err, errno, "cannot read the sandbox's " CLAIM ": %m");
    scoped_json *json = json_loads(buffer_text(&text), 0, NULL);
    copy_member(json, "name", claim->machine.name);
    copy_member(json, "id", claim->machine.id);
    claim->doubt_until_ms = (uint64_t)json_integer_value(json_object_get(json, "doubt_until_ms"));
    return *claim->machine.name ? 0 : fail(err, EBADMSG, "the sandbox's " CLAIM " is damaged");
}

static int save(const struct box_spec *spec, const struct fly_machine *machine,
                uint64_t doubt_until_ms, struct error *err)
{
    scoped_json *json = json_pack("{ss ss sI}", "name", machine->name, "id", machine->id,
                                  "doubt_until_ms", (json_int_t)doubt_until_ms);
    scoped_free char *text = json_dumps(json, 0);
    if (!text ||
        file_replace(spec->dir_fd, CLAIM, text, strlen(text), !spec->record->temporary) < 0)
        return fail(err, errno, "cannot write the sandbox's " CLAIM ": %m");
    return 0;
}

static int delete_claimed(const struct fly_site *site, struct claim *claim, struct error *err)
{
    bool in_doubt = clock_wall_ms() < claim->doubt_until_ms;
    if (*claim->machine.name && fly_machine_delete(site, &claim->machine, err) < 0)
        return error_result(err);
    if (in_doubt && !*claim->machine.id)
        return fail(err, EBUSY, "Fly may still be making Machine %s; try again in a minute",
                    claim->machine.name);
    return 0;
}

struct fly_machine fly_claim_wanted(const struct record *record)
{
    struct fly_machine machine = { 0 };
    copy_member(record->box, "name", machine.name);
    return machine;
}

int fly_claim_settle(const struct box_spec *spec, const struct fly_site *site,
                     struct fly_machine *machine, struct error *err)
{
    struct claim claim;
    *machine = fly_claim_wanted(spec->record);
    if (load(spec->dir_fd, &claim, err) < 0)
        return error_result(err);
    if (text_equal(claim.machine.name, machine->name))
        *machine = claim.machine;
    else if (delete_claimed(site, &claim, err) < 0)
        return fail_context(err, "cannot delete the Machine from before the reset");
    else
        unlinkat(spec->dir_fd, CLAIM, 0);
    return 0;
}

int fly_claim_create(const struct box_spec *spec, const struct fly_site *site,
                     struct fly_machine *machine, struct error *err)
{
    struct claim earlier;
    if (load(spec->dir_fd, &earlier, err) < 0 ||
        save(spec, machine, clock_wall_ms() + fly_site_time_left_ms(site) + DOUBT_MS, err) < 0)
        return error_result(err);
    if (fly_machine_create(site, spec->record, machine, err) == 0)
        return save(spec, machine, 0, err);
    save(spec, machine,
         err->code == ETIMEDOUT ? clock_wall_ms() + DOUBT_MS : earlier.doubt_until_ms,
         &(struct error){ 0 });
    return error_result(err);
}

int fly_claim_delete(const struct box_spec *spec, const struct fly_site *site, struct error *err)
{
    struct claim claim;
    if (load(spec->dir_fd, &claim, err) < 0)
        claim.machine = fly_claim_wanted(spec->record);
    return delete_claimed(site, &claim, err);
}
