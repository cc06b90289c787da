/* The other server's rules for a path, which are those of Windows and Linux together. */
#include "front/profiles/code/code.h"

#include <ctype.h>
#include <strings.h>

#define PATH_LENGTH_MAX 512

static void decode_percents(char *text)
{
    char *out = text;
    for (const char *at = text; *at; at++) {
        if (*at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            char byte = (char)strtol((char[]){ at[1], at[2], 0 }, NULL, 16);
            *out++ = (char)(byte ? byte : '?');
            at += 2;
        } else {
            *out++ = *at;
        }
    }
    *out = '\0';
}

static bool climbs(const char *path)
{
    scoped_free char *decoded = xstrdup(path);
    scoped_strings parts = { 0 };
    decode_percents(decoded);
    decode_percents(decoded);
    strings_split(&parts, decoded, "/\\");
    return strings_contain(&parts, "..");
}

/* With any extension, too. */
static bool is_windows_device(const char *name)
{
    size_t stem = strcspn(name, ".");
    while (stem && name[stem - 1] == ' ')
        stem--;
    bool numbered = stem == 4 && name[3] >= '1' && name[3] <= '9';
    const char *devices = numbered ? "COMLPT" : stem == 3 ? "CONPRNAUXNUL" : "";
    for (; *devices; devices += 3)
        if (strncasecmp(name, devices, 3) == 0)
            return true;
    return false;
}

/* What is wrong with a path that uses slashes, or NULL. */
static const char *find_fault(const char *path)
{
    scoped_strings parts = { 0 };
    strings_split(&parts, path, "/");
    scoped_free char *plain = strings_join(&parts, "/");
    if (*path == '/')
        return "it is absolute";
    if (path_beneath(path, "~"))
        return "~ is the home folder, outside the workspace";
    if (strchr(path, ':'))
        return "it has a colon";
    if (!*path || !text_equal(plain, path) || strings_contain(&parts, "."))
        return "it has an empty or '.' component";
    if (parts.count > WORKSPACE_DEPTH_MAX)
        return "it has more than 20 components";
    for (size_t i = 0; i < parts.count; i++)
        if (is_windows_device(parts.items[i]))
            return "it has the name of a Windows device";
    return NULL;
}

char *code_path_parse(struct bytes given, struct error *err)
{
    if (given.size > PATH_LENGTH_MAX || memchr(given.data, '\0', given.size)) {
        error_set(err, CODE_INVALID_PATH, "a path has at most %d bytes, and no NUL",
                  PATH_LENGTH_MAX);
        return NULL;
    }
    scoped_free char *path = xstrndup(given.data, given.size);
    for (char *at = path; (at = strchr(at, '\\'));)
        *at = '/';
    const char *fault = find_fault(path);
    if (climbs(path))
        error_set(err, CODE_PATH_TRAVERSAL, "'%s' has a '..' component; stay in the workspace",
                  path);
    else if (fault)
        error_set(err, CODE_INVALID_PATH,
                  "'%s' is refused because %s; give a path such as src/a.js", path, fault);
    else
        return take(path);
    return NULL;
}
