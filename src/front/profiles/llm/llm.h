/* The llm-sandbox profile: one fresh sandbox for each piece of code. */
#pragma once

#include "front/tools/toolset.h"
#include "sandbox/code/run.h"

/* settings.c */

struct llm_settings {
    bool keep_libraries, keep_images;
    bool read_only; /* And enforced by the guest, not by an engine. */
    struct error bad;
};

extern struct llm_settings llm_settings;

/* execute.c */

struct llm_language {
    const char *name, *package_manager;
    const char *image; /* The other server's, for backends that pull images. */
    const char *probe; /* Code that prints the notable libraries it finds, one a line. */
    const char *use_cases[2];
    bool plots;
    struct {
        const char *title, *description, *code;
    } example;
};

extern const struct llm_language llm_languages[]; /* Ends at a NULL name. */

/* What can be said without a sandbox. */
json_t *llm_describe_language(const struct llm_language *language);
/* For sandbox_options: NULL means the settings' image. */
const char *llm_image(const struct call *call, const struct llm_language *language);

/* libraries.c */

/* Makes a one-off that has the libraries, and those that earlier calls installed if they are kept.
 * 1 if it did. 0 if an install failed, with that as the `outcome`. */
int llm_prepare(struct call *call, const struct llm_language *language,
                const struct strings *libraries, struct sandbox *sandbox, struct outcome *outcome,
                struct error *err);

/* execute.c. The result gets "text", the JSON of the last block, and "plots", those before it. */
int llm_execute(struct call *call, struct error *err);
int llm_language_details(struct call *call, struct error *err);
