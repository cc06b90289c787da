#include "sandbox/one_off.h"

#include <time.h>

#include "base/clock.h"
#include "base/file.h"
#include "keeper/expiry.h"
#include "keeper/keeper.h"
#include "storage/image/image.h"

/* Its keeper counts idleness and age from when it was made, so an old one is not handed out. */
#define FRESH_MS (2 * MINUTE_MS)
/* A server that runs a single one-off should not pay for two. */
#define ONE_OFFS_FIRST 2
#define OFFER_FILE "lingering"
#define PATIENCE_MS (10 * SECOND_MS)

struct spare {
    pthread_mutex_t lock;
    pthread_t maker;
    bool making, has_maker;
    char *tenant;      /* Of the last one-off. The next spare is made for it. */
    unsigned one_offs; /* In a row, by that tenant. */
    struct context *context;
    struct sandbox ready;
};

struct spare *spare_new(struct context *context)
{
    struct spare *spare = xalloc(sizeof *spare);
    *spare = (struct spare){ .context = context, .ready = SANDBOX_CLOSED };
    pthread_mutex_init(&spare->lock, NULL);
    return spare;
}

void spare_free(struct spare *spare)
{
    if (!spare)
        return;
    if (spare->has_maker)
        pthread_join(spare->maker, NULL);
    sandbox_fini(&spare->ready);
    free(spare->tenant);
    pthread_mutex_destroy(&spare->lock);
    free(spare);
}

bool one_off_is_quick(const struct settings *settings)
{
    const struct backend *backend = backend_find(settings->backend, &(struct error){ 0 });
    return backend && backend->traits.host_kernel && !settings->projects.count &&
           text_equal(settings->image, IMAGE_HOST);
}

/* A project's files, and what an image's name means, may change while a spare waits. A box that
 * an engine makes may cost money, and shows in the engine's own listings. */
static bool settings_allow(const struct settings *settings)
{
    return one_off_is_quick(settings) && settings->idle_ms >= 2 * FRESH_MS &&
           settings->lifetime_ms >= 30 * FRESH_MS;
}

static void *make(void *user)
{
    struct spare *spare = user;
    struct sandbox made;
    struct error ignored; /* The next one-off meets the same failure, and reports it. */
    const struct sandbox_options options = { .one_off = true, .spare = true };
    clock_sleep_ms(2); /* Lets the reply to the last one-off go first. */
    pthread_mutex_lock(&spare->lock);
    scoped_free char *tenant = text_copy(spare->tenant);
    pthread_mutex_unlock(&spare->lock);
    const struct caller caller = { spare->context, -1, .tenant = tenant };
    if (sandbox_create(&caller, &options, &made, &ignored) < 0)
        sandbox_fini(&made);
    made.caller = NULL;
    pthread_mutex_lock(&spare->lock);
    spare->ready = made;
    spare->making = false;
    pthread_mutex_unlock(&spare->lock);
    return NULL;
}

void spare_replenish(struct context *context)
{
    struct spare *spare = context->spare;
    if (!spare || !settings_allow(context->settings))
        return;
    pthread_mutex_lock(&spare->lock);
    if (++spare->one_offs >= ONE_OFFS_FIRST && !spare->making && spare->ready.dir_fd < 0) {
        if (spare->has_maker)
            pthread_join(spare->maker, NULL);
        spare->making = spare->has_maker = pthread_create(&spare->maker, NULL, make, spare) == 0;
    }
    pthread_mutex_unlock(&spare->lock);
}

static bool is_same_tenant(const char *one, const char *other)
{
    return one && other ? text_equal(one, other) : one == other;
}

static bool take_spare(const struct caller *caller, struct sandbox *sandbox)
{
    struct spare *spare = caller->context->spare;
    pthread_mutex_lock(&spare->lock);
    if (!is_same_tenant(spare->tenant, caller->tenant)) {
        free(spare->tenant);
        spare->tenant = text_copy(caller->tenant);
        spare->one_offs = 0;
    }
    *sandbox = spare->ready;
    spare->ready = SANDBOX_CLOSED;
    pthread_mutex_unlock(&spare->lock);
    sandbox->caller = caller;
    if (sandbox->dir_fd >= 0 && store_claim_spare(sandbox->dir_fd)) {
        scoped_strings notes = { 0 };
        if (record_is_for(&sandbox->record, caller->tenant) &&
            clock_wall_ms() - sandbox->record.created_ms < FRESH_MS &&
            store_is_running(sandbox->dir_fd))
            return true;
        sandbox_end_one_off(sandbox, &notes);
    }
    sandbox_fini(sandbox);
    return false;
}

int spare_take_or_create(const struct caller *caller, const char *id, const char *network,
                         struct sandbox *sandbox, struct error *err)
{
    struct context *context = caller->context;
    bool usual = !network || text_equal(network, network_mode_names[context->settings->network]);
    if (context->spare && !id && usual && take_spare(caller, sandbox))
        return 0;
    return sandbox_create(
        caller, &(struct sandbox_options){ .id = id, .one_off = true, .network = network }, sandbox,
        err);
}

void spare_evict_all(const struct caller *caller, const struct store *store)
{
    scoped_strings ids = { 0 };
    folder_list(store->sandboxes_fd, &ids);
    for (size_t i = 0; i < ids.count; i++) {
        struct error ignored;
        scoped_strings notes = { 0 };
        scoped_sandbox spare = { .caller = caller,
                                 .store = store,
                                 .dir_fd = store_find(store, ids.items[i], &ignored) };
        if (spare.dir_fd >= 0 && store_is_spare(spare.dir_fd) &&
            record_load(&spare.record, spare.dir_fd, &ignored) == 0 &&
            (spare.backend = backend_find(spare.record.backend, &ignored)) &&
            store_claim_spare(spare.dir_fd))
            sandbox_end_one_off(&spare, &notes);
    }
}

void room_offer(const struct sandbox *sandbox)
{
    struct timespec now; /* A file's own time is too coarse to tell two calls apart. */
    clock_gettime(CLOCK_REALTIME, &now);
    file_write(sandbox->dir_fd, OFFER_FILE, "", 0, 0600);
    utimensat(sandbox->dir_fd, OFFER_FILE, (struct timespec[]){ now, now }, 0);
}

/* Each is the time of its offer, which sorts as text, a space and an id. */
static void list_offers(const struct store *store, struct strings *offers)
{
    scoped_strings ids = { 0 };
    folder_list(store->sandboxes_fd, &ids);
    for (size_t i = 0; i < ids.count; i++) {
        struct stat mark;
        scoped_free char *path = xformat("%s/" OFFER_FILE, ids.items[i]);
        if (fstatat(store->sandboxes_fd, path, &mark, 0) == 0)
            strings_adopt(offers, xformat("%020jd%09ld %s", (intmax_t)mark.st_mtim.tv_sec,
                                          mark.st_mtim.tv_nsec, ids.items[i]));
    }
    strings_sort(offers);
}

bool sandbox_stop_if_unused(const struct sandbox *sandbox)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    struct error err;
    message_begin(&request, KEEPER_STOP_IF_UNUSED);
    message_add_number(&request, FIELD_WATCHING, true);
    int result = sandbox_ask_running_keeper(sandbox, &request, &wire, &reply, &err);
    return (result == 0 || err.reason == REASON_DISCONNECTED) &&
           store_await_stopped(sandbox->dir_fd, PATIENCE_MS);
}

/* True if it is gone, whoever removed it. */
static bool evict(const struct caller *caller, const struct store *store, const char *id)
{
    struct error err;
    const struct caller watcher = { caller->context, caller->cancel_fd, .watching = true };
    scoped_sandbox victim = { &watcher, store, store_find(store, id, &err) };
    if (victim.dir_fd < 0)
        return err.reason == REASON_NO_SANDBOX;
    bool evictable = record_load(&victim.record, victim.dir_fd, &err) == 0 &&
                     victim.record.one_off && record_is_for(&victim.record, caller->tenant) &&
                     store_await_lock(victim.dir_fd, PATIENCE_MS, caller->cancel_fd, &err) == 0;
    if (evictable && store_holds(store, id, victim.dir_fd) && sandbox_stop_if_unused(&victim)) {
        expiry_retire(&(struct box_spec){ store, &victim.record, victim.dir_fd }, ENDING_EVICTED,
                      clock_wall_ms());
        keeper_sweep_later(store);
    }
    return !store_holds(store, id, victim.dir_fd);
}

bool room_make(const struct caller *caller, const struct store *store)
{
    scoped_strings offers = { 0 };
    list_offers(store, &offers);
    for (size_t i = 0; i < offers.count; i++)
        if (evict(caller, store, strchr(offers.items[i], ' ') + 1))
            return true;
    return false;
}
