#include "front/wrap/package.h"

#include <glob.h>
#include <sys/file.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/random.h"
#include "confine/helper.h"
#include "front/wrap/denials.h"
#include "front/wrap/paths.h"
#include "policy/policy.h"
#include "sandbox/jobs.h"
#include "store/audit.h"
#include "store/json.h"

#define PIN_FILE "pin.json"
#define PIN_VERSION 1
#define FILES_PREFIX "files-"
#define INSTALL_PATIENCE_MS (30 * MINUTE_MS)

enum meaning { IGNORED, PACKAGE, EXTRA, REGISTRY, PYTHON };

static const struct flag {
    enum launcher_kind kind;
    enum meaning meaning;
    const char *spellings;
} flags[] = {
    { LAUNCHER_NPX, IGNORED, "-y --yes -q --quiet -s --silent --prefer-offline --prefer-online" },
    { LAUNCHER_NPX, PACKAGE, "-p --package" },
    { LAUNCHER_NPX, REGISTRY, "--registry" },
    { LAUNCHER_UVX, IGNORED, "-q --quiet --isolated --refresh -n --no-cache --no-progress" },
    { LAUNCHER_UVX, PACKAGE, "--from" },
    { LAUNCHER_UVX, EXTRA, "-w --with" },
    { LAUNCHER_UVX, REGISTRY, "-i --index-url --default-index" },
    { LAUNCHER_UVX, PYTHON, "-p --python" },
};

static const struct {
    enum launcher_kind kind;
    const char *words;
} launchers[] = {
    { LAUNCHER_NPX, "npx" },
    { LAUNCHER_NPX, "npm exec" },
    { LAUNCHER_UVX, "uvx" },
    { LAUNCHER_UVX, "uv tool run" },
};

void launcher_fini(struct launcher *launcher)
{
    strings_fini(&launcher->specs);
    strings_fini(&launcher->args);
    free(launcher->command);
    free(launcher->name);
    free(launcher->registry);
    free(launcher->python);
}

/* Returns how many words name the launcher. */
static size_t recognise(struct launcher *launcher, const struct strings *command)
{
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        scoped_strings words = { 0 };
        strings_split(&words, launchers[i].words, " ");
        size_t same = 0;
        while (same < MIN(words.count, command->count) &&
               text_equal(words.items[same],
                          same ? command->items[same] : paths_name(command->items[0])))
            same++;
        if (same == words.count) {
            launcher->kind = launchers[i].kind;
            return same;
        }
    }
    return 0;
}

static const struct flag *find_flag(enum launcher_kind kind, const char *name)
{
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        scoped_strings spellings = { 0 };
        strings_split(&spellings, flags[i].spellings, " ");
        if (flags[i].kind == kind && strings_contain(&spellings, name))
            return &flags[i];
    }
    return NULL;
}

/* Returns how many words it used. */
static int read_flag(struct launcher *launcher, char *const *words, struct strings *extras,
                     struct error *err)
{
    const char *equals = strchr(words[0], '='), *value = equals ? equals + 1 : words[1];
    scoped_free char *name = xstrndup(words[0], strcspn(words[0], "="));
    const struct flag *flag = find_flag(launcher->kind, name);
    if (!flag)
        return fail(err, EINVAL,
                    "cubby installs the package itself, and does not know the launcher's option "
                    "%.80s; drop it, or install the server yourself and wrap its program",
                    name);
    if (flag->meaning == IGNORED)
        return 1;
    if (!value || !*value)
        return fail(err, EINVAL, "the launcher's option %s needs a value", name);
    if (flag->meaning == PACKAGE || flag->meaning == EXTRA) {
        strings_add(flag->meaning == PACKAGE ? &launcher->specs : extras, value);
    } else {
        char **slot = flag->meaning == REGISTRY ? &launcher->registry : &launcher->python;
        free(*slot);
        *slot = xstrdup(value);
    }
    return equals ? 1 : 2;
}

/* uvx also takes NAME@VERSION, which its installer does not. */
static char *python_requirement(const char *spec)
{
    const char *at = strchr(spec, '@');
    if (!at || strchr(spec, ':'))
        return xstrdup(spec);
    bool latest = text_equal(at, "@latest");
    return xformat("%.*s%s%s", (int)(at - spec), spec, latest ? "" : "==", latest ? "" : at + 1);
}

static char *bare_name(const char *spec)
{
    const char *name = *spec == '@' && strchr(spec, '/') ? strchr(spec, '/') + 1 : spec;
    return xstrndup(name, strcspn(name, "@[=<>~!; "));
}

static int complete(struct launcher *launcher, const char *word, const struct strings *extras,
                    struct error *err)
{
    bool named = launcher->specs.count;
    if (!named)
        strings_add(&launcher->specs, word);
    strings_extend(&launcher->specs, extras);
    launcher->name = bare_name(word);
    if (named || launcher->kind == LAUNCHER_UVX)
        launcher->command = xstrdup(named ? word : launcher->name);
    for (char **spec = launcher->specs.items; *spec; spec++) {
        if (strchr("./~", **spec) || text_starts(*spec, "file:"))
            return fail(err, EINVAL,
                        "'%.300s' is on this machine, where the installer cannot see it; install "
                        "it yourself and wrap its program",
                        *spec);
        if (launcher->kind == LAUNCHER_UVX) {
            scoped_free char *given = *spec;
            *spec = python_requirement(given);
        }
    }
    return 0;
}

int launcher_parse(struct launcher *launcher, const struct strings *command, struct error *err)
{
    scoped_strings extras = { 0 };
    size_t at = recognise(launcher, command);
    bool npm = text_equal(paths_name(command->items[0]), "npm");
    if (!at)
        return 0;
    while (at < command->count && *command->items[at] == '-' &&
           !text_equal(command->items[at], "--")) {
        int used = read_flag(launcher, command->items + at, &extras, err);
        if (used < 0)
            return used;
        at += (size_t)used;
    }
    at += at < command->count && text_equal(command->items[at], "--");
    if (at >= command->count)
        return fail(err, EINVAL, "name a package after %s", paths_name(command->items[0]));
    for (size_t i = at + 1; i < command->count; i++)
        if (!npm || i > at + 1 || !text_equal(command->items[i], "--"))
            strings_add(&launcher->args, command->items[i]);
    return complete(launcher, command->items[at], &extras, err);
}

extern const char script_install_npm_sh[], script_install_uv_sh[];

static const struct ecosystem {
    const char *installer, *script, *hosts, *registry_variable, *programs;
} ecosystems[] = {
    [LAUNCHER_NPX] = { "npm", script_install_npm_sh, "registry.npmjs.org", "npm_config_registry",
                       WRAP_PACKAGE_AT "/node_modules/.bin" },
    [LAUNCHER_UVX] = { "uv", script_install_uv_sh, "pypi.org files.pythonhosted.org",
                       "UV_DEFAULT_INDEX", WRAP_PACKAGE_AT "/venv/bin" },
};

/* Behind a proxy that inspects TLS, nothing installs without these. They name public files. */
static const char *const trust_variables[] = { "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE" };

static const struct document_format pin_format = { PIN_VERSION, MIB, "the package's pin", true };

struct package {
    struct wrap_server *server;
    const struct launcher *launcher;
    const struct ecosystem *ecosystem;
    const char *registry;
    char *folder; /* In the state directory. */
    int dir_fd;
};

static void package_fini(struct package *package)
{
    free(package->folder);
    fd_drop(&package->dir_fd);
}

/* The one beside the launcher, if that was named by its path. */
static char *add_tool(const struct package *package, struct wrap_program *program, const char *name,
                      struct error *err)
{
    const char *launcher = package->server->command.items[0];
    scoped_free char *folder = paths_parent(launcher), *beside = xformat("%s/%s", folder, name);
    bool there = strchr(launcher, '/') && access(beside, X_OK) == 0;
    return wrap_program_add(program, there ? beside : name, err);
}

/* One on the PATH, or else one that uv manages. */
static char *add_python(const struct package *package, struct wrap_program *program,
                        struct error *err)
{
    const char *asked = package->launcher->python ? package->launcher->python : "3";
    bool version = !asked[strspn(asked, "0123456789.")];
    scoped_free char *name = xformat("%s%s", version ? "python" : "", asked);
    /* Whatever is named is shown, with its project, and the name may come from a registry. */
    if (!text_starts(paths_name(name), "python") && !text_starts(paths_name(name), "pypy")) {
        error_set(err, EINVAL, "--python %.300s is no Python; give a version, such as 3.12", asked);
        return NULL;
    }
    char *python = wrap_program_add(program, name, err);
    if (python || !version)
        return python;
    glob_t found = { 0 };
    scoped_free char *pattern = xformat("%s/.local/share/uv/python/cpython-%s[.-]*/bin/python3",
                                        package->server->user_home, asked);
    if (glob(pattern, 0, NULL, &found) == 0)
        python = wrap_program_add(program, found.gl_pathv[found.gl_pathc - 1], err);
    globfree(&found);
    return python;
}

static int choose_network(const struct package *package, struct network_policy *network,
                          struct error *err)
{
    strings_extend(&network->allow_hosts, &package->server->policy->install_hosts);
    if (!package->registry) {
        strings_split(&network->allow_hosts, package->ecosystem->hosts, " ");
        return 0;
    }
    scoped_free char *service = wrap_policy_parse_registry(package->registry, err);
    if (!service)
        return fail_context(err, "the registry");
    /* The policy's may be private. The launcher's is often the word of the server's author. */
    if (package->server->policy->registry) {
        strings_add(&network->allow_private, service);
        return 0;
    }
    char *port = strrchr(service, ':');
    strings_adopt(&network->allow_hosts, xstrndup(service, (size_t)(port - service)));
    strings_split(&network->web_ports, "80 443", " ");
    strings_add(&network->web_ports, port + 1);
    say("the launcher's registry %s must be public; name a private one with cubby's own "
        "--registry",
        service);
    return 0;
}

/* The server could have put them there, to be run with its files and a way out. One that can write
 * to the whole home, where the tools usually are, has been warned of and needs no such trick. */
static int check_tools(const struct wrap_server *server, const struct strings *files,
                       struct error *err)
{
    for (size_t i = 0; i < files->count && !paths_holder(&server->write, server->user_home); i++)
        if (paths_depends_on(files->items[i], &server->write))
            return fail(err, EPERM,
                        "the installer would use %.600s, which is in a --write grant; take that "
                        "off the PATH, or run --install without the grant",
                        files->items[i]);
    return 0;
}

static void add_trust(const struct wrap_server *server, struct strings *read, struct strings *env)
{
    for (size_t i = 0; i < COUNT_OF(trust_variables); i++) {
        const char *value = getenv(trust_variables[i]);
        scoped_free char *link = value ? paths_link_within(value, &server->write) : NULL;
        scoped_free char *file = value && !link ? realpath(value, NULL) : NULL;
        struct stat found;
        if (!file || stat(file, &found) < 0 || !S_ISREG(found.st_mode))
            continue;
        if (!strings_contain(read, file))
            strings_add(read, file);
        strings_adopt(env, xformat("%s=%s", trust_variables[i], file));
    }
}

/* Returns the script's report. */
static json_t *run_script(struct wrap_server *server, const struct strings *args,
                          const struct strings *env, struct error *err)
{
    scoped_outcome outcome = { 0 };
    uint64_t began_ms = clock_now_ms();
    const struct job_request request = {
        .args = args, .directory = WRAP_PACKAGE_AT, .env = env, .timeout_ms = INSTALL_PATIENCE_MS
    };
    const struct output_view view = { .wait_ms = INSTALL_PATIENCE_MS + MINUTE_MS,
                                      .max_bytes = 8 * KIB };
    if (jobs_run(&server->sandbox, &request, &view, &outcome, err) < 0)
        return NULL;
    denials_from_keeper(server, began_ms);
    struct buffer *text = &outcome.streams[STREAM_OUT].text;
    scoped_json *report = json_load_bounded(buffer_text(text), text->length, 0);
    if (outcome.status == JOB_EXITED && !outcome.exit_code && json_member_text(report, "command") &&
        json_member_text(report, "pinned"))
        return take(report);
    scoped_strings lines = { 0 };
    strings_split(&lines, buffer_text(&outcome.streams[STREAM_ERR].text), "\n");
    strings_extend(&lines, &outcome.notes);
    for (size_t i = 0; i < lines.count; i++)
        say("installer: %s", lines.items[i]);
    error_set(err, ENOTSUP, "the installer ended with status %d; its words are above",
              outcome.exit_code);
    return NULL;
}

/* Fills `files`, and returns its pin. */
static json_t *run_installer(const struct package *package, const char *files, struct error *err)
{
    struct wrap_server *server = package->server;
    const struct launcher *launcher = package->launcher;
    scoped(wrap_program_fini) struct wrap_program tools = { server->user_home,
                                                            &(struct strings){ 0 },
                                                            &server->write };
    scoped(policy_fini) struct network_policy network = { 0 };
    scoped_strings args = { 0 }, env = { 0 };
    bool python = launcher->kind == LAUNCHER_UVX;
    scoped_free char *runtime =
        python ? add_python(package, &tools, err) : add_tool(package, &tools, "node", err);
    scoped_free char *installer =
        runtime ? add_tool(package, &tools, package->ecosystem->installer, err) : NULL;
    scoped_free char *folder = xformat("%s/%s", package->folder, files);
    if (!installer || check_tools(server, &tools.read, err) < 0)
        return NULL;
    add_trust(server, &tools.read, &env);
    if (choose_network(package, &network, err) < 0 ||
        wrap_server_open_installer(server, &tools.read, &network, folder, err) < 0)
        return NULL;
    const char *words[] = { "sh",
                            "-c",
                            package->ecosystem->script,
                            "install",
                            launcher->command ? launcher->command : "",
                            runtime };
    for (size_t i = 0; i < COUNT_OF(words) - !python; i++)
        strings_add(&args, words[i]);
    strings_extend(&args, &launcher->specs);
    strings_adopt(&env, wrap_server_path(server, &tools));
    strings_add(&env, "HOME=/tmp");
    strings_adopt(&env, xformat("INSTALLER=%s", installer));
    if (package->registry)
        strings_adopt(&env,
                      xformat("%s=%s", package->ecosystem->registry_variable, package->registry));
    scoped_json *report = run_script(server, &args, &env, err);
    if (!report)
        return NULL;
    return json_pack("{s:i, s:s, s:O, s:O, s:o*}", "version", PIN_VERSION, "files", files,
                     "command", json_object_get(report, "command"), "pinned",
                     json_object_get(report, "pinned"), "python",
                     python ? json_name(runtime) : NULL);
}

/* All but `kept`, and but those that a running server holds. */
static void remove_unused(const struct package *package, const char *kept)
{
    scoped_strings names = { 0 };
    folder_list(package->dir_fd, &names);
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (!text_starts(name, FILES_PREFIX) || (kept && text_equal(name, kept)))
            continue;
        scoped_fd fd = folder_open(package->dir_fd, name);
        if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) == 0)
            helper_remove(&package->server->ids, package->dir_fd, name, &(struct error){ 0 });
    }
}

static json_t *install(const struct package *package, struct error *err)
{
    struct wrap_server *server = package->server;
    uint64_t began_ms = clock_now_ms();
    scoped_free char *files = random_name(FILES_PREFIX, 12);
    scoped_free char *specs = strings_join(&package->launcher->specs, " ");
    scoped_fd files_fd = idmap_make_folder(&server->ids, package->dir_fd, files, 0700);
    if (files_fd < 0) {
        error_set(err, errno, "cannot make a folder for the package: %m");
        return NULL;
    }
    say("installing %s, with no grants or secrets", specs);
    scoped_json *pin = run_installer(package, files, err);
    scoped_json *entry = wrap_server_event(server, "install");
    wrap_server_close(server);
    /* The files must reach the disk before the pin that names them. */
    if (pin && (syncfs(files_fd) < 0 ||
                document_save(&pin_format, package->dir_fd, PIN_FILE, pin, true, err) < 0)) {
        error_set(err, errno, "cannot save the package: %m");
        json_decref(take(pin));
    }
    json_put(entry, "pinned", json_incref(json_object_get(pin, "pinned")));
    audit_end(&server->settings, entry, audit_outcome(pin ? NULL : err), began_ms);
    if (pin)
        say("pinned %.300s; only --update changes that", json_member_text(pin, "pinned"));
    else
        error_prefix(err, "cannot install %.300s", specs);
    return take(pin);
}

/* Leaves `*pin` NULL if there is none that can be used. */
static int load_pin(const struct package *package, json_t **pin, struct error *err)
{
    scoped_json *found = NULL;
    if (document_load(&pin_format, package->dir_fd, PIN_FILE, &found, err) < 0 &&
        err->reason != REASON_DAMAGED)
        return err->reason == REASON_NO_DOCUMENT ? 0 : error_result(err);
    const char *files = json_member_text(found, "files");
    if (!files || !path_is_name(files) || !json_member_text(found, "command") ||
        !json_member_text(found, "pinned"))
        return fail_as(err, REASON_DAMAGED, EBADMSG,
                       "the package's " PIN_FILE " is damaged; run with --update");
    *pin = take(found);
    return 0;
}

static int use_pin(const struct package *package, const json_t *pin, struct error *err)
{
    struct wrap_server *server = package->server;
    const char *files = json_member_text(pin, "files");
    scoped_free char *python = json_name_value(json_object_get(pin, "python"));
    strings_add(&server->program.path, package->ecosystem->programs);
    scoped_free char *runtime = python ? wrap_program_add(&server->program, python, err)
                                       : add_tool(package, &server->program, "node", err);
    if (!runtime)
        return python ? fail_context(err, "the package needs --update") : error_result(err);
    if ((server->package_fd = folder_open(package->dir_fd, files)) < 0 ||
        flock(server->package_fd, LOCK_SH) < 0)
        return fail(err, errno, "cannot open the installed package: %m; run with --update");
    server->package = xformat("%s/%s", package->folder, files);
    server->package_version = xstrdup(json_member_text(pin, "pinned"));
    strings_add(&server->argv, json_member_text(pin, "command"));
    strings_extend(&server->argv, &package->launcher->args);
    return 0;
}

static char *folder_for(const struct package *package)
{
    const struct launcher *launcher = package->launcher;
    const char *parts[] = { package->ecosystem->installer, launcher->command, package->registry,
                            launcher->python };
    scoped_strings identity = { 0 };
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        strings_add(&identity, parts[i] ? parts[i] : "");
    strings_extend(&identity, &launcher->specs);
    scoped_free char *label = wrap_label(launcher->name);
    return xformat(WRAP_STORE "/packages/%s-%s", label, wrap_digest(&identity).text);
}

int package_prepare(struct wrap_server *server, const struct launcher *launcher, bool update,
                    struct error *err)
{
    const char *registry = server->policy->registry ? server->policy->registry : launcher->registry;
    scoped(package_fini) struct package package = { server,   launcher, &ecosystems[launcher->kind],
                                                    registry, NULL,     -1 };
    const struct store *store = context_store(&server->context, err);
    scoped_json *pin = NULL;
    if (!store)
        return error_result(err);
    package.folder = folder_for(&package);
    /* A client may start the same server twice at once. The second waits, and finds it done. */
    if ((package.dir_fd = folder_make(store->fd, package.folder, 0700)) < 0 ||
        TEMP_FAILURE_RETRY(flock(package.dir_fd, LOCK_EX)) < 0)
        return fail(err, errno, "cannot open %.400s/%s: %m", store->path, package.folder);
    if (load_pin(&package, &pin, err) < 0 && !(update && err->reason == REASON_DAMAGED))
        return error_result(err);
    if (pin && !update)
        return use_pin(&package, pin, err);
    scoped_json *fresh = install(&package, err);
    remove_unused(&package, json_member_text(fresh ? fresh : pin, "files"));
    return fresh ? use_pin(&package, fresh, err) : error_result(err);
}
