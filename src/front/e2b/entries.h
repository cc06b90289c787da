/* A file as E2B describes it. */
#pragma once

#include "sandbox/file_streams.h"

#define METADATA_PREFIX "user.e2b." /* Of the extended attributes that hold it. */

json_t *entry_describe(const struct file_entry *entry);
