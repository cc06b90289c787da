#include "front/e2b/formats.h"

#include <arpa/inet.h>
#include <microhttpd.h>

#include "base/base64.h"
#include "base/sha256.h"

#define FRAME_HEAD 5

json_t *object_parse(struct bytes text, struct error *err)
{
    json_t *object = text.size ? json_load_bounded(text.data, text.size, 0) : json_object();
    if (json_is_object(object))
        return object;
    json_decref(object);
    error_set(err, EINVAL, "the request is not a JSON object of at most %d values, free of NULs",
              JSON_VALUES_MAX);
    return NULL;
}

ssize_t frame_parse(struct bytes input, json_t **message, struct error *err)
{
    uint32_t size;
    if (input.size < FRAME_HEAD)
        return 0;
    memcpy(&size, input.data + 1, sizeof size);
    size = ntohl(size);
    if (*input.data != FRAME_MESSAGE)
        return fail(err, EINVAL, "a frame has flags; send it without compression");
    if (size > FRAME_MAX)
        return fail(err, E2BIG, "a frame is over 32 MiB; send less at a time");
    if (input.size - FRAME_HEAD < size)
        return 0;
    *message = object_parse((struct bytes){ input.data + FRAME_HEAD, size }, err);
    return *message ? FRAME_HEAD + (ssize_t)size : error_result(err);
}

void frame_write(struct buffer *out, uint8_t flag, const json_t *message)
{
    scoped_free char *text = json_dumps(message, JSON_COMPACT);
    buffer_append(out, &flag, 1);
    buffer_append(out, &(uint32_t){ htonl((uint32_t)strlen(text)) }, sizeof(uint32_t));
    buffer_append_text(out, text);
}

static char *decode(char *text)
{
    for (char *at = text; (at = strchr(at, '+'));)
        *at = ' ';
    MHD_http_unescape(text);
    return text;
}

/* The SDKs encode each name and value, and then the list of them. */
bool metadata_matches(const json_t *metadata, const char *filter)
{
    scoped_free char *copy = xstrdup(filter);
    scoped_strings pairs = { 0 };
    strings_split(&pairs, decode(copy), "&");
    for (size_t i = 0; i < pairs.count; i++) {
        char *value = pairs.items[i], *name = decode(strsep(&value, "="));
        const char *held = json_member_text(metadata, name);
        if (!held || !value || !text_equal(held, decode(value)))
            return false;
    }
    return true;
}

char *signature_of(const char *path, bool writes, const char *user, const char *token,
                   const char *expiry)
{
    scoped_free char *text = xformat("%s:%s:%s:%s%s%s", path, writes ? "write" : "read", user,
                                     token, expiry ? ":" : "", expiry ? expiry : "");
    scoped_buffer encoded = { 0 };
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA2_CTX hash;
    SHA256Init(&hash);
    SHA256Update(&hash, (const uint8_t *)text, strlen(text));
    SHA256Final(digest, &hash);
    base64_encode(&encoded, digest, sizeof digest);
    return xformat("v1_%.*s", (int)strcspn(buffer_text(&encoded), "="), encoded.data);
}

bool secret_matches(const char *given, const char *expected)
{
    return given && text_equal(sha256_of(bytes_of(given)).text, sha256_of(bytes_of(expected)).text);
}

char *path_from_home(const char *home, const char *path)
{
    scoped_strings parts = { 0 };
    scoped_buffer out = { 0 };
    strings_split(&parts, *path == '/' ? "" : home, "/");
    strings_split(&parts, path + (*path == '~' && strchr("/", path[1])), "/");
    for (size_t i = 0; i < parts.count; i++) {
        const char *slash = strrchr(buffer_text(&out), '/');
        if (path_is_name(parts.items[i]))
            buffer_printf(&out, "/%s", parts.items[i]);
        else if (text_equal(parts.items[i], "..") && slash)
            out.length = (size_t)(slash - out.data);
    }
    return xstrdup(out.length ? buffer_text(&out) : "/");
}
