#include "sandbox/grants.h"

#define LISTED_MAX 20

static bool is_wanted(const struct strings *within, const char *path)
{
    for (size_t i = 0; within && i < within->count; i++)
        if (path_beneath(path, within->items[i]))
            return true;
    return !within;
}

void grants_report(const struct sandbox *sandbox, const struct strings *within,
                   struct strings *hidden, struct strings *notes)
{
    scoped_strings found = { 0 }, unfinished = { 0 };
    scoped_buffer list = { 0 };
    size_t count = 0;
    if (sandbox->backend->project)
        sandbox->backend->project->hidden_in_grants(sandbox->dir_fd, &found, &unfinished);
    if (hidden)
        strings_extend(hidden, &found);
    for (size_t i = 0; i < found.count; i++)
        if (is_wanted(within, found.items[i]) && count++ < LISTED_MAX)
            buffer_printf(&list, "%s%.300s", count > 1 ? ", " : "", found.items[i]);
    if (count > LISTED_MAX)
        buffer_printf(&list, " and %zu more", count - LISTED_MAX);
    if (count)
        strings_adopt(notes, xformat("Hidden as likely credentials: %s. %s can show one by naming "
                                     "it with --read.",
                                     buffer_text(&list),
                                     sandbox->caller->context->from_tool ? "The user" : "You"));
    for (size_t i = 0; i < unfinished.count; i++)
        if (is_wanted(within, unfinished.items[i]))
            strings_adopt(notes, xformat("%.300s is too large to search for credentials in full, "
                                         "so any in its subfolders may be visible.",
                                         unfinished.items[i]));
}
