#include "storage/image/tool/http.h"

#include <arpa/inet.h>
#include <strings.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/strings.h"
#include "config.h"
#include "storage/image/tool/news.h"

#define REDIRECTS_MAX 10
#define ATTEMPTS_MAX 5
#define FIRST_PAUSE_MS 250
#define PAUSE_MAX_MS (30 * SECOND_MS)
#define CONNECT_SECONDS 20L
#define STALL_SECONDS 60L
#define STALL_BYTES_A_SECOND 100L
#define COMPLAINT_MAX (4 * KIB)
#define NEWS_EVERY_MS 100

struct transfer {
    CURL *curl;
    const struct http_request *request;
    struct http_response *response;
    uint64_t stored; /* Of the body, over all attempts. */
    bool answered;   /* This attempt has brought some of it. */
    uint64_t told_ms;
    struct error *abort; /* Why we ended the transfer ourselves, if its code is set. */
};

void http_response_fini(struct http_response *response)
{
    buffer_fini(&response->challenge);
    buffer_fini(&response->complaint);
    *response = (struct http_response){ 0 };
}

/* "" if the URL has no such part. */
static char *url_part(const char *url, CURLUPart part)
{
    char *found = NULL;
    CURLU *parsed = curl_url();
    if (curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK)
        curl_url_get(parsed, part, &found, CURLU_DEFAULT_PORT);
    char *copy = xstrdup(found ? found : "");
    curl_free(found);
    curl_url_cleanup(parsed);
    return copy;
}

/* What messages show of a URL, whose query may hold a secret. */
static char *url_origin(const char *url)
{
    scoped_free char *scheme = url_part(url, CURLUPART_SCHEME);
    scoped_free char *host = url_part(url, CURLUPART_HOST), *port = url_part(url, CURLUPART_PORT);
    return xformat("%s://%s:%s", scheme, host, port);
}

bool http_is_loopback(const char *url)
{
    struct in_addr address;
    scoped_free char *host = url_part(url, CURLUPART_HOST);
    return text_equal(host, "localhost") || text_equal(host, "[::1]") ||
           (inet_pton(AF_INET, host, &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

static size_t take_header(char *line, size_t one, size_t size, void *user)
{
    static const char name[] = "WWW-Authenticate:";
    struct buffer *challenge = user;
    if (size >= sizeof name && strncasecmp(line, name, sizeof name - 1) == 0 && !challenge->length)
        buffer_append(challenge, line + sizeof name - 1, size - (sizeof name - 1));
    return one * size;
}

static int store_body(struct transfer *self, long status, const char *data, size_t size)
{
    const struct http_request *request = self->request;
    /* A server that ignores the range starts again. */
    if (!self->answered && status == 200 && self->stored) {
        self->stored = 0;
        if (ftruncate(request->body_fd, 0) < 0 || lseek(request->body_fd, 0, SEEK_SET) < 0)
            return fail(self->abort, errno, "cannot store the download: %m");
    }
    self->answered = true;
    if ((self->stored += size) > request->max_bytes)
        return fail(self->abort, EFBIG, "the server sent more than the %ju bytes expected",
                    (uintmax_t)request->max_bytes);
    if (fd_write_all(request->body_fd, data, size) < 0)
        return fail(self->abort, errno, "cannot store the download: %m");
    if (request->label && clock_now_ms() - self->told_ms >= NEWS_EVERY_MS) {
        self->told_ms = clock_now_ms();
        news_progress(request->label, self->stored, request->max_bytes);
    }
    return 0;
}

static size_t take_body(char *data, size_t one, size_t size, void *user)
{
    struct transfer *self = user;
    long status = 0;
    curl_easy_getinfo(self->curl, CURLINFO_RESPONSE_CODE, &status);
    if (status == 200 || status == 206)
        return store_body(self, status, data, size) < 0 ? 0 : one * size;
    if (self->response->complaint.length >= COMPLAINT_MAX)
        return 0;
    buffer_append(&self->response->complaint, data, size);
    return one * size;
}

static struct curl_slist *add_header(struct curl_slist *headers, const char *name,
                                     const char *value)
{
    scoped_free char *line = value ? xformat("%s: %s", name, value) : NULL;
    return line ? curl_slist_append(headers, line) : headers;
}

static CURLcode perform(struct transfer *self, const char *url, bool authorized, char *problem)
{
    const struct http_request *request = self->request;
    CURL *curl = self->curl;
    const char *authorities = getenv("SSL_CERT_FILE");
    scoped_free char *range = self->stored ? xformat("%ju-", (uintmax_t)self->stored) : NULL;
    struct curl_slist *headers = add_header(NULL, "Accept", request->accept);
    headers = add_header(headers, "Authorization", authorized ? request->authorization : NULL);
    http_response_fini(self->response);
    self->answered = false;
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, problem);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "cubby/" CUBBY_VERSION);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_RANGE, range);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, STALL_BYTES_A_SECOND);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, &self->response->challenge);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, self);
    if (request->form)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request->form);
    if (authorities && *authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    if (http_is_loopback(url))
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    CURLcode code = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, NULL);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &self->response->status);
    curl_slist_free_all(headers);
    /* We stop reading an endless error page; its status still counts. */
    return code == CURLE_WRITE_ERROR && !self->abort->code ? CURLE_OK : code;
}

/* EAGAIN marks what is worth another attempt. */
static int describe_failure(CURLcode code, const char *url, const char *problem, struct error *err)
{
    scoped_free char *origin = url_origin(url);
    const char *reason = *problem ? problem : curl_easy_strerror(code);
    switch (code) {
    case CURLE_SSL_CONNECT_ERROR:
        return fail(err, http_is_loopback(url) ? EPROTO : EAGAIN, "%.200s: %s", origin, reason);
    case CURLE_PEER_FAILED_VERIFICATION:
        return fail(err, EPERM, "%.200s: %s; for a private authority, set SSL_CERT_FILE", origin,
                    reason);
    case CURLE_PARTIAL_FILE:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
    case CURLE_GOT_NOTHING:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_HTTP2:
    case CURLE_HTTP2_STREAM:
        return fail(err, EAGAIN, "%.200s: %s", origin, reason);
    default:
        return fail(err, EIO, "cannot reach %.200s: %s", origin, reason);
    }
}

static int attempt(struct transfer *self, struct error *err)
{
    scoped_free char *url = xstrdup(self->request->url), *home = url_origin(url);
    bool local = true;
    for (int hops = 0; hops <= REDIRECTS_MAX; hops++) {
        char problem[CURL_ERROR_SIZE] = "", *next = NULL;
        scoped_free char *origin = url_origin(url);
        local = local && http_is_loopback(url);
        if (!text_starts(origin, "https://") && !(local && text_starts(origin, "http://")))
            return fail(err, EPERM, "the registry refers to %.200s, which is not HTTPS", origin);
        curl_easy_reset(self->curl);
        CURLcode code = perform(self, url, text_equal(origin, home), problem);
        if (self->abort->code)
            return fail(err, self->abort->code, "%s", self->abort->text);
        if (code != CURLE_OK)
            return describe_failure(code, url, problem, err);
        curl_easy_getinfo(self->curl, CURLINFO_REDIRECT_URL, &next);
        /* Only the server that we meant to ask can ask us to log in. */
        if (!text_equal(origin, home))
            buffer_fini(&self->response->challenge);
        if (!next || self->request->form)
            return 0;
        free(url);
        url = xstrdup(next);
    }
    return fail(err, ELOOP, "the registry redirects more than %d times", REDIRECTS_MAX);
}

static bool is_passing(long status)
{
    return status == 408 || status == 429 || status == 500 || (status >= 502 && status <= 504);
}

int http_fetch(CURL *curl, const struct http_request *request, struct http_response *response,
               struct error *err)
{
    struct transfer self = { curl, request, response, .abort = &(struct error){ 0 } };
    for (unsigned tries = 1;; tries++) {
        int result = attempt(&self, err);
        bool again = result < 0 ? result == -EAGAIN : is_passing(response->status);
        if (result == -EAGAIN && tries == ATTEMPTS_MAX) {
            err->code = EIO;
            return fail_context(err, "gave up after %u attempts", tries);
        }
        if (!again || tries == ATTEMPTS_MAX)
            return result;
        curl_off_t asked = 0;
        curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &asked);
        uint64_t asked_ms = (uint64_t)MIN(MAX(asked, 0), 3600) * SECOND_MS;
        clock_sleep_ms(
            (unsigned)MIN(MAX(asked_ms, (uint64_t)FIRST_PAUSE_MS << (tries - 1)), PAUSE_MAX_MS));
    }
}
