#include "policy/address.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "base/strings.h"

#define V4_AT 12

static const struct address v4_prefix = { { [10] = 0xff, [11] = 0xff } };

/* The first row that holds an address describes it. */
static const struct {
    const char *range, *what;
} special[] = {
    { "169.254.169.254/32", "a cloud metadata address" },
    { "168.63.129.16/32", "a cloud metadata address" },
    { "100.100.100.200/32", "a cloud metadata address" },
    { "192.0.0.192/32", "a cloud metadata address" },
    { "fd00:ec2::254/128", "a cloud metadata address" },
    { "0.0.0.0/8", "an unspecified address" },
    { "10.0.0.0/8", "a private address" },
    { "100.64.0.0/10", "a carrier-grade NAT address" },
    { "127.0.0.0/8", "a loopback address" },
    { "169.254.0.0/16", "a link-local address" },
    { "172.16.0.0/12", "a private address" },
    { "192.0.0.0/24", "a reserved address" },
    { "192.88.99.0/24", "a reserved address" },
    { "192.168.0.0/16", "a private address" },
    { "198.18.0.0/15", "a reserved address" },
    { "224.0.0.0/4", "a multicast address" },
    { "240.0.0.0/4", "a reserved address" },
    { "::/128", "an unspecified address" },
    { "::1/128", "a loopback address" },
    { "2001::/32", "a Teredo tunnel address" },
    { "fc00::/7", "a private address" },
    { "fe80::/10", "a link-local address" },
    { "fec0::/10", "a private address" },
    { "ff00::/8", "a multicast address" },
};

static struct address from_v4(const void *four)
{
    struct address address = v4_prefix;
    memcpy(address.bytes + V4_AT, four, 4);
    return address;
}

bool address_parse(const char *text, struct address *out)
{
    struct in_addr v4;
    if (inet_pton(AF_INET, text, &v4) != 1)
        return inet_pton(AF_INET6, text, out->bytes) == 1;
    *out = from_v4(&v4);
    return true;
}

static bool address_is_v4(const struct address *address)
{
    return memcmp(address, &v4_prefix, V4_AT) == 0;
}

struct address_text address_text(const struct address *address)
{
    struct address_text out;
    bool v4 = address_is_v4(address);
    inet_ntop(v4 ? AF_INET : AF_INET6, address->bytes + (v4 ? V4_AT : 0), out.text,
              sizeof out.text);
    return out;
}

bool address_from_socket(const struct sockaddr *socket_address, struct address *out)
{
    if (socket_address && socket_address->sa_family == AF_INET)
        *out = from_v4(&((const struct sockaddr_in *)socket_address)->sin_addr);
    else if (socket_address && socket_address->sa_family == AF_INET6)
        memcpy(out, &((const struct sockaddr_in6 *)socket_address)->sin6_addr, sizeof *out);
    else
        return false;
    return true;
}

socklen_t address_to_socket(const struct address *address, unsigned port,
                            struct sockaddr_storage *out)
{
    if (address_is_v4(address)) {
        struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = htons((uint16_t)port) };
        memcpy(&v4.sin_addr, address->bytes + V4_AT, 4);
        memcpy(out, &v4, sizeof v4);
        return sizeof v4;
    }
    struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port) };
    memcpy(&v6.sin6_addr, address, sizeof *address);
    memcpy(out, &v6, sizeof v6);
    return sizeof v6;
}

static bool shares_prefix(const struct address *a, const struct address *b, size_t bits)
{
    return memcmp(a, b, bits / 8) == 0 &&
           (bits % 8 == 0 || (a->bytes[bits / 8] ^ b->bytes[bits / 8]) >> (8 - bits % 8) == 0);
}

bool address_in_range(const struct address *address, const char *range)
{
    const char *slash = strchr(range, '/');
    if (!slash)
        return false;
    scoped_free char *first = xstrndup(range, (size_t)(slash - range));
    struct address base;
    char *end;
    unsigned long bits = strtoul(slash + 1, &end, 10), skipped = strchr(first, ':') ? 0 : 96;
    if (*end || end == slash + 1 || bits > 128 - skipped || !address_parse(first, &base))
        return false;
    return shares_prefix(address, &base, bits + skipped);
}

/* The IPv4 addresses that a gateway may deliver this one to: by NAT64, 6to4 or ISATAP. */
static size_t find_embedded(const struct address *address, struct address out[2])
{
    const uint8_t *bytes = address->bytes;
    size_t count = 0;
    if (address_in_range(address, "2002::/16"))
        out[count++] = from_v4(bytes + 2);
    if (address_in_range(address, "64:ff9b::/96") ||
        ((bytes[8] & ~3) == 0 && bytes[9] == 0 && bytes[10] == 0x5e && bytes[11] == 0xfe))
        out[count++] = from_v4(bytes + V4_AT);
    return count;
}

static const char *find_special(const struct address *address)
{
    for (size_t i = 0; i < COUNT_OF(special); i++)
        if (address_in_range(address, special[i].range))
            return special[i].what;
    return NULL;
}

const char *address_why_not_public(const struct address *address)
{
    struct address embedded[2];
    const char *what = find_special(address);
    for (size_t i = find_embedded(address, embedded); !what && i > 0; i--)
        what = find_special(&embedded[i - 1]);
    /* IPv6 is judged by an allow list, which also covers the older ways to embed IPv4. */
    if (what || address_is_v4(address) || address_in_range(address, "2000::/3") ||
        address_in_range(address, "64:ff9b::/96"))
        return what;
    return "a reserved address";
}

/* True if `address`, or an IPv4 address that it carries, has the first `bits` of `base`. */
static bool leads_to(const struct address *address, const struct address *base, unsigned bits)
{
    struct address forms[3] = { *address };
    for (size_t i = 1 + find_embedded(address, forms + 1); i > 0; i--)
        if (address_is_v4(&forms[i - 1]) == address_is_v4(base) &&
            shares_prefix(&forms[i - 1], base, bits))
            return true;
    return false;
}

static unsigned subnet_bits(const struct address *own, const struct sockaddr *netmask)
{
    struct address mask;
    unsigned bits = 128;
    if (address_from_socket(netmask, &mask))
        for (size_t i = address_is_v4(own) ? V4_AT : 0; i < sizeof mask.bytes; i++)
            bits -= 8 - (unsigned)__builtin_popcount(mask.bytes[i]);
    /* DHCPv6 assigns a /128, though the neighbours share the /64. */
    return address_is_v4(own) ? bits : MIN(bits, 64);
}

bool address_is_own(const struct address *address, const struct ifaddrs *interfaces)
{
    struct address own;
    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next)
        if (address_from_socket(at->ifa_addr, &own) && leads_to(address, &own, 128))
            return true;
    return false;
}

const char *address_why_local(const struct address *address, const struct ifaddrs *interfaces)
{
    const char *what = NULL;
    if (address_is_own(address, interfaces))
        return "one of the host's own addresses";
    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
        struct address own, peer;
        if (!address_from_socket(at->ifa_addr, &own))
            continue;
        unsigned bits = subnet_bits(&own, at->ifa_netmask);
        /* Where an address has a peer, as on a point-to-point link, the mask is the peer's. */
        if (leads_to(address, &own, bits) ||
            (address_from_socket(at->ifa_dstaddr, &peer) && leads_to(address, &peer, bits)))
            what = "an address on one of the host's own subnets";
    }
    return what;
}
