#include "unit.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/file.h"
#include "sandbox/desktop/keys.h"
#include "sandbox/desktop/tool/rfb.h"

/* A screen of 20 by 2 pixels, called "x". */
#define HELLO "RFB 003.008\n\1\1\0\0\0\0"
#define SCREEN HELLO "\0\24\0\2................\0\0\0\1x"
#define ONE_RECTANGLE SCREEN "\0\0\0\1"
#define WHOLE "\0\0\0\0\0\24\0\2"
#define HEXTILE "\0\0\0\5"
#define BYTES(text)                                                                                \
    {                                                                                              \
        text, sizeof(text) - 1                                                                     \
    }

static int feed(struct rfb *rfb, struct bytes input, size_t step, struct error *err)
{
    scoped_buffer waiting = { 0 };
    for (size_t at = 0; at < input.size; at += step) {
        buffer_append(&waiting, input.data + at, MIN(step, input.size - at));
        ssize_t used = rfb_parse(rfb, waiting.data, waiting.length, err);
        if (used < 0)
            return (int)used;
        buffer_consume(&waiting, (size_t)used);
    }
    return (int)waiting.length;
}

TEST(pixels_land_however_the_bytes_are_cut)
{
    static const struct bytes input = BYTES(SCREEN "\2"                     /* A bell. */
                                                   "\3...\0\0\0\2hi"        /* A clipboard. */
                                                   "\0\0\0\2" WHOLE HEXTILE /* Two tiles: */
                                                   "\16aaaabbbb\1\x10\x11"  /* b on a, */
                                                   "\30\1cccc\x31\0"        /* and c on the same. */
                                                   "\0\5\0\0\0\1\0\2\0\0\0\0ddddeeee"); /* Raw. */
    for (size_t step = 1; step <= input.size; step++) {
        struct error err;
        char seen[41] = "";
        scoped(rfb_fini) struct rfb rfb = { 0 };
        assert_int_equal(feed(&rfb, input, step, &err), 0);
        for (size_t i = 0; i < 40; i++)
            seen[i] = (char)rfb.pixels[i * RFB_PIXEL];
        assert_string_equal(seen, "abbaadaaaaaaaaaaaaaa"
                                  "abbaaeaaaaaaaaaaaaac");
        assert_int_equal(rfb.updates, 1);
        assert_false(rfb.updating);
    }
}

TEST(a_display_that_breaks_the_rules_is_refused)
{
    static const struct {
        struct bytes input;
        const char *complaint;
    } cases[] = {
        { BYTES("SSH-2.0-Open"), "other than RFB" },
        { BYTES("RFB 003.008\n\1\2"), "without a password" },
        { BYTES("RFB 003.003\n\0\0\0\0\0\0\0\3no\33"), "refused the connection: no\\x1" },
        { BYTES(HELLO "\377\377\377\377................\0\0\0\0"), "65535x65535" },
        { BYTES(HELLO "\0\0\0\1................\0\0\0\0"), "0x1" },
        { BYTES(HELLO "\0\1\0\1................\377\377\377\377"), "over 16 MiB" },
        { BYTES(SCREEN "\3...\377\377\377\377"), "over 16 MiB" },
        { BYTES(SCREEN "\4"), "unknown type" },
        { BYTES(ONE_RECTANGLE "\0\1\0\0\0\24\0\2\0\0\0\0"), "outside the screen" },
        { BYTES(ONE_RECTANGLE "\0\0\377\377\0\1\0\2\0\0\0\0"), "outside the screen" },
        { BYTES(ONE_RECTANGLE WHOLE "\0\0\0\7"), "not asked for" },
        { BYTES(ONE_RECTANGLE WHOLE HEXTILE "\10\1\0\2"), "outside their tile" },
        { BYTES(ONE_RECTANGLE "\0\0\0\0\1\0\1\0\377\377\377\41"), "changed its size" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err = { 0 };
        scoped(rfb_fini) struct rfb rfb = { 0 };
        if (feed(&rfb, cases[i].input, 1, &err) >= 0 || !strstr(err.text, cases[i].complaint))
            fail_msg("case %zu gave '%s', not '%s'\n", i, err.text, cases[i].complaint);
    }
}

TEST(chords_and_text_become_keysyms)
{
    struct error err;
    scoped_keys chord = { 0 }, text = { 0 };
    assert_int_equal(keys_from_chord(&chord, "WIN + pagedown+F1+A++", &err), 0);
    assert_int_equal(chord.count, 5);
    assert_memory_equal(chord.keysyms, ((uint32_t[]){ 0xffeb, 0xff56, 0xffbe, 'a', '+' }), 20);
    assert_int_equal(keys_from_text(&text, "A\r\n\té😀", &err), 0);
    assert_int_equal(text.count, 5);
    assert_memory_equal(text.keysyms, ((uint32_t[]){ 'A', 0xff0d, 0xff09, 0xe9, 0x101f600 }), 20);
}

/* A real Xvnc that wants a password, as a hypervisor's display does. */
static struct {
    char folder[32];
    struct sockaddr_un address;
    pid_t pid;
} server = { "/tmp/cubby-vnc-XXXXXX", { AF_UNIX } };

static int start_server(void **state)
{
    (void)state;
    int ready[2];
    char digit = 0;
    if (!mkdtemp(server.folder) || pipe(ready) < 0)
        return -1;
    snprintf(server.address.sun_path, sizeof server.address.sun_path, "%s/rfb", server.folder);
    if ((server.pid = fork()) == 0) {
        /* It gets no X socket in the file system. The hex is "password", as VNC stores it. */
        prctl(PR_SET_PDEATHSIG, SIGTERM);
        dup2(ready[1], STDOUT_FILENO);
        execlp("Xtigervnc", "Xtigervnc", "-displayfd", "1", "-nolisten", "unix", "-wr", "-geometry",
               "300x200", "-Log", "*:stderr:0", "-rfbport", "-1", "-rfbunixpath",
               server.address.sun_path, "-SecurityTypes", "VncAuth", "-Password",
               "dbd83cfd727a1458", NULL);
        _exit(127);
    }
    close(ready[1]);
    while (digit != '\n' && read(ready[0], &digit, 1) == 1)
        continue;
    close(ready[0]);
    return digit == '\n' ? 0 : -1;
}

static int stop_server(void **state)
{
    (void)state;
    kill(server.pid, SIGTERM);
    waitpid(server.pid, NULL, 0);
    unlink(server.address.sun_path);
    return rmdir(server.folder);
}

/* Until the whole screen has come. */
static int view(struct rfb *rfb, struct error *err)
{
    scoped_buffer in = { 0 };
    scoped_fd fd = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(connect(fd, (struct sockaddr *)&server.address, sizeof server.address), 0);
    while (!rfb->painted || rfb->updating) {
        assert_true(buffer_read(&in, fd, MIB) > 0);
        ssize_t used = rfb_parse(rfb, in.data, in.length, err);
        if (used < 0)
            return (int)used;
        buffer_consume(&in, (size_t)used);
        if (rfb->ready && !rfb->updating)
            rfb_request(rfb, (struct rfb_area){ 0, 0, rfb->width, rfb->height }, false);
        assert_int_equal(fd_write_all(fd, rfb->out.data, rfb->out.length), 0);
        rfb->out.length = 0;
    }
    return 0;
}

TEST(only_the_right_password_opens_a_real_display)
{
    struct error err;
    scoped(rfb_fini) struct rfb right = { "password" }, wrong = { "passwort" }, none = { 0 };
    assert_int_equal(view(&wrong, &err), -EACCES);
    assert_int_equal(view(&none, &err), -ENOTSUP);
    assert_int_equal(view(&right, &err), 0);
    assert_int_equal(right.width * right.height, 300 * 200);
    assert_memory_equal(right.pixels, "\377\377\377", 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pixels_land_however_the_bytes_are_cut),
        cmocka_unit_test(a_display_that_breaks_the_rules_is_refused),
        cmocka_unit_test(chords_and_text_become_keysyms),
        cmocka_unit_test_setup_teardown(only_the_right_password_opens_a_real_display, start_server,
                                        stop_server),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
