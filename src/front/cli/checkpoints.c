/* Commands that save a sandbox's files and go back to them. */
#include "front/cli/command.h"

#include "sandbox/checkpoints.h"

static int act(struct invocation *invocation, enum checkpoint_action action, struct error *err)
{
    scoped(checkpoint_result_fini) struct checkpoint_result result = { 0 };
    const char *id = invocation_sandbox_id(invocation, 0), *name = invocation->operands.items[1];
    if (invocation_refuse_creation_flags(invocation, err) < 0 ||
        checkpoint_act(&invocation->caller, id, action, name, &result, err) < 0)
        return error_result(err);
    json_put(invocation->audit, "checkpoint", json_text(name));
    if (result.stopped)
        print_notice("every process in '%s' was stopped; it starts again when next used", id);
    return 0;
}

static int checkpoint(struct invocation *invocation, struct error *err)
{
    bool replace = invocation_option(invocation, "replace");
    bool delete = invocation_option(invocation, "delete");
    if (replace && delete)
        return fail(err, EINVAL, "give --replace or --delete, not both");
    return act(invocation,
               delete    ? CHECKPOINT_DELETE
               : replace ? CHECKPOINT_REPLACE
                         : CHECKPOINT_ADD,
               err);
}

static int restore(struct invocation *invocation, struct error *err)
{
    return act(invocation, CHECKPOINT_RESTORE, err);
}

/* clang-format off */
const struct command commands_checkpoints[] = {
    { "checkpoint", "[OPTIONS] ID NAME",
      "Save a sandbox's files under a name. Its processes are stopped.",
      (const struct option_row[]){
          { "replace", NULL, "Overwrite a checkpoint of this name." },
          { "delete", NULL, "Delete this checkpoint instead of saving one." },
          { 0 } },
      2, 2, .run = checkpoint },
    { "restore", "ID NAME",
      "Put a sandbox's files back as they were at a checkpoint. Its processes are stopped.",
      NULL, 2, 2, .run = restore },
    { 0 },
};
/* clang-format on */
