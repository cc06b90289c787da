#include "front/wrap/say.h"

#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

void wrap_say(const char *fmt, ...)
{
    va_list args;
    va_start(args, fmt);
    scoped_free char *text = xvformat(fmt, args);
    va_end(args);
    scoped_free char *safe = utf8_printable(text);
    fprintf(stderr, "cubby: %s\n", safe);
}

char *wrap_quote(const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "_-+=.,:/@%";
    if (*word && !word[strspn(word, plain)])
        return xstrdup(word);
    scoped_buffer quoted = { 0 };
    for (const char *at = word; *at; at++)
        buffer_append(&quoted, *at == '\'' ? "'\\''" : at, *at == '\'' ? 4 : 1);
    return xformat("'%s'", buffer_text(&quoted));
}
