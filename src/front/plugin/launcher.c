#include "front/plugin/launcher.h"

#include <ctype.h>

#include "front/plugin/output.h"

#define ENGINE                                                                                     \
    { "https://docker.io" }, { "docker", "podman" }, ":",                                          \
        "-i --interactive -t --tty -it --rm --init --read-only --privileged -q --quiet",           \
        "-e --env --env-file -v --volume --mount --tmpfs -p --publish --network --net --add-host " \
        "--dns "                                                                                   \
        "--name --hostname -u --user --group-add -w --workdir --cap-add --cap-drop "               \
        "--security-opt "                                                                          \
        "--device --gpus --platform --pull -m --memory --cpus --shm-size -l --label --entrypoint", \
        "", .engine = true

/* clang-format off */
static const struct launcher launchers[] = {
    { "npm", { "https://registry.npmjs.org" }, { "npx", "bunx" }, "@",
      "-y --yes -q --quiet --silent --prefer-offline --prefer-online --ignore-scripts --bun",
      "--loglevel --node-options", "-p --package" },
    { "pypi", { "https://pypi.org" }, { "uvx" }, "@",
      "-q --quiet -n --no-cache --isolated --refresh --native-tls --no-config --no-progress",
      "-p --python -w --with --prerelease --python-preference --env-file", "--from" },
    { "nuget", { "https://api.nuget.org", "https://api.nuget.org/v3/index.json" }, { "dnx" }, "@",
      "-y --yes --prerelease --allow-roll-forward", "-v --verbosity", "" },
    { "oci", ENGINE },
    { "docker", ENGINE },
};
/* clang-format on */

const struct launcher *launcher_find(const char *registry)
{
    for (size_t i = 0; i < COUNT_OF(launchers); i++)
        if (text_equal(launchers[i].registry, registry))
            return &launchers[i];
    return NULL;
}

bool is_made_of(const char *text, const char *characters)
{
    return *text && !strchr("-./", *text) && !text[strspn(text, characters)];
}

static bool is_among(const char *list, const char *word)
{
    scoped_strings words = { 0 };
    strings_split(&words, list, " ");
    return strings_contain(&words, word);
}

struct reading {
    struct wiring *wiring;
    const struct launcher *launcher;
    const char *identifier;
    const struct strings *recorded;
    size_t at;
    struct strings *words;
    const char *selector, *selected; /* The option that names the package, and its value. */
};

/* Without a version, a tag or extras, and in one of its spellings. The caller frees it. */
static char *bare_name(const struct launcher *launcher, const char *word)
{
    word += launcher->engine && text_starts(word, "docker.io/") ? strlen("docker.io/") : 0;
    const char *last = strrchr(word, '/') ? strrchr(word, '/') : word;
    char *name =
        xstrndup(word, (size_t)(last - word) + strcspn(last, launcher->engine ? ":@" : "@[=<>~!"));
    for (char *at = name; *at && text_equal(launcher->registry, "pypi"); at++)
        *at = (char)(strchr("_.", *at) ? '-' : tolower((unsigned char)*at));
    return name;
}

static bool names_package(const struct reading *reading, const char *word)
{
    scoped_free char *given = bare_name(reading->launcher, word),
                     *own = bare_name(reading->launcher, reading->identifier);
    return text_equal(given, own);
}

static const char *next_word(const struct reading *reading)
{
    return reading->at < reading->recorded->count ? reading->recorded->items[reading->at] : NULL;
}

static void take_flag(struct reading *reading, const char *name, const char *value)
{
    if (!value && next_word(reading) && is_among("true false", next_word(reading)))
        value = reading->recorded->items[reading->at++];
    /* A container gets -i and --rm anyway, and a terminal would garble its messages. */
    if ((value && text_equal(value, "false")) ||
        is_among("-i --interactive -t --tty -it --rm", name))
        return;
    strings_add(reading->words, name);
    if (!is_among("-y --yes", name))
        markdown_note(&reading->wiring->steering, "%c", name);
}

static bool take_option(struct reading *reading)
{
    const char *word = reading->recorded->items[reading->at++];
    scoped_free char *name = xstrndup(word, strcspn(word, "="));
    const char *value = word[strlen(name)] ? word + strlen(name) + 1 : NULL;
    bool selects = is_among(reading->launcher->selectors, name);
    if (is_among(reading->launcher->flags, name)) {
        take_flag(reading, name, value);
        return true;
    }
    if (!selects && !is_among(reading->launcher->valued, name))
        return refuse(reading->wiring, "The launcher is given %c, which may change what it runs.",
                      name);
    if (!value && next_word(reading) && *next_word(reading) != '-')
        value = reading->recorded->items[reading->at++];
    if (!value || text_equal(value, WORD_WITHHELD))
        return true;
    if (selects && !names_package(reading, value))
        return refuse(reading->wiring,
                      "The launcher is told to run %c, which is not the record's package.", value);
    if (selects) {
        reading->selector =
            strrchr(reading->launcher->selectors, '-') - 1; /* The long one is last. */
        reading->selected = value;
        return true;
    }
    words_add(reading->words, WORDS(name, value));
    markdown_note(&reading->wiring->steering, "%c %c", name, value);
    return true;
}

/* What gives a container the record's variables. */
static void pass_variables(const struct reading *reading)
{
    const json_t *variables = json_object_get(reading->wiring->source, "environmentVariables");
    for (size_t i = 0; i < json_array_size(variables); i++) {
        const char *name = member_text(json_array_get(variables, i), "name");
        if (!strings_contain(reading->words, name))
            words_add(reading->words, WORDS("-e", name));
    }
    markdown_note(&reading->wiring->notes,
                  "The container gets each variable by an `-e`, and is removed when it ends. A tag "
                  "can be moved to another image; only a digest cannot.");
}

/* `given` is how the record's own arguments name it, if they do. The caller frees it. */
static char *pin_package(const struct reading *reading, const char *given)
{
    struct wiring *wiring = reading->wiring;
    const char *identifier = reading->identifier, *version = member_text(wiring->source, "version");
    const char *last = strrchr(identifier, '/') ? strrchr(identifier, '/') : identifier;
    const char *bracket =
        given && text_equal(reading->launcher->registry, "pypi") ? strchr(given, '[') : NULL;
    int extras = bracket && bracket[strspn(bracket, LETTERS "[,._-")] == ']'
                     ? (int)strcspn(bracket, "]") + 1
                     : 0;
    bool tagged = reading->launcher->engine && strpbrk(last, ":@");
    bool exact = is_made_of(version, LETTERS ".-+_") && !text_equal(version, "latest") &&
                 !strstr(version, ".x");
    const char *joiner = reading->selector && text_equal(reading->selector, "--from")
                             ? "=="
                             : reading->launcher->joiner;
    char *word = xformat("%s%.*s%s%s", identifier, extras, extras ? bracket : "",
                         exact && !tagged ? joiner : "", exact && !tagged ? version : "");
    wiring->pinned = tagged ? !text_equal(strrchr(last, *strpbrk(last, ":@")), ":latest") : exact;
    if (!wiring->pinned)
        markdown_note(&wiring->notes, "**The version is not pinned.** The record gives no exact "
                                      "one for the package, so the newest will run.");
    else if (given && !text_equal(given, word))
        markdown_note(
            &wiring->notes,
            "The record's own arguments say %c. This plugin pins that to the record's version.",
            given);
    return word;
}

bool launcher_words(struct wiring *wiring, const struct launcher *launcher, const char *identifier,
                    const struct strings *recorded, struct strings *words, struct strings *rest)
{
    struct reading reading = { wiring, launcher, identifier, recorded, .words = words };
    const char *first;
    if (launcher->engine)
        words_add(words, WORDS("run", "-i", "--rm"));
    while ((first = next_word(&reading))) {
        if (text_equal(first, WORD_WITHHELD) || (launcher->engine && text_equal(first, "run")))
            reading.at++;
        else if (*first != '-')
            break;
        else if (!take_option(&reading))
            return false;
    }
    /* After a selector, the first plain word is one of the package's programs. */
    bool is_program = first && reading.selector && is_made_of(first, LETTERS "._-");
    if (first && !is_program && !names_package(&reading, first))
        return refuse(wiring,
                      "The launcher would take %c for the package, which is not the record's.",
                      first);
    for (size_t i = reading.at + 1; i < recorded->count; i++)
        if (!text_equal(recorded->items[i], WORD_WITHHELD))
            strings_add(rest, recorded->items[i]);
    if (launcher->engine)
        pass_variables(&reading);
    if (reading.selector)
        strings_add(words, reading.selector);
    strings_adopt(words, pin_package(&reading, reading.selector ? reading.selected : first));
    if (is_program && !names_package(&reading, first))
        markdown_note(&wiring->steering, "%c", first);
    if (reading.selector)
        strings_add(words, is_program                 ? first
                           : strrchr(identifier, '/') ? strrchr(identifier, '/') + 1
                                                      : identifier);
    return true;
}
