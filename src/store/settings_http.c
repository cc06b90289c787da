#include "store/settings.h"

#include <errno.h>

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

static int check_host(const char *value, struct error *err)
{
    bool plain = !value[strspn(value, NAME_LETTERS)];
    bool bracketed = *value == '[' && value[strlen(value) - 1] == ']';
    if (!plain && !bracketed && !text_equal(value, "*"))
        return fail(err, EINVAL, "'%.80s' is not a host name; leave out the scheme and the port",
                    value);
    return 0;
}

static int check_origin(const char *value, struct error *err)
{
    const char *host = strstr(value, "://");
    if (!host || host == value || !host[3] || host[3 + strspn(host + 3, NAME_LETTERS ":[]")])
        return fail(err, EINVAL, "'%.80s' is not an origin; write it like https://NAME[:PORT]",
                    value);
    return 0;
}

/* clang-format off */
const struct setting settings_http[] = {
    { "token-file", SETTING_PATH, SETTING_AT(http.token_file), .placeholder = "FILE",
      .default_note = "http-tokens in the state directory, made on first use",
      .help = "Bearer tokens for --http, one a line. Each has sandboxes of its own." },
    { "http-token", SETTING_TEXT, SETTING_AT(http.token), .placeholder = "TOKEN",
      .help = "One bearer token, instead of the file. Use the variable: others can see a flag." },
    { "http-no-token", SETTING_SWITCH, SETTING_AT(http.no_token), .initial = "off",
      .help = "Serve HTTP to whoever can connect, with no token." },
    { "tls-cert", SETTING_PATH, SETTING_AT(http.tls_cert), .placeholder = "FILE",
      .help = "Serve HTTPS with this certificate chain, in PEM." },
    { "tls-key", SETTING_PATH, SETTING_AT(http.tls_key), .placeholder = "FILE",
      .help = "The certificate's private key, in PEM." },
    { "http-host", SETTING_TEXT, SETTING_AT(http.hosts), .placeholder = "NAME", .separators = ",",
      .check = check_host,
      .help = "A name by which clients reach the server, besides localhost and its address; * for any." },
    { "http-origin", SETTING_TEXT, SETTING_AT(http.origins), .placeholder = "URL",
      .separators = ",", .check = check_origin,
      .help = "A web origin whose pages may call the server, besides its own." },
    { "http-connections", SETTING_COUNT, SETTING_AT(http.max_connections), .placeholder = "N",
      .initial = "1024", .min = 1, .max = 65536, .help = "The most HTTP connections at once." },
    { "http-timeout", SETTING_DURATION, SETTING_AT(http.timeout_ms), .placeholder = "TIME",
      .initial = "30s", .min = 1000, .max = 3600000,
      .help = "How long an HTTP client may take to send a request, or stop reading the answer." },
    { "http-drain", SETTING_DURATION, SETTING_AT(http.drain_ms), .placeholder = "TIME",
      .initial = "55s", .max = 86400000,
      .help = "How long calls in progress may go on after SIGTERM." },
    { 0 },
};
/* clang-format on */

void http_settings_secret_paths(const struct http_settings *settings, struct strings *paths)
{
    if (settings->token_file)
        strings_add(paths, settings->token_file);
    if (settings->tls_key)
        strings_add(paths, settings->tls_key);
}
