/* What passes through an intercepted connection, the rules that judge it, and Java's key stores. */
#include "fuzz.h"

#include "guest/net/keystore.h"
#include "keeper/intercept/exchange.h"

#define VALUE "made/up+secret"
#define PLACEHOLDER "cubbyplaceholder0"

static const struct brief brief = {
    { .requests = { (char *[]){ "GET,POST,WEBSOCKET a.com/open/*" }, 1 },
      .secrets = { (char *[]){ "KEY@a.com" }, 1 },
      .placeholders = { (char *[]){ "KEY=" PLACEHOLDER }, 1 } },
    { (char *[]){ "KEY=" VALUE }, 1 },
};

static void converse(struct exchange *exchange, struct bytes request, struct bytes response,
                     size_t piece)
{
    exchange_init(exchange, &brief, &(struct endpoint){ { "a.com" }, HTTPS_PORT }, false);
    buffer_append(&exchange->from_client, request.data, request.size);
    exchange_advance(exchange);
    while (response.size) {
        struct bytes next = fuzz_take(&response, piece);
        buffer_append(&exchange->from_server, next.data, next.size);
        exchange_advance(exchange);
    }
    exchange_end(exchange, true);
}

/* However a response is cut, the client never gets the value. */
static void run_response(struct bytes input)
{
    for (size_t piece = 1; piece < 100000; piece *= 7) {
        scoped(exchange_fini) struct exchange exchange;
        converse(&exchange, bytes_of("GET /open/ HTTP/1.1\r\nHost: a.com\r\n\r\n"), input, piece);
        require(!memmem(buffer_text(&exchange.to_client), exchange.to_client.length, VALUE,
                        strlen(VALUE)));
    }
}

/* What goes on is a request that the rules allow. */
static void run_request(struct bytes input)
{
    scoped(exchange_fini) struct exchange exchange;
    struct http_request sent;
    const char *problem;
    converse(&exchange, input, bytes_of(""), 1);
    if (!exchange.to_server.length || input.size > HTTP_HEAD_MAX / 2)
        return;
    require(http_parse(buffer_bytes(&exchange.to_server), &sent, &problem) > 0);
    const struct request_summary summary = http_summary(&sent);
    const struct ruling ruling = policy_judge_request(&brief.policy, &sent.target, &summary);
    require(ruling_allows(&ruling) && text_equal(sent.target.host.text, "a.com"));
}

static void run_rules(struct bytes input)
{
    scoped_free char *text = xstrndup(input.data, input.size);
    scoped_strings hosts = { 0 };
    const struct network_policy policy = { NETWORK_WEB, .requests = { &text, 1 },
                                           .secrets = { &text, 1 } };
    const struct endpoint target = { { "a.com" }, HTTPS_PORT };
    policy_add_bound_hosts(&policy, &hosts);
    require(!policy_inspection(&policy, &target) || patterns_cover(&hosts, "a.com"));
    policy_judge_request(&policy, &target, &(struct request_summary){ bytes_of("GET"), input });
}

/* Adding the same authority again changes nothing. */
static void run_keystore(struct bytes input)
{
    const struct strings authorities = { (char *[]){ "AAAA" }, 1 };
    scoped_free char *text = xstrndup(input.data, input.size);
    scoped_buffer made = { 0 }, given = { 0 }, again = { 0 };
    keystore_from_bundle(text, &made);
    require(keystore_add(&made, &authorities));
    buffer_append(&given, input.data, input.size);
    if (!keystore_add(&given, &authorities))
        return;
    buffer_append(&again, given.data, given.length);
    require(keystore_add(&again, &authorities) && again.length == given.length);
}

static void build_keystore(struct buffer *out)
{
    keystore_from_bundle("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", out);
}

const struct target targets_intercept[] = {
    { "intercepted-response", run_response,
      TEXTS("HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\nA: " VALUE
            "\r\nContent-Length: 14\r\n\r\n" VALUE,
            "HTTP/1.1 200 OK\r\nTransfer-Encoding: "
            "chunked\r\n\r\n5;e\r\nmade/\r\n9\r\nup+secret\r\n0\r\nA: b\r\n\r\n",
            "HTTP/1.0 200 OK\r\n\r\n" VALUE),
      .words = fuzz_http_words },
    { "intercepted-request", run_request,
      TEXTS("POST /open/a%2fb?c HTTP/1.1\r\nHost: a.com\r\nA: " PLACEHOLDER
            "\r\nContent-Length: 1\r\n\r\nx",
            "GET /open/ HTTP/1.1\r\nHost: a.com\r\nUpgrade: websocket\r\nAuthorization: Basic "
            "Y3ViYnlwbGFjZWhvbGRlcjA6\r\n\r\n"),
      .words = fuzz_http_words },
    { "request-rules", run_rules,
      TEXTS("GET,put https://a.com:443/*/%41?b=*", "KEY@*.com:1, [::1]:2,a.com") },
    { "keystore", run_keystore, TEXTS("-----BEGIN CERTIFICATE-----\nAAAA\n-"),
      .build = build_keystore },
    { 0 },
};
