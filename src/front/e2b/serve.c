#include "front/e2b/serve.h"

#include <signal.h>
#include <sys/eventfd.h>

#include "front/e2b/leases.h"
#include "front/e2b/ports.h"
#include "front/e2b/routes.h"
#include "front/thread.h"

#define END_PATIENCE_MS (5 * SECOND_MS)

struct errand {
    struct api *api;
    void (*run)(void *user);
    void *user;
};

void condition_wait(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t at_most_ms)
{
    uint64_t until_ms = clock_wall_ms() + at_most_ms;
    pthread_cond_timedwait(condition, lock,
                           &(struct timespec){ (time_t)(until_ms / SECOND_MS),
                                               (long)(until_ms % SECOND_MS * 1000000) });
}

struct turn api_take_turn(struct api *api, const char *id)
{
    LOCKED(&api->lock);
    while (id && strings_contain(&api->turns, id))
        pthread_cond_wait(&api->changed, &api->lock);
    if (id)
        strings_add(&api->turns, id);
    return (struct turn){ api, id };
}

void api_end_turn(struct turn *turn)
{
    if (!turn->id)
        return;
    LOCKED(&turn->api->lock);
    strings_remove(&turn->api->turns, turn->id);
    pthread_cond_broadcast(&turn->api->changed);
}

static void count_thread(struct api *api, bool begins)
{
    LOCKED(&api->lock);
    if (begins)
        api->threads++;
    else if (!--api->threads)
        pthread_cond_broadcast(&api->changed);
}

static void *run_errand(void *user)
{
    struct errand errand = *(struct errand *)user;
    free(user);
    errand.run(errand.user);
    count_thread(errand.api, false);
    return NULL;
}

int api_spawn(struct api *api, void (*run)(void *user), void *user, struct error *err)
{
    struct errand *errand = xalloc(sizeof *errand);
    *errand = (struct errand){ api, run, user };
    count_thread(api, true);
    int failed = thread_start(run_errand, errand);
    if (!failed)
        return 0;
    count_thread(api, false);
    free(errand);
    return fail(err, failed, "cannot start a thread: %m");
}

static void serve(void *user, struct request *request)
{
    struct api *api = user;
    count_thread(api, true);
    if (!fd_is_readable(api->stopped_fd))
        routes_serve(api, request);
    count_thread(api, false);
}

static bool await_threads(struct api *api)
{
    LOCKED(&api->lock);
    for (uint64_t end_ms = clock_now_ms() + END_PATIENCE_MS;
         api->threads && clock_now_ms() < end_ms;)
        condition_wait(&api->changed, &api->lock, E2B_LOOK_MS);
    return !api->threads;
}

int e2b_serve(const struct e2b_plan *plan, struct error *err)
{
    /* A request's thread that has only just been started may find these after we return. */
    static struct api api = { .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER };
    static struct http_api http = { "X-API-Key", serve, &api };
    api.context = plan->context;
    api.loads = json_object();
    http.stop_fd = plan->stop_fd;
    if ((api.stopped_fd = eventfd(0, EFD_CLOEXEC)) < 0)
        return fail(err, errno, "cannot start the server: %m");
    int result =
        ports_listen(&api, err) < 0 || api_spawn(&api, leases_keep_time, &api, err) < 0
            ? error_result(err)
            : http_serve(&(struct http_plan){ plan->context, &toolset_cubby,
                                              .address = plan->address, .operator_token = plan->key,
                                              .listening = plan->listening, .user = plan->user,
                                              .api = &http },
                         err);
    eventfd_write(api.stopped_fd, 1);
    /* A second Ctrl-C would lose the paused ones. */
    for (const int *number = (const int[]){ SIGINT, SIGTERM, SIGHUP, 0 }; *number; number++)
        signal(*number, SIG_IGN);
    leases_end_all(&api);
    return await_threads(&api) ? result : 1;
}
