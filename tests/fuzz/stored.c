/* cubby's own files in the state directory, which a crash or a disk may have damaged. The linker
 * puts this file's host_open_project() in the real one's place, so no other folder is read. */
#include "fuzz.h"

#include <sha2.h>

#include "backend/native/live_survey.h"
#include "storage/image/catalog.h"
#include "storage/layers/frozen.h"
#include "storage/project/ledger.h"
#include "storage/project/undo.h"

int fake_host_open_project(const char *project,
                           struct error *err) __asm__("__wrap_host_open_project");

#define SPOOLED "old"
#define LAYER "aaaaaaaaaaaaaaaa"
#define LOWER "bbbbbbbbbbbbbbbb"

static const struct store *scratch_store(void)
{
    static struct store store;
    require(store.path || store_open(&store, fuzz_folder(), &(struct error){ 0 }) == 0);
    return &store;
}

int fake_host_open_project(const char *project, struct error *err)
{
    return *project ? store_folder(scratch_store(), "project", err)
                    : fail(err, ENOENT, "there is no project");
}

/* An input that is JSON is the index of a record, and any other is a whole one. */
static void run_undo(struct bytes input)
{
    scoped_json *index = json_loadb(input.data, input.size, 0, NULL);
    scoped_buffer record = { 0 };
    scoped_changes reversal = CHANGES_EMPTY;
    buffer_append_text(&record, index ? SPOOLED : "");
    buffer_append(&record, input.data, input.size);
    if (index)
        buffer_printf(&record, "%020zu", strlen(SPOOLED));
    fuzz_put("undo/a", (struct bytes){ buffer_text(&record), record.length });
    if (undo_last(scratch_store(), "a", (struct undo_request){ .dry_run = true }, &reversal,
                  &(struct error){ 0 }) < 0)
        return;
    scoped_json *listed = changes_json(&reversal, SIZE_MAX);
    require(json_array_size(listed) == reversal.count);
}

static struct version version_of(const char *text)
{
    struct version version = { S_IFREG | 0600 };
    version_measure(&version, &(struct buffer){ (char *)text, strlen(text) });
    return version;
}

static json_t *sample_ledger(const char *path, const char *applied)
{
    json_t *ledger = ledger_new();
    json_put(ledger, "project", json_string("/p"));
    json_put(ledger, "folders", json_pack("{s:[iii]}", "a", 0700, 0, 0));
    json_put(ledger_put(ledger, path, applied, version_of(SPOOLED).digest), "saved",
             json_pack("[iiiii]", S_IFREG | 0600, 0, 0, (int)strlen(SPOOLED), 0));
    return ledger;
}

static void build_undo(struct buffer *out)
{
    fuzz_put("project/a/b", bytes_of("new"));
    fuzz_seed_json(sample_ledger("a/b", version_of("new").digest));
    fuzz_seed_json(sample_ledger("a/b", version_of("other").digest));
    for (const char *const *path = TEXTS("a", "a/b/c", "\xff"); *path; path++)
        fuzz_seed_json(sample_ledger(*path, ""));
    buffer_printf(out, "x{\"version\":1,\"project\":\"/p\",\"files\":{}}%020d", 1);
}

/* Whatever path a key stands for can be noted and found again. */
static void run_ledger(struct bytes input)
{
    const char *key;
    json_t *entry;
    fuzz_put(LEDGER_SHOWN, input);
    scoped_json *ledger = ledger_load(scratch_store()->fd, LEDGER_SHOWN, &(struct error){ 0 });
    scoped_json *copy = ledger_new();
    json_object_foreach (ledger_files(ledger), key, entry) {
        scoped_free char *path = ledger_path(key);
        ledger_says(ledger, path, "after", "");
        ledger_put(copy, path, "a", "b");
        require(ledger_says(copy, path, "after", "b"));
    }
}

static void build_ledger(struct buffer *out)
{
    (void)out;
    fuzz_seed_json(sample_ledger("a/\xff\\x5c", ""));
}

/* The input is both a name's file and an image's. An id becomes part of a path. */
static void run_catalog(struct bytes input)
{
    struct error err;
    char hash[SHA256_DIGEST_STRING_LENGTH];
    scoped_free char *path = xformat("images/%s.name", SHA256Data((const uint8_t *)"a", 1, hash));
    scoped_free char *id = NULL;
    scoped_json *entries = NULL;
    scoped_manifest manifest = { 0 };
    fuzz_put(path, input);
    fuzz_put("images/a.image", input);
    bool found = catalog_find(scratch_store(), "a", &id, &err) == 0;
    require(!found || (*id && !strpbrk(id, "./")));
    catalog_list(scratch_store(), &entries, &err);
    require(json_array_size(entries) == found);
    scoped_fd lease = catalog_open(scratch_store(), "a", &manifest, &err);
    require(lease < 0 || manifest.skeleton);
}

static void run_survey(struct bytes input)
{
    int dir_fd = scratch_store()->fd;
    scoped_strings hidden = { 0 }, again = { 0 };
    fuzz_put("survey.json", input);
    survey_load(dir_fd, &hidden);
    unlinkat(dir_fd, "survey.json", 0);
    survey_save(&hidden, dir_fd);
    survey_load(dir_fd, &again);
    require(again.count == hidden.count);
    for (size_t i = 0; i < again.count; i++)
        require(text_equal(again.items[i], hidden.items[i]));
}

/* The input's lines are the texts of these links. */
static void run_frozen(struct bytes input)
{
    static const char *const links[][2] = { { "frozen/" LAYER, "info" },
                                            { "frozen/" LOWER, "info" },
                                            { "frozen/" LAYER, "size" } };
    const struct store *store = scratch_store();
    scoped_free char *text = xstrndup(input.data, input.size);
    scoped_strings lines = { 0 }, holds = { 0 }, uncounted = { 0 };
    scoped_stack stack = { 0 };
    strings_split(&lines, text, "\n");
    for (size_t i = 0; i < COUNT_OF(links); i++) {
        scoped_fd dir_fd = folder_make(store->fd, links[i][0], 0700);
        unlinkat(dir_fd, links[i][1], 0);
        if (i < lines.count && symlinkat(lines.items[i], dir_fd, links[i][1]) < 0)
            require(errno == ENAMETOOLONG);
    }
    if (frozen_stack_load(&stack, store, LAYER, &(struct error){ 0 }) == 0)
        require(stack.count && !*stack.items[stack.count - 1].parent);
    strings_split(&holds, LAYER " " LOWER, " ");
    frozen_bytes(store, &holds, &uncounted);
}

#define ESCAPES TEXTS("\\x5c", "\\xff", "\\x00", "\\x", "..", "/")

const struct target targets_stored[] = {
    { "undo", run_undo, .build = build_undo, .words = ESCAPES, .cost = 20 },
    { "ledger", run_ledger, .build = build_ledger, .words = ESCAPES, .cost = 5 },
    { "catalog", run_catalog,
      TEXTS("{\"version\":1,\"name\":\"a\",\"id\":\"" LAYER LAYER LOWER LOWER "\"}",
            "{\"version\":1,\"ids\":[0,0,1,1,9],\"layers\":[\"a\"],\"skeleton\":\"b\","
            "\"env\":[\"A=b\"]}"),
      .words = ESCAPES, .cost = 10 },
    { "survey", run_survey, TEXTS("{\"version\":1,\"hidden\":[\".env\"],\"foreign\":\"a\"}"),
      .words = ESCAPES, .cost = 10 },
    { "frozen", run_frozen,
      TEXTS("1 " LOWER " - 0 0 0 1 1 9\n1 - - 0 0 0 1 1 9\n4096",
            "1 - " LOWER " 1 0 0 0 0 0\n1 - - 0 0 0 0 0 0", "1 " LAYER " - 0 0 0 0 0 0"),
      .words = TEXTS(" -", "\n", "18446744073709551616"), .cost = 10 },
    { 0 },
};
