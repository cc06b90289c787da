#include "backend/fly/api.h"

#include <sys/file.h>

#include "backend/backend.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/file.h"
#include "base/random.h"
#include "store/json.h"
#include "store/text_file.h"

#define BOX_VERSION 1
#define TOKEN_MAX (64 * KIB)
#define SLOTS 4096
#define BACKLOG_MAX_MS (10 * MINUTE_MS) /* Past it, the clock has been set back. */
#define ATTEMPT_MAX_MS (75 * SECOND_MS)
#define HELPER_GRACE_MS (5 * SECOND_MS)
#define FIRST_PAUSE_MS 250
#define PAUSE_MAX_MS (8 * SECOND_MS)
#define ATTEMPTS_MAX 10

/* Fly's rate limits are shared by every process that uses one state directory. */
struct fly_rate {
    uint64_t interval_ms, burst;
};

json_t *fly_site_describe(const struct settings *settings, struct error *err)
{
    const struct fly_settings *fly = &settings->fly;
    if (!fly->app) {
        error_set(err, ENOTSUP,
                  "the fly backend needs an app for its Machines; make one with `fly apps create "
                  "NAME --network NAME`, and give --fly-app");
        return NULL;
    }
    scoped_free char *pace_file = xformat("%s/fly-pace", settings->state_dir);
    json_t *box =
        json_pack("{si ss ss ss* ss ss ss* sI sb}", "version", BOX_VERSION, "api", fly->api, "app",
                  fly->app, "token_file", fly->token_file, "program", fly->program, "pace_file",
                  pace_file, "region", fly->region, "root_disk_gb",
                  (json_int_t)(fly->rootfs_bytes / GIB), "send_guest", fly->send_guest);
    if (box && (!fly->token_file || json_member_text(box, "token_file")))
        return box;
    json_decref(box);
    error_set(err, EINVAL, "the paths in --state-dir and the --fly settings must be UTF-8");
    return NULL;
}

int fly_site_open(struct fly_site *site, const json_t *box, uint64_t patience_ms, struct error *err)
{
    if (document_check(box, BOX_VERSION, "the Machine", err) < 0 && err->reason != REASON_DAMAGED)
        return error_result(err);
    *site = (struct fly_site){ .api = json_member_text(box, "api"),
                               .app = json_member_text(box, "app"),
                               .token_file = json_member_text(box, "token_file"),
                               .program = json_member_text(box, "program"),
                               .pace_file = json_member_text(box, "pace_file"),
                               .deadline_ms = clock_now_ms() + patience_ms };
    if (!site->api || !site->app || !site->program || !site->pace_file)
        return fail(err, EBADMSG, "the sandbox's record is damaged at 'box'");
    return 0;
}

uint64_t fly_site_time_left_ms(const struct fly_site *site)
{
    return site->deadline_ms - MIN(site->deadline_ms, clock_now_ms());
}

#define SPACES " \t\r\n"
#define TELLING_LENGTH 8 /* So much of a token in a row is masked. */

static bool is_macaroon(const char *piece)
{
    return text_starts(piece, "fm1r_") || text_starts(piece, "fm1a_") || text_starts(piece, "fm2_");
}

char *fly_token_parse(const char *text)
{
    scoped_strings words = { 0 }, pieces = { 0 }, macaroons = { 0 };
    strings_split(&words, text, SPACES);
    bool has_scheme = words.count == 2 && (strcasecmp(words.items[0], "FlyV1") == 0 ||
                                           strcasecmp(words.items[0], "Bearer") == 0);
    if (words.count != 1U + has_scheme || strlen(text) > TOKEN_MAX)
        return NULL;
    const char *token = words.items[has_scheme];
    for (const char *at = token; *at; at++)
        if (*at <= ' ' || *at > '~')
            return NULL;
    strings_split(&pieces, token, ",");
    for (size_t i = 0; i < pieces.count; i++)
        if (is_macaroon(pieces.items[i]))
            strings_add(&macaroons, pieces.items[i]);
    if (!macaroons.count)
        return xformat("Bearer %s", token);
    scoped_free char *joined = strings_join(&macaroons, ",");
    return xformat("FlyV1 %s", joined);
}

char *fly_token_load(const char *file, struct error *err)
{
    scoped_buffer stored = { 0 };
    if (file && text_file_read(file, TOKEN_MAX, &stored, err) < 0) {
        error_set(err, ENOTSUP, "Fly's token: %s", err->text);
        return NULL;
    }
    const char *text = file ? buffer_text(&stored) : getenv(FLY_TOKEN_VARIABLE);
    char *authorization = text ? fly_token_parse(text) : NULL;
    if (!authorization)
        error_set(err, ENOTSUP,
                  "%.400s does not hold a Fly token; put what `fly tokens create deploy` prints "
                  "in " FLY_TOKEN_VARIABLE " or in a --fly-token-file",
                  file ? file : FLY_TOKEN_VARIABLE);
    return authorization;
}

void fly_token_quote(const char *authorization, struct bytes said, struct error *err)
{
    const char *token = strchr(authorization, ' ') + 1;
    size_t token_length = strlen(token), run = MIN(token_length, TELLING_LENGTH);
    char masked[2 * KIB]; /* More than is quoted. */
    size_t size = MIN(said.size, sizeof masked);
    if (!size)
        return;
    const char *end = said.data + said.size - size;
    memcpy(masked, end, size);
    for (size_t i = 0; i + run <= size; i++)
        if (memmem(token, token_length, end + i, run))
            memset(masked + i, '*', run);
    program_quote((struct bytes){ masked, size }, err);
}

/* The file is a table of times, each saying when an action's bucket will be full again. Keys that
 * share a slot only wait longer, and any content is valid, so it needs no version. */

static off_t slot_of(const char *key)
{
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (; *key; key++)
        hash = (hash ^ (unsigned char)*key) * 16777619U;
    return (off_t)(hash % SLOTS * sizeof(uint64_t));
}

/* Books a turn for the action that `key` names, and returns how long it is until then. A turn more
 * than `patience_ms` away is not booked. If the file cannot be used, it is always now. */
static uint64_t fly_pace_book(const char *file, const char *key, struct fly_rate rate,
                              uint64_t patience_ms)
{
    uint64_t full_ms = 0;
    scoped_fd fd = open(file, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || flock(fd, LOCK_EX) < 0)
        return 0;
    uint64_t now_ms = clock_wall_ms();
    if (pread(fd, &full_ms, sizeof full_ms, slot_of(key)) != sizeof full_ms || full_ms < now_ms ||
        full_ms > now_ms + BACKLOG_MAX_MS)
        full_ms = now_ms;
    full_ms += rate.interval_ms;
    uint64_t wait_ms = full_ms - MIN(full_ms, now_ms + rate.burst * rate.interval_ms);
    if (wait_ms <= patience_ms && pwrite(fd, &full_ms, sizeof full_ms, slot_of(key)) < 0)
        wait_ms = 0;
    flock(fd, LOCK_UN); /* Another thread's child may have a copy of the descriptor. */
    return wait_ms;
}

/* A little slower than Fly allows, since requests do not all take as long to arrive. */
static const struct fly_rate rate_usual = { 1100, 3 }, rate_get_machine = { 220, 10 };

struct exchange {
    const struct fly_site *site;
    const struct fly_request *request;
    char *helper, *authorization, *path, *input;
    uint64_t retry_after_ms;
};

static void exchange_fini(struct exchange *self)
{
    free(self->helper);
    free(self->authorization);
    free(self->path);
    free(self->input);
}

struct fly_answer fly_answer_parse(struct bytes output)
{
    const char *end = output.size ? memchr(output.data, '\n', MIN(output.size, 64)) : NULL;
    if (!end)
        return (struct fly_answer){ .body = { "", 0 } };
    scoped_free char *line = xstrndup(output.data, (size_t)(end - output.data));
    char *rest;
    struct fly_answer answer = {
        .status = (unsigned)strtoul(line, &rest, 10),
        .body = { end + 1, output.size - (size_t)(end + 1 - output.data) },
    };
    uint64_t seconds = strtoull(rest, NULL, 10);
    answer.retry_after_ms = MIN(seconds, 3600) * SECOND_MS;
    answer.json = json_loadb(answer.body.data, answer.body.size, 0, NULL);
    return answer;
}

/* By the status, then the code, then the start of the text. EAGAIN is worth another try. */
static int classify(const struct exchange *self, const struct fly_answer *answer, const char *text)
{
    const char *code = json_member_text(answer->json, "status"), *rest = self->request->rest;
    switch (answer->status) {
    case 404: /* Only the API's own word counts: a wrong --fly-api also gives 404. */
        return json_is_object(answer->json) ? ENOENT : ENOTSUP;
    case 408:
        return rest && text_starts(rest, "/wait") ? EBUSY : EAGAIN;
    case 409:
        return text_starts(text, "already_exists") ? EEXIST : EAGAIN;
    case 412:
        return EBUSY;
    case 422:
        return code && text_equal(code, "name_taken") ? EEXIST : ENOTSUP;
    default:
        return answer->status == 429 || answer->status >= 500 ? EAGAIN : ENOTSUP;
    }
}

static int describe_failure(const struct exchange *self, const struct fly_answer *answer,
                            struct error *err)
{
    const char *text = json_member_text(answer->json, "message");
    const char *code = json_member_text(answer->json, "status");
    text = text ? text : json_member_text(answer->json, "error");
    error_set(err, classify(self, answer, text ? text : ""), "Fly answered %u", answer->status);
    fly_token_quote(self->authorization, text ? (struct bytes){ text, strlen(text) } : answer->body,
                    err);
    if (answer->status == 401 || answer->status == 403)
        error_append(err, ". Make a token with `fly tokens create deploy --app %s`",
                     self->site->app);
    else if (answer->status == 404 && !self->request->machine)
        error_append(err, ". Check --fly-app and --fly-api");
    else if (code && text_equal(code, "insufficient_capacity"))
        error_append(err, ". Try another --fly-region");
    else if (answer->status == 413)
        error_append(err, ". Put the guest in the image, and turn --fly-send-guest off");
    return error_result(err);
}

static int await_turn(const struct exchange *self, struct error *err)
{
    const struct fly_request *request = self->request;
    bool gets_machine = request->machine && !request->rest && text_equal(request->method, "GET");
    scoped_free char *key =
        xformat("%s %.*s", request->method, (int)strcspn(self->path, "?"), self->path);
    uint64_t left_ms = fly_site_time_left_ms(self->site);
    uint64_t wait_ms = fly_pace_book(self->site->pace_file, key,
                                     gets_machine ? rate_get_machine : rate_usual, left_ms);
    if (wait_ms >= left_ms)
        return fail(err, ETIMEDOUT, "there is no time left for a request within Fly's rate limits");
    clock_sleep_ms((unsigned)wait_ms);
    return 0;
}

static int attempt(struct exchange *self, json_t **reply, struct error *err)
{
    scoped_strings argv = { 0 };
    scoped_program_result result = { 0 };
    uint64_t left_ms = fly_site_time_left_ms(self->site);
    uint64_t timeout_ms = MIN(MAX(left_ms, SECOND_MS), ATTEMPT_MAX_MS);
    strings_add(&argv, self->helper);
    strings_add(&argv, self->request->method);
    strings_add(&argv, self->site->api);
    strings_add(&argv, self->path);
    strings_adopt(&argv, xformat("%ju", (uintmax_t)timeout_ms));
    const struct program_call call = { .argv = &argv,
                                       .input = { self->input, strlen(self->input) },
                                       .timeout_ms = timeout_ms + HELPER_GRACE_MS };
    if (program_try(&call, &result, err) < 0)
        return error_result(err);
    if (result.status) {
        error_set(err, EAGAIN, "no answer came from %.200s", self->site->api);
        fly_token_quote(self->authorization,
                        (struct bytes){ result.errors.data, result.errors.length }, err);
        return error_result(err);
    }
    struct fly_answer answer =
        fly_answer_parse((struct bytes){ result.out.data, result.out.length });
    scoped_json *json = answer.json;
    self->retry_after_ms = answer.retry_after_ms;
    if (answer.status / 100 != 2)
        return describe_failure(self, &answer, err);
    if (reply && !json)
        return fail(err, EAGAIN, "Fly's answer is not JSON");
    if (reply)
        *reply = take(json);
    return 0;
}

static int persist(struct exchange *self, json_t **reply, struct error *err)
{
    if (await_turn(self, err) < 0)
        return error_result(err);
    uint64_t pause_ms = FIRST_PAUSE_MS;
    for (int attempts = 1;; attempts++, pause_ms = MIN(2 * pause_ms, PAUSE_MAX_MS)) {
        uint16_t jitter;
        int result = attempt(self, reply, err);
        if (result != -EAGAIN)
            return result;
        random_bytes(&jitter, sizeof jitter);
        uint64_t wait_ms = MAX(pause_ms + jitter % (pause_ms / 2), self->retry_after_ms);
        err->code = ETIMEDOUT;
        if (attempts == ATTEMPTS_MAX || wait_ms >= fly_site_time_left_ms(self->site))
            return error_result(err);
        clock_sleep_ms((unsigned)wait_ms);
        if (await_turn(self, &(struct error){ 0 }) < 0)
            return error_result(err);
    }
}

int fly_api_call(const struct fly_site *site, const struct fly_request *request, json_t **reply,
                 struct error *err)
{
    scoped(exchange_fini) struct exchange self = { site, request };
    if (!(self.helper = program_path("cubby-fly", err)) ||
        !(self.authorization = fly_token_load(site->token_file, err))) {
        err->code = ENOTSUP;
        return error_result(err);
    }
    scoped_free char *body = request->body ? json_dumps(request->body, JSON_COMPACT) : NULL;
    self.input = xformat("%s\n%s", self.authorization, body ? body : "");
    self.path =
        xformat("/v1/apps/%s/machines%s%s%s", site->app, request->machine ? "/" : "",
                request->machine ? request->machine : "", request->rest ? request->rest : "");
    return persist(&self, reply, err);
}
