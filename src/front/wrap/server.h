/* A server under `cubby wrap`: who it is, what it can reach, and the sandbox that it runs in. */
#pragma once

#include "base/utf8.h"
#include "front/wrap/policy.h"
#include "front/wrap/program.h"
#include "sandbox/sandbox.h"

#define WRAP_STORE "wrapped" /* Our folder in the state directory. */
#define WRAP_PACKAGE_AT "/opt/cubby-package"

struct wrap_server {
    const struct wrap_policy *policy;
    /* A shallow copy of the operator's, for their limits and their log. Its grants are replaced for
     * each sandbox. */
    struct settings settings;
    struct context context;
    struct caller caller;
    struct idmap ids;
    struct strings private_paths; /* What no grant shows. */
    char *user_home;              /* A real path. */

    char *label;            /* A word for it, such as its program's name. */
    char *name;             /* Tells it from every other, and so names its private home. */
    struct strings command; /* As it would work from any folder of the host. */
    struct strings argv;    /* As the box runs it. */
    struct strings secrets; /* NAME=VALUE */
    struct wrap_program program;
    char *package, *package_version; /* For npx and uvx. The first is in the state directory. */
    int package_fd;                  /* Holds it against removal. */

    struct strings read, write; /* The real paths that the policy grants. */
    struct strings shown;       /* The real paths of all that the open sandbox has read-only. */
    struct strings hidden; /* The real paths of the credentials that are kept from the server. */
    bool installing;       /* That sandbox is the installer's. */
    struct sandbox sandbox;
    json_t *denials; /* denials.h */
};

/* Checks the policy against the host. `server` needs wrap_server_fini() even if this fails. */
int wrap_server_init(struct wrap_server *server, const struct settings *settings,
                     const struct wrap_policy *policy, struct error *err);
void wrap_server_fini(struct wrap_server *server);

/* Sets the label and the name, once `command` is known. */
void wrap_server_identify(struct wrap_server *server, const char *label);

/* Starts the sandbox that the policy describes. */
int wrap_server_open(struct wrap_server *server, struct error *err);

/* Starts one that can reach `network`, and nothing of the policy's. It can write to `folder`, in
 * the state directory, at WRAP_PACKAGE_AT. */
int wrap_server_open_installer(struct wrap_server *server, const struct strings *read,
                               const struct network_policy *network, const char *folder,
                               struct error *err);

/* Ends every process in it. */
void wrap_server_close(struct wrap_server *server);

/* PATH=..., for `program` in the open sandbox. The caller frees it. */
char *wrap_server_path(const struct wrap_server *server, const struct wrap_program *program);
/* PATH, HOME and the policy's variables. */
void wrap_server_environment(const struct wrap_server *server, struct strings *env);
/* Ours if the policy grants it, and otherwise the home. The caller frees it. */
char *wrap_server_directory(const struct wrap_server *server);

/* A new entry for the audit log, with the server's name and sandbox. */
json_t *wrap_server_event(const struct wrap_server *server, const char *event);
/* Writes it, or says why not. */
void wrap_server_log(const struct wrap_server *server, const json_t *entry);

/* `text` as part of a file's name. The caller frees it. */
char *wrap_label(const char *text);

/* The first hexadecimal digits of a hash of the list. */
struct wrap_digest {
    char text[17];
};
struct wrap_digest wrap_digest(const struct strings *list);

/* Text for the person, who reads it in a terminal or in their client's log. */

/* `word` as a shell would need it, for a flag that is meant to be pasted. The caller frees it. */
char *wrap_quote(const char *word);

/* The variables that a wrapped server is passed. Their values exist only in memory. */

/* Adds NAME=VALUE for each that the policy names. One that is unset or empty is a failure. */
int wrap_secrets_gather(const struct wrap_policy *policy, struct strings *variables,
                        struct error *err);

/* Whether `text` holds the value of one of the `variables`, but for those in the policy file. */
bool wrap_secrets_within(const struct wrap_policy *policy, const struct strings *variables,
                         const char *text);
/* Replaces such values with "[secret]" in every string of `json`. Keys are left, since two that
 * became one would hide a member. */
void wrap_secrets_remove(const struct wrap_policy *policy, const struct strings *variables,
                         json_t *json);
