#include "storage/project/hiding.h"

#include "unit.h"

static bool hides(const char *hide, const char *show, const char *path)
{
    scoped_record record = { .project = xstrdup("/home/me/app") };
    strings_split(&record.hide, hide, ",");
    strings_split(&record.show, show, ",");
    strings_add(&record.masks, "/home/me/app/var/state");
    return project_bars(&record, path);
}

TEST(secrets_are_hidden_by_default)
{
    assert_true(hides("", "", ".env"));
    assert_true(hides("", "", "a/b/.env.production"));
    assert_true(hides("", "", "deploy/.ssh/config"));
    assert_true(hides("", "", "my_node_modules/tls.pem"));
    assert_false(hides("", "", ".env.example"));
    assert_false(hides("", "", "src/env.c"));
    assert_false(hides("", "", "id_rsa.pub"));
    assert_false(hides("", "", "venv/lib/site-packages/certifi/cacert.pem"));
}

TEST(a_glob_with_a_slash_starts_at_the_top)
{
    assert_true(hides("*.db", "", "a/b/x.db"));
    assert_true(hides("data/", "", "a/data/x"));
    assert_true(hides("/data", "", "data/x"));
    assert_true(hides("./data", "", "data"));
    assert_true(hides("a/*.db", "", "a/x.db"));
    assert_false(hides("/data", "", "a/data"));
    assert_false(hides("a/*.db", "", "a/b/x.db"));
    assert_false(hides("a/*.db", "", "a"));
}

TEST(two_stars_cross_folders)
{
    assert_true(hides("**/x", "", "x"));
    assert_true(hides("a/**/x", "", "a/x"));
    assert_true(hides("a/**/x", "", "a/b/c/x"));
    assert_true(hides("a/**", "", "a/b"));
    assert_false(hides("a/**", "", "a"));
    assert_false(hides("a/**/x", "", "b/a/x"));
}

TEST(show_wins_but_not_inside_a_hidden_folder_or_over_a_mask)
{
    assert_false(hides("", ".env", "a/.env"));
    assert_false(hides("*.db", "test.db", "test.db"));
    assert_true(hides("", "/.env", "a/.env"));
    assert_true(hides("a", "a/x", "a/x"));
    assert_true(hides("", "*", "var/state/audit.jsonl"));
    assert_false(hides("", "", "var/statement"));
}

TEST(dependencies_are_searched_only_for_the_operators_globs)
{
    scoped_record record = { 0 };
    assert_true(project_may_hide_within(&record, "src"));
    strings_add(&record.hide, "/node_modules/private/token");
    assert_false(project_may_hide_within(&record, ".git/objects"));
    assert_false(project_may_hide_within(&record, "node_modules/public"));
    assert_true(project_may_hide_within(&record, "node_modules/private"));
    strings_add(&record.hide, "*.db");
    assert_true(project_may_hide_within(&record, "node_modules/public"));
}

TEST(globs_that_cannot_match_are_refused)
{
    struct error err;
    static const char *const bad[] = { "", "/", ".", "../x", "a/../b", "!x", "**/a/**/b/**" };
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_true(project_check_glob(bad[i], &err) < 0);
    assert_int_equal(project_check_glob("**/a..b/*", &err), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(secrets_are_hidden_by_default),
        cmocka_unit_test(a_glob_with_a_slash_starts_at_the_top),
        cmocka_unit_test(two_stars_cross_folders),
        cmocka_unit_test(show_wins_but_not_inside_a_hidden_folder_or_over_a_mask),
        cmocka_unit_test(dependencies_are_searched_only_for_the_operators_globs),
        cmocka_unit_test(globs_that_cannot_match_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
