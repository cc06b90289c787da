#include "guest/users.h"

#include <grp.h>
#include <linux/openat2.h>
#include <pwd.h>
#include <sched.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "base/capability.h"
#include "base/clock.h"
#include "base/file.h"
#include "guest/asks.h"
#include "guest/guest.h"

#define OUR_MARK ",,,,cubby" /* Ends the comment in /etc/passwd. */
#define LOCK_PATIENCE_MS 200
#define TABLE_MAX (16 * MIB)

static const char *usual_shell(void)
{
    return access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh";
}

static bool is_named(const char *line, const char *name)
{
    return text_starts(line, name) && line[strlen(name)] == ':';
}

/* Puts `line` before any other with its id, so that the id has this name. A line of that name with
 * another id goes. */
static void add_line(const char *path, const char *name, uint32_t id, const char *line)
{
    scoped_fd fd = file_open_resolved(AT_FDCWD, path, O_RDONLY | O_NONBLOCK, RESOLVE_NO_MAGICLINKS);
    scoped_buffer old = { 0 }, new = { 0 };
    scoped_strings lines = { 0 };
    scoped_free char *number = xformat(":%u:", id);
    /* Not for ever, since a workload can hold that lock too. */
    for (int tries = 0; fd >= 0 && tries < LOCK_PATIENCE_MS && flock(fd, LOCK_EX | LOCK_NB) < 0;
         tries++)
        clock_sleep_ms(1);
    if (fd >= 0 && file_read(AT_FDCWD, path, TABLE_MAX, &old) < 0)
        return;
    strings_split(&lines, buffer_text(&old), "\n");
    if (!lines.count)
        strings_add(&lines,
                    text_equal(path, "/etc/group") ? "root:x:0:" : "root:x:0:0:root:/root:/bin/sh");
    for (size_t i = 0; i < lines.count; i++) {
        const char *item = lines.items[i], *after = strchr(item, ':');
        after = after ? strchr(after + 1, ':') : NULL;
        bool has_id = after && text_starts(after, number);
        if (has_id && line && is_named(item, name) &&
            (strstr(item, OUR_MARK) || !strstr(line, OUR_MARK)))
            return;
        if (has_id && line)
            buffer_append_text(&new, take(line));
        if (!is_named(item, name))
            buffer_printf(&new, "%s\n", item);
    }
    buffer_append_text(&new, line ? line : "");
    scoped_free char *draft = xformat("%s.cubby", path);
    unlink(draft);
    if (file_write(AT_FDCWD, draft, new.data, new.length, 0644) == 0 && rename(draft, path) < 0)
        unlink(draft);
}

void user_furnish(const struct user *user, const struct guest_config *config)
{
    const struct account *who = &user->account;
    struct stat found;
    if (!user->ours || !who->uid)
        return;
    scoped_free char *person = xformat("%s:x:%u:%u:%s" OUR_MARK ":%s:%s\n", who->name, who->uid,
                                       who->gid, who->name, who->home, usual_shell());
    scoped_free char *group = xformat("%s:x:%u:\n", who->name, who->gid);
    if (who->gid)
        add_line("/etc/group", who->name, who->gid, group);
    add_line("/etc/passwd", who->name, who->uid, person);
    scoped_fd home = folder_make_resolved(AT_FDCWD, who->home, 0755, RESOLVE_NO_MAGICLINKS);
    if (asks_fd() >= 0)
        return;
    if (fstat(home, &found) == 0 && !found.st_uid &&
        fchownat(home, "", who->uid, who->gid, AT_EMPTY_PATH) < 0)
        return;
    scoped_fd work = folder_open(AT_FDCWD, WORKSPACE);
    if (fstat(work, &found) < 0 || found.st_uid == who->uid)
        return;
    if (who->uid != config->user.uid || fchown(work, who->uid, who->gid) < 0)
        fchmod(work, found.st_mode | ACCESSPERMS);
}

int user_prepare(struct user *user, const struct guest_config *config, struct error *err)
{
    const struct account *who = &user->account;
    struct ask_answer answer;
    user->namespace_fd = -1;
    if (asks_fd() < 0 || (!who->uid && !who->gid) || !(user->ours || config->one_id))
        return 0;
    return asks_send((struct ask){ .kind = ASK_USER, .uid = who->uid, .gid = who->gid }, &answer,
                     &user->namespace_fd, err);
}

static int change_ids(const struct user *user)
{
    const struct account *who = &user->account;
    if (user->namespace_fd >= 0)
        return setns(user->namespace_fd, CLONE_NEWUSER) < 0 ? -1 : capability_keep_only(0);
    if (!who->uid && !who->gid)
        return 0;
    return syscall(SYS_setgroups, user->group_count, user->groups) < 0 ||
                   syscall(SYS_setgid, who->gid) < 0 || syscall(SYS_setuid, who->uid) < 0
               ? -1
               : 0;
}

int user_enter(const struct user *user)
{
    /* The change can undo this, and until its exec the process has its reaper's memory. */
    return change_ids(user) < 0 ? -1 : prctl(PR_SET_DUMPABLE, 0);
}

static void close_table(FILE **table)
{
    if (*table)
        fclose(*table);
}

static bool is_called(const char *wanted, const char *name, unsigned id)
{
    scoped_free char *number = xformat("#%u", id);
    return text_equal(wanted, name) || text_equal(wanted, number);
}

static void add_groups(struct user *user)
{
    scoped(close_table) FILE *table = fopen("/etc/group", "re");
    user->groups[user->group_count++] = user->account.gid;
    for (const struct group *group; table && (group = fgetgrent(table));)
        if (user->group_count < USER_GROUPS_MAX &&
            text_index((const char *const *)group->gr_mem, user->account.name) >= 0)
            user->groups[user->group_count++] = group->gr_gid;
}

/* A static program cannot use the name service, so these read the files. */
bool user_find(const char *name, struct user *user, char **shell)
{
    scoped(close_table) FILE *table = fopen("/etc/passwd", "re");
    const struct passwd *entry = NULL;
    *user = (struct user){ .namespace_fd = -1 };
    while (table && (entry = fgetpwent(table)) && !is_called(name, entry->pw_name, entry->pw_uid))
        continue;
    *shell = xstrdup(entry && *entry->pw_shell ? entry->pw_shell : usual_shell());
    if (!entry && text_equal(name, "user"))
        return user->ours = account_parse(ACCOUNT_USER, &user->account);
    if (!entry)
        return is_called(name, "root", 0) && account_parse(NULL, &user->account);
    user->account = (struct account){ .uid = entry->pw_uid, .gid = entry->pw_gid };
    snprintf(user->account.name, sizeof user->account.name, "%s", entry->pw_name);
    snprintf(user->account.home, sizeof user->account.home, "%s", entry->pw_dir);
    user->ours = strstr(entry->pw_gecos, OUR_MARK) != NULL;
    add_groups(user);
    return true;
}

bool user_find_group(const char *name, gid_t *gid)
{
    scoped(close_table) FILE *table = fopen("/etc/group", "re");
    for (const struct group *group; table && (group = fgetgrent(table));)
        if (is_called(name, group->gr_name, group->gr_gid)) {
            *gid = group->gr_gid;
            return true;
        }
    return false;
}
