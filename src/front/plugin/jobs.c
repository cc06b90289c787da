/* The file in which an author gives a plugin's jobs and says where it stops. */
#include "front/plugin/plugin.h"

#include <errno.h>

#define JOBS_VERSION 1
#define JOBS_MAX 100
#define WHEN_MAX 1024

static int check_keys(const json_t *object, const char *const *known, struct error *err)
{
    const char *key;
    json_t *value;
    if (!json_is_object(object))
        return fail(err, EINVAL, "it must be an object");
    json_object_foreach ((json_t *)object, key, value) {
        if (text_index(known, key) >= 0)
            continue;
        error_set(err, EINVAL, "there is no key '%.80s'; there are", key);
        for (size_t i = 0; known[i]; i++)
            error_append(err, "%s %s", i ? "," : "", known[i]);
        return error_result(err);
    }
    return 0;
}

static int check_list(const json_t *object, const char *key, struct error *err)
{
    const json_t *list = json_object_get(object, key);
    bool valid = !list || json_is_array(list);
    for (size_t i = 0; i < json_array_size(list); i++)
        valid &= json_is_string(json_array_get(list, i));
    return valid ? 0 : fail(err, EINVAL, "'%s' must be a list of sentences", key);
}

static int check_job(const json_t *job, struct strings *names, struct error *err)
{
    static const char *const keys[] = { "steps", "name", "title", "when", "good", "empty", NULL };
    const char *name = member_text(job, "name");
    scoped_free char *valid = plugin_valid_name(name, false, PLUGIN_NAME_MAX);
    if (check_keys(job, keys, err) < 0 || check_list(job, "steps", err) < 0)
        return error_result(err);
    for (size_t i = 1; keys[i]; i++)
        if (!*member_text(job, keys[i]))
            return fail(err, EINVAL, "it needs text for '%s'", keys[i]);
    if (!text_equal(name, valid) || strings_contain(names, name))
        return fail(err, EINVAL,
                    "its name must be its own, and 1 to 64 of a-z and 0-9 with single "
                    "hyphens between");
    if (strlen(member_text(job, "when")) > WHEN_MAX)
        return fail(err, EINVAL, "'when' is over %d bytes", WHEN_MAX);
    strings_add(names, name);
    return 0;
}

int plugin_check_jobs(const json_t *jobs, struct error *err)
{
    static const char *const keys[] = { "no_tool_for", "needs_a_person", "not_for",
                                        "version",     "jobs",           NULL };
    const json_t *list = json_object_get(jobs, "jobs");
    json_int_t version = json_integer_value(json_object_get(jobs, "version"));
    scoped_strings names = { 0 };
    if (version > JOBS_VERSION)
        return fail(err, ENOTSUP, "it is for a newer cubby (version %lld); upgrade cubby",
                    (long long)version);
    if (check_keys(jobs, keys, err) < 0)
        return error_result(err);
    if (version < 1 || !json_array_size(list) || json_array_size(list) > JOBS_MAX)
        return fail(err, EINVAL, "it needs \"version\": 1, and a list of 1 to %d \"jobs\"",
                    JOBS_MAX);
    for (size_t i = 0; i < 3; i++)
        if (check_list(jobs, keys[i], err) < 0)
            return error_result(err);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (check_job(json_array_get(list, i), &names, err) < 0)
            return fail_context(err, "job %zu", i + 1);
    return 0;
}
