#include "keeper/egress/evdns_library.h"

#include <dlfcn.h>
#include <link.h>

#include "base/strings.h"

#define CORE "/libevent_core"

static int find_core(struct dl_phdr_info *object, size_t size, void *user)
{
    (void)size;
    const char *path = object->dlpi_name, *name = strrchr(path, '/');
    if (!name || !text_starts(name, CORE))
        return 0;
    *(char **)user =
        xformat("%.*s/libevent_extra%s", (int)(name - path), path, name + strlen(CORE));
    return 1;
}

char *evdns_library_path(void)
{
    char *path = NULL;
    dl_iterate_phdr(find_core, &path);
    return path ? path : xstrdup("libevent_extra.so");
}

const struct evdns_library *evdns_library_load(void)
{
    static struct evdns_library library;
    scoped_free char *path = evdns_library_path();
    void *handle = dlopen(path, RTLD_NOW);
#define FIND(name) (library.name = (__typeof__(library.name))dlsym(handle, "evdns_" #name))
    bool found = handle && FIND(base_new) && FIND(base_set_option) &&
                 FIND(base_resolv_conf_parse) && FIND(base_load_hosts) &&
                 FIND(base_clear_host_addresses) && FIND(base_clear_nameservers_and_suspend) &&
                 FIND(base_resume) && FIND(getaddrinfo);
    return found ? &library : NULL;
}
