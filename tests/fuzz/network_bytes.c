/* What workloads send towards the web, and what HTTP clients put in headers. */
#include "fuzz.h"

#include "front/http/posts.h"
#include "front/http/server.h"
#include "guest/net/dns.h"
#include "keeper/egress/http.h"
#include "keeper/egress/tls.h"
#include "keeper/egress/tool/upstream.h"

const char *const fuzz_http_words[] = { "\r\n",
                                        "\r\n\r\n",
                                        "Host: b.com\r\n",
                                        "Content-Length: 2\r\n",
                                        "Transfer-Encoding: chunked\r\n",
                                        "Connection: upgrade, host\r\n",
                                        "Upgrade: websocket\r\n",
                                        "Upgrade: h2c\r\n",
                                        "Proxy-Authorization: a\r\n",
                                        "Proxy-Connection: close\r\n",
                                        "Expect: 100-continue\r\n",
                                        "GET / HTTP/1.1\r\n",
                                        "CONNECT ",
                                        "HTTP/1.0",
                                        "http://",
                                        "https://",
                                        "u@",
                                        "[::1]",
                                        ":443",
                                        "0\r\n\r\n",
                                        "ffffffffffffffff",
                                        "18446744073709551616",
                                        NULL };

/* However a body is cut, it ends at the same byte. */
static ssize_t scan_body(struct http_body *body, struct bytes input)
{
    struct http_body slow = *body;
    ssize_t size = http_body_scan(body, input), total = 0, step = 1;
    for (size_t i = 0; i < input.size && step > 0; i++)
        total += step = http_body_scan(&slow, (struct bytes){ input.data + i, 1 });
    require(size < 0 ? step < 0 : step >= 0 && total == size && slow.state == body->state);
    return size;
}

/* What goes on must be for the host that was judged, and have the same body. */
static void check_rewritten(const struct http_request *request, const char *proxy_fields)
{
    struct http_request again;
    const char *problem;
    scoped_buffer head = { 0 };
    http_write_head(request, HTTP_PORT, proxy_fields, &head);
    require(http_parse((struct bytes){ head.data, head.length }, &again, &problem) > 0);
    require(endpoint_equal(&request->target, &again.target) && again.head_size == head.length);
    require(again.body.state == request->body.state && again.body.left == request->body.left);
}

static void run_http(struct bytes input)
{
    struct http_request request;
    const char *problem;
    http_status(input);
    while (http_parse(input, &request, &problem) > 0 && !request.connect) {
        check_rewritten(&request, NULL);
        if (request.path.size && request.path.data[0] == '/')
            check_rewritten(&request, "Proxy-Authorization: Basic YTpi\r\n");
        fuzz_take(&input, request.head_size);
        ssize_t size = scan_body(&request.body, input);
        if (size < 0)
            return;
        fuzz_take(&input, (size_t)size);
    }
}

static void append_vector(struct buffer *out, size_t width, struct bytes body)
{
    while (width--)
        buffer_append(out, &(uint8_t){ (uint8_t)(body.size >> 8 * width) }, 1);
    buffer_append(out, body.data, body.size);
}

static int read_hello(struct bytes input, struct host *name)
{
    struct host again;
    scoped_free char *copy = fuzz_copy(input);
    int result = tls_server_name((struct bytes){ copy, input.size }, name);
    if (result > 0 && *name->text)
        require(host_parse(bytes_of(name->text), &again) && text_equal(name->text, again.text));
    return result;
}

static int read_in_records(struct bytes hello, size_t record_size, struct host *name)
{
    scoped_buffer records = { 0 };
    while (hello.size) {
        APPEND_LITERAL(&records, "\x16\3\1");
        append_vector(&records, 2, fuzz_take(&hello, record_size));
    }
    return read_hello((struct bytes){ records.data, records.length }, name);
}

/* A change of size breaks every length around it, so the input is also tried as a hello's
 * extensions, with those lengths made to fit. The name must not depend on the records' size. */
static void run_tls(struct bytes input)
{
    struct host name, again;
    scoped_buffer body = { 0 }, hello = { 0 };
    read_hello(input, &name);
    APPEND_LITERAL(&body, "\3\3thirty-two bytes that are random\0\0\2\x13\1\1\0");
    append_vector(&body, 2, input);
    APPEND_LITERAL(&hello, "\1");
    append_vector(&hello, 3, (struct bytes){ body.data, body.length });
    const struct bytes whole = { hello.data, hello.length };
    int result = read_in_records(whole, whole.size, &name);
    require(result && result == read_in_records(whole, 3 + input.size / 8, &again));
    require(result < 0 || text_equal(name.text, again.text));
}

static void build_tls(struct buffer *out)
{
    APPEND_LITERAL(out, "\0\x2b\0\3\2\3\4\0\0\0\x12\0\x10\0\0\x0dWww.a-b.co.uk\0\x17\0\0");
    fuzz_seed(out);
    APPEND_LITERAL(out, "\0\0\0\x0c\0\x0a\0\0\0071.2.3.4\0\0\0\6\0\4\0\0\1b");
    fuzz_seed(out);
    APPEND_LITERAL(out, "\x16\3\1\0\x3d\1\0\0\x39\3\3"
                        "0123456789abcdef0123456789abcdef"
                        "\0\0\2\x13\1\1\0\0\x0e\0\0\0\x0a\0\x08\0\0\5a.com");
}

static void run_dns(struct bytes input)
{
    struct dns_question question;
    scoped_buffer reply = { 0 };
    if (!dns_parse(input, &question))
        return;
    require(strlen(question.name) <= DNS_NAME_MAX);
    require(question.size <= MIN(input.size, sizeof question.packet));
    dns_write_reply(&question, DNS_OK, question.type == DNS_TYPE_A, &reply);
    require(reply.length >= question.size && memcmp(reply.data, input.data, 2) == 0);
}

static void build_dns(struct buffer *out)
{
    APPEND_LITERAL(out, "ab\1\0\0\1\0\0\0\0\0\0\7example\3com\0\0\1\0\1");
    fuzz_seed(out);
    /* The longest name that there can be. */
    APPEND_LITERAL(out, "ab\1\0\0\1\0\0\0\0\0\0");
    for (int i = 0; i < 4; i++)
        buffer_printf(out, "%c%0*d", i ? 63 : 61, i ? 63 : 61, 0);
    APPEND_LITERAL(out, "\0\0\x1c\0\1");
}

static void run_names(struct bytes input)
{
    scoped_free char *text = xstrndup(input.data, input.size);
    scoped_strings list = { 0 };
    struct endpoint endpoint, again;
    struct upstream upstream = { 0 };
    struct host pattern;
    strings_add(&list, "example.com");
    if (endpoint_parse(input, 80, &endpoint)) {
        struct endpoint_text spelled = endpoint_text(&endpoint, 80);
        require(endpoint_parse(bytes_of(spelled.text), 80, &again) &&
                endpoint_equal(&endpoint, &again));
    }
    if (pattern_parse(text, &pattern))
        require(patterns_cover(&list, pattern.text) == text_equal(pattern.text, "example.com"));
    upstream_parse(text, &upstream);
    free(upstream.fields);
    upstream_exempts(text, &(struct endpoint){ { "10.0.0.1" }, 80 });
    guard_allows_host(text, "127.0.0.1", &list);
    guard_allows_origin(text, "localhost:1", &list);
    guard_accepts(text, "text/event-stream");
    guard_is_json(text);
    envelope_revision(&(struct envelope){ text, text, text, text });
}

const struct target targets_network[] = {
    { "http", run_http,
      TEXTS("GET /a HTTP/1.1\r\nHost: a.com\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n",
            "POST http://a.com:81/ HTTP/1.1\r\nHost: a.com:81\r\nContent-Length: 1\r\n\r\nx",
            "PUT / HTTP/1.1\r\nHost: [::1]\r\nTransfer-Encoding: "
            "chunked\r\n\r\n1;e\r\nx\r\n0\r\nA: b\r\n\r\n",
            "CONNECT a.com:443 HTTP/1.0\r\n\r\n", "OPTIONS * HTTP/1.1\r\nHost: a.com\r\n\r\n",
            "HTTP/1.1 101 Switching"),
      .words = fuzz_http_words },
    { "tls", run_tls, .build = build_tls },
    { "dns", run_dns, .build = build_dns },
    { "names", run_names,
      TEXTS("Example.com.:80", "*.a.com", "[::ffff:1.2.3.4]:1", "http://u:p%41@proxy:3128/",
            ".a.com, 10.0.0.0/8", "application/json; q=0.5, text/*") },
    { 0 },
};
