#include "backend/fly/api.h"

#include "backend/backend.h"
#include "backend/fly/pace.h"
#include "backend/fly/token.h"
#include "base/clock.h"
#include "base/random.h"

#define ATTEMPT_MAX_MS (75 * SECOND_MS)
#define HELPER_GRACE_MS (5 * SECOND_MS)
#define FIRST_PAUSE_MS 250
#define PAUSE_MAX_MS (8 * SECOND_MS)
#define ATTEMPTS_MAX 10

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
