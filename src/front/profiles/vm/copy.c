#include "front/profiles/vm/vm.h"

#include <ctype.h>
#include <sys/stat.h>

#include "sandbox/copy.h"
#include "sandbox/files.h"

static int check_guest_path(const char *path, struct error *err)
{
    bool valid = *path == '/' && path[strlen(path) - 1] != '/';
    for (const char *at = path; *at; at++)
        valid &= !iscntrl((unsigned char)*at);
    return valid
               ? 0
               : fail(err, EINVAL,
                      "guest_path must be absolute, with no final slash and no control characters");
}

static void note_totals(struct call *call, bool folder, const struct transfer_totals *totals)
{
    json_put_number(call->facts, "files", totals->files);
    json_put_number(call->facts, "bytes", totals->bytes);
    json_object_update(call->audit, call->facts);
    json_put(call->facts, "kind", json_string(folder ? "folder" : "file"));
}

static void report(struct call *call, bool folder, const struct transfer_totals *totals,
                   const char *to)
{
    note_totals(call, folder, totals);
    if (folder)
        call_return_text(call, "Copied %ju files (%ju bytes) to %s; %ju skipped.",
                         (uintmax_t)totals->files, (uintmax_t)totals->bytes, to,
                         (uintmax_t)totals->skipped);
    else
        call_return_text(call, "Copied %ju bytes to %s.", (uintmax_t)totals->bytes, to);
}

static int copy_inwards(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    struct transfer_totals totals;
    struct stat source;
    const char *guest = arg_text(call->args, "guest_path");
    if (check_guest_path(guest, err) < 0 || vm_open(call, &sandbox, err) < 0 ||
        copy_in(&sandbox, arg_text(call->args, "host_path"), guest, &totals, err) < 0)
        return error_result(err);
    scoped_free char *full = copy_host_path(&sandbox, arg_text(call->args, "host_path"));
    report(call, stat(full, &source) == 0 && S_ISDIR(source.st_mode), &totals, guest);
    return 0;
}

static int copy_outwards(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped(file_listing_fini) struct file_listing itself = { 0 };
    struct transfer_totals totals;
    struct stat found;
    const char *guest = arg_text(call->args, "guest_path");
    /* At a depth of 0, a file lists itself and a folder nothing. */
    if (check_guest_path(guest, err) < 0 || vm_open(call, &sandbox, err) < 0 ||
        files_list(&sandbox, guest, 0, &itself, err) < 0 ||
        copy_out(&sandbox, guest, arg_text(call->args, "host_path"), &totals, err) < 0)
        return error_result(err);
    scoped_free char *full = copy_host_path(&sandbox, arg_text(call->args, "host_path"));
    bool went_inside = itself.count && S_ISREG(itself.items[0].mode) && stat(full, &found) == 0 &&
                       S_ISDIR(found.st_mode);
    scoped_free char *saved = xformat("%s%s", full, went_inside ? strrchr(guest, '/') : "");
    report(call, stat(saved, &found) == 0 && S_ISDIR(found.st_mode), &totals, saved);
    json_put(call->facts, "saved_to", json_text(saved));
    json_put_number(call->facts, "skipped", totals.skipped);
    return 0;
}

/* clang-format off */
#define PARAM_HOST_PATH \
    { "host_path", PARAM_TEXT, "In the user's transfer folder, or relative to it.", \
      .required = true, .max = PATH_BYTES_MAX }
#define PARAM_GUEST_PATH \
    { "guest_path", PARAM_TEXT, "An absolute path in the sandbox.", .required = true, \
      .max = PATH_BYTES_MAX }

const struct tool vm_tools_copy[] = {
    { "sandbox_copy_in", "Copy into a sandbox",
      "Copy a file or folder from the transfer folder into a sandbox. A folder's contents land in "
      "guest_path.",
      .params = (const struct param[]){ PARAM_VM_SANDBOX, PARAM_HOST_PATH, PARAM_GUEST_PATH, { 0 } },
      .destructive = true, .idempotent = true, .handle = copy_inwards, .dialect = &vm_dialect },

    { "sandbox_copy_out", "Copy out of a sandbox",
      "Copy a file or folder from a sandbox to the transfer folder. A folder's contents land in "
      "host_path, replacing files of the same name.",
      .params = (const struct param[]){ PARAM_VM_SANDBOX, PARAM_GUEST_PATH, PARAM_HOST_PATH, { 0 } },
      .destructive = true, .idempotent = true, .handle = copy_outwards, .dialect = &vm_dialect },
    { 0 },
};
/* clang-format on */
