#include "keeper/loss_log.h"

#include "link/protocol.h"
#include "store/losses.h"

static void report_stop(int dir_fd, uint64_t set, const char *reason)
{
    static const struct {
        enum live kind;
        const char *name;
    } kinds[] = {
        { LIVE_JOBS, "running jobs" },
        { LIVE_PROCESSES, "background processes" },
        { LIVE_VARIABLES, "interpreter variables" },
        { LIVE_FILES, "all files" },
        { LIVE_SYSTEM_FILES, "files outside /workspace and the home directory" },
    };
    scoped_strings names = { 0 };
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (set & kinds[i].kind)
            strings_add(&names, kinds[i].name);
    if (!names.count)
        return;
    scoped_free char *list = strings_join(&names, ", ");
    scoped_free char *sentence = xformat("Lost since the last call: %s. Cause: %s.", list, reason);
    losses_add(dir_fd, sentence);
}

void obituary_begin(struct obituary *obituary, const struct box_spec *spec,
                    const struct backend *backend, const struct message *ready)
{
    *obituary = (struct obituary){ .spec = spec, .fd = -1 };
    if (spec->record->files_in_memory)
        obituary->always = LIVE_FILES;
    else if (backend->traits.keeps_only_work && !spec->record->temporary)
        obituary->always = LIVE_SYSTEM_FILES;
    struct living before = losses_take_living(spec->dir_fd);
    if (before.guest != message_number(ready, FIELD_GUEST))
        report_stop(spec->dir_fd, before.set,
                    "the sandbox stopped unattended, as when its keeper is killed or the machine "
                    "restarts");
    obituary_follow(obituary, ready);
}

void obituary_follow(struct obituary *obituary, const struct message *news)
{
    if (!obituary->spec)
        return;
    if (news->type != CONTROL_KILLED) {
        losses_note_living(obituary->spec->dir_fd, &obituary->fd,
                           (struct living){ message_number(news, FIELD_GUEST),
                                            message_number(news, FIELD_LIVE) | obituary->always });
        return;
    }
    uint64_t limit = message_number(news, FIELD_LIMIT);
    const char *name = limit == LIMIT_MEMORY ? "memory" : limit == LIMIT_DISK ? "disk" : "process";
    scoped_free char *sentence = xformat("A background process was killed at the %s limit.", name);
    losses_add(obituary->spec->dir_fd, sentence);
}

void obituary_end(const struct obituary *obituary, const char *reason)
{
    if (obituary->spec)
        report_stop(obituary->spec->dir_fd, losses_take_living(obituary->spec->dir_fd).set, reason);
}
