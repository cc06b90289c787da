#include "sandbox/code/run.h"

#include "sandbox/code/scripts.h"

int code_run(struct sandbox *sandbox, const struct code_request *request,
             const struct output_view *view, struct outcome *outcome, struct error *err)
{
    const struct language *language = request->language;
    scoped_strings args = { 0 }, env = { 0 };
    struct job_request job = { .args = &args,
                               .env = &env,
                               .input = request->code,
                               .timeout_ms = request->timeout_ms,
                               .requires = language->program,
                               .find_outputs = request->find_outputs,
                               .code_mode = CODE_ON_STDIN };
    if (request->env)
        strings_extend(&env, request->env);
    if (language->runner)
        strings_adopt(&env, xformat("CUBBY_RUNNER=%s", language->runner));
    if (language->plots)
        strings_adopt(&env, xformat("CUBBY_PLOTS=%s", language->plots));
    if (language->bootstrap) {
        job.code_mode = request->live ? CODE_LIVE : CODE_ONCE;
        strings_add(&args, language->program);
        strings_add(&args, language->bootstrap_option);
        strings_add(&args, language->bootstrap);
    } else {
        code_script_job(script_run_sh, language->name, &args, &env);
    }
    if (jobs_run(sandbox, &job, view, outcome, err) < 0)
        return language_explain_missing(language, sandbox, err);
    return 0;
}

int code_abandon_job(const struct sandbox *sandbox, const char *job_id, struct error *err)
{
    struct caller patient = *sandbox->caller;
    struct sandbox borrowed = *sandbox;
    scoped_outcome outcome = { 0 };
    patient.cancel_fd = -1;
    borrowed.caller = &patient;
    return jobs_stop(&borrowed, job_id, &(struct output_view){ 0 }, &outcome, err);
}

/* In a variable, the script stays out of `ps`, and out of the way of `pkill -f`. */
void code_script_job(const char *script, const char *action, struct strings *args,
                     struct strings *env)
{
    strings_adopt(env, xformat("CUBBY_SCRIPT=%s", script));
    strings_add(args, "sh");
    strings_add(args, "-c");
    strings_add(args, "eval \"unset CUBBY_SCRIPT; $CUBBY_SCRIPT\"");
    strings_add(args, "cubby");
    strings_add(args, action);
}
