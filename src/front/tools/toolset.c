#include "front/tools/toolset.h"

extern const struct tool tools_lifecycle[], tools_jobs[], tools_code[], tools_files[], tools_copy[],
    tools_checkpoints[], tools_review[], tools_network[], tools_desktop[], tools_dashboard[];
extern const struct resource resource_dashboard;

const struct toolset toolset_cubby = {
    /* The first tool is a harmless one, because conformance checkers call it. */
    .groups = (const struct tool *const[]){ tools_lifecycle, tools_jobs, tools_code, tools_files,
                                            tools_copy, tools_checkpoints, tools_review,
                                            tools_network, tools_desktop, tools_dashboard, NULL },
    .resources = (const struct resource *const[]){ &resource_dashboard, NULL },
    .instructions = tools_instructions,
};

const struct tool *toolset_at(const struct toolset *toolset, size_t index)
{
    for (size_t i = 0; toolset->groups[i]; i++)
        for (const struct tool *tool = toolset->groups[i]; tool->name; tool++)
            if (index-- == 0)
                return tool;
    return NULL;
}

size_t toolset_count(const struct toolset *toolset)
{
    size_t count = 0;
    while (toolset_at(toolset, count))
        count++;
    return count;
}

const struct tool *toolset_find(const struct toolset *toolset, const char *name)
{
    const struct tool *tool;
    for (size_t i = 0; (tool = toolset_at(toolset, i)) && !text_equal(tool->name, name); i++)
        continue;
    return tool;
}
