#include "storage/image/reference.h"

#include <fnmatch.h>

#define LOWER "abcdefghijklmnopqrstuvwxyz0123456789"
#define MIXED LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define OFFICIAL "library/"
#define TAG_MAX 128

void reference_fini(struct reference *reference)
{
    free(reference->registry);
    free(reference->repository);
    free(reference->version);
    free(reference->name);
    *reference = (struct reference){ 0 };
}

static bool made_of(const char *text, const char *characters)
{
    return *text && !text[strspn(text, characters)];
}

bool reference_is_hash(const char *text)
{
    return strlen(text) == 64 && made_of(text, "0123456789abcdef");
}

bool reference_is_digest(const char *text)
{
    return text_starts(text, "sha256:") && reference_is_hash(text + strlen("sha256:"));
}

/* The length of the first component if it names a registry, or 0. */
static size_t registry_length(const char *text)
{
    size_t length = strcspn(text, "/");
    return text[length] && (strcspn(text, ".:") < length || text_starts(text, "localhost/"))
               ? length
               : 0;
}

static bool is_registry(const char *text)
{
    size_t host = strspn(text, MIXED ".-");
    if (*text == '[') {
        host = 1 + strspn(text + 1, "0123456789abcdefABCDEF:");
        if (text[host++] != ']')
            return false;
    } else if (!strspn(text, MIXED)) {
        return false;
    }
    return !text[host] || (text[host] == ':' && made_of(text + host + 1, "0123456789"));
}

static bool is_repository(const char *text)
{
    for (;; text++) {
        size_t length = strspn(text, LOWER "._-");
        if (!length || !strchr(LOWER, text[0]) || !strchr(LOWER, text[length - 1]))
            return false;
        text += length;
        if (*text != '/')
            return !*text;
    }
}

static bool is_tag(const char *text)
{
    return made_of(text, MIXED "_.-") && !strchr(".-", *text) && strlen(text) <= TAG_MAX;
}

/* Cuts `text` at the first `mark`, and returns what followed. */
static const char *cut_at(char *text, char mark)
{
    char *found = strchr(text, mark);
    if (found)
        *found++ = '\0';
    return found;
}

static const char *short_repository(const struct reference *reference)
{
    const char *path = reference->repository;
    bool official = text_equal(reference->registry, DOCKER_HUB) && text_starts(path, OFFICIAL) &&
                    !strchr(path + strlen(OFFICIAL), '/');
    return official ? path + strlen(OFFICIAL) : path;
}

static char *with_version(const struct reference *reference, const char *repository)
{
    return xformat("%s%c%s", repository, reference_is_digest(reference->version) ? '@' : ':',
                   reference->version);
}

int reference_parse(struct reference *reference, const char *text, struct error *err)
{
    size_t length = registry_length(text);
    scoped_free char *registry = length ? xstrndup(text, length) : xstrdup(DOCKER_HUB);
    scoped_free char *path = xstrdup(length ? text + length + 1 : text);
    const char *digest = cut_at(path, '@'), *tag = cut_at(path, ':');
    if (strlen(text) > REFERENCE_MAX || !is_registry(registry) || !is_repository(path) ||
        (tag && !is_tag(tag)) || (digest && !reference_is_digest(digest)))
        return fail(err, EINVAL,
                    "'%.200s' is not an image name; write it in lower case and at most %d "
                    "characters, like debian:12, REGISTRY/NAME:TAG or NAME@sha256:DIGEST",
                    text, REFERENCE_MAX);
    bool hub = text_equal(registry, DOCKER_HUB) || text_equal(registry, "index." DOCKER_HUB);
    reference->registry = xstrdup(hub ? DOCKER_HUB : registry);
    reference->repository = xformat("%s%s", hub && !strchr(path, '/') ? OFFICIAL : "", path);
    reference->version = xstrdup(digest ? digest : tag ? tag : "latest");
    scoped_free char *rest = with_version(reference, short_repository(reference));
    /* A name must read back as the same image, also when its first part looks like a host. */
    reference->name =
        hub && !registry_length(rest) ? take(rest) : xformat("%s/%s", reference->registry, rest);
    return 0;
}

static bool repository_matches(const struct reference *reference, const char *repository,
                               const char *glob)
{
    scoped_free char *versioned = with_version(reference, repository);
    return fnmatch(glob, repository, 0) == 0 || fnmatch(glob, versioned, 0) == 0;
}

bool reference_matches(const struct reference *reference, const char *glob)
{
    if (text_equal(glob, "*"))
        return true;
    size_t length = registry_length(glob);
    scoped_free char *registry = length ? xstrndup(glob, length) : xstrdup(DOCKER_HUB);
    if (!text_equal(registry, reference->registry) &&
        (*registry == '[' || fnmatch(registry, reference->registry, 0) != 0))
        return false;
    const char *rest = length ? glob + length + 1 : glob;
    /* "python*" means official images, not those of whoever registers the account "pythonista". */
    if (!length && !strchr(rest, '/'))
        return !strchr(short_repository(reference), '/') &&
               repository_matches(reference, short_repository(reference), rest);
    return repository_matches(reference, short_repository(reference), rest) ||
           repository_matches(reference, reference->repository, rest);
}
