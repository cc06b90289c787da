#include "front/cli/command.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/units.h"
#include "base/utf8.h"

#define BAR_WIDTH 24
#define BAR_DELAY_MS 100

void print_notice(const char *fmt, ...)
{
    scoped_strings lines = { 0 };
    va_list args;
    va_start(args, fmt);
    scoped_free char *text = xvformat(fmt, args);
    va_end(args);
    strings_split(&lines, text, "\n");
    for (size_t i = 0; i < lines.count; i++) {
        scoped_free char *safe = utf8_printable(lines.items[i]);
        fprintf(stderr, "%s%s\n", i ? "" : "cubby: ", safe);
    }
}

void print_notices(const struct strings *notes)
{
    for (size_t i = 0; i < notes->count; i++)
        print_notice("%s", notes->items[i]);
}

void print_json(const json_t *value)
{
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    putchar('\n');
}

void print_table(const struct strings *cells, size_t columns)
{
    scoped_free size_t *widths = xalloc(columns * sizeof *widths);
    scoped_strings safe = { 0 };
    for (size_t i = 0; i < cells->count; i++) {
        strings_adopt(&safe, utf8_printable(cells->items[i]));
        widths[i % columns] = MAX(widths[i % columns], strlen(safe.items[i]));
    }
    for (size_t i = 0; i < safe.count; i++) {
        if (i % columns == columns - 1)
            puts(safe.items[i]);
        else
            printf("%-*s  ", (int)widths[i % columns], safe.items[i]);
    }
}

void progress_bar_draw(void *user, const char *text, uint64_t done, uint64_t total)
{
    struct progress_bar *bar = user;
    uint64_t now_ms = clock_now_ms();
    if (!bar->began_ms)
        bar->began_ms = now_ms;
    if (now_ms - MAX(bar->began_ms, bar->drawn_ms) < BAR_DELAY_MS || !isatty(STDERR_FILENO))
        return;
    bar->drawn_ms = now_ms;
    scoped_free char *safe = utf8_printable(text);
    fprintf(stderr, "\r\033[K%.28s", safe);
    if (!total && done)
        fprintf(stderr, " %s", units_size(done).text);
    if (!total)
        return;
    double share = (double)MIN(done, total) / (double)total;
    char cells[BAR_WIDTH + 1] = { 0 };
    for (int i = 0; i < BAR_WIDTH; i++)
        cells[i] = i < (int)(share * BAR_WIDTH) ? '#' : '-';
    fprintf(stderr, " [%s] %3.0f%% of %s", cells, share * 100, units_size(total).text);
}

void progress_bar_fini(struct progress_bar *bar)
{
    if (bar->drawn_ms)
        fputs("\r\033[K", stderr);
    *bar = (struct progress_bar){ 0 };
}

void print_change(FILE *stream, const char *kind, const char *path)
{
    scoped_free char *safe = utf8_printable(path);
    fprintf(stream, "%-8s  %s\n", kind, safe);
}
