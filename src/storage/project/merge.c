#include "storage/project/merge.h"

#include "confine/helper.h"

int merge_changes(struct changes *changes, enum merge_style style, int cancel_fd, struct error *err)
{
    bool needs_helper = false;
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = &changes->items[i];
        change->conflict = !version_equal(&change->target, &change->before) &&
                           !version_equal(&change->target, &change->after);
        change->result = change->conflict ? (struct version){ 0 } : change->after;
        needs_helper |= change->conflict && change->target.mode;
    }
    if (!needs_helper)
        return 0;
    scoped_helper helper = HELPER_NONE;
    scoped_changes merged = CHANGES_EMPTY;
    scoped_buffer request = { 0 };
    message_begin(&request, MESSAGE_OK);
    message_add_number(&request, FIELD_MODE, style);
    const struct helper_plan plan = { "merge",   "cubby-git",
                                      NULL,      &(struct helper_file){ changes->spool_fd },
                                      1,         &request,
                                      &cancel_fd };
    if (helper_start(&plan, &helper, err) < 0 || changes_send(&helper.wire, changes, err) < 0 ||
        changes_receive(&helper.wire, &merged, err) < 0)
        return fail_context(err, "cannot merge");
    if (merged.count != changes->count)
        return fail(err, EPROTO, "the merge gave a result that cannot be");
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = &changes->items[i];
        const struct version *owner = change->target.mode ? &change->target : &change->after;
        change->conflict = merged.items[i].conflict;
        change->result = merged.items[i].result;
        change->result.uid = owner->uid;
        change->result.gid = owner->gid;
    }
    return 0;
}
