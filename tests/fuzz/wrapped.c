/* What a wrapped server writes, its command line and its policy. */
#include "fuzz.h"

#include <stdio.h>

#include "base/file.h"
#include "front/wrap/client.h"
#include "front/wrap/denials.h"
#include "front/wrap/learn.h"
#include "front/wrap/package.h"
#include "front/wrap/policy.h"
#include "front/wrap/server.h"
#include "front/wrap/session.h"

#define SECRET "hunter2hunter2"
#define LIST(...)                                                                                  \
    ((struct strings){ (char *[]){ __VA_ARGS__, NULL }, COUNT_OF(((char *[]){ __VA_ARGS__ })) })

/* Every change to a pinned tool must be shown. */
static void check_tools(const json_t *tools)
{
    scoped_strings lines = { 0 };
    scoped_json *pins = json_pack("{s:{s:s, s:{s:i}}}", "a", "name", "a", "inputSchema", "b", 1);
    require(!pins_compare(pins, tools, true, &lines) == !lines.count);
}

static void run_message(struct bytes input)
{
    /* No input here is large enough for rpc_parse() to outline it. */
    scoped_buffer outline = { 0 };
    json_outline(input.data, input.size, 1 + input.size % 3, &outline);
    require(json_count_values(outline.data, outline.length) <=
            json_count_values(input.data, input.size));
    scoped_json *loose = rpc_parse(input, false), *strict = rpc_parse(input, true);
    const json_t *message;
    require(!strict || json_equal(loose, strict));
    for (size_t i = 0; (message = rpc_at(loose, i)); i++) {
        require(json_is_object(message));
        free(rpc_id_key(json_object_get(message, "id")));
        check_tools(json_object_get(json_object_get(message, "result"), "tools"));
    }
    wrap_secrets_remove(&(struct wrap_policy){ 0 }, &LIST("KEY=" SECRET), loose);
}

/* However the stream is cut, the lines are the same bytes. The input chooses the cuts. */
static void run_lines(struct bytes input)
{
    struct lines lines = { 0 };
    struct bytes line;
    size_t seen = 0;
    for (size_t fed = 0; fed < input.size;) {
        size_t size = MIN(input.size - fed, 1 + (size_t)(unsigned char)input.data[fed] % 32);
        buffer_append(&lines.data, input.data + fed, size);
        fed += size;
        while (lines_next(&lines, fed == input.size, &line)) {
            require(seen + line.size <= fed &&
                    memcmp(line.data, input.data + seen, line.size) == 0);
            require(!memchr(line.data, '\n', line.size - 1));
            seen += line.size;
            require(line.data[line.size - 1] == '\n' || seen == input.size);
        }
    }
    require(seen == input.size);
    buffer_fini(&lines.data);
}

/* A word to a line, which may be empty. */
static void run_launcher(struct bytes input)
{
    scoped(launcher_fini) struct launcher launcher = { 0 };
    scoped_strings command = { 0 };
    scoped_free char *text = xstrndup(input.data, input.size);
    for (char *rest = text; rest;)
        strings_add(&command, strsep(&rest, "\n"));
    if (launcher_parse(&launcher, &command, &(struct error){ 0 }) == 0 && launcher.kind)
        require(launcher.specs.count && launcher.name);
}

static int load_policy(struct wrap_policy *policy, struct bytes text)
{
    scoped_fd fd = fuzz_file(text);
    return wrap_policy_load(policy, fd_path(fd, NULL).text, &(struct error){ 0 });
}

static void run_policy(struct bytes input)
{
    scoped_wrap_policy policy = { 0 }, again = { 0 };
    scoped_buffer printed = { 0 };
    if (load_policy(&policy, input) < 0)
        return;
    wrap_policy_print(&policy, &printed);
    if (load_policy(&again, (struct bytes){ printed.data, printed.length }) == 0)
        require(again.pin_tools == policy.pin_tools && again.write.count <= policy.write.count);
}

static void read_variables(struct bytes input)
{
    scoped_fd fd = fuzz_file(input);
    scoped_strings variables = { 0 };
    struct fd_path path = fd_path(fd, NULL);
    const struct wrap_policy policy = { .env_files = LIST(path.text) };
    wrap_secrets_gather(&policy, &variables, &(struct error){ 0 });
    for (size_t i = 0; i < variables.count; i++)
        require(wrap_is_variable_name(variables.items[i], strcspn(variables.items[i], "=")));
}

static void splice_readme(struct bytes input)
{
    scoped_buffer old = { 0 }, out = { 0 };
    buffer_append(&old, input.data, input.size);
    if (readme_splice("a", &old, "new\n", &out, &(struct error){ 0 }) == 0)
        require(strstr(buffer_text(&out), "begin -->\nnew\n<!--"));
}

/* A script's first line may lead to an interpreter, and not to a file of its choosing. */
static void read_script(struct bytes input)
{
    const char *folder = fuzz_folder();
    const struct strings none = { 0 };
    scoped(wrap_program_fini) struct wrap_program program = { folder, &none, &none };
    scoped_free char *path = xformat("%s/server", folder);
    scoped_fd dir_fd = folder_make(AT_FDCWD, folder, 0700);
    unlinkat(dir_fd, "server", 0);
    require(file_write(dir_fd, "server", input.data, input.size, 0700) == 0);
    free(wrap_program_add(&program, path, &(struct error){ 0 }));
    require(!strings_contain(&program.read, "/") && !strings_contain(&program.read, "/etc/passwd"));
}

/* --call, --registry, --env-file, the file of --record, and the server's own script. */
static void run_options(struct bytes input)
{
    struct error err;
    scoped_free char *text = xstrndup(input.data, input.size), *tool = NULL;
    scoped_json *arguments = NULL;
    if (wrap_policy_parse_call(text, &tool, &arguments, &err) == 0)
        require(*tool && json_is_object(arguments));
    free(wrap_policy_parse_registry(text, &err));
    read_variables(input);
    splice_readme(input);
    if (text_starts(text, "#!"))
        read_script(input);
}

/* The paths are only looked at. What is said of them must be safe on a terminal and keep secrets.
 */
static void run_reports(struct bytes input)
{
    scoped_json *denials = json_array();
    struct wrap_server server = {
        .name = "a",
        .policy = &(struct wrap_policy){ .watch = LIST("/var/lib/misc"), .publish = LIST("80") },
        .user_home = "/var",
        .private_paths = LIST("/var/log"),
        .secrets = LIST("KEY=" SECRET),
        .program.read = LIST("/usr/share/a"),
        .write = LIST("/var/lib"),
        .shown = LIST("/var/cache", "/var/lib/misc"),
        .installing = input.size % 4 == 0,
        .sandbox.record = { .id = "box",
                            .masks = LIST("/etc/passwd"),
                            .network = { NETWORK_WEB, LIST("a.test"), .web_ports = LIST("443") } },
        .denials = denials,
    };
    scoped_free char *said = NULL;
    size_t size;
    struct trace_event event;
    FILE *real_stderr = stderr;
    stderr = open_memstream(&said, &size);
    for (ssize_t length; (length = trace_next(input, &event)) > 0;) {
        denials_from_trace(&server, &event);
        fuzz_take(&input, (size_t)length);
    }
    fclose(stderr);
    stderr = real_stderr;
    require(!strpbrk(said, "\033\r\b") && !strstr(said, SECRET));
    for (const char *line = said; *line; line = strchr(line, '\n') + 1)
        require(text_starts(line, "cubby: "));
}

static void build_reports(struct buffer *out)
{
    static const char *const paths[] = { "/var/.a", "/etc/passwd", ("/var/cache/" SECRET),
                                         "/tmp/a/b" };
    for (unsigned use = TRACE_MISSING; use <= TRACE_ENTRY; use++)
        for (size_t i = 0; i < COUNT_OF(paths); i++) {
            message_begin(out, TRACE_PATH);
            message_add_text(out, FIELD_PATH, paths[i]);
            message_add_number(out, FIELD_TRACE_USE, use);
            fuzz_seed(out);
        }
    message_begin(out, TRACE_CONNECT);
    message_add_text(out, FIELD_HOST, "192.0.2.1");
    message_add_number(out, FIELD_PORT, 80);
}

const struct target targets_wrapped[] = {
    { "wrap-message", run_message,
      TEXTS("{\"result\":{\"tools\":[{\"name\":\"a\",\"inputSchema\":{\"b\":\"" SECRET "\"}}]}}",
            "{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{\"tools\":[{\"name\":\"\\ud83d\"}]}}\r\n",
            "[{\"jsonrpc\":\"2.0\",\"id\":\"a\\u0000\",\"Result\":99999999999999999999}]") },
    { "wrap-lines", run_lines, TEXTS("one\n\ntwo\r\nthree") },
    { "wrap-launcher", run_launcher,
      TEXTS("npx\n-y\n--package=@a/b@1\n--registry\nhttp://a\n--\nb\nc", "npm\nexec\na\n--\nb",
            "/bin/uv\ntool\nrun\n--from\na@1\n-w\nb[c]\n-p\n3\nd") },
    { "wrap-policy", run_policy,
      TEXTS("version = 1\n[policy]\nname = a\nread = \"/usr\" # b\nallow-host = a.com, *.b.com\n"
            "allow-private = a:1\nweb-ports = 1,2\nenv = A=b\nregistry = https://a:1/b\n"
            "call = a {\"b\": 1}\npin-tools = on\n") },
    { "wrap-options", run_options,
      TEXTS("echo {\"a\": 1}", "https://a.test:1/b", "export A='b c' # d\nB = \"e\"\n",
            "a\n<!-- cubby wrap a: begin -->\nb\n<!-- cubby wrap a: end -->\n",
            "#!/usr/bin/env -S A=b python3\n", "#!/bin/sh\n'''exec' \"/etc/passwd\"\n"),
      .cost = 6 },
    { "wrap-reports", run_reports, .build = build_reports,
      .words = TEXTS("/", "/..", "/var", "/var/lib", "/var/log", "/usr/share", "/bin", "/dev/null",
                     "/__pycache__", "a.test", "b.test", SECRET),
      .messages = true },
    { 0 },
};
