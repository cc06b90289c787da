#include "sandbox/terminal_keys.h"

#include <ctype.h>

#include "base/strings.h"
#include "sandbox/desktop/keys.h"

enum { KEY_CTRL = 0xffe3, KEY_ALT = 0xffe9, KEY_TAB = 0xff09 };

static const struct {
    uint32_t keysym;
    const char *bytes;
} sequences[] = {
    { 0xff0d, "\r" },       { 0xff1b, "\033" },     { KEY_TAB, "\t" },      { 0xff08, "\177" },
    { 0xffff, "\033[3~" },  { 0xff63, "\033[2~" },  { 0xff50, "\033[H" },   { 0xff57, "\033[F" },
    { 0xff55, "\033[5~" },  { 0xff56, "\033[6~" },  { 0xff52, "\033[A" },   { 0xff54, "\033[B" },
    { 0xff53, "\033[C" },   { 0xff51, "\033[D" },   { 0xffbe, "\033OP" },   { 0xffbf, "\033OQ" },
    { 0xffc0, "\033OR" },   { 0xffc1, "\033OS" },   { 0xffc2, "\033[15~" }, { 0xffc3, "\033[17~" },
    { 0xffc4, "\033[18~" }, { 0xffc5, "\033[19~" }, { 0xffc6, "\033[20~" }, { 0xffc7, "\033[21~" },
    { 0xffc8, "\033[23~" }, { 0xffc9, "\033[24~" },
};

static bool has(const struct keys *keys, uint32_t modifier)
{
    for (size_t i = 0; i + 1 < keys->count; i++)
        if (keys->keysyms[i] == modifier)
            return true;
    return false;
}

/* False if a terminal has no such combination. */
static bool press(const struct keys *keys, struct buffer *out)
{
    uint32_t key = keys->keysyms[keys->count - 1];
    bool ctrl = has(keys, KEY_CTRL), alt = has(keys, KEY_ALT), shift = has(keys, KEY_SHIFT);
    if (keys->count != 1U + ctrl + alt + shift)
        return false;
    buffer_append_text(out, alt ? "\033" : "");
    if (key < 0x80) {
        int byte = ctrl || shift ? toupper((int)key) : (int)key;
        buffer_append(out, &(char){ (char)(ctrl ? byte & 0x1f : byte) }, 1);
        return !ctrl || byte == ' ' || (byte >= '@' && byte <= '_');
    }
    for (size_t i = 0; i < COUNT_OF(sequences); i++)
        if (sequences[i].keysym == key && !ctrl && (!shift || key == KEY_TAB)) {
            buffer_append_text(out, shift ? "\033[Z" : sequences[i].bytes);
            return true;
        }
    return false;
}

int terminal_keys(const char *names, struct buffer *out, struct error *err)
{
    scoped_strings chords = { 0 };
    strings_split(&chords, names, " ");
    for (size_t i = 0; i < chords.count; i++) {
        const char *chord = chords.items[i];
        scoped_keys keys = { 0 };
        if (!chord[1]) /* A letter keeps its case. */
            buffer_append_text(out, chord);
        else if (keys_from_chord(&keys, chord, err) < 0)
            return error_result(err);
        else if (!press(&keys, out))
            return fail(err, EINVAL, "a terminal has no key '%.80s'; give characters as text",
                        chord);
    }
    return 0;
}
