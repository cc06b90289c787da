#include "front/profiles/profile.h"

#include "front/profiles/vm/vm.h"

static char *instructions(const struct settings *settings)
{
    return xformat("Make a disposable Linux machine with sandbox_create, work in it by its id, and "
                   "call sandbox_destroy when you have finished. Copies pass through the user's "
                   "transfer folder, %s.",
                   settings->transfer_dir);
}

static const struct toolset toolset = {
    .groups = (const struct tool *const[]){ vm_tools_lifecycle, vm_tools_jobs, vm_tools_copy,
                                            vm_tools_desktop, NULL },
    .instructions = instructions,
};

const struct profile profile_vm = {
    .name = "vm-sandbox",
    .server_name = "vmware-sandbox",
    .toolset = &toolset,
    .outlived = true,
    .usage_exit = 2,
    .bad_settings = &vm_settings.bad,
    .translate = vm_translate,
    .complete = vm_complete,
};
