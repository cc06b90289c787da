/* Tools that make, list and end sandboxes. */
#include "base/clock.h"
#include "base/units.h"
#include "front/tools/tool.h"
#include "sandbox/checkpoints.h"
#include "sandbox/project.h"
#include "sandbox/project/review.h"

#define HIDDEN_LISTED_MAX 200

static int list_sandboxes(struct call *call, struct error *err)
{
    scoped(sandbox_listing_fini) struct sandbox_listing listing = { 0 };
    if (sandbox_list(call->caller, &listing, err) < 0)
        return error_result(err);
    project_examine_all(call->caller, &listing);
    json_object_update_new(call->result, sandbox_listing_json(&listing));
    return 0;
}

static json_t *describe_limits(const struct record *record, const struct box_report *report)
{
    const struct limits *limits = &record->limits;
    json_t *json = json_object();
    json_put_number(json, "memory_mb", limits->memory_bytes / MIB);
    if (limits->cpu_millis)
        json_put(json, "cpus", json_real((double)limits->cpu_millis / 1000));
    json_put_number(json, "pids", limits->pids);
    json_put_number(json, "disk_mb", limits->disk_bytes / MIB);
    json_put_number(json, "idle_timeout_seconds", record->idle_ms / SECOND_MS);
    if (record->temporary && record->lifetime_ms != RECORD_NO_LIFETIME_MS)
        json_put_number(json, "max_lifetime_seconds", record->lifetime_ms / SECOND_MS);
    json_put(json, "enforced_by",
             json_pack("{s:s, s:s, s:s, s:s}", "memory", enforcement_name(report->memory), "cpus",
                       enforcement_name(report->cpus), "pids", enforcement_name(report->pids),
                       "disk", enforcement_name(report->disk)));
    return json;
}

static void describe_host_files(struct call *call, const struct sandbox *sandbox)
{
    scoped_strings hidden = { 0 }, notes = { 0 };
    json_t *listed = json_array();
    project_report(sandbox, &hidden, &notes);
    grants_report(sandbox, NULL, &hidden, &notes);
    for (size_t i = 0; i < MIN(hidden.count, HIDDEN_LISTED_MAX); i++)
        json_array_append_new(listed, json_name(hidden.items[i]));
    json_put(call->result, "hidden", listed);
    if (sandbox->record.project) {
        scoped_free char *advice = project_apply_advice(sandbox);
        call_add_note(call, "/workspace is this sandbox's own copy of the project. %s.", advice);
    }
    if (hidden.count > HIDDEN_LISTED_MAX)
        call_add_note(call, "%zu more files are hidden.", hidden.count - HIDDEN_LISTED_MAX);
    for (size_t i = 0; i < notes.count; i++)
        call_add_note(call, "%s", notes.items[i]);
}

static int create_sandbox(struct call *call, struct error *err)
{
    const json_t *args = call->args;
    scoped_strings hosts = { 0 }, env = { 0 };
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    const struct sandbox_options options = {
        .id = arg_text(args, "sandbox_id"),
        .image = arg_text(args, "image"),
        .persistent = !arg_flag(args, "temporary"),
        .network = arg_text(args, "network"),
        .allow_hosts = arg_texts(args, "allow_hosts", &hosts) ? &hosts : NULL,
        .memory_bytes = arg_count(args, "memory_mb") * MIB,
        .cpu_millis = (uint64_t)(arg_number(args, "cpus") * 1000 + 0.5),
        .project = arg_text(args, "project"),
        .from = arg_text(args, "from"),
        .user = arg_text(args, "user"),
        .env = arg_texts(args, "env", &env) ? &env : NULL,
    };
    if (sandbox_create(call->caller, &options, &sandbox, err) < 0)
        return error_result(err);
    json_put(call->audit, "sandbox", json_string(sandbox.record.id));
    json_object_update_new(call->result, sandbox_describe(&sandbox.record, true));
    json_put(call->result, "limits", describe_limits(&sandbox.record, &sandbox.report));
    if (sandbox.record.project || sandbox.record.read.count)
        describe_host_files(call, &sandbox);
    if (sandbox.stopped_source)
        call_add_note(call,
                      "Every process in '%s' was stopped for the copy. It starts again, with its "
                      "files, when next used.",
                      options.from);
    if (sandbox.record.files_in_memory)
        call_add_note(call,
                      "This sandbox's files are held in memory, and count against its limit.");
    return 0;
}

static int destroy_sandbox(struct call *call, struct error *err)
{
    int result = sandbox_destroy(call->caller, arg_text(call->args, "sandbox_id"),
                                 arg_flag(call->args, "discard"), err);
    json_put(call->result, "destroyed", json_boolean(result == 0));
    return failed_as(result, err, REASON_NO_SANDBOX) ? 0 : result;
}

static int restart_sandbox(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (sandbox_restart(call->caller, arg_text(call->args, "sandbox_id"), &sandbox, err) < 0)
        return error_result(err);
    json_object_update_new(call->result, sandbox_describe(&sandbox.record, true));
    return 0;
}

static int reset_sandbox(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    if (sandbox_reset(call->caller, arg_text(call->args, "sandbox_id"),
                      arg_flag(call->args, "discard"), &sandbox, err) < 0)
        return error_result(err);
    json_object_update_new(call->result, sandbox_describe(&sandbox.record, true));
    return 0;
}

/* clang-format off */
#define PARAM_DISCARD \
    { "discard", PARAM_FLAG, "Lose project changes that the user has not applied.", \
      .initial = "false" }

const struct tool tools_lifecycle[] = {
    { "sandbox_list", "List sandboxes",
      "List the sandboxes that exist, running or stopped. A stopped one starts when it is used.",
      "`sandboxes[{sandbox_id, status, backend, image, network, temporary, age_seconds, "
      "checkpoints[]}]`. One with a project adds `project`, the `apply` command, "
      "`unapplied{files, refs, checkpoints}` if that can be told now, and `kept_until` if it is "
      "kept but has nothing unapplied",
      (const struct param[]){ { 0 } },
      .read_only = true, .idempotent = true, .handle = list_sandboxes },

    { "sandbox_create", "Create a sandbox",
      "Make an isolated Linux computer that keeps its files and processes between calls, and get "
      "its sandbox_id. A temporary one ends when this server exits, or at a time limit that the "
      "operator set; a persistent one stays until it is destroyed.",
      "Its entry as in `sandbox_list`, and `limits`, with how each is held in `enforced_by`. "
      "With a project or --read, `hidden[]`",
      (const struct param[]){
          { "sandbox_id", PARAM_TEXT, "A name of 1 to 63 of a-z, 0-9 and -. Omit it to get one.",
            .max = 200 },
          { "image", PARAM_TEXT, "One of sandbox_images. Omit it for the default.", .max = 500 },
          { "network", PARAM_TEXT, "none: offline. web: HTTP and HTTPS to public hosts, as pip, "
            "npm and git need. nat: everything, if the operator allows it.",
            .choices = network_mode_names },
          { "allow_hosts", PARAM_TEXTS, "With network web, reach only these hosts, such as "
            "[\"pypi.org\", \"*.github.com\"]. An empty list allows none.", .max = 1000 },
          { "temporary", PARAM_FLAG, "Set false for one that outlives this server and reboots.",
            .initial = "true" },
          { "memory_mb", PARAM_INTEGER, "Memory limit in MiB.", .min = 32, .max = 67108864 },
          { "cpus", PARAM_NUMBER, "CPU limit, such as 2.", .min = 0.125, .max = 4096 },
          { "project", PARAM_TEXT, "Which of the operator's projects to show as /workspace, if "
            "there are several.", .max = PATH_BYTES_MAX },
          { "user", PARAM_TEXT, "Who commands run as. host has the operator's name and home path.",
            .choices = user_names },
          { "env", PARAM_TEXTS, "Variables for every command, such as [\"CI=1\"].", .max = 1000 },
          { "from", PARAM_TEXT, "Start as an independent copy of another sandbox's files: \"ID\" "
            "or \"ID@CHECKPOINT\".", .max = 200 },
          { 0 } },
      .open_world = true, .handle = create_sandbox },

    { "sandbox_destroy", "Destroy a sandbox",
      "End a sandbox's processes and delete its files for good.",
      "`destroyed`, which is false if there was no such sandbox",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          PARAM_DISCARD,
          { 0 } },
      .destructive = true, .idempotent = true, .handle = destroy_sandbox },

    { "sandbox_restart", "Restart a sandbox",
      "End every process and job in a sandbox and start it again. Its files stay, and the "
      "user's later changes to a project are merged in.",
      "Its entry as in `sandbox_list`",
      (const struct param[]){ PARAM_SANDBOX_ID, { 0 } },
      .destructive = true, .idempotent = true, .handle = restart_sandbox },

    { "sandbox_reset", "Reset a sandbox",
      "Erase everything written in a sandbox and end its processes. It keeps its id, settings "
      "and checkpoints.",
      "Its entry as in `sandbox_list`",
      (const struct param[]){ PARAM_SANDBOX_ID, PARAM_DISCARD, { 0 } },
      .destructive = true, .idempotent = true, .handle = reset_sandbox },
    { 0 },
};
/* clang-format on */

/* Tools that save a sandbox's files and go back to them. */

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
      "sandbox_create's from. Processes are not saved. They go on, unless the result says "
      "processes_stopped.",
      "`checkpoints[]`, oldest first, and `processes_stopped`",
      (const struct param[]){
          PARAM_SANDBOX_ID,
          { "name", PARAM_TEXT, "1 to 63 letters, digits, '.', '_' and '-'.", .required = true,
            .max = 200 },
          { "replace", PARAM_FLAG, "Overwrite a checkpoint of this name.",
            .initial = "false" },
          { "delete", PARAM_FLAG, "Delete this checkpoint instead of saving one, to free "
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
