#include "unit.h"

#include "confine/idmap.h"
#include "storage/image/reference.h"

#define DIGEST "sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

TEST(names_have_one_spelling)
{
    static const struct {
        const char *text, *name, *registry, *repository, *version;
    } cases[] = {
        { "debian", "debian:latest", "docker.io", "library/debian", "latest" },
        { "docker.io/library/debian:12", "debian:12", "docker.io", "library/debian", "12" },
        { "index.docker.io/team/app", "team/app:latest", "docker.io", "team/app", "latest" },
        { "docker.io/a.test/app", "docker.io/a.test/app:latest", "docker.io", "a.test/app",
          "latest" },
        { "localhost/app:V_1.0", "localhost/app:V_1.0", "localhost", "app", "V_1.0" },
        { "[::1]:5000/a/b", "[::1]:5000/a/b:latest", "[::1]:5000", "a/b", "latest" },
        { "a.test:443/app:1@" DIGEST, "a.test:443/app@" DIGEST, "a.test:443", "app", DIGEST },
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        struct error err;
        scoped_reference reference = { 0 };
        const char *text = i % 2 ? cases[i / 2].name : cases[i / 2].text;
        assert_int_equal(reference_parse(&reference, text, &err), 0);
        assert_string_equal(reference.name, cases[i / 2].name);
        assert_string_equal(reference.registry, cases[i / 2].registry);
        assert_string_equal(reference.repository, cases[i / 2].repository);
        assert_string_equal(reference.version, cases[i / 2].version);
    }
}

TEST(what_could_change_a_url_is_refused)
{
    static const char *const cases[] = {
        "",
        "Debian",
        "a b",
        "-a",
        "a/",
        "/a",
        "a//b",
        "a.test/../b",
        "../a",
        "a:",
        "a:.b",
        "a:b/c",
        "a?b",
        "a#b",
        "a:b\n",
        "a@sha256:12",
        "me@a.test/b",
        "a.test:x/b",
        "[::1/b",
        "https://a.test/b",
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        scoped_reference reference = { 0 };
        if (reference_parse(&reference, cases[i], &err) == 0)
            fail_msg("'%s' was accepted", cases[i]);
    }
}

TEST(a_pattern_stays_on_its_registry)
{
    static const struct {
        const char *glob, *text;
        bool matches;
    } cases[] = {
        { "*", "a.test/app", true },
        { "python", "python:3.12", true },
        { "python:3*", "docker.io/library/python:3.12", true },
        { "python:3*", "python:2", false },
        { "python*", "python.a.test/app", false },
        { "python*", "pythonista/app", false },
        { "python:*", "python:5000/app", false },
        { "lib*", "debian", false },
        { "team/*", "team/app:1", true },
        { "team/*", "a.test/team/app", false },
        { "docker.io/library/*", "debian", true },
        { "docker.io/library/*", "team/app", false },
        { "a.test/*", "a.test/deep/er:1", true },
        { "a.test/*", "a.test.b.test/app", false },
        { "*.a.test/*", "eu.a.test/app", true },
        { "*.a.test/*", "b.test/eu.a.test/app", false },
        { "[::1]:5000/*", "[::1]:5000/app", true },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        scoped_reference reference = { 0 };
        assert_int_equal(reference_parse(&reference, cases[i].text, &err), 0);
        if (reference_matches(&reference, cases[i].glob) != cases[i].matches)
            fail_msg("'%s' against '%s'", cases[i].glob, cases[i].text);
    }
}

TEST(only_our_own_whole_range_is_taken)
{
    static const char table[] = "other:100000:65536\nme:200000:10\nme:-1:65536\nme:0:65536\nme\n"
                                "me:4294967000:65536\n1000:300000:65536\nme:400000:65536\n";
    uint64_t first = 0;
    assert_true(subids_find(table, NULL, 1000, 65535, &first));
    assert_int_equal(first, 300000);
    assert_true(subids_find(table, "me", 7, 65535, &first));
    assert_int_equal(first, 400000);
    assert_false(subids_find(table, "m", 100, 65535, &first));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_have_one_spelling),
        cmocka_unit_test(what_could_change_a_url_is_refused),
        cmocka_unit_test(a_pattern_stays_on_its_registry),
        cmocka_unit_test(only_our_own_whole_range_is_taken),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
