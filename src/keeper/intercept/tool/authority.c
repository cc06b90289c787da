#include "keeper/intercept/tool/authority.h"

#include <openssl/x509v3.h>

#include "base/random.h"
#include "policy/address.h"

#define DAY_SECONDS 86400L
#define AUTHORITY_DAYS 3650
#define LEAF_DAYS 30

struct extension {
    int nid;
    const char *value;
};

/* `extensions` end at a zero row. Without an `issuer` it signs itself. */
static X509 *issue(const struct authority *issuer, EVP_PKEY *key, const char *name, int days,
                   const struct extension *extensions)
{
    X509 *made = X509_new(), *above = issuer ? issuer->certificate : made;
    X509V3_CTX context;
    uint64_t serial;
    random_bytes(&serial, sizeof serial);
    /* A day back, since a virtual machine's clock may be behind. */
    bool whole = made && X509_set_version(made, X509_VERSION_3) &&
                 ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial | 1) &&
                 X509_gmtime_adj(X509_getm_notBefore(made), -DAY_SECONDS) &&
                 X509_gmtime_adj(X509_getm_notAfter(made), days * DAY_SECONDS) &&
                 X509_NAME_add_entry_by_txt(X509_get_subject_name(made), issuer ? "O" : "CN",
                                            MBSTRING_ASC, (const unsigned char *)name, -1, -1, 0) &&
                 X509_set_issuer_name(made, X509_get_subject_name(above)) &&
                 X509_set_pubkey(made, key);
    X509V3_set_ctx(&context, above, made, NULL, NULL, 0);
    for (; whole && extensions->nid; extensions++) {
        X509_EXTENSION *extension =
            X509V3_EXT_conf_nid(NULL, &context, extensions->nid, extensions->value);
        whole = extension && X509_add_ext(made, extension, -1);
        X509_EXTENSION_free(extension);
    }
    if (!whole || !X509_sign(made, issuer ? issuer->key : key, EVP_sha256()))
        X509_free(take(made));
    return made;
}

static bool is_address(const char *host)
{
    return address_parse(host, &(struct address){ 0 });
}

static void add_permitted(struct buffer *text, const char *host)
{
    if (is_address(host))
        buffer_printf(text, ",permitted;IP:%s/%s", host,
                      strchr(host, ':') ? "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"
                                        : "255.255.255.255");
    else
        buffer_printf(text, ",permitted;DNS:%s", host + (text_starts(host, "*.") ? 2 : 0));
}

bool authority_init(struct authority *authority, const struct strings *hosts)
{
    scoped_free char *name = random_name("cubby sandbox ", 12);
    scoped_buffer permitted = { 0 };
    /* A kind of name that is not mentioned would be unconstrained. */
    buffer_append_text(&permitted, "critical");
    add_permitted(&permitted, "invalid");
    add_permitted(&permitted, "0.0.0.0");
    for (size_t i = 0; i < hosts->count; i++)
        add_permitted(&permitted, hosts->items[i]);
    const struct extension extensions[] = {
        { NID_basic_constraints, "critical,CA:TRUE,pathlen:0" },
        { NID_key_usage, "critical,keyCertSign" },
        { NID_subject_key_identifier, "hash" },
        { NID_name_constraints, buffer_text(&permitted) },
        { 0 },
    };
    return (authority->key = EVP_EC_gen("P-256")) && (authority->leaf_key = EVP_EC_gen("P-256")) &&
           (authority->certificate = issue(NULL, authority->key, name, AUTHORITY_DAYS, extensions));
}

bool authority_vouch(const struct authority *authority, const char *host, SSL *ssl)
{
    scoped_free char *name = xformat("%s:%s", is_address(host) ? "IP" : "DNS", host);
    const struct extension extensions[] = {
        { NID_basic_constraints, "critical,CA:FALSE" },
        { NID_key_usage, "critical,digitalSignature" },
        { NID_ext_key_usage, "serverAuth" },
        { NID_subject_key_identifier, "hash" },
        { NID_authority_key_identifier, "keyid" },
        { NID_subject_alt_name, name },
        { 0 },
    };
    X509 *leaf = issue(authority, authority->leaf_key, "cubby", LEAF_DAYS, extensions);
    bool used = leaf && SSL_use_cert_and_key(ssl, leaf, authority->leaf_key, NULL, 1);
    X509_free(leaf);
    return used;
}
