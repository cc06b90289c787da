#include "store/settings.h"

#include <errno.h>

#include "link/protocol.h"

/* What follows a valid number at the start of `text`, or NULL. */
static const char *skip_side(const char *text)
{
    char *end;
    unsigned long side = strtoul(text, &end, 10);
    bool plain = *text >= '1' && *text <= '9';
    return plain && side >= DESKTOP_SIDE_MIN && side <= DESKTOP_SIDE_MAX ? end : NULL;
}

static int check_screen(const char *value, struct error *err)
{
    const char *rest = skip_side(value);
    if (!rest || *rest != 'x' || !(rest = skip_side(rest + 1)) || *rest)
        return fail(err, EINVAL,
                    "'%.40s' is not a screen size; write it like 1280x800, with each side from %d "
                    "to %d",
                    value, DESKTOP_SIDE_MIN, DESKTOP_SIDE_MAX);
    return 0;
}

/* clang-format off */
const struct setting settings_desktop[] = {
    { "gui", SETTING_CHOICE, SETTING_AT(desktop.gui), .placeholder = "MODE", .initial = "off",
      .choices = (const char *const[]){ "off", "view", "control", NULL },
      .help = "A screen for each sandbox: view gives screenshots, control also mouse and keyboard." },
    { "screen", SETTING_TEXT, SETTING_FIXED(desktop.screen), .placeholder = "WxH",
      .initial = "1280x800", .check = check_screen, .help = "The size of that screen, in pixels." },
    { 0 },
};
/* clang-format on */
