#include "keeper/expiry.h"

#include <poll.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/staging.h"
#include "base/tree.h"
#include "base/units.h"
#include "storage/image/image.h"
#include "storage/project/base.h"
#include "storage/project/review.h"
#include "store/audit.h"
#include "store/store.h"

#define SWEPT_FILE "swept"
#define SWEEP_EVERY_MS MINUTE_MS
#define AWAITED_FILE "awaited"
#define AWAIT_STEP_MS 5000

static char *write_exit_reason(const struct record *record, enum ending ending, uint64_t at_ms)
{
    struct clock_text at = clock_text(at_ms);
    if (ending == ENDING_IDLE)
        return xformat("expired at %s, after %s without use", at.text,
                       units_duration(record->idle_ms).text);
    if (ending == ENDING_LIFETIME)
        return xformat("expired at %s, at its maximum lifetime of %s", at.text,
                       units_duration(record->lifetime_ms).text);
    if (ending == ENDING_UNCLAIMED)
        return xformat("expired at %s, after %d days without use and with no unapplied work",
                       at.text, EXPIRY_KEPT_DAYS);
    if (ending == ENDING_EVICTED)
        return xformat("expired at %s, to make room under --max-sandboxes", at.text);
    return xformat("expired at %s, when the cubby process that made it ended", at.text);
}

/* In doubt it has some. A project that was sent could only be asked of a running box. */
static bool has_work(const struct box_spec *spec)
{
    scoped_unapplied work = { 0 };
    return !spec->record->base || spec->record->project_sent ||
           review_unapplied(spec, NULL, &work, &(struct error){ 0 }) < 0 || unapplied_any(&work);
}

/* The record is read afresh, since a keeper's copy is as old as its box. */
bool expiry_keep_if_unapplied(const struct box_spec *spec)
{
    struct error ignored; /* In doubt it stays, and the next sweep tries again. */
    scoped_record record = { 0 };
    if (!spec->record->project)
        return false;
    if (record_load(&record, spec->dir_fd, &ignored) < 0 ||
        !(record.temporary || record.kept_since_ms))
        return true;
    if (!has_work(&(struct box_spec){ spec->store, &record, spec->dir_fd }))
        return false;
    bool is_news = record.temporary;
    record.temporary = record.one_off = false;
    record.kept_since_ms = clock_wall_ms();
    free(take(record.creator));
    if (record_save(&record, spec->dir_fd, &ignored) == 0 && is_news) {
        scoped_json *entry = audit_entry("kept");
        json_put(entry, "sandbox", json_text(record.id));
        audit_write(record.audit_log, entry, &ignored);
    }
    return true;
}

uint64_t expiry_kept_until_ms(const struct box_spec *spec)
{
    /* A box that a reboot ended has left no note, but its start changed the folder. */
    struct stop_note note = { 0 };
    struct stat folder;
    if (!store_read_stop_note(spec->dir_fd, &note) && fstat(spec->dir_fd, &folder) == 0)
        note.at_ms = (uint64_t)folder.st_mtime * SECOND_MS;
    return MAX(note.at_ms, spec->record->kept_since_ms) + EXPIRY_KEPT_DAYS * DAY_MS;
}

void expiry_retire(const struct box_spec *spec, enum ending ending, uint64_t at_ms)
{
    static const char *const reasons[] = {
        [ENDING_IDLE] = "idle",     [ENDING_LIFETIME] = "lifetime",
        [ENDING_CREATOR] = "owner", [ENDING_UNCLAIMED] = "unclaimed",
        [ENDING_EVICTED] = "room",
    };
    const struct record *record = spec->record;
    struct error ignored;
    if (expiry_keep_if_unapplied(spec))
        return;
    /* A one-off that ends with its command has not expired, and nobody knows its id. */
    bool expected = (record->one_off && ending == ENDING_CREATOR) || store_is_spare(spec->dir_fd);
    scoped_free char *exit_reason = expected ? NULL : write_exit_reason(record, ending, at_ms);
    if (store_discard(spec->store, record->id, exit_reason, &ignored) < 0 || expected)
        return;
    scoped_json *entry = audit_entry("expiry");
    json_put(entry, "sandbox", json_text(record->id));
    json_put(entry, "reason", json_string(reasons[ending]));
    json_put_number(entry, "age_ms", at_ms - MIN(at_ms, record->created_ms));
    audit_write(record->audit_log, entry, &ignored);
}

static bool may_be_used_elsewhere(const struct record *record)
{
    const struct backend *backend = backend_find(record->backend, &(struct error){ 0 });
    return backend && backend->shared && !record->creator;
}

static void retire_if_expired(const struct box_spec *spec)
{
    const struct record *record = spec->record;
    uint64_t now_ms = clock_wall_ms(), end_ms = record->created_ms + record->lifetime_ms;
    struct stop_note note = { .at_ms = now_ms };
    store_read_stop_note(spec->dir_fd, &note);
    scoped_fd creator_fd = record->creator ? creator_open(record->creator) : -1;
    if (record->creator && creator_fd < 0)
        expiry_retire(spec, ENDING_CREATOR, note.at_ms);
    else if (now_ms >= end_ms)
        expiry_retire(spec, ENDING_LIFETIME, end_ms);
    else if (now_ms >= note.at_ms + record->idle_ms && !record->outlasts_idle &&
             !may_be_used_elsewhere(record))
        expiry_retire(spec, ENDING_IDLE, note.at_ms + record->idle_ms);
}

bool expiry_retire_if_due(const struct box_spec *spec)
{
    const struct record *record = spec->record;
    if (!(record->temporary || record->kept_since_ms) || store_is_running(spec->dir_fd))
        return false;
    if (record->temporary)
        retire_if_expired(spec);
    else if (clock_wall_ms() >= expiry_kept_until_ms(spec))
        expiry_retire(spec, ENDING_UNCLAIMED, expiry_kept_until_ms(spec));
    return !store_holds(spec->store, record->id, spec->dir_fd);
}

/* Visits each folder in `parent_fd` that has no keeper and that nobody is working on. */
static void visit_unattended(const struct store *store, int parent_fd,
                             void (*visit)(const struct store *store, const char *name, int dir_fd))
{
    scoped_strings names = { 0 };
    folder_list(parent_fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        struct stat held, named;
        scoped_fd fd = folder_open(parent_fd, names.items[i]);
        /* It may have moved in or out of the trash before we had the lock. */
        if (fd >= 0 && !store_is_running(fd) && flock(fd, LOCK_EX | LOCK_NB) == 0 &&
            !store_is_running(fd) && fstat(fd, &held) == 0 &&
            fstatat(parent_fd, names.items[i], &named, 0) == 0 && held.st_ino == named.st_ino)
            visit(store, names.items[i], fd);
    }
}

static void retire_if_due(const struct store *store, const char *id, int dir_fd)
{
    (void)id;
    struct error ignored;
    scoped_record record = { 0 };
    if (record_load(&record, dir_fd, &ignored) == 0)
        expiry_retire_if_due(&(struct box_spec){ store, &record, dir_fd });
}

static void tidy(const struct store *store, const char *id, int dir_fd)
{
    (void)id;
    struct error ignored;
    scoped_record record = { 0 };
    const struct backend *backend;
    if (record_load(&record, dir_fd, &ignored) == 0 &&
        (backend = backend_find(record.backend, &ignored)))
        backend->tidy(&(struct box_spec){ store, &record, dir_fd });
}

/* The record goes last, so that a deletion that is cut short can be taken up again. */
static void delete_garbage(const struct store *store, const char *name, int dir_fd)
{
    struct error err;
    scoped_record record = { 0 };
    if (faccessat(dir_fd, EXPIRY_BORROWED, F_OK, 0) == 0) {
        unlinkat(dir_fd, "record.json", 0);
    } else if (record_load(&record, dir_fd, &err) == 0) {
        const struct backend *backend = backend_find(record.backend, &err);
        if (!backend || backend->destroy(&(struct box_spec){ store, &record, dir_fd }, &err) < 0)
            return;
    } else if (err.reason != REASON_NO_DOCUMENT && err.reason != REASON_DAMAGED) {
        return;
    }
    tree_remove(store->trash_fd, name, &err);
}

void expiry_retire_all_due(const struct store *store)
{
    visit_unattended(store, store->sandboxes_fd, retire_if_due);
}

void expiry_await_creator(const struct box_spec *spec)
{
    scoped_fd turn = openat(spec->dir_fd, AWAITED_FILE, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    if (turn < 0 || flock(turn, LOCK_EX | LOCK_NB) < 0)
        return;
    scoped_fd creator_fd = creator_open(spec->record->creator);
    while (creator_fd >= 0 && fd_wait(creator_fd, POLLIN, AWAIT_STEP_MS) == 0)
        if (!store_holds(spec->store, spec->record->id, spec->dir_fd))
            return;
    expiry_sweep(spec->store);
}

void expiry_sweep(const struct store *store)
{
    file_write(store->fd, SWEPT_FILE, "", 0, 0600);
    expiry_retire_all_due(store);
    visit_unattended(store, store->sandboxes_fd, tidy);
    visit_unattended(store, store->trash_fd, delete_garbage);
    base_sweep(store);
    backend_sweep_all(store);
    image_sweep(store);
    visit_unattended(store, store->trash_fd, delete_garbage);
    store_forget_old_exit_reasons(store);
    scoped_fd journal_fd = folder_open(store->fd, STORE_JOURNAL);
    staging_sweep(journal_fd);
}

void expiry_sweep_if_due(const struct store *store)
{
    struct stat swept;
    if (fstatat(store->fd, SWEPT_FILE, &swept, 0) < 0 ||
        (uint64_t)swept.st_mtime * SECOND_MS + SWEEP_EVERY_MS < clock_wall_ms())
        expiry_sweep(store);
    else
        visit_unattended(store, store->trash_fd, delete_garbage);
}
