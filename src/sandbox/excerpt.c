#include "sandbox/excerpt.h"

#include <sys/param.h>

#include "base/memory.h"
#include "base/terminal.h"
#include "base/utf8.h"

#define REDRAWS_MIN 10 /* Fewer carriage returns are no progress bar. */

static size_t byte_weight(char byte)
{
    if (byte == '\n' || byte == '\t' || byte == '\r')
        return 2;
    return byte == '"' || byte == '\\' ? 3 : (unsigned char)byte < ' ' ? 7 : 1;
}

size_t text_weight(struct bytes text)
{
    size_t weight = 0;
    for (size_t i = 0; i < text.size; i++)
        weight += byte_weight(text.data[i]);
    return weight;
}

size_t text_fitting(struct bytes text, size_t limit)
{
    size_t size = 0;
    for (size_t weight = 0; size < text.size && (weight += byte_weight(text.data[size])) <= limit;)
        size++;
    return size;
}

/* The head and the tail as one run of bytes, with a mark on each that a redraw replaced. */
struct run {
    struct buffer bytes;
    bool *redrawn;
    bool weighed;
};

static void run_fini(struct run *run)
{
    buffer_fini(&run->bytes);
    free(run->redrawn);
}

/* Of each line, only what follows its last carriage return stays, unless that is nothing. */
static size_t mark_redraws(struct run *run, size_t from, size_t to)
{
    const char *data = run->bytes.data;
    size_t redraws = 0;
    bool has_text = false, covered = false;
    for (size_t i = to; i-- > from;) {
        if (data[i] == '\n')
            has_text = covered = false;
        redraws += data[i] == '\r' && has_text;
        covered |= data[i] == '\r' && has_text;
        has_text |= data[i] != '\r' && data[i] != '\n';
        run->redrawn[i] = covered;
    }
    return redraws;
}

/* How many of `size` bytes, from `at` forwards or backwards, fit in `*room`, which this uses up. */
static size_t take_bytes(const struct run *run, size_t at, size_t size, bool forwards, size_t *room)
{
    size_t taken = 0;
    for (; taken < size; taken++) {
        size_t i = forwards ? at + taken : at - 1 - taken;
        size_t weight = run->redrawn[i] ? 0 : run->weighed ? byte_weight(run->bytes.data[i]) : 1;
        if (weight > *room)
            break;
        *room -= weight;
    }
    return taken;
}

static size_t unfinished_tail(const struct run *run, size_t from, size_t size, bool terminal)
{
    const struct bytes part = { run->bytes.data + from, size };
    size_t sequence = terminal ? terminal_unfinished_tail(part) : 0;
    return sequence ? sequence : utf8_unfinished_tail(part.data, part.size);
}

static void append(struct excerpt *out, const struct run *run, size_t from, size_t size,
                   bool terminal)
{
    scoped_buffer kept = { 0 }, shown = { 0 };
    char *room = buffer_reserve(&kept, size + 1);
    for (size_t i = from; i < from + size; i++)
        if (!run->redrawn[i])
            room[kept.length++] = run->bytes.data[i];
    if (terminal)
        terminal_render(&shown, buffer_bytes(&kept));
    const struct bytes text = buffer_bytes(terminal ? &shown : &kept);
    out->replaced += utf8_append_repaired(&out->text, text.data, text.size);
}

static void cut(struct excerpt *out, const struct excerpt_source *source, const struct run *run,
                size_t limit)
{
    size_t total = run->bytes.length, joint = source->gap ? source->head.size : total, room = limit;
    size_t head = take_bytes(run, 0, joint, true, &room), tail = 0;
    bool whole = head == total && !source->gap;
    if (!whole && !source->paged) {
        room = limit / 2;
        head = take_bytes(run, 0, joint, true, &room);
        room += limit - limit / 2;
        tail = take_bytes(run, total, total - (source->gap ? joint : head), false, &room);
        tail -= utf8_orphaned_head(run->bytes.data + total - tail, tail);
    }
    /* A page that holds only part of one sequence must still lead on. */
    if (!whole || source->growing)
        head -= unfinished_tail(run, 0, head,
                                source->terminal &&
                                    (whole || unfinished_tail(run, 0, head, true) < head));
    *out = (struct excerpt){ out->text, head, whole ? 0 : total + source->gap - head - tail, 0,
                             out->redraws };
    out->text.length = 0;
    append(out, run, 0, head, source->terminal);
    if (whole || source->paged)
        return;
    buffer_printf(&out->text, "\n[... %ju bytes left out ...]\n", (uintmax_t)out->missing);
    append(out, run, total - tail,
           tail -
               (source->growing ? unfinished_tail(run, total - tail, tail, source->terminal) : 0),
           source->terminal);
}

void excerpt_make(struct excerpt *out, const struct excerpt_source *source, size_t limit,
                  bool weighed)
{
    const size_t marker_weight = 60;
    size_t total = source->head.size + source->tail.size,
           joint = source->gap ? source->head.size : total;
    scoped(run_fini) struct run run = { .redrawn = xalloc(total + 1), .weighed = weighed };
    buffer_reserve(&run.bytes, total + 1);
    buffer_append(&run.bytes, source->head.data, source->head.size);
    buffer_append(&run.bytes, source->tail.data, source->tail.size);
    /* A terminal's are played in full while they fit, since a redraw may also move the cursor. */
    bool fits = take_bytes(&run, 0, total, true, &(size_t){ limit }) == total;
    out->redraws = source->collapses && !source->paged && !(source->terminal && fits)
                       ? mark_redraws(&run, 0, joint) + mark_redraws(&run, joint, total)
                       : 0;
    if (out->redraws < REDRAWS_MIN) {
        memset(run.redrawn, 0, total);
        out->redraws = 0;
    }
    /* Repairs and a terminal's spaces can make the text heavier than its bytes. */
    size_t room = limit;
    do
        cut(out, source, &run, room);
    while (weighed && text_weight(buffer_bytes(&out->text)) > limit + marker_weight &&
           (room = room * 3 / 4));
}
