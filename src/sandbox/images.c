#include "sandbox/images.h"

#include "base/random.h"
#include "keeper/keeper.h"
#include "storage/image/catalog.h"
#include "storage/image/image.h"

int images_check_base(const struct sandbox *sandbox, struct error *err)
{
    scoped_manifest manifest = { 0 };
    if (!sandbox->backend->traits.host_kernel || !sandbox->record.image_id)
        return fail(err, ENOTSUP, "an image is built from another, on the native backend");
    scoped_fd lease = catalog_open(sandbox->store, sandbox->record.image_id, &manifest, err);
    if (lease < 0)
        return lease;
    if (sandbox->record.files_in_memory)
        return fail(err, ENOTSUP,
                    "the state directory is on an overlay, which cannot hold a build; put "
                    "--state-dir on a volume");
    if (manifest.chain.keys.count >= LAYERS_MAX)
        return fail(err, E2BIG, "an image can have at most %d layers", LAYERS_MAX);
    return 0;
}

int images_adopt(const struct caller *caller, const char *id, const char *name,
                 const struct strings *variables, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_manifest manifest = { 0 };
    scoped_layer_draft draft = { 0 };
    scoped_fd hold = -1, lease = -1;
    if (sandbox_open_locked(caller, id, &sandbox, err) < 0 ||
        (lease = catalog_open(sandbox.store, sandbox.record.image_id, &manifest, err)) < 0 ||
        keeper_stop(sandbox.dir_fd, -1, err) < 0)
        return error_result(err);
    if (sandbox.record.snapshot)
        return fail(err, EBUSY, "sandbox '%s' was forked or checkpointed during the build", id);
    for (size_t i = 0; i < variables->count; i++)
        if (manifest_set_variable(&manifest, variables->items[i], err) < 0)
            return error_result(err);
    /* Nothing else has this content, so its name need not come from it. */
    scoped_free char *content = random_name("built ", 32);
    scoped_free char *key = layer_key(&manifest.chain, content);
    scoped_free char *files = xformat("%s/root", sandbox.record.upper);
    if ((hold = catalog_hold(sandbox.store, err)) < 0 ||
        layer_draft_init(&draft, sandbox.store, &manifest.chain.ids, err) < 0 ||
        layer_draft_adopt(&draft, sandbox.dir_fd, files, err) < 0 ||
        layer_draft_publish(&draft, key, err) < 0)
        return error_result(err);
    strings_add(&manifest.chain.keys, key);
    return catalog_add(sandbox.store, name, &manifest, err);
}
