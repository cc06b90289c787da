#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/fd.h"

static int log_fd = -1;
static pid_t log_pid;

void error_log_to(int fd)
{
    log_fd = fd;
    log_pid = getpid();
}

void error_log_to_stderr(void)
{
    struct stat file;
    error_log_to(fstat(STDERR_FILENO, &file) == 0 && S_ISREG(file.st_mode) ? STDERR_FILENO : -1);
}

int error_log_fd(void)
{
    return log_fd >= 0 && getpid() == log_pid ? log_fd : -1;
}

static void log_error(const struct error *err)
{
    char name[16] = "", line[sizeof err->text + 128];
    if (error_log_fd() < 0)
        return;
    uint64_t now_ms = clock_wall_ms();
    prctl(PR_GET_NAME, name);
    int length = snprintf(line, sizeof line, "%ju.%03u %s[%d] %s: %s\n", (uintmax_t)(now_ms / 1000),
                          (unsigned)(now_ms % 1000), name, log_pid, error_kind(err), err->text);
    for (int i = 0; i < length - 1; i++)
        if (line[i] < ' ' || line[i] > '~')
            line[i] = '?';
    fd_write_all(log_fd, line, (size_t)length);
    errno = err->code;
}

void error_set(struct error *err, int code, const char *fmt, ...)
{
    char text[sizeof err->text]; /* The arguments may point into err->text. */
    va_list args;
    va_start(args, fmt);
    errno = code;
    vsnprintf(text, sizeof text, fmt, args);
    va_end(args);
    err->code = code > 0 ? code : EIO;
    err->reason = REASON_NONE;
    memcpy(err->text, text, strlen(text) + 1);
    log_error(err);
}

void error_prefix(struct error *err, const char *fmt, ...)
{
    char prefix[sizeof err->text / 2];
    va_list args;
    va_start(args, fmt);
    vsnprintf(prefix, sizeof prefix, fmt, args);
    va_end(args);
    enum reason reason = err->reason;
    error_set(err, err->code, "%s: %s", prefix, err->text);
    err->reason = reason;
}

void error_append(struct error *err, const char *fmt, ...)
{
    size_t used = strlen(err->text);
    va_list args;
    va_start(args, fmt);
    vsnprintf(err->text + used, sizeof err->text - used, fmt, args);
    va_end(args);
}

const char *error_kind(const struct error *err)
{
    switch (err->code) {
    case EINVAL:
    case EISDIR:
    case ENOTDIR:
    case ENOTEMPTY:
    case ELOOP:
    case EILSEQ:
    case ENAMETOOLONG:
        return "invalid_argument";
    case ENOENT:
    case EIDRM:
    case EKEYEXPIRED:
        return "not_found";
    case EEXIST:
        return "already_exists";
    case EPERM:
    case EACCES:
    case EROFS:
    case EXDEV:
        return "denied";
    case E2BIG:
    case EFBIG:
    case EDQUOT:
    case ENOSPC:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case EAGAIN:
        return "limit_exceeded";
    case ENOTSUP:
    case EBUSY:
    case ECONNRESET:
    case ETIMEDOUT:
    case ECANCELED:
        return "unavailable";
    default:
        return "internal";
    }
}
