#include "backend/container/storage.h"

#include <sys/file.h>

#include "backend/container/labels.h"
#include "base/file.h"
#include "base/random.h"

static char *image_of(const char *snapshot)
{
    return xformat(SNAPSHOT_REPOSITORY ":%s", snapshot);
}

/* Forks have names for one image. If two are changed at once, Podman can keep one of them.
 * Returns the lock. Without one, that is all that is risked. */
static int lock_names(const struct store *store, const struct record *record)
{
    int fd = folder_make(store->fd, record->backend, 0700);
    (void)TEMP_FAILURE_RETRY(flock(fd, LOCK_EX));
    return fd;
}

/* It is written down before it exists, so that a crash cannot leave it behind. */
static char *new_snapshot(struct site *site, struct error *err)
{
    scoped_free char *prefix = xformat("%s-", site->plan.key);
    scoped_free char *snapshot = random_name(prefix, 10);
    strings_add(&site->snapshots, snapshot);
    return site_save(site, err) < 0 ? NULL : take(snapshot);
}

static void set_snapshot(struct record *record, const char *snapshot)
{
    char *copy = text_copy(snapshot);
    free(record->snapshot);
    record->snapshot = copy;
}

int storage_reset(const struct store *store, int dir_fd, struct record *record, struct error *err)
{
    scoped_site site = { 0 };
    if (site_open(&site, record, dir_fd, err) < 0)
        return error_result(err);
    bool draft = site_is_draft(&site, store);
    site.adopted &= !draft;
    if (site_save(&site, err) < 0)
        return error_result(err);
    if (!draft)
        plan_renew(record, NULL);
    set_snapshot(record, NULL);
    return 0;
}

int storage_freeze(const struct store *store, int dir_fd, struct record *record, struct error *err)
{
    (void)store;
    scoped_site site = { 0 };
    if (site_open(&site, record, dir_fd, err) < 0)
        return error_result(err);
    if (site.plan.has_volumes)
        return fail(
            err, ENOTSUP,
            "this sandbox has files in volumes, which %s leaves out of a commit, because of "
            "--container-read-only or a VOLUME in its image; copy them out instead",
            record->backend);
    /* It can be running with no keeper here. */
    int result = site_halt(&site, err);
    if (result == -ENOENT && !site_was_made(&site) && site.plan.base) {
        set_snapshot(record, site.plan.base); /* Nothing has run since the restore. */
        return 0;
    }
    if (result < 0)
        return result == -ENOENT ? site_fail_removed(&site, err) : result;
    scoped_free char *snapshot = new_snapshot(&site, err);
    if (!snapshot)
        return error_result(err);
    scoped_free char *image = image_of(snapshot);
    const char *without_record = "--change=LABEL " LABEL_RECORD "=none";
    struct engine_call commit = { WORDS("commit", without_record, site.plan.container, image),
                                  ENGINE_SLOW_MS };
    if (engine_call(&site.engine, commit, NULL, err) < 0)
        return error_result(err);
    set_snapshot(record, snapshot);
    return 0;
}

int storage_rewind(const struct store *store, int dir_fd, struct record *record,
                   const char *snapshot, struct error *err)
{
    scoped_site site = { 0 };
    bool is_fork = !store_holds(store, record->id, dir_fd);
    if (is_fork) /* Its `box` is a copy, and names the source's container and snapshot. */
        plan_set_apart(record);
    if (site_open(&site, record, dir_fd, err) < 0)
        return error_result(err);
    site.adopted &= !is_fork;
    scoped_free char *own = is_fork ? new_snapshot(&site, err) : xstrdup(snapshot);
    if (!own || site_save(&site, err) < 0)
        return error_result(err);
    /* For a restore this changes nothing, but shows that the snapshot is still there. */
    scoped_free char *source = image_of(snapshot), *target = image_of(own);
    scoped_fd lock = lock_names(store, record);
    if (engine_do(&site.engine, WORDS("tag", source, target), err) < 0)
        return fail_context(err, "cannot use the checkpoint's image");
    fd_drop(&lock);
    if (!is_fork && site_halt(&site, err) < 0 && err->code != ENOENT)
        return error_result(err);
    plan_renew(record, own);
    set_snapshot(record, own);
    return 0;
}

/* The container goes on from its own files, not from its last commit. */
int storage_compact(const struct store *store, int dir_fd, struct record *record, struct error *err)
{
    (void)store, (void)dir_fd, (void)err;
    set_snapshot(record, NULL);
    return 0;
}

static int remove_container(const struct site *site, const char *name, struct error *err)
{
    return engine_remove_container(&site->engine, name, err);
}

/* Never with --force, which in Podman also removes the containers that use the image. */
static int remove_snapshot(const struct site *site, const char *snapshot, struct error *err)
{
    scoped_free char *image = image_of(snapshot);
    if (!text_starts(snapshot, site->plan.key))
        return 0;
    const struct engine_call removal = { WORDS("rmi", image), ENGINE_SLOW_MS };
    for (int tries = 0; tries < ENGINE_RACE_TRIES; tries++) {
        scoped_json *found = NULL;
        int result = engine_call(&site->engine, removal, NULL, err);
        if (result != -ENOENT)
            return result;
        if (engine_inspect(&site->engine, "image", image, &found, &(struct error){ 0 }) == -ENOENT)
            return 0;
    }
    return error_result(err);
}

static bool names_container(const struct site *site, const char *name)
{
    return text_equal(name, site->plan.container);
}

/* Takes what is removed off the list, and returns true if that was anything. */
static bool prune(const struct site *site, struct strings *list,
                  bool (*is_named)(const struct site *, const char *),
                  int (*remove)(const struct site *, const char *, struct error *))
{
    struct strings kept = { 0 };
    for (size_t i = 0; i < list->count; i++)
        if (is_named(site, list->items[i]) ||
            remove(site, list->items[i], &(struct error){ 0 }) < 0)
            strings_add(&kept, list->items[i]);
    bool changed = kept.count < list->count;
    strings_fini(list);
    *list = kept;
    return changed;
}

void storage_tidy(const struct box_spec *spec)
{
    struct error ignored;
    scoped_site site = { 0 };
    if (site_open(&site, spec->record, spec->dir_fd, &ignored) < 0)
        return;
    bool changed = prune(&site, &site.containers, names_container, remove_container);
    scoped_fd lock = site.snapshots.count ? lock_names(spec->store, spec->record) : -1;
    if (prune(&site, &site.snapshots, site_names_snapshot, remove_snapshot) || changed)
        site_save(&site, &ignored);
}

/* A sweep would pass over a sandbox that is running again by then. */
bool storage_settle(const struct box_spec *spec)
{
    storage_tidy(spec);
    return false;
}

/* Other machines may have added to a sandbox that has no owner. */
static int add_remote_snapshots(struct site *site, struct error *err)
{
    scoped_strings images = { 0 };
    scoped_free char *prefix = image_of(site->plan.key);
    if (engine_lines(&site->engine,
                     WORDS("images", "--format={{.Repository}}:{{.Tag}}", SNAPSHOT_REPOSITORY),
                     &images, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < images.count; i++) {
        const char *tag = images.items[i] + strlen(SNAPSHOT_REPOSITORY ":");
        if (text_starts(images.items[i], prefix) && !strings_contain(&site->snapshots, tag))
            strings_add(&site->snapshots, tag);
    }
    return 0;
}

int storage_destroy(const struct box_spec *spec, struct error *err)
{
    scoped_site site = { 0 };
    if (site_open(&site, spec->record, spec->dir_fd, err) < 0)
        return err->code == EBADMSG ? 0 : error_result(err);
    if (!spec->record->creator) {
        if (labels_remove_all(&site, err) < 0 || add_remote_snapshots(&site, err) < 0)
            return error_result(err);
    } else {
        if (!strings_contain(&site.containers, site.plan.container))
            strings_add(&site.containers, site.plan.container);
        for (size_t i = 0; i < site.containers.count; i++)
            if (remove_container(&site, site.containers.items[i], err) < 0)
                return error_result(err);
    }
    scoped_fd lock = site.snapshots.count ? lock_names(spec->store, spec->record) : -1;
    for (size_t i = site.snapshots.count; i > 0; i--)
        if (remove_snapshot(&site, site.snapshots.items[i - 1], err) < 0)
            return error_result(err);
    return 0;
}
