#include "confine/subids.h"

#include <pwd.h>

#include "base/file.h"
#include "base/program.h"

static bool read_number(const char *text, uint64_t *number)
{
    if (text[strspn(text, "0123456789")] || strlen(text) > 10)
        return false;
    *number = strtoull(text, NULL, 10);
    return true;
}

bool subids_find(const char *table, const char *user, uint64_t uid, uint64_t count, uint64_t *first)
{
    scoped_strings lines = { 0 };
    strings_split(&lines, table, "\r\n");
    for (size_t i = 0; i < lines.count; i++) {
        scoped_strings fields = { 0 };
        uint64_t owner, start, length;
        strings_split(&fields, lines.items[i], ":");
        if (fields.count != 3 || !read_number(fields.items[1], &start) ||
            !read_number(fields.items[2], &length))
            continue;
        bool ours = (user && text_equal(fields.items[0], user)) ||
                    (read_number(fields.items[0], &owner) && owner == uid);
        if (ours && start > 0 && length >= count && start + count < UINT32_MAX) {
            *first = start;
            return true;
        }
    }
    return false;
}

bool subids_ours(uint64_t count, uint64_t *first_uid, uint64_t *first_gid)
{
    scoped_buffer uids = { 0 }, gids = { 0 };
    if (file_read(AT_FDCWD, "/etc/subuid", 16 * MIB, &uids) < 0 ||
        file_read(AT_FDCWD, "/etc/subgid", 16 * MIB, &gids) < 0)
        return false;
    struct passwd account, *found = NULL;
    char storage[4096];
    getpwuid_r(geteuid(), &account, storage, sizeof storage, &found);
    const char *user = found ? found->pw_name : NULL;
    return subids_find(buffer_text(&uids), user, geteuid(), count, first_uid) &&
           subids_find(buffer_text(&gids), user, geteuid(), count, first_gid);
}

/* These programs are set-id, so they are not looked for in PATH. */
static int start_mapper(const char *name, pid_t target, const char *map, int output_fd,
                        struct program *mapper, struct error *err)
{
    scoped_strings argv = { 0 };
    scoped_free char *line = xformat("%s %d %s", name, target, map);
    strings_split(&argv, line, " \n");
    const struct program_call call = { &argv, .system = true, .clean_env = true };
    return program_start(&call, (int[]){ -1, output_fd, output_fd }, 3, mapper, err);
}

int subids_apply(pid_t pid, const char *uid_map, const char *gid_map, struct error *err)
{
    scoped_program users = PROGRAM_NONE, groups = PROGRAM_NONE;
    scoped_fd output = capture_open(300);
    if (start_mapper("newuidmap", pid, uid_map, output, &users, err) < 0 ||
        start_mapper("newgidmap", pid, gid_map, output, &groups, err) < 0)
        return err->reason != REASON_NO_PROGRAM ? error_result(err)
                                                : fail(err, ENOTSUP,
                                                       "subordinate ids need newuidmap and "
                                                       "newgidmap; install the uidmap package");
    if (program_wait(&users) == 0 && program_wait(&groups) == 0)
        return 0;
    scoped_buffer said = { 0 };
    capture_read(output, &said);
    const char *text = buffer_text(&said);
    return fail(err, ENOTSUP,
                "cannot use subordinate ids (%.*s); check /etc/subuid and /etc/subgid, or pull the "
                "image again to do without them",
                (int)strcspn(text, "\n"), text);
}
