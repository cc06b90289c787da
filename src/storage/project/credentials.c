#include "storage/project/credentials.h"

#include <fnmatch.h>

#include "base/file.h"

#define EXAMINED_MAX (4 * MIB)

static const struct credential {
    const char *name;   /* With at most one '*', at an end. */
    const char *parent; /* If set, the name of the folder that it is in. */
    const char *marks;  /* If set, a grant shows a file that has none of these, which "|" parts. */
    bool stays_inside;  /* One that a sandbox adds to a project is not among its changes. */
    bool folder;
} credentials[] = {
    { ".env", .stays_inside = true, .folder = true },
    { ".env.*", .stays_inside = true },
    { "*.pem", .stays_inside = true, .marks = "PRIVATE KEY" },
    { "*.key", .stays_inside = true },
    { "*.p12", .stays_inside = true },
    { "*.pfx", .stays_inside = true },
    { "id_rsa", .stays_inside = true },
    { "id_dsa", .stays_inside = true },
    { "id_ecdsa", .stays_inside = true },
    { "id_ed25519", .stays_inside = true },
    { ".ssh", .stays_inside = true, .folder = true },
    { ".aws", .stays_inside = true, .folder = true },
    { ".gnupg", .stays_inside = true, .folder = true },
    { ".netrc", .stays_inside = true },
    { ".pypirc", .stays_inside = true },
    { ".git-credentials", .stays_inside = true },
    { .name = "*.env" },
    { .name = ".envrc" },
    { .name = ".dev.vars" },
    { .name = ".dev.vars.*" },
    { .name = "*.tfstate" },
    { .name = "*.tfstate.backup" },
    { .name = "credentials" },
    { .name = "credentials.toml" },
    { .name = "credentials.json" },
    { .name = "credentials.tfrc.json" },
    { .name = ".credentials.json" },
    { .name = "*.keystore" },
    { .name = "*.jks" },
    { .name = "*.tfvars" },
    { .name = "kubeconfig" },
    { .name = ".pgpass" },
    { .name = ".vault-token" },
    { ".azure", .folder = true },
    { ".kube", .folder = true },
    { ".password-store", .folder = true },
    { "gcloud", .parent = ".config", .folder = true },
    { "gh", .parent = ".config", .folder = true },
    { "config.json", .parent = ".docker" },
    { "auth.json", .parent = ".codex" },
    { "settings.xml", .parent = ".m2", .marks = "<password>" },
    { "config", .parent = ".git",
      .marks = "extraheader|x-access-token:|oauth2:|://ghp_|://github_pat_" },
    { ".npmrc", .marks = "_auth|_password" },
    { "npmrc", .marks = "_auth|_password" },
    { ".yarnrc.yml", .marks = "npmAuth" },
};

/* Samples, and the defaults that Go ships. */
static const char *const harmless_names[] = { ".env.example",      ".env.sample", ".env.template",
                                              ".dev.vars.example", "go.env",      NULL };

bool credential_is_sample(const char *name)
{
    return text_index(harmless_names, name) >= 0;
}

static bool has_name(const struct credential *row, const char *name)
{
    bool may_match = *row->name == '*' ? strstr(name, row->name + 1) != NULL : *row->name == *name;
    return may_match && fnmatch(row->name, name, 0) == 0 && !credential_is_sample(name);
}

bool credential_stays_inside(const char *name)
{
    for (const struct credential *row = credentials; row->stays_inside; row++)
        if (has_name(row, name))
            return true;
    return false;
}

static bool has_parent(const char *path, const char *parent)
{
    scoped_free char *folder = NULL, *name = NULL;
    path_split(path, &folder, &name);
    return text_equal(basename(folder), parent);
}

static const struct credential *find(const char *path)
{
    const char *name = basename(path);
    for (const struct credential *row = credentials; row < credentials + COUNT_OF(credentials);
         row++)
        if (has_name(row, name) && (!row->parent || has_parent(path, row->parent)))
            return row;
    return NULL;
}

/* True too if the file cannot be read, since a sandbox may have more rights over it than we do. */
static bool has_mark(const char *path, const char *marks)
{
    scoped_buffer text = { 0 };
    scoped_strings each = { 0 };
    scoped_fd fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    ssize_t got = fd < 0 ? -1 : 1;
    while (got > 0 && text.length < EXAMINED_MAX)
        got = buffer_read(&text, fd, 64 * KIB);
    strings_split(&each, marks, "|");
    for (size_t i = 0; i < each.count; i++)
        if (memmem(buffer_text(&text), text.length, each.items[i], strlen(each.items[i])))
            return true;
    return got < 0;
}

bool credential_name_is_known(const char *name)
{
    for (const struct credential *row = credentials; row < credentials + COUNT_OF(credentials);
         row++)
        if (has_name(row, name))
            return true;
    return false;
}

/* One is often called .env. */
static bool is_virtual_environment(const char *folder)
{
    scoped_free char *settings = xformat("%s/pyvenv.cfg", folder);
    return access(settings, F_OK) == 0;
}

bool credential_at(const char *path)
{
    struct stat found;
    const struct credential *row = find(path);
    if (!row || stat(path, &found) < 0)
        return false;
    if (S_ISDIR(found.st_mode))
        return row->folder && !is_virtual_environment(path);
    return S_ISREG(found.st_mode) && (!row->marks || has_mark(path, row->marks));
}

bool credential_holds(const char *path)
{
    for (const char *end = path; *end;) {
        end += 1 + strcspn(end + 1, "/");
        scoped_free char *prefix = xstrndup(path, (size_t)(end - path));
        if (credential_at(prefix))
            return true;
    }
    return false;
}
