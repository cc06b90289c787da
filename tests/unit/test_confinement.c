/* What cubby's own confined processes can and cannot do. This program is its own helper. */
#include "unit.h"

#include <netinet/in.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/tree.h"
#include "confine/filter.h"
#include "confine/helper.h"
#include "confine/landlock.h"

static char secret[32];

static void note(struct buffer *done, const char *what, long result)
{
    if (result >= 0)
        buffer_printf(done, "%s ", what);
}

/* The folders are one to read, one to write, and one that is not given. */
static void try_all(const int *fds, struct buffer *done)
{
    note(done, "read", openat(fds[0], "file", O_RDONLY));
    note(done, "write", openat(fds[1], "new", O_WRONLY | O_CREAT, 0600));
    note(done, "overwrite", openat(fds[0], "file", O_WRONLY));
    note(done, "stray", openat(fds[2], "file", O_RDONLY));
    note(done, "chmod", fchmodat(fds[2], "file", 0644, 0));
    note(done, "socket", socket(AF_UNIX, SOCK_STREAM, 0));
    note(done, "signal", kill(getpid(), 0));
    note(done, "exec", execl("/nowhere", "nothing", NULL) < 0 && errno == ENOSYS ? -1 : 0);
    note(done, "variable", getenv("TEST_SECRET") ? 0 : -1);
    note(done, "memory", *secret ? 0 : -1);
}

static int probe(struct helper_task *task, struct error *err)
{
    (void)err;
    scoped_buffer done = { 0 };
    try_all(task->fds, &done);
    message_add_text(&task->reply, FIELD_TEXT, buffer_text(&done));
    return 0;
}

TEST(a_helper_reaches_only_its_folders_and_has_nothing_of_its_caller)
{
    char top[] = "/tmp/cubby-confinement-XXXXXX";
    scoped_fd top_fd = folder_open(AT_FDCWD, mkdtemp(top));
    scoped_buffer done = { 0 };
    scoped_helper helper = HELPER_NONE;
    struct helper_file files[] = { { .access = HELPER_READ }, { .access = HELPER_WRITE }, { 0 } };
    struct message reply;
    struct error err;
    int fds[COUNT_OF(files)];
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        files[i].fd = fds[i] = folder_make(top_fd, (char[]){ (char)('a' + i), 0 }, 0700);
        assert_int_equal(file_write(fds[i], "file", "", 0, 0600), 0);
    }
    setenv("TEST_SECRET", strcpy(secret, "made-up"), true); /* NOLINT: it fits. */
    try_all(fds, &done);
    assert_string_equal(buffer_text(&done),
                        "read write overwrite stray chmod socket signal exec variable memory ");
    const struct helper_plan plan = { "probe", .files = files, .file_count = COUNT_OF(files) };
    assert_int_equal(helper_start(&plan, &helper, &err), 0);
    assert_int_equal(helper_receive(&helper, &reply, &err), 0);
    assert_string_equal(message_text(&reply, FIELD_TEXT),
                        landlock_version() ? "read write " : "read write overwrite stray ");
    assert_int_equal(tree_remove(AT_FDCWD, top, &err), 0);
}

enum { CONNECT = 1, FAST_OPEN = 2, DATAGRAM = 4, UNIX_SOCKET = 8, OPEN = 16, SEND = 32 };

static int reaches_kernel(long result, int call)
{
    return result >= 0 || errno != ENOSYS ? call : 0;
}

/* Nothing is dialled: the descriptor is invalid. */
static int calls_under(const struct sock_fprog *filter)
{
    int status;
    pid_t pid = fork();
    if (pid == 0 && filter_install(filter, &(struct error){ 0 }) == 0)
        _exit(reaches_kernel(connect(-1, NULL, 0), CONNECT) |
              reaches_kernel(send(-1, "", 1, MSG_FASTOPEN), FAST_OPEN) |
              reaches_kernel(sendmsg(-1, &(struct msghdr){ 0 }, MSG_FASTOPEN), FAST_OPEN) |
              reaches_kernel(socket(AF_INET, SOCK_DGRAM, 0), DATAGRAM) |
              reaches_kernel(socket(AF_UNIX, SOCK_STREAM, 0), UNIX_SOCKET) |
              reaches_kernel(open("/nowhere", O_RDONLY), OPEN) |
              reaches_kernel(send(-1, "", 1, MSG_NOSIGNAL), SEND));
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

TEST(only_egress_can_dial)
{
    assert_int_equal(calls_under(&filter_egress), CONNECT | FAST_OPEN | DATAGRAM | OPEN | SEND);
    assert_int_equal(calls_under(&filter_worker), SEND);
}

int main(int argc, char **argv)
{
    static const struct helper_job job = { "probe", probe };
    helper_serve(argc, argv, HELPER_JOBS(&job));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_helper_reaches_only_its_folders_and_has_nothing_of_its_caller),
        cmocka_unit_test(only_egress_can_dial),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
