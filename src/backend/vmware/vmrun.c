#include "backend/vmware/vmrun.h"

#include <errno.h>

/* vmrun's status says nothing, and its words come on either stream, among lines of its log. */
static const struct {
    const char *words;
    int code;
} failures[] = {
    { "Guest program exited with non-zero exit code", ECHILD },
    { "Invalid user name or password", EACCES },
    { "The virtual machine is not powered on", ESRCH },
    { "Error: ", ENOTSUP },
};

void vmrun_quote(const struct vmrun *vmrun, const char *said, struct error *err)
{
    /* Before it is shortened, which could leave half of the password. */
    scoped_free char *masked = vmware_mask(said, vmrun->password);
    program_quote((struct bytes){ masked, strlen(masked) }, err);
}

static int explain(const struct vmrun *vmrun, const char *command, struct program_result *result,
                   struct error *err)
{
    scoped_free char *said =
        xformat("%s\n%s", buffer_text(&result->errors), buffer_text(&result->out));
    char *line = NULL;
    int code = ENOTSUP;
    for (size_t i = 0; i < COUNT_OF(failures) && !line; i++)
        if ((line = strstr(said, failures[i].words)))
            code = failures[i].code;
    if (line)
        line[strcspn(line, "\n")] = '\0';
    error_set(err, code, "vmrun %s failed", command);
    if (!line)
        error_append(err, " with status %d", result->status);
    vmrun_quote(vmrun, line ? line : said, err);
    return error_result(err);
}

static int call(const struct vmrun *vmrun, uint64_t timeout_ms, const char *const *words,
                struct program_result *result, struct error *err)
{
    scoped_strings argv = { 0 }, env = { 0 };
    const char *const first[] = {
        vmrun->program,  "-T", "ws", vmrun->user ? "-gu" : NULL, vmrun->user, "-gp",
        vmrun->password, NULL
    };
    for (const char *const *word = first; *word; word++)
        strings_add(&argv, *word);
    for (const char *const *word = words; *word; word++)
        strings_add(&argv, *word);
    strings_add(&env, VMWARE_PASSWORD_VARIABLE);
    strings_add(&env, "LC_ALL=C");
    if (program_try(&(struct program_call){ &argv, &env, .timeout_ms = timeout_ms }, result, err) <
        0)
        return fail_context(err, "vmrun %s", words[0]);
    return result->status ? explain(vmrun, words[0], result, err) : 0;
}

int vmrun_do(const struct vmrun *vmrun, uint64_t timeout_ms, const char *const *words,
             struct error *err)
{
    scoped_program_result result = { 0 };
    return call(vmrun, timeout_ms, words, &result, err);
}

bool vmrun_parse_list(const char *said, const char *heading, struct strings *items)
{
    scoped_strings lines = { 0 };
    uint64_t left = 0;
    bool found = false;
    strings_split(&lines, said, "\r\n");
    for (size_t i = 0; i < lines.count; i++) {
        if (left) {
            strings_add(items, lines.items[i]);
            left--;
        } else if (!found && text_starts(lines.items[i], heading)) {
            left = strtoull(lines.items[i] + strlen(heading), NULL, 10);
            found = true;
        }
    }
    return found && !left;
}

static int list(const struct vmrun *vmrun, const char *const *words, const char *heading,
                struct strings *items, struct error *err)
{
    scoped_program_result result = { 0 };
    if (call(vmrun, VMRUN_BRIEF_MS, words, &result, err) < 0)
        return error_result(err);
    if (vmrun_parse_list(buffer_text(&result.out), heading, items))
        return 0;
    error_set(err, ENOTSUP, "vmrun %s printed no whole list; check --vmware-vmrun", words[0]);
    vmrun_quote(vmrun, buffer_text(&result.out), err);
    return error_result(err);
}

/* The rest of a path can be spelt in more than one way. */
static const char *folder_and_file(const char *path)
{
    const char *last = strrchr(path, '/');
    const char *before = last ? memrchr(path, '/', (size_t)(last - path)) : NULL;
    return before ? before : path;
}

int vmrun_is_running(const struct vmrun *vmrun, const char *vmx, struct error *err)
{
    scoped_strings running = { 0 };
    if (list(vmrun, WORDS("list"), "Total running VMs:", &running, err) < 0)
        return error_result(err);
    for (size_t i = 0; i < running.count; i++)
        if (text_equal(folder_and_file(running.items[i]), folder_and_file(vmx)))
            return 1;
    return 0;
}

int vmrun_snapshots(const struct vmrun *vmrun, const char *vmx, struct strings *names,
                    struct error *err)
{
    return list(vmrun, WORDS("listSnapshots", vmx), "Total snapshots:", names, err);
}
