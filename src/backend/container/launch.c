#include "backend/container/launch.h"

#include <poll.h>
#include <sha2.h>

#include "backend/container/labels.h"
#include "base/capability.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "base/random.h"
#include "guest/boxes/names.h"
#include "link/account.h"

#define CPU_PERIOD_US 100000
#define LAST_WORDS_MS 10000
#define SILENCE_MS 3000

static uint64_t workload_capabilities(const struct site *site)
{
    json_int_t dropped = json_integer_value(json_object_get(site->plan.options, "dropped"));
    return CAPS_WORKLOAD & ~(uint64_t)dropped;
}

static void add_capabilities(const struct site *site, struct strings *words)
{
    uint64_t kept = workload_capabilities(site) | CONTAINER_GUEST_CAPS | CONTAINER_SETUP_CAPS;
    strings_add(words, "--cap-drop=ALL");
    for (unsigned cap = 0; container_capability_name(cap); cap++)
        if (kept >> cap & 1)
            strings_adopt(words, xformat("--cap-add=%s", container_capability_name(cap)));
}

static void add_limits(const struct site *site, struct strings *words)
{
    const struct limits *limits = &site->record->limits;
    strings_adopt(words, xformat("--memory=%ju", (uintmax_t)limits->memory_bytes));
    strings_adopt(words, xformat("--memory-swap=%ju", (uintmax_t)limits->memory_bytes));
    strings_adopt(words, xformat("--pids-limit=%ju", (uintmax_t)limits->pids + SPARE_SLOTS));
    /* Not --cpus, which Docker refuses when it is more than the machine has. */
    if (limits->cpu_millis) {
        strings_adopt(words, xformat("--cpu-period=%d", CPU_PERIOD_US));
        strings_adopt(words, xformat("--cpu-quota=%ju",
                                     (uintmax_t)limits->cpu_millis * (CPU_PERIOD_US / 1000)));
    }
    if (site->plan.limits_disk)
        strings_adopt(words, xformat("--storage-opt=size=%ju", (uintmax_t)limits->disk_bytes));
}

/* The operator's own flags may change these. */
static void add_defaults(const struct site *site, struct strings *words)
{
    uintmax_t memory = site->record->limits.memory_bytes;
    words_add(words, WORDS("--hostname=" BOX_HOSTNAME, "--ipc=private"));
    strings_adopt(words, xformat("--shm-size=%ju", memory / 2));
    if (!site->plan.read_only)
        return;
    /* Volumes, so that they outlast a restart. They start with what the image has there. */
    words_add(words,
              WORDS("--read-only", "--volume=/workspace", "--volume=/root", "--volume=/tmp"));
    struct account user;
    if (account_parse(site->record->user, &user) && user.uid)
        strings_adopt(words, xformat("--volume=%s", user.home));
    strings_adopt(words, xformat("--tmpfs=/run:size=%ju", memory / 8));
    strings_adopt(words, xformat("--tmpfs=/var/tmp:exec,mode=1777,size=%ju", memory / 4));
}

static void add_options(const json_t *options, struct strings *words)
{
    scoped_strings security = { 0 };
    scoped_free char *runtime = json_name_value(json_object_get(options, "runtime"));
    if (runtime)
        strings_adopt(words, xformat("--runtime=%s", runtime));
    json_names_value(json_object_get(options, "security_opts"), &security);
    for (size_t i = 0; i < security.count; i++)
        if (!text_starts(security.items[i], "no-new-privileges")) /* That is always on. */
            strings_adopt(words, xformat("--security-opt=%s", security.items[i]));
    json_names_value(json_object_get(options, "flags"), words);
    /* If the last of those lacks its value, it takes this, which is said twice for the purpose. */
    strings_add(words, "--interactive");
}

static void add_command(const struct site *site, struct strings *words)
{
    const struct record *record = site->record;
    strings_add(words, "--entrypoint=" CONTAINER_GUEST);
    strings_adopt(words, site->plan.base ? xformat(SNAPSHOT_REPOSITORY ":%s", site->plan.base)
                                         : xstrdup(record->image_id));
    words_add(words, WORDS("container", "serve"));
    strings_adopt(words, backend_expiry_argument(record));
    strings_adopt(words, xformat("%ju", (uintmax_t)workload_capabilities(site)));
    strings_adopt(
        words, xformat("%ju", site->plan.limits_disk ? (uintmax_t)record->limits.disk_bytes : 0));
}

/* Adds all that follows `run` or `create`. `volume` has the guest. */
static int flags_add(const struct site *site, const char *volume, struct strings *words,
                     struct error *err)
{
    add_defaults(site, words);
    add_options(site->plan.options, words);
    /* A log would keep all that crosses the link. A health check would run the image's programs
     * with the guest's capabilities. */
    words_add(words, WORDS("--interactive", "--pull=never", "--network=none", "--user=0:0",
                           "--workdir=/", "--init=false", "--stop-signal=9", "--log-driver=none",
                           "--no-healthcheck", "--security-opt=no-new-privileges"));
    words_add(words, site->engine.engine_kind->create_flags);
    strings_adopt(words, xformat("--name=%s", site->plan.container));
    /* Without nocopy, an image could fill the volume while it is empty. */
    strings_adopt(words, xformat("--volume=%s:" CONTAINER_FOLDER ":ro,nocopy", volume));
    add_capabilities(site, words);
    add_limits(site, words);
    if (labels_add(site, false, words, err) < 0)
        return error_result(err);
    add_command(site, words);
    return 0;
}

/* The caller frees the name. */
static char *supply_volume_name(struct error *err)
{
    char hash[SHA256_DIGEST_STRING_LENGTH];
    scoped_free char *path = program_path("cubby-guest", err);
    if (path && SHA256File(path, hash))
        return xformat("cubby-guest-%.20s", hash);
    if (path)
        error_set(err, errno, "cannot read %s: %m", path);
    return NULL;
}

/* The copy arrives under a passing name, and renames itself once it is whole and seen to run. The
 * container needs some image, but runs nothing of it. Every sandbox shares the volume, so while it
 * is writable it lies at a path where the image cannot have put a link or a VOLUME. */
/* Makes the volume if need be, and puts the guest in it. Any number may do that at once. */
static int supply_guest(const struct site *site, const char *volume, struct error *err)
{
    const struct engine *engine = &site->engine;
    scoped_free char *guest = program_path("cubby-guest", err);
    scoped_free char *name = random_name("cubby-supply-", 12);
    scoped_free char *mount = xformat("--volume=%s:/%s:nocopy", volume, name);
    scoped_free char *copy = xformat("/%s/%s", name, name);
    scoped_free char *installed = xformat("/%s/" CONTAINER_GUEST_NAME, name);
    scoped_free char *target = xformat("%s:%s", name, copy);
    if (!guest)
        return error_result(err);
    int result = engine_do(engine,
                           WORDS("create", "--name", name, "--label=cubby.temporary=true", mount,
                                 "--pull=never", "--network=none", "--no-healthcheck", "--user=0:0",
                                 "--workdir=/", "--cap-drop=ALL", "--cap-add=DAC_OVERRIDE",
                                 "--security-opt=no-new-privileges", "--entrypoint", copy,
                                 site->record->image_id, "container", "install", copy, installed),
                           err);
    if (result == 0)
        result = engine_do(engine, WORDS("cp", guest, target), err);
    if (result == 0)
        result = engine_do(engine, WORDS("start", "--attach", name), err);
    engine_remove_container(engine, name, &(struct error){ 0 });
    return result < 0 ? fail_context(err, "cannot bring the guest to the engine") : 0;
}

void launched_fini(struct launched *launched)
{
    program_close(&launched->stream);
    fd_drop(&launched->fd);
}

/* An engine that cannot apply a limit warns, and goes on without it. It warns as it makes the
 * container, and need not do so again at a start. */
static int check_warnings(struct buffer *said, struct error *err)
{
    if (!strcasestr(buffer_text(said), "discarded") &&
        !strcasestr(buffer_text(said), "limits are not supported"))
        return 0;
    error_set(err, ENOTSUP,
              "the engine cannot enforce the sandbox's limits; it needs the memory, cpu and pids "
              "cgroup controllers, and cgroup v2 if it is rootless. It says");
    program_quote((struct bytes){ said->data, said->length }, err);
    return error_result(err);
}

static int check_stream(const struct launched *launched, struct error *err)
{
    scoped_buffer said = { 0 };
    capture_read(launched->stream.errors_fd, &said);
    return check_warnings(&said, err);
}

static bool is_running(const struct site *site)
{
    scoped_json *container = NULL;
    return site_inspect(site, &container, &(struct error){ 0 }) == 0 &&
           engine_state_is(container, "Running");
}

enum first_sign { SIGN_NONE, SIGN_SPOKE, SIGN_RUNS_UNHEARD };

/* Podman's service now and then starts a container without passing on its first output. */
static enum first_sign await_sign(const struct site *site, int fd)
{
    uint64_t end_ms = clock_now_ms() + site->record->boot_timeout_ms;
    for (bool running = false; clock_now_ms() < end_ms; running = is_running(site)) {
        if (fd_wait(fd, POLLIN, SILENCE_MS) > 0)
            return SIGN_SPOKE;
        if (running)
            return SIGN_RUNS_UNHEARD;
    }
    return SIGN_NONE;
}

/* Runs a command that attaches to the container as it starts, and waits for the guest. */
static int attach(const struct site *site, const struct strings *words, struct launched *launched,
                  struct error *err)
{
    char greeting = 0;
    if ((launched->fd = engine_stream(&site->engine, words, &launched->stream, err)) < 0)
        return error_result(err);
    enum first_sign sign = await_sign(site, launched->fd);
    if (sign == SIGN_RUNS_UNHEARD) {
        int result = check_stream(launched, err);
        launched_fini(launched); /* The first stream then comes from `exec`. */
        return result;
    }
    if (sign == SIGN_NONE) {
        error_set(err, ETIMEDOUT, "the container did not start within --boot-timeout");
    } else if (read(launched->fd, &greeting, 1) == 1 && greeting == CONTAINER_GREETING) {
        if (check_stream(launched, err) == 0)
            return 0;
    } else {
        fd_wait(launched->stream.pid_fd, POLLIN, LAST_WORDS_MS);
        error_set(err, ENOTSUP, "`%s %s` failed", site->engine.engine_kind->program,
                  words->items[0]);
        program_explain(&launched->stream, err);
        err->code = engine_classify(err->text);
    }
    launched_fini(launched);
    return error_result(err);
}

static int start_stopped(const struct site *site, struct launched *launched, struct error *err)
{
    scoped_strings words = { 0 };
    words_add(&words, WORDS("start", "--attach", "--interactive", site->plan.container));
    return attach(site, &words, launched, err);
}

/* The guest cannot write these on a read-only root, so they go in before it starts. */
static int copy_etc(const struct site *site, struct error *err)
{
    static const char resolver[] = BOX_RESOLVER, hosts[] = BOX_HOSTS_LOCAL BOX_HOSTS_OWN;
    scoped_fd etc = folder_make(site->dir_fd, "etc", 0755);
    if (etc < 0 || fchmod(etc, 0755) < 0 ||
        file_write(etc, "resolv.conf", resolver, strlen(resolver), 0644) < 0 ||
        file_write(etc, "hosts", hosts, strlen(hosts), 0644) < 0 ||
        fchmodat(etc, "resolv.conf", 0644, 0) < 0 || fchmodat(etc, "hosts", 0644, 0) < 0)
        return fail(err, errno, "cannot write the container's /etc: %m");
    scoped_free char *source = file_read_link(AT_FDCWD, fd_path(etc, NULL).text);
    scoped_free char *target = xformat("%s:/", site->plan.container);
    if (!source)
        return fail(err, errno, "cannot find the sandbox's folder: %m");
    return engine_do(&site->engine, WORDS("cp", source, target), err);
}

static int make(const struct site *site, const char *volume, struct launched *launched,
                struct error *err)
{
    const struct engine_kind *engine_kind = site->engine.engine_kind;
    bool in_steps = site->plan.read_only && !engine_kind->writes_resolver;
    scoped_strings words = { 0 };
    strings_add(&words, in_steps ? "create" : "run");
    if (!in_steps)
        words_add(&words, engine_kind->run_flags);
    if (flags_add(site, volume, &words, err) < 0)
        return error_result(err);
    if (!in_steps)
        return attach(site, &words, launched, err);
    scoped_buffer said = { 0 };
    struct engine_call create = { (const char *const *)words.items, ENGINE_QUICK_MS,
                                  .warnings = &said };
    if (engine_call(&site->engine, create, NULL, err) < 0 || check_warnings(&said, err) < 0 ||
        copy_etc(site, err) < 0)
        return error_result(err);
    return start_stopped(site, launched, err);
}

static bool lacks_quota(const struct site *site, const struct error *err)
{
    return site->plan.limits_disk && (strstr(err->text, "storage") || strstr(err->text, "quota"));
}

/* Whether the engine has the guest is found out by trying, which costs nothing when it has. */
static int start_new(struct site *site, struct launched *launched, struct error *err)
{
    scoped_free char *volume = supply_volume_name(err);
    if (!volume)
        return error_result(err);
    int result = make(site, volume, launched, err);
    /* Made anew, and not just started, so that the engine repeats any warning. */
    for (bool supplied = false; result == -ENOTSUP; result = make(site, volume, launched, err)) {
        bool lacks_guest = !supplied && strstr(err->text, CONTAINER_GUEST);
        if (lacks_guest)
            supplied = true;
        else if (lacks_quota(site, err))
            site->plan.limits_disk = false; /* The keeper watches the limit instead. */
        else
            break;
        if (engine_remove_container(&site->engine, site->plan.container, err) < 0 ||
            (lacks_guest && supply_guest(site, volume, err) < 0))
            return error_result(err);
    }
    if (result == 0 || result == -EEXIST)
        return result;
    /* It has no files yet, and may lack a limit that a second start would not warn of. */
    engine_remove_container(&site->engine, site->plan.container, &(struct error){ 0 });
    return result;
}

static int start_existing(struct site *site, struct launched *launched, struct error *err)
{
    scoped_json *container = NULL;
    if (site_inspect(site, &container, err) < 0)
        return err->code == ENOENT && site_was_made(site) ? site_fail_removed(site, err)
                                                          : error_result(err);
    /* The guest's last argument is the quota that the container was made with (flags.c). */
    const json_t *words = json_object_get(json_object_get(container, "Config"), "Cmd");
    const char *quota = json_string_value(json_array_get(words, json_array_size(words) - 1));
    site->plan.limits_disk &= quota && !text_equal(quota, "0");
    if (engine_state_is(container, "Paused"))
        return fail(err, ENOTSUP, "its container is paused; run `%s unpause %s`",
                    site->engine.engine_kind->program, site->plan.container);
    if (engine_state_is(container, "Running") || start_stopped(site, launched, err) == 0)
        return 0;
    /* Whatever is missing, it is not the container, which start_new() might remove. */
    if (err->code == ENOENT)
        err->code = ENOTSUP;
    return error_result(err);
}

int launch_container(struct site *site, struct launched *launched, struct error *err)
{
    *launched = (struct launched){ PROGRAM_NONE, -1 };
    int result = site->made || site->adopted ? start_existing(site, launched, err) : -ENOENT;
    if (result == -ENOENT) {
        result = start_new(site, launched, err);
        if (result == 0 && !site->made && !site->adopted)
            result = labels_complete(site, err);
    }
    if (result == -EEXIST) /* Another machine made it, or a keeper that was then killed. */
        result = start_existing(site, launched, err);
    if (result < 0 || site_was_made(site))
        return result;
    free(site->made);
    site->made = xstrdup(site->plan.container);
    return site_save(site, err);
}
