/* The llm-sandbox profile: one fresh sandbox for each piece of code. */
#pragma once

#include "front/tools/toolset.h"
#include "sandbox/code/language.h"

/* settings.c */

struct llm_settings {
    bool keep_libraries, keep_images;
    bool read_only; /* And enforced by the guest, not by an engine. */
    struct error bad;
};

extern struct llm_settings llm_settings;

int llm_translate(struct settings *settings, struct strings *options, struct error *err);
int llm_complete(struct settings *settings, struct error *err);

/* languages.c */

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

/* In any letter case. NULL on failure. */
const struct llm_language *llm_find_language(const char *name, struct error *err);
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

/* plots.c: adds the blocks of every plot that fits, and returns how many did not. */
size_t llm_fetch_plots(struct sandbox *sandbox, const struct outcome *outcome, json_t *blocks);

/* execute.c. The result gets "text", the JSON of the last block, and "plots", those before it. */
int llm_execute(struct call *call, struct error *err);
int llm_language_details(struct call *call, struct error *err);
