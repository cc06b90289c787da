#include "guest/net/keystore.h"

#include <arpa/inet.h>

#include "base/base64.h"

#define HEADER "\xfe\xed\xfe\xed\0\0\0\2" /* Then the count of entries. */
#define HEADER_BYTES 8
#define DIGEST_BYTES 20
#define TRUSTED_ENTRY 2
#define OUR_ALIAS "cubby-sandbox-"
/* What the digest covers before the entries: the password in UTF-16, and a fixed phrase. */
#define SALT "\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite"

static void add_u32(struct buffer *out, size_t number)
{
    buffer_append(out, &(uint32_t){ htonl((uint32_t)number) }, sizeof(uint32_t));
}

static uint32_t get_u32(const char *at)
{
    uint32_t number;
    memcpy(&number, at, sizeof number);
    return ntohl(number);
}

static uint32_t rotate(uint32_t word, unsigned bits)
{
    return word << bits | word >> (32 - bits);
}

/* SHA-1 (RFC 3174), which libc lacks. It pads `data`. */
static void append_sha1(struct buffer *data, struct buffer *out)
{
    static const uint32_t constants[] = { 0x5a827999, 0x6ed9eba1, 0x8f1bbcdc, 0xca62c1d6 };
    uint32_t hash[] = { 0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0 };
    size_t bits = data->length * 8;
    buffer_append(data, "\x80", 1);
    while (data->length % 64 != 56)
        buffer_append(data, "", 1);
    add_u32(data, bits >> 32);
    add_u32(data, bits);
    for (size_t block = 0; block < data->length; block += 64) {
        uint32_t w[80], v[5];
        memcpy(v, hash, sizeof v);
        for (size_t t = 0; t < COUNT_OF(w); t++) {
            w[t] = t < 16 ? get_u32(data->data + block + 4 * t)
                          : rotate(w[t - 3] ^ w[t - 8] ^ w[t - 14] ^ w[t - 16], 1);
            uint32_t mixed = t < 20        ? (v[1] & v[2]) | (~v[1] & v[3])
                             : t / 20 == 2 ? (v[1] & v[2]) | (v[1] & v[3]) | (v[2] & v[3])
                                           : v[1] ^ v[2] ^ v[3];
            uint32_t next = rotate(v[0], 5) + mixed + v[4] + w[t] + constants[t / 20];
            memcpy(v, (uint32_t[]){ next, v[0], rotate(v[1], 30), v[2], v[3] }, sizeof v);
        }
        for (size_t i = 0; i < COUNT_OF(hash); i++)
            hash[i] += v[i];
    }
    for (size_t i = 0; i < COUNT_OF(hash); i++)
        add_u32(out, hash[i]);
}

static void add_text(struct buffer *out, const char *text)
{
    buffer_append(out, &(uint16_t){ htons((uint16_t)strlen(text)) }, sizeof(uint16_t));
    buffer_append_text(out, text);
}

static bool add_entry(struct buffer *out, const char *prefix, size_t number, struct bytes base64)
{
    scoped_free char *alias = xformat("%s%zu", prefix, number);
    scoped_buffer certificate = { 0 };
    if (!base64_decode(&certificate, base64.data, base64.size))
        return false;
    add_u32(out, TRUSTED_ENTRY);
    add_text(out, alias);
    buffer_append(out, (char[8]){ 0 }, 8); /* When it was added. */
    add_text(out, "X.509");
    add_u32(out, certificate.length);
    buffer_append(out, certificate.data, certificate.length);
    return true;
}

void keystore_from_bundle(const char *pem, struct buffer *store)
{
    static const char begin[] = "-----BEGIN CERTIFICATE-----";
    scoped_buffer entries = { 0 };
    size_t count = 0;
    while ((pem = strstr(pem, begin))) {
        pem += strlen(begin);
        count += add_entry(&entries, "root-", count, (struct bytes){ pem, strcspn(pem, "-") });
    }
    buffer_append(store, HEADER, HEADER_BYTES);
    add_u32(store, count);
    buffer_append(store, entries.data, entries.length);
    buffer_append(store, (char[DIGEST_BYTES]){ 0 }, DIGEST_BYTES);
}

/* The size of the entry at the start of `rest`, or 0 if it is no trusted certificate. */
static size_t entry_size(struct bytes rest)
{
    size_t size = 4;
    if (rest.size < size || get_u32(rest.data) != TRUSTED_ENTRY)
        return 0;
    for (int text = 0; text < 2 && size + 4 <= rest.size;
         text++) /* The alias and a date; the type. */
        size += 2 + (get_u32(rest.data + size) >> 16) + (text ? 0 : 8);
    if (size + 4 <= rest.size)
        size += get_u32(rest.data + size);
    return size + 4 <= rest.size ? size + 4 : 0;
}

bool keystore_add(struct buffer *store, const struct strings *authorities)
{
    scoped_buffer entries = { 0 }, salted = { 0 };
    size_t count = 0;
    if (store->length < HEADER_BYTES + 4 + DIGEST_BYTES ||
        memcmp(store->data, HEADER, HEADER_BYTES) != 0)
        return false;
    struct bytes rest = { store->data + HEADER_BYTES + 4,
                          store->length - HEADER_BYTES - 4 - DIGEST_BYTES };
    for (size_t size; rest.size; rest = (struct bytes){ rest.data + size, rest.size - size }) {
        if (!(size = entry_size(rest)))
            return false;
        if (memcmp(rest.data + 6, OUR_ALIAS, strlen(OUR_ALIAS)) == 0)
            continue;
        buffer_append(&entries, rest.data, size);
        count++;
    }
    for (size_t i = 0; i < authorities->count; i++)
        count += add_entry(&entries, OUR_ALIAS, i, bytes_of(authorities->items[i]));
    store->length = HEADER_BYTES;
    add_u32(store, count);
    buffer_append(store, entries.data, entries.length);
    buffer_append(&salted, SALT, sizeof SALT - 1);
    buffer_append(&salted, store->data, store->length);
    append_sha1(&salted, store);
    return true;
}
