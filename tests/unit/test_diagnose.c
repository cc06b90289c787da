#include "unit.h"

#include "backend/native/diagnose.h"
#include "base/file.h"

#define AT_CLONE REASON_USER_NAMESPACE
#define AT_NETWORK REASON_NETWORK_NAMESPACE
#define AT_PROC REASON_MOUNT_PROC
#define GENERAL "`cubby doctor` checks"

static struct error advice(struct host_facts host, int code, enum reason step, const char *program)
{
    struct error err;
    host.kernel = host.kernel ? host.kernel : 601;
    error_set(&err, code, "a step failed: %m");
    err.reason = step;
    diagnose_failure(&host, program, &err);
    assert_int_equal(err.code, code);
    return err;
}

static void assert_says(struct error err, const char *wanted)
{
    if (!strstr(err.text, wanted))
        fail_msg("'%s' lacks '%s'\n", err.text, wanted);
}

TEST(each_host_gets_its_own_fix)
{
    static const struct {
        struct host_facts host;
        int code;
        enum reason step;
        const char *wanted;
    } cases[] = {
        { { .wsl1 = true, .kernel = 404 }, EINVAL, AT_CLONE, "wsl --set-version" },
        { { .kernel = 510 }, ENOSYS, AT_PROC, "Linux 5.14 or later" },
        { { .no_userns_allowed = true }, ENOSPC, AT_CLONE, "user.max_user_namespaces=" },
        { { 0 }, ENOSPC, AT_NETWORK, "too many namespaces" },
        { { 0 }, ENOSPC, REASON_NONE, GENERAL },
        { { .userns_switched_off = true }, EPERM, AT_CLONE, "unprivileged_userns_clone=1" },
        { { .in_chroot = true }, EPERM, AT_CLONE, "inside a chroot" },
        { { .filtered = true }, EPERM, AT_CLONE, "system call filter" },
        { { .proc_masked = true }, EPERM, AT_PROC, "ProtectKernelTunables" },
        { { .apparmor_confines = true }, EACCES, AT_CLONE, "profile confines cubby" },
        { { .apparmor_restricts = true }, EPERM, AT_NETWORK, "profile cubby \"/bin/cubby\"" },
        { { .apparmor_restricts = true }, EACCES, AT_CLONE, "profile cubby \"/bin/cubby\"" },
        { { .apparmor_restricts = true, .root = true }, EPERM, AT_NETWORK, GENERAL },
        { { .apparmor_restricts = true }, EACCES, REASON_FILE_ACCESS, GENERAL },
        { { 0 }, ENODEV, REASON_NONE, "modprobe overlay" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_says(advice(cases[i].host, cases[i].code, cases[i].step, "/bin/cubby"),
                    cases[i].wanted);
}

TEST(a_container_is_asked_only_for_what_is_in_the_way)
{
    struct host_facts host = { .container = CONTAINER_DOCKER };
    assert_says(advice(host, EPERM, AT_NETWORK, ""), GENERAL);
    host.filtered = host.proc_masked = true;
    assert_says(advice(host, EPERM, AT_CLONE, ""),
                "`--security-opt seccomp=unconfined --security-opt systempaths=unconfined`");
    assert_says(advice(host, EPERM, AT_PROC, ""), "`--security-opt systempaths=unconfined`");
    host.container = CONTAINER_PODMAN;
    assert_says(advice(host, EPERM, REASON_HOST_NAME, ""), "seccomp=unconfined");
    host.apparmor_confines = true;
    assert_says(advice(host, EACCES, REASON_NONE, ""),
                "`--security-opt apparmor=unconfined --security-opt 'unmask=/proc/*'`");
    host.container = CONTAINER_KUBERNETES;
    assert_says(advice(host, EPERM, AT_PROC, ""), "procMount=Unmasked");
}

TEST(a_profile_names_one_file_whatever_its_path)
{
    const struct host_facts host = { .apparmor_restricts = true };
    assert_says(advice(host, EPERM, AT_NETWORK, "/a b/it's/*\"\n/cubby"),
                "\"/a b/it\\x27s/\\x2a\\x22\\x0a/cubby\"");
    scoped_free char *longest = xformat("/%0399d", 0), *too_long = xformat("%s0", longest);
    assert_says(advice(host, EPERM, AT_NETWORK, longest), "-r /etc/apparmor.d/cubby");
    assert_says(advice(host, EPERM, AT_NETWORK, too_long), "shorter path");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_host_gets_its_own_fix),
        cmocka_unit_test(a_container_is_asked_only_for_what_is_in_the_way),
        cmocka_unit_test(a_profile_names_one_file_whatever_its_path),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
