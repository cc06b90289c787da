/* A registry's demand for a log-in, its token, and Docker's config.json. The linker puts this
 * file's http_fetch() in the real one's place, so nothing is connected to. */
#include "fuzz.h"

#include "base/file.h"
#include "storage/image/tool/login.h"

int fake_http_fetch(CURL *curl, const struct http_request *request, struct http_response *response,
                    struct error *err) __asm__("__wrap_http_fetch");

static const json_t *token_answer;

int fake_http_fetch(CURL *curl, const struct http_request *request, struct http_response *response,
                    struct error *err)
{
    (void)curl, (void)err;
    require(!request->authorization || !strpbrk(request->authorization, "\r\n"));
    response->status = json_dumpfd(token_answer, request->body_fd, 0) == 0 ? 200 : 401;
    return 0;
}

/* The input is [CHALLENGE, TOKEN_ANSWER, CONFIG]. Nothing in it may add a header. */
static void run_login(struct bytes input)
{
    struct error err;
    scoped_json *parts = json_loadb(input.data, input.size, 0, NULL);
    scoped_free char *config = json_dumps(json_array_get(parts, 2), 0), *authorization = NULL;
    const char *challenge = json_string_value(json_array_get(parts, 0));
    scoped_reference reference = { 0 };
    scoped_fd dir_fd = folder_make(AT_FDCWD, fuzz_folder(), 0700);
    unlinkat(dir_fd, "config.json", 0);
    require(!config || file_write(dir_fd, "config.json", config, strlen(config), 0600) == 0);
    require(reference_parse(&reference, "r.test/a", &err) == 0);
    token_answer = json_array_get(parts, 1);
    if (challenge &&
        login_answer(NULL, &reference, "https://r.test", challenge, &authorization, &err) == 0)
        require(!strpbrk(authorization, "\r\n"));
}

/* Neither the user's own log-ins nor any credential helper can be found. */
static void build_login(struct buffer *out)
{
    (void)out;
    setenv("DOCKER_CONFIG", fuzz_folder(), 1);
    setenv("PATH", fuzz_folder(), 1);
}

const struct target targets_login[] = {
    { "login", run_login,
      TEXTS("[\"Bearer realm=\\\"https://r.test/t?a\\\",service=r\",{\"token\":\"t\"},"
            "{\"auths\":{\"https://r.test/v1/\":{\"auth\":\"YTpi\"}}}]",
            "[\"Bearer Realm=https://r.test\",{\"access_token\":\"t\"},"
            "{\"auths\":{\"r.test\":{\"identitytoken\":\"i\"}}}]",
            "[\" Basic\",0,{\"auths\":{\"r.test\":{\"username\":\"a\",\"password\":\"b\"}}}]"),
      build_login,
      TEXTS("\r\n", "realm=", "\"", "localhost", "<token>", "index.docker.io", "credsStore"),
      .cost = 2 },
    { 0 },
};
