/* VNC's password check, which a hypervisor's display asks for. */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define PASSWORD_CHALLENGE 16

/* Both arrays have PASSWORD_CHALLENGE bytes. The protocol uses only eight of the password's. */
int password_respond(const char *password, const uint8_t *challenge, uint8_t *response,
                     struct error *err);
