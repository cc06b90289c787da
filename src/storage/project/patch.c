#include "storage/project/patch.h"

#include "confine/helper.h"

int patch_write(const struct patch_request *request, struct strings *left_out, struct error *err)
{
    const struct changes *changes = request->changes;
    scoped_helper helper = HELPER_NONE;
    scoped_buffer message = { 0 };
    struct message reply;
    if (!changes->count)
        return 0;
    message_begin(&message, MESSAGE_OK);
    message_add_number(&message, FIELD_MODE, request->style);
    message_add_number(&message, FIELD_MAX_BYTES, request->max_bytes);
    const struct helper_file files[] = {
        [PATCH_SPOOL] = { changes->spool_fd }, [PATCH_OUT] = { request->out_fd }
    };
    const struct helper_plan plan = {
        "patch", "cubby-git", NULL, files, COUNT_OF(files), &message
    };
    if (helper_start(&plan, &helper, err) < 0 || changes_send(&helper.wire, changes, err) < 0 ||
        helper_receive(&helper, &reply, err) < 0)
        return error_result(err);
    struct bytes written = message_bytes(&reply, FIELD_DATA);
    for (size_t i = 0; i < changes->count; i++)
        if (i >= written.size || !written.data[i])
            strings_add(left_out, changes->items[i].path);
    return 0;
}
