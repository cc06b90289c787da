/* What the settings are. settings.c reads them. */
#include "store/settings.h"

#include <ctype.h>
#include <errno.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/units.h"
#include "store/audit.h"
#include "store/settings_network.h"

static int check_variable(const char *value, struct error *err)
{
    size_t length = strcspn(value, "=");
    for (size_t i = 0; i < length || i == 0; i++)
        if (!isalpha((unsigned char)value[i]) && value[i] != '_' &&
            !(i && isdigit((unsigned char)value[i])))
            return fail(err, EINVAL,
                        "write NAME=VALUE or NAME, with letters, digits and _ in NAME");
    if (!value[length] && !getenv(value))
        return fail(err, EINVAL, "%s is not set in cubby's environment; set it or give a value",
                    value);
    return 0;
}

static int check_readable(const char *path, struct error *err)
{
    struct stat found;
    if (stat(path, &found) < 0)
        return fail(err, EINVAL, "cannot use '%s': %s", path, strerror(errno));
    if (!S_ISDIR(found.st_mode) && !S_ISREG(found.st_mode))
        return fail(err, EINVAL, "'%s' is neither a folder nor a regular file", path);
    return 0;
}

static int check_folder(const char *path, struct error *err)
{
    struct stat found;
    if (stat(path, &found) < 0 || !S_ISDIR(found.st_mode))
        return fail(err, EINVAL, "'%s' is not a folder", path);
    return 0;
}

const char *const user_names[] = { "root", "user", "host", NULL };

#define AT SETTING_AT
#define FIXED SETTING_FIXED
#define YEAR_MS (365 * DAY_MS)

/* clang-format off */
static const struct setting settings_core[] = {
    { "state-dir", SETTING_PATH, AT(state_dir), .placeholder = "DIR",
      .default_note = "$XDG_STATE_HOME/cubby",
      .help = "Where sandboxes and images are kept." },
    { "backend", SETTING_TEXT, FIXED(backend), .placeholder = "NAME", .initial = "native",
      .help = "What makes the sandbox: native, docker, podman, kubernetes, qemu, vmware or fly." },
    { "image", SETTING_TEXT, FIXED(image), .placeholder = "NAME", .initial = "host",
      .help = "The sandbox's programs. host is this machine's own, without its data." },
    { "user", SETTING_CHOICE, FIXED(user), .placeholder = "NAME", .choices = user_names,
      .default_note = "host with a project, else root",
      .help = "Who commands run as: root, user (uid 1000, /home/user) or host (your own name, uid "
              "and home path). Each has sudo." },
    { "allow-image", SETTING_TEXT, AT(allow_images), .placeholder = "GLOB", .separators = ",",
      .help = "Images that a tool call may have pulled. Without it, only those already here." },
    { "network", SETTING_CHOICE, FIXED(network), .placeholder = "MODE", .initial = "none",
      .choices = network_mode_names,
      .help = "The starting mode: none, web or nat. When given, it is also the ceiling." },
    { "max-network", SETTING_CHOICE, AT(max_network), .placeholder = "MODE",
      .choices = network_mode_names, .default_note = "--network if given, else web",
      .help = "The most that a tool call may ask for." },
    { "allow-host", SETTING_TEXT, FIXED(allow_hosts), .placeholder = "HOST", .separators = ",",
      .check = settings_check_host, .empty_is_strictest = true,
      .default_note = "any public host; only package registries with --project or --read, or with --env unless --network is web",
      .help = "A host that web mode may reach: name, *.name or *." },
    { "allow-private", SETTING_TEXT, FIXED(allow_private), .placeholder = "HOST:PORT",
      .separators = ",", .check = settings_check_private,
      .help = "One private service that web mode may reach, or fake-ip behind a fake-IP proxy." },
    { "allow-request", SETTING_TEXT, FIXED(allow_requests), .placeholder = "'METHOD HOST/PATH'",
      .separators = "\n", .restricts = true, .check = settings_check_request,
      .help = "Allow that host, for such requests alone. The path may have *." },
    { "secret", SETTING_TEXT, FIXED(secrets), .placeholder = "NAME@HOST[,HOST]",
      .separators = "\n", .check = settings_check_secret,
      .help = "Allow those hosts, and send them the value of cubby's variable NAME. The sandbox "
              "has only a placeholder." },
    { "web-ports", SETTING_TEXT, FIXED(web_ports), .placeholder = "PORTS", .initial = "80,443",
      .separators = ",", .check = settings_check_port,
      .help = "The ports that web mode may reach on public hosts." },
    { "memory", SETTING_SIZE, FIXED(memory), .placeholder = "SIZE", .min = MEMORY_MIN,
      .max = 65536 * GIB, .default_note = "2g, or --max-memory if that is less",
      .help = "Memory for each sandbox." },
    { "max-memory", SETTING_SIZE, AT(max_memory), .placeholder = "SIZE", .min = MEMORY_MIN,
      .max = 65536 * GIB, .default_note = "half the host's, or --memory if that is more",
      .help = "The most memory that a tool call may ask for." },
    { "cpus", SETTING_CPUS, FIXED(cpu_millis), .placeholder = "N", .initial = "all", .min = 10,
      .max = 4096000,
      .help = "CPUs for each sandbox, such as 2 or 0.5. Also the most that a call may ask for." },
    { "pids", SETTING_COUNT, FIXED(pids), .placeholder = "N", .initial = "4096", .min = 16,
      .max = 1000000, .help = "Processes and threads in each sandbox." },
    { "disk", SETTING_SIZE, FIXED(disk), .placeholder = "SIZE", .initial = "10g", .min = MIB,
      .max = 1048576 * GIB, .help = "What each sandbox may write." },
    { "max-sandboxes", SETTING_COUNT, AT(max_sandboxes), .placeholder = "N", .initial = "100",
      .min = 1, .max = 100000, .help = "Sandboxes that exist at once, stopped ones too." },
    { "idle-timeout", SETTING_DURATION, FIXED(idle_ms), .placeholder = "TIME", .initial = "30m",
      .min = SECOND_MS, .max = YEAR_MS,
      .help = "With no call and no work for this long, a sandbox stops. A temporary one is deleted if "
              "this is set, and always over HTTP." },
    { "max-lifetime", SETTING_DURATION, FIXED(lifetime_ms), .placeholder = "TIME", .initial = "24h",
      .min = SECOND_MS, .max = YEAR_MS, .help = "The age at which a temporary sandbox ends. Unless this is set, a stdio server's has none, except on Kubernetes and Fly." },
    { "default-timeout", SETTING_DURATION, AT(default_timeout_ms), .placeholder = "TIME",
      .min = SECOND_MS, .max = YEAR_MS, .default_note = "10m, or --max-timeout if that is less",
      .help = "The time limit of a tool call's command or code." },
    { "max-timeout", SETTING_DURATION, AT(max_timeout_ms), .placeholder = "TIME",
      .min = SECOND_MS, .max = YEAR_MS, .default_note = "1h, or --default-timeout if that is more",
      .help = "The longest time limit that a tool call may ask for." },
    { "boot-timeout", SETTING_DURATION, AT(boot_timeout_ms), .placeholder = "TIME", .initial = "3m",
      .min = SECOND_MS, .max = DAY_MS, .help = "How long a sandbox may take to become ready." },
    { "audit-log", SETTING_PATH, AT(audit_log), .placeholder = "FILE",
      .choices = (const char *const[]){ "off", NULL },
      .default_note = "audit.jsonl in the state directory", .help = "The audit log, or off." },
    { "debug-log", SETTING_PATH, AT(debug_log), .placeholder = "FILE",
      .help = "Append every error to this file, also those that cubby recovers from and those of "
              "the keepers that this process starts. They can name paths and hosts." },
    { "audit-commands", SETTING_SWITCH, AT(audit_commands), .initial = "off",
      .help = "Log commands and code in full, not only their hashes." },
    { "env", SETTING_TEXT, AT(env), .placeholder = "NAME[=VALUE]", .separators = "\n",
      .check = check_variable,
      .help = "A variable for every command. A bare NAME takes cubby's own value." },
    { "read", SETTING_PATH, FIXED(read), .placeholder = "PATH", .separators = ":",
      .check = check_readable,
      .help = "A host folder or file to show read-only at the same path, without credentials "
              "such as .env unless they are named. The host's PATH entries beneath it join the "
              "sandbox's PATH." },
    { "transfer-dir", SETTING_PATH, AT(transfer_dir), .placeholder = "DIR",
      .default_note = "$XDG_DATA_HOME/cubby/transfer",
      .help = "The only host folder that tools may copy from and to." },
    { "project", SETTING_PATH, FIXED(projects), .placeholder = "DIR", .separators = ":",
      .check = check_folder, .help = "A host folder of which the sandbox gets a copy, as /workspace." },
    { "hide", SETTING_TEXT, FIXED(hide), .placeholder = "GLOB", .separators = ",",
      .restricts = true, .help = "Project files to hide, besides those with credentials." },
    { "show", SETTING_TEXT, FIXED(show), .placeholder = "GLOB", .separators = ",",
      .help = "Project files to show although they would be hidden." },
    { 0 },
};
/* clang-format on */

/* Beside what they configure. Each ends at a NULL name. */
extern const struct setting settings_container[], settings_kubernetes[], settings_qemu[],
    settings_vmware[], settings_fly[], settings_desktop[], settings_http[];

const struct setting *setting_at(size_t index)
{
    static const struct setting *const groups[] = { settings_core,       settings_desktop,
                                                    settings_http,       settings_container,
                                                    settings_kubernetes, settings_qemu,
                                                    settings_vmware,     settings_fly };
    if (index >= COUNT_OF(((struct settings *)0)->sources))
        abort();
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        for (const struct setting *setting = groups[i]; setting->name; setting++)
            if (index-- == 0)
                return setting;
    return NULL;
}

char *settings_home(void)
{
    const char *home = getenv("HOME");
    if (home && *home == '/')
        return xstrdup(home);
    const struct passwd *account = getpwuid(geteuid());
    return account && *account->pw_dir == '/' ? xstrdup(account->pw_dir) : NULL;
}

static char *xdg_path(const char *variable, const char *in_home, const char *rest)
{
    const char *base = getenv(variable);
    if (base && *base == '/')
        return xformat("%s/%s", base, rest);
    scoped_free char *home = settings_home();
    return home ? xformat("%s/%s/%s", home, in_home, rest) : NULL;
}

char *settings_config_dir(void)
{
    return xdg_path("XDG_CONFIG_HOME", ".config", "cubby");
}

/* Links are resolved, since masks are compared with real paths. */
void settings_private_paths(const struct settings *settings, struct strings *masks)
{
    scoped_free char *config = settings_config_dir();
    const char *paths[] = {
        settings->state_dir,
        config,
        settings->audit_log,
        settings->debug_log,
        getenv("XDG_RUNTIME_DIR"),
        "/run/user",
        "/dev",
        settings->fly.token_file,
        settings->vmware.password_file,
        settings->vmware.clones_dir,
    };
    for (size_t i = 0; i < COUNT_OF(paths); i++)
        if (paths[i] && *paths[i] == '/')
            strings_adopt(masks, path_resolve(paths[i]));
    scoped_strings secrets = { 0 };
    http_settings_secret_paths(&settings->http, &secrets);
    for (size_t i = 0; i < secrets.count; i++)
        strings_adopt(masks, path_resolve(secrets.items[i]));
}

/* A default and its ceiling. Whichever was not given makes way for the other. */
static int complete_pair(const struct settings *settings, const char *name, uint64_t *value,
                         const char *max_name, uint64_t *max, const uint64_t usual[2],
                         struct error *err)
{
    const char *source = settings_source(settings, name);
    const char *max_source = settings_source(settings, max_name);
    if (!max_source)
        *max = MAX(usual[1], *value);
    if (!source)
        *value = MIN(usual[0], *max);
    if (*value > *max)
        return fail(err, EINVAL, "%s (from %s) is above %s (from %s); lower one or raise the other",
                    name, source, max_name, max_source);
    return 0;
}

static int complete_paths(struct settings *settings, struct error *err)
{
    if (!settings->state_dir)
        settings->state_dir = xdg_path("XDG_STATE_HOME", ".local/state", "cubby");
    if (!settings->state_dir)
        return fail(err, EINVAL, "there is no home directory; set HOME or --state-dir");
    if (!settings->transfer_dir)
        settings->transfer_dir = xdg_path("XDG_DATA_HOME", ".local/share", "cubby/transfer");
    if (!settings->transfer_dir)
        settings->transfer_dir = xformat("%s-transfer", settings->state_dir);
    if (!settings->audit_log)
        settings->audit_log = xformat("%s/audit.jsonl", settings->state_dir);
    else if (text_equal(settings->audit_log, "off"))
        free(take(settings->audit_log));
    return 0;
}

int settings_complete(struct settings *settings, struct error *err)
{
    uint64_t host_memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t usual_network = settings_source(settings, "network") ? settings->network : NETWORK_WEB;
    if (complete_paths(settings, err) < 0 ||
        complete_pair(settings, "memory", &settings->memory, "max-memory", &settings->max_memory,
                      (uint64_t[]){ 2 * GIB, host_memory / 2 / MIB * MIB }, err) < 0 ||
        complete_pair(settings, "default-timeout", &settings->default_timeout_ms, "max-timeout",
                      &settings->max_timeout_ms, (uint64_t[]){ 10 * MINUTE_MS, HOUR_MS },
                      err) < 0 ||
        complete_pair(settings, "network", &settings->network, "max-network",
                      &settings->max_network, (uint64_t[]){ NETWORK_NONE, usual_network }, err) < 0)
        return error_result(err);
    scoped_free char *password =
        vmware_password(settings->vmware.password_file, &(struct error){ 0 });
    if (password)
        audit_hide(password);
    settings->has_secrets = password || settings_source(settings, "env") || settings->secrets.count;
    return settings_complete_network(settings, err);
}
