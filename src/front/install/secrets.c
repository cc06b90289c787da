#include "front/install/secrets.h"

#include <strings.h>

#include "base/memory.h"
#include "base/strings.h"

bool contains_any(const char *text, const char *const *parts)
{
    while (*parts && !strcasestr(text, *parts))
        parts++;
    return *parts;
}

bool name_is_secret(const char *name)
{
    static const char *const parts[] = { "token",      "secret",        "passw",
                                         "credential", "authorization", "cookie",
                                         "apikey",     "mnemonic",      NULL };
    static const char *const endings[] = {
        "key", "_pat", "_pwd", "_pass", "-pass", "_dsn", "auth"
    };
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (strlen(name) >= strlen(endings[i]) &&
            strcasecmp(name + strlen(name) - strlen(endings[i]), endings[i]) == 0)
            return true;
    return contains_any(name, parts);
}

bool value_is_secret(const char *value)
{
    scoped_strings pieces = { 0 };
    const char *url = strstr(value, "://");
    strings_split(&pieces, value, " ?&;,");
    for (size_t i = 0; i < pieces.count; i++) {
        scoped_free char *name = xstrndup(pieces.items[i], strcspn(pieces.items[i], "=:"));
        if (pieces.items[i][strlen(name)] && name_is_secret(name))
            return true;
    }
    return (url && strcspn(url + 3, "@") < strcspn(url + 3, "/")) || strcasestr(value, "Bearer ");
}
