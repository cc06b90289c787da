#include "keeper/environment.h"

#include "base/file.h"

/* A list of variables is names with spaces between them. A final * stands for any ending. */

/* The operator's proxy (keeper/egress/upstream.h), and what the loader and the C runtime read. */
static const char worker_variables[] = "http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY "
                                       "NO_PROXY LD_LIBRARY_PATH TZ ASAN_OPTIONS UBSAN_OPTIONS";

/* Where programs and their settings are. A supervisor ends with a sweep of any backend's rubbish:
 * without an engine's credentials that fails and is left for the next sweep, but without these it
 * could ask the wrong engine, and take the box for gone. */
static const char supervisor_variables[] =
    "PATH HOME USER LOGNAME TMPDIR XDG_CONFIG_HOME XDG_DATA_HOME XDG_CACHE_HOME XDG_RUNTIME_DIR "
    "DBUS_SESSION_BUS_ADDRESS SSL_CERT_FILE SSL_CERT_DIR CONTAINERS_CONF CONTAINERS_CONF_OVERRIDE "
    "CONTAINERS_STORAGE_CONF";

static bool is_listed(const char *list, const char *item)
{
    for (size_t length; list && *list; list += length + (list[length] == ' ')) {
        length = strcspn(list, " ");
        bool prefix = list[length - 1] == '*';
        if (strncmp(item, list, length - prefix) == 0 && (prefix || item[length] == '='))
            return true;
    }
    return false;
}

static bool supervisor_needs(const struct backend *backend, const char *item)
{
    return is_listed(worker_variables, item) || is_listed(supervisor_variables, item) ||
           (backend && is_listed(backend->variables, item));
}

void environment_for_supervisor(const struct backend *backend, struct strings *env)
{
    for (char **item = environ; *item; item++)
        if (supervisor_needs(backend, *item) && !strings_contain(env, *item))
            strings_add(env, *item);
}

static void add_backends_of(int parent_fd, struct strings *backends)
{
    scoped_strings names = { 0 };
    folder_list(parent_fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        scoped_record record = { 0 };
        scoped_fd fd = folder_open(parent_fd, names.items[i]);
        if (fd >= 0 && record_load(&record, fd, &(struct error){ 0 }) == 0 &&
            !strings_contain(backends, record.backend))
            strings_add(backends, record.backend);
    }
}

void environment_for_sweeper(const struct store *store, struct strings *env)
{
    scoped_strings backends = { 0 };
    folder_list(store->fd, &backends); /* What a backend's sandboxes share is under its name. */
    add_backends_of(store->sandboxes_fd, &backends);
    add_backends_of(store->trash_fd, &backends); /* Last, since a sandbox may be on its way here. */
    environment_for_supervisor(NULL, env);
    for (size_t i = 0; i < backends.count; i++) {
        const struct backend *backend = backend_find(backends.items[i], &(struct error){ 0 });
        if (backend)
            environment_for_supervisor(backend, env);
    }
}

static void reduce(bool to_worker, const struct backend *backend)
{
    char **kept = environ;
    for (char **item = environ; *item; item++)
        if (to_worker ? is_listed(worker_variables, *item) : supervisor_needs(backend, *item))
            *kept++ = *item;
        else
            explicit_bzero(*item, strlen(*item));
    *kept = NULL;
}

void environment_reduce_to_supervisor(const struct backend *backend)
{
    reduce(false, backend);
}

void environment_reduce_to_worker(void)
{
    reduce(true, NULL);
}
