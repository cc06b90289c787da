#include "front/profiles/vm/vm.h"

#include "sandbox/desktop/desktop.h"

static int screenshot(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_picture picture = { 0 };
    if (vm_open(call, &sandbox, err) < 0 || desktop_screenshot(&sandbox, true, &picture, err) < 0)
        return error_result(err);
    call_add_image(call, "image/png", picture.png.data, picture.png.length);
    json_put_number(call->facts, "bytes", picture.png.length);
    return 0;
}

static int open_for_input(struct call *call, struct sandbox *sandbox, struct error *err)
{
    if (call->settings->desktop.gui != GUI_CONTROL)
        return fail(err, EPERM,
                    "the mouse and keyboard are off; the user can set VMSANDBOX_REMOTE_INPUT=on");
    return vm_open(call, sandbox, err);
}

static struct desktop_point point(const struct call *call, const char *x, const char *y)
{
    return (struct desktop_point){ (int64_t)arg_number(call->args, x),
                                   (int64_t)arg_number(call->args, y) };
}

static enum desktop_button button(const struct call *call)
{
    return (enum desktop_button)text_index(desktop_buttons, arg_text(call->args, "button"));
}

static int click(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    struct desktop_point at = point(call, "x", "y");
    bool twice = arg_flag(call->args, "double");
    if (open_for_input(call, &sandbox, err) < 0 ||
        desktop_click(&sandbox, at, button(call), twice, NULL, err) < 0)
        return error_result(err);
    call_return_text(call, "%s the %s button at (%jd, %jd).", twice ? "Double-clicked" : "Clicked",
                     arg_text(call->args, "button"), (intmax_t)at.x, (intmax_t)at.y);
    return 0;
}

static int scroll(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    struct desktop_point at = point(call, "x", "y");
    const char *direction = arg_text(call->args, "direction");
    unsigned amount = (unsigned)arg_count(call->args, "amount");
    if (open_for_input(call, &sandbox, err) < 0 ||
        desktop_scroll(&sandbox, at,
                       (enum desktop_direction)text_index(desktop_directions, direction), amount,
                       err) < 0)
        return error_result(err);
    call_return_text(call, "Scrolled %s by %u at (%jd, %jd).", direction, amount, (intmax_t)at.x,
                     (intmax_t)at.y);
    return 0;
}

static int drag(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    struct desktop_point from = point(call, "from_x", "from_y"), to = point(call, "to_x", "to_y");
    if (open_for_input(call, &sandbox, err) < 0 ||
        desktop_drag(&sandbox, from, to, button(call), NULL, err) < 0)
        return error_result(err);
    call_return_text(call, "Dragged from (%jd, %jd) to (%jd, %jd).", (intmax_t)from.x,
                     (intmax_t)from.y, (intmax_t)to.x, (intmax_t)to.y);
    return 0;
}

static int type(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    size_t typed = 0;
    if (open_for_input(call, &sandbox, err) < 0 ||
        desktop_type(&sandbox, arg_text(call->args, "text"), &typed, err) < 0)
        return error_result(err);
    json_put_number(call->facts, "keys", typed);
    call_return_text(call, "Typed %zu keys.", typed);
    return 0;
}

static int key(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    const char *keys = arg_text(call->args, "keys");
    if (open_for_input(call, &sandbox, err) < 0 || desktop_key(&sandbox, keys, err) < 0)
        return error_result(err);
    call_return_text(call, "Pressed %s.", keys);
    return 0;
}

/* clang-format off */
#define PARAM_PIXELS(name, edge) \
    { name, PARAM_INTEGER, "In pixels from the screenshot's " edge " edge.", .required = true }
#define PARAM_BUTTON \
    { "button", PARAM_TEXT, "The mouse button.", .choices = desktop_buttons, .initial = "\"left\"" }

const struct tool vm_tools_desktop[] = {
    { "sandbox_screenshot", "Take a screenshot", "Get a picture of a sandbox's screen.",
      .params = (const struct param[]){ PARAM_VM_SANDBOX, { 0 } },
      .read_only = true, .idempotent = true, .handle = screenshot, .dialect = &vm_dialect },

    { "sandbox_click", "Click", "Click at a point of the screen.",
      .params = (const struct param[]){
          PARAM_VM_SANDBOX, PARAM_PIXELS("x", "left"), PARAM_PIXELS("y", "top"), PARAM_BUTTON,
          { "double", PARAM_FLAG, "Click twice.", .initial = "false" },
          { 0 } },
      .destructive = true, .handle = click, .dialect = &vm_dialect },

    { "sandbox_scroll", "Scroll", "Turn the mouse wheel over a point of the screen.",
      .params = (const struct param[]){
          PARAM_VM_SANDBOX, PARAM_PIXELS("x", "left"), PARAM_PIXELS("y", "top"),
          { "direction", PARAM_TEXT, "Which way.", .choices = desktop_directions,
            .initial = "\"down\"" },
          { "amount", PARAM_INTEGER, "Notches of the wheel.", .min = 1, .max = DESKTOP_SCROLL_MAX,
            .initial = "3" },
          { 0 } },
      .handle = scroll, .dialect = &vm_dialect },

    { "sandbox_drag", "Drag", "Press a mouse button at one point, and release it at another.",
      .params = (const struct param[]){
          PARAM_VM_SANDBOX, PARAM_PIXELS("from_x", "left"), PARAM_PIXELS("from_y", "top"),
          PARAM_PIXELS("to_x", "left"), PARAM_PIXELS("to_y", "top"), PARAM_BUTTON,
          { 0 } },
      .destructive = true, .handle = drag, .dialect = &vm_dialect },

    { "sandbox_type", "Type text", "Type text into the window that has the focus.",
      .params = (const struct param[]){
          PARAM_VM_SANDBOX,
          { "text", PARAM_TEXT, "Up to 10000 characters. A new line presses Return.",
            .required = true, .max = 4 * DESKTOP_TEXT_MAX },
          { 0 } },
      .destructive = true, .handle = type, .dialect = &vm_dialect },

    { "sandbox_key", "Press keys", "Press a key, or several together.",
      .params = (const struct param[]){
          PARAM_VM_SANDBOX,
          { "keys", PARAM_TEXT, "Names joined by +, such as Return or ctrl+shift+t.",
            .required = true, .max = 4 * DESKTOP_KEYS_MAX },
          { 0 } },
      .destructive = true, .handle = key, .dialect = &vm_dialect },
    { 0 },
};
/* clang-format on */
