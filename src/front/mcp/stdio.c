#include "front/mcp/stdio.h"

#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "base/utf8.h"

/* For `echo REQUEST | cubby mcp`. Clients wait two seconds after closing before they signal. */
#define END_GRACE_MS 1000
#define TICK_MS 500

static void end_member(struct id_scanner *scanner)
{
    bool whole = scanner->length < sizeof scanner->member - 1;
    scanner->member[scanner->length] = '\0';
    scanner->length = 0;
    if (whole && text_starts(scanner->member, "\"id\":"))
        memcpy(scanner->id, scanner->member + 5, sizeof scanner->member - 5);
}

static void scan(struct id_scanner *scanner, char byte)
{
    if (scanner->in_string) {
        scanner->in_string = scanner->escaped || byte != '"';
        scanner->escaped = !scanner->escaped && byte == '\\';
    } else if (byte == '"') {
        scanner->in_string = true;
    } else if (byte == '{' || byte == '[') {
        if (scanner->depth++ == 0)
            return;
    } else if ((byte == '}' || byte == ']') && scanner->depth > 1) {
        scanner->depth--;
    } else if (scanner->depth == 1 && (byte == ',' || byte == '}')) {
        end_member(scanner);
        return;
    } else if (byte == ' ' || byte == '\t' || byte == '\r') {
        return;
    }
    if (scanner->depth && scanner->length < sizeof scanner->member - 1)
        scanner->member[scanner->length++] = byte;
}

void id_scanner_feed(struct id_scanner *scanner, const char *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        scan(scanner, data[i]);
}

json_t *id_scanner_result(struct id_scanner *scanner)
{
    return json_loads(scanner->id, JSON_DECODE_ANY, NULL);
}

static int stop_fd = -1; /* A signal handler can reach nothing but a global. */

void process_allow_files(uint64_t count)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 && files.rlim_cur < count)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){ MIN(files.rlim_max, count), files.rlim_max });
}

static void on_signal(int number)
{
    (void)number;
    int saved = errno;
    eventfd_write(stop_fd, 1);
    errno = saved;
}

int process_catch_stop(struct error *err)
{
    if ((stop_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return fail(err, errno, "cannot watch for signals: %m");
    const struct sigaction stop = { .sa_handler = on_signal,
                                    .sa_flags = (int)(SA_RESTART | SA_RESETHAND) };
    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGINT, &stop, NULL);
    sigaction(SIGHUP, &stop, NULL);
    return stop_fd;
}

struct stdio_server {
    struct mcp_lines lines;
    pthread_mutex_t output_lock;
    struct session *session;
    struct buffer line;
    bool oversized; /* The rest of this line goes only to the scanner. */
    struct id_scanner scanner;
};

static int append_json(const char *data, size_t size, void *line)
{
    buffer_append(line, data, size);
    return 0;
}

static void send_line(void *user, const json_t *message)
{
    struct stdio_server *transport = user;
    scoped_buffer line = { 0 };
    json_dump_callback(message, append_json, &line, JSON_COMPACT | JSON_REAL_PRECISION(15));
    buffer_append(&line, "\n", 1);
    pthread_mutex_lock(&transport->output_lock);
    if (fd_write_all(transport->lines.output_fd, line.data, line.length) < 0)
        eventfd_write(transport->lines.stop_fd, 1);
    pthread_mutex_unlock(&transport->output_lock);
}

static void reject_line(struct stdio_server *transport, int code, const char *text)
{
    id_scanner_feed(&transport->scanner, transport->line.data, transport->line.length);
    scoped_json *id = id_scanner_result(&transport->scanner);
    session_reject(transport->session, id, code, text);
}

static void end_line(struct stdio_server *transport)
{
    struct buffer *line = &transport->line;
    buffer_consume(line, utf8_bom_length(buffer_bytes(line))); /* From PowerShell. */
    if (transport->oversized) {
        reject_line(transport, RPC_INVALID_REQUEST,
                    "the message is over 32 MiB; send less at once, or use sandbox_copy_in");
    } else if (strspn(buffer_text(line), " \t\r") < line->length) {
        struct error err;
        scoped_json *message = session_parse(line->data, line->length, &err);
        if (message)
            session_receive(transport->session, message);
        else
            reject_line(transport, session_parse_code(&err), err.text);
    }
    buffer_fini(line);
    transport->oversized = false;
    transport->scanner = (struct id_scanner){ 0 };
}

static void take_bytes(struct stdio_server *transport, const char *data, size_t size)
{
    while (size) {
        const char *newline = memchr(data, '\n', size);
        size_t length = newline ? (size_t)(newline - data) : size;
        buffer_append(&transport->line, data, length);
        transport->oversized |= transport->line.length > transport->lines.max_bytes;
        if (transport->oversized) {
            id_scanner_feed(&transport->scanner, transport->line.data, transport->line.length);
            buffer_fini(&transport->line);
        }
        if (!newline)
            return;
        end_line(transport);
        data += length + 1;
        size -= length + 1;
    }
}

/* True if the input ended, and false if we were told to stop. */
static bool read_input(struct stdio_server *transport)
{
    char block[64 * KIB];
    struct pollfd fds[] = { { .fd = transport->lines.input_fd, .events = POLLIN },
                            { .fd = transport->lines.stop_fd, .events = POLLIN } };
    for (;;) {
        if (poll(fds, COUNT_OF(fds), session_tick(transport->session) ? TICK_MS : -1) <= 0)
            continue;
        if (fds[1].revents)
            return false;
        ssize_t got = read(transport->lines.input_fd, block, sizeof block);
        if (got > 0) {
            take_bytes(transport, block, (size_t)got);
        } else if (got == 0 || (errno != EINTR && errno != EAGAIN)) {
            end_line(transport);
            return true;
        }
    }
}

void mcp_serve_lines(struct context *context, const struct toolset *toolset,
                     const struct strings *only_tools, const struct mcp_lines *lines)
{
    struct stdio_server transport = { .lines = *lines, .output_lock = PTHREAD_MUTEX_INITIALIZER };
    transport.session = session_new(&(struct session_plan){ context, toolset, only_tools, send_line,
                                                            &transport, .serves_operator = true });
    bool input_ended = read_input(&transport);
    buffer_fini(&transport.line);
    if (!session_close(transport.session, input_ended ? END_GRACE_MS : 0))
        _exit(0);
}

int mcp_serve_stdio(struct context *context, const struct toolset *toolset,
                    const struct strings *only_tools, struct error *err)
{
    scoped_fd output_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    if (output_fd < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return fail(err, errno, "cannot set up standard output: %m");
    int signalled_fd = process_catch_stop(err);
    if (signalled_fd < 0)
        return signalled_fd;
    const struct mcp_lines lines = { STDIN_FILENO, output_fd, signalled_fd, MCP_MESSAGE_MAX };
    mcp_serve_lines(context, toolset, only_tools, &lines);
    return 0;
}
