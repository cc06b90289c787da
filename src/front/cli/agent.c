/* `cubby agent`: the user's own coding agent, in a sandbox that lasts, on a copy of their project.
 */
#include "front/cli/command.h"

#include <stdio.h>

#include "base/sha256.h"
#include "front/agent/home.h"
#include "front/agent/keys.h"
#include "front/cli/run.h"
#include "front/wrap/server.h"
#include "sandbox/environment.h"
#include "sandbox/project.h"
#include "sandbox/project/review.h"
#include "sandbox/project/sync.h"
#include "store/audit.h"

#define LISTED_MAX 40

/* The repository that we are in, or else this folder. */
static int choose_project(struct invocation *invocation, struct error *err)
{
    scoped_free char *here = getcwd(NULL, 0), *given_home = settings_home();
    scoped_free char *home = path_resolve(given_home ? given_home : "/");
    if (settings_source(&invocation->settings, "project"))
        return 0;
    if (!here || path_beneath(home, here))
        return fail(
            err, EINVAL,
            "run this in a project's folder, not in your home or above it; or give --project");
    scoped_free char *top = xstrdup(here);
    for (; *top && !path_beneath(home, top); *strrchr(top, '/') = '\0') {
        scoped_free char *mark = path_join(top, ".git");
        if (access(mark, F_OK) == 0)
            return settings_set_flag(&invocation->settings, setting_find("project"), top, err);
    }
    return settings_set_flag(&invocation->settings, setting_find("project"), here, err);
}

static char *name_sandbox(const struct agent *agent, const char *project)
{
    scoped_free char *words = xformat("%.20s-%s", agent->name, basename(project)),
                     *label = wrap_label(words);
    return xformat("%s-%.6s", label, sha256_of(bytes_of(project)).text);
}

/* The path by which the sandbox runs it. A backend that shows no host folder has it in its image.
 */
static char *show_program(const struct agent *agent, struct settings *settings,
                          struct wrap_program *program, struct error *err)
{
    const struct backend *backend = backend_find(settings->backend, err);
    if (!backend || !backend->project)
        return backend ? xstrdup(agent->program) : NULL;
    char *path = wrap_program_add(program, agent->program, err);
    if (!path)
        error_prefix(err, "cannot run the agent %s", agent->name);
    for (size_t i = 0; i < program->read.count; i++)
        strings_add_once(&settings->read, program->read.items[i]);
    return path;
}

static int bring_up_to_date(struct sandbox *sandbox, const struct strings *masks, struct error *err)
{
    scoped_sync_result synced = SYNC_RESULT_EMPTY;
    if (sandbox_regrant(sandbox, masks, err) < 0 || project_sync(sandbox, false, &synced, err) < 0)
        return error_result(err);
    if (synced.needs_restart)
        sandbox_stop_if_unused(sandbox);
    return 0;
}

static int open_or_make(struct invocation *invocation, const char *id, const struct strings *masks,
                        struct sandbox *sandbox, struct error *err)
{
    scoped_strings hidden = { 0 }, notes = { 0 };
    json_put(invocation->audit, "sandbox", json_text(id));
    int result = sandbox_open_locked(&invocation->caller, id, sandbox, err);
    if (!failed_as(result, err, REASON_NO_SANDBOX)) {
        result = result < 0 ? result : bring_up_to_date(sandbox, masks, err);
        sandbox_unlock(sandbox);
        return result;
    }
    sandbox_fini(sandbox);
    if (invocation_create_sandbox(
            invocation, &(struct sandbox_options){ id, .persistent = true, .masks = masks },
            sandbox, err) < 0)
        return error_result(err);
    project_report(sandbox, &hidden, &notes);
    scoped_free char *list = paths_describe(&hidden);
    if (hidden.count)
        print_notice("hidden from the agent, as credentials: %s", list);
    print_notices(&notes);
    return 0;
}

static void add_variables(const struct agent *agent, const struct sandbox *sandbox,
                          const struct wrap_program *program, struct strings *env)
{
    scoped_strings usual = { 0 }, path = { 0 }, passed = { 0 };
    scoped_json *project = json_text(sandbox->record.project);
    scoped_free char *quoted = json_dumps(project, JSON_ENCODE_ANY);
    words_add(&passed, WORDS("TERM", "COLORTERM", "TERM_PROGRAM", "NO_COLOR", "TZ"));
    strings_extend(&passed, &agent->env);
    environment_apply(env, passed.items, passed.count);
    jobs_environment(sandbox, &usual);
    strings_extend(&path, &program->path);
    words_add(&path, WORDS(strings_lookup(&usual, "PATH")));
    scoped_free char *folders = strings_join(&path, ":");
    strings_adopt(env, xformat("PATH=%s", folders));
    strings_adopt(env, xformat("CUBBY_PROJECT_JSON=%s", quoted));
}

static void show_changes(struct invocation *invocation, const char *id)
{
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_changes changes = CHANGES_EMPTY;
    struct error err;
    bool commits = false;
    if (sandbox_open_locked(&invocation->caller, id, &sandbox, &err) < 0 ||
        project_review(&sandbox, (struct scan_options){ 0 }, &changes, &err) < 0) {
        print_notice("the changes cannot be listed: %s", err.text);
        return;
    }
    for (size_t i = 0; i < MIN(changes.count, LISTED_MAX); i++)
        print_change(stderr, change_kind(&changes.items[i]), changes.items[i].path);
    for (size_t i = 0; i < changes.commit_count; i++)
        commits |= !changes.commits[i].at_home;
    if (changes.count)
        print_notice("%zu %s changed in the sandbox, and none in your folder; `cubby apply %s` "
                     "shows the diff and asks",
                     changes.count, changes.count == 1 ? "file" : "files", id);
    if (commits)
        print_notice("it has new commits; `cubby fetch %s` brings them home", id);
    if (!changes.count && !commits)
        print_notice("nothing in the project has changed; the sandbox is %s", id);
    sandbox_stop_if_unused(&sandbox);
}

static int converse(struct invocation *invocation, const struct agent *agent,
                    struct sandbox *sandbox, const char *path, const struct strings *env,
                    struct error *err)
{
    scoped_strings args = { 0 };
    scoped_outcome outcome = { 0 };
    scoped_free char *script = strings_join(&agent->script, "\n"), *here = getcwd(NULL, 0);
    const char *project = sandbox->record.project;
    words_add(&args, WORDS("/bin/sh", "-c", *script ? script : "exec \"$0\" \"$@\"", path));
    for (size_t i = 1; i < invocation->operands.count; i++)
        strings_add(&args, invocation->operands.items[i]);
    const struct job_request request = {
        .args = &args, .env = env, .directory = here && path_beneath(here, project) ? here : project
    };
    if (attach_run(sandbox, &request, attach_is_interactive(), &outcome, err) < 0)
        return error_result(err);
    attach_report(invocation, &outcome);
    show_changes(invocation, sandbox->record.id);
    return outcome.exit_code;
}

static int run_agent(struct invocation *invocation, struct error *err)
{
    struct settings *settings = &invocation->settings;
    scoped(agent_fini) struct agent agent;
    scoped_sandbox sandbox = SANDBOX_CLOSED;
    scoped_strings env = { 0 }, none = { 0 };
    scoped_free char *home = settings_home();
    scoped(wrap_program_fini) struct wrap_program program = { home ? home : "/", &none, &none };
    if (agent_find(&agent, invocation->operands.items[0], err) < 0)
        return error_result(err);
    if (settings->max_network == NETWORK_NONE)
        return fail(
            err, EPERM,
            "an agent must reach its model, and the settings allow no network; give --network web");
    settings->network = MAX(settings->network, NETWORK_WEB);
    scoped_free char *path = show_program(&agent, settings, &program, err);
    scoped_free char *project = path_resolve(settings->projects.items[0]);
    const char *chosen = invocation_option(invocation, "name");
    scoped_free char *id = chosen ? xstrdup(chosen) : name_sandbox(&agent, project);
    if (!path || keys_grant(&agent, settings, &env, err) < 0 ||
        open_or_make(invocation, id, &program.hidden, &sandbox, err) < 0 ||
        home_furnish(&agent, &sandbox, err) < 0)
        return error_result(err);
    add_variables(&agent, &sandbox, &program, &env);
    return converse(invocation, &agent, &sandbox, path, &env, err);
}

/* clang-format off */
const struct command commands_agent[] = {
    { "agent", "NAME [OPTIONS] [-- ARGS...]",
      "Run claude, codex, gemini or opencode in a sandbox, on a copy of this repository, with its "
      "permission prompts off. It reaches its API and the package registries, and never sees its key.",
      (const struct option_row[]){
          { "name", "ID", "Use this sandbox, in place of the one for this agent and repository." }, { 0 } },
      1, OPERANDS_UNLIMITED, .before_settings = choose_project, .run = run_agent },
    { 0 },
};
/* clang-format on */
