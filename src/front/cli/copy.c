#include "front/cli/command.h"

#include "sandbox/copy.h"

/* The id in "ID:PATH", or NULL for a host path. As with scp, "./a:b" is a host path. */
static char *sandbox_of(const char *operand)
{
    size_t length = strcspn(operand, ":/");
    return length && operand[length] == ':' ? xstrndup(operand, length) : NULL;
}

static int copy(struct invocation *invocation, struct error *err)
{
    const char *source = invocation->operands.items[0], *target = invocation->operands.items[1];
    scoped_free char *from = sandbox_of(source), *to = sandbox_of(target);
    if (!from == !to || !*source || !*target)
        return fail(err, EINVAL,
                    "exactly one side must be ID:PATH, as in `cubby cp data.csv "
                    "work:data.csv`; write a host path that has a colon as ./a:b");
    const char *id = from ? from : to, *inside = (from ? source : target) + strlen(id) + 1;
    scoped(progress_bar_fini) struct progress_bar bar = { 0 };
    struct caller caller = { &invocation->context, -1, progress_bar_draw, &bar };
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    struct transfer_totals totals;
    json_put(invocation->audit, "sandbox", json_format("%.*s", SANDBOX_ID_MAX, id));
    if (!*inside)
        inside = ".";
    if (sandbox_open(&caller, id, &sandbox, err) < 0 ||
        (from ? copy_out(&sandbox, inside, target, &totals, err)
              : copy_in(&sandbox, source, inside, &totals, err)) < 0)
        return error_result(err);
    progress_bar_fini(&bar);
    json_put_number(invocation->audit, "files", totals.files);
    json_put_number(invocation->audit, "bytes", totals.bytes);
    if (totals.skipped)
        print_notice(
            "skipped %ju: devices, FIFOs, sockets, links that point outside, or set-id bits",
            (uintmax_t)totals.skipped);
    return 0;
}

const struct command commands_copy[] = {
    { "cp", "SOURCE DESTINATION",
      "Copy a file or folder into or out of a sandbox. One side is ID:PATH. A folder's contents "
      "land in the destination; a file goes inside a destination that is a folder.",
      NULL, 2, 2, .run = copy },
    { 0 },
};
