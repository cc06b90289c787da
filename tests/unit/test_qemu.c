#include "backend/qemu/kernel.h"
#include "backend/qemu/machine.h"
#include "unit.h"

#define BYTES(literal) literal, sizeof(literal) - 1

TEST(a_console_becomes_plain_lines)
{
    scoped_free char *all = console_tail(BYTES("one\r\n\n\033[2Jtwo\0\xff\tx\nthree"), 100);
    scoped_free char *last = console_tail(BYTES("one\ntwo\nthree\n"), 10);
    scoped_free char *none = console_tail(NULL, 0, 10);
    assert_string_equal(all, "one\n?[2Jtwo?? x\nthree");
    assert_string_equal(last, "two\nthree");
    assert_string_equal(none, "");
}

TEST(the_last_marked_line_is_found)
{
    scoped_free char *found = console_find(BYTES("panic: old\n[1.0] panic: new\r\nend"), "panic: ");
    assert_string_equal(found, "new");
    assert_null(console_find(BYTES("calm"), "panic: "));
}

TEST(dependencies_are_read_from_a_module)
{
    scoped_strings names = { 0 };
    initramfs_parse_depends(BYTES("\0depends=cut,short"), &names);
    assert_int_equal(names.count, 0);
    initramfs_parse_depends(BYTES("it depends=%s\n\0depends=virtio_ring,a-b\0name=x\0"), &names);
    scoped_free char *joined = strings_join(&names, " ");
    assert_string_equal(joined, "virtio_ring a-b");
}

TEST(a_kernel_names_its_version)
{
    char setup[1024] = { [0x202] = 'H', 'd', 'r', 'S', [0x20f] = 1, [0x300] = '6', '.', '1', ' ' };
    scoped_free char *version = kernel_parse_version(setup, sizeof setup);
    assert_string_equal(version, "6.1");
    assert_null(kernel_parse_version(setup, 0x300));
    setup[0x300] = '.';
    assert_null(kernel_parse_version(setup, sizeof setup));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_console_becomes_plain_lines),
        cmocka_unit_test(the_last_marked_line_is_found),
        cmocka_unit_test(dependencies_are_read_from_a_module),
        cmocka_unit_test(a_kernel_names_its_version),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
