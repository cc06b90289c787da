#include "backend/fly/site.h"

#include "base/clock.h"
#include "store/document.h"

#define BOX_VERSION 1

json_t *fly_site_describe(const struct settings *settings, struct error *err)
{
    const struct fly_settings *fly = &settings->fly;
    if (!fly->app) {
        error_set(err, ENOTSUP,
                  "the fly backend needs an app for its Machines; make one with `fly apps create "
                  "NAME --network NAME`, and give --fly-app");
        return NULL;
    }
    scoped_free char *pace_file = xformat("%s/fly-pace", settings->state_dir);
    json_t *box =
        json_pack("{si ss ss ss* ss ss ss* sI sb}", "version", BOX_VERSION, "api", fly->api, "app",
                  fly->app, "token_file", fly->token_file, "program", fly->program, "pace_file",
                  pace_file, "region", fly->region, "root_disk_gb",
                  (json_int_t)(fly->rootfs_bytes / GIB), "send_guest", fly->send_guest);
    if (box && (!fly->token_file || json_member_text(box, "token_file")))
        return box;
    json_decref(box);
    error_set(err, EINVAL, "the paths in --state-dir and the --fly settings must be UTF-8");
    return NULL;
}

int fly_site_open(struct fly_site *site, const json_t *box, uint64_t patience_ms, struct error *err)
{
    if (document_check(box, BOX_VERSION, "the Machine", err) < 0 && err->reason != REASON_DAMAGED)
        return error_result(err);
    *site = (struct fly_site){ .api = json_member_text(box, "api"),
                               .app = json_member_text(box, "app"),
                               .token_file = json_member_text(box, "token_file"),
                               .program = json_member_text(box, "program"),
                               .pace_file = json_member_text(box, "pace_file"),
                               .deadline_ms = clock_now_ms() + patience_ms };
    if (!site->api || !site->app || !site->program || !site->pace_file)
        return fail(err, EBADMSG, "the sandbox's record is damaged at 'box'");
    return 0;
}

uint64_t fly_site_time_left_ms(const struct fly_site *site)
{
    return site->deadline_ms - MIN(site->deadline_ms, clock_now_ms());
}
