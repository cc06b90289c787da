/* The address and name rules, as pure functions. Nothing here opens a socket. */
#include "unit.h"

#include <stdio.h>

#include "keeper/egress/tool/upstream.h"
#include "policy/address.h"
#include "policy/policy.h"

#define ROUNDS 20000

static uint32_t next_random(void)
{
    static uint64_t seed = 1;
    seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)(seed >> 32);
}

static struct address parsed(const char *text)
{
    struct address address;
    if (!address_parse(text, &address))
        fail_msg("%s is no address\n", text);
    return address;
}

static bool is_public(const char *text)
{
    struct address address = parsed(text);
    return !address_why_not_public(&address);
}

static void expect_each(const char *texts, bool (*test)(const char *), bool expected)
{
    scoped_strings list = { 0 };
    strings_split(&list, texts, " ");
    for (size_t i = 0; i < list.count; i++)
        if (test(list.items[i]) != expected)
            fail_msg("%s should give %d\n", list.items[i], expected);
}

TEST(special_ranges_are_refused_to_their_edges)
{
    expect_each("0.0.0.0 0.255.255.255 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 "
                "127.0.0.1 127.255.255.255 169.254.0.0 169.254.169.254 169.254.170.2 172.16.0.0 "
                "172.31.255.255 192.168.0.0 192.168.255.255 198.18.0.0 198.19.255.255 224.0.0.0 "
                "239.255.255.255 255.255.255.255 168.63.129.16 100.100.100.200 192.0.0.192 "
                ":: ::1 fe80::1 febf::1 fec0::1 fc00::1 fd00:ec2::254 fd20:ce::254 ff02::1 100::1 "
                "::127.0.0.1 ::8.8.8.8 ::ffff:0:10.0.0.1 64:ff9b:1::1 2001::1 4000::1",
                is_public, false);
    expect_each("1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 "
                "128.0.0.0 169.253.255.255 169.255.0.0 172.15.255.255 172.32.0.0 192.167.255.255 "
                "192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255 168.63.129.17 "
                "2001:db8::1 2600::1 2a00::1",
                is_public, true);
}

struct interface {
    struct ifaddrs entry;
    struct sockaddr_storage own, mask, peer;
};

static struct sockaddr *as_socket(const char *text, struct sockaddr_storage *out)
{
    if (!text)
        return NULL;
    struct address address = parsed(text);
    address_to_socket(&address, 0, out);
    return (struct sockaddr *)out;
}

static void make_interface(struct interface *out, const char *own, const char *mask,
                           const char *peer)
{
    out->entry = (struct ifaddrs){ .ifa_addr = as_socket(own, &out->own),
                                   .ifa_netmask = as_socket(mask, &out->mask),
                                   .ifa_dstaddr = as_socket(peer, &out->peer) };
}

static bool is_local(const char *text)
{
    static const char *const rows[][3] = {
        { NULL }, /* A device with no address. */
        { "198.51.100.77", "255.255.255.0", "198.51.100.255" },
        { "203.0.113.70", "255.255.255.224" },
        { "192.0.2.1", "255.255.255.255", "192.0.2.200" },
        { "2001:db8:0:1::5", "ffff:ffff:ffff:ffff::" },
        { "2001:db8:0:3::5", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff" },
        { "2001:db8:7::5", "ffff:ffff:ffff:ff00::" },
        { "::1", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff" }, /* Its /64 holds mapped IPv4. */
    };
    struct interface all[COUNT_OF(rows)];
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        make_interface(&all[i], rows[i][0], rows[i][1], rows[i][2]);
        all[i].entry.ifa_next = i + 1 < COUNT_OF(rows) ? &all[i + 1].entry : NULL;
    }
    struct address address = parsed(text);
    return address_why_local(&address, &all[0].entry) != NULL;
}

TEST(the_hosts_subnets_are_refused_to_their_edges)
{
    expect_each("198.51.100.0 198.51.100.77 198.51.100.255 203.0.113.64 203.0.113.95 192.0.2.1 "
                "192.0.2.200 ::ffff:198.51.100.9 64:ff9b::198.51.100.9 2002:c633:6409::1 "
                "2001:db8:0:1:: 2001:db8:0:1:ffff:ffff:ffff:ffff 2001:db8:0:3::6 2001:db8:7:ff::1",
                is_local, true);
    expect_each("198.51.99.255 198.51.101.0 203.0.113.63 203.0.113.96 192.0.2.2 192.0.2.201 "
                "64:ff9b::198.51.101.9 2001:db8::ffff:ffff:ffff:ffff 2001:db8:0:2:: "
                "2001:db8:0:4:: 2001:db8:7:100::",
                is_local, false);
}

/* The same rule in other terms. */
static bool octets_are_public(unsigned a, unsigned b, unsigned c, unsigned d)
{
    return !(a == 0 || a == 10 || a == 127 || a >= 224 || (a == 100 && b >= 64 && b < 128) ||
             (a == 169 && b == 254) || (a == 172 && b >= 16 && b < 32) ||
             (a == 192 && (b == 168 || (b == 0 && c == 0) || (b == 88 && c == 99))) ||
             (a == 198 && (b == 18 || b == 19)) || (a == 168 && b == 63 && c == 129 && d == 16));
}

TEST(every_ipv6_form_is_judged_as_the_ipv4_address_in_it)
{
    static const char *const forms[] = { "::ffff:%x:%x", "64:ff9b::%x:%x", "2002:%x:%x::1",
                                         "2001:db8::5efe:%x:%x", "2001:db8::200:5efe:%x:%x" };
    struct interface own, other;
    make_interface(&other, "2600::1", "ffff:ffff:ffff:ffff::", NULL);
    for (unsigned high = 0; high <= UINT16_MAX; high++) {
        char text[64];
        unsigned low = next_random() & UINT16_MAX;
        bool expected = octets_are_public(high >> 8, high & 255, low >> 8, low & 255);
        snprintf(text, sizeof text, "%u.%u.%u.%u", high >> 8, high & 255, low >> 8, low & 255);
        make_interface(&own, text, "255.255.255.255", NULL);
        expect_each(text, is_public, expected);
        snprintf(text, sizeof text, forms[next_random() % COUNT_OF(forms)], high, low);
        struct address form = parsed(text);
        expect_each(text, is_public, expected);
        assert_non_null(address_why_local(&form, &own.entry));
        assert_null(address_why_local(&form, &other.entry));
    }
}

static bool is_host(const char *text)
{
    struct host host;
    return host_parse(bytes_of(text), &host);
}

static bool is_endpoint(const char *text)
{
    struct endpoint endpoint;
    return endpoint_parse(bytes_of(text), 0, &endpoint);
}

TEST(a_host_has_one_spelling)
{
    static const char *const same[][2] = { { "Example.COM.", "example.com" },
                                           { "::FFFF:7f00:1", "127.0.0.1" },
                                           { "0:0::1", "::1" },
                                           { "_a.1.b2", "_a.1.b2" } };
    struct host host;
    for (size_t i = 0; i < COUNT_OF(same); i++) {
        assert_true(host_parse(bytes_of(same[i][0]), &host));
        assert_string_equal(host.text, same[i][1]);
    }
    expect_each(". a..b .a a.. 2130706433 0x7f000001 127.1 0177.0.0.1 a.0x1 1.2.3.4.5 a@b a/b a:1 "
                "a%2eb a\\b fe80::1%lo [::1] é.com *.a a\tb",
                is_host, false);
    assert_false(host_parse((struct bytes){ "evil.com\0.example.com", 21 }, &host));
    char name[300];
    memset(name, 'a', sizeof name);
    assert_true(host_parse((struct bytes){ name, 63 }, &host));
    assert_false(host_parse((struct bytes){ name, 64 }, &host));
    name[60] = name[120] = name[180] = name[240] = '.';
    assert_true(host_parse((struct bytes){ name, HOST_MAX }, &host));
    assert_false(host_parse((struct bytes){ name, HOST_MAX + 1 }, &host));
    expect_each("a:1 a:65535 [::1]:80 1.2.3.4:80", is_endpoint, true);
    expect_each("a a: a:0 a:65536 a:+1 a:4294967376 :80 ::1:80 [a]:80 [::1] u@a:80", is_endpoint,
                false);
}

static void random_name_of_few_letters(char *out)
{
    for (unsigned labels = 1 + next_random() % 4; labels; labels--) {
        for (unsigned letters = 1 + next_random() % 2; letters; letters--)
            *out++ = (char)('a' + next_random() % 2);
        *out++ = labels > 1 ? '.' : '\0';
    }
}

static bool is_beneath(const char *name, const char *parent)
{
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
        if (text_equal(dot + 1, parent))
            return true;
    return false;
}

static bool covers(const char *pattern, const char *inner)
{
    return patterns_cover(&(struct strings){ (char *[]){ (char *)pattern }, 1 }, inner);
}

TEST(patterns_match_whole_labels_and_narrowing_never_widens)
{
    unsigned narrowed = 0;
    for (int round = 0; round < ROUNDS; round++) {
        char outer[20] = "*.", inner[20] = "*.", name[20];
        random_name_of_few_letters(outer + 2);
        random_name_of_few_letters(inner + 2);
        random_name_of_few_letters(name);
        assert_int_equal(covers(outer, name), is_beneath(name, outer + 2));
        assert_int_equal(covers(outer + 2, name), text_equal(name, outer + 2));
        assert_true(covers("*", inner) && !covers(outer, "*") && !covers(outer + 2, inner));
        if (covers(outer, inner) && covers(inner, name)) {
            assert_true(covers(outer, name));
            narrowed++;
        }
    }
    assert_true(narrowed > 10);
}

static enum verdict verdict_for(const struct network_policy *policy, const char *host,
                                unsigned port)
{
    struct endpoint target = { .port = port };
    assert_true(host_parse(bytes_of(host), &target.host));
    return policy_judge(policy, &target).verdict;
}

TEST(the_policy_rules_in_order)
{
    static const struct {
        const char *host;
        unsigned port;
        enum verdict verdict;
    } rows[] = {
        { "example.com", 443, VERDICT_PUBLIC },
        { "example.com", 0, VERDICT_PUBLIC },
        { "example.com", 22, VERDICT_PORT },
        { "mirror.internal", 8080, VERDICT_GRANTED },
        { "mirror.internal", 0, VERDICT_GRANTED },
        { "mirror.internal", 443, VERDICT_NOT_PUBLIC },
        { "a.mirror.internal", 8080, VERDICT_NOT_PUBLIC },
        { "127.0.0.1", 5432, VERDICT_GRANTED },
        { "127.0.0.2", 5432, VERDICT_NOT_PUBLIC },
        { "localhost", 443, VERDICT_NOT_PUBLIC },
        { "a.localhost", 443, VERDICT_NOT_PUBLIC },
        { "metadata", 443, VERDICT_NOT_PUBLIC },
        { "metadata.google.internal", 443, VERDICT_NOT_PUBLIC },
        { "169.254.169.254", 443, VERDICT_NOT_PUBLIC },
        { "::ffff:a9fe:a9fe", 443, VERDICT_NOT_PUBLIC },
    };
    scoped(policy_fini) struct network_policy policy = { 0 };
    strings_add(&policy.web_ports, "443");
    strings_split(&policy.allow_private, "mirror.internal:8080 localhost:5432", " ");
    policy.mode = NETWORK_WEB;
    assert_int_equal(verdict_for(&policy, "example.com", 443), VERDICT_NOT_LISTED);
    strings_add(&policy.allow_hosts, "*");
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        policy.mode = NETWORK_WEB;
        assert_int_equal(verdict_for(&policy, rows[i].host, rows[i].port), rows[i].verdict);
        policy.mode = NETWORK_NONE;
        assert_int_equal(verdict_for(&policy, rows[i].host, rows[i].port), VERDICT_OFFLINE);
    }
}

static bool exempts_a_name(const char *list)
{
    return upstream_exempts(list, &(struct endpoint){ { "a.example.com" }, 443 });
}

TEST(proxy_variables_are_read_as_other_programs_do)
{
    expect_each("* example.com .example.com *.example.com x,A.example.com example.com:443",
                exempts_a_name, true);
    expect_each("ample.com b.example.com example.com:80 10.0.0.0/8 . ,", exempts_a_name, false);
    assert_true(upstream_exempts("203.0.113.0/24", &(struct endpoint){ { "203.0.113.9" }, 80 }));
    assert_false(upstream_exempts("203.0.113.0/29", &(struct endpoint){ { "203.0.113.9" }, 80 }));
    struct upstream upstream;
    assert_true(upstream_parse("http://a:b%40@[::1]:3128/", &upstream));
    assert_string_equal(endpoint_text(&upstream.proxy, 0).text, "[::1]:3128");
    assert_string_equal(upstream.fields, "Proxy-Authorization: Basic YTpiQA==\r\n");
    free(upstream.fields);
    assert_false(upstream_parse("https://proxy.example.com", &upstream));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(special_ranges_are_refused_to_their_edges),
        cmocka_unit_test(the_hosts_subnets_are_refused_to_their_edges),
        cmocka_unit_test(every_ipv6_form_is_judged_as_the_ipv4_address_in_it),
        cmocka_unit_test(a_host_has_one_spelling),
        cmocka_unit_test(patterns_match_whole_labels_and_narrowing_never_widens),
        cmocka_unit_test(the_policy_rules_in_order),
        cmocka_unit_test(proxy_variables_are_read_as_other_programs_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
