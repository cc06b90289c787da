/* The settings of the HTTP server and the dashboard. */
#pragma once

#include "base/strings.h"

struct http_settings {
    char *token_file; /* NULL for the default, which is made on first use. */
    char *token;      /* One token, instead of the file's. */
    bool no_token;
    char *tls_cert, *tls_key;
    struct strings hosts, origins;
    uint64_t max_connections, timeout_ms, drain_ms;
};

/* Adds the files that hold secrets, as they were given. */
void http_settings_secret_paths(const struct http_settings *settings, struct strings *paths);
