#include "backend/fly/token.h"

#include "backend/backend.h"
#include "base/file.h"

#define TOKEN_MAX (64 * KIB)
#define SPACES " \t\r\n"
#define TELLING_LENGTH 8 /* So much of a token in a row is masked. */

static bool is_macaroon(const char *piece)
{
    return text_starts(piece, "fm1r_") || text_starts(piece, "fm1a_") || text_starts(piece, "fm2_");
}

char *fly_token_parse(const char *text)
{
    scoped_strings words = { 0 }, pieces = { 0 }, macaroons = { 0 };
    strings_split(&words, text, SPACES);
    bool has_scheme = words.count == 2 && (strcasecmp(words.items[0], "FlyV1") == 0 ||
                                           strcasecmp(words.items[0], "Bearer") == 0);
    if (words.count != 1U + has_scheme || strlen(text) > TOKEN_MAX)
        return NULL;
    const char *token = words.items[has_scheme];
    for (const char *at = token; *at; at++)
        if (*at <= ' ' || *at > '~')
            return NULL;
    strings_split(&pieces, token, ",");
    for (size_t i = 0; i < pieces.count; i++)
        if (is_macaroon(pieces.items[i]))
            strings_add(&macaroons, pieces.items[i]);
    if (!macaroons.count)
        return xformat("Bearer %s", token);
    scoped_free char *joined = strings_join(&macaroons, ",");
    return xformat("FlyV1 %s", joined);
}

char *fly_token_load(const char *file, struct error *err)
{
    scoped_buffer stored = { 0 };
    if (file && file_read(AT_FDCWD, file, TOKEN_MAX, &stored) < 0) {
        int code = errno;
        error_set(err, ENOTSUP, "cannot read Fly's token from %.400s: %s", file, strerror(code));
        return NULL;
    }
    const char *text = file ? buffer_text(&stored) : getenv(FLY_TOKEN_VARIABLE);
    char *authorization = text ? fly_token_parse(text) : NULL;
    if (!authorization)
        error_set(err, ENOTSUP,
                  "%.400s does not hold a Fly token; put what `fly tokens create deploy` prints "
                  "in " FLY_TOKEN_VARIABLE " or in a --fly-token-file",
                  file ? file : FLY_TOKEN_VARIABLE);
    return authorization;
}

void fly_token_quote(const char *authorization, struct bytes said, struct error *err)
{
    const char *token = strchr(authorization, ' ') + 1;
    size_t token_length = strlen(token), run = MIN(token_length, TELLING_LENGTH);
    char masked[2 * KIB]; /* More than is quoted. */
    size_t size = MIN(said.size, sizeof masked);
    if (!size)
        return;
    const char *end = said.data + said.size - size;
    memcpy(masked, end, size);
    for (size_t i = 0; i + run <= size; i++)
        if (memmem(token, token_length, end + i, run))
            memset(masked + i, '*', run);
    program_quote((struct bytes){ masked, size }, err);
}
