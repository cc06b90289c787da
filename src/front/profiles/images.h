/* The images that the other servers promise, where the operator has named none. */
#pragma once

#include "front/tools/tool.h"

/* The first of `names`, which end at NULL, that is among cubby's own images. NULL means the
 * settings' image: there is none, or the operator chose one, or the backend has its own. */
const char *images_first_present(const struct call *call, const char *const *names);

/* Debian, for the computer and vm-sandbox profiles. */

void debian_default_image(struct settings *settings);
const char *debian_choose(const struct call *call);
/* For a new sandbox: says how to get Debian, if it had to do without. */
void debian_note(struct call *call, const struct sandbox *sandbox);
/* Makes the home folder, and puts in the stand-in for sudo. */
int debian_set_up(struct sandbox *sandbox, const char *home, struct error *err);

/* Makes `name` the default for a backend that pulls images. */
void images_default(struct settings *settings, const char *name);
