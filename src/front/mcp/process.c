#include "front/mcp/process.h"

#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "base/fd.h"

static int stop_fd = -1; /* A signal handler can reach nothing but a global. */

void process_allow_files(uint64_t count)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < count)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ MIN(files.rlim_max, count), files.rlim_max });
}

static void on_signal(int number)
{
    (void)number;
    int saved = errno;
    eventfd_write(stop_fd, 1);
    errno = saved;
}

int process_catch_stop(struct error *err)
{
    if ((stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return fail(err, errno, "cannot watch for signals: %m");
    const struct sigaction stop = { .sa_handler = on_signal,
                                    .sa_flags = (int)(SA_RESTART | SA_RESETHAND) };
    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGHUP, &stop, NULL);
    return stop_fd;
}
