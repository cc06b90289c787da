#include "storage/image/tool/credentials.h"

#include "base/base64.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/program.h"
#include "storage/image/reference.h"
#include "store/json.h"
#include "store/settings.h"

#define HUB_ADDRESS "https://index.docker.io/v1/"
#define CONFIG_MAX MIB
#define PATIENCE_MS (2 * MINUTE_MS) /* A helper may ask for a passphrase. */

void credentials_fini(struct credentials *credentials)
{
    free(take(credentials->basic));
    free(take(credentials->refresh_token));
}

static char *encode_basic(const void *pair, size_t size)
{
    scoped_buffer encoded = { 0 };
    base64_encode(&encoded, pair, size);
    return xstrdup(buffer_text(&encoded));
}

static void set_login(struct credentials *credentials, const char *user, const char *secret)
{
    if (!user || !secret || !*secret)
        return;
    scoped_free char *pair = xformat("%s:%s", user, secret);
    if (text_equal(user, "<token>"))
        credentials->refresh_token = xstrdup(secret);
    else
        credentials->basic = encode_basic(pair, strlen(pair));
}

/* Keys are written as a host, or as a URL. */
static const json_t *entry_for(json_t *table, const char *registry)
{
    const char *key;
    json_t *value;
    json_object_foreach (table, key, value) {
        const char *scheme_end = strstr(key, "://"), *start = scheme_end ? scheme_end + 3 : key;
        scoped_free char *host = xstrndup(start, strcspn(start, "/"));
        if (text_equal(text_equal(host, "index." DOCKER_HUB) ? DOCKER_HUB : host, registry))
            return value;
    }
    return NULL;
}

static int ask_helper(const char *helper, const char *registry, struct credentials *credentials,
                      struct error *err)
{
    scoped_free char *program = xformat("docker-credential-%s", helper);
    const char *address = text_equal(registry, DOCKER_HUB) ? HUB_ADDRESS : registry;
    scoped_strings argv = { 0 };
    scoped_program_result answer = { 0 };
    if (strchr(helper, '/'))
        return fail(err, EINVAL, "'%.100s' is not the name of a credential helper", helper);
    words_add(&argv, WORDS(program, "get"));
    const struct program_call call = { &argv, .input = bytes_of(address), .timeout_ms = PATIENCE_MS,
                                       .interactive = true };
    if (program_try(&call, &answer, err) < 0)
        return fail_context(err, "cannot run %.100s, which Docker's config.json names", program);
    if (answer.status && strstr(buffer_text(&answer.out), "credentials not found"))
        return 0;
    scoped_json *login = answer.status ? NULL : json_loads(buffer_text(&answer.out), 0, NULL);
    if (!login) /* What it printed may hold a secret. */
        return fail(err, EIO, "%.100s failed; try `echo %s | %.100s get`", program, address,
                    program);
    set_login(credentials, json_member_text(login, "Username"), json_member_text(login, "Secret"));
    return 0;
}

static void read_stored(const json_t *entry, struct credentials *credentials)
{
    const char *auth = json_member_text(entry, "auth");
    scoped_buffer pair = { 0 };
    if (auth && base64_decode(&pair, auth, strlen(auth)) && pair.length)
        credentials->basic = encode_basic(pair.data, pair.length);
    else
        set_login(credentials, json_member_text(entry, "username"),
                  json_member_text(entry, "password"));
    if (!credentials->refresh_token)
        set_login(credentials, "<token>", json_member_text(entry, "identitytoken"));
}

int credentials_find(const char *registry, struct credentials *credentials, struct error *err)
{
    const char *folder = getenv("DOCKER_CONFIG");
    scoped_free char *home = settings_home();
    scoped_free char *path = folder && *folder ? xformat("%s/config.json", folder)
                             : home            ? xformat("%s/.docker/config.json", home)
                                               : NULL;
    scoped_buffer text = { 0 };
    if (path && file_read(AT_FDCWD, path, CONFIG_MAX, &text) < 0 && errno != ENOENT)
        return fail(err, errno, "cannot read %.600s: %m", path);
    if (!text.length)
        return 0;
    json_error_t problem;
    scoped_json *config = json_loads(buffer_text(&text), 0, &problem);
    if (!config)
        return fail(err, EINVAL, "%.600s is not JSON, at line %d", path, problem.line);
    const char *helper =
        json_string_value(entry_for(json_object_get(config, "credHelpers"), registry));
    if (!helper)
        helper = json_member_text(config, "credsStore");
    if (helper && *helper && ask_helper(helper, registry, credentials, err) < 0)
        return error_result(err);
    if (!credentials->basic && !credentials->refresh_token)
        read_stored(entry_for(json_object_get(config, "auths"), registry), credentials);
    return 0;
}
