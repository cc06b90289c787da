#include "sandbox/code/plots.h"

#include "sandbox/files.h"

bool plots_is_whole_png(const struct buffer *data)
{
    return data->length > 32 && memcmp(data->data, "\x89PNG\r\n\x1a\n", 8) == 0 &&
           memcmp(data->data + data->length - 8, "IEND", 4) == 0;
}

void plots_fetch(struct sandbox *sandbox, const struct strings *paths,
                 void (*show)(void *user, struct bytes png), void *user, struct strings *notes)
{
    size_t shown = 0, room = PLOTS_BYTES_MAX;
    for (size_t i = 0; i < paths->count && shown < PLOTS_MAX && room; i++) {
        scoped(file_part_fini) struct file_part part = { 0 };
        struct error ignored;
        if (files_read(sandbox, paths->items[i], 0, room, &part, &ignored) < 0 || part.truncated ||
            part.data.length > room || !plots_is_whole_png(&part.data))
            continue;
        show(user, (struct bytes){ part.data.data, part.data.length });
        room -= part.data.length;
        shown++;
    }
    if (shown < paths->count)
        strings_adopt(notes,
                      xformat("%zu of %zu plots are not shown: a result holds at most %d whole "
                              "PNGs and %ju KiB. Read the others with sandbox_read_file, at their "
                              "paths in artifacts.",
                              paths->count - shown, paths->count, PLOTS_MAX,
                              (uintmax_t)(PLOTS_BYTES_MAX / KIB)));
}
