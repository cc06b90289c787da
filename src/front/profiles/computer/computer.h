/* The computer profile: named computers that run commands. A computer is a sandbox of that id. */
#pragma once

#include "front/tools/tool.h"

/* flags.c */

struct computer_settings {
    const char *shell; /* NULL for bash, or sh where there is none. */
    uint64_t output_limit;
    const char *description, *more_description; /* Of sandbox_exec. */
    unsigned char salt[16];                     /* For the ids of default computers. */
};

extern struct computer_settings computer_settings;

int computer_take_flags(struct strings *args, struct error *err);
int computer_translate(struct settings *settings, struct strings *options, struct error *err);
int computer_complete(struct settings *settings, struct error *err);

/* computers.c */

char *computer_queue(const json_t *args, const struct caller *caller);
int computer_exec(struct call *call, struct error *err);
int computer_create(struct call *call, struct error *err);
int computer_list(struct call *call, struct error *err);
int computer_restart(struct call *call, struct error *err);
int computer_factory_reset(struct call *call, struct error *err);
int computer_delete(struct call *call, struct error *err);
