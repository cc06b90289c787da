#include "link/account.h"

#include <stdio.h>

#include "base/strings.h"

static bool parse_id(const char *text, uint32_t *id)
{
    unsigned long long number = strtoull(text, NULL, 10);
    *id = (uint32_t)number;
    return !text[strspn(text, "0123456789")] && number < UINT32_MAX;
}

bool account_parse(const char *text, struct account *account)
{
    scoped_strings fields = { 0 };
    *account = (struct account){ 0 };
    text = text ? text : ACCOUNT_ROOT;
    strings_split(&fields, text, ":");
    if (fields.count != 4 || strchr(text, '\n') || *fields.items[3] != '/')
        return false;
    return parse_id(fields.items[1], &account->uid) && parse_id(fields.items[2], &account->gid) &&
           (size_t)snprintf(account->name, sizeof account->name, "%s", fields.items[0]) <
               sizeof account->name &&
           (size_t)snprintf(account->home, sizeof account->home, "%s", fields.items[3]) <
               sizeof account->home;
}
