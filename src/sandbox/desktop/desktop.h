/* A sandbox's screen, mouse and keyboard. Each function blocks, starts the box and its display if
 * need be, and leaves no key or button held, however it ends.
 *
 * They fail with EPERM unless the settings' --gui allows them (view for a screenshot, control for
 * the rest), and with EINVAL, before anything is pressed, for a bad position, key or text. */
#pragma once

#include "sandbox/sandbox.h"

#define DESKTOP_TEXT_MAX 10000 /* Characters. */
#define DESKTOP_KEYS_MAX 64    /* Characters. */
#define DESKTOP_SCROLL_MAX 50

enum desktop_button { DESKTOP_BUTTON_LEFT, DESKTOP_BUTTON_MIDDLE, DESKTOP_BUTTON_RIGHT };
enum desktop_direction { DESKTOP_UP, DESKTOP_DOWN, DESKTOP_LEFT, DESKTOP_RIGHT };

/* The names of those, in order and ending with NULL: for a parameter's choices and text_index(). */
extern const char *const desktop_buttons[], *const desktop_directions[];

/* In pixels from the top left corner. */
struct desktop_point {
    int64_t x, y;
};

struct desktop_picture {
    struct buffer png;
    unsigned width, height;
    char *note; /* What is wrong with the display and how to fix it, or NULL. */
};

void desktop_picture_fini(struct desktop_picture *picture);
#define scoped_picture scoped(desktop_picture_fini) struct desktop_picture

/* With `settle`, it first waits briefly for the screen to stop changing. A live view does not. */
int desktop_screenshot(struct sandbox *sandbox, bool settle, struct desktop_picture *out,
                       struct error *err);

/* `held` and `keys` are NULL, or as for desktop_key(). They are down meanwhile. */
int desktop_click(struct sandbox *sandbox, struct desktop_point at, enum desktop_button button,
                  bool twice, const char *held, struct error *err);
/* `amount` is in notches of the wheel, from 1 to DESKTOP_SCROLL_MAX. */
int desktop_scroll(struct sandbox *sandbox, struct desktop_point at,
                   enum desktop_direction direction, unsigned amount, struct error *err);
int desktop_drag(struct sandbox *sandbox, struct desktop_point from, struct desktop_point to,
                 enum desktop_button button, const char *keys, struct error *err);

/* Any UTF-8 without control characters, but for tabs and line ends. CRLF is one Return.
 * `typed` is optional, and gets the number of keys. */
int desktop_type(struct sandbox *sandbox, const char *text, size_t *typed, struct error *err);
/* Names or single characters joined by "+", such as "ctrl+shift+t" (keys.h). */
int desktop_key(struct sandbox *sandbox, const char *chord, struct error *err);
