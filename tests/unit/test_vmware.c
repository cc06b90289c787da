#include "unit.h"

#include "backend/vmware/power.h"
#include "backend/vmware/settings.h"
#include "backend/vmware/vmx.h"

static const struct vmx_plan plan = { .memory_mib = 512, .serial_path = "/a\"b\n|/tty" };

static void hardening_ignores_case_and_spacing_and_repeats_no_key(void **state)
{
    (void)state;
    scoped_buffer once = { 0 }, twice = { 0 };
    vmx_harden(".encoding = \"UTF-8\"\r\n  ETHERNET7.present=\"TRUE\"\r\n\tMemSize\t= \"9\"\r\n"
               "checkpoint.vmState = \"vm.vmss\"\nlog.rotateSize = \"0\"\n"
               "ide1:0.fileName = \"/dev/sr0\"\nide1:0.deviceType = \"atapi-cdrom\"\n"
               "ide1:1.fileName = \"disk.vmdk\"\nide1:1.filename = \"again\"",
               &plan, &once);
    const char *text = buffer_text(&once);
    assert_true(text_starts(text, ".encoding = \"UTF-8\"\nide1:1.fileName = \"disk.vmdk\"\nmsg."));
    assert_non_null(strstr(text, "\nserial0.fileName = \"/a|22b|0A|7C/tty\"\nmemsize = \"512\"\n"));
    vmx_harden(text, &plan, &twice);
    assert_string_equal(buffer_text(&twice), text);
}

static void a_list_is_found_among_lines_of_log(void **state)
{
    (void)state;
    scoped_strings names = { 0 };
    assert_false(vmrun_parse_list("usage\n", "Total snapshots:", &names));
    assert_true(vmrun_parse_list("log\nTotal snapshots: 2\r\none\r\nt w o\r\nlog\n",
                                 "Total snapshots:", &names));
    scoped_free char *joined = strings_join(&names, "|");
    assert_string_equal(joined, "one|t w o");
    assert_false(
        vmrun_parse_list("Total running VMs: 2\n/one.vmx\n", "Total running VMs:", &names));
}

static void no_part_of_a_password_survives_shortening(void **state)
{
    (void)state;
    for (int padding = 580; padding < 620; padding++) {
        struct error err = { 0 };
        scoped_free char *said = xformat("ZZ  ZZ%0*d", padding, 0);
        vmrun_quote(&(struct vmrun){ .password = "ZZ  ZZ" }, said, &err);
        assert_null(strchr(err.text, 'Z'));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hardening_ignores_case_and_spacing_and_repeats_no_key),
        cmocka_unit_test(a_list_is_found_among_lines_of_log),
        cmocka_unit_test(no_part_of_a_password_survives_shortening),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
