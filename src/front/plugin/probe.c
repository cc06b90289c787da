/* Runs the server once, through `cubby wrap`. */
#include "front/plugin/plugin.h"

#include <errno.h>

#include "base/clock.h"
#include "base/program.h"

#define PATIENCE_MS (30 * MINUTE_MS) /* It may have to be installed first. */

int plugin_probe(struct plugin *plugin, const struct strings *variables, struct error *err)
{
    scoped_strings argv = { 0 };
    scoped_program_result result = { 0 };
    strings_split(&argv, "/proc/self/exe wrap --learn --json", " ");
    if (wiring_wrap_arguments(plugin, &argv, err) < 0 ||
        program_try(&(struct program_call){ &argv, .timeout_ms = PATIENCE_MS }, &result, err) < 0)
        return error_result(err);
    if (!(plugin->observed = json_loads(buffer_text(&result.out), 0, NULL))) {
        error_set(err, ENOTSUP, "the server could not be run");
        program_quote((struct bytes){ result.errors.data, result.errors.length }, err);
        return error_result(err);
    }
    for (size_t i = 0; i < variables->count; i++) {
        const char *value = getenv(variables->items[i]);
        scoped_json *string = json_text(value ? value : "");
        scoped_free char *quoted = json_dumps(string, JSON_ENCODE_ANY);
        scoped_free char *report = json_dumps(plugin->observed, 0);
        quoted[strlen(quoted) - 1] = '\0';
        if (strlen(quoted) > 6 && strstr(report, quoted + 1))
            return fail(err, EPERM,
                        "the server repeated the value of %s, which must not be written down; "
                        "probe with a dummy value that it does not repeat",
                        variables->items[i]);
    }
    return 0;
}
