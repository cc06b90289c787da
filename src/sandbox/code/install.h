/* Installing libraries with a language's own package manager, as a job that alone may reach that
 * language's registry. */
#pragma once

#include "sandbox/code/run.h"

#define LIBRARIES_MAX 100

/* Refuses what a manager could read as an option, a path or a URL. */
int install_check(const struct language *language, const struct strings *libraries,
                  struct error *err);

/* As jobs_run(), with progress while it waits. The names must have passed install_check(). */
int install_run(struct sandbox *sandbox, const struct language *language,
                const struct strings *libraries, const struct output_view *view,
                struct outcome *outcome, struct error *err);
