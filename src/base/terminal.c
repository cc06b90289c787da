#include "base/terminal.h"

#include <ctype.h>

#include "base/utf8.h"

#define ESCAPE '\033'
#define TAB_STOP 8
#define SEQUENCE_MAX 2048

struct row {
    char cells[TERMINAL_COLUMNS][4]; /* A character each, padded with NULs. */
    int length;
    bool wraps;
};

struct screen {
    struct row storage[TERMINAL_ROWS], *rows[TERMINAL_ROWS];
    int y, x, saved_y, saved_x; /* `x` is past the last column until the next character wraps. */
    int top, bottom;            /* The rows that scroll. */
    struct buffer *text;
    size_t text_max; /* A few bytes can move the cursor far, so the text could dwarf them. */
};

static int within(int number, int least, int most)
{
    return MAX(least, MIN(number, most));
}

static void erase(struct row *row, int from, int to)
{
    if (to >= row->length) {
        row->length = MIN(row->length, from);
        row->wraps = false;
    } else if (from < to) {
        memset(row->cells[from], 0, (size_t)(to - from) * sizeof *row->cells);
    }
}

static void print_row(const struct screen *screen, const struct row *row, bool ended)
{
    for (int x = 0; x < row->length; x++)
        buffer_append(screen->text, *row->cells[x] ? row->cells[x] : " ",
                      MAX(strnlen(row->cells[x], sizeof *row->cells), 1));
    if (ended && !row->wraps)
        buffer_append_text(screen->text, "\n");
}

/* -1 on an empty screen. */
static int last_written_row(const struct screen *screen)
{
    int y = TERMINAL_ROWS - 1;
    while (y >= 0 && !screen->rows[y]->length)
        y--;
    return y;
}

static void clear_screen(struct screen *screen)
{
    for (int y = 0, last = last_written_row(screen); y <= last; y++) {
        if (screen->text->length < screen->text_max)
            print_row(screen, screen->rows[y], true);
        erase(screen->rows[y], 0, TERMINAL_COLUMNS);
    }
}

/* Takes the row `from` out, and puts an empty one in at `to`. */
static void move_row(struct screen *screen, int from, int to)
{
    struct row *row = screen->rows[from];
    for (int step = from < to ? 1 : -1; from != to; from += step)
        screen->rows[from] = screen->rows[from + step];
    erase(screen->rows[to] = row, 0, TERMINAL_COLUMNS);
}

static void line_feed(struct screen *screen)
{
    if (screen->y != screen->bottom) {
        screen->y = MIN(screen->y + 1, TERMINAL_ROWS - 1);
        return;
    }
    if (screen->text->length < screen->text_max)
        print_row(screen, screen->rows[screen->top], true);
    move_row(screen, screen->top, screen->bottom);
}

static void put(struct screen *screen, const char *character, size_t size)
{
    if (screen->x == TERMINAL_COLUMNS) {
        screen->rows[screen->y]->wraps = true;
        screen->x = 0;
        line_feed(screen);
    }
    struct row *row = screen->rows[screen->y];
    for (; row->length <= screen->x; row->length++)
        *row->cells[row->length] = '\0';
    memset(row->cells[screen->x], 0, sizeof *row->cells);
    memcpy(row->cells[screen->x++], character, size);
}

/* Moves what is at and after the cursor sideways. */
static void shift(struct row *row, int x, int by)
{
    int from = x - MIN(by, 0), to = x + MAX(by, 0);
    int count = MIN(row->length - from, TERMINAL_COLUMNS - to);
    if (count <= 0) {
        erase(row, x, TERMINAL_COLUMNS);
        return;
    }
    memmove(row->cells[to], row->cells[from], (size_t)count * sizeof *row->cells);
    row->length = to + count;
    erase(row, x, to);
}

static void erase_in_screen(struct screen *screen, int part)
{
    if (part == 2 || (part == 0 && !screen->y && !screen->x && last_written_row(screen) > 0)) {
        clear_screen(screen);
    } else if (part == 0) {
        for (int y = screen->y; y < TERMINAL_ROWS; y++)
            erase(screen->rows[y], y == screen->y ? screen->x : 0, TERMINAL_COLUMNS);
    }
}

static void edit(struct screen *screen, char action, int first, int second)
{
    struct row *row = screen->rows[screen->y];
    int count = MAX(first, 1), x = screen->x;
    if (action == 'J') {
        erase_in_screen(screen, first);
    } else if (action == 'K') {
        erase(row, first ? 0 : x, first == 1 ? x + 1 : TERMINAL_COLUMNS);
    } else if (action == 'X') {
        erase(row, x, x + count);
    } else if (action == '@' || action == 'P') {
        shift(row, x, action == '@' ? count : -count);
    } else if ((action == 'L' || action == 'M') && screen->y <= screen->bottom) {
        for (int i = 0; i < MIN(count, TERMINAL_ROWS); i++)
            move_row(screen, action == 'L' ? screen->bottom : screen->y,
                     action == 'L' ? screen->y : screen->bottom);
    } else if (action == 'r') {
        screen->top = within(first - 1, 0, TERMINAL_ROWS - 1);
        screen->bottom =
            within((second ? second : TERMINAL_ROWS) - 1, screen->top, TERMINAL_ROWS - 1);
    }
}

static void move_cursor(struct screen *screen, char action, int first, int second)
{
    int count = MAX(first, 1), y = screen->y, x = MIN(screen->x, TERMINAL_COLUMNS - 1);
    y = strchr("AF", action) ? y - count : strchr("BE", action) ? y + count : y;
    y = strchr("Hfd", action) ? count - 1 : y;
    x = action == 'C' ? x + count : action == 'D' ? x - count : action == 'G' ? count - 1 : x;
    x = strchr("EF", action) ? 0 : strchr("Hf", action) ? second - 1 : x;
    screen->y = within(y, 0, TERMINAL_ROWS - 1);
    screen->x = within(x, 0, TERMINAL_COLUMNS - 1);
}

static void play_sequence(struct screen *screen, struct bytes sequence)
{
    const int other_screen = 1049;
    char action = sequence.data[sequence.size - 1];
    bool control = sequence.size > 2 && sequence.data[1] == '[' && action >= '@';
    int numbers[2] = { 0 }, *number = numbers;
    for (size_t i = 2; control && i < sequence.size; i++)
        if (isdigit((unsigned char)sequence.data[i]))
            *number = MIN(*number * 10 + sequence.data[i] - '0', 9999);
        else if (sequence.data[i] == ';')
            number = numbers + 1;
    if (control && strchr("?<=>", sequence.data[2])) {
        if (numbers[0] == other_screen) {
            clear_screen(screen);
            screen->y = screen->x = 0;
        }
    } else if (control ? action == 's' : sequence.size == 2 && action == '7') {
        screen->saved_y = screen->y;
        screen->saved_x = screen->x;
    } else if (control ? action == 'u' : sequence.size == 2 && action == '8') {
        screen->y = screen->saved_y;
        screen->x = screen->saved_x;
    } else if (control) {
        (strchr("ABCDEFGHfd", action) ? move_cursor : edit)(screen, action, numbers[0], numbers[1]);
    }
}

/* Of the escape sequence at the start, or 0 if it does not end. */
static size_t sequence_length(const char *data, size_t size)
{
    if (size < 2)
        return 0;
    bool control = data[1] == '[', string = data[1] && strchr("]PX^_", data[1]);
    for (size_t i = 1 + (control || string); i < MIN(size, SEQUENCE_MAX); i++) {
        unsigned char byte = (unsigned char)data[i];
        if (string ? byte == '\a' || (byte == '\\' && data[i - 1] == ESCAPE)
                   : byte >= (control ? '@' : '0'))
            return i + 1;
        if (!string && byte < ' ')
            return i;
    }
    return size < SEQUENCE_MAX ? 0 : 2;
}

/* Returns how many bytes it used. */
static size_t play(struct screen *screen, const char *data, size_t size)
{
    size_t length = 1;
    if (*data == ESCAPE) {
        if (!(length = sequence_length(data, size)))
            return size;
        play_sequence(screen, (struct bytes){ data, length });
    } else if (*data == '\r') {
        screen->x = 0;
    } else if (*data == '\n') {
        screen->rows[screen->y]->wraps = false;
        screen->x = MIN(screen->x, TERMINAL_COLUMNS - 1);
        line_feed(screen);
    } else if (*data == '\b') {
        screen->x = MAX(screen->x - 1, 0);
    } else if (*data == '\t') {
        screen->x = MIN((screen->x / TAB_STOP + 1) * TAB_STOP, TERMINAL_COLUMNS - 1);
    } else if ((unsigned char)*data >= ' ' && *data != '\177') {
        length = MAX(utf8_character_length(data, size), 1);
        put(screen, data, length);
    }
    return length;
}

void terminal_render(struct buffer *text, struct bytes output)
{
    scoped_free struct screen *screen = xalloc(sizeof *screen);
    screen->bottom = TERMINAL_ROWS - 1;
    screen->text = text;
    screen->text_max = text->length + 4 * output.size + sizeof screen->storage;
    for (int y = 0; y < TERMINAL_ROWS; y++)
        screen->rows[y] = &screen->storage[y];
    for (size_t at = 0; at < output.size;)
        at += play(screen, output.data + at, output.size - at);
    for (int y = 0, last = MAX(last_written_row(screen), screen->y); y <= last; y++)
        print_row(screen, screen->rows[y], y < last);
}

size_t terminal_unfinished_tail(struct bytes output)
{
    const char *last = memrchr(output.data, ESCAPE, output.size);
    size_t size = last ? (size_t)(output.data + output.size - last) : 0;
    return last && !sequence_length(last, size) ? size : 0;
}
