#include "backend/vmware/ledger.h"

#include <sys/file.h>

#include "base/file.h"
#include "store/document.h"

#define ENTRY_VERSION 1
#define ENTRY_MAX (64 * KIB)

static const struct document_format format = { ENTRY_VERSION, ENTRY_MAX, "the list of VMs" };
#define COLLECTOR_LOCK "lock"

int ledger_enter(const struct store *store, int dir_fd, const char *name, json_t *entry,
                 struct error *err)
{
    scoped_fd ledger_fd = store_folder(store, LEDGER_FOLDER, err);
    if (ledger_fd < 0)
        return ledger_fd;
    if (document_save(&format, dir_fd, name, entry, true, err) < 0 ||
        flock(ledger_fd, LOCK_EX) < 0 || linkat(dir_fd, name, ledger_fd, name, 0) < 0 ||
        fsync(ledger_fd) < 0)
        return fail(err, errno, "cannot write in %.600s/" LEDGER_FOLDER ": %m", store->path);
    return 0;
}

bool ledger_let_go(int dir_fd, const struct strings *kept)
{
    scoped_strings names = { 0 };
    bool any = false;
    folder_list(dir_fd, &names);
    for (size_t i = 0; i < names.count; i++)
        if (text_starts(names.items[i], LEDGER_PREFIX) && !strings_contain(kept, names.items[i]))
            any |= unlinkat(dir_fd, names.items[i], 0) == 0;
    return any;
}

int ledger_lock(int dir_fd, const char *name, struct error *err)
{
    scoped_fd fd = openat(dir_fd, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_EX) < 0)
        return fail(err, errno, "cannot lock the clone %s: %m", name);
    return fd_move(&fd);
}

/* By name, each with `held` added. NULL if any is unreadable or newer, as it may hold others. */
static json_t *read_entries(int ledger_fd)
{
    scoped_json *entries = json_object();
    scoped_strings names = { 0 };
    if (folder_list(ledger_fd, &names) < 0)
        return NULL;
    for (size_t i = 0; i < names.count; i++) {
        json_t *entry;
        struct stat found;
        if (!text_starts(names.items[i], LEDGER_PREFIX))
            continue;
        if (fstatat(ledger_fd, names.items[i], &found, 0) < 0 ||
            document_load(&format, ledger_fd, names.items[i], &entry, &(struct error){ 0 }) < 0)
            return NULL;
        json_put(entries, names.items[i], entry);
        json_put(entry, "held", json_boolean(found.st_nlink > 1));
    }
    return take(entries);
}

static json_t *parent_of(const json_t *entries, const json_t *entry)
{
    const char *name = json_member_text(entry, "parent");
    return name ? json_object_get(entries, name) : NULL;
}

static bool has_flag(const json_t *entry, const char *flag)
{
    return json_is_true(json_object_get(entry, flag));
}

/* Marks what is `needed`, and what `has_child`. */
static void mark(json_t *entries)
{
    const char *name;
    json_t *entry;
    json_object_foreach (entries, name, entry) {
        json_t *parent = parent_of(entries, entry);
        if (parent)
            json_put(parent, "has_child", json_true());
        for (json_t *at = has_flag(entry, "held") ? entry : NULL; at && !has_flag(at, "needed");
             at = parent_of(entries, at))
            json_put(at, "needed", json_true());
    }
}

/* True if it removed something, which may have freed a parent. */
static bool collect_leaves(int ledger_fd, ledger_remover *remove)
{
    flock(ledger_fd, LOCK_EX);
    scoped_json *entries = read_entries(ledger_fd);
    flock(ledger_fd, LOCK_UN);
    const char *name;
    json_t *entry;
    bool removed = false;
    mark(entries);
    json_object_foreach (entries, name, entry) {
        const char *clone = json_member_text(entry, "clone");
        if (!clone || has_flag(entry, "needed") || has_flag(entry, "has_child"))
            continue;
        struct error ignored;
        scoped_fd lock = openat(ledger_fd, clone, O_RDONLY | O_CLOEXEC);
        if (flock(lock, LOCK_EX | LOCK_NB) == 0 &&
            remove(name, entry, !has_flag(parent_of(entries, entry), "needed"), &ignored) == 0)
            removed |= unlinkat(ledger_fd, name, 0) == 0;
    }
    return removed;
}

void ledger_collect(const struct store *store, ledger_remover *remove)
{
    scoped_fd ledger_fd = folder_open(store->fd, LEDGER_FOLDER);
    scoped_fd lock = openat(ledger_fd, COLLECTOR_LOCK, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    if (lock >= 0 && flock(lock, LOCK_EX) == 0)
        while (collect_leaves(ledger_fd, remove))
            continue;
}
