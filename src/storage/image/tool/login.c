#include "storage/image/tool/login.h"

#include <strings.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "storage/image/tool/credentials.h"
#include "storage/image/tool/oci.h"

#define BLANKS " \t\r\n"

/* The value of `name` in a list such as: realm="https://host/token",service=host */
static char *challenge_value(const char *next, const char *name)
{
    while (*(next += strspn(next, BLANKS ","))) {
        size_t length = strcspn(next, "=");
        bool wanted = length == strlen(name) && strncasecmp(next, name, length) == 0;
        next += length + (next[length] != '\0');
        bool quoted = *next == '"';
        next += quoted;
        length = strcspn(next, quoted ? "\"" : BLANKS ",");
        if (wanted)
            return xstrndup(next, length);
        next += length + (next[length] != '\0');
    }
    return NULL;
}

static void add_field(CURL *curl, struct buffer *form, const char *name, const char *value)
{
    char *escaped = value ? curl_easy_escape(curl, value, 0) : NULL;
    if (escaped)
        buffer_printf(form, "%s%s=%s", form->length ? "&" : "", name, escaped);
    curl_free(escaped);
}

static int read_token(int fd, char **authorization, struct error *err)
{
    scoped_json *answer = NULL;
    lseek(fd, 0, SEEK_SET);
    oci_read_document(fd, NULL, &answer, err);
    const char *token = json_member_text(answer, "token");
    if (!token || !*token)
        token = json_member_text(answer, "access_token");
    if (!token || !*token || strpbrk(token, BLANKS))
        return fail(err, EBADMSG, "the registry's log-in service sent no token");
    *authorization = xformat("Bearer %s", token);
    return 0;
}

static int fetch_token(CURL *curl, const struct reference *reference, const char *realm,
                       const char *service, const struct credentials *credentials,
                       char **authorization, struct error *err)
{
    scoped_buffer form = { 0 };
    scoped_free char *scope = xformat("repository:%s:pull", reference->repository);
    add_field(curl, &form, "service", service);
    add_field(curl, &form, "scope", scope);
    scoped_free char *url =
        xformat("%s%c%s", realm, strchr(realm, '?') ? '&' : '?', buffer_text(&form));
    scoped_free char *basic = credentials->basic ? xformat("Basic %s", credentials->basic) : NULL;
    scoped_fd body = memfd_create("token", MFD_CLOEXEC);
    struct http_request request = { url, .authorization = basic, .body_fd = body,
                                    .max_bytes = MIB };
    if (credentials->refresh_token) {
        add_field(curl, &form, "grant_type", "refresh_token");
        add_field(curl, &form, "client_id", "cubby");
        add_field(curl, &form, "refresh_token", credentials->refresh_token);
        request.url = realm;
        request.authorization = NULL;
        request.form = buffer_text(&form);
    }
    scoped_http_response response = { 0 };
    if (http_fetch(curl, &request, &response, err) < 0)
        return fail_context(err, "cannot log in");
    if (response.status != 200)
        return fail(err, EACCES,
                    "the registry's log-in service answered HTTP %ld; check the name, and your "
                    "log-in for %s in Docker's config.json",
                    response.status, reference->registry);
    return read_token(body, authorization, err);
}

static struct error trouble;

void login_explain(struct error *err)
{
    if (trouble.code)
        error_append(err, ". No log-in was sent: %s", trouble.text);
}

int login_answer(CURL *curl, const struct reference *reference, const char *registry_url,
                 const char *challenge, char **authorization, struct error *err)
{
    scoped_credentials credentials = { 0 };
    challenge += strspn(challenge, BLANKS);
    /* A public image needs no log-in, so a broken helper matters only if the pull is refused. */
    bool known = credentials_find(reference->registry, &credentials, &trouble) == 0;
    if (strncasecmp(challenge, "Basic", strlen("Basic")) == 0) {
        if (!known)
            return fail(err, trouble.code, "%s", trouble.text);
        if (!credentials.basic)
            return fail(err, EACCES, "%s wants a log-in; add one to Docker's config.json",
                        reference->registry);
        *authorization = xformat("Basic %s", credentials.basic);
        return 0;
    }
    const char *values = challenge + strcspn(challenge, BLANKS);
    scoped_free char *realm = challenge_value(values, "realm");
    scoped_free char *service = challenge_value(values, "service");
    if (strncasecmp(challenge, "Bearer", strlen("Bearer")) != 0 || !realm)
        return fail(err, ENOTSUP, "the registry wants a kind of log-in other than basic or token");
    if (http_is_loopback(realm) && !http_is_loopback(registry_url))
        return fail(err, EPERM, "the registry names a log-in service on this machine");
    if (fetch_token(curl, reference, realm, service, &credentials, authorization, err) == 0)
        return 0;
    login_explain(err);
    return error_result(err);
}
