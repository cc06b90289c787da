#include "storage/project/ignore.h"

#include <fnmatch.h>

#include "base/utf8.h"

#define ANY_FOLDERS "**"

struct ignore_rule {
    struct strings steps; /* A glob for each component, or ANY_FOLDERS. */
    bool negated, folders_only;
};

static size_t trimmed_length(const char *line)
{
    size_t length = 0;
    for (size_t at = 0; line[at] && !text_equal(line + at, "\r"); at++) {
        bool escaped = line[at] == '\\' && line[at + 1];
        at += escaped;
        if (escaped || line[at] != ' ')
            length = at + 1;
    }
    return length;
}

static void add_rule(struct ignore *ignore, char *line)
{
    struct ignore_rule rule = { .negated = *line == '!' };
    line += rule.negated;
    size_t length = trimmed_length(line);
    rule.folders_only = length && line[length - 1] == '/';
    line[length - rule.folders_only] = '\0';
    if (!line[strspn(line, "/")])
        return;
    if (!strchr(line, '/'))
        strings_add(&rule.steps, ANY_FOLDERS);
    strings_split(&rule.steps, line, "/");
    /* At the end it means all that is inside, and not the folder itself. */
    if (text_equal(rule.steps.items[rule.steps.count - 1], ANY_FOLDERS))
        strings_add(&rule.steps, "*");
    ignore->rules[ignore->count++] = rule;
}

void ignore_add(struct ignore *ignore, const char *text, size_t size)
{
    if (!size || size > IGNORE_FILE_MAX)
        return;
    scoped_free char *copy = xstrndup(text, size);
    scoped_strings lines = { 0 };
    strings_split(&lines, copy + utf8_bom_length(bytes_of(copy)), "\n");
    size_t total = lines.count + ignore->count;
    for (const struct ignore *level = ignore->parent; level; level = level->parent)
        total += level->count;
    if (total > IGNORE_RULES_MAX)
        return;
    ignore->rules = xrealloc(ignore->rules, ignore->count + lines.count + 1, sizeof *ignore->rules);
    for (size_t i = 0; i < lines.count; i++)
        if (lines.items[i][0] != '#')
            add_rule(ignore, lines.items[i]);
}

void ignore_fini(struct ignore *ignore)
{
    for (size_t i = 0; i < ignore->count; i++)
        strings_fini(&ignore->rules[i].steps);
    free(ignore->rules);
}

/* Goes back only to the latest ANY_FOLDERS, so that no pattern takes exponential time. */
static bool steps_match(const struct strings *steps, char *const *names, size_t count)
{
    size_t step = 0, retry_step = 0, retry_name = 0;
    for (size_t name = 0; name < count;) {
        if (step < steps->count && text_equal(steps->items[step], ANY_FOLDERS)) {
            retry_step = ++step;
            retry_name = name;
        } else if (step < steps->count && fnmatch(steps->items[step], names[name], 0) == 0) {
            step++;
            name++;
        } else if (retry_step) {
            step = retry_step;
            name = ++retry_name;
        } else {
            return false;
        }
    }
    return step == steps->count;
}

bool ignore_matches(const struct ignore *ignore, const char *path, bool is_folder)
{
    scoped_strings names = { 0 };
    strings_split(&names, path, "/");
    for (; ignore; ignore = ignore->parent) {
        for (size_t i = ignore->count; i-- > 0;) {
            const struct ignore_rule *rule = &ignore->rules[i];
            if ((is_folder || !rule->folders_only) &&
                steps_match(&rule->steps, names.items + ignore->depth, names.count - ignore->depth))
                return !rule->negated;
        }
    }
    return false;
}
