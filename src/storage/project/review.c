#include "storage/project/review.h"

#include "storage/project/base.h"
#include "storage/project/caution.h"
#include "storage/project/hiding.h"
#include "storage/project/host.h"
#include "storage/project/merge.h"

int review_check_project(const struct record *record, struct error *err)
{
    if (record->project)
        return 0;
    return fail(err, EINVAL,
                "sandbox '%s' has no project to compare with; that needs one made with --project",
                record->id);
}

/* 0 if the host's file is too large. In a folder that is `live`, the sandbox began with that
 * file, unless it is hidden. */
static int read_target(const struct record *record, struct changes *changes, struct change *change,
                       bool live, struct error *err)
{
    scoped_buffer bytes = { 0 };
    if (host_read(changes->project_fd, change->path, &change->target, &bytes, err) < 0)
        return err->code == EFBIG ? 0 : error_result(err);
    change->target.offset = change->before.offset;
    if (!version_equal(&change->target, &change->before) &&
        spool_add(changes->spool_fd, &change->target, &bytes, err) < 0)
        return error_result(err);
    if (live && !change->before.mode &&
        !project_hides_file(record, change->path, buffer_bytes(&bytes)))
        change->before = change->target;
    return 1;
}

static bool is_listed(const struct change *change, const void *paths)
{
    return strings_contain(paths, change->path);
}

static int read_targets(const struct record *record, struct changes *changes,
                        const struct strings *live, struct error *err)
{
    scoped_changes dropped = CHANGES_EMPTY;
    scoped_strings oversize = { 0 };
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = &changes->items[i];
        change->target = change->before;
        int result =
            changes->project_fd < 0
                ? 1
                : read_target(record, changes, change, path_within_any(change->path, live), err);
        if (result < 0)
            return result;
        if (!result)
            strings_add(&oversize, change->path);
    }
    changes_move_if(changes, &dropped, is_listed, &oversize);
    strings_extend(&changes->omitted[OMITTED_OVERSIZE], &oversize);
    return 0;
}

static bool will_have(const struct changes *changes, const char *folder, const char *name)
{
    scoped_free char *path = path_join(folder, name);
    struct host_entry found;
    return changes_find(changes, path) || json_object_get(changes->folders, path) ||
           (host_look(changes->project_fd, path, &found, &(struct error){ 0 }) == 0 && found.mode);
}

/* The scan finds those that the sandbox has whole. `known` has the answer for each folder. */
static bool is_in_git_folder(const struct changes *changes, const char *path, json_t *known)
{
    for (const char *end = path; end; end = strchr(end + 1, '/')) {
        scoped_free char *folder = xstrndup(path, (size_t)(end - path));
        if (!json_object_get(known, folder))
            json_object_set_new_nocheck(known, folder,
                                        json_boolean(will_have(changes, folder, "HEAD") &&
                                                     (will_have(changes, folder, "objects") ||
                                                      will_have(changes, folder, "commondir"))));
        if (json_is_true(json_object_get(known, folder)))
            return true;
    }
    return false;
}

static int add_cautions(const struct record *record, const struct base_facts *facts,
                        struct changes *changes, struct error *err)
{
    scoped_strings linked = { 0 };
    scoped_json *git_folders = json_object();
    if (changes->count && changes->project_fd >= 0)
        caution_find_link_targets(record->project, changes->project_fd, &linked);
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = &changes->items[i];
        scoped_buffer target = { 0 };
        const char *caution = caution_for_path(change->path);
        if (!caution &&
            (path_within_any(change->path, &linked) || paths_any_within(&linked, change->path)))
            caution = "the target of a link among the host's hooks or settings";
        if (!caution && is_in_git_folder(changes, change->path, git_folders))
            caution = CAUTION_GIT_FOLDER;
        if (!caution && S_ISLNK(change->after.mode)) {
            if (spool_get(changes->spool_fd, &change->after, &target, err) < 0)
                return error_result(err);
            caution = caution_for_link(record, &facts->hidden, changes->project_fd, change->path,
                                       buffer_text(&target));
        }
        if (caution)
            change->caution = caution;
    }
    return 0;
}

static int find_commits_at_home(const struct box_spec *spec, struct changes *changes,
                                struct error *err)
{
    scoped_buffer questions = { 0 }, answers = { 0 };
    for (size_t i = 0; i < changes->commit_count; i++) {
        const struct commit *commit = &changes->commits[i];
        host_git_add_question(&questions, spec->record->project, commit->repository, commit->ref,
                              commit->object);
    }
    if (host_git_ask(spec, &questions, &answers, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < MIN(changes->commit_count, answers.length); i++)
        changes->commits[i].at_home = answers.data[i] == '1';
    return 0;
}

static bool is_settled(const struct change *change, const void *user)
{
    (void)user;
    return !change->conflict && version_equal(&change->result, &change->target);
}

int review_changes(const struct box_spec *spec, const struct scan_options *options,
                   struct changes *changes, struct changes *settled, struct error *err)
{
    const struct record *record = spec->record;
    scoped_base_facts facts = { 0 };
    scoped_changes unwanted = CHANGES_EMPTY;
    const struct strings *live =
        options->ignored && !record->project_sent ? &facts.live : &(struct strings){ 0 };
    changes->project_fd = MAX(host_open_project(record->project, &(struct error){ 0 }), -1);
    if (base_facts_load(spec->store, record->ancestor, &facts, err) < 0 ||
        scan_changes(spec, options, changes, err) < 0 ||
        read_targets(record, changes, live, err) < 0 ||
        merge_changes(changes, MERGE_MARKERS, box_cancel_fd(spec), err) < 0)
        return error_result(err);
    changes_move_if(changes, settled ? settled : &unwanted, is_settled, NULL);
    return add_cautions(record, &facts, changes, err) < 0
               ? error_result(err)
               : find_commits_at_home(spec, changes, err);
}

/* Unapplied work */

void unapplied_fini(struct unapplied *work)
{
    strings_fini(&work->files);
    strings_fini(&work->commits);
    strings_fini(&work->checkpoints);
    strings_fini(&work->versions);
    *work = (struct unapplied){ 0 };
}

/* Answers for each change whether the host's branch cubby/ID has it. */
static int ask_if_fetched(const struct box_spec *spec, const struct changes *changes,
                          struct buffer *answers, struct error *err)
{
    scoped_buffer questions = { 0 }, bytes = { 0 };
    for (size_t i = 0; spec->record->project_fetched && i < changes->count; i++) {
        const struct change *change = &changes->items[i];
        scoped_free char *name = xformat(":%s", change->path);
        if (spool_get(changes->spool_fd, &change->after, &bytes, err) < 0)
            return error_result(err);
        const struct blob_id id = blob_id_of(&bytes);
        host_git_add_question(&questions, spec->record->project, ".git", name,
                              change->after.mode ? id.text : "");
    }
    return host_git_ask(spec, &questions, answers, err);
}

static void add_work(struct unapplied *work, struct strings *list, const char *name,
                     const char *version)
{
    strings_add(list, name);
    strings_adopt(&work->versions, xformat("%s %s", version, name));
}

void unapplied_subtract(const struct unapplied *work, const struct unapplied *other,
                        struct unapplied *rest)
{
    scoped_json *kept = json_object();
    for (size_t i = 0; i < other->versions.count; i++)
        json_object_set_new_nocheck(kept, other->versions.items[i], json_true());
    for (size_t i = 0; i < work->versions.count; i++)
        if (!json_object_get(kept, work->versions.items[i]))
            strings_add(i < work->files.count ? &rest->files : &rest->commits,
                        strchr(work->versions.items[i], ' ') + 1);
}

int review_unapplied(const struct box_spec *spec, struct wire *guest, struct unapplied *work,
                     struct error *err)
{
    const struct record *record = spec->record;
    scoped_changes changes = CHANGES_EMPTY;
    scoped_buffer fetched = { 0 };
    if (review_changes(spec, &(struct scan_options){ .guest = guest }, &changes, NULL, err) < 0 ||
        ask_if_fetched(spec, &changes, &fetched, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < changes.count; i++)
        if (i >= fetched.length || fetched.data[i] != '1')
            add_work(work, &work->files, changes.items[i].path, changes.items[i].after.digest);
    /* These cannot be applied, but may well be work. */
    for (enum omission why = 0; why < OMISSION_COUNT; why++)
        for (size_t i = 0;
             (why == OMITTED_HIDDEN || why == OMITTED_OVERSIZE) && i < changes.omitted[why].count;
             i++)
            add_work(work, &work->files, changes.omitted[why].items[i], "");
    for (size_t i = 0; i < changes.commit_count; i++) {
        const struct commit *commit = &changes.commits[i];
        scoped_free char *name = commit_name(commit);
        if (!commit->at_home)
            add_work(work, &work->commits, name, commit->object);
    }
    for (size_t i = 0; i < record->checkpoints.count; i++) {
        const json_t *saved =
            json_object_get(record->checkpoint_bases, record->checkpoints.items[i]);
        if (!json_is_false(json_object_get(saved, "work")))
            strings_add(&work->checkpoints, record->checkpoints.items[i]);
    }
    return 0;
}

char *unapplied_describe(const struct unapplied *work)
{
    static const char *const kinds[] = { "changes to", "commits on", "work in checkpoint" };
    const struct strings *const lists[] = { &work->files, &work->commits, &work->checkpoints };
    scoped_strings parts = { 0 };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        scoped_free char *names = paths_describe(lists[i]);
        if (lists[i]->count)
            strings_adopt(&parts, xformat("%s %s", kinds[i], names));
    }
    return strings_join(&parts, "; ");
}

void review_release_checkpoints(struct record *record)
{
    for (size_t i = 0; i < record->checkpoints.count; i++) {
        const char *name = record->checkpoints.items[i];
        if (!record->checkpoint_bases)
            record->checkpoint_bases = json_object();
        if (!json_object_get(record->checkpoint_bases, name))
            json_put(record->checkpoint_bases, name, json_object());
        json_put(json_object_get(record->checkpoint_bases, name), "work", json_false());
    }
}
