/* The request that makes a sandbox's Machine. Anybody who can read the app can read it back, so it
 * holds no secret and none of the sandbox's variables. */
#pragma once

#include "store/record.h"

json_t *fly_config_request(const struct record *record, struct error *err);
