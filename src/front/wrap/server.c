#include "front/wrap/server.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/program.h"
#include "base/sha256.h"
#include "front/wording.h"
#include "front/wrap/denials.h"
#include "front/wrap/paths.h"
#include "policy/inspection.h"
#include "policy/policy.h"
#include "sandbox/network.h"
#include "sandbox/project.h"
#include "storage/image/host.h"
#include "storage/image/image.h"
#include "store/audit.h"
#include "store/settings_network.h"
#include "store/text_file.h"

#define SECRET_MIN 8 /* A shorter value turns up in text by chance. */
#define LABEL_MAX 40

char *wrap_quote(const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
                                "_-+=.,:/@%";
    if (*word && !word[strspn(word, plain)])
        return xstrdup(word);
    scoped_buffer quoted = { 0 };
    for (const char *at = word; *at; at++)
        buffer_append(&quoted, *at == '\'' ? "'\\''" : at, *at == '\'' ? 4 : 1);
    return xformat("'%s'", buffer_text(&quoted));
}

/* No failure quotes the line, since any part of it may be the secret. */
static int read_variable(void *variables, const char *section, const char *name, const char *value,
                         struct error *err)
{
    if (text_starts(name, "export ") || text_starts(name, "export\t"))
        name += strlen("export") + strspn(name + strlen("export"), " \t");
    if (*section || !wrap_is_variable_name(name, strlen(name)))
        return fail(err, EINVAL, "write NAME=VALUE, with letters, digits and _ in NAME");
    if (!*value)
        return fail(err, EINVAL,
                    "the value is empty; fill it in or remove the line, and put one that begins "
                    "with # or ; in quotes");
    if ((*value == '"' || *value == '\'') && !strchr(value + 1, *value))
        return fail(err, EINVAL, "the quote is not closed; a value must fit on one line");
    scoped_free char *assignment = xformat("%s=%s", name, value);
    strings_assign(variables, assignment);
    return 0;
}

/* The value of a --secret may come from an --env-file, and is then not passed. */
static int withhold_secrets(const struct wrap_policy *policy, struct strings *variables,
                            struct error *err)
{
    for (size_t i = 0; i < policy->secrets.count; i++) {
        scoped_free char *name = secret_name(policy->secrets.items[i]);
        const char *value = strings_lookup(variables, name);
        if (strings_contain(&policy->env, name))
            return fail(err, EINVAL,
                        "--env %.200s would give the server the value that --secret keeps from it; "
                        "drop one",
                        name);
        scoped_free char *assignment = value ? xformat("%s=%s", name, value) : NULL;
        if (assignment) {
            setenv(name, value, true);
            strings_remove(variables, assignment);
        }
        program_withhold(name);
    }
    return 0;
}

int wrap_secrets_gather(const struct wrap_policy *policy, struct strings *variables,
                        struct error *err)
{
    for (size_t i = 0; i < policy->env_files.count; i++)
        if (ini_file_read(policy->env_files.items[i], read_variable, variables, err) < 0)
            return fail_context(err, "--env-file");
    for (size_t i = 0; i < policy->env.count; i++) {
        const char *item = policy->env.items[i];
        if (strchr(item, '=')) {
            strings_assign(variables, item);
            continue;
        }
        const char *given = strings_lookup(&policy->values, item);
        const char *value = given ? given : getenv(item);
        if (!given && (!value || !*value) && strings_lookup(variables, item))
            continue;
        if (!given && (!value || !*value))
            return fail(err, EINVAL,
                        "--env %.200s: it is %s in cubby's environment, so the server was not "
                        "started; set it in the client's configuration or in an --env-file",
                        item, value ? "empty" : "not set");
        scoped_free char *assignment = xformat("%s=%s", item, value);
        strings_assign(variables, assignment);
    }
    return withhold_secrets(policy, variables, err);
}

/* NULL if it is none. */
static const char *secret_of(const struct wrap_policy *policy, const char *variable)
{
    const char *value = strchr(variable, '=') + 1;
    return strlen(value) >= SECRET_MIN && !strings_contain(&policy->env, variable) ? value : NULL;
}

bool wrap_secrets_within(const struct wrap_policy *policy, const struct strings *variables,
                         const char *text)
{
    for (size_t i = 0; i < variables->count; i++) {
        const char *secret = secret_of(policy, variables->items[i]);
        if (secret && strcasestr(text, secret)) /* Host names come back in lower case. */
            return true;
    }
    return false;
}

static void redact(json_t *json, const struct strings *secrets)
{
    size_t i;
    const char *key;
    json_t *member;
    scoped_buffer kept = { 0 };
    json_array_foreach (json, i, member)
        redact(member, secrets);
    json_object_foreach (json, key, member)
        redact(member, secrets);
    text_redact(&kept, (struct bytes){ json_string_value(json), json_string_length(json) }, secrets,
                SIZE_MAX);
    json_string_setn(json, kept.data, kept.length);
}

void wrap_secrets_remove(const struct wrap_policy *policy, const struct strings *variables,
                         json_t *json)
{
    scoped_strings secrets = { 0 };
    for (size_t i = 0; i < variables->count; i++)
        if (secret_of(policy, variables->items[i]))
            strings_add(&secrets, secret_of(policy, variables->items[i]));
    if (secrets.count)
        redact(json, &secrets);
}

static void forget_grants(struct settings *settings)
{
    const struct setting *setting;
    settings->backend = "native";
    settings->image = IMAGE_HOST;
    settings->max_network = NETWORK_WEB;
    settings->env = settings->read = settings->projects = (struct strings){ 0 };
    settings->hide = settings->show = (struct strings){ 0 };
    settings->desktop.gui = 0;
    for (size_t row = 0; (setting = setting_at(row)); row++)
        if (text_equal(setting->name, "max-lifetime"))
            settings->sources[row] = NULL;
}

/* The server could point such a link at anything before its next start. */
static int refuse_link(const struct wrap_server *server, const char *path, struct error *err)
{
    scoped_free char *link = path ? paths_link_within(path, &server->write) : NULL;
    if (!link)
        return 0;
    return fail(err, EPERM,
                "%.400s is reached through the link %.400s, which the server could change since it "
                "is in a --write grant; give the real path, or grant less",
                path, link);
}

static int refuse_links(const struct wrap_server *server, const struct strings *paths,
                        struct error *err)
{
    for (size_t i = 0; i < paths->count; i++)
        if (refuse_link(server, paths->items[i], err) < 0)
            return error_result(err);
    return 0;
}

static int check_write_grants(const struct wrap_server *server, struct error *err)
{
    const struct wrap_policy *policy = server->policy;
    scoped_free char *config = settings_config_dir();
    scoped_free char *file = policy->file ? realpath(policy->file, NULL) : NULL;
    const char *own[] = { server->settings.state_dir, server->settings.audit_log, config,
                          policy->file };
    if (refuse_links(server, &policy->read, err) < 0 ||
        refuse_links(server, &policy->watch, err) < 0 ||
        refuse_links(server, &policy->write, err) < 0 ||
        refuse_links(server, &policy->env_files, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (refuse_link(server, own[i], err) < 0)
            return error_result(err);
    /* A folder can be hidden only if it exists. */
    for (size_t i = 0; config && i < server->private_paths.count; i++)
        if (text_equal(paths_name(server->private_paths.items[i]), paths_name(config)) &&
            paths_holder(&server->write, server->private_paths.items[i]))
            close(folder_make(AT_FDCWD, config, 0700));
    if (file && paths_holder(&server->write, file) && !paths_holder(&server->private_paths, file))
        return fail(err, EPERM,
                    "the policy %.400s is inside a --write grant, so the server could grant itself "
                    "more; keep it elsewhere, such as in %.400s",
                    policy->file, config ? config : "cubby's configuration folder");
    return 0;
}

static void warn_of_wide_grants(const struct wrap_server *server)
{
    scoped_free char *self = program_self();
    if (paths_holder(&server->write, server->user_home))
        say("warning: the server can write to your whole home directory. It can read any "
            "keys that cubby does not know by name, and change files that run as you, such as "
            "~/.profile; grant only the "
            "folders that it needs");
    else if (paths_holder(&server->read, server->user_home))
        say("warning: the server can read your whole home directory, with any keys and "
            "passwords that cubby does not know by name; grant only the folders that it needs");
    if (self && paths_holder(&server->write, self))
        say("warning: the server can replace cubby itself, since %s is in a --write grant", self);
}

/* The private home goes where the user's is, so that "~/x" names a grant of that. */
static char *choose_home(void)
{
    scoped_free char *home = settings_home();
    scoped_free char *real = home ? realpath(home, NULL) : NULL;
    bool usable = real && !text_equal(real, "/") && !paths_is_system(real) &&
                  !path_beneath(real, "/dev") && !path_beneath(real, "/proc");
    return usable ? take(real) : xstrdup("/root");
}

int wrap_server_init(struct wrap_server *server, const struct settings *settings,
                     const struct wrap_policy *policy, struct error *err)
{
    *server = (struct wrap_server){ .policy = policy,
                                    .settings = *settings,
                                    .user_home = choose_home(),
                                    .package_fd = -1,
                                    .sandbox = SANDBOX_CLOSED,
                                    .denials = json_array() };
    forget_grants(&server->settings);
    context_init(&server->context, &server->settings, &wording_for_commands);
    server->context.fork_keepers = true;
    server->caller = (struct caller){ .context = &server->context, .cancel_fd = -1 };
    server->program = (struct wrap_program){ server->user_home, &server->write, &server->write };
    settings_private_paths(settings, &server->private_paths);
    paths_add_real(&server->read, &policy->read);
    paths_add_real(&server->read, &policy->watch);
    paths_add_real(&server->write, &policy->write);
    if (check_write_grants(server, err) < 0 || idmap_choose(&server->ids, err) < 0)
        return error_result(err);
    warn_of_wide_grants(server);
    return 0;
}

void wrap_server_fini(struct wrap_server *server)
{
    wrap_server_close(server);
    context_fini(&server->context);
    wrap_program_fini(&server->program);
    struct strings *lists[] = { &server->private_paths, &server->command, &server->argv,
                                &server->secrets,       &server->read,    &server->write,
                                &server->hidden };
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        strings_fini(lists[i]);
    free(server->user_home);
    free(server->label);
    free(server->name);
    free(server->package);
    free(server->package_version);
    fd_drop(&server->package_fd);
    json_decref(server->denials);
}

struct wrap_digest wrap_digest(const struct strings *list)
{
    struct wrap_digest digest;
    scoped_buffer joined = { 0 };
    for (size_t i = 0; i < list->count; i++)
        buffer_append(&joined, list->items[i], strlen(list->items[i]) + 1);
    struct sha256 hash = sha256_of(buffer_bytes(&joined));
    snprintf(digest.text, sizeof digest.text, "%.16s", hash.text);
    return digest;
}

char *wrap_label(const char *text)
{
    char *label = xstrndup(*text ? text : "server", LABEL_MAX);
    for (unsigned char *at = (unsigned char *)label; *at; at++)
        *at = isalnum(*at) ? (unsigned char)tolower(*at) : '-';
    return label;
}

void wrap_server_identify(struct wrap_server *server, const char *label)
{
    const char *chosen = server->policy->name;
    server->label = chosen ? xstrdup(chosen) : wrap_label(label);
    server->name = chosen ? xstrdup(chosen)
                          : xformat("%s-%s", server->label, wrap_digest(&server->command).text);
}

static int open_home(struct wrap_server *server, const char *path, struct error *err)
{
    const struct store *store = context_store(&server->context, err);
    if (!store)
        return error_result(err);
    scoped_free char *parent = paths_parent(path);
    scoped_fd parent_fd = folder_make(store->fd, parent, 0700);
    int fd =
        parent_fd < 0 ? -1 : idmap_make_folder(&server->ids, parent_fd, paths_name(path), 0700);
    if (fd < 0 && errno == EEXIST)
        fd = folder_open(parent_fd, paths_name(path));
    return fd < 0 ? fail(err, errno, "cannot open %.400s/%s: %m", store->path, path) : fd;
}

static int start(struct wrap_server *server, const struct strings *read,
                 const struct network_policy *network, const struct sandbox_options *options,
                 struct error *err)
{
    scoped_strings ports = { 0 };
    struct settings *settings = &server->settings;
    settings->secrets = network->secrets;
    settings->allow_requests = network->requests;
    settings->allow_hosts = settings->download_hosts = (struct strings){ 0 };
    int result = settings_settle_hosts(settings, &network->allow_hosts, false, err);
    scoped_strings hosts = settings->allow_hosts;
    scoped_strings download_hosts = settings->download_hosts;
    strings_extend(&ports, &network->web_ports);
    if (!ports.count)
        strings_split(&ports, "80 443", " ");
    settings->network = hosts.count || network->allow_private.count ? NETWORK_WEB : NETWORK_NONE;
    settings->allow_private = network->allow_private;
    settings->web_ports = ports;
    settings->read = *read;
    paths_add_real(&server->shown, read);
    if (result == 0)
        result = sandbox_create(&server->caller, options, &server->sandbox, err);
    settings->allow_hosts = settings->download_hosts = settings->allow_private =
        (struct strings){ 0 };
    settings->web_ports = settings->read = (struct strings){ 0 };
    if (result < 0)
        sandbox_fini(&server->sandbox);
    return result;
}

/* Adds each path that `taken`, a list of real paths, does not have yet. */
static void add_new_grants(struct strings *grants, const struct strings *paths,
                           struct strings *taken)
{
    for (size_t i = 0; i < paths->count; i++) {
        scoped_free char *real = realpath(paths->items[i], NULL);
        if (real && strings_contain(taken, real))
            continue;
        strings_add(grants, paths->items[i]);
        if (real)
            strings_add(taken, real);
    }
}

static bool is_granted(const struct wrap_server *server, const char *path)
{
    return paths_holder(&server->read, path) || paths_holder(&server->write, path);
}

/* What was found for the program adds to the user's grants, and takes nothing from them. */
static void add_program(const struct wrap_server *server, struct strings *read,
                        struct strings *masks)
{
    const struct wrap_program *program = &server->program;
    for (size_t i = 0; i < program->read.count; i++)
        if (!is_granted(server, program->read.items[i]))
            strings_add(read, program->read.items[i]);
    scoped_strings wanted = { 0 };
    paths_add_real(&wanted, read);
    strings_extend(&wanted, &server->write);
    strings_extend(&wanted, &program->path);
    strings_extend(&wanted, &server->argv);
    for (size_t i = 0; i < program->hidden.count; i++) {
        bool needed = is_granted(server, program->hidden.items[i]);
        for (size_t j = 0; j < wanted.count; j++)
            needed |= path_beneath(wanted.items[j], program->hidden.items[i]) != NULL;
        if (!needed)
            strings_add(masks, program->hidden.items[i]);
    }
}

/* Those among the program's own files are only worth a word when it asks for one. */
static void report_hidden(struct wrap_server *server)
{
    scoped_strings granted = { 0 }, notes = { 0 };
    strings_extend(&granted, &server->read);
    strings_extend(&granted, &server->write);
    strings_fini(&server->hidden);
    grants_report(&server->sandbox, &granted, &server->hidden, &notes);
    for (size_t i = 0; i < notes.count; i++)
        say("%s", notes.items[i]);
}

int wrap_server_open(struct wrap_server *server, struct error *err)
{
    const struct wrap_policy *policy = server->policy;
    scoped_strings read = { 0 }, watch = { 0 }, write = { 0 }, masks = { 0 }, taken = { 0 };
    add_new_grants(&write, &policy->write, &taken);
    add_new_grants(&watch, &policy->watch, &taken);
    add_new_grants(&read, &policy->read, &taken);
    paths_add_real(&server->shown, &watch);
    add_program(server, &read, &masks);
    scoped_free char *home = xformat(WRAP_STORE "/homes/%s", server->name);
    scoped_fd home_fd = open_home(server, home, err);
    if (home_fd < 0)
        return home_fd;
    const struct wrapping wrap = { .server = server->name,
                                   .write = write,
                                   .watch = watch,
                                   .unix_sockets = policy->unix_sockets,
                                   .home = home,
                                   .home_at = server->user_home,
                                   .package = server->package,
                                   .package_at = server->package ? WRAP_PACKAGE_AT : NULL };
    const struct network_policy network = { .allow_hosts = policy->allow_hosts,
                                            .allow_private = policy->allow_private,
                                            .web_ports = policy->web_ports,
                                            .requests = policy->allow_requests,
                                            .secrets = policy->secrets };
    const struct sandbox_options options = { .one_off = true, .wrap = &wrap, .masks = &masks };
    if (start(server, &read, &network, &options, err) < 0)
        return error_result(err);
    report_hidden(server);
    denials_from_home(server, home_fd);
    for (size_t i = 0; i < policy->publish.count; i++)
        if (network_publish_as_is(&server->sandbox,
                                  (unsigned)strtoul(policy->publish.items[i], NULL, 10), err) < 0)
            return fail_context(err, "--publish %s", policy->publish.items[i]);
    return 0;
}

int wrap_server_open_installer(struct wrap_server *server, const struct strings *read,
                               const struct network_policy *network, const char *folder,
                               struct error *err)
{
    const struct wrapping wrap = { .server = server->name,
                                   .home = (char *)folder,
                                   .home_at = WRAP_PACKAGE_AT };
    server->installing = true;
    return start(server, read, network, &(struct sandbox_options){ .one_off = true, .wrap = &wrap },
                 err);
}

void wrap_server_close(struct wrap_server *server)
{
    struct error err;
    if (server->sandbox.dir_fd >= 0 &&
        sandbox_destroy(&server->caller, server->sandbox.record.id, true, &err) < 0 &&
        err.reason != REASON_NO_SANDBOX)
        say("the sandbox could not be removed: %s", err.text);
    sandbox_fini(&server->sandbox);
    strings_fini(&server->shown);
    server->installing = false;
}

char *wrap_server_path(const struct wrap_server *server, const struct wrap_program *program)
{
    scoped_strings folders = { 0 };
    strings_extend(&folders, &program->path);
    strings_add(&folders, strings_lookup(&server->sandbox.record.env, "PATH"));
    scoped_free char *path = strings_join(&folders, ":");
    return xformat("PATH=%s", path);
}

void wrap_server_environment(const struct wrap_server *server, struct strings *env)
{
    strings_adopt(env, wrap_server_path(server, &server->program));
    strings_adopt(env, xformat("HOME=%s", server->user_home));
    for (size_t i = 0; i < server->secrets.count; i++)
        strings_assign(env, server->secrets.items[i]);
    strings_extend(env, &server->sandbox.record.network.placeholders);
}

char *wrap_server_directory(const struct wrap_server *server)
{
    scoped_free char *here = getcwd(NULL, 0);
    bool shown = here &&
                 (paths_holder(&server->shown, here) || paths_holder(&server->write, here)) &&
                 !paths_holder(&server->sandbox.record.masks, here);
    return shown ? take(here) : xstrdup(server->user_home);
}

json_t *wrap_server_event(const struct wrap_server *server, const char *event)
{
    json_t *entry = audit_entry(event);
    json_put(entry, "server", json_text(server->name));
    json_put(entry, "sandbox", json_text(server->sandbox.record.id));
    return entry;
}

void wrap_server_log(const struct wrap_server *server, const json_t *entry)
{
    struct error err;
    if (audit_write(server->settings.audit_log, entry, &err) < 0)
        say("%s", err.text);
}
