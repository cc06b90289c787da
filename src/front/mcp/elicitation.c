#include "front/mcp/elicitation.h"

#include <pthread.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"

#define QUESTIONS_MAX 100
#define ANSWER_MS (10 * MINUTE_MS)
#define POLL_MS 50
#define KEY "allow"

struct questions {
    void (*send)(void *user, const json_t *message);
    void *user;
    pthread_mutex_t lock;
    json_t *open;     /* By an unguessable id: its text, when it expires, and perhaps the answer. */
    json_t *declined; /* Their texts are the keys. */
};

struct questions *questions_new(void (*send)(void *user, const json_t *message), void *user)
{
    struct questions *questions = xalloc(sizeof *questions);
    *questions =
        (struct questions){ send, user, PTHREAD_MUTEX_INITIALIZER, json_object(), json_object() };
    return questions;
}

void questions_free(struct questions *questions)
{
    json_decref(questions->open);
    json_decref(questions->declined);
    free(questions);
}

bool elicitation_is_offered(const json_t *capabilities)
{
    const json_t *modes = json_object_get(capabilities, "elicitation");
    return json_is_object(modes) && (!json_object_size(modes) || json_object_get(modes, "form"));
}

static json_t *describe(enum revision revision, const char *text)
{
    json_t *params = json_pack("{s:s, s:{s:s, s:{s:{s:s, s:s, s:b}}}}", "message", text,
                               "requestedSchema", "type", "object", "properties", KEY, "type",
                               "boolean", "title", "Allow", "default", true);
    if (revision >= REVISION_2025_11_25)
        json_put(params, "mode", json_string("form"));
    return json_pack("{s:s, s:o}", "method", "elicitation/create", "params", params);
}

static bool is_expired(const json_t *question)
{
    return (uint64_t)json_integer_value(json_object_get(question, "until")) < clock_now_ms();
}

/* Its id, or NULL if it may not be put. */
static char *open_question(struct questions *questions, const char *text)
{
    const char *key;
    json_t *question;
    void *next;
    char *id = NULL;
    pthread_mutex_lock(&questions->lock);
    json_object_foreach_safe(questions->open, next, key, question) if (is_expired(question))
        json_object_del(questions->open, key);
    if (!json_object_get(questions->declined, text) &&
        json_object_size(questions->open) + json_object_size(questions->declined) < QUESTIONS_MAX) {
        id = random_name("ask-", 32);
        json_put(questions->open, id,
                 json_pack("{s:s, s:I}", "text", text, "until",
                           (json_int_t)(clock_now_ms() + ANSWER_MS)));
    }
    pthread_mutex_unlock(&questions->lock);
    return id;
}

static void record_answer(struct questions *questions, const char *id, const json_t *answer)
{
    const char *action = json_member_text(answer, "action");
    const json_t *ticked = json_object_get(json_object_get(answer, "content"), KEY);
    bool yes = action && text_equal(action, "accept") && (!ticked || json_is_true(ticked));
    pthread_mutex_lock(&questions->lock);
    json_t *question = id ? json_object_get(questions->open, id) : NULL;
    json_put(question, "yes", json_boolean(yes));
    if (question && !yes && action && !text_equal(action, "cancel"))
        json_put(questions->declined, json_member_text(question, "text"), json_true());
    pthread_mutex_unlock(&questions->lock);
}

/* An answer serves once, and only the question that it is to. -1 while there is none. */
static int take_answer(struct questions *questions, const char *id, const char *text)
{
    pthread_mutex_lock(&questions->lock);
    const json_t *question = json_object_get(questions->open, id),
                 *yes = json_object_get(question, "yes");
    int answer =
        !question || is_expired(question) || !text_equal(json_member_text(question, "text"), text)
            ? 0
        : yes ? json_is_true(yes)
              : -1;
    if (answer >= 0)
        json_object_del(questions->open, id);
    pthread_mutex_unlock(&questions->lock);
    return answer;
}

void questions_hear(struct questions *questions, const json_t *response)
{
    record_answer(questions, json_member_text(response, "id"), json_object_get(response, "result"));
}

static bool ask_and_wait(struct questions *questions, const struct elicitation *call,
                         const char *id, const char *text)
{
    scoped_json *request = describe(call->revision, text);
    json_put(request, "jsonrpc", json_string("2.0"));
    json_put(request, "id", json_string(id));
    questions->send(questions->user, request);
    int answer;
    while ((answer = take_answer(questions, id, text)) < 0 &&
           fd_pause(POLL_MS, call->cancel_fd, &(struct error){ 0 }) >= 0)
        continue;
    if (answer >= 0)
        return answer;
    scoped_json *withdrawal = json_pack("{s:s, s:s, s:{s:s}}", "jsonrpc", "2.0", "method",
                                        "notifications/cancelled", "params", "requestId", id);
    questions->send(questions->user, withdrawal);
    return false;
}

bool questions_ask(struct questions *questions, struct elicitation *call, const char *text)
{
    const char *state =
        call->revision >= REVISION_MODERN ? json_member_text(call->params, "requestState") : NULL;
    if (state) {
        record_answer(questions, state,
                      json_object_get(json_object_get(call->params, "inputResponses"), KEY));
        return take_answer(questions, state, text) > 0;
    }
    scoped_free char *id = open_question(questions, text);
    if (id && call->revision < REVISION_MODERN)
        return ask_and_wait(questions, call, id, text);
    if (id)
        call->instead =
            json_pack("{s:s, s:{s:o}, s:s}", "resultType", "input_required", "inputRequests", KEY,
                      describe(call->revision, text), "requestState", id);
    return false;
}
