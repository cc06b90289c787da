#include "sandbox/screen.h"

#include "link/protocol.h"
#include "sandbox/jobs.h"

/* WIDTHxHEIGHT if it was made with --gui or is being used with it. Otherwise NULL. */
static const char *screen_size(const struct sandbox *sandbox)
{
    const struct desktop_settings *settings = &sandbox->caller->context->settings->desktop;
    if (sandbox->record.screen)
        return sandbox->record.screen;
    return settings->gui ? settings->screen : NULL;
}

void screen_add_variables(const struct sandbox *sandbox, struct strings *env)
{
    if (screen_size(sandbox))
        strings_assign(env, "DISPLAY=" DESKTOP_DISPLAY);
}

void screen_describe(const struct sandbox *sandbox, struct buffer *request)
{
    const char *size = screen_size(sandbox);
    if (!size || sandbox->backend->screen)
        return;
    scoped_strings env = { 0 };
    jobs_environment(sandbox, &env);
    screen_add_variables(sandbox, &env); /* Whatever --env says. */
    message_add_text(request, FIELD_SCREEN, size);
    message_add_list(request, FIELD_SCREEN_ENV, &env);
}
