#include "storage/project/scanner.h"

#include "storage/layers/layers.h"
#include "storage/project/base.h"
#include "storage/project/caution.h"
#include "storage/project/hiding.h"
#include "storage/project/host.h"

/* The sandbox's layers over its base. */
static int open_own_view(const struct box_spec *spec, struct view *view, struct error *err)
{
    scoped_strings paths = { 0 };
    scoped_free char *upper = xformat("%s/project", spec->record->upper);
    if (layers_list_frozen(spec, "project", &paths, err) < 0)
        return error_result(err);
    int result = view_add_layer(view, spec->dir_fd, upper) < 0 && errno != ENOENT ? -1 : 0;
    for (size_t i = 0; i < paths.count && result == 0; i++)
        result = view_add_layer(view, spec->store->fd, paths.items[i]);
    if (result < 0)
        return fail(err, errno, "cannot open the sandbox's storage: %m");
    view->written = view->count;
    return base_open_view(spec->store, spec->record->base, view, err);
}

static int start(const struct box_spec *spec, const struct scan_options *options, int spool_fd,
                 struct helper *scanner, struct error *err)
{
    scoped_view own = { 0 }, ancestor = { 0 };
    scoped_buffer request = { 0 };
    scoped_fd facts_fd = base_open_layer(spec->store, spec->record->ancestor, err);
    if (facts_fd < 0 || (!options->guest && open_own_view(spec, &own, err) < 0) ||
        base_open_view(spec->store, spec->record->ancestor, &ancestor, err) < 0)
        return error_result(err);
    view_pair(&own, &ancestor);
    size_t count = SCAN_LAYERS + own.count + ancestor.count;
    scoped_free struct helper_file *files = xrealloc(NULL, count, sizeof *files);
    files[SCAN_SPOOL] = (struct helper_file){ spool_fd };
    files[SCAN_GUEST] = (struct helper_file){ options->guest ? options->guest->fd : -1 };
    files[SCAN_FACTS] = (struct helper_file){ facts_fd };
    for (size_t i = 0; i < own.count + ancestor.count; i++)
        files[SCAN_LAYERS + i] =
            (struct helper_file){ i < own.count ? own.fds[i] : ancestor.fds[i - own.count],
                                  HELPER_READ };
    scoped_free char *rules = project_rules_write(spec->record);
    message_begin(&request, MESSAGE_OK);
    message_add_list(&request, FIELD_PATH, &options->paths);
    message_add_number(&request, FIELD_IGNORED, options->ignored);
    message_add_number(&request, FIELD_HEADS, options->heads);
    message_add_number(&request, FIELD_OWN_LAYERS, own.count);
    message_add_number(&request, FIELD_WRITTEN_LAYERS, own.written);
    message_add_number(&request, FIELD_SHARED_LAYERS, own.shared);
    message_add_text(&request, FIELD_RULES, rules);
    const struct helper_plan plan = {
        "scan",   NULL,           options->guest ? NULL : &spec->record->ids, files, count,
        &request, spec->cancel_fd
    };
    return helper_start(&plan, scanner, err);
}

static int send_tracked(const struct box_spec *spec, struct wire *wire,
                        const struct message *question, struct error *err)
{
    const char *folder = message_text(question, FIELD_PATH);
    scoped_buffer list = { 0 }, reply = { 0 };
    if (!folder || !path_is_in_working_tree(folder))
        return fail(err, EPROTO, "the comparison asked for a folder outside the project");
    message_begin(&reply, MESSAGE_OK);
    if (host_git_tracked(spec, folder, &list, err) < 0) {
        message_from_error(&reply, err);
        list.length = 0;
    }
    message_add_number(&reply, FIELD_SIZE, list.length);
    buffer_append(&reply, list.data, list.length);
    return wire_write(wire, reply.data, reply.length, err);
}

int scan_changes(const struct box_spec *spec, const struct scan_options *options,
                 struct changes *changes, struct error *err)
{
    scoped_helper scanner = HELPER_NONE;
    struct message news = { 0 };
    if ((changes->spool_fd = spool_open(spec->dir_fd, err)) < 0 ||
        start(spec, options, changes->spool_fd, &scanner, err) < 0)
        return error_result(err);
    scanner.wire.patience_ms = 2 * SCAN_MAX_MS;
    while (news.type != CHANGES_END)
        if (helper_receive(&scanner, &news, err) < 0 ||
            (news.type == SCAN_TRACKED  ? send_tracked(spec, &scanner.wire, &news, err)
             : news.type == CHANGES_END ? 0
                                        : changes_take(changes, &news, err)) < 0)
            return error_result(err);
    /* Whatever the scan says, an apply stays in the working tree. */
    for (size_t i = 0; i < changes->count; i++)
        if (!path_is_in_working_tree(changes->items[i].path))
            return fail(err, EPROTO, "the comparison gave a result that cannot be");
    changes_sort(changes);
    return 0;
}
