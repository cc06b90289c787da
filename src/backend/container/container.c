/* The docker and podman backends, which differ only in their dialect (engine.h). */
#include "backend/container/box.h"
#include "backend/container/images.h"
#include "backend/container/labels.h"
#include "backend/container/storage.h"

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
        .name = (engine), .carriage = CARRIAGE_RESUMED,                                            \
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
