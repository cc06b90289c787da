#include "store/document.h"

#include "base/file.h"

int document_check(const json_t *document, int version, const char *what, struct error *err)
{
    json_int_t found = json_integer_value(json_object_get(document, "version"));
    if (found > version)
        return fail(err, ENOTSUP,
                    "%.600s was made by a newer cubby (version %lld; this one reads %d). Upgrade "
                    "cubby to use it",
                    what, (long long)found, version);
    return found < 1 ? fail_as(err, REASON_DAMAGED, EBADMSG, "%.600s is damaged", what) : 0;
}

int document_load(const struct document_format *format, int dir_fd, const char *name,
                  json_t **document, struct error *err)
{
    scoped_buffer text = { 0 };
    if (file_read(dir_fd, name, format->max_bytes, &text) < 0) {
        enum reason reason = errno == ENOENT ? REASON_NO_DOCUMENT : REASON_NONE;
        return fail_as(err, reason, errno, "cannot read %.600s: %m", format->what);
    }
    scoped_json *parsed = json_loadb(buffer_text(&text), text.length, 0, NULL);
    if (document_check(parsed, format->version, format->what, err) < 0)
        return error_result(err);
    *document = take(parsed);
    return 0;
}

int document_save(const struct document_format *format, int dir_fd, const char *name,
                  json_t *document, bool durable, struct error *err)
{
    json_put_number(document, "version", (uint64_t)format->version);
    scoped_free char *text = json_dumps(document, JSON_INDENT(1));
    if (!text || file_replace(dir_fd, name, text, strlen(text), durable) < 0)
        return fail(err, errno, "cannot write %.600s: %m", format->what);
    return 0;
}
