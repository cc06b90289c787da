#include "storage/project/credentials.h"

#include <fnmatch.h>

#include "base/file.h"

#define EXAMINED_MAX (4 * MIB)

/* Projects hide only some, because a file that git tracks shows as deleted once it is hidden. */
static const struct credential {
    const char *name;   /* A glob. */
    const char *parent; /* If set, the name of the folder that it is in. */
    const char *marks;  /* If set, a grant shows a file that has none of these, which "|" parts. */
    bool in_projects, folder;
} credentials[] = {
    { ".env", .in_projects = true, .folder = true },
    { ".env.*", .in_projects = true },
    { "*.pem", .in_projects = true, .marks = "PRIVATE KEY" },
    { "*.key", .in_projects = true },
    { "*.p12", .in_projects = true },
    { "*.pfx", .in_projects = true },
    { "id_rsa", .in_projects = true },
    { "id_dsa", .in_projects = true },
    { "id_ecdsa", .in_projects = true },
    { "id_ed25519", .in_projects = true },
    { ".ssh", .in_projects = true, .folder = true },
    { ".aws", .in_projects = true, .folder = true },
    { ".gnupg", .in_projects = true, .folder = true },
    { ".netrc", .in_projects = true },
    { ".pypirc", .in_projects = true },
    { ".git-credentials", .in_projects = true },
    { .name = "*.env" },
    { .name = ".envrc" },
    { .name = ".dev.vars" },
    { .name = "*.tfstate" },
    { .name = "*.tfstate.backup" },
    { .name = "credentials" },
    { .name = "credentials.toml" },
    { .name = "credentials.json" },
    { .name = "credentials.tfrc.json" },
    { .name = ".credentials.json" },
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
static const char *const harmless_names[] = { ".env.example", ".env.sample", ".env.template",
                                              "go.env", NULL };

static bool has_name(const struct credential *row, const char *name)
{
    return (*row->name == '*' || *row->name == *name) && fnmatch(row->name, name, 0) == 0 &&
           text_index(harmless_names, name) < 0;
}

bool credential_name_in_project(const char *name)
{
    for (const struct credential *row = credentials; row->in_projects; row++)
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
