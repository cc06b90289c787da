#include "guest/net/trust.h"

#include <linux/openat2.h>
#include <stdio.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/random.h"
#include "guest/net/keystore.h"
#include "link/protocol.h"

#define FOLDER                                                                                     \
    "/dev/shm/.cubby-trust" /* Writable under a read-only root, and in no checkpoint.              \
                             */
#define BEGIN "# cubby: begin\n"
#define END "# cubby: end\n"
#define AUTHORITIES_MAX 8 /* A shared box has one for each keeper. */
#define SOURCES_MAX 16
#define FILE_MAX (4 * MIB)

static const char *const system_bundles[] = { "/etc/ssl/certs/ca-certificates.crt",
                                              "/etc/pki/tls/certs/ca-bundle.crt",
                                              "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
                                              "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem" };
static const char *const java_stores[] = { "/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts" };
static const char *const browser_policies[] = { "/etc/chromium/policies/managed",
                                                "/etc/opt/chrome/policies/managed",
                                                "/etc/opt/chrome_for_testing/policies/managed" };

static struct {
    bool wanted;
    struct strings authorities; /* In base64, oldest first. */
    struct strings sources;     /* Bundles of which FOLDER has a copy, named by its index. */
    struct strings stamps;      /* PATH=STAMP, of each file as we left it. */
    bool bundle_amended, store_missed;
} trust;

/* Files. A workload may have put anything at these paths. */

static bool read_regular(const char *path, struct buffer *out)
{
    struct stat file;
    scoped_fd fd =
        file_open_resolved(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, RESOLVE_NO_MAGICLINKS);
    if (fd < 0 || fstat(fd, &file) < 0 || !S_ISREG(file.st_mode) ||
        (uint64_t)file.st_size > FILE_MAX)
        return false;
    ssize_t got = fd_read_all(fd, buffer_reserve(out, (size_t)file.st_size), (size_t)file.st_size);
    out->length += (size_t)MAX(got, 0);
    return got >= 0;
}

static bool replace(const char *path, const struct buffer *contents)
{
    scoped_free char *draft = random_name(path, 8);
    scoped_fd fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd >= 0 && fchmod(fd, 0644) == 0 &&
        fd_write_all(fd, contents->data, contents->length) == 0 && rename(draft, path) == 0)
        return true;
    unlink(draft);
    return false;
}

/* Whether `path` is other than it was at the last call with this `key`. */
static bool has_changed(const char *key, const char *path)
{
    struct stat file = { 0 };
    stat(path, &file);
    scoped_free char *stamp = xformat("%s=%jx.%jx.%lx", key, (uintmax_t)file.st_ino,
                                      (uintmax_t)file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
    bool changed = !strings_contain(&trust.stamps, stamp);
    strings_assign(&trust.stamps, stamp);
    return changed;
}

/* Bundles */

static void add_to_bundle(struct buffer *bundle)
{
    char *begin = strstr(buffer_text(bundle), BEGIN), *end = begin ? strstr(begin, END) : NULL;
    if (end) {
        end += strlen(END);
        memmove(begin, end, bundle->length - (size_t)(end - bundle->data));
        bundle->length -= (size_t)(end - begin);
    }
    buffer_append_text(
        bundle, bundle->length && bundle->data[bundle->length - 1] != '\n' ? "\n" BEGIN : BEGIN);
    for (size_t i = 0; i < trust.authorities.count; i++) {
        const char *text = trust.authorities.items[i];
        buffer_append_text(bundle, "-----BEGIN CERTIFICATE-----\n");
        for (size_t at = 0, length = strlen(text); at < length; at += 64)
            buffer_printf(bundle, "%.64s\n", text + at);
        buffer_append_text(bundle, "-----END CERTIFICATE-----\n");
    }
    buffer_append_text(bundle, END);
}

static const char *system_bundle(void)
{
    for (size_t i = 0; i < COUNT_OF(system_bundles); i++)
        if (access(system_bundles[i], F_OK) == 0)
            return system_bundles[i];
    return system_bundles[0];
}

/* Until there is an authority, a link does. It gives a process that starts now a path to find it
 * by. */
static void update_copy(size_t index)
{
    const char *source = trust.sources.items[index];
    scoped_free char *path = xformat(FOLDER "/%zu.pem", index), *key = xformat("%zu", index);
    scoped_buffer bundle = { 0 };
    if (!has_changed(key, source) && access(path, F_OK) == 0)
        return;
    mkdir(FOLDER, 0755);
    if (!trust.authorities.count && access(source, F_OK) == 0 && symlink(source, path) == 0)
        return;
    read_regular(source, &bundle);
    if (trust.authorities.count)
        add_to_bundle(&bundle);
    replace(path, &bundle);
}

/* The system's own stores */

static bool add_to_bundle_file(struct buffer *contents)
{
    add_to_bundle(contents);
    return true;
}

static bool add_to_store_file(struct buffer *contents)
{
    return keystore_add(contents, &trust.authorities);
}

static bool amend(const char *path, bool (*add)(struct buffer *contents))
{
    scoped_free char *real = realpath(path, NULL);
    scoped_buffer contents = { 0 };
    bool amended =
        real && read_regular(real, &contents) && add(&contents) && replace(real, &contents);
    has_changed(path, path);
    return amended;
}

static void tell_browsers(void)
{
    scoped_free char *list = strings_join(&trust.authorities, "\",\"");
    scoped_buffer policy = { 0 };
    buffer_printf(&policy, "{\"CACertificates\":[\"%s\"]}\n", list);
    for (size_t i = 0; i < COUNT_OF(browser_policies); i++) {
        scoped_fd fd =
            folder_make_resolved(AT_FDCWD, browser_policies[i], 0755, RESOLVE_NO_MAGICLINKS);
        scoped_free char *path = path_join(browser_policies[i], "cubby.json");
        if (fd >= 0)
            replace(path, &policy);
    }
}

static void update_files(void)
{
    const char *bundle = system_bundle();
    if (trust.authorities.count && has_changed(bundle, bundle))
        trust.bundle_amended = amend(bundle, add_to_bundle_file);
    for (size_t i = 0; trust.authorities.count && i < COUNT_OF(java_stores); i++)
        if (has_changed(java_stores[i], java_stores[i]) && access(java_stores[i], F_OK) == 0)
            trust.store_missed = !amend(java_stores[i], add_to_store_file);
    for (size_t i = 0; i < trust.sources.count; i++)
        update_copy(i);
}

void trust_configure(const struct message *config)
{
    struct bytes authority = message_bytes(config, FIELD_AUTHORITY);
    scoped_buffer encoded = { 0 };
    trust.wanted |= message_has(config, FIELD_AUTHORITY);
    base64_encode(&encoded, authority.data, authority.size);
    if (!authority.size || strings_contain(&trust.authorities, buffer_text(&encoded)))
        return;
    if (trust.authorities.count == AUTHORITIES_MAX)
        strings_remove(&trust.authorities, trust.authorities.items[0]);
    strings_add(&trust.authorities, buffer_text(&encoded));
    strings_fini(&trust.stamps);
    trust.stamps = (struct strings){ 0 };
    tell_browsers();
    update_files();
}

/* Variables */

/* Points `name` at a copy of what it named, or else of `usual` unless that is NULL. */
static void redirect(struct strings *env, const char *name, const char *usual)
{
    const char *given = strings_lookup(env, name), *source = given && *given ? given : usual;
    if (!source || (*source && *source != '/') || text_starts(source, FOLDER) ||
        (!strings_contain(&trust.sources, source) && trust.sources.count == SOURCES_MAX))
        return;
    strings_add_once(&trust.sources, source);
    scoped_free char *assignment = xformat(
        "%s=" FOLDER "/%d.pem", name, text_index((const char *const *)trust.sources.items, source));
    strings_assign(env, assignment);
}

/* The last resort, since every Java program then says so on stderr. */
static void give_java_a_store(struct strings *env)
{
    static const char path[] = FOLDER "/cacerts";
    const char *home = strings_lookup(env, "JAVA_HOME"),
               *options = strings_lookup(env, "JAVA_TOOL_OPTIONS");
    scoped_free char *own = home ? path_join(home, "lib/security/cacerts") : NULL;
    scoped_free char *real = own ? realpath(own, NULL) : NULL;
    if (!trust.store_missed && (!real || text_starts(real, "/etc/")))
        return;
    if (has_changed("java", path)) {
        scoped_buffer bundle = { 0 }, store = { 0 };
        read_regular(system_bundle(), &bundle);
        keystore_from_bundle(buffer_text(&bundle), &store);
        keystore_add(&store, &trust.authorities);
        replace(path, &store);
        has_changed("java", path);
    }
    scoped_free char *assignment =
        xformat("JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore=%s %s", path, options ? options : "");
    strings_assign(env, assignment);
}

void trust_prepare(struct strings *env)
{
    static const char *const when_given[] = { "CURL_CA_BUNDLE",    "PIP_CERT",
                                              "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
                                              "CONDA_SSL_VERIFY",  "NPM_CONFIG_CAFILE",
                                              "npm_config_cafile", "NIX_SSL_CERT_FILE" };
    if (!trust.wanted)
        return;
    const char *bundle = system_bundle(), *curls = strings_lookup(env, "CURL_CA_BUNDLE");
    redirect(env, "REQUESTS_CA_BUNDLE", curls && *curls ? curls : bundle);
    redirect(env, "SSL_CERT_FILE", bundle);
    /* These two add to a program's own authorities. */
    redirect(env, "NODE_EXTRA_CA_CERTS", "");
    redirect(env, "DENO_CERT", trust.authorities.count ? "" : NULL);
    redirect(env, "GIT_SSL_CAINFO",
             trust.authorities.count && !trust.bundle_amended ? bundle : NULL);
    for (size_t i = 0; i < COUNT_OF(when_given); i++)
        redirect(env, when_given[i], NULL);
    update_files();
    if (trust.authorities.count)
        give_java_a_store(env);
}
