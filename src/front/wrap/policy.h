/* What a wrapped server is granted: the flags of `cubby wrap`, and a file with the same keys.
 * Nothing here comes from cubby's settings. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "store/json.h"

#define WRAP_POLICY_VERSION 1

struct wrap_policy {
    char *file; /* The policy file, or NULL. */
    char *name, *registry;
    struct strings read, watch, write, publish, allow_hosts, allow_private, web_ports,
        install_hosts;
    struct strings env; /* NAME, or NAME=VALUE from the file. It may be written down. */
    struct strings env_files, calls, secrets, allow_requests;
    bool unix_sockets, pin_tools;

    struct strings values; /* NAME=VALUE from the command line, which is never written down. */
    struct strings flags;  /* Arguments that would give this policy again, from any folder. */
};

void wrap_policy_fini(struct wrap_policy *policy);
#define scoped_wrap_policy scoped(wrap_policy_fini) struct wrap_policy

/* wrap_policy_set_flag() takes only such a name. */
bool wrap_policy_has_key(const char *name);

/* The file comes first. A flag then adds to a list, or replaces a single value. */
int wrap_policy_load(struct wrap_policy *policy, const char *path, struct error *err);
int wrap_policy_set_flag(struct wrap_policy *policy, const char *name, const char *value,
                         struct error *err);

/* Appends a policy file. */
void wrap_policy_print(const struct wrap_policy *policy, struct buffer *out);
/* The `key = value` line, without its end. NULL if no line would read back as that value. */
char *wrap_policy_line(const char *key, const char *value);
/* Appends that line, or else a comment with the flag to give. */
void wrap_policy_print_line(const char *key, const char *value, struct buffer *out);

/* Splits the value of `call`. The caller frees both parts. */
int wrap_policy_parse_call(const char *call, char **tool, json_t **arguments, struct error *err);

/* The HOST:PORT of a registry's URL, for the caller to free. */
char *wrap_policy_parse_registry(const char *url, struct error *err);

bool wrap_is_variable_name(const char *name, size_t length);
