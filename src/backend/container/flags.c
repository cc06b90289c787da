#include "backend/container/flags.h"

#include "backend/container/labels.h"
#include "base/capability.h"
#include "guest/boxes/container.h"
#include "guest/boxes/names.h"
#include "guest/boxes/spare_slots.h"

#define CPU_PERIOD_US 100000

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

int flags_add(const struct site *site, const char *volume, struct strings *words, struct error *err)
{
    add_defaults(site, words);
    add_options(site->plan.options, words);
    /* A log would keep all that crosses the link. A health check would run the image's programs
     * with the guest's capabilities. */
    words_add(words, WORDS("--interactive", "--pull=never", "--network=none", "--user=0:0",
                           "--workdir=/", "--init=false", "--stop-signal=9", "--log-driver=none",
                           "--no-healthcheck", "--security-opt=no-new-privileges"));
    words_add(words, site->engine.dialect->create_flags);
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
