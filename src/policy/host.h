/* Host names and patterns. Each is parsed once, with its length, into the one spelling that
 * everything else compares: lower case, no final dot, an address as address_text() gives it. */
#pragma once

#include "link/message.h"

#define HOST_MAX 253

struct host {
    char text[HOST_MAX + 3]; /* With room for a pattern's "*.". */
};

struct endpoint {
    struct host host;
    unsigned port;
};

struct endpoint_text {
    char text[HOST_MAX + 16];
};

/* A name or an address. Refuses what a resolver might read as a number, such as 0x7f.1. */
bool host_parse(struct bytes text, struct host *out);

/* True for a name that only has a meaning inside some network, such as "printer.local". */
bool host_is_internal(const char *host);

/* A sandbox's programs resolve "localhost" themselves, so it cannot be told from 127.0.0.1. */
bool host_is_same(const char *a, const char *b);

/* A host, "*.name" (anything beneath the name, but not the name itself) or "*". */
bool pattern_parse(const char *text, struct host *out);

/* Whether some pattern matches all that `inner`, a parsed host or pattern, does. */
bool patterns_cover(const struct strings *patterns, const char *inner);

/* 0 unless it is a decimal number from 1 to 65535. */
unsigned port_parse(struct bytes text);

/* HOST:PORT or [IPV6]:PORT. The port may be missing unless `default_port` is 0. */
bool endpoint_parse(struct bytes text, unsigned default_port, struct endpoint *out);
/* The way back. */
struct endpoint_text endpoint_text(const struct endpoint *endpoint, unsigned default_port);
bool endpoint_equal(const struct endpoint *a, const struct endpoint *b);
