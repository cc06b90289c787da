#include "backend/fly/console.h"

#include <poll.h>

#include "backend/fly/token.h"
#include "base/clock.h"
#include "guest/boxes/fly.h"

#define ANSWER_PATIENCE_MS (30 * SECOND_MS) /* flyctl sometimes hangs. */
#define LAST_WORDS_MS 1000
#define PREAMBLE_MAX (16 * KIB)

static void set_environment(const char *authorization, struct strings *env)
{
    strings_add(env, "FLY_ACCESS_TOKEN"); /* flyctl would prefer it. */
    strings_add(env, "FLY_NO_UPDATE_CHECK=1");
    strings_adopt(env, xformat(FLY_TOKEN_VARIABLE "=%s", authorization));
}

/* Skips whatever flyctl prints first. It reads a byte at a time, since the link follows. */
static int await_answer(const struct fly_site *site, int fd, struct error *err)
{
    scoped_buffer line = { 0 };
    uint64_t end_ms = MIN(site->deadline_ms, clock_now_ms() + ANSWER_PATIENCE_MS);
    for (size_t count = 0; count < PREAMBLE_MAX; count++) {
        uint64_t now_ms = clock_now_ms();
        char byte;
        if (now_ms >= end_ms || fd_wait(fd, POLLIN, (int)(end_ms - now_ms)) <= 0)
            return fail(err, EAGAIN, "`flyctl ssh console` did not reach the guest in time");
        if (read(fd, &byte, 1) != 1)
            break;
        if (byte != '\n') {
            buffer_append(&line, &byte, 1);
            continue;
        }
        const char *text = buffer_text(&line);
        if (text_equal(text, FLY_ATTACHED))
            return 0;
        if (text_starts(text, FLY_REFUSED)) {
            text += strlen(FLY_REFUSED);
            error_set(err, ENOTSUP, "the guest cannot confine a sandbox in this Machine");
            program_quote((struct bytes){ text, strlen(text) }, err);
            return error_result(err);
        }
        buffer_consume(&line, line.length);
    }
    return fail(err, EAGAIN, "`flyctl ssh console` did not reach the guest");
}

static void quote_errors(const struct program *stream, const char *authorization, struct error *err)
{
    char said[2 * KIB];
    fd_wait(stream->pid_fd, POLLIN, LAST_WORDS_MS);
    off_t end = lseek(stream->errors_fd, 0, SEEK_CUR);
    size_t size = MIN((size_t)MAX(end, 0), sizeof said);
    if (pread(stream->errors_fd, said, size, end - (off_t)size) == (ssize_t)size)
        fly_token_quote(authorization, (struct bytes){ said, size }, err);
}

int fly_console_open(const struct fly_site *site, const char *machine_id, struct program *stream,
                     struct error *err)
{
    static const char command[] = FLY_GUEST " fly attach";
    const char *const words[] = { site->program, "ssh",      "console", "--app",     site->app,
                                  "--machine",   machine_id, "--quiet", "--command", command };
    scoped_strings argv = { 0 }, env = { 0 };
    scoped_free char *authorization = fly_token_load(site->token_file, err);
    if (!authorization)
        return error_result(err);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        strings_add(&argv, words[i]);
    set_environment(authorization, &env);
    scoped_fd fd = program_stream(&(struct program_call){ &argv, &env }, stream, err);
    if (fd < 0)
        return error_result(err);
    if (await_answer(site, fd, err) == 0)
        return fd_move(&fd);
    if (err->code == EAGAIN)
        quote_errors(stream, authorization, err);
    program_close(stream);
    return error_result(err);
}

int fly_console_probe(const struct fly_site *site, struct strings *notes, struct error *err)
{
    scoped_strings argv = { 0 }, env = { 0 };
    scoped_buffer out = { 0 };
    strings_add(&argv, site->program);
    strings_add(&argv, "version");
    strings_add(&env, FLY_TOKEN_VARIABLE);
    strings_add(&env, "FLY_NO_UPDATE_CHECK=1");
    if (program_run(&(struct program_call){ &argv, &env, .timeout_ms = ANSWER_PATIENCE_MS }, &out,
                    err) < 0)
        return fail_context(err, "the fly backend needs flyctl");
    const char *text = buffer_text(&out);
    strings_adopt(notes, xstrndup(text, MIN(strcspn(text, "\n"), 200)));
    return 0;
}
