/* Tools for a sandbox's screen, mouse and keyboard. */
#include "front/tools/tool.h"

#include "sandbox/desktop/desktop.h"

/* Either way. Within this, the error gives the screen's real size. */
#define POSITION_MAX 1000000

static bool can_view(const struct settings *settings)
{
    return settings->desktop.gui != GUI_OFF;
}

static bool can_control(const struct settings *settings)
{
    return settings->desktop.gui == GUI_CONTROL;
}

static int add_screenshot(struct call *call, struct sandbox *sandbox, bool settle,
                          struct error *err)
{
    scoped_picture picture = { 0 };
    if (desktop_screenshot(sandbox, settle, &picture, err) < 0)
        return error_result(err);
    json_put_number(call->result, "width", picture.width);
    json_put_number(call->result, "height", picture.height);
    if (picture.note)
        call_add_note(call, "%s", picture.note);
    call_add_image(call, "image/png", picture.png.data, picture.png.length);
    return 0;
}

static int screenshot(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (call_open_sandbox(call, &sandbox, err) < 0)
        return error_result(err);
    return add_screenshot(call, &sandbox, arg_flag(call->args, "settle"), err);
}

/* The input has happened, so a screenshot that fails must not invite a second try of it. */
static int report_input(struct call *call, struct sandbox *sandbox)
{
    struct error err;
    json_put(call->result, "done", json_true());
    if (arg_flag(call->args, "screenshot") && add_screenshot(call, sandbox, true, &err) < 0)
        call_add_note(call, "The input was sent, but the screenshot failed: %s", err.text);
    return 0;
}

static struct desktop_point arg_point(const struct call *call, const char *x, const char *y)
{
    return (struct desktop_point){ (int64_t)arg_number(call->args, x),
                                   (int64_t)arg_number(call->args, y) };
}

static unsigned arg_choice(const struct call *call, const char *name, const char *const *choices)
{
    return (unsigned)text_index(choices, arg_text(call->args, name));
}

static int click(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        desktop_click(&sandbox, arg_point(call, "x", "y"),
                      arg_choice(call, "button", desktop_buttons), arg_flag(call->args, "double"),
                      arg_text(call->args, "keys"), err) < 0)
        return error_result(err);
    return report_input(call, &sandbox);
}

static int scroll(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        desktop_scroll(&sandbox, arg_point(call, "x", "y"),
                       arg_choice(call, "direction", desktop_directions),
                       (unsigned)arg_count(call->args, "amount"), err) < 0)
        return error_result(err);
    return report_input(call, &sandbox);
}

static int drag(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        desktop_drag(&sandbox, arg_point(call, "from_x", "from_y"), arg_point(call, "to_x", "to_y"),
                     arg_choice(call, "button", desktop_buttons), arg_text(call->args, "keys"),
                     err) < 0)
        return error_result(err);
    return report_input(call, &sandbox);
}

/* What is typed is often a password, so the audit log gets only its length. */
static int type_text(struct call *call, struct error *err)
{
    size_t typed;
    struct bytes text = arg_bytes(call->args, "text");
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (memchr(text.data, '\0', text.size))
        return fail(err, EINVAL, "the text has a NUL character, which cannot be typed");
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        desktop_type(&sandbox, arg_text(call->args, "text"), &typed, err) < 0)
        return error_result(err);
    json_put_number(call->audit, "characters", typed);
    json_put_number(call->result, "characters", typed);
    return report_input(call, &sandbox);
}

static int press_keys(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        desktop_key(&sandbox, arg_text(call->args, "keys"), err) < 0)
        return error_result(err);
    return report_input(call, &sandbox);
}

/* clang-format off */
#define POSITION(name, help) \
    { name, PARAM_INTEGER, help, .required = true, .min = -POSITION_MAX, .max = POSITION_MAX }
#define X_AND_Y POSITION("x", "Pixels from the left."), POSITION("y", "Pixels from the top.")
#define BUTTON \
    { "button", PARAM_TEXT, "Mouse button.", .initial = "\"left\"", .choices = desktop_buttons }
#define HELD_KEYS { "keys", PARAM_TEXT, "Held meanwhile, such as shift.", .max = 4 * DESKTOP_KEYS_MAX }
#define THEN_SCREENSHOT { "screenshot", PARAM_FLAG, "Return a screenshot afterwards." }
#define INPUT_RESULT "`done`; with `screenshot`, also what `sandbox_screenshot` returns"
#define INPUT_TOOL .destructive = true, .open_world = true, .offered = can_control

const struct tool tools_desktop[] = {
    { "sandbox_screenshot", "Take a screenshot",
      "See a sandbox's own screen. Open graphical programs on it with sandbox_start.",
      "`width` and `height`, then a PNG image block",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          { "settle", PARAM_FLAG, "Wait up to 2 s for the screen to stop changing.",
            .initial = "true" },
          { 0 } },
      .read_only = true, .idempotent = true, .offered = can_view,
      .handle = screenshot },

    { "sandbox_click", "Click", "Click on a sandbox's screen.", INPUT_RESULT,
      (const struct param[]){
          PARAM_SANDBOX_ID, X_AND_Y, BUTTON, { "double", PARAM_FLAG, "Click twice." },
          HELD_KEYS, THEN_SCREENSHOT, { 0 } },
      INPUT_TOOL, .handle = click },

    { "sandbox_scroll", "Scroll", "Turn the mouse wheel at a point on a sandbox's screen.",
      INPUT_RESULT,
      (const struct param[]){
          PARAM_SANDBOX_ID, X_AND_Y,
          { "direction", PARAM_TEXT, "Which way.", .initial = "\"down\"",
            .choices = desktop_directions },
          { "amount", PARAM_INTEGER, "Notches.", .min = 1, .max = DESKTOP_SCROLL_MAX,
            .initial = "3" },
          THEN_SCREENSHOT, { 0 } },
      INPUT_TOOL, .handle = scroll },

    { "sandbox_drag", "Drag", "Press, move and release the mouse on a sandbox's screen.",
      INPUT_RESULT,
      (const struct param[]){
          PARAM_SANDBOX_ID,
          POSITION("from_x", "Start x."), POSITION("from_y", "Start y."),
          POSITION("to_x", "End x."), POSITION("to_y", "End y."),
          BUTTON, HELD_KEYS, THEN_SCREENSHOT, { 0 } },
      INPUT_TOOL, .handle = drag },

    { "sandbox_type", "Type text", "Type into the focused window on a sandbox's screen.",
      "`characters`, and " INPUT_RESULT,
      (const struct param[]){
          PARAM_SANDBOX_ID,
          { "text", PARAM_DATA, "Up to 10000 Unicode characters. A newline presses Enter.",
            .required = true, .max = 8 * DESKTOP_TEXT_MAX },
          THEN_SCREENSHOT, { 0 } },
      INPUT_TOOL, .handle = type_text },

    { "sandbox_key", "Press keys", "Press a key or a shortcut on a sandbox's screen.", INPUT_RESULT,
      (const struct param[]){
          PARAM_SANDBOX_ID,
          { "keys", PARAM_TEXT, "Such as Enter, F5, PageDown or ctrl+shift+t.", .required = true,
            .max = 4 * DESKTOP_KEYS_MAX },
          THEN_SCREENSHOT, { 0 } },
      INPUT_TOOL, .handle = press_keys },
    { 0 },
};
/* clang-format on */
