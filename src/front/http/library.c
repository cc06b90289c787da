#include "front/http/library.h"

#include <dlfcn.h>
#include <errno.h>

#include "base/strings.h"
#include "keeper/egress/evdns_library.h"

#define EXTRA "libevent_extra"

struct libhttp libhttp;

void *libevent_open(const char *part, struct error *err)
{
    scoped_free char *extra = evdns_library_path(), *folder = NULL, *name = NULL;
    path_split(extra, &folder, &name);
    scoped_free char *path = xformat("%.*slibevent_%s%s", (int)(strlen(extra) - strlen(name)),
                                     extra, part, name + strlen(EXTRA));
    void *handle = dlopen(path, RTLD_NOW);
    if (!handle)
        error_set(err, ENOTSUP, "%.500s; install libevent's %s library", dlerror(), part);
    return handle;
}

int libhttp_load(struct error *err)
{
    void *handle = libevent_open("extra", err);
    if (!handle)
        return fail_context(err, "cannot serve HTTP");
    bool found = true;
#define FIND(name) found &= (libhttp.name = dlsym(handle, "evhttp_" #name)) != NULL;
    EVHTTP_FUNCTIONS(FIND)
    return found ? 0 : fail(err, ENOTSUP, "to serve HTTP, install libevent 2.1.9 or newer");
}
