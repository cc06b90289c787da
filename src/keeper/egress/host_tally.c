#include "keeper/egress/host_tally.h"

#include <stdio.h>

#include "base/clock.h"
#include "link/protocol.h"

struct row {
    struct endpoint target;
    enum verdict verdict;
    char why[200]; /* Cut, so that a whole report fits in a socket's buffer. */
    uint64_t count, at_ms;
};

struct table {
    struct row *rows[WATCH_HOSTS_MAX];
    bool overflowed;
};

/* Apart, so that a flood of refusals cannot push out what was reached. */
struct host_tally {
    struct table reached, refused;
};

struct host_tally *host_tally_new(void)
{
    return xalloc(sizeof(struct host_tally));
}

/* The row that counts this, or else an emptied one: a new one, or the one unused for longest. */
static struct row *find_row(struct table *table, const struct endpoint *target,
                            enum verdict verdict)
{
    struct row *oldest = NULL;
    for (size_t i = 0; i < WATCH_HOSTS_MAX; i++) {
        struct row *row = table->rows[i];
        if (!row)
            return table->rows[i] = xalloc(sizeof *row);
        if (row->verdict == verdict && endpoint_equal(&row->target, target))
            return row;
        if (!oldest || row->at_ms < oldest->at_ms)
            oldest = row;
    }
    table->overflowed = true;
    oldest->count = 0;
    return oldest;
}

void host_tally_add(struct host_tally *tally, const struct endpoint *target,
                    const struct ruling *ruling)
{
    bool allowed = ruling_allows(ruling);
    if (ruling->verdict == VERDICT_ABANDONED || (allowed && !target->port))
        return;
    struct row *row =
        find_row(allowed ? &tally->reached : &tally->refused, target, ruling->verdict);
    *row = (struct row){ *target, ruling->verdict, "", row->count + 1, clock_now_ms() };
    snprintf(row->why, sizeof row->why, "%.*s", (int)sizeof row->why - 1, ruling->why);
}

static void report_table(const struct table *table, struct buffer *reply)
{
    scoped_buffer inner = { 0 };
    for (size_t i = 0; i < WATCH_HOSTS_MAX && table->rows[i]; i++) {
        const struct row *row = table->rows[i];
        message_begin(&inner, WATCH_ROW);
        message_add_text(&inner, FIELD_HOST, row->target.host.text);
        message_add_number(&inner, FIELD_PORT, row->target.port);
        message_add_number(&inner, FIELD_VERDICT, row->verdict);
        message_add_text(&inner, FIELD_TEXT, row->why);
        message_add_number(&inner, FIELD_COUNT, row->count);
        message_add_number(&inner, FIELD_AGE_MS, clock_now_ms() - row->at_ms);
        message_add_bytes(reply, FIELD_ROW, inner.data, inner.length);
    }
}

void host_tally_report(const struct host_tally *tally, struct buffer *reply)
{
    message_begin(reply, MESSAGE_OK);
    message_add_number(reply, FIELD_TRUNCATED,
                       tally->reached.overflowed || tally->refused.overflowed);
    report_table(&tally->reached, reply);
    report_table(&tally->refused, reply);
}
