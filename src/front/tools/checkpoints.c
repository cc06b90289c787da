/* Tools that save a sandbox's files and go back to them. */
#include "front/tools/tool.h"

#include "sandbox/checkpoints.h"

static int act(struct call *call, enum checkpoint_action action, struct error *err)
{
    scoped(checkpoint_result_fini) struct checkpoint_result result = { 0 };
    const char *name = arg_text(call->args, "name"), *id = arg_text(call->args, "sandbox_id");
    if (checkpoint_act(call->caller, id, action, name, &result, err) < 0)
        return error_result(err);
    json_put(call->audit, "checkpoint", json_text(name));
    json_put(call->result, "sandbox_id", json_string(id));
    json_put(call->result, "checkpoints", json_names(&result.names));
    json_put(call->result, "processes_stopped", json_boolean(result.stopped));
    if (result.stopped)
        call_add_note(call, "Every process, job and interpreter in the sandbox was stopped. It "
                            "starts again when next used.");
    return 0;
}

static int checkpoint(struct call *call, struct error *err)
{
    bool replace = arg_flag(call->args, "replace"), delete = arg_flag(call->args, "delete");
    if (replace && delete)
        return fail(err, EINVAL, "give replace or delete, not both");
    return act(call,
               delete    ? CHECKPOINT_DELETE
               : replace ? CHECKPOINT_REPLACE
                         : CHECKPOINT_ADD,
               err);
}

static int restore(struct call *call, struct error *err)
{
    return act(call, CHECKPOINT_RESTORE, err);
}

/* clang-format off */
const struct tool tools_checkpoints[] = {
    { "sandbox_checkpoint", "Save a checkpoint",
      "Save a sandbox's files under a name, to go back to with sandbox_restore or to copy with "
      "sandbox_create's from. It stops the sandbox's "
      "processes and does not save them.",
      "`checkpoints[]`, oldest first, and `processes_stopped`",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          { "name", PARAM_TEXT, "1 to 63 letters, digits, '.', '_' and '-'.", .required = true,
            .max = 200 },
          { "replace", PARAM_FLAG, "Set true to overwrite a checkpoint of this name.",
            .initial = "false" },
          { "delete", PARAM_FLAG, "Set true to delete this checkpoint instead of saving one, to free "
            "its space. That can stop the processes too.",
            .initial = "false" },
          { 0 } },
      .destructive = true, .handle = checkpoint },

    { "sandbox_restore", "Restore a checkpoint",
      "Put a sandbox's files back as they were at a checkpoint, and stop its processes. What was "
      "written since the last checkpoint is lost. Every checkpoint stays, later ones too.",
      "`checkpoints[]` and `processes_stopped`",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          { "name", PARAM_TEXT, "The checkpoint.", .required = true, .max = 200 },
          { 0 } },
      .destructive = true, .idempotent = true, .handle = restore },
    { 0 },
};
/* clang-format on */
