#include "storage/project/ledger.h"

#include "base/file.h"

#define LEDGER_MAX GIB

json_t *ledger_new(void)
{
    return json_pack("{s:i, s:{}}", "version", LEDGER_VERSION, "files");
}

json_t *ledger_files(const json_t *ledger)
{
    return json_object_get(ledger, "files");
}

int ledger_check(const json_t *ledger, const char *what, struct error *err)
{
    if (document_check(ledger, LEDGER_VERSION, what, err) < 0 && err->reason != REASON_DAMAGED)
        return error_result(err);
    if (!json_is_object(ledger_files(ledger)) || !json_object_get(ledger, "version"))
        return fail(err, EBADMSG, "%s is damaged; remove it from the state directory", what);
    return 0;
}

json_t *ledger_load(int dir_fd, const char *name, struct error *err)
{
    scoped_json *ledger = NULL;
    const struct document_format format = { LEDGER_VERSION, LEDGER_MAX, name };
    if (document_load(&format, dir_fd, name, &ledger, err) < 0 && err->reason != REASON_DAMAGED)
        return err->reason == REASON_NO_DOCUMENT ? ledger_new() : NULL;
    return ledger_check(ledger, name, err) < 0 ? NULL : take(ledger);
}

int ledger_save(json_t *ledger, int dir_fd, const char *name, struct error *err)
{
    return document_save(&(struct document_format){ LEDGER_VERSION, .what = name }, dir_fd, name,
                         ledger, true, err);
}

json_t *ledger_put(json_t *ledger, const char *path, const char *before, const char *after)
{
    scoped_json *key = json_name(path);
    json_t *entry = json_pack("{s:s, s:s}", "before", before, "after", after);
    json_put(ledger_files(ledger), json_string_value(key), entry);
    return entry;
}

json_t *ledger_entry(const json_t *ledger, const char *path)
{
    scoped_json *key = json_name(path);
    return json_object_get(ledger_files(ledger), json_string_value(key));
}

bool ledger_says(const json_t *ledger, const char *path, const char *member, const char *text)
{
    const char *found = json_member_text(ledger_entry(ledger, path), member);
    return found && text_equal(found, text);
}

char *ledger_path(const char *key)
{
    scoped_json *string = json_string_nocheck(key);
    return json_name_value(string);
}
