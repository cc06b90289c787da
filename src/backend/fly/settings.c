#include "store/settings.h"

#include <errno.h>

/* It goes into URLs and flyctl's arguments. */
static int check_name(const char *value, struct error *err)
{
    size_t length = strspn(value, "abcdefghijklmnopqrstuvwxyz0123456789-");
    if (!length || length > 63 || value[length] || *value == '-')
        return fail(err, EINVAL, "write up to 63 lower-case letters, digits and dashes");
    return 0;
}

static int check_api(const char *value, struct error *err)
{
    if ((text_starts(value, "https://") && !strpbrk(value, "@?#")) ||
        text_starts(value, FLY_API_SOCKET "/") || text_equal(value, "http://_api.internal:4280"))
        return 0;
    return fail(err, EINVAL,
                "the token is sent there, so give https://HOST, " FLY_API_SOCKET
                "/PATH or, inside Fly's network, http://_api.internal:4280");
}

static int check_program(const char *value, struct error *err)
{
    if (!*value || (*value != '/' && strchr(value, '/')))
        return fail(err, EINVAL, "give a name on the PATH, or an absolute path");
    return 0;
}

/* clang-format off */
const struct setting settings_fly[] = {
    { "fly-app", SETTING_TEXT, SETTING_FIXED(fly.app), .placeholder = "NAME",
      .check = check_name, .help = "The Fly app that holds the Machines." },
    { "fly-region", SETTING_TEXT, SETTING_FIXED(fly.region), .placeholder = "CODE",
      .check = check_name, .default_note = "Fly's choice",
      .help = "The region of new Machines, such as ams." },
    { "fly-token-file", SETTING_PATH, SETTING_AT(fly.token_file), .placeholder = "FILE",
      .default_note = "the variable " FLY_TOKEN_VARIABLE, .help = "A file with Fly's API token." },
    { "fly-cpu-kind", SETTING_CHOICE, SETTING_FIXED(fly.cpu_kind), .placeholder = "KIND",
      .initial = "shared", .choices = (const char *const[]){ "shared", "performance", NULL },
      .help = "The CPUs of new Machines: shared or performance." },
    { "fly-root-disk", SETTING_SIZE, SETTING_FIXED(fly.rootfs_bytes), .placeholder = "SIZE",
      .min = GIB, .max = 50 * GIB, .default_note = "Fly's own",
      .help = "The size of a Machine's root disk, in whole gigabytes." },
    { "fly-api", SETTING_TEXT, SETTING_FIXED(fly.api), .placeholder = "URL",
      .initial = "https://api.machines.dev", .check = check_api,
      .help = "Where the Machines API is." },
    { "fly-program", SETTING_TEXT, SETTING_FIXED(fly.program), .placeholder = "PROGRAM",
      .initial = "flyctl", .check = check_program, .help = "Fly's client, which carries the link." },
    { "fly-send-guest", SETTING_SWITCH, SETTING_FIXED(fly.send_guest), .initial = "on",
      .help = "Send the guest with each new Machine. If off, the image has it as /.cubby/guest." },
    { 0 },
};
/* clang-format on */
