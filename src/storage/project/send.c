#include "storage/project/send.h"

#include "link/protocol.h"
#include "storage/project/base.h"
#include "storage/project/merge.h"
#include "storage/project/refs.h"

#define PUTS_PER_FLUSH 200 /* So that the paths that were refused fit in a message. */

enum side { OLD, NEW, OWN, SIDES };
enum place { IN_FILES, IN_GIT, IN_MODULES, IN_OBJECTS, IN_OTHER };

/* A file or a new folder at which the two bases differ. */
struct item {
    char *path;
    struct view_entry in[SIDES];
    enum place place;
    bool is_state; /* It is, or is in, what says where a repository's HEAD, refs and index are. */
    bool diverged; /* Its repository has. */
    bool withheld;
};

struct sender {
    struct sending *out;
    struct view views[SIDES];
    struct base_facts facts, old_facts;
    struct item *items;
    size_t count, puts;
    uint64_t bytes, sent_bytes;
    struct changes merges;
    json_t *refused;
};

static void sender_fini(struct sender *self)
{
    for (enum side side = OLD; side < SIDES; side++)
        view_fini(&self->views[side]);
    base_facts_fini(&self->facts);
    base_facts_fini(&self->old_facts);
    for (size_t i = 0; i < self->count; i++)
        free(self->items[i].path);
    free(self->items);
    changes_fini(&self->merges);
    json_decref(self->refused);
}

void sending_fini(struct sending *sending)
{
    changes_fini(&sending->sent);
    changes_fini(&sending->withheld);
    changes_fini(&sending->git_state);
    strings_fini(&sending->marked);
    strings_fini(&sending->conflicts);
    for (size_t i = 0; i < sending->diverged_count; i++) {
        struct diverged *one = &sending->diverged[i];
        free(one->repository);
        for (enum side side = OLD; side <= NEW; side++) {
            free(one->branches[side]);
            json_decref(one->refs[side]);
        }
    }
    free(sending->diverged);
}

/* Finding what differs */

static struct project_entry file_in(const struct item *item, enum side side)
{
    return mode_is_file(item->in[side].is.mode) ? item->in[side].is : (struct project_entry){ 0 };
}

static bool looks_the_same(const struct item *item, enum side one, enum side other)
{
    const struct project_entry a = file_in(item, one), b = file_in(item, other);
    return !((a.mode ^ b.mode) & (S_IFMT | S_IXUSR)) && a.size == b.size &&
           a.modified_ns == b.modified_ns;
}

static bool is_oversize(const struct item *item)
{
    return MAX(file_in(item, OLD).size, MAX(file_in(item, NEW).size, file_in(item, OWN).size)) >
           REVIEW_FILE_MAX;
}

/* 1 if two sides have the same there. */
static int compare(struct sender *self, const char *path, enum side one, enum side other,
                   struct error *err)
{
    scoped_buffer bytes = { 0 };
    struct version a, b;
    if (view_read_path(&self->views[one], path, &a, &bytes, err) < 0 ||
        view_read_path(&self->views[other], path, &b, &bytes, err) < 0)
        return err->code == EFBIG ? 0 : error_result(err);
    return version_equal(&a, &b);
}

static bool same_branch(const char *one, const char *other)
{
    return text_equal(one ? one : "", other ? other : "");
}

/* A git folder is copied like any other until the sandbox has used it. That gives 1. */
static int has_diverged(struct sender *self, const char *path, struct error *err)
{
    scoped_free char *index = path_join(path, "index"), *packed = path_join(path, "packed-refs");
    scoped_free char *old_branch = NULL, *own_branch = NULL, *new_branch = NULL;
    scoped_json *old = refs_read(&self->views[OLD], path, &old_branch, err);
    scoped_json *own = old ? refs_read(&self->views[OWN], path, &own_branch, err) : NULL;
    if (!own)
        return error_result(err);
    int same = json_equal(old, own) && same_branch(old_branch, own_branch);
    if (same && (same = compare(self, index, OLD, OWN, err)) > 0)
        same = compare(self, packed, OLD, OWN, err);
    if (same)
        return MIN(same, 0);

    json_t *new = refs_read(&self->views[NEW], path, &new_branch, err);
    if (!new)
        return error_result(err);
    struct sending *out = self->out;
    out->diverged = xrealloc(out->diverged, out->diverged_count + 1, sizeof *out->diverged);
    out->diverged[out->diverged_count++] = (struct diverged){
        xstrdup(path), { take(old_branch), take(new_branch) }, { take(old), new }
    };
    return 1;
}

/* Turns a folder's item into the pattern for those of its entries. */
static int enter(struct sender *self, struct item *folder, struct error *err)
{
    const char *name = folder->in[NEW].name;
    scoped_free char *head = path_join(folder->path, "HEAD");
    struct view_entry found = { 0 };
    if (folder->place == IN_MODULES && view_look(&self->views[NEW], head, &found, err) < 0)
        return error_result(err);
    if (found.is.mode || (folder->place == IN_FILES && text_equal(name, ".git"))) {
        int diverged = folder->in[OWN].is.mode ? has_diverged(self, folder->path, err) : 0;
        folder->place = IN_GIT;
        folder->diverged = diverged > 0;
        return MIN(diverged, 0);
    }
    if (folder->place == IN_GIT)
        folder->place = text_equal(name, "modules")                      ? IN_MODULES
                        : text_index(WORDS("objects", "lfs"), name) >= 0 ? IN_OBJECTS
                                                                         : IN_OTHER;
    return 0;
}

static void add_item(struct sender *self, const struct item *item)
{
    if (!(self->count & (self->count + 1)))
        self->items = xrealloc(self->items, self->count * 2 + 1, sizeof *item);
    self->items[self->count] = *item;
    self->items[self->count++].path = xstrdup(item->path);
    self->bytes += file_in(item, NEW).size;
}

static bool is_wanted(const struct sender *self, const struct item *item)
{
    const char *name = item->in[NEW].name;
    if (item->place == IN_GIT && item->diverged && !item->is_state)
        return text_index(WORDS("objects", "lfs", "modules", "config", "cubby-ignore", "info",
                                "hooks", "shallow"),
                          name) >= 0;
    if (item->in[NEW].is.mode)
        return item->place != IN_OBJECTS || !mode_is_file(item->in[OWN].is.mode);
    /* The sandbox's commits may need what the host has deleted. */
    return item->place != IN_OBJECTS && item->place != IN_MODULES && !text_equal(name, ".git") &&
           (!path_within_any(item->path, &self->facts.live) ||
            path_within_any(item->path, &self->old_facts.live));
}

static int find_in_folder(struct sender *self, const struct item *folder, struct error *err);

static int find_at(struct sender *self, struct item *item, struct error *err)
{
    uint64_t old = item->in[OLD].is.mode, new = item->in[NEW].is.mode;
    int same = !mode_is_file(old) || !mode_is_file(new) ? !mode_is_file(old) && !mode_is_file(new)
               : is_oversize(item)                      ? looks_the_same(item, OLD, NEW)
                                                        : compare(self, item->path, OLD, NEW, err);
    if (same < 0)
        return same;
    /* A file that has come to be hidden has not been deleted. */
    item->withheld = !new &&path_within_any(item->path, &self->facts.hidden);
    if (!same || (S_ISDIR(new) && !S_ISDIR(old)))
        add_item(self, item);
    if (!S_ISDIR(old) && !S_ISDIR(new))
        return 0;
    return enter(self, item, err) < 0 ? error_result(err) : find_in_folder(self, item, err);
}

static int find_in_folder(struct sender *self, const struct item *folder, struct error *err)
{
    scoped_view_folders both = { { &self->views[OLD], &self->views[NEW] } };
    scoped_listing own = { 0 };
    const bool is_folder[] = { S_ISDIR(folder->in[OLD].is.mode), S_ISDIR(folder->in[NEW].is.mode) };
    if (view_folders_list(&both, folder->path, is_folder, err) < 0 ||
        (S_ISDIR(folder->in[OWN].is.mode) &&
         view_list(&self->views[OWN], folder->path, &own, err) < 0))
        return error_result(err);
    for (struct item item = *folder; view_folders_next(&both, item.in); item = *folder) {
        scoped_free char *path = path_join(folder->path, item.in[NEW].name);
        item.path = path;
        item.is_state |=
            item.place == IN_GIT &&
            text_index(WORDS("HEAD", "index", "refs", "packed-refs", "reftable", "logs"),
                       item.in[NEW].name) >= 0;
        item.in[OWN] = view_listing_find(&own, item.in[NEW].name);
        if (is_wanted(self, &item) && find_at(self, &item, err) < 0)
            return error_result(err);
    }
    return 0;
}

/* Merging */

static int spool_side(struct sender *self, const struct item *item, enum side side,
                      struct version *version, struct error *err)
{
    scoped_buffer bytes = { 0 };
    if (view_read(&self->views[side], item->path, &item->in[side], version, &bytes, err) < 0)
        return error_result(err);
    return spool_add(self->merges.spool_fd, version, &bytes, err);
}

/* What the sandbox has touched, and the new files that one of those may have been renamed to. */
static int merge_touched(struct sender *self, int cancel_fd, struct error *err)
{
    bool may_have_moved = false;
    for (const struct item *item = self->items; item < self->items + self->count; item++)
        may_have_moved |= item->place == IN_FILES && !file_in(item, NEW).mode &&
                          file_in(item, OWN).mode && !looks_the_same(item, OLD, OWN);
    for (const struct item *item = self->items; item < self->items + self->count; item++) {
        struct change change = { item->path };
        bool is_new =
            item->place == IN_FILES && !file_in(item, OLD).mode && file_in(item, NEW).size <= MIB;
        if (item->withheld || (item->is_state && item->diverged) || is_oversize(item) ||
            (!file_in(item, OLD).mode && !file_in(item, NEW).mode) ||
            (looks_the_same(item, OLD, OWN) && !(may_have_moved && is_new)))
            continue;
        if (spool_side(self, item, OLD, &change.before, err) < 0 ||
            spool_side(self, item, NEW, &change.after, err) < 0 ||
            spool_side(self, item, OWN, &change.target, err) < 0)
            return error_result(err);
        changes_add(&self->merges, &change);
    }
    changes_sort(&self->merges);
    return merge_changes(&self->merges, MERGE_MARKERS, cancel_fd, err);
}

/* Writing */

static int flush(struct sender *self, struct error *err)
{
    scoped_buffer request = { 0 };
    scoped_strings refused = { 0 };
    struct message reply;
    message_begin(&request, PROJECT_FLUSH);
    if (wire_send(self->out->guest, &request, err) < 0 ||
        wire_expect(self->out->guest, MESSAGE_OK, &reply, err) < 0)
        return error_result(err);
    message_list(&reply, FIELD_PATH, &refused);
    for (size_t i = 0; i < MIN(refused.count, PUTS_PER_FLUSH); i++)
        json_object_set_new_nocheck(self->refused, refused.items[i], json_true());
    self->puts = 0;
    return 0;
}

/* The bytes come from `fd`, or with -1 from `bytes`. */
static int put(struct sender *self, const struct item *item, struct project_entry entry, int fd,
               const struct buffer *bytes, struct error *err)
{
    struct sending *out = self->out;
    const struct project_entry expected = file_in(item, OWN);
    scoped_buffer order = { 0 };
    if (self->puts++ == PUTS_PER_FLUSH - 1 && flush(self, err) < 0)
        return error_result(err);
    message_begin(&order, PROJECT_PUT);
    message_add_text(&order, FIELD_PATH, item->path);
    message_add_bytes(&order, FIELD_DATA, &entry, sizeof entry);
    message_add_bytes(&order, FIELD_EXPECTED, &expected, sizeof expected);
    buffer_append(&order, bytes->data, bytes->length);
    if (wire_write(out->guest, order.data, order.length, err) < 0 ||
        (fd >= 0 && wire_write_from_file(out->guest, fd, entry.size, err) < 0))
        return error_result(err);
    if (out->progress)
        out->progress(out->user, "sending the project", self->sent_bytes += entry.size,
                      self->bytes);
    if (item->place == IN_FILES && !S_ISDIR(entry.mode))
        changes_add(
            &out->sent,
            &(struct change){ item->path, { (mode_t)expected.mode }, { (mode_t)entry.mode } });
    return 0;
}

static int put_copy(struct sender *self, const struct item *item, struct error *err)
{
    struct project_entry entry = file_in(item, NEW);
    scoped_buffer bytes = { 0 };
    scoped_fd fd = -1;
    /* Or a build would take its own output for newer. One that is too large is known by its time.
     */
    if (self->out->old && item->place == IN_FILES && entry.size <= REVIEW_FILE_MAX)
        entry.modified_ns = 0;
    if (S_ISREG(entry.mode) && entry.size > 64 * KIB) {
        if ((fd = project_open(self->views[NEW].fds[item->in[NEW].layer], item->path, O_RDONLY)) <
            0)
            return fail(err, errno, "cannot read '%.300s' in the project's base: %m", item->path);
    } else if (view_read(&self->views[NEW], item->path, &item->in[NEW], &(struct version){ 0 },
                         &bytes, err) < 0) {
        return error_result(err);
    }
    return put(self, item, entry, fd, &bytes, err);
}

static int put_file(struct sender *self, struct item *item, struct error *err)
{
    const struct change *merged = changes_find(&self->merges, item->path);
    scoped_buffer bytes = { 0 };
    bool marks = merged && merged->conflict && merged->result.mode && self->out->markers &&
                 item->place == IN_FILES;
    item->withheld |= merged ? merged->conflict && !marks : !looks_the_same(item, OLD, OWN);
    if (item->withheld || (merged && version_equal(&merged->result, &merged->target)))
        return 0;
    if (!merged)
        return put_copy(self, item, err);
    if (marks)
        strings_add(&self->out->marked, item->path);
    if (spool_get(self->merges.spool_fd, &merged->result, &bytes, err) < 0)
        return error_result(err);
    return put(self, item, (struct project_entry){ merged->result.mode, bytes.length }, -1, &bytes,
               err);
}

/* Deletions make way for what is new. One whose file has edits waits until they have arrived at
 * its new name. Folders come after any deletion, which removes those that it empties. */
enum step { DELETE, WRITE, DELETE_MOVED, MAKE_FOLDERS, STEPS };

static enum step step_of(const struct sender *self, const struct item *item)
{
    const struct change *merged = changes_find(&self->merges, item->path);
    if (file_in(item, NEW).mode)
        return WRITE;
    if (!file_in(item, OLD).mode)
        return MAKE_FOLDERS;
    return merged && !version_equal(&merged->target, &merged->before) ? DELETE_MOVED : DELETE;
}

static int put_all(struct sender *self, bool state, struct error *err)
{
    for (enum step step = DELETE; step < STEPS; step++) {
        bool any_refused = json_object_size(self->refused);
        for (struct item *item = self->items; item < self->items + self->count; item++) {
            if (item->is_state != state || (state && item->diverged) || step_of(self, item) != step)
                continue;
            item->withheld |= step == DELETE_MOVED && any_refused;
            const struct project_entry folder = { item->in[NEW].is.mode };
            if ((step == MAKE_FOLDERS ? put(self, item, folder, -1, &(struct buffer){ 0 }, err)
                                      : put_file(self, item, err)) < 0)
                return error_result(err);
        }
        if (flush(self, err) < 0)
            return error_result(err);
    }
    return 0;
}

static bool was_refused(const struct change *change, const void *refused)
{
    return json_object_get(refused, change->path);
}

static int list_withheld(struct sender *self, struct error *err)
{
    struct sending *out = self->out;
    scoped_changes refused = CHANGES_EMPTY;
    changes_move_if(&out->sent, &refused, was_refused, self->refused);
    changes_sort(&out->sent);
    for (const struct item *item = self->items; item < self->items + self->count; item++) {
        struct change kept = { item->path, .after = version_unknown() };
        if (!item->is_state && (item->place != IN_FILES ||
                                !(item->withheld || json_object_get(self->refused, item->path))))
            continue;
        if (item->is_state && (!out->old || (!file_in(item, OLD).mode && !file_in(item, NEW).mode)))
            continue;
        if (file_in(item, OLD).size <= REVIEW_FILE_MAX &&
            spool_side(self, item, OLD, &kept.after, err) < 0)
            return error_result(err);
        changes_add(item->is_state ? &out->git_state : &out->withheld, &kept);
        if (!item->is_state && out->old && !path_within_any(item->path, &self->facts.hidden) &&
            !(out->ignored && path_within_any(item->path, out->ignored)))
            strings_add(&out->conflicts, item->path);
    }
    return 0;
}

int send_base(const struct box_spec *spec, struct sending *sending, struct error *err)
{
    scoped(sender_fini) struct sender self = { sending, .views[OWN].guest = sending->guest,
                                               .merges = CHANGES_EMPTY, .refused = json_object() };
    const struct view_entry folder = { .is.mode = S_IFDIR };
    if (base_open_view(spec->store, sending->old, &self.views[OLD], err) < 0 ||
        base_open_view(spec->store, sending->new, &self.views[NEW], err) < 0 ||
        base_facts_load(spec->store, sending->new, &self.facts, err) < 0 ||
        (sending->old && base_facts_load(spec->store, sending->old, &self.old_facts, err) < 0) ||
        (self.merges.spool_fd = spool_open(spec->dir_fd, err)) < 0)
        return error_result(err);
    view_pair(&self.views[OLD], &self.views[NEW]);
    if (find_in_folder(&self, &(struct item){ (char *)"", { folder, folder, folder } }, err) < 0 ||
        merge_touched(&self, box_cancel_fd(spec), err) < 0 || put_all(&self, false, err) < 0 ||
        list_withheld(&self, err) < 0 ||
        (!sending->conflicts.count && put_all(&self, true, err) < 0))
        return error_result(err);
    sending->withheld.spool_fd = fd_move(&self.merges.spool_fd);
    return 0;
}
