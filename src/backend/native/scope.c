#include "backend/native/scope.h"

#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"
#include "base/strings.h"
#include "storage/image/nixos.h"

typedef int reply_handler(void *message, void *user, void *error);

/* The part of sd-bus that is used. Linking it would add 0.6 ms to every start, whether or not that
 * needs a scope, and running busctl takes 3 ms. */
struct sd_bus {
    int (*create)(void **bus);
    int (*set_fd)(void *bus, int input_fd, int output_fd);
    int (*set_bus_client)(void *bus, int is_client);
    int (*start)(void *bus);
    int (*call_method_async)(void *bus, void **slot, const char *destination, const char *path,
                             const char *interface, const char *member, reply_handler *handler,
                             void *user, const char *types, ...);
    int (*process)(void *bus, void **message);
    int (*wait)(void *bus, uint64_t timeout_us);
    int (*message_is_method_error)(void *message, const char *name);
    void (*close)(void *bus);
    void *(*unref)(void *bus);
};

struct request {
    struct sd_bus sd;
    void *bus;
    uint64_t deadline_ms;
    bool answered, accepted;
};

static bool find_functions(void *library, struct sd_bus *sd)
{
#define FIND(member) (sd->member = dlsym(library, "sd_bus_" #member))
    return (sd->create = dlsym(library, "sd_bus_new")) && FIND(set_fd) && FIND(set_bus_client) &&
           FIND(start) && FIND(call_method_async) && FIND(process) && FIND(wait) &&
           FIND(message_is_method_error) && FIND(close) && FIND(unref);
#undef FIND
}

char *scope_slice(void)
{
    uid_t uid = geteuid();
    return uid ? xformat("user.slice/user-%u.slice/user@%u.service/app.slice", uid, uid)
               : xstrdup("system.slice");
}

/* The buses are looked for where systemd puts them, since MCP clients strip the variables. One that
 * was mounted into a container would take our pid for some other process's, and is passed over. */
static int connect_bus(void)
{
    uid_t uid = geteuid();
    scoped_free char *path =
        uid ? xformat("/run/user/%u/bus", uid) : xstrdup("/run/dbus/system_bus_socket");
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    struct ucred peer;
    memcpy(address.sun_path, path, strlen(path));
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0)
        return -1;
    return peer.pid > 0 ? fd_move(&fd) : -1;
}

static int on_reply(void *message, void *user, void *error)
{
    (void)error;
    struct request *request = user;
    request->answered = true;
    request->accepted = !request->sd.message_is_method_error(message, NULL);
    return 1;
}

/* The blocking call would wait far past our deadline for a bus that hangs. */
static bool await_reply(struct request *request)
{
    for (uint64_t now_ms; !request->answered && (now_ms = clock_now_ms()) < request->deadline_ms;) {
        int result = request->sd.process(request->bus, NULL);
        if (result == 0)
            result = request->sd.wait(request->bus, (request->deadline_ms - now_ms) * 1000);
        if (result < 0)
            break;
    }
    return request->accepted;
}

/* Each box has its own process limit. One on the scope would let a box starve the others.
 * Without `oom_policy`, the description is given again in its place. */
static bool start_unit(struct request *request, const char *name, bool oom_policy)
{
    request->answered = false;
    return request->sd.call_method_async(
               request->bus, NULL, "org.freedesktop.systemd1", "/org/freedesktop/systemd1",
               "org.freedesktop.systemd1.Manager", "StartTransientUnit", on_reply, request,
               "ssa(sv)a(sa(sv))", name, "fail", 6, "PIDs", "au", 1, (uint32_t)getpid(),
               "Description", "s", "cubby", "Delegate", "b", 1, "TasksMax", "t", UINT64_MAX,
               "CollectMode", "s", "inactive-or-failed", oom_policy ? "OOMPolicy" : "Description",
               "s", oom_policy ? "continue" : "cubby", 0) >= 0 &&
           await_reply(request);
}

/* Takes `*fd`, unless it fails first. */
static bool ask(struct request *request, int *fd, const char *name)
{
    const struct sd_bus *sd = &request->sd;
    if (sd->create(&request->bus) < 0)
        return false;
    if (sd->set_fd(request->bus, *fd, *fd) >= 0)
        *fd = -1;
    /* A systemd that refuses OOMPolicy for a scope is too old to stop one over a kill. */
    bool accepted = *fd < 0 && sd->set_bus_client(request->bus, 1) >= 0 &&
                    sd->start(request->bus) >= 0 &&
                    (start_unit(request, name, true) ||
                     (request->answered && start_unit(request, name, false)));
    sd->close(request->bus);
    sd->unref(request->bus);
    return accepted;
}

/* NixOS has no folder that its loader searches. */
static void *open_library(void)
{
    void *library = dlopen("libsystemd.so.0", RTLD_LAZY);
    return library ? library : dlopen(NIXOS_SYSTEM "/systemd/lib/libsystemd.so.0", RTLD_LAZY);
}

char *scope_request(uint64_t deadline_ms)
{
    struct request request = { .deadline_ms = deadline_ms };
    scoped_fd fd = connect_bus();
    void *library = fd < 0 ? NULL : open_library();
    if (!library)
        return NULL;
    scoped_free char *stem = random_name("cubby-", 12), *name = xformat("%s.scope", stem);
    bool accepted = find_functions(library, &request.sd) && ask(&request, &fd, name);
    dlclose(library);
    return accepted ? take(name) : NULL;
}
