#include "sandbox/project.h"

#include <sys/stat.h>

#include "storage/project/base.h"
#include "storage/project/hiding.h"

#define LISTED_MAX 20

bool project_is_called(const char *project, const char *wanted)
{
    scoped_free char *real = path_resolve(project), *parent = NULL, *name = NULL;
    path_split(project, &parent, &name);
    return text_equal(wanted, project) || text_equal(wanted, name) || text_equal(wanted, real);
}

static const char *pick(const struct context *context, const struct sandbox_options *options,
                        struct error *err)
{
    const struct strings *projects = &context->settings->projects;
    const char *found = NULL;
    size_t matches = 0;
    /* A tool's one-off has no argument to pick with. */
    if (options->one_off && context->from_tool && !options->project)
        return projects->items[0];
    for (size_t i = 0; i < projects->count; i++)
        if (!options->project || project_is_called(projects->items[i], options->project)) {
            matches += !found || !text_equal(found, projects->items[i]);
            found = projects->items[i];
        }
    if (matches == 1)
        return found;
    scoped_free char *all = strings_join(projects, ", ");
    if (!matches)
        error_set(err, EPERM,
                  "'%.200s' is not a project that the operator gave with --project: %.600s",
                  options->project, projects->count ? all : "there are none");
    else
        error_set(err, EINVAL, "there are several projects; %s: %.800s",
                  context->wording->pick_project, all);
    return NULL;
}

/* A full path into the project would otherwise match nothing, and leave the file in view. */
static int add_globs(struct strings *globs, const struct strings *given, const char *flag,
                     const char *const tops[2], struct error *err)
{
    for (size_t i = 0; i < given->count; i++) {
        const char *glob = given->items[i], *rest = path_beneath(glob, tops[0]);
        if (project_check_glob(glob, err) < 0)
            return fail_context(err, "%s", flag);
        strings_add(globs, glob);
        if ((rest || (rest = path_beneath(glob, tops[1]))) && *rest)
            strings_adopt(globs, xformat("/%s", rest));
    }
    return 0;
}

/* `project` is as the operator wrote it, and the record has its real path. */
static int choose_globs(const struct settings *settings, const char *project, struct record *record,
                        struct error *err)
{
    const char *const tops[] = { project, record->project };
    if (add_globs(&record->hide, &settings->hide, "--hide", tops, err) < 0)
        return error_result(err);
    return add_globs(&record->show, &settings->show, "--show", tops, err);
}

int project_choose(const struct context *context, const struct sandbox_options *options,
                   struct record *record, struct error *err)
{
    const struct settings *settings = context->settings;
    if (options->without_project || (!settings->projects.count && !options->project))
        return 0;
    const char *project = pick(context, options, err);
    if (!project)
        return error_result(err);
    if (!(record->project = realpath(project, NULL)))
        return fail(err, ENOTSUP, "--project %.600s: %s", project, strerror(errno));

    return choose_globs(settings, project, record, err);
}

static bool contains_all(const struct strings *list, const struct strings *items)
{
    for (size_t i = 0; i < items->count; i++)
        if (!strings_contain(list, items->items[i]))
            return false;
    return true;
}

int project_check_use(const struct settings *settings, const struct record *record,
                      struct error *err)
{
    for (size_t i = 0; i < settings->projects.count; i++) {
        scoped_record own = { .project = path_resolve(settings->projects.items[i]) };
        if (!text_equal(own.project, record->project))
            continue;
        if (choose_globs(settings, settings->projects.items[i], &own, err) < 0)
            return error_result(err);
        if (contains_all(&record->hide, &own.hide) && contains_all(&own.show, &record->show))
            return 0;
        return fail(err, EPERM,
                    "it sees files of the project that this server hides (--hide, --show)");
    }
    return fail(err, EPERM, "'%.600s' is not a project that the operator gave with --project",
                record->project);
}

void project_report(const struct sandbox *sandbox, struct strings *hidden, struct strings *notes)
{
    const struct record *record = &sandbox->record;
    scoped_base_facts facts = { 0 };
    if (!record->ancestor ||
        base_facts_load(sandbox->store, record->ancestor, &facts, &(struct error){ 0 }) < 0)
        return;
    if (sandbox->backend->project)
        sandbox->backend->project->hidden_in_live_folders(sandbox->dir_fd, &facts.hidden);
    strings_sort(&facts.hidden);
    if (hidden)
        strings_extend(hidden, &facts.hidden);
    scoped_free char *live = paths_describe(&facts.live);
    if (record->project_sent && facts.live.count)
        strings_adopt(
            notes,
            xformat("Large ignored folders were not sent: %s. Install or build them again inside.",
                    live));
}

char *project_apply_advice(const struct sandbox *sandbox)
{
    const char *id = sandbox->record.id;
    const struct context *context = sandbox->caller->context;
    bool moved = settings_source(context->settings, "state-dir");
    return xformat("%s can review its changes with `cubby diff %s` and take them with "
                   "`cubby apply %s`, or its commits with `cubby fetch %s`%s%s",
                   context->wording->person, id, id, id, moved ? ", given --state-dir " : "",
                   moved ? sandbox->store->path : "");
}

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
        strings_adopt(notes,
                      xformat("Hidden as likely credentials: %s. %s can show one by naming "
                              "it with --read.",
                              buffer_text(&list), sandbox->caller->context->wording->person));
    for (size_t i = 0; i < unfinished.count; i++)
        if (is_wanted(within, unfinished.items[i]))
            strings_adopt(notes, xformat("%.300s is too large to search for credentials in full, "
                                         "so any in its subfolders may be visible.",
                                         unfinished.items[i]));
}
