#include "backend/container/supply.h"

#include <sha2.h>

#include "base/program.h"
#include "base/random.h"

char *supply_volume_name(struct error *err)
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
int supply_guest(const struct site *site, const char *volume, struct error *err)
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
