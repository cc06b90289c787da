#include "front/profiles/memo.h"

#include "store/document.h"

static const struct document_format format = { 1, 4 * MIB, "the profile's note" };

int memo_load(int dir_fd, const char *name, struct strings *items, struct error *err)
{
    scoped_json *memo = NULL;
    if (document_load(&format, dir_fd, name, &memo, err) < 0 && !err->reason)
        return error_result(err);
    json_names_value(json_object_get(memo, "items"), items);
    return 0;
}

int memo_save(int dir_fd, const char *name, const struct strings *items, struct error *err)
{
    scoped_json *memo = json_pack("{s:o}", "items", json_names(items));
    return document_save(&format, dir_fd, name, memo, false, err);
}
