#include "front/agent/table.h"

#include <strings.h>

#include "store/json.h"
#include "store/settings_network.h"
#include "store/text_file.h"

#define TABLE_VERSION 1

extern const char script_agents_ini[];

static int count_words(const char *value, size_t least, size_t most, const char *form,
                       struct error *err)
{
    scoped_strings words = { 0 };
    strings_split(&words, value, " \t");
    return words.count < least || words.count > most ? fail(err, EINVAL, "write %s", form) : 0;
}

static int check_base_url(const char *value, struct error *err)
{
    return count_words(value, 2, 2, "VARIABLE HOST", err);
}

static int check_login(const char *value, struct error *err)
{
    return count_words(
        value, 3, 4, "VARIABLE FILE MEMBER, and perhaps the member that says when it expires", err);
}

#define AT(member) offsetof(struct agent, member)
#define LINES .separators = "\n"

static const struct setting keys[] = {
    { "program", SETTING_TEXT, AT(program) },
    { "folder", SETTING_TEXT, AT(folder) },
    { "folder-variable", SETTING_TEXT, AT(folder_variable) },
    { "advice", SETTING_TEXT, AT(advice) },
    { "copy", SETTING_TEXT, AT(copy), .separators = "," },
    { "secret", SETTING_TEXT, AT(secrets), LINES, .check = settings_check_secret },
    { "base-url", SETTING_TEXT, AT(base_urls), LINES, .check = check_base_url },
    { "login", SETTING_TEXT, AT(logins), LINES, .check = check_login },
    { "login-detail", SETTING_TEXT, AT(login_details), LINES, .check = check_login },
    { "allow-host", SETTING_TEXT, AT(hosts), .separators = ",", .check = settings_check_host },
    { "env", SETTING_TEXT, AT(env), LINES },
    { "script", SETTING_TEXT, AT(script), LINES },
};

void agent_fini(struct agent *agent)
{
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        setting_release(&keys[i], agent);
    free(agent->name);
}

struct reading {
    struct agent *agent;
    struct strings known;
    bool found;
};

static int read_key(void *user, const char *section, const char *name, const char *value,
                    struct error *err)
{
    struct reading *reading = user;
    if (!*section && strcasecmp(name, "version") == 0)
        return strtol(value, NULL, 10) <= TABLE_VERSION
                   ? 0
                   : fail(err, ENOTSUP, "it has version %.20s, and this cubby reads %d; upgrade it",
                          value, TABLE_VERSION);
    if (!*section)
        return fail(err, EINVAL, "put '%.100s' under an agent's [name]", name);
    strings_add_once(&reading->known, section);
    if (strcasecmp(section, reading->agent->name) != 0)
        return 0;
    reading->found = true;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (setting_is_called(&keys[i], name))
            return setting_store(&keys[i], reading->agent, value, FROM_FILE, err) < 0
                       ? fail_context(err, "%s", keys[i].name)
                       : 0;
    error_set(err, EINVAL, "an agent has no key '%.100s'; it has", name);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        error_append(err, "%s %s", i ? "," : "", keys[i].name);
    return error_result(err);
}

int agent_find(struct agent *agent, const char *name, struct error *err)
{
    struct reading reading = { agent };
    scoped_free char *folder = settings_config_dir();
    scoped_free char *path = path_join(folder ? folder : "/nonexistent", "agents.ini");
    *agent = (struct agent){ xstrdup(name) };
    int result = ini_file_read(path, read_key, &reading, err);
    if (result == 0 ? !reading.found : err->reason == REASON_NO_DOCUMENT)
        result = ini_text_read("cubby's agents.ini", script_agents_ini, read_key, &reading, err);
    scoped_free char *known = strings_join(&reading.known, ", ");
    strings_fini(&reading.known);
    if (result == 0 && !reading.found)
        return fail(err, EINVAL,
                    "there is no agent '%.80s'; use one of %.300s, or describe it in %.500s", name,
                    known, path);
    if (!agent->program)
        agent->program = xstrdup(name);
    return result;
}

char *agent_guest_path(const struct agent *agent, const char *path)
{
    if (text_starts(path, "~/"))
        return xstrdup(path);
    return xformat("~/%s/%s", agent->folder ? agent->folder : ".", path);
}

char *agent_host_path(const struct agent *agent, const char *path)
{
    const char *moved = agent->folder_variable ? getenv(agent->folder_variable) : NULL;
    if (moved && *moved && !text_starts(path, "~/"))
        return path_join(moved, path);
    scoped_free char *home = settings_home(), *from_home = agent_guest_path(agent, path);
    return path_join(home ? home : "/nonexistent", from_home + 2);
}
