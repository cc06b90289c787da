#include "front/cli/command.h"

/* Each ends at a NULL name. */
extern const struct command commands_run[], commands_mcp[], commands_sandboxes[], commands_copy[],
    commands_checkpoints[], commands_review[], commands_image[], commands_doctor[],
    commands_audit[], commands_wrap[], commands_plugin[], commands_dashboard[], commands_install[],
    commands_generate[];

static const struct command *const groups[] = {
    commands_run,    commands_mcp,   commands_sandboxes, commands_copy,     commands_checkpoints,
    commands_review, commands_image, commands_wrap,      commands_plugin,   commands_dashboard,
    commands_doctor, commands_audit, commands_install,   commands_generate,
};

const struct command *command_at(size_t index)
{
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        for (const struct command *command = groups[i]; command->name; command++)
            if (index-- == 0)
                return command;
    return NULL;
}
