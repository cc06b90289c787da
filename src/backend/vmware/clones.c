#include "backend/vmware/clones.h"

#include <sys/file.h>
#include <sys/un.h>

#include "base/file.h"
#include "base/random.h"
#include "base/tree.h"
#include "store/json.h"

#define ENTRY_VERSION 1
#define ENTRY_MAX (64 * KIB)
#define NAME_LETTERS 10
#define VMX_FILE "vm.vmx"
#define SERIAL_FILE "tty"
/* In a clone's folder, holding the clone's name. Nothing without it is deleted. */
#define MARKER_FILE "made-by-cubby"

static const struct document_format format = { ENTRY_VERSION, ENTRY_MAX, "the list of VMs" };
#define COLLECTOR_LOCK "lock"

/* Adds an entry that the sandbox holds. */
static int ledger_enter(const struct store *store, int dir_fd, const char *name, json_t *entry,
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

/* Lets go of all but `kept`. True if there was anything else. */
static bool ledger_let_go(int dir_fd, const struct strings *kept)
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

#define FOLDER_MAX                                                                                 \
    (sizeof((struct sockaddr_un){ 0 }.sun_path) - sizeof("/" LEDGER_PREFIX "/" SERIAL_FILE) -      \
     NAME_LETTERS)

int clone_find(struct clone *clone, const json_t *box, struct error *err)
{
    const char *parent = json_member_text(box, "clones_dir");
    if (document_check(box, CLONES_BOX_VERSION, "the VM", err) < 0 && err->reason != REASON_DAMAGED)
        return error_result(err);
    clone->name = json_member_text(box, "clone");
    clone->vmrun.program = json_member_text(box, "vmrun");
    if (!parent || !clone->vmrun.program || !clone->name || !path_is_name(clone->name))
        return fail(err, EBADMSG, "the sandbox's record names no VM; remove the sandbox");
    clone->folder = xformat("%s/%s", parent, clone->name);
    clone->vmx = xformat("%s/" VMX_FILE, clone->folder);
    clone->serial = xformat("%s/" SERIAL_FILE, clone->folder);
    return 0;
}

void clone_fini(struct clone *clone)
{
    free(take(clone->folder));
    free(take(clone->vmx));
    free(take(clone->serial));
}

/* Whoever can replace a clone's folder chooses the .vmx that is started. */
static bool others_can_change(int fd)
{
    struct stat found;
    return fstat(fd, &found) < 0 || (found.st_uid && found.st_uid != geteuid()) ||
           (found.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH;
}

char *clones_make_folder(const struct settings *settings, struct error *err)
{
    scoped_free char *wanted = settings->vmware.clones_dir
                                   ? xstrdup(settings->vmware.clones_dir)
                                   : xformat("%s/clones", settings->state_dir);
    scoped_fd fd = folder_make(AT_FDCWD, wanted, 0700);
    scoped_free char *real = fd < 0 ? NULL : realpath(wanted, NULL);
    if (!real)
        error_set(err, errno, "cannot make %.600s: %m; check --vmware-clones-dir", wanted);
    else if (strlen(real) > FOLDER_MAX || strpbrk(real, "\r\n"))
        error_set(err, EINVAL,
                  "clones cannot be kept in %.600s, because each has a socket there; give "
                  "--vmware-clones-dir a path of at most %zu bytes, on one line",
                  real, FOLDER_MAX);
    else if (others_can_change(fd))
        error_set(err, EINVAL,
                  "other users could replace the clones in %.600s; give --vmware-clones-dir a "
                  "folder of your own",
                  real);
    else
        return take(real);
    return NULL;
}

/* Making */

static int enter(const struct store *store, int dir_fd, const json_t *box, const char *name,
                 const char *parent, struct error *err)
{
    scoped_json *entry = json_pack("{ss ss ss ss*}", "vmrun", json_member_text(box, "vmrun"),
                                   "clones_dir", json_member_text(box, "clones_dir"), "clone",
                                   json_member_text(box, "clone"), "parent", parent);
    return ledger_enter(store, dir_fd, name, entry, err);
}

/* VMware notes each clone in the files of its source, so they take turns. */
static int lock_source(const char *vmx)
{
    scoped_free char *folder = NULL, *name = NULL;
    path_split(vmx, &folder, &name);
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(fd, LOCK_EX);
    return fd;
}

struct origin {
    const char *vmx, *snapshot;
    const char *entry; /* NULL for the base VM, which is not ours. */
};

static int make_clone(const struct store *store, int dir_fd, struct record *record,
                      const struct origin *origin, struct error *err)
{
    scoped_clone clone = { 0 };
    scoped_free char *name = random_name(LEDGER_PREFIX, NAME_LETTERS);
    json_put(record->box, "clone", json_string(name));
    free(take(record->snapshot));
    if (clone_find(&clone, record->box, err) < 0 ||
        enter(store, dir_fd, record->box, name, origin->entry, err) < 0)
        return error_result(err);
    scoped_fd folder_fd = mkdir(clone.folder, 0700) < 0 ? -1 : folder_open(AT_FDCWD, clone.folder);
    if (folder_fd < 0 || file_write(folder_fd, MARKER_FILE, name, strlen(name), 0600) < 0)
        return fail(err, errno, "cannot make %.600s: %m", clone.folder);
    scoped_free char *from = xformat("-snapshot=%s", origin->snapshot);
    scoped_free char *title = xformat("-cloneName=%s", name);
    scoped_fd lock = lock_source(origin->vmx);
    if (vmrun_do(&clone.vmrun, VMRUN_LONG_MS,
                 WORDS("clone", origin->vmx, clone.vmx, "linked", from, title), err) == 0)
        return 0;
    if (!origin->entry)
        error_append(err, "; a linked clone needs a snapshot that was taken with the VM off");
    unlinkat(dir_fd, name, 0);
    fd_drop(&lock);
    clones_sweep(store);
    return error_result(err);
}

int clones_reset(const struct store *store, int dir_fd, struct record *record, struct error *err)
{
    const struct origin origin = { json_member_text(record->box, "base"), record->image };
    if (!origin.vmx)
        return fail(err, EBADMSG, "the sandbox's record names no base VM; remove the sandbox");
    return make_clone(store, dir_fd, record, &origin, err);
}

int clones_rewind(const struct store *store, int dir_fd, struct record *record,
                  const char *snapshot, struct error *err)
{
    scoped_free char *entry = xstrdup(snapshot);
    const char *dot = strchr(entry, '.'), *folder = json_member_text(record->box, "clones_dir");
    if (!dot || !folder)
        return fail(err, EBADMSG, "'%.80s' is not a snapshot of a VM", entry);
    scoped_free char *vmx = xformat("%s/%.*s/" VMX_FILE, folder, (int)(dot - entry), entry);
    return make_clone(store, dir_fd, record, &(struct origin){ vmx, dot + 1, entry }, err);
}

int clones_freeze(const struct store *store, int dir_fd, struct record *record, struct error *err)
{
    scoped_clone clone = { 0 };
    if (clone_find(&clone, record->box, err) < 0)
        return error_result(err);
    scoped_free char *snapshot = random_name("s", NAME_LETTERS);
    scoped_free char *name = xformat("%s.%s", clone.name, snapshot);
    scoped_fd lock = ledger_lock(dir_fd, clone.name, err);
    /* A snapshot of a running VM could never be cloned. */
    if (lock < 0 || power_ensure_off(&clone, POWER_GENTLY, err) < 0 ||
        enter(store, dir_fd, record->box, name, clone.name, err) < 0 ||
        vmrun_do(&clone.vmrun, VMRUN_LONG_MS, WORDS("snapshot", clone.vmx, snapshot), err) < 0)
        return error_result(err);
    free(record->snapshot);
    record->snapshot = take(name);
    return 0;
}

/* A clone needs none of its own snapshots: VMware merges one into its disk as it deletes it. */
int clones_compact(const struct store *store, int dir_fd, struct record *record, struct error *err)
{
    (void)store, (void)dir_fd, (void)err;
    free(take(record->snapshot));
    return 0;
}

/* Deleting */

/* 1 or 0. It fails if it cannot tell, as when the disk with the clones is not mounted. */
static int has_marker(const struct clone *clone, const char *clones_dir, struct error *err)
{
    scoped_buffer text = { 0 };
    if (access(clones_dir, X_OK) < 0)
        return fail(err, errno, "cannot open %.600s: %m", clones_dir);
    scoped_fd fd = folder_open(AT_FDCWD, clone->folder);
    if (fd >= 0 && file_read(fd, MARKER_FILE, KIB, &text) == 0)
        return text_equal(buffer_text(&text), clone->name);
    if (errno == ENOENT || errno == ENOTDIR || errno == ELOOP || errno == EFBIG)
        return 0;
    return fail(err, errno, "cannot read in %.600s: %m", clone->folder);
}

static int delete_snapshot(const struct clone *clone, const char *snapshot, struct error *err)
{
    scoped_strings present = { 0 };
    if (vmrun_snapshots(&clone->vmrun, clone->vmx, &present, err) < 0)
        return error_result(err);
    if (!strings_contain(&present, snapshot))
        return 0;
    return vmrun_do(&clone->vmrun, VMRUN_LONG_MS, WORDS("deleteSnapshot", clone->vmx, snapshot),
                    err);
}

/* The marker goes last, so that a deletion that is cut short can be taken up again. */
static int remove_folder(const struct clone *clone, struct error *err)
{
    scoped_strings names = { 0 };
    scoped_fd fd = folder_open(AT_FDCWD, clone->folder);
    folder_list(fd, &names);
    for (size_t i = 0; i < names.count; i++)
        if (!text_equal(names.items[i], MARKER_FILE) && tree_remove(fd, names.items[i], err) < 0)
            return error_result(err);
    return tree_remove(AT_FDCWD, clone->folder, err);
}

static int delete_clone(const struct clone *clone, struct error *err)
{
    if (power_ensure_off(clone, POWER_AT_ONCE, err) < 0)
        return error_result(err);
    /* This tells the source. It fails for a clone that is half made, and may leave files. */
    vmrun_do(&clone->vmrun, VMRUN_LONG_MS, WORDS("deleteVM", clone->vmx), err);
    return remove_folder(clone, err);
}

static int remove_entry(const char *name, const json_t *entry, bool parent_goes, struct error *err)
{
    scoped_clone clone = { 0 };
    const char *dot = strchr(name, '.');
    if (clone_find(&clone, entry, err) < 0 || !clone.folder)
        return error_result(err);
    int marked = has_marker(&clone, json_member_text(entry, "clones_dir"), err);
    if (marked < 0)
        return marked;
    if (!marked) {
        rmdir(clone.folder); /* If a crash came before the marker. */
        return 0;
    }
    if (dot)
        return parent_goes ? 0 : delete_snapshot(&clone, dot + 1, err);
    return delete_clone(&clone, err);
}

void clones_sweep(const struct store *store)
{
    ledger_collect(store, remove_entry);
}

bool clones_settle(const struct box_spec *spec)
{
    scoped_clone clone = { 0 };
    scoped_strings kept = { 0 };
    if (clone_find(&clone, spec->record->box, &(struct error){ 0 }) < 0)
        return false;
    strings_add(&kept, clone.name);
    strings_extend(&kept, &spec->record->checkpoint_snapshots);
    if (spec->record->snapshot)
        strings_add(&kept, spec->record->snapshot);
    return ledger_let_go(spec->dir_fd, &kept);
}

void clones_tidy(const struct box_spec *spec)
{
    power_halt_orphan(spec->record, &(struct error){ 0 });
    if (clones_settle(spec))
        clones_sweep(spec->store);
}

int clones_destroy(const struct box_spec *spec, struct error *err)
{
    if (power_halt_orphan(spec->record, err) < 0)
        return error_result(err);
    ledger_let_go(spec->dir_fd, &(struct strings){ 0 });
    clones_sweep(spec->store);
    return 0;
}
