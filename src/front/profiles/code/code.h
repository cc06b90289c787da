/* The code-sandbox profile: offline JavaScript in a small workspace, behind a secret session id. */
#pragma once

#include "front/profiles/state.h"
#include "front/tools/tool.h"
#include "sandbox/files.h"

#define WORKSPACE_ENTRIES_MAX 100
#define WORKSPACE_DEPTH_MAX 20
#define WORKSPACE_BYTES_MAX (64 * MIB)
#define WORKSPACE_FILE_MAX (2 * MIB)

/* The errno that stands for each of the error codes. profile.c has their names. */
enum {
    CODE_INVALID_SESSION = EIDRM,
    CODE_SESSION_EXPIRED = EKEYEXPIRED,
    CODE_INVALID_REQUEST = EINVAL,
    CODE_INVALID_PATH = ENOTDIR,
    CODE_PATH_TRAVERSAL = EXDEV,
    CODE_FILE_NOT_FOUND = ENOENT,
    CODE_FILE_TOO_LARGE = EFBIG,
    CODE_BINARY_FILE = EILSEQ,
    CODE_UNSAFE_FILE_TYPE = ELOOP,
    CODE_WORKSPACE_LIMIT_EXCEEDED = EDQUOT,
    CODE_CONTAINER_UNAVAILABLE = ENOTSUP,
    CODE_CONTAINER_START_FAILED = ENOEXEC,
    CODE_CONTAINER_REMOVAL_FAILED = EBUSY,
    CODE_PROCESS_CLEANUP_FAILED = ECHILD,
    CODE_TIMEOUT = ETIMEDOUT,
};

/* profile.c */

struct code_settings {
    uint64_t max_sessions;
    char *audit_log; /* NULL when off. */
    struct error bad;
};

extern struct code_settings code_settings;

/* profile.c */
extern const struct dialect code_dialect;

/* paths.c: the path within the workspace, for the caller to free. NULL on failure. */
char *code_path_parse(struct bytes given, struct error *err);

/* sessions.c */

/* One call's hold on a session, which no other call has meanwhile. */
struct visit {
    struct call *call;
    struct caller caller; /* The call's, with a deadline. */
    struct sandbox sandbox;
    int lock, timer_fd;
};

#define VISIT_CLOSED                                                                               \
    ((struct visit){                                                                               \
        .caller.cancel_fd = -1, .sandbox = SANDBOX_CLOSED, .lock = -1, .timer_fd = -1 })
void visit_fini(struct visit *visit);
#define scoped_visit scoped(visit_fini) struct visit

int visit_begin(struct call *call, struct visit *visit, struct error *err);
/* From now on, gives up unless `bytes` of files have been moved in good time. */
void visit_expect_transfer(struct visit *visit, uint64_t bytes);

/* The first 16 digits of the id's SHA-256. The caller frees it. */
char *code_session_hash(struct bytes id);
int code_create(struct call *call, struct error *err);
int code_destroy(struct call *call, struct error *err);

/* files.c */

#define scoped_listing scoped(file_listing_fini) struct file_listing

/* Lists all of the workspace. */
int workspace_survey(struct visit *visit, struct file_listing *listing, struct error *err);
/* Fails if what is there breaks a rule. */
int workspace_check(const struct file_listing *listing, struct error *err);
/* Fails unless `path` is a regular file, reached through folders alone. */
int workspace_find_file(struct visit *visit, const char *path, struct error *err);

int code_write_files(struct call *call, struct error *err);
int code_list_files(struct call *call, struct error *err);
int code_read_file(struct call *call, struct error *err);
int code_delete_files(struct call *call, struct error *err);

/* run.c */
int code_run_javascript(struct call *call, struct error *err);
