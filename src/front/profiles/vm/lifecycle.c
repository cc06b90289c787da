#include "front/profiles/vm/vm.h"

#include <ctype.h>

#include "base/clock.h"
#include "base/random.h"
#include "front/profiles/profile.h"
#include "front/profiles/state.h"
#include "sandbox/checkpoints.h"
#include "store/losses.h"

#define VM_CHECKPOINTS_MAX 5
#define VM_CHECKPOINT_NAME_MAX 40

char *vm_new_id(const char *prefix)
{
    uint32_t number;
    random_bytes(&number, sizeof number);
    return xformat("%s%08x", prefix, number);
}

bool vm_is_id(const char *id)
{
    return text_starts(id, "sbx-") && strlen(id) == 12 && strspn(id + 4, "0123456789abcdef") == 8;
}

static int refuse_unknown(const char *id, struct error *err)
{
    return fail(
        err, ENOENT,
        "there is no sandbox '%.80s'. It may have expired; sandbox_list names those that exist",
        id);
}

int vm_open(struct call *call, struct sandbox *sandbox, struct error *err)
{
    const char *id = arg_text(call->args, "sandbox_id");
    if (!vm_is_id(id))
        return refuse_unknown(id, err);
    return sandbox_open(call->caller, id, sandbox, err);
}

static bool is_ours(const struct sandbox_summary *item)
{
    return !item->problem && vm_is_id(item->record.id);
}

static int check_room(struct call *call, struct error *err)
{
    scoped(sandbox_listing_fini) struct sandbox_listing listing = { 0 };
    size_t count = 0;
    if (sandbox_list(call->caller, &listing, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < listing.count; i++)
        count += is_ours(&listing.items[i]);
    if (count >= vm_settings.max_sandboxes)
        return fail(err, EDQUOT,
                    "there are %zu sandboxes, the most allowed (VMSANDBOX_MAX_SANDBOXES); destroy "
                    "one first",
                    count);
    return 0;
}

static const char *default_image(const struct call *call)
{
    const char *debian = debian_choose(call);
    return debian ? debian : call->settings->image;
}

static int read_options(const struct call *call, struct sandbox_options *options, struct error *err)
{
    const char *image = arg_text(call->args, "image");
    if (image && text_equal(image, default_image(call)))
        image = NULL;
    if (image && !strings_contain(&vm_settings.images, image))
        return fail(err, ENOENT, "there is no image '%.80s'; sandbox_images lists them", image);
    if (arg_count(call->args, "memory_mb") % 4)
        return fail(err, EINVAL, "memory_mb must be a multiple of 4");
    options->image = image ? image : debian_choose(call);
    options->network = arg_text(call->args, "network");
    options->memory_bytes = arg_count(call->args, "memory_mb") * MIB;
    options->cpu_millis = arg_count(call->args, "cpus") * 1000;
    return 0;
}

static int create(struct call *call, struct error *err)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_free char *id = vm_new_id("sbx-");
    struct sandbox_options options = { .id = id };
    if (read_options(call, &options, err) < 0)
        return error_result(err);
    scoped_named_lock counting = named_lock(call->caller, "vm-create", "", err);
    scoped_named_lock creating =
        counting < 0 ? counting : named_lock(call->caller, "creating", id, err);
    if (creating < 0 || check_room(call, err) < 0 ||
        sandbox_create(call->caller, &options, &sandbox, err) < 0)
        return error_result(err);
    if (debian_set_up(&sandbox, vm_settings.home, err) < 0) {
        sandbox_destroy(call->caller, id, true, &(struct error){ 0 });
        return error_result(err);
    }
    json_put(call->audit, "sandbox", json_string(id));
    json_put(call->facts, "sandbox_id", json_string(id));
    call_return_text(call, "%s", id);
    /* Callers take all of this result's text for the id, so the next one has the advice. */
    if (debian_advice(call, &sandbox))
        losses_add(sandbox.dir_fd, debian_advice(call, &sandbox));
    return 0;
}

static json_t *describe_image(const char *name, const char *description, bool usual)
{
    return json_pack("{s:o, s:o, s:b}", "name", json_text(name), "description",
                     json_text(description), "default", usual);
}

static int list_images(struct call *call, struct error *err)
{
    (void)err;
    const char *usual = default_image(call),
               *description = "What a sandbox has unless another image is named.";
    json_t *list = json_array();
    for (size_t i = 0; i < vm_settings.images.count; i++) {
        const char *name = vm_settings.images.items[i];
        if (text_equal(name, usual))
            description = vm_settings.descriptions.items[i];
        else
            json_array_append_new(list,
                                  describe_image(name, vm_settings.descriptions.items[i], false));
    }
    json_array_insert_new(list, 0, describe_image(usual, description, true));
    json_put(call->result, "result", list);
    return 0;
}

static json_t *describe(const struct caller *caller, const struct record *record)
{
    uint64_t now_ms = clock_wall_ms(), millis = record->limits.cpu_millis;
    const char *status = named_lock_is_held(caller, "creating", record->id) ? "creating"
                         : named_lock_is_held(caller, "busy", record->id)   ? "busy"
                                                                            : "ready";
    json_t *entry = json_pack("{s:s, s:s, s:s}", "sandbox_id", record->id, "network",
                              network_mode_names[record->network.mode], "status", status);
    json_put_number(entry, "age_seconds", (now_ms - MIN(now_ms, record->created_ms)) / SECOND_MS);
    json_put(entry, "image", json_text(record->image));
    json_put_number(entry, "memory_mb", record->limits.memory_bytes / MIB);
    json_put(entry, "cpus", millis ? json_integer((json_int_t)(millis + 999) / 1000) : json_null());
    json_put(entry, "checkpoints", json_names(&record->checkpoints));
    return entry;
}

static int list(struct call *call, struct error *err)
{
    scoped(sandbox_listing_fini) struct sandbox_listing listing = { 0 };
    if (sandbox_list(call->caller, &listing, err) < 0)
        return error_result(err);
    json_t *entries = json_array();
    for (size_t i = 0; i < listing.count; i++)
        if (is_ours(&listing.items[i]))
            json_array_append_new(entries, describe(call->caller, &listing.items[i].record));
    json_put(call->result, "result", entries);
    return 0;
}

static int destroy(struct call *call, struct error *err)
{
    const char *id = arg_text(call->args, "sandbox_id");
    if (!vm_is_id(id))
        return refuse_unknown(id, err);
    if (sandbox_destroy(call->caller, id, false, err) < 0)
        return error_result(err);
    call_return_text(call, "Destroyed sandbox %s.", id);
    return 0;
}

static int check_name(const char *name, struct error *err)
{
    bool valid = isalnum((unsigned char)*name) && strlen(name) <= VM_CHECKPOINT_NAME_MAX;
    for (const char *at = name; *at; at++)
        valid &= isalnum((unsigned char)*at) || *at == '_' || *at == '-';
    return valid ? 0
                 : fail(err, EINVAL,
                        "a checkpoint's name is 1 to %d letters, digits, _ and -, and starts with "
                        "a letter or digit",
                        VM_CHECKPOINT_NAME_MAX);
}

static int act(struct call *call, enum checkpoint_action action, struct error *err)
{
    scoped(checkpoint_result_fini) struct checkpoint_result result = { 0 };
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    const char *name = arg_text(call->args, "name"), *id = arg_text(call->args, "sandbox_id");
    scoped_named_lock lock = named_lock(call->caller, "busy", id, err);
    if (lock < 0 || check_name(name, err) < 0 || vm_open(call, &sandbox, err) < 0)
        return error_result(err);
    bool saving = action == CHECKPOINT_REPLACE,
         held = strings_contain(&sandbox.record.checkpoints, name);
    if (saving && !held && sandbox.record.checkpoints.count >= VM_CHECKPOINTS_MAX)
        return fail(err, EDQUOT,
                    "a sandbox holds at most %d checkpoints; reuse a name to replace one",
                    VM_CHECKPOINTS_MAX);
    if (checkpoint_act(call->caller, id, action, name, &result, err) < 0)
        return error_result(err);
    scoped_free char *names = strings_join(&result.names, ", ");
    json_put(call->facts, "replaced", saving ? json_boolean(held) : NULL);
    json_put(call->facts, "checkpoints", json_names(&result.names));
    call_return_text(call,
                     "%s checkpoint '%s' of sandbox %s. Its jobs have ended. Checkpoints: %s.",
                     !saving ? "Restored"
                     : held  ? "Replaced"
                             : "Saved",
                     name, id, names);
    return 0;
}

static int checkpoint(struct call *call, struct error *err)
{
    return act(call, CHECKPOINT_REPLACE, err);
}

static int restore(struct call *call, struct error *err)
{
    return act(call, CHECKPOINT_RESTORE, err);
}

/* clang-format off */
#define PARAM_CHECKPOINT \
    { "name", PARAM_TEXT, "1 to 40 letters, digits, _ and -.", .required = true, .max = 200 }

const struct tool vm_tools_lifecycle[] = {
    { "sandbox_create", "Create a sandbox",
      "Make a disposable Linux machine and get its id. It lasts until it is destroyed or reaches "
      "its maximum age.",
      .params = (const struct param[]){
          { "network", PARAM_TEXT, "none, web for HTTP and HTTPS (as apt-get and pip need), or nat "
            "for everything.", .choices = network_mode_names, .initial = "\"none\"" },
          { "memory_mb", PARAM_INTEGER, "A multiple of 4.", .min = 512, .max = 1048576 },
          { "cpus", PARAM_INTEGER, "How many it may use.", .min = 1, .max = 32 },
          { "image", PARAM_TEXT, "One from sandbox_images.", .max = 500 },
          { 0 } },
      .handle = create, .dialect = &vm_dialect },

    { "sandbox_images", "List images", "List the images that sandbox_create can start from.",
      .params = (const struct param[]){ { 0 } },
      .read_only = true, .idempotent = true, .handle = list_images, .dialect = &vm_dialect },

    { "sandbox_list", "List sandboxes", "List the sandboxes, with their size, age and checkpoints.",
      .params = (const struct param[]){ { 0 } },
      .read_only = true, .idempotent = true, .handle = list, .dialect = &vm_dialect },

    { "sandbox_destroy", "Destroy a sandbox", "Delete a sandbox with all its files and checkpoints.",
      .params = (const struct param[]){ PARAM_VM_SANDBOX, { 0 } },
      .destructive = true, .handle = destroy, .dialect = &vm_dialect },

    { "sandbox_checkpoint", "Save a checkpoint",
      "Save a sandbox's files under a name, replacing any of that name. It ends the sandbox's "
      "jobs. A sandbox holds up to 5.",
      .params = (const struct param[]){ PARAM_VM_SANDBOX, PARAM_CHECKPOINT, { 0 } },
      .destructive = true, .handle = checkpoint, .dialect = &vm_dialect },

    { "sandbox_restore", "Restore a checkpoint",
      "Put a sandbox's files back as they were at a checkpoint. It ends the sandbox's jobs.",
      .params = (const struct param[]){ PARAM_VM_SANDBOX, PARAM_CHECKPOINT, { 0 } },
      .destructive = true, .idempotent = true, .handle = restore, .dialect = &vm_dialect },
    { 0 },
};
/* clang-format on */
