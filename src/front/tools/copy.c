/* Tools that copy between the transfer folder and a sandbox. */
#include "front/tools/tool.h"

#include "sandbox/copy.h"

static int copy(struct call *call, bool inwards, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *host = arg_path(call->args, "host_path");
    scoped_free char *guest = arg_path(call->args, "guest_path");
    struct transfer_totals totals;
    if (call_open_sandbox(call, &sandbox, err) < 0 ||
        (inwards ? copy_in(&sandbox, host, guest, &totals, err)
                 : copy_out(&sandbox, guest, host, &totals, err)) < 0)
        return error_result(err);
    json_put_number(call->result, "files", totals.files);
    json_put_number(call->result, "bytes", totals.bytes);
    json_put_number(call->result, "skipped", totals.skipped);
    json_object_update(call->audit, call->result);
    if (totals.skipped)
        call_add_note(call, "Devices, FIFOs, sockets and links that point outside the copy were "
                            "left out, and set-id bits were dropped.");
    return 0;
}

static int copy_inwards(struct call *call, struct error *err)
{
    return copy(call, true, err);
}

static int copy_outwards(struct call *call, struct error *err)
{
    return copy(call, false, err);
}

/* clang-format off */
#define PARAM_HOST_PATH \
    { "host_path", PARAM_TEXT, "In the transfer folder, which the server's instructions name. A " \
      "relative path such as \"data.csv\" starts there.", .required = true, .max = PATH_BYTES_MAX }
#define PARAM_GUEST_PATH \
    { "guest_path", PARAM_TEXT, "In the sandbox: absolute, or from /workspace.", .required = true, \
      .max = PATH_BYTES_MAX }

const struct tool tools_copy[] = {
    { "sandbox_copy_in", "Copy into a sandbox",
      "Copy a file or folder of any size from the user's transfer folder into a sandbox. A "
      "folder's contents land in guest_path, replacing files of the same name.",
      "`files`, `bytes`, `skipped`",
      (const struct param[]){ PARAM_SANDBOX_ID, PARAM_HOST_PATH, PARAM_GUEST_PATH, { 0 } },
      .destructive = true, .idempotent = true, .handle = copy_inwards },

    { "sandbox_copy_out", "Copy out of a sandbox",
      "Hand the user a file or folder: copy it from a sandbox to their transfer folder. A folder's "
      "contents land in host_path, replacing files of the same name.",
      "`files`, `bytes`, `skipped`",
      (const struct param[]){ PARAM_SANDBOX_ID, PARAM_GUEST_PATH, PARAM_HOST_PATH, { 0 } },
      .destructive = true, .idempotent = true, .handle = copy_outwards },
    { 0 },
};
/* clang-format on */
