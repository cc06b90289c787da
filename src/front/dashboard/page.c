#include "front/dashboard/page.h"

#include <sha2.h>
#include <string.h>

#include "base/base64.h"
#include "config.h"

#define ICON                                                                                       \
    "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 24 24' "            \
    "fill='none' stroke='%235b5bd6' stroke-width='2.2' stroke-linejoin='round'%3E%3Cpath "         \
    "d='M12 2l9 5v10l-9 5-9-5V7zM3 7l9 5 9-5M12 12v10'/%3E%3C/svg%3E"

static void allow_by_hash(struct buffer *out, const char *directive, const char *text)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];
    SHA2_CTX hash;
    SHA256Init(&hash);
    SHA256Update(&hash, (const uint8_t *)text, strlen(text));
    SHA256Final(digest, &hash);
    buffer_printf(out, "; %s 'sha256-", directive);
    base64_encode(out, digest, sizeof digest);
    buffer_append_text(out, "'");
}

/* With no Trusted Types policy, the browser refuses to turn any string into markup. */
void page_write_policy(enum page_kind kind, struct buffer *out)
{
    buffer_append_text(out, "default-src 'none'; base-uri 'none'; form-action 'none'; "
                            "img-src data:; require-trusted-types-for 'script'; "
                            "trusted-types 'none'");
    if (kind == PAGE_STANDALONE)
        buffer_append_text(out, "; connect-src 'self'");
    allow_by_hash(out, "style-src", page_style);
    allow_by_hash(out, "script-src", page_script);
}

void page_write(enum page_kind kind, struct buffer *out)
{
    static const char *const kinds[] = { "standalone", "app", "computers" };
    buffer_printf(out,
                  "<!doctype html>\n<html lang=\"en\" data-kind=\"%s\" data-version=\"%s\">\n"
                  "<head>\n<meta charset=\"utf-8\">\n"
                  "<meta http-equiv=\"Content-Security-Policy\" content=\"",
                  kinds[kind], CUBBY_VERSION);
    page_write_policy(kind, out);
    buffer_printf(out,
                  "\">\n<meta name=\"referrer\" content=\"no-referrer\">\n"
                  "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                  "<title>cubby</title>\n<link rel=\"icon\" href=\"%s\">\n<style>%s</style>\n"
                  "</head>\n<body>\n<noscript>This dashboard needs JavaScript.</noscript>\n"
                  "<script type=\"module\">%s</script>\n</body>\n</html>\n",
                  ICON, page_style, page_script);
}
