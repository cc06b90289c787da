/* The fly backend: each sandbox is a Fly Machine. */
#include "backend/fly/api.h"
#include "backend/fly/box.h"
#include "backend/fly/console.h"
#include "backend/fly/size.h"
#include "backend/fly/token.h"
#include "backend/remote_image.h"
#include "base/clock.h"

#define PROBE_PATIENCE_MS (20 * SECOND_MS)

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
    .carriage = CARRIAGE_RESUMED,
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
