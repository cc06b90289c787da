/* Short texts: a project's names and patterns, command lines, and the encodings in base/. */
#include "fuzz.h"

#include "base/base64.h"
#include "base/units.h"
#include "base/utf8.h"
#include "confine/idmap.h"
#include "front/cli/command.h"
#include "front/profiles/profile.h"
#include "sandbox/code/install.h"
#include "sandbox/code/run.h"
#include "storage/project/caution.h"
#include "storage/project/hiding.h"
#include "storage/project/ignore.h"

#define NAMES_MAX 300 /* Matching takes time in proportion to a power of the length. */

/* The lines are a path, a link's target, a glob of --hide, and then a .gitignore. */
static void run_project(struct bytes input)
{
    scoped_free char *text = xstrndup(input.data, MIN(input.size, NAMES_MAX));
    char *rules = text, *path = strsep(&rules, "\n"), *target = strsep(&rules, "\n");
    char *globs[] = { strsep(&rules, "\n"), NULL };
    scoped(ignore_fini) struct ignore ignore = { 0 };
    struct record record = { .project = (char *)fuzz_folder() };
    if (!rules || !*path || *path == '/')
        return;
    ignore_add(&ignore, rules, strlen(rules));
    ignore_matches(&ignore, path, input.size % 2);
    if (project_check_glob(*globs, &(struct error){ 0 }) == 0)
        record.hide = (struct strings){ globs, 1 };
    scoped_free char *inner = xformat("%s/a", path);
    require(!project_bars(&record, path) || project_bars(&record, inner));
    project_may_hide_within(&record, path);
    caution_is_git(path);
    caution_for_path(strrchr(path, '/') ? strrchr(path, '/') : path);
    require(caution_for_link(&record, &(struct strings){ 0 }, -1, path, target) || *target != '/');
    caution_has_controls(&(struct buffer){ (char *)input.data, input.size });
}

/* The first byte picks the command, and then comes a word to a line. Nothing is run. */
static void run_command_line(struct bytes input)
{
    struct error err;
    struct invocation invocation = { .command = command_at(fuzz_take_number(&input, 1)) };
    scoped_free char *text = xstrndup(input.data, input.size);
    scoped_strings args = { 0 };
    for (char *rest = text; rest;)
        strings_add(&args, strsep(&rest, "\n"));
    const struct profile *profile = profile_named_in(&args);
    if (invocation.command &&
        (!profile || !profile->take_flags || profile->take_flags(&args, &err) == 0))
        invocation_parse(&invocation, (int)args.count, args.items, &err);
    settings_fini(&invocation.settings);
    strings_fini(&invocation.operands);
    strings_fini(&invocation.options);
    strings_fini(&invocation.flags);
}

static void build_command_line(struct buffer *out)
{
    const struct command *command;
    for (size_t i = 0; (command = command_at(i)); i++) {
        buffer_append(out, &(uint8_t){ (uint8_t)i }, 1);
        for (const struct option_row *option = command->options; option && option->name; option++)
            buffer_printf(out, "--%s\n%s", option->name, option->placeholder ? "a\n" : "");
        buffer_append_text(out, "--memory=1g\nid\n--\nb");
        fuzz_seed(out);
    }
}

static void check_base64(struct bytes input)
{
    scoped_buffer encoded = { 0 }, decoded = { 0 }, other = { 0 };
    base64_decode(&other, input.data, input.size);
    base64_encode(&encoded, input.data, input.size);
    require(base64_decode(&decoded, buffer_text(&encoded), encoded.length));
    require(decoded.length == input.size && !memcmp(buffer_text(&decoded), input.data, input.size));
}

/* Jansson is the judge of what is UTF-8. */
static void check_utf8(struct bytes input, const char *text)
{
    scoped_buffer repaired = { 0 };
    utf8_append_repaired(&repaired, input.data, input.size);
    scoped_json *given = json_stringn(input.data, input.size), *name = json_name(text);
    scoped_json *mended = json_stringn(buffer_text(&repaired), repaired.length);
    require(mended && utf8_valid(input.data, input.size) == (given != NULL));
    require(utf8_unfinished_tail(input.data, input.size) <= MIN(input.size, 3));
    require(utf8_orphaned_head(input.data, input.size) <= MIN(input.size, 3));
    scoped_free char *printable = utf8_printable(text), *back = json_name_value(name);
    require(utf8_valid(printable, strlen(printable)) && !strpbrk(printable, "\033\r\n\b\x7f"));
    require(text_equal(back, text));
}

static void run_texts(struct bytes input)
{
    struct error err;
    uint64_t number;
    scoped_free char *text = xstrndup(input.data, input.size);
    const struct strings libraries = { (char *[]){ text, NULL }, 1 };
    check_base64(input);
    check_utf8(input, text);
    units_parse_size(text, &number);
    units_parse_duration(text, &number);
    units_parse_decimal(text, 1000, &number);
    if (subids_find(text, "me", 1000, 65536, &number))
        require(number && number + 65536 < UINT32_MAX);
    plots_is_whole_png(&(struct buffer){ (char *)input.data, input.size });
    language_find(text, &err);
    for (const struct language *language = languages; language->name; language++)
        if (install_check(language, &libraries, &err) == 0)
            require(!strchr("-./", *text) && !strpbrk(text, "\n'\"`$;&"));
}

const struct target targets_texts[] = {
    { "project", run_project,
      TEXTS("a/b/.env\n../c\n**/b/*.db\n#c\n!/a/**/b\\ \n*.[oa]/\r\na/**",
            ".git\xe2\x80\x8c. \n./a/../GIT~1\n./a/\n\xef\xbb\xbf*"),
      .words = TEXTS("**/", "../", "/", "node_modules/", ".env.example", ".github", "\033"),
      .cost = 2 },
    { "command-line", run_command_line,
      TEXTS("\1--profile\ncomputer\n--port=1\n--network\n--engine\ndocker"), build_command_line,
      TEXTS("--profile=computer\n", "--help\n", "--\n", "-o\n", "--network\n",
            "--audit-commands\n"),
      .cost = 2 },
    { "texts", run_texts,
      TEXTS("YQ==\r\n-_", "é€😀\xed\xa0\x80\\x5c\\xff", "1.5 GiB", "1h30m",
            "me:100000:65536\n1000:1:1", "@a/b@1.0", "a[b]>=1",
            "\x89PNG\r\n\x1a\n0123456789abcdef0123IEND0123"),
      .cost = 2 },
    { 0 },
};
