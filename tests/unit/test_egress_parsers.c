/* The parsers that read what a sandbox sends to the web: HTTP, TLS and DNS. */
#include "unit.h"

#include "keeper/egress/http.h"
#include "keeper/egress/tls.h"

/* It belongs to the guest, which is no library. */
#include "guest/net/dns.c" /* NOLINT(bugprone-suspicious-include) */

#define ROUNDS 50000
#define GET "GET / HTTP/1.1\r\nHost: a.com\r\n"

static uint32_t next_random(void)
{
    static uint64_t seed = 1;
    seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (uint32_t)(seed >> 32);
}

/* A damaged copy in a block of exactly its size, so that a sanitizer sees any read past it. */
static char *mutate(struct bytes original, size_t *size)
{
    if (!original.size)
        abort();
    *size = next_random() % 4 ? original.size : 1 + next_random() % original.size;
    char *copy = memcpy(xalloc(*size), original.data, *size);
    for (unsigned changes = next_random() % 3; changes; changes--)
        copy[next_random() % *size] =
            next_random() % 2 ? (char)next_random() : original.data[next_random() % original.size];
    return copy;
}

TEST(ambiguous_requests_are_refused)
{
    static const char *const heads[] = {
        GET "Host: b.com\r\n\r\n",
        GET "Host : b.com\r\n\r\n",
        GET " folded\r\n\r\n",
        GET "A: b\nHost: b.com\r\n\r\n",
        GET "A: b\rHost: b.com\r\n\r\n",
        GET "Content-Length: 1\r\nContent-Length: 1\r\n\r\n",
        GET "A: b\r\r\n\r\n",
        GET "Content-Length: +1\r\n\r\n",
        GET "Content-Length: 18446744073709551617\r\n\r\n",
        GET "Content-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n",
        GET "Transfer-Encoding: gzip, chunked\r\n\r\n",
        GET "Connection: content-length\r\n\r\n",
        "POST / HTTP/1.0\r\nHost: a.com\r\nTransfer-Encoding: chunked\r\n\r\n",
        "GET / HTTP/1.1\r\n\r\n",
        "GET http://a.com@b.com/ HTTP/1.1\r\n\r\n",
        "GET http://a.com#@b.com/ HTTP/1.1\r\n\r\n",
        "GET ftp://b.com/ HTTP/1.1\r\nHost: a.com\r\n\r\n",
        "GET @b.com/ HTTP/1.1\r\nHost: a.com\r\n\r\n",
        "GET /  HTTP/1.1\r\nHost: a.com\r\n\r\n",
        "trace / HTTP/1.1\r\nHost: a.com\r\n\r\n",
        "CONNECT a.com HTTP/1.1\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\n",
    };
    struct http_request request;
    const char *problem;
    assert_int_equal(http_parse(bytes_of(GET "\r\n"), &request, &problem), 1);
    for (size_t i = 0; i < COUNT_OF(heads); i++)
        if (http_parse(bytes_of(heads[i]), &request, &problem) != -1)
            fail_msg("accepted: %s\n", heads[i]);
}

static const char proxy_request[] =
    "POST http://A.com:80?q HTTP/1.1\r\nHost: b.com\r\nProxy-Authorization: x\r\nUpgrade: h2c\r\n"
    "Content-Length: 12\r\nKept:  as is\r\n\r\n";

TEST(a_request_goes_on_naming_only_the_host_that_was_judged)
{
    struct http_request request;
    const char *problem;
    scoped_buffer out = { 0 };
    for (size_t size = 0; size < strlen(proxy_request); size++)
        assert_int_equal(http_parse((struct bytes){ proxy_request, size }, &request, &problem), 0);
    assert_int_equal(http_parse(bytes_of(proxy_request), &request, &problem), 1);
    http_write_head(&request, HTTP_PORT, NULL, &out);
    assert_string_equal(buffer_text(&out), "POST /?q HTTP/1.1\r\nHost: a.com\r\n"
                                           "Content-Length: 12\r\nKept:  as is\r\n\r\n");
}

TEST(whatever_is_passed_on_reads_the_same_again)
{
    unsigned accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        size_t size;
        struct http_request first, again;
        const char *problem;
        scoped_free char *text = mutate(bytes_of(proxy_request), &size);
        scoped_buffer out = { 0 };
        if (http_parse((struct bytes){ text, size }, &first, &problem) != 1)
            continue;
        http_write_head(&first, HTTP_PORT, round % 2 ? "" : NULL, &out);
        assert_int_equal(http_parse((struct bytes){ out.data, out.length }, &again, &problem), 1);
        assert_true(endpoint_equal(&first.target, &again.target));
        assert_int_equal(again.head_size, out.length);
        assert_int_equal(again.body.left, first.body.left);
        accepted++;
    }
    assert_true(accepted > ROUNDS / 10);
}

TEST(a_chunked_body_ends_in_the_same_place_however_it_is_cut)
{
    static const char text[] = "A;x=y\r\n0\r\n\r\nGET /\r\n0\r\nSum: 1\r\n\r\nNEXT";
    static const char *const malformed[] = { "\r\n",     "0x1\r\n",
                                             "1\nx",     "1 \r\n",
                                             "1;\n\r\n", "1\r\nxy\r\n",
                                             "0\r\n\n",  "10000000000000000\r\n" };
    size_t end = strlen(text) - strlen("NEXT");
    for (size_t cut = 0; cut <= end; cut++) {
        struct http_body body = { BODY_SIZE_START };
        assert_int_equal(http_body_scan(&body, (struct bytes){ text, cut }), cut);
        assert_int_equal(http_body_scan(&body, bytes_of(text + cut)), end - cut);
        assert_int_equal(body.state, BODY_DONE);
    }
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        assert_int_equal(
            http_body_scan(&(struct http_body){ BODY_SIZE_START }, bytes_of(malformed[i])), -1);
}

/* A hello with this many server names, in records of at most `record_size` bytes. */
static void write_hello(struct buffer *out, uint8_t names, size_t record_size)
{
    static const char extension[] = "\0\0\0\x0a\0\x08\0\0\x05"
                                    "A.com";
    uint8_t extensions = (uint8_t)(names * (sizeof extension - 1));
    scoped_buffer hello = { 0 };
    buffer_append(&hello, (uint8_t[4 + 34]){ 1, 0, 0, 34 + 9 + extensions, 3, 3 }, 4 + 34);
    buffer_append(&hello, (uint8_t[]){ 0, 0, 2, 0x13, 1, 1, 0, 0, extensions }, 9);
    for (int i = 0; i < names; i++)
        buffer_append(&hello, extension, sizeof extension - 1);
    for (size_t size; (size = MIN(record_size, hello.length)); buffer_consume(&hello, size)) {
        buffer_append(out, (uint8_t[]){ TLS_HANDSHAKE, 3, 1, 0, (uint8_t)size }, 5);
        buffer_append(out, hello.data, size);
    }
}

TEST(the_server_name_is_found_across_records_and_must_be_single)
{
    struct host name;
    for (size_t record_size = 1; record_size < 80; record_size++)
        for (uint8_t names = 0; names <= 2; names++) {
            scoped_buffer hello = { 0 };
            write_hello(&hello, names, record_size);
            for (size_t size = 0; size < hello.length; size++)
                assert_int_equal(tls_server_name((struct bytes){ hello.data, size }, &name), 0);
            assert_int_equal(tls_server_name((struct bytes){ hello.data, hello.length }, &name),
                             names < 2 ? 1 : -1);
            if (names < 2)
                assert_string_equal(name.text, names ? "a.com" : "");
        }
    static const char endless[TLS_HELLO_MAX] = "\x16\x03\x01\xff\xff\x01";
    assert_int_equal(tls_server_name((struct bytes){ endless, sizeof endless }, &name), -1);
}

TEST(a_damaged_hello_gives_a_valid_name_or_none)
{
    scoped_buffer hello = { 0 };
    write_hello(&hello, 1, 40);
    for (int round = 0; round < ROUNDS; round++) {
        size_t size;
        struct host name, again;
        scoped_free char *data = mutate((struct bytes){ hello.data, hello.length }, &size);
        if (tls_server_name((struct bytes){ data, size }, &name) == 1 && *name.text) {
            assert_true(host_parse(bytes_of(name.text), &again));
            assert_string_equal(name.text, again.text);
        }
    }
}

TEST(a_dns_question_is_read_within_its_packet)
{
    static const char query[] = "id\1\0\0\1\0\0\0\0\0\0\3A.b\3com\0\0\1\0\1";
    struct dns_question question;
    assert_true(dns_parse((struct bytes){ query, sizeof query - 1 }, &question));
    assert_string_equal(question.name, "a?b.com");
    for (int round = 0; round < ROUNDS; round++) {
        size_t size;
        scoped_free char *data = mutate((struct bytes){ query, sizeof query - 1 }, &size);
        if (dns_parse((struct bytes){ data, size }, &question))
            assert_true(question.size <= size && strlen(question.name) < question.size);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ambiguous_requests_are_refused),
        cmocka_unit_test(a_request_goes_on_naming_only_the_host_that_was_judged),
        cmocka_unit_test(whatever_is_passed_on_reads_the_same_again),
        cmocka_unit_test(a_chunked_body_ends_in_the_same_place_however_it_is_cut),
        cmocka_unit_test(the_server_name_is_found_across_records_and_must_be_single),
        cmocka_unit_test(a_damaged_hello_gives_a_valid_name_or_none),
        cmocka_unit_test(a_dns_question_is_read_within_its_packet),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
