/* Sizes, durations, UTF-8, base64, paths and names. */
#include "unit.h"

#include "base/base64.h"
#include "base/units.h"
#include "base/utf8.h"
#include "front/mcp/stdio.h"
#include "link/transfer.h"

TEST(sizes_take_the_usual_spellings)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } good[] = { { "512m", 512 * MIB },
                 { "4G", 4 * GIB },
                 { "2GiB", 2 * GIB },
                 { " 1.5 gb ", 1536 * MIB },
                 { "100", 100 } };
    static const char *const bad[] = { "",     "g",   "-1m",  "1e9",         "0x10",
                                       "1,5g", "4gg", "1g1m", "99999999999t" };
    uint64_t bytes;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(units_parse_size(good[i].text, &bytes));
        assert_int_equal(bytes, good[i].bytes);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(units_parse_size(bad[i], &bytes));
}

TEST(durations_take_the_usual_spellings)
{
    static const struct {
        const char *text;
        uint64_t ms;
    } good[] = { { "90", 90000 },
                 { "5m", 300000 },
                 { "1h30m", 5400000 },
                 { "250ms", 250 },
                 { "2 Days", 172800000 } };
    static const char *const bad[] = { "", "1h30", "5 5", "1:30", "inf", "5y" };
    uint64_t ms;
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_true(units_parse_duration(good[i].text, &ms));
        assert_int_equal(ms, good[i].ms);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(units_parse_duration(bad[i], &ms));
}

TEST(utf8_agrees_with_jansson)
{
    static const unsigned char edges[] = { 0x01, 0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0,
                                           0xbf, 0xc0, 0xc1, 0xc2, 0xdf, 0xe0, 0xed,
                                           0xef, 0xf0, 0xf4, 0xf5, 0xff };
    const size_t count = COUNT_OF(edges);
    for (size_t n = 0; n < count * count * count * count; n++) {
        char text[5] = { 0 };
        for (size_t i = 0, rest = n; i < 4; i++, rest /= count)
            text[i] = (char)edges[rest % count];
        scoped_json *strict = json_string(text), *name = json_name(text);
        scoped_free char *back = json_name_value(name);
        scoped_buffer repaired = { 0 };
        assert_int_equal(utf8_valid(text, 4), strict != NULL);
        assert_int_equal(utf8_append_repaired(&repaired, text, 4) == 0, strict != NULL);
        assert_true(utf8_valid(repaired.data, repaired.length));
        assert_string_equal(back, text);
    }
}

TEST(controls_are_escaped_for_terminals)
{
    /* NOLINTNEXTLINE(misc-misleading-bidirectional) */
    scoped_free char *shown = utf8_printable("é\033[2J\n\xc2\x9b\xe2\x80\xae\xff");
    assert_string_equal(shown, "é\\x1b[2J\\x0a\\xc2\\x9b\\xe2\\x80\\xae\\xff");
}

TEST(base64_round_trips_and_refuses_garbage)
{
    static const char *const encoded[] = { "", "Zg==", "Zm8=", "Zm9v", "Zm9vYg==" };
    for (size_t size = 0; size < COUNT_OF(encoded); size++) {
        scoped_buffer text = { 0 }, data = { 0 };
        base64_encode(&text, "foob", size);
        assert_string_equal(buffer_text(&text), encoded[size]);
        assert_true(base64_decode(&data, text.data, text.length));
        assert_int_equal(data.length, size);
        assert_true(text_starts("foob", buffer_text(&data)));
    }
    scoped_buffer data = { 0 };
    assert_false(base64_decode(&data, "Z", 1));
    assert_false(base64_decode(&data, "Zg==Zg", 6));
    assert_false(base64_decode(&data, "Z!==", 4));
}

TEST(paths_match_on_component_boundaries)
{
    assert_string_equal(path_beneath("/a/b/c", "/a"), "b/c");
    assert_string_equal(path_beneath("/a", "/a"), "");
    assert_string_equal(path_beneath("/a", "/"), "a");
    assert_null(path_beneath("/ab", "/a"));
}

TEST(links_may_only_climb_within_the_copy)
{
    assert_true(transfer_link_stays_inside("a/b", 1));
    assert_true(transfer_link_stays_inside("./../a", 2));
    assert_false(transfer_link_stays_inside("../a", 1));
    assert_false(transfer_link_stays_inside("a/..", 5));
    assert_false(transfer_link_stays_inside("/a", 5));
    assert_false(transfer_link_stays_inside("a", 0));
}

TEST(only_the_top_level_id_is_salvaged)
{
    static const char text[] =
        "{\"params\":{\"id\":1,\"x\":\"\\\",\\\"id\\\":2}\"}, \"id\" : \"a,b\"}";
    struct id_scanner scanner = { 0 };
    for (const char *at = text; *at; at++)
        id_scanner_feed(&scanner, at, 1);
    scoped_json *id = id_scanner_result(&scanner);
    assert_string_equal(json_string_value(id), "a,b");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_take_the_usual_spellings),
        cmocka_unit_test(durations_take_the_usual_spellings),
        cmocka_unit_test(utf8_agrees_with_jansson),
        cmocka_unit_test(controls_are_escaped_for_terminals),
        cmocka_unit_test(base64_round_trips_and_refuses_garbage),
        cmocka_unit_test(paths_match_on_component_boundaries),
        cmocka_unit_test(links_may_only_climb_within_the_copy),
        cmocka_unit_test(only_the_top_level_id_is_salvaged),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
