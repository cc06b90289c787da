/* Picks the guest's mode. The native backend gives no arguments, but the link as descriptor 3 and,
 * where a cgroup limits memory, the file that counts its kills as descriptor 4, and ASK_FD. */
#include <stdio.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/strings.h"
#include "guest/asks.h"
#include "guest/boxes/names.h"
#include "guest/modes.h"
#include "guest/sudo/sudo.h"

enum { LINK_FD = 3, OOM_COUNTER_FD = 4 };

static const struct {
    const char *name;
    guest_mode *run;
} modes[] = {
    { "attach", mode_attach }, { "container", mode_container },
    { "pod", mode_pod },       { "machine", mode_machine },
    { "serial", mode_serial }, { "fly", mode_fly },
    { "trace", mode_trace },   { "packages", sudo_ask_for_packages },
};

int main(int argc, char **argv)
{
    struct stat link;
    if (argc && text_index(WORDS(BOX_GUEST_NAMES), basename(argv[0])) >= 0)
        return sudo_main(argv);
    for (size_t i = 0; argc > 1 && i < COUNT_OF(modes); i++)
        if (text_equal(argv[1], modes[i].name))
            return modes[i].run(argc - 2, argv + 2);
    if (argc > 1 || fstat(LINK_FD, &link) < 0 || !S_ISSOCK(link.st_mode)) {
        fputs("cubby-guest runs inside sandboxes, started by cubby.\n", stderr);
        return 2;
    }
    asks_begin();
    int oom_fd = fcntl(OOM_COUNTER_FD, F_GETFD) < 0 ? -1 : OOM_COUNTER_FD;
    return guest_serve(&(struct serving){ .link_fd = LINK_FD, .oom_fd = oom_fd });
}
