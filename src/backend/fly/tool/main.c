/* cubby-fly METHOD API PATH TIMEOUT_MS: one request to the Machines API, for api.c.
 *
 *   stdin    the Authorization header's value, a newline, and the body if there is one
 *   stdout   "STATUS RETRY_AFTER_SECONDS", a newline, and the body
 *
 * If no whole answer came, it says why on stderr and exits with 1. It follows no redirect. */
#include <curl/curl.h>
#include <stdio.h>

#include "backend/fly/settings.h"
#include "base/file.h"
#include "config.h"

#define BODY_MAX (32 * MIB)
#define CONNECT_SECONDS 15L

static size_t take_body(char *data, size_t one, size_t size, void *user)
{
    struct buffer *body = user;
    if (body->length + size > BODY_MAX)
        return 0;
    buffer_append(body, data, size);
    return one * size;
}

static void aim(CURL *curl, const char *api, const char *path)
{
    bool is_socket = text_starts(api, FLY_API_SOCKET);
    const char *authorities = getenv("SSL_CERT_FILE");
    int length = (int)strlen(api);
    scoped_free char *url =
        is_socket ? xformat("http://localhost%s", path)
                  : xformat("%.*s%s", length - (length && api[length - 1] == '/'), api, path);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    if (is_socket)
        curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, api + strlen(FLY_API_SOCKET));
    if (!text_starts(url, "https://")) /* A proxy would see the token. */
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    if (authorities && *authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
}

static int exchange(CURL *curl, const char *method, const char *authorization, const char *body)
{
    char problem[CURL_ERROR_SIZE] = "";
    scoped_buffer reply = { 0 };
    scoped_free char *header = xformat("Authorization: %s", authorization);
    struct curl_slist *headers = curl_slist_append(NULL, header);
    headers = curl_slist_append(headers, "Content-Type: application/json");
    headers = curl_slist_append(headers, "Expect:");
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    if (text_equal(method, "POST"))
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "cubby/" CUBBY_VERSION);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, problem);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply);
    CURLcode code = curl_easy_perform(curl);
    long status = 0;
    curl_off_t retry_after = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_slist_free_all(headers);
    if (code != CURLE_OK) {
        fprintf(stderr, "%s\n", *problem ? problem : curl_easy_strerror(code));
        return 1;
    }
    return dprintf(STDOUT_FILENO, "%ld %jd\n", status, (intmax_t)retry_after) < 0 ||
           fd_write_all(STDOUT_FILENO, reply.data, reply.length) < 0;
}

int main(int argc, char **argv)
{
    scoped_buffer input = { 0 };
    while (argc == 5 && input.length <= BODY_MAX && buffer_read(&input, STDIN_FILENO, MIB) > 0)
        continue;
    char *authorization = buffer_text(&input), *end = strchr(authorization, '\n');
    CURL *curl = end ? curl_easy_init() : NULL;
    if (!curl) {
        fputs("cubby-fly is started by cubby.\n", stderr);
        return 2;
    }
    *end = '\0';
    aim(curl, argv[2], argv[3]);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, strtol(argv[4], NULL, 10));
    int code = exchange(curl, argv[1], authorization, end + 1);
    curl_easy_cleanup(curl);
    curl_global_cleanup();
    return code;
}
