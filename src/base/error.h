/* Failures: a sentence for the user, an errno that gives its kind, and a reason for code to test.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>

/* What a caller can act on. An errno may have come from any layer, so it decides nothing. */
enum reason {
    REASON_NONE,
    REASON_NO_PROGRAM,  /* A program that cubby runs is not installed. */
    REASON_NO_DOCUMENT, /* A file that cubby stores is missing, */
    REASON_DAMAGED,     /* or makes no sense. */
    REASON_NO_SANDBOX,  /* For this caller it does not exist. */
    REASON_ID_TAKEN,
    REASON_TOO_MANY_SANDBOXES,
    REASON_START_FAILED,
    REASON_NOT_REVIEWED, /* The changes to apply are not those that a person was shown. */
    REASON_NO_ROOM,      /* For a copy of a running sandbox's files. */
    REASON_DISCONNECTED, /* No keeper took the request, or the connection ended during it. */
    REASON_BOX_GONE,     /* The engine says that the box no longer exists. */
    REASON_EXEC_FAILED,  /* The engine's way into a box failed. The text has its words. */

    /* The step at which a native box could not be made. */
    REASON_USER_NAMESPACE,
    REASON_NETWORK_NAMESPACE,
    REASON_HOST_NAME,
    REASON_MOUNT_PROC,
    REASON_FILE_ACCESS,
    REASON_GRANT,
};

/* No heap, so that a child can send one up a pipe whole. */
struct error {
    int code;
    char text[1016];
    enum reason reason;
};

/* Sets the code and the text, and no reason. "%m" describes `code`. */
void error_set(struct error *err, int code, const char *fmt, ...)
    __attribute__((format(printf, 3, 4)));

/* Puts "<fmt>: " in front of the text. */
void error_prefix(struct error *err, const char *fmt, ...) __attribute__((format(printf, 2, 3)));

/* Adds to the end of the text, usually the fix. */
void error_append(struct error *err, const char *fmt, ...) __attribute__((format(printf, 2, 3)));

/* From now on this process appends each error that it sets to `fd`, even one that is then dropped.
 * Its children do not, since they may have given the number to something else. */
void error_log_to(int fd);
/* The same for a process whose stderr is the debug log, or else /dev/null. */
void error_log_to_stderr(void);
/* That descriptor, or -1. */
int error_log_fd(void);

/* The stable word for a failure that tools and the audit log use, such as "not_found". */
const char *error_kind(const struct error *err);

/* -err->code, in a form that lets the compiler and the analyser see that it is negative. */
static inline int error_result(const struct error *err)
{
    int result = -err->code;
    return result < 0 ? result : -1;
}

static inline bool failed_as(int result, const struct error *err, enum reason reason)
{
    return result < 0 && err->reason == reason;
}

#define fail(err, ...) (error_set(err, __VA_ARGS__), error_result(err))
#define fail_as(err, why, ...)                                                                     \
    (error_set(err, __VA_ARGS__), (err)->reason = (why), error_result(err))
#define fail_cancelled(err) fail(err, ECANCELED, "the call was cancelled")
#define fail_context(err, ...) (error_prefix(err, __VA_ARGS__), error_result(err))
