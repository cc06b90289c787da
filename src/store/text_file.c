#include "store/text_file.h"

#include <iconv.h>

#include "base/file.h"

/* Windows PowerShell's ">" writes UTF-16. */
static int convert_to_utf8(struct buffer *text)
{
    if (text_starts(buffer_text(text), "\xef\xbb\xbf"))
        buffer_consume(text, 3);
    if (!text_starts(buffer_text(text), "\xff\xfe") && !text_starts(text->data, "\xfe\xff"))
        return 0;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return -1;
    scoped_buffer wide = *text;
    *text = (struct buffer){ 0 };
    size_t left = wide.length, room = 2 * wide.length;
    char *from = wide.data, *to = buffer_reserve(text, room);
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    text->length = 2 * wide.length - room;
    return left ? -1 : 0;
}

int text_file_read(const char *path, size_t limit, struct buffer *text, struct error *err)
{
    if (file_read(AT_FDCWD, path, limit, text) < 0)
        return fail(err, errno == ENOTDIR ? ENOENT : errno, "cannot read %s: %m", path);
    if (convert_to_utf8(text) < 0 || strlen(buffer_text(text)) != text->length)
        return fail(err, EINVAL, "%s is not text; save it as UTF-8", path);
    return 0;
}
