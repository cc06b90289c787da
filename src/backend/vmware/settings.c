#include "store/settings.h"
#include "store/text_file.h"

#define PASSWORD_MAX 256

/* clang-format off */
const struct setting settings_vmware[] = {
    { "vmware-vmx", SETTING_PATH, SETTING_FIXED(vmware.vmx), .placeholder = "FILE",
      .help = "The base VM's .vmx file. --image names the snapshot of it to clone." },
    { "vmware-clones-dir", SETTING_PATH, SETTING_FIXED(vmware.clones_dir), .placeholder = "DIR",
      .default_note = "in the state directory", .help = "Where the linked clones are kept." },
    { "vmware-user", SETTING_TEXT, SETTING_FIXED(vmware.user), .placeholder = "NAME",
      .help = "The account in the base VM that vmrun logs in to." },
    { "vmware-password-file", SETTING_PATH, SETTING_AT(vmware.password_file), .placeholder = "FILE",
      .default_note = "the variable " VMWARE_PASSWORD_VARIABLE,
      .help = "A file with that account's password." },
    { "vmware-vmrun", SETTING_TEXT, SETTING_FIXED(vmware.vmrun), .placeholder = "PROGRAM",
      .initial = "vmrun", .help = "VMware's vmrun: a path, or a name on the PATH." },
    { "vmware-system-memory", SETTING_SIZE, SETTING_FIXED(vmware.system_memory),
      .placeholder = "SIZE", .initial = "1g", .min = 64 * MIB, .max = 64 * GIB,
      .help = "What a VM gets for its own system, on top of --memory." },
    { 0 },
};
/* clang-format on */

char *vmware_password(const char *file, struct error *err)
{
    scoped_buffer text = { 0 };
    const char *variable = getenv(VMWARE_PASSWORD_VARIABLE);
    if (file && text_file_read(file, 64 * KIB, &text, err) < 0) {
        error_prefix(err, "--vmware-password-file");
        return NULL;
    }
    const char *password = file ? buffer_text(&text) : variable ? variable : "";
    size_t length = strcspn(password, "\r\n");
    if (length && length <= PASSWORD_MAX)
        return xstrndup(password, length);
    error_set(err, EINVAL,
              "the VM's account needs a password of 1 to %d bytes, in --vmware-password-file or "
              "the variable " VMWARE_PASSWORD_VARIABLE,
              PASSWORD_MAX);
    return NULL;
}

char *vmware_mask(const char *text, const char *password)
{
    scoped_buffer out = { 0 };
    text_redact(&out, bytes_of(text), &(struct strings){ (char **)&password, password != NULL },
                SIZE_MAX);
    return xstrdup(buffer_text(&out));
}
