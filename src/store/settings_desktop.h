/* The settings of the desktop. */
#pragma once

#include "base/strings.h"

enum gui_mode { GUI_OFF, GUI_VIEW, GUI_CONTROL };

struct desktop_settings {
    uint64_t gui; /* enum gui_mode */
    char *screen; /* WIDTHxHEIGHT */
};
