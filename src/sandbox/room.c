#include "sandbox/room.h"

#include "base/file.h"
#include "keeper/expiry.h"
#include "keeper/keeper.h"

#define OFFER_FILE "lingering"
#define PATIENCE_MS (10 * SECOND_MS)

void room_offer(const struct sandbox *sandbox)
{
    file_write(sandbox->dir_fd, OFFER_FILE, "", 0, 0600);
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

static bool stop_if_unused(const struct sandbox *sandbox)
{
    scoped_buffer request = { 0 };
    scoped_wire wire = WIRE_CLOSED;
    struct message reply;
    struct error err;
    message_begin(&request, KEEPER_STOP_IF_UNUSED);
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
    if (evictable && store_holds(store, id, victim.dir_fd) && stop_if_unused(&victim)) {
        custody_retire(&(struct box_spec){ store, &victim.record, victim.dir_fd }, ENDING_EVICTED,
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
