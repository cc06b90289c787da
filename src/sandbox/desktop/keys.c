#include "sandbox/desktop/keys.h"

#include <ctype.h>
#include <strings.h>

#include "base/utf8.h"
#include "sandbox/desktop/desktop.h"

#define KEY_TAB 0xff09
#define KEY_RETURN 0xff0d
#define KEY_F1 0xffbe
#define FUNCTION_KEYS 12
#define UNICODE_KEYSYMS 0x01000000

static const struct {
    const char *names; /* The first is the one that errors list. */
    uint32_t keysym;
} named_keys[] = {
    { "ctrl control", 0xffe3 },
    { "alt option", 0xffe9 },
    { "shift", KEY_SHIFT },
    { "super meta win windows cmd command", 0xffeb },
    { "Enter Return", KEY_RETURN },
    { "Escape Esc", 0xff1b },
    { "Tab", KEY_TAB },
    { "Backspace", 0xff08 },
    { "Delete Del", 0xffff },
    { "Insert", 0xff63 },
    { "Home", 0xff50 },
    { "End", 0xff57 },
    { "PageUp Page_Up Prior", 0xff55 },
    { "PageDown Page_Down Next", 0xff56 },
    { "Up ArrowUp", 0xff52 },
    { "Down ArrowDown", 0xff54 },
    { "Left ArrowLeft", 0xff51 },
    { "Right ArrowRight", 0xff53 },
    { "Space", ' ' },
    { "Menu ContextMenu", 0xff67 },
    { "PrintScreen Print", 0xff61 },
    { "plus", '+' },
    { "minus", '-' },
};

void keys_fini(struct keys *keys)
{
    free(keys->keysyms);
    *keys = (struct keys){ 0 };
}

bool key_is_foreign(uint32_t keysym)
{
    return (keysym >= 0x80 && keysym <= 0xff) || keysym >= UNICODE_KEYSYMS;
}

bool key_needs_shift(uint32_t keysym)
{
    return (keysym >= 'A' && keysym <= 'Z') ||
           (keysym > ' ' && keysym < 0x7f && strchr("~!@#$%^&*()_+{}|:\"<>?", (int)keysym));
}

/* 0 for a control character. */
static uint32_t keysym_of(uint32_t point)
{
    if (point < ' ' || (point >= 0x7f && point < 0xa0))
        return 0;
    return point <= 0xff ? point : UNICODE_KEYSYMS + point;
}

int keys_from_text(struct keys *keys, const char *text, struct error *err)
{
    size_t size = strlen(text);
    if (!size || !utf8_valid(text, size))
        return fail(err, EINVAL, "the text must be 1 to %d characters of UTF-8", DESKTOP_TEXT_MAX);
    keys->keysyms = xrealloc(NULL, MIN(size, DESKTOP_TEXT_MAX), sizeof *keys->keysyms);
    for (size_t at = 0, length; at < size; at += length) {
        length = text_starts(text + at, "\r\n") ? 2 : utf8_character_length(text + at, size - at);
        uint32_t point = text[at] == '\r' ? '\n' : utf8_decode(text + at, length);
        uint32_t keysym = point == '\n' ? KEY_RETURN : point == '\t' ? KEY_TAB : keysym_of(point);
        if (keys->count == DESKTOP_TEXT_MAX)
            return fail(err, EINVAL,
                        "the text is over %d characters; type it in parts, or write it to a file",
                        DESKTOP_TEXT_MAX);
        if (!keysym)
            return fail(err, EINVAL,
                        "character %zu is the control character U+%04X. Only tabs and line ends "
                        "can be typed; press other keys by name, such as Escape or ctrl+c",
                        keys->count + 1, point);
        keys->keysyms[keys->count++] = keysym;
    }
    return 0;
}

/* 0 if there is none. */
static uint32_t find_key(const char *name)
{
    size_t size = strlen(name);
    if (size && utf8_character_length(name, size) == size)
        return keysym_of(size == 1 ? (uint32_t)tolower((uint8_t)*name) : utf8_decode(name, size));
    for (unsigned i = 0; i < FUNCTION_KEYS; i++) {
        scoped_free char *function = xformat("F%u", i + 1);
        if (strcasecmp(name, function) == 0)
            return KEY_F1 + i;
    }
    for (size_t i = 0; i < COUNT_OF(named_keys); i++) {
        scoped_strings names = { 0 };
        strings_split(&names, named_keys[i].names, " ");
        for (size_t j = 0; j < names.count; j++)
            if (strcasecmp(name, names.items[j]) == 0)
                return named_keys[i].keysym;
    }
    return 0;
}

static int refuse_key(const char *name, struct error *err)
{
    scoped_free char *shown = utf8_printable(name);
    error_set(err, EINVAL, "'%s' is not a key. Join any of these with +, as in ctrl+c: ", shown);
    for (size_t i = 0; i < COUNT_OF(named_keys); i++)
        error_append(err, "%.*s, ", (int)strcspn(named_keys[i].names, " "), named_keys[i].names);
    error_append(err, "F1 to F%d, or one character", FUNCTION_KEYS);
    return error_result(err);
}

static size_t count_characters(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

int keys_from_chord(struct keys *keys, const char *chord, struct error *err)
{
    if (!utf8_valid(chord, strlen(chord)) || count_characters(chord) > DESKTOP_KEYS_MAX)
        return fail(err, EINVAL, "keys must be one combination of up to %d characters",
                    DESKTOP_KEYS_MAX);
    keys->keysyms = xrealloc(NULL, DESKTOP_KEYS_MAX, sizeof *keys->keysyms);
    for (const char *next = chord;; next++) {
        next += strspn(next, " ");
        /* A + where a name should be is that key, as in "ctrl++". */
        size_t length = *next ? 1 + strcspn(next + 1, "+") : 0, trimmed = length;
        while (trimmed && next[trimmed - 1] == ' ')
            trimmed--;
        scoped_free char *name = xstrndup(next, trimmed);
        uint32_t keysym = find_key(name);
        if (!keysym)
            return refuse_key(name, err);
        for (size_t i = 0; i < keys->count; i++)
            if (keys->keysyms[i] == keysym)
                return fail(err, EINVAL, "'%s' is named twice; to press it twice, call twice",
                            name);
        keys->keysyms[keys->count++] = keysym;
        if (!*(next += length))
            return 0;
    }
}
