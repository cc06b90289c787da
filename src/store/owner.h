/* Names a process in a way that stays true after its pid is reused or the machine restarts. */
#pragma once

#include <stdbool.h>

/* For this process. The caller frees it. NULL if /proc cannot be read. */
char *owner_token(void);

/* A pidfd, which becomes readable when the process ends, or -1 if it has ended. */
int owner_open(const char *token);
