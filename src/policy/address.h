/* IP addresses, and which of them are public. Pure functions. */
#pragma once

#include <ifaddrs.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

/* IPv4 is held in its mapped form, ::ffff:a.b.c.d. */
struct address {
    uint8_t bytes[16];
};

struct address_text {
    char text[46];
};

/* Only the standard forms: four decimal parts, or IPv6 with no brackets and no zone. */
bool address_parse(const char *text, struct address *out);
struct address_text address_text(const struct address *address);

/* False for another family. */
bool address_from_socket(const struct sockaddr *socket_address, struct address *out);
socklen_t address_to_socket(const struct address *address, unsigned port,
                            struct sockaddr_storage *out);

/* `range` is ADDRESS/BITS. False if it is anything else. */
bool address_in_range(const struct address *address, const char *range);

/* NULL for a public address. Otherwise what it is, such as "a loopback address". */
const char *address_why_not_public(const struct address *address);

/* NULL unless it leads to an address of one of `interfaces`, or to a neighbour on its subnet. */
const char *address_why_local(const struct address *address, const struct ifaddrs *interfaces);
bool address_is_own(const struct address *address, const struct ifaddrs *interfaces);
