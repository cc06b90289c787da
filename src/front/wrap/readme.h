/* Writes down how a server is wrapped, so that it can be set up again. */
#pragma once

#include "front/wrap/server.h"

/* Replaces this server's marked section of a Markdown file, or adds one. The rest is untouched. */
int readme_record(const struct wrap_server *server, const json_t *checks, const char *path,
                  struct error *err);

/* The editing alone: appends `old` to `out`, with `section` between the marks for `name`. */
int readme_splice(const char *name, struct buffer *old, const char *section, struct buffer *out,
                  struct error *err);
