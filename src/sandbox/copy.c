#include "sandbox/copy.h"

#include <linux/openat2.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/file.h"
#include "sandbox/jobs.h"
#include "sandbox/outcome.h"

#define TENANTS_FOLDER "owners"
#define PROGRESS_EVERY_MS 50
#define COMMIT_PATIENCE_MS (30 * MINUTE_MS) /* The guest may be syncing gigabytes. */

/* A host path, and the folder that the kernel must not let it leave. */
struct host_place {
    int root_fd;
    uint64_t resolve;
    const char *path, *root;
    char *expanded; /* What `path` points into, if it was given with a ~. */
};

static void host_place_fini(struct host_place *place)
{
    fd_drop(&place->root_fd);
    free(place->expanded);
}

/* Tenants that share a server must not share files, so each has a folder that stands in for the
 * whole. It is named by paths that lead into either. */
static int enter_own_folder(const char *tenant, struct host_place *place, struct error *err)
{
    scoped_free char *own = xformat(TENANTS_FOLDER "/%s", tenant);
    int fd = folder_make_resolved(place->root_fd, own, 0700, RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
    if (fd < 0)
        return fail(err, ENOTSUP, "cannot use %s in the transfer folder %.500s: %s", own,
                    place->root, strerror(errno));
    fd_replace(&place->root_fd, fd);
    const char *inside = path_beneath(place->path, own);
    if (inside)
        place->path = *inside ? inside + strspn(inside, "/") : ".";
    return 0;
}

static int fail_outside(const char *path, const char *root, struct error *err)
{
    return fail(err, EPERM,
                "'%.300s' is or leads outside the transfer folder %.400s, the only "
                "host folder that copies may use",
                path, root);
}

static int find_place(const struct sandbox *sandbox, const char *path, struct host_place *place,
                      struct error *err)
{
    const struct context *context = sandbox->caller->context;
    const char *root = context->settings->transfer_dir;
    *place = (struct host_place){ .root_fd = AT_FDCWD, .path = path, .root = root };
    const char *given = path;
    if (path_beneath(given, "~")) {
        scoped_free char *home = settings_home();
        if (!home)
            return fail(err, EINVAL,
                        "HOME is not set, so ~ means nothing; give a whole path, or one in the "
                        "transfer folder %.400s",
                        root);
        path = place->path = place->expanded = xformat("%s%s", home, given + 1);
    }
    if (!context->from_tool)
        return 0;
    place->resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS;
    scoped_free char *real = NULL;
    if ((place->root_fd = folder_make(AT_FDCWD, root, 0700)) < 0 || !(real = realpath(root, NULL)))
        return fail(err, ENOTSUP, "cannot use the transfer folder %.500s: %s", root,
                    strerror(errno));
    /* Or a model could rewrite the policy that holds it. */
    scoped_strings own = { 0 };
    settings_private_paths(context->settings, &own);
    for (size_t i = 0; i < own.count; i++)
        if (path_beneath(own.items[i], real) || path_beneath(real, sandbox->store->path))
            return fail(err, EPERM,
                        "the transfer folder %.400s overlaps %.400s, which no tool may "
                        "reach; the operator must choose another --transfer-dir",
                        root, own.items[i]);
    const char *inside =
        path_beneath(path, root) ? path_beneath(path, root) : path_beneath(path, real);
    if (inside)
        place->path = *inside ? inside + strspn(inside, "/") : ".";
    else if (place->expanded)
        return fail_outside(given, root, err);
    const char *tenant = sandbox->caller->tenant;
    return tenant && store_is_shared(sandbox->store) ? enter_own_folder(tenant, place, err) : 0;
}

char *copy_host_path(const struct sandbox *sandbox, const char *path)
{
    scoped(host_place_fini) struct host_place place;
    const char *tenant = sandbox->caller->tenant;
    if (find_place(sandbox, path, &place, &(struct error){ 0 }) < 0 || *place.path == '/')
        return xstrdup(path);
    return tenant && store_is_shared(sandbox->store)
               ? xformat("%s/" TENANTS_FOLDER "/%s/%s", place.root, tenant, place.path)
               : xformat("%s/%s", place.root, place.path);
}

static int fail_to_open(const struct host_place *place, struct error *err)
{
    if (errno == EXDEV)
        return fail_outside(place->path, place->root, err);
    if (place->resolve)
        return fail(err, errno, "cannot open '%.300s' in the transfer folder %.400s: %m",
                    place->path, place->root);
    return fail(err, errno, "cannot open '%.600s': %m", place->path);
}

static void report_progress(void *user, uint64_t bytes, uint64_t total_bytes)
{
    caller_progress(((struct sandbox *)user)->caller, "copying", bytes, total_bytes);
}

static struct transfer transfer_for(struct sandbox *sandbox, struct wire *wire)
{
    return (struct transfer){ .wire = wire,
                              .max_bytes = sandbox->record.limits.disk_bytes,
                              .journal_fd = -1,
                              .progress = report_progress,
                              .user = sandbox };
}

static int send_to_guest(struct sandbox *sandbox, int source_fd, const char *name,
                         const char *guest_path, struct transfer_totals *totals, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct transfer transfer = transfer_for(sandbox, &wire);
    struct message reply;
    scoped_free char *destination = jobs_expand_home(sandbox, guest_path);
    message_begin(&request, GUEST_COPY_IN);
    message_add_text(&request, FIELD_PATH, destination);
    message_add_text(&request, FIELD_NAME, name);
    message_add_number(&request, FIELD_MAX_BYTES, transfer.max_bytes);
    if (transfer_measure(&transfer, source_fd, err) < 0 ||
        findings_check_room(sandbox, transfer.totals.bytes, err) < 0 ||
        sandbox_ask_guest(sandbox, NULL, &request, &wire, err) < 0 ||
        transfer_send(&transfer, source_fd, err) < 0)
        return error_result(err);
    wire.patience_ms = COMMIT_PATIENCE_MS;
    if (wire_expect(&wire, MESSAGE_OK, &reply, err) < 0)
        return error_result(err);
    *totals = (struct transfer_totals){ message_number(&reply, FIELD_COUNT),
                                        message_number(&reply, FIELD_SIZE),
                                        message_number(&reply, FIELD_SKIPPED) };
    return 0;
}

int copy_in(struct sandbox *sandbox, const char *host_path, const char *guest_path,
            struct transfer_totals *totals, struct error *err)
{
    scoped(host_place_fini) struct host_place place;
    if (find_place(sandbox, host_path, &place, err) < 0)
        return error_result(err);
    /* Look before opening: to open a device can already have an effect. */
    struct stat source;
    scoped_fd found = file_open_resolved(place.root_fd, place.path, O_PATH, place.resolve);
    if (found < 0 || fstat(found, &source) < 0)
        return fail_to_open(&place, err);
    if (!S_ISREG(source.st_mode) && !S_ISDIR(source.st_mode))
        return fail(err, EINVAL, "'%.300s' is neither a regular file nor a folder", host_path);
    scoped_fd fd = open(fd_path(found, NULL).text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fail_to_open(&place, err);
    scoped_free char *parent = NULL, *name = NULL;
    path_split(host_path, &parent, &name);
    if (send_to_guest(sandbox, fd, name, guest_path, totals, err) < 0)
        return fail_context(err, "cannot copy '%.200s' in", host_path);
    return 0;
}

/* Opens the folder that the copy goes in, and gives the name that it takes there. */
static int open_destination(const struct host_place *place, char **name, struct error *err)
{
    int fd =
        file_open_resolved(place->root_fd, place->path, O_RDONLY | O_DIRECTORY, place->resolve);
    if (fd < 0 && errno != ENOENT && errno != ENOTDIR)
        return fail_to_open(place, err);
    scoped_free char *parent = NULL;
    path_split(place->path, &parent, name);
    if (fd >= 0 || !path_is_name(*name) || place->path[strlen(place->path) - 1] == '/') {
        free(*name);
        *name = xstrdup(".");
        if (fd < 0)
            fd = folder_make_resolved(place->root_fd, place->path, 0755, place->resolve);
    } else {
        fd = folder_make_resolved(place->root_fd, parent, 0755, place->resolve);
    }
    return fd < 0 ? fail_to_open(place, err) : fd;
}

/* A sparse file costs the sandbox nothing, so its own limit does not protect the host's disk. */
static uint64_t room_on_host(int dir_fd)
{
    struct statvfs disk;
    if (fstatvfs(dir_fd, &disk) < 0 || !disk.f_blocks)
        return UINT64_MAX;
    uint64_t available = (uint64_t)disk.f_bavail * disk.f_frsize;
    return available - MIN(available, MIN(GIB, (uint64_t)disk.f_blocks * disk.f_frsize / 20));
}

/* The helper gets the folder to fill, the channel, and what has been read from that already. */
static int unpack_in_helper(struct transfer *transfer, int staging_fd, struct error *err)
{
    struct wire *wire = transfer->wire;
    scoped_helper helper = HELPER_NONE;
    scoped_buffer request = { 0 };
    struct message news;
    message_begin(&request, MESSAGE_OK);
    message_add_number(&request, FIELD_MAX_BYTES, transfer->max_bytes);
    wire_describe(wire, &request);
    const struct helper_file files[] = { { staging_fd, HELPER_WRITE }, { wire->fd } };
    if (helper_start(
            &(struct helper_plan){ "copy-out", NULL, NULL, files, 2, &request, &wire->cancel_fd },
            &helper, err) < 0)
        return error_result(err);
    helper.wire.check = wire->check;
    helper.wire.checked_fd = wire->fd;
    while (helper_receive(&helper, &news, err) == 0) {
        transfer->totals = (struct transfer_totals){ message_number(&news, FIELD_COUNT),
                                                     message_number(&news, FIELD_SIZE),
                                                     message_number(&news, FIELD_SKIPPED) };
        if (news.type == MESSAGE_OK)
            return 0;
        report_progress(transfer->user, message_number(&news, FIELD_OFFSET),
                        transfer->totals.bytes);
    }
    return error_result(err);
}

/* Seldom, since a copy may have a hundred thousand files. */
static void send_progress(void *user, uint64_t bytes, uint64_t total_bytes)
{
    static uint64_t sent_ms;
    scoped_buffer news = { 0 };
    if (clock_now_ms() - sent_ms < PROGRESS_EVERY_MS)
        return;
    sent_ms = clock_now_ms();
    message_begin(&news, FILE_ENTRY);
    message_add_number(&news, FIELD_OFFSET, bytes);
    message_add_number(&news, FIELD_SIZE, total_bytes);
    wire_send(user, &news, &(struct error){ 0 });
}

static int unpack(struct helper_task *task, struct error *err)
{
    struct wire wire = wire_resume(task->fds[1], &task->request);
    struct transfer transfer = { &wire, message_number(&task->request, FIELD_MAX_BYTES),
                                 .progress = send_progress, .user = &task->wire };
    if (transfer_unpack(&transfer, task->fds[0], err) < 0)
        return error_result(err);
    message_add_number(&task->reply, FIELD_COUNT, transfer.totals.files);
    message_add_number(&task->reply, FIELD_SIZE, transfer.totals.bytes);
    message_add_number(&task->reply, FIELD_SKIPPED, transfer.totals.skipped);
    return 0;
}

const struct helper_job helper_job_copy_out = { "copy-out", unpack };

int copy_out(struct sandbox *sandbox, const char *guest_path, const char *host_path,
             struct transfer_totals *totals, struct error *err)
{
    scoped(host_place_fini) struct host_place place;
    scoped_free char *name = NULL, *guest_parent = NULL, *guest_name = NULL;
    if (find_place(sandbox, host_path, &place, err) < 0)
        return error_result(err);
    scoped_fd dir_fd = open_destination(&place, &name, err);
    scoped_fd journal_fd = dir_fd < 0 ? dir_fd : store_folder(sandbox->store, STORE_JOURNAL, err);
    if (journal_fd < 0)
        return journal_fd;
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct transfer transfer = transfer_for(sandbox, &wire);
    transfer.journal_fd = journal_fd;
    transfer.unpack = unpack_in_helper;
    transfer.max_bytes = MIN(transfer.max_bytes, room_on_host(dir_fd));
    scoped_free char *source = jobs_expand_home(sandbox, guest_path);
    path_split(source, &guest_parent, &guest_name);
    message_begin(&request, GUEST_COPY_OUT);
    message_add_text(&request, FIELD_PATH, source);
    message_add_number(&request, FIELD_MAX_BYTES, sandbox->record.limits.disk_bytes);
    if (sandbox_ask_guest(sandbox, NULL, &request, &wire, err) < 0 ||
        transfer_receive(&transfer, dir_fd, name, path_is_name(guest_name) ? guest_name : "file",
                         err) < 0)
        return fail_context(err, "cannot copy '%.200s' out", guest_path);
    *totals = transfer.totals;
    return 0;
}
