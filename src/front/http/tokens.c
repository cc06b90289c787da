#include "front/http/tokens.h"

#include <stdio.h>
#include <strings.h>

#include "base/file.h"
#include "base/random.h"
#include "base/utf8.h"

#define DEFAULT_FILE "http-tokens"
#define FILE_MAX MIB
#define TOKENS_MAX 10000
#define TOKEN_MAX 1024
#define STRONG_LENGTH 16
#define SCHEME "Bearer "

struct tokens {
    struct context *context;
    bool unneeded;
    char *path; /* NULL if the list is fixed. */
    struct stat read_as;
    struct token_list list;
};

static void digest_of(const char *text, size_t size, uint8_t digest[SHA256_DIGEST_LENGTH])
{
    SHA2_CTX hash;
    SHA256Init(&hash);
    SHA256Update(&hash, (const uint8_t *)text, size);
    SHA256Final(digest, &hash);
}

/* Takes the same time whatever the secret is, and whichever token it matches. */
static const struct token *find(const struct token_list *list, const char *secret, size_t size)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    digest_of(secret, size, digest);
    size_t position = 0;
    for (size_t i = 0; i < list->count; i++) {
        volatile uint8_t difference = 0;
        for (size_t j = 0; j < sizeof digest; j++)
            difference |= digest[j] ^ list->items[i].digest[j];
        position |= (i + 1) & -(size_t)(difference == 0);
    }
    return position ? &list->items[position - 1] : NULL;
}

static int name_tenant(struct token *token, const char *name, struct error *err)
{
    if (!name) {
        char hex[SHA256_DIGEST_STRING_LENGTH];
        SHA256Data(token->digest, sizeof token->digest, hex);
        snprintf(token->tenant, sizeof token->tenant, "token-%.24s", hex);
    } else if (!text_equal(name, "*")) {
        size_t length = strlen(name);
        if (length > TENANT_MAX || strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-") < length ||
            *name == '-' || name[length - 1] == '-')
            return fail(err, EINVAL,
                        "an owner's name is * or up to %d of a-z, 0-9 and inner hyphens",
                        TENANT_MAX);
        memcpy(token->tenant, name, length + 1);
    }
    return 0;
}

static int add(struct token_list *list, const char *secret, const char *name, struct error *err)
{
    size_t length = 0;
    while (secret[length] > ' ' && secret[length] <= '~')
        length++;
    if (secret[length] || !length || length > TOKEN_MAX)
        return fail(err, EINVAL, "a token is from 1 to %d visible ASCII characters", TOKEN_MAX);
    if (list->count == TOKENS_MAX)
        return fail(err, EINVAL, "there are over %d tokens; remove some", TOKENS_MAX);
    struct token token = { .weak = length < STRONG_LENGTH };
    digest_of(secret, length, token.digest);
    for (size_t i = 0; i < list->count; i++)
        if (memcmp(list->items[i].digest, token.digest, sizeof token.digest) == 0)
            return fail(err, EINVAL, "this token is also on an earlier line; remove one");
    if (name_tenant(&token, name, err) < 0)
        return error_result(err);
    list->items = xrealloc(list->items, list->count + 1, sizeof token);
    list->items[list->count++] = token;
    return 0;
}

int token_list_parse(struct token_list *list, const char *text, size_t size, struct error *err)
{
    if (memchr(text, '\0', size))
        return fail(err, EINVAL, "it is not text; write one token a line");
    scoped_free char *copy = xstrndup(text, size);
    char *rest = copy, *line;
    for (size_t number = 1; (line = strsep(&rest, "\n")); number++) {
        scoped_strings words = { 0 };
        strings_split(&words, line, " \t\r");
        if (!words.count || *words.items[0] == '#')
            continue;
        if (words.count > 2)
            return fail(err, EINVAL, "line %zu: write a token, and at most its owner's name",
                        number);
        if (add(list, words.items[0], words.items[1], err) < 0)
            return fail_context(err, "line %zu", number);
    }
    return list->count ? 0 : fail(err, EINVAL, "it has no token; write one a line");
}

static int note_tenants(const struct tokens *tokens, struct error *err)
{
    const struct token_list *list = &tokens->list;
    for (size_t i = 1; i < list->count; i++) {
        if (text_equal(list->items[i].tenant, list->items[0].tenant))
            continue;
        const struct store *store = context_store(tokens->context, err);
        return store ? store_mark_shared(store, err) : error_result(err);
    }
    return 0;
}

/* After a failure no token is valid, since the change may have been meant to revoke one. */
static int read_file(struct tokens *tokens, struct error *err)
{
    scoped_buffer text = { 0 };
    tokens->list.count = 0;
    if (file_read(AT_FDCWD, tokens->path, FILE_MAX, &text) < 0)
        return fail(err, errno, "cannot read the token file %.600s: %m", tokens->path);
    if (token_list_parse(&tokens->list, buffer_text(&text), text.length, err) == 0 &&
        note_tenants(tokens, err) == 0)
        return 0;
    tokens->list.count = 0;
    return fail_context(err, "cannot use the token file %.600s", tokens->path);
}

static bool file_has_changed(struct tokens *tokens)
{
    struct stat now = { 0 }, before = tokens->read_as;
    stat(tokens->path, &now);
    tokens->read_as = now;
    return now.st_ino != before.st_ino || now.st_size != before.st_size ||
           now.st_ctim.tv_sec != before.st_ctim.tv_sec ||
           now.st_ctim.tv_nsec != before.st_ctim.tv_nsec;
}

/* Whole or not at all, and servers that start together agree on one. */
static int make_file(const char *path, struct error *err)
{
    scoped_free char *folder = NULL, *name = NULL, *draft = random_name(".cubby-", 16);
    scoped_free char *secret = random_name("cubby-", 32), *line = xformat("%s\n", secret);
    path_split(path, &folder, &name);
    scoped_fd dir_fd = folder_make(AT_FDCWD, folder, 0700);
    bool made = dir_fd >= 0 && file_replace(dir_fd, draft, line, strlen(line), true) == 0 &&
                (linkat(dir_fd, draft, dir_fd, name, 0) == 0 || errno == EEXIST);
    int code = errno;
    unlinkat(dir_fd, draft, 0);
    return made ? 0 : fail(err, code, "cannot make the token file %.600s: %m", path);
}

static int open_file(struct tokens *tokens, struct error *err)
{
    const struct settings *settings = tokens->context->settings;
    tokens->path = settings->http.token_file ? xstrdup(settings->http.token_file)
                                             : xformat("%s/" DEFAULT_FILE, settings->state_dir);
    /* Opening the store checks that nobody else could have put a token there. */
    if (!context_store(tokens->context, err) ||
        (access(tokens->path, F_OK) < 0 && make_file(tokens->path, err) < 0))
        return error_result(err);
    file_has_changed(tokens);
    if (read_file(tokens, err) < 0)
        return error_result(err);
    say("clients need a bearer token from %s", tokens->path);
    if (tokens->read_as.st_mode & (S_IROTH | S_IWOTH))
        say("warning: that file is open to other users; chmod 600 it");
    return 0;
}

static int choose(struct tokens *tokens, const char *operator_token, struct error *err)
{
    const struct http_settings *http = &tokens->context->settings->http;
    if (operator_token)
        return add(&tokens->list, operator_token, "*", err);
    if (http->no_token + !!http->token + !!http->token_file > 1)
        return fail(err, EINVAL, "set only one of --token-file, --http-token and --http-no-token");
    tokens->unneeded = http->no_token;
    if (http->no_token)
        say("warning: with no token, whoever can connect can use every sandbox");
    else if (http->token && add(&tokens->list, http->token, NULL, err) < 0)
        return fail_context(err, "--http-token");
    else if (!http->token && open_file(tokens, err) < 0)
        return error_result(err);
    bool weak = false;
    for (size_t i = 0; i < tokens->list.count; i++)
        weak |= tokens->list.items[i].weak;
    if (weak)
        say("warning: a token of under %d characters can be guessed", STRONG_LENGTH);
    return 0;
}

struct tokens *tokens_new(struct context *context, const char *operator_token, struct error *err)
{
    struct tokens *tokens = xalloc(sizeof *tokens);
    tokens->context = context;
    if (choose(tokens, operator_token, err) == 0)
        return tokens;
    tokens_free(tokens);
    return NULL;
}

void tokens_free(struct tokens *tokens)
{
    if (!tokens)
        return;
    free(tokens->path);
    free(tokens->list.items);
    free(tokens);
}

const struct token *tokens_check(struct tokens *tokens, const char *authorization)
{
    static const struct token anyone;
    struct error err;
    if (tokens->unneeded)
        return &anyone;
    if (!authorization || strncasecmp(authorization, SCHEME, strlen(SCHEME)) != 0)
        return NULL;
    if (tokens->path && file_has_changed(tokens) && read_file(tokens, &err) < 0) {
        say("%s. No token is accepted until that is put right", err.text);
        if (err.code != EINVAL && err.code != ENOENT && err.code != EACCES)
            tokens->read_as.st_ino = 0; /* It may pass, as when descriptors run out. */
    }
    const char *secret = authorization + strlen(SCHEME);
    secret += strspn(secret, " ");
    return find(&tokens->list, secret, strlen(secret));
}
