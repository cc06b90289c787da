#include "backend/backend.h"

#include "storage/image/reference.h"
#include "storage/image/skeleton.h"

#define OWNED_ORPHAN_MS MINUTE_MS

static const struct backend *const backends[] = { &backend_native, &backend_docker,
                                                  &backend_podman, &backend_kubernetes,
                                                  &backend_qemu,   &backend_vmware,
                                                  &backend_fly };

const struct backend *backend_find(const char *name, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (text_equal(backends[i]->name, name))
            return backends[i];
    error_set(err, ENOTSUP, "this cubby has no backend '%.80s'; it has", name);
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        error_append(err, "%s %s", i ? "," : "", backends[i]->name);
    return NULL;
}

int backend_check_network(const struct backend *backend, uint64_t mode, struct error *err)
{
    if (mode != NETWORK_NAT || backend->nat)
        return 0;
    return fail(err, ENOTSUP, "the %s backend has no network nat, because %s; use network web",
                backend->name, backend->why_no_nat);
}

int backend_use_own_image(const struct box_order *order, struct record *record, struct error *err)
{
    return image_choose(order->store, order->settings, order->image, order->tool_chose,
                        order->watcher, record, err);
}

const char *backend_default_image(const struct settings *settings)
{
    return text_equal(settings->image, IMAGE_HOST) ? BACKEND_DEFAULT_IMAGE : settings->image;
}

bool backend_may_pull(const struct box_order *order, const struct reference *reference)
{
    return !order->tool_chose ||
           image_tool_may_pull(order->settings, backend_default_image(order->settings), reference);
}

bool box_is_running(int dir_fd, const struct record *record)
{
    return store_is_running(dir_fd) || json_is_true(json_object_get(record->box, "running"));
}

void backend_sweep_all(const struct store *store)
{
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (backends[i]->storage && backends[i]->storage->sweep)
            backends[i]->storage->sweep(store);
}

const char *enforcement_name(enum enforcement enforcement)
{
    static const char *const names[] = {
        [ENFORCED_NOT] = "none",          [ENFORCED_CGROUP] = "cgroup",
        [ENFORCED_RLIMIT] = "rlimit",     [ENFORCED_AFFINITY] = "affinity",
        [ENFORCED_WATCH] = "best effort", [ENFORCED_ENGINE] = "engine",
        [ENFORCED_MACHINE] = "machine",
    };
    return names[enforcement];
}

char *backend_expiry_argument(const struct record *record)
{
    uint64_t end_ms = record->created_ms + record->lifetime_ms, now_ms = clock_wall_ms();
    /* A box with an owner has a keeper for as long as the owner lives. */
    return xformat("%llu,%d,%llu",
                   (unsigned long long)(record->creator ? OWNED_ORPHAN_MS
                                                        : MAX(record->idle_ms, OWNED_ORPHAN_MS)),
                   !record->creator,
                   (unsigned long long)(record->temporary
                                            ? end_ms - MIN(end_ms, now_ms) + OWNED_ORPHAN_MS
                                            : 0));
}

static int check_image(const struct box_order *order, const char *name, struct error *err)
{
    const struct settings *settings = order->settings;
    scoped_reference wanted = { 0 };
    if (text_equal(name, IMAGE_HOST))
        return fail(err, ENOTSUP,
                    "the %s backend cannot use the image host; name a container image",
                    settings->backend);
    if (reference_parse(&wanted, name, err) < 0)
        return error_result(err);
    if (!backend_may_pull(order, &wanted))
        return fail(err, EPERM,
                    "a tool call may not use the image '%.200s'. The operator can pass "
                    "--allow-image; the default is %.200s",
                    name, backend_default_image(settings));
    return 0;
}

int remote_image_choose(const struct box_order *order, struct record *record, struct error *err)
{
    scoped_strings usual = { 0 };
    const char *name = !order->tool_chose && text_equal(order->image, IMAGE_HOST)
                           ? backend_default_image(order->settings)
                           : order->image;
    if (check_image(order, name, err) < 0)
        return error_result(err);
    record->image = xstrdup(name);
    skeleton_environment(&usual);
    for (size_t i = 0; i < usual.count; i++)
        if (!text_starts(usual.items[i], "PATH="))
            strings_assign(&record->env, usual.items[i]);
    return 0;
}

int remote_image_list(const struct settings *settings, struct strings *names, struct error *err)
{
    (void)err;
    strings_add(names, backend_default_image(settings));
    for (size_t i = 0; i < settings->allow_images.count; i++) {
        const char *pattern = settings->allow_images.items[i];
        if (!strpbrk(pattern, "*?[") && !strings_contain(names, pattern))
            strings_add(names, pattern);
    }
    return 0;
}
