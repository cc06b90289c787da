/* Commits come home as they would from any remote that nobody trusts. The sandbox runs
 * `git upload-pack`, and the host's own git fetches from it, checking every object. */
#include <poll.h>
#include <sys/socket.h>

#include "base/units.h"
#include "sandbox/jobs.h"
#include "sandbox/project/review.h"
#include "storage/project/base.h"
#include "storage/project/host.h"
#include "storage/project/refs.h"

#define FETCH_MS (30 * MINUTE_MS)
#define COMPLAINT_MAX (16 * KIB)

/* Where on the host a ref of the sandbox's goes. The caller frees it. */
static char *destination_of(const char *id, const char *ref)
{
    const char *rest;
    if (text_equal(ref, "HEAD"))
        return xformat("refs/heads/cubby/%s", id);
    if ((rest = path_beneath(ref, "refs/heads")))
        return xformat("refs/heads/cubby/%s.%s", id, rest);
    if ((rest = path_beneath(ref, "stash")))
        return xformat("refs/heads/cubby/%s.stash-%s", id, rest);
    if ((rest = path_beneath(ref, "refs/tags")))
        return xformat("refs/tags/cubby/%s/%s", id, rest);
    return xformat("refs/cubby/%s/%s", id, text_starts(ref, "refs/") ? ref + strlen("refs/") : ref);
}

struct relay {
    struct attached job;
    struct outcome outcome;
    struct program git;
    int fd, errors_fd;
    struct buffer pending, complaint; /* From the job: for git, and for the user. */
    uint64_t bytes, max_bytes;
    bool job_ended;
};

static void relay_fini(struct relay *relay)
{
    program_close(&relay->git);
    attached_fini(&relay->job);
    outcome_fini(&relay->outcome);
    fd_drop(&relay->fd);
    fd_drop(&relay->errors_fd);
    buffer_fini(&relay->pending);
    buffer_fini(&relay->complaint);
}

static int take_news(struct relay *relay, struct error *err)
{
    struct attached_news news;
    if (attached_next(&relay->job, &news, &relay->outcome, err) < 0)
        return error_result(err);
    relay->job_ended = news.kind == ATTACHED_ENDED || news.kind == ATTACHED_LOST;
    if (relay->job_ended)
        shutdown(relay->fd, SHUT_WR);
    if (news.kind != ATTACHED_OUTPUT ||
        (news.stream == STREAM_ERR && relay->complaint.length > COMPLAINT_MAX))
        return 0;
    buffer_append(news.stream == STREAM_ERR ? &relay->complaint : &relay->pending, news.output.data,
                  news.output.size);
    if ((relay->bytes += news.output.size) > relay->max_bytes)
        return fail(
            err, EFBIG,
            "they come to more than %s, which is the sandbox's --disk or the room on the host's",
            units_size(relay->max_bytes).text);
    return 0;
}

/* Until the host's git ends. */
static int run_relay(struct relay *relay, int cancel_fd, struct error *err)
{
    bool reading = true;
    for (uint64_t deadline_ms = clock_now_ms() + FETCH_MS; clock_now_ms() < deadline_ms;) {
        bool listening = !relay->pending.length && !relay->job_ended,
             buffered = listening && attached_has_news(&relay->job);
        short events = (short)((reading && !relay->job.input.length ? POLLIN : 0) |
                               (relay->pending.length ? POLLOUT : 0));
        struct pollfd fds[] = { { relay->git.pid_fd, POLLIN },
                                { cancel_fd, POLLIN },
                                { events ? relay->fd : -1, events },
                                { listening ? attached_fd(&relay->job) : -1, POLLIN } };
        poll(fds, COUNT_OF(fds), buffered ? 0 : ATTACHED_CHECK_MS);
        if (fds[0].revents || fds[1].revents)
            return fds[0].revents ? 0 : fail_cancelled(err);
        char block[32 * KIB];
        ssize_t got = fds[2].revents && events & POLLIN ? read(relay->fd, block, sizeof block) : -1;
        if (got > 0 && !relay->job_ended)
            attached_write(&relay->job, (struct bytes){ block, (size_t)got });
        if (!got && !relay->job_ended)
            attached_end_input(&relay->job);
        reading &= got != 0;
        ssize_t sent = relay->pending.length ? send(relay->fd, relay->pending.data,
                                                    relay->pending.length, MSG_NOSIGNAL)
                                             : 0;
        buffer_consume(&relay->pending, sent >= 0         ? (size_t)sent
                                        : errno == EAGAIN ? 0
                                                          : relay->pending.length);
        if ((buffered || fds[3].revents) && take_news(relay, err) < 0)
            return error_result(err);
    }
    return fail(err, ETIMEDOUT, "it took more than %s", units_duration(FETCH_MS).text);
}

/* The host's git, as the repository's owner, with nothing that would run another program. */
static int prepare_git(const char *folder, const char *const *words, struct strings *argv,
                       struct strings *env, struct error *err)
{
    scoped_free char *program = program_path("cubby-git", err);
    if (!program)
        return error_result(err);
    words_add(argv, WORDS(program, "git", folder, "--git-dir", folder, "-c",
                          "core.hooksPath=/dev/null", "-c", "core.fsmonitor="));
    words_add(argv, words);
    /* A hook or an alias of the user's may have started cubby, for some other repository. */
    words_add(env, WORDS("GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE",
                         "GIT_OBJECT_DIRECTORY", "GIT_NAMESPACE", "GIT_ALLOW_PROTOCOL"));
    return 0;
}

static int run_git(const char *folder, const char *const *words, struct buffer *out,
                   struct error *err)
{
    scoped_strings argv = { 0 }, env = { 0 };
    if (prepare_git(folder, words, &argv, &env, err) < 0)
        return error_result(err);
    return program_run(&(struct program_call){ &argv, &env, .timeout_ms = MINUTE_MS }, out, err);
}

static int start_git(struct relay *relay, const char *folder, const struct strings *refspecs,
                     struct error *err)
{
    scoped_strings argv = { 0 }, env = { 0 };
    scoped_fd theirs = -1;
    if (prepare_git(folder,
                    WORDS("-c", "protocol.fd.allow=always", "-c", "protocol.version=0", "-c",
                          "fetch.fsckObjects=true", "-c", "fetch.unpackLimit=1", "-c", "gc.auto=0",
                          "-c", "maintenance.auto=false", "fetch", "--no-progress", "--no-tags",
                          "--no-prune", "--no-recurse-submodules", "fd::3"),
                    &argv, &env, err) < 0)
        return error_result(err);
    strings_extend(&argv, refspecs);
    if (fd_socket_pair(SOCK_STREAM, &relay->fd, &theirs) < 0 || fd_set_nonblocking(relay->fd) < 0 ||
        (relay->errors_fd = capture_open(COMPLAINT_MAX)) < 0)
        return fail(err, errno, "cannot make a socket pair: %m");
    return program_start(&(struct program_call){ &argv, &env },
                         (const int[]){ -1, -1, relay->errors_fd, theirs }, 4, &relay->git, err);
}

static int transfer(struct sandbox *sandbox, const char *repository, const struct strings *refspecs,
                    struct error *err)
{
    scoped_free char *folder = path_join(sandbox->record.project, repository);
    const struct disk_space space = disk_space_at(folder);
    uint64_t room =
        space.total_bytes ? (uint64_t)MAX(disk_room(&space, 0), (int64_t)MIB) : UINT64_MAX;
    scoped(relay_fini) struct relay relay = { ATTACHED_NONE, .git = PROGRAM_NONE, .fd = -1,
                                              .errors_fd = -1,
                                              .max_bytes =
                                                  MIN(room, sandbox->record.limits.disk_bytes) };
    scoped_strings args = { 0 };
    scoped_buffer said = { 0 };
    scoped_free char *inside = path_join(WORKSPACE, repository);
    words_add(&args,
              WORDS("git", "-c", "uploadpack.allowAnySHA1InWant=true", "upload-pack", inside));
    if (attached_start(&relay.job, sandbox,
                       &(struct job_request){ .args = &args, .requires = "git" }, NULL, err) < 0 ||
        start_git(&relay, folder, refspecs, err) < 0 ||
        run_relay(&relay, sandbox->caller->cancel_fd, err) < 0)
        return error_result(err);
    if (program_wait(&relay.git) == 0)
        return 0;
    capture_read(relay.errors_fd, &said);
    error_set(err, EIO, "git said");
    program_quote(buffer_bytes(relay.complaint.length ? &relay.complaint : &said), err);
    return error_result(err);
}

/* Only a repository that the project had can take commits, and only where it still is. */
static int is_on_host(const struct sandbox *sandbox, const struct changes *changes,
                      const char *repository, struct error *err)
{
    scoped_view ancestor = { 0 };
    scoped_free char *head = path_join(repository, "HEAD");
    struct view_entry known;
    struct host_entry found;
    if (base_open_view(sandbox->store, sandbox->record.ancestor, &ancestor, err) < 0 ||
        view_look(&ancestor, head, &known, err) < 0 ||
        host_look(changes->project_fd, repository, &found, err) < 0)
        return error_result(err);
    return known.is.mode && (S_ISDIR(found.mode) || S_ISREG(found.mode));
}

/* A ref that is about to move first gets a second name, which goes again if nothing needs it. */
static int keep_old_tips(const char *folder, const struct commit *commits,
                         const struct strings *refs, struct strings *kept, struct error *err)
{
    scoped_buffer listing = { 0 };
    if (run_git(folder,
                WORDS("for-each-ref", "--format=%0a%(refname) %(objectname)", "refs/heads/cubby",
                      "refs/tags/cubby", "refs/cubby"),
                &listing, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < refs->count; i++) {
        scoped_free char *start = xformat("\n%s ", refs->items[i]);
        const char *line = strstr(buffer_text(&listing), start);
        scoped_free char *old =
            line ? xstrndup(line + strlen(start), strcspn(line + strlen(start), "\n")) : NULL;
        bool moves = old && !text_equal(old, commits[i].object);
        strings_adopt(kept, moves ? xformat("%s.was-%.10s", refs->items[i], old) : xstrdup(""));
        if (moves && run_git(folder, WORDS("update-ref", kept->items[i], old), NULL, err) < 0)
            return error_result(err);
    }
    return 0;
}

static int fetch_repository(struct sandbox *sandbox, const struct commit *commits, size_t count,
                            struct strings *fetched, struct error *err)
{
    scoped_free char *folder = path_join(sandbox->record.project, commits->repository);
    scoped_strings refs = { 0 }, refspecs = { 0 }, kept = { 0 };
    struct error ignored;
    for (size_t i = 0; i < count; i++) {
        strings_adopt(&refs, destination_of(sandbox->record.id, commits[i].ref));
        if (!refs_name_is_valid(refs.items[i]) ||
            !(refs_object_is_valid(commits[i].object) || text_equal(commits[i].object, "HEAD")))
            return fail(err, EINVAL, "the host cannot have a ref named after '%.200s'; rename it",
                        commits[i].ref);
        strings_adopt(&refspecs, xformat("+%s:%s", commits[i].object, refs.items[i]));
    }
    int result = keep_old_tips(folder, commits, &refs, &kept, err) < 0
                     ? error_result(err)
                     : transfer(sandbox, commits->repository, &refspecs, err);
    for (size_t i = 0; i < kept.count; i++) {
        if (result == 0)
            strings_adopt(fetched,
                          commit_name(&(struct commit){ commits->repository, refs.items[i] }));
        if (!*kept.items[i])
            continue;
        if (run_git(folder, WORDS("merge-base", "--is-ancestor", kept.items[i], refs.items[i]),
                    NULL, &ignored) == 0)
            run_git(folder, WORDS("update-ref", "-d", kept.items[i]), NULL, &ignored);
        else
            caller_notice(sandbox->caller, "What %s had before is kept as %s.", refs.items[i],
                          kept.items[i]);
    }
    return result;
}

int project_fetch(struct sandbox *sandbox, struct strings *fetched, struct error *err)
{
    scoped_changes changes = CHANGES_EMPTY;
    if (project_review(sandbox, (struct scan_options){ 0 }, &changes, err) < 0 ||
        (changes.project_fd < 0 &&
         (changes.project_fd = host_open_project(sandbox->record.project, err)) < 0))
        return error_result(err);
    for (size_t first = 0, end = 0; first < changes.commit_count; first = end) {
        const char *repository = changes.commits[first].repository;
        while (end < changes.commit_count &&
               text_equal(changes.commits[end].repository, repository))
            end++;
        int known = is_on_host(sandbox, &changes, repository, err);
        if (known < 0 || (known && fetch_repository(sandbox, changes.commits + first, end - first,
                                                    fetched, err) < 0))
            return fail_context(err, "cannot fetch the commits in '%.300s'", repository);
        if (!known)
            caller_notice(sandbox->caller,
                          "The host has no repository '%.300s' to fetch into. Bring that one out "
                          "with `cubby cp`.",
                          repository);
    }
    if (!fetched->count)
        return 0;
    review_release_checkpoints(&sandbox->record);
    sandbox->record.project_fetched = true;
    return record_save(&sandbox->record, sandbox->dir_fd, err);
}
