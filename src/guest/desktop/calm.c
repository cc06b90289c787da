/* Finds out from /proc when the desktop's programs have dealt with their input.
 *
 * One that is asleep may only be waiting for the server, or may wake between two looks. But if it
 * slept through several, and the server was asleep too, then neither has anything for the other. */
#include "guest/desktop/parts.h"

#include <ctype.h>

#include "base/clock.h"
#include "base/file.h"

#define CALM_PATIENCE_MS (2 * SECOND_MS)
#define READER_PATIENCE_MS (15 * SECOND_MS) /* On a busy host it may wait long for a turn. */
/* After the map has changed, a window manager has no shortcuts until it has caught up. */
#define MANAGER_PATIENCE_MS (10 * SECOND_MS)
#define CALM_LOOKS 3
#define LOOK_EVERY_MS 2

static char *read_part(int dir_fd, const char *id, const char *part, struct buffer *text)
{
    scoped_free char *path = xformat("%s/%s", id, part);
    bool found = isdigit((unsigned char)*id) && file_read(dir_fd, path, 64 * KIB, text) == 0;
    return found ? buffer_text(text) : NULL;
}

/* The text of a stat file from its name on, as "name) S ...". */
static char *read_stat(int dir_fd, const char *id, struct buffer *text)
{
    char *stat = read_part(dir_fd, id, "stat", text);
    char *bracket = stat ? strchr(stat, '(') : NULL;
    return bracket && strchr(bracket, ')') ? bracket + 1 : NULL;
}

/* Adds to `naps`, unless it is NULL. */
static bool has_running_thread(int proc_fd, const char *pid, uint64_t *naps)
{
    scoped_free char *path = xformat("%s/task", pid);
    scoped_fd tasks = folder_open(proc_fd, path);
    scoped_strings threads = { 0 };
    folder_list(tasks, &threads);
    for (size_t i = 0; i < threads.count; i++) {
        scoped_buffer stat_text = { 0 }, status = { 0 };
        const char *stat = read_stat(tasks, threads.items[i], &stat_text);
        const char *state = stat ? strrchr(stat, ')') : "";
        if (text_starts(state, ") R") || text_starts(state, ") D"))
            return true;
        if (naps && read_part(tasks, threads.items[i], "status", &status))
            *naps += text_number_after(buffer_text(&status), "voluntary_ctxt_switches:", 0);
    }
    return false;
}

struct activity calm_look(int proc_fd, pid_t program)
{
    struct activity activity = { 0 };
    scoped_strings pids = { 0 };
    folder_list(proc_fd, &pids);
    for (size_t i = 0; i < pids.count && !activity.manager_running; i++) {
        scoped_buffer text = { 0 };
        pid_t pid = (pid_t)strtol(pids.items[i], NULL, 10);
        char *name = read_stat(proc_fd, pids.items[i], &text);
        if (!name || pid == getpid())
            continue;
        *strrchr(name, ')') = '\0';
        bool manages = text_index(window_managers, name) >= 0;
        bool reads = manages || pid == program || text_equal(name, X11_RELAY_NAME);
        /* The others may wake as often as they like, for an animation or a timer. */
        if ((reads || program == ANY_PROGRAM || text_index(display_servers, name) >= 0) &&
            has_running_thread(proc_fd, pids.items[i], reads ? &activity.naps : NULL)) {
            activity.running = true;
            activity.manager_running = manages;
        }
    }
    return activity;
}

void calm_await(const struct x11 *x11, pid_t program)
{
    uint64_t began_ms = clock_now_ms(), naps = 0;
    uint64_t deadline_ms = began_ms + (program > 0 ? READER_PATIENCE_MS : CALM_PATIENCE_MS);
    if (x11_round_trip(x11) < 0)
        return;
    for (int calm = 0; clock_now_ms() < deadline_ms; clock_sleep_ms(LOOK_EVERY_MS)) {
        scoped_fd proc = folder_open(AT_FDCWD, "/proc");
        struct activity seen = calm_look(proc, program);
        calm = seen.running ? 0 : 1 + (seen.naps == naps ? calm : 0);
        naps = seen.naps;
        if (calm == CALM_LOOKS)
            return;
        if (seen.manager_running && program == NO_PROGRAM)
            deadline_ms = MIN(clock_now_ms() + CALM_PATIENCE_MS, began_ms + MANAGER_PATIENCE_MS);
    }
}

void calm_await_all(void)
{
    scoped_x11 x11 = { .fd = -1 };
    if (x11_open(&x11) == 0)
        calm_await(&x11, ANY_PROGRAM);
}
