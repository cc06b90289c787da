#include "front/dashboard/page.h"

#include <sha2.h>
#include <string.h>

#include "base/base64.h"
#include "base/file.h"
#include "base/program.h"
#include "base/random.h"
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
    /* xterm.js makes style sheets as it runs. No style can load anything but a data: image. */
    buffer_append_text(out, "; style-src 'unsafe-inline'");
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

/* The shell leaves the browser in the background, so that there is nothing to reap later. */
static const char script[] =
    "set -- \"${BROWSER:-xdg-open}\" \"$1\"; command -v \"$1\" && { \"$@\" & }";

static bool launch(const char *path)
{
    scoped_strings argv = { 0 };
    scoped_program shell = PROGRAM_NONE;
    words_add(&argv, WORDS("/bin/sh", "-c", script, "sh", path));
    return program_start(&(struct program_call){ &argv }, NULL, 0, &shell, &(struct error){ 0 }) ==
               0 &&
           program_wait(&shell) == 0;
}

char *browser_open(const char *folder, const char *url, struct error *err)
{
    scoped_free char *name = random_name("dashboard-", 8);
    scoped_free char *path = xformat("%s/%s.html", folder, name);
    scoped_free char *text =
        xformat("<!doctype html>\n<meta http-equiv=\"refresh\" content=\"0;url=%s\">\n"
                "<title>cubby</title>\n<a href=\"%s\">Open the dashboard</a>\n",
                url, url);
    if (file_write(AT_FDCWD, path, text, strlen(text), 0600) < 0)
        error_set(err, errno, "cannot write '%s': %m", path);
    else if (!launch(path))
        error_set(err, ENOENT, "cannot find a browser; install xdg-open or set BROWSER");
    else
        return take(path);
    unlink(path);
    return NULL;
}
