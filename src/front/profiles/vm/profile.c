#include "front/profiles/profile.h"
#include "base/program.h"
#include "front/profiles/vm/vm.h"

#define VARIABLE(name) "VMSANDBOX_" name
#define IMAGES_MAX 20
#define IMAGE_NAME_MAX 80
#define DESCRIPTION_MAX 200

struct vm_settings vm_settings = { .max_sandboxes = 3, .user = "debian" };

static char *trimmed(const char *text, size_t length)
{
    while (length && *text == ' ')
        text++, length--;
    while (length && text[length - 1] == ' ')
        length--;
    return xstrndup(text, length);
}

static int read_images(struct error *err)
{
    scoped_strings entries = { 0 };
    const char *text = variable_text(VARIABLE("IMAGES"));
    strings_split(&entries, text ? text : "", ";");
    for (size_t i = 0; i < entries.count; i++) {
        const char *entry = entries.items[i], *equals = strchrnul(entry, '=');
        scoped_free char *name = trimmed(entry, (size_t)(equals - entry));
        scoped_free char *description =
            *equals ? trimmed(equals + 1, strlen(equals + 1)) : xstrdup("");
        if (!*name && !*equals)
            continue;
        if (!*name || strlen(name) > IMAGE_NAME_MAX || strlen(description) > DESCRIPTION_MAX ||
            vm_settings.images.count == IMAGES_MAX || strings_contain(&vm_settings.images, name))
            return fail(
                err, EINVAL,
                VARIABLE(
                    "IMAGES") " takes up to %d different NAME=DESCRIPTION between semicolons, of "
                              "at most %d and %d characters; see entry %zu",
                IMAGES_MAX, IMAGE_NAME_MAX, DESCRIPTION_MAX, i + 1);
        strings_add(&vm_settings.images, name);
        strings_add(&vm_settings.descriptions, description);
    }
    return 0;
}

static int translate_vmware(struct settings *settings, struct error *err)
{
    static const char *const required[] = { VARIABLE("SNAPSHOT"), VARIABLE("GUEST_USER"),
                                            VARIABLE("GUEST_PASSWORD") };
    static const struct alias aliases[] = {
        { VARIABLE("BASE_VMX"), "vmware-vmx" },          { VARIABLE("SNAPSHOT"), "image" },
        { VARIABLE("CLONES_DIR"), "vmware-clones-dir" }, { VARIABLE("GUEST_USER"), "vmware-user" },
        { VARIABLE("VMRUN_PATH"), "vmware-vmrun" },      { 0 },
    };
    if (!variable_text(VARIABLE("BASE_VMX")))
        return 0;
    for (size_t i = 0; i < COUNT_OF(required); i++)
        if (!variable_text(required[i]))
            return fail(err, EINVAL,
                        "%s is not set, and " VARIABLE(
                            "BASE_VMX") " needs it. Unset that to do without VMware",
                        required[i]);
    setenv(VMWARE_PASSWORD_VARIABLE, variable_text(VARIABLE("GUEST_PASSWORD")), true);
    if (variable_assign(settings, "backend", "vmware", VARIABLE("BASE_VMX"), err) < 0)
        return error_result(err);
    return variable_apply_aliases(settings, aliases, err);
}

static int read_user(struct error *err)
{
    const char *user = variable_text(VARIABLE("GUEST_USER"));
    if (user && !path_is_name(user))
        return fail(err, EINVAL,
                    VARIABLE("GUEST_USER") " is '%.80s', which is not an account's name", user);
    vm_settings.user = user ? user : vm_settings.user;
    vm_settings.home = text_equal(vm_settings.user, "root") ? xstrdup("/root")
                                                            : xformat("/home/%s", vm_settings.user);
    return 0;
}

static int translate_input(struct settings *settings, struct error *err)
{
    bool on = false;
    if (variable_switch(VARIABLE("REMOTE_INPUT"), &on, err) < 0)
        return error_result(err);
    if (!variable_text(VARIABLE("REMOTE_INPUT")))
        return 0;
    return variable_assign(settings, "gui", on ? "control" : "view", VARIABLE("REMOTE_INPUT"), err);
}

/* WEB_VNET, WEB_PROXY_HOST and WEB_PROXY_PORT place a proxy that cubby's web mode does not need. */
static int vm_translate(struct settings *settings, struct strings *options, struct error *err)
{
    (void)options;
    static const struct alias aliases[] = {
        { VARIABLE("TRANSFER_DIR"), "transfer-dir" },
        { VARIABLE("MAX_AGE_MINUTES"), "max-lifetime", "m", 1, NO_LIMIT_MS / MINUTE_MS },
        { VARIABLE("BOOT_TIMEOUT_SECONDS"), "boot-timeout", "s", 1, DAY_MS / SECOND_MS },
        { VARIABLE("MAX_MEMORY_MB"), "max-memory", "m", 512, 1048576 },
        { VARIABLE("MAX_CPUS"), "cpus", "", 1, 32 },
        { VARIABLE("WEB_PORTS"), "web-ports" },
        { VARIABLE("WEB_ALLOW"), "allow-host" },
        { 0 },
    };
    if (read_user(err) < 0 || read_images(err) < 0 || translate_input(settings, err) < 0 ||
        translate_vmware(settings, err) < 0 || variable_apply_aliases(settings, aliases, err) < 0)
        return error_result(err);
    return variable_count(VARIABLE("MAX_SANDBOXES"), 1, 100000, &vm_settings.max_sandboxes, err);
}

static char *variable_place(const char *name)
{
    scoped_free char *path = variable_path(name);
    return path ? path_resolve(path) : NULL;
}

static bool is_inside(const char *path, const char *folder)
{
    return path && folder && path_beneath(path, folder);
}

static bool overlap(const char *a, const char *b)
{
    return is_inside(a, b) || is_inside(b, a);
}

/* A copy out must not be able to replace the base VM, a clone or the log. */
static int choose_places(const struct settings *settings, struct error *err)
{
    scoped_free char *transfer = path_resolve(settings->transfer_dir), *base = NULL, *file = NULL;
    scoped_free char *clones = variable_place(VARIABLE("CLONES_DIR"));
    scoped_free char *vmx = variable_place(VARIABLE("BASE_VMX"));
    scoped_free char *log = variable_place(VARIABLE("AUDIT_LOG"));
    scoped_free char *state = path_resolve(settings->state_dir),
                     *sandboxes = xformat("%s/sandboxes", state);
    if (vmx)
        path_split(vmx, &base, &file);
    if (overlap(transfer, clones) || overlap(transfer, base) || overlap(clones, base))
        return fail(err, EINVAL,
                    "the base VM's folder, " VARIABLE("CLONES_DIR") " and " VARIABLE(
                        "TRANSFER_DIR") " must not overlap");
    const char *in_clones = log && clones ? path_beneath(log, clones) : NULL;
    if (is_inside(log, transfer) || is_inside(log, base) || is_inside(log, sandboxes) ||
        (in_clones && text_starts(in_clones, "sbx-") && strchr(in_clones, '/')))
        return fail(err, EINVAL,
                    VARIABLE("AUDIT_LOG") " must be outside the transfer folder, the base VM's and "
                                          "every sandbox's");
    vm_settings.audit_log = log      ? take(log)
                            : clones ? xformat("%s/audit.jsonl", clones)
                                     : xformat("%s/vm-sandbox-audit.jsonl", state);
    return 0;
}

static int vm_complete(struct settings *settings, struct error *err)
{
    default_number(settings, "max-lifetime", 120 * MINUTE_MS);
    default_number(settings, "idle-timeout", settings->lifetime_ms);
    default_number(settings, "max-sandboxes",
                   MAX(settings->max_sandboxes, vm_settings.max_sandboxes));
    default_number(settings, "gui", GUI_VIEW);
    debian_default_image(settings);
    strings_extend(&settings->allow_images, &vm_settings.images);
    return choose_places(settings, err);
}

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
    .variables = "VMSANDBOX_*",
    .outlived = true,
    .usage_exit = 2,
    .bad_settings = &vm_settings.bad,
    .translate = vm_translate,
    .complete = vm_complete,
};
