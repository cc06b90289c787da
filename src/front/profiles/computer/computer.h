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
bool computer_serves_http(void);
int computer_translate(struct settings *settings, struct strings *options, struct error *err);
int computer_complete(struct settings *settings, struct error *err);

/* profile.c */
