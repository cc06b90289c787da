#include "storage/project/unapplied.h"

#include "storage/project/scan.h"

int review_has_unapplied(const struct box_spec *spec, struct error *err)
{
    scoped_changes changes = CHANGES_EMPTY;
    if (!spec->record->project)
        return 0;
    if (scan_changes(spec, &(struct scan_options){ .first_only = true }, &changes, err) < 0)
        return error_result(err);
    /* These cannot be applied, but may well be work. */
    return changes.count || changes.omitted[OMITTED_OVERSIZE].count ||
           changes.omitted[OMITTED_HIDDEN].count || changes.omitted[OMITTED_COMMITS].count;
}
