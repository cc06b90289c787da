#include "front/dashboard/browser.h"

#include "base/file.h"
#include "base/program.h"
#include "base/random.h"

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
