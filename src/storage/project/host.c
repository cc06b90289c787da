#include "storage/project/host.h"

#include <linux/openat2.h>

#include "base/disk.h"
#include "base/program.h"
#include "link/account.h"
#include "link/protocol.h"

int host_open_project(const char *project, struct error *err)
{
    /* The masks are compared by path, so the path must still have no symlink in it. */
    int fd = file_open_resolved(AT_FDCWD, project, O_RDONLY | O_DIRECTORY, RESOLVE_NO_SYMLINKS);
    if (fd < 0 && errno == ENOTDIR)
        return fail_as(err, REASON_GRANT, EPERM, "--project %.600s cannot be shown; give a folder",
                       project);
    if (fd < 0)
        return fail_as(err, REASON_GRANT, errno,
                       "--project %.600s: %m; put the folder back where it was", project);
    return fd;
}

int host_check_project(const struct box_spec *spec, int project_fd, struct error *err)
{
    const char *project = spec->record->project;
    if (path_within_any(project, &spec->record->masks) || path_beneath(project, spec->store->path))
        return fail_as(err, REASON_GRANT, EPERM,
                       "--project %.600s holds cubby's own state or settings, or the session's "
                       "sockets, which no sandbox may see",
                       project);
    if (text_equal(project, "/") || !disk_holds_plain_files(project_fd))
        return fail_as(err, REASON_GRANT, EPERM,
                       "--project %.600s cannot be shown; give a folder of ordinary files",
                       project);
    return 0;
}

bool host_path_fits_inside(const struct record *record)
{
    const char *const *needed = WORDS("/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/root",
                                      "/run", "/sbin", "/sys", "/tmp", "/usr/bin", "/usr/lib",
                                      "/usr/local/bin", "/usr/share", "/var/lib", "/var/tmp");
    struct account account;
    for (; *needed; needed++)
        if (path_beneath(*needed, record->project))
            return false;
    return !path_beneath(record->project, WORKSPACE) &&
           !(record->user && account_parse(record->user, &account) &&
             path_beneath(account.home, record->project));
}

static int refuse(const char *path, int code, struct error *err)
{
    return fail(err, code, "cannot read '%.300s' on the host: %m", path);
}

static uint64_t milliseconds(struct statx_timestamp time)
{
    return (uint64_t)MAX(time.tv_sec, 0) * 1000 + time.tv_nsec / 1000000;
}

int host_look(int project_fd, const char *path, struct host_entry *entry, struct error *err)
{
    struct statx found;
    scoped_fd fd = project_open(project_fd, path, O_PATH | O_NOFOLLOW);
    *entry = (struct host_entry){ 0 };
    if (fd < 0 || statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &found) < 0)
        return errno == ENOENT ? 0 : refuse(path, errno, err);
    /* The time of the last change of status, which unlike the other one cannot be set back. */
    *entry = (struct host_entry){ found.stx_mode, found.stx_uid, found.stx_gid, found.stx_size,
                                  milliseconds(found.stx_ctime) };
    return 0;
}

int host_read(int project_fd, const char *path, struct version *version, struct buffer *bytes,
              struct error *err)
{
    struct host_entry entry;
    *version = (struct version){ 0 };
    if (host_look(project_fd, path, &entry, err) < 0)
        return error_result(err);
    bytes->length = 0;
    if (!mode_is_file(entry.mode))
        return 0;
    if (project_read_file(project_fd, path, REVIEW_FILE_MAX, bytes) < 0)
        return refuse(path, errno, err);
    *version = (struct version){ entry.mode, entry.uid, entry.gid };
    version_measure(version, bytes);
    return 0;
}

void host_git_add_question(struct buffer *questions, const char *project, const char *repository,
                           const char *name, const char *object)
{
    buffer_printf(questions, "%s/", project);
    for (const char *const *word = WORDS(repository, name, object); *word; word++)
        buffer_append(questions, *word, strlen(*word) + 1);
}

static int run_tool(const char *const *words, struct bytes input, int cancel_fd, struct buffer *out,
                    struct error *err)
{
    scoped_strings argv = { 0 };
    char *program = program_path("cubby-git", err);
    if (!program)
        return error_result(err);
    strings_adopt(&argv, program);
    words_add(&argv, words);
    return program_run(&(struct program_call){ &argv, .input = input, .timeout_ms = MINUTE_MS,
                                               .cancel_fd = &cancel_fd },
                       out, err);
}

int host_git_ask(const struct box_spec *spec, const struct buffer *questions,
                 struct buffer *answers, struct error *err)
{
    return questions->length ? run_tool(WORDS("has", spec->record->id), buffer_bytes(questions),
                                        box_cancel_fd(spec), answers, err)
                             : 0;
}

int host_git_tracked(const struct box_spec *spec, const char *folder, struct buffer *list,
                     struct error *err)
{
    scoped_free char *path = xformat("%s/%s%s", spec->record->project, folder, *folder ? "/" : "");
    return run_tool(WORDS("tracked", path), (struct bytes){ 0 }, box_cancel_fd(spec), list, err);
}

int host_git_merged(const struct box_spec *spec, const char *since, const char *head,
                    struct buffer *out, struct error *err)
{
    return run_tool(WORDS("merged", spec->record->project, since, head), (struct bytes){ 0 },
                    box_cancel_fd(spec), out, err);
}
