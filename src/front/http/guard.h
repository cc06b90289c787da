/* Judges the headers that keep web pages out, and those that say what a body is. */
#pragma once

#include "base/strings.h"

/* `host` is a Host header. `own_address` is where the request arrived, and loopback's names are
 * always allowed. A port is ignored, since a proxy or a container may change it. */
bool guard_allows_host(const char *host, const char *own_address, const struct strings *names);

/* True for a page that came from `host` itself, or from one of `origins`. */
bool guard_allows_origin(const char *origin, const char *host, const struct strings *origins);

/* Whether an Accept header, which may be NULL, admits a media type. */
bool guard_accepts(const char *accept, const char *type);

/* Whether a Content-Type header, which may be NULL, names JSON. */
bool guard_is_json(const char *content_type);
