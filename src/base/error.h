/* Failures: a sentence for the user, an errno that gives its kind, and a reason for code to test.
 */
#pragma once

#include <errno.h>

/* What a caller can act on. An errno may have come from any layer, so it decides nothing. */
enum reason {
    REASON_NONE,
    REASON_NO_PROGRAM, /* A program that cubby runs is not installed. */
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

/* The stable word for a failure that tools and the audit log use, such as "not_found". */
const char *error_kind(const struct error *err);

/* -err->code, in a form that lets the compiler and the analyser see that it is negative. */
static inline int error_result(const struct error *err)
{
    int result = -err->code;
    return result < 0 ? result : -1;
}

#define fail(err, ...) (error_set(err, __VA_ARGS__), error_result(err))
#define fail_as(err, why, ...)                                                                     \
    (error_set(err, __VA_ARGS__), (err)->reason = (why), error_result(err))
#define fail_cancelled(err) fail(err, ECANCELED, "the call was cancelled")
#define fail_context(err, ...) (error_prefix(err, __VA_ARGS__), error_result(err))
