/* The settings of the fly backend. A Machine's image and size are --image, --cpus and --memory. */
#pragma once

#include "base/strings.h"

/* Holds the API token, unless --fly-token-file does. No flag takes it, since `ps` shows flags. */
#define FLY_TOKEN_VARIABLE "FLY_API_TOKEN"
/* Starts a --fly-api that is the path of a socket. */
#define FLY_API_SOCKET "unix:"

enum fly_cpu_kind { FLY_CPU_SHARED, FLY_CPU_PERFORMANCE };

struct fly_settings {
    char *app, *region, *token_file;
    char *api, *program;
    uint64_t cpu_kind;     /* enum fly_cpu_kind */
    uint64_t rootfs_bytes; /* 0 for Fly's own default. */
    bool send_guest;
};
