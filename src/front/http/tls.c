#include "front/http/tls.h"

#include <dlfcn.h>
#include <event2/bufferevent_ssl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include "base/fd.h"
#include "front/http/library.h"

/* clang-format off */
#define TLS_FUNCTIONS(X) \
    X(bufferevent_openssl_socket_new) X(ERR_clear_error) X(ERR_get_error) \
    X(ERR_reason_error_string) X(SSL_CTX_check_private_key) X(SSL_CTX_ctrl) X(SSL_CTX_free) \
    X(SSL_CTX_new) X(SSL_CTX_set_default_passwd_cb_userdata) X(SSL_CTX_set_options) \
    X(SSL_CTX_use_certificate_chain_file) X(SSL_CTX_use_PrivateKey_file) X(SSL_new) \
    X(TLS_server_method)
/* clang-format on */

struct tls_server {
#define DECLARE(name) __typeof__(name) *(name);
    TLS_FUNCTIONS(DECLARE)
    SSL_CTX *context;
};

/* The binding brings the OpenSSL that it was built with. */
static int load(struct tls_server *tls, struct error *err)
{
    void *handle = libevent_open("openssl", err);
    if (!handle)
        return fail_context(err, "cannot serve HTTPS");
    bool found = true;
#define FIND(name) found &= (tls->name = dlsym(handle, #name)) != NULL;
    TLS_FUNCTIONS(FIND)
    return found ? 0 : fail(err, ENOTSUP, "to serve HTTPS, install OpenSSL 1.1.1 or newer");
}

static int refuse_file(const struct tls_server *tls, const char *flag, const char *path,
                       const char *wanted, struct error *err)
{
    if (access(path, R_OK) < 0)
        return fail(err, errno, "%s: cannot read %.500s: %m", flag, path);
    const char *reason = tls->ERR_reason_error_string(tls->ERR_get_error());
    return fail(err, EINVAL, "%s: cannot use %.500s (%s); give %s, in PEM", flag, path,
                reason ? reason : "unknown format", wanted);
}

static int configure(struct tls_server *tls, const char *cert_path, const char *key_path,
                     struct error *err)
{
    SSL_CTX *context = tls->context = tls->SSL_CTX_new(tls->TLS_server_method());
    if (!context ||
        !tls->SSL_CTX_ctrl(context, SSL_CTRL_SET_MIN_PROTO_VERSION, TLS1_2_VERSION, NULL))
        return fail(err, ENOTSUP, "cannot set up TLS; check OpenSSL's configuration");
    tls->SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
    tls->SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* Or it would prompt for one. */
    if (tls->SSL_CTX_use_certificate_chain_file(context, cert_path) != 1)
        return refuse_file(tls, "--tls-cert", cert_path, "a certificate chain", err);
    if (tls->SSL_CTX_use_PrivateKey_file(context, key_path, SSL_FILETYPE_PEM) != 1 ||
        tls->SSL_CTX_check_private_key(context) != 1)
        return refuse_file(tls, "--tls-key", key_path, "the certificate's key with no passphrase",
                           err);
    return 0;
}

struct tls_server *tls_server_new(const char *cert_path, const char *key_path, struct error *err)
{
    struct tls_server *tls = xalloc(sizeof *tls);
    if (load(tls, err) == 0 && configure(tls, cert_path, key_path, err) == 0)
        return tls;
    tls_server_free(tls);
    return NULL;
}

void tls_server_free(struct tls_server *tls)
{
    if (tls && tls->context)
        tls->SSL_CTX_free(tls->context);
    free(tls);
}

struct bufferevent *tls_server_stream(struct tls_server *tls, struct event_base *base)
{
    tls->ERR_clear_error(); /* One connection's failure must not be taken for another's. */
    SSL *ssl = tls->SSL_new(tls->context);
    struct bufferevent *stream =
        ssl ? tls->bufferevent_openssl_socket_new(base, -1, ssl, BUFFEREVENT_SSL_ACCEPTING,
                                                  BEV_OPT_CLOSE_ON_FREE)
            : NULL;
    if (!stream)
        abort(); /* Out of memory. Given NULL, evhttp would go on without TLS. */
    return stream;
}
