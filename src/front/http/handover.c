/* What `cubby` itself has of the HTTP server: see http_enter_program(). */
#include "front/http/server.h"

#include "base/fd.h"
#include "front/e2b/serve.h"

int http_enter_program(char **argv, struct error *err)
{
    scoped_free char *path = program_path("cubby-http", err);
    scoped_fd self = open(own_file, O_PATH);
    scoped_free char *number = xformat("%d", self);
    if (!path)
        return error_result(err);
    setenv(HTTP_OWN_FD, number, true);
    execv(path, argv);
    return fail(err, ENOTSUP, "cannot run %.600s: %s", path, strerror(errno));
}

int http_serve(const struct http_plan *plan, struct error *err)
{
    (void)plan;
    return fail(err, ENOTSUP, "only cubby-http can serve HTTP");
}

int e2b_serve(const struct e2b_plan *plan, struct error *err)
{
    (void)plan;
    return http_serve(NULL, err);
}
