#include "front/wrap/wrap.h"

#include "front/wrap/check.h"
#include "front/wrap/client.h"
#include "front/wrap/learn.h"
#include "front/wrap/package.h"
#include "front/wrap/paths.h"
#include "front/wrap/relay.h"
#include "front/wrap/server.h"

#define REPORT_VERSION 1

void wrap_result_fini(struct wrap_result *result)
{
    json_decref(result->report);
    buffer_fini(&result->proof);
    buffer_fini(&result->proposal);
}

static int find_program(struct wrap_server *server, const struct strings *command,
                        struct error *err)
{
    struct wrap_program *program = &server->program;
    if (wrap_program_add_command(program, command, &server->argv, &server->command, err) < 0) {
        if (err->code == ENOENT)
            err->code = ENOPKG;
        return error_result(err);
    }
    wrap_server_identify(server, paths_name(command->items[program->script]));
    return 0;
}

static int find_server(struct wrap_server *server, const struct wrap_request *request,
                       struct error *err)
{
    scoped(launcher_fini) struct launcher launcher = { 0 };
    if (launcher_parse(&launcher, request->command, err) < 0)
        return error_result(err);
    if (!launcher.kind && (request->install || request->update))
        return fail(err, EINVAL, "--install and --update are for a server that npx or uvx starts");
    if (!launcher.kind)
        return find_program(server, request->command, err);
    strings_extend(&server->command, request->command);
    wrap_server_identify(server, launcher.name);
    return package_prepare(server, &launcher, request->update, err);
}

static json_t *describe(const struct wrap_server *server, const struct wrap_visit *visit)
{
    scoped_buffer policy = { 0 };
    wrap_policy_print(server->policy, &policy);
    json_t *report = json_pack("{s:i, s:s}", "version", REPORT_VERSION, "name", server->name);
    json_put(report, "package", json_text(server->package_version));
    json_put(report, "host_user", check_host_user(server));
    json_put(report, "program_files", json_names(&server->program.read));
    json_put(report, "hidden", json_names(&server->hidden));
    json_put(report, "policy", json_text(buffer_text(&policy)));
    json_put(report, "problem", json_text(visit->problem));
    json_put(report, "protocol", json_text(visit->protocol));
    json_put(report, "server_info", json_incref(visit->server_info));
    json_put(report, "tools", json_incref(visit->tools));
    json_put(report, "calls", json_incref(visit->calls));
    json_t *refusals = json_deep_copy(server->denials);
    wrap_secrets_remove(server->policy, &server->secrets, refusals);
    json_put(report, "refusals", refusals);
    return report;
}

static int record(struct wrap_server *server, const json_t *checks, const char *path,
                  struct error *err)
{
    if (!check_all_hold(checks)) {
        say("%s was left alone, since the check failed", path);
        return 0;
    }
    if (readme_record(server, checks, path, err) < 0)
        return fail_context(err, "--record %.300s", path);
    say("recorded in %s", path);
    return 0;
}

static int examine(struct wrap_server *server, const struct wrap_request *request,
                   struct wrap_result *result, struct error *err)
{
    scoped_wrap_visit visit = { 0 };
    scoped_json *walls = json_array(), *checks = json_array();
    if ((request->check && check_confinement(server, walls, err) < 0) ||
        wrap_visit(server, &server->policy->calls, &visit, err) < 0 ||
        (request->check && check_visit(server, &visit, checks, err) < 0))
        return error_result(err);
    /* Nothing that it left running may touch the README while we write it. */
    wrap_server_close(server);
    result->report = describe(server, &visit);
    if (!request->check) {
        if (visit.problem)
            say("%s", visit.problem);
        return visit.problem != NULL;
    }
    json_array_extend(checks, walls);
    json_put(result->report, "checks", json_incref(checks));
    json_put(result->report, "passed", json_boolean(check_all_hold(checks)));
    check_print(server, checks, &result->proof);
    if (request->record && record(server, checks, request->record, err) < 0)
        return error_result(err);
    return !check_all_hold(checks);
}

int wrap_run(const struct settings *settings, const struct wrap_request *request,
             struct wrap_result *result, struct error *err)
{
    const struct wrap_policy *policy = request->policy;
    bool examines = request->check || request->learn;
    bool runs = examines || request->accept || !(request->install || request->update);
    if (request->accept && !policy->pin_tools)
        return fail(err, EINVAL, "--accept needs a --policy file with the line pin-tools = on");
    scoped(wrap_server_fini) struct wrap_server server;
    if (wrap_server_init(&server, settings, policy, err) < 0 ||
        (runs && wrap_secrets_gather(policy, &server.secrets, err) < 0) ||
        find_server(&server, request, err) < 0)
        return error_result(err);
    if (!runs) {
        say("%.300s is installed", server.package_version);
        return 0;
    }
    if (request->accept && (wrap_server_open(&server, err) < 0 || pins_accept(&server, err) < 0))
        return error_result(err);
    if (request->accept && !examines)
        return 0;
    wrap_server_close(&server);
    if (wrap_server_open(&server, err) < 0)
        return error_result(err);
    int status = request->check || request->as_client ? examine(&server, request, result, err)
                                                      : wrap_relay(&server, err);
    if (status >= 0 && request->learn) {
        learn_propose(&server, &result->proposal);
        if (result->report)
            json_put(result->report, "proposal", json_text(buffer_text(&result->proposal)));
    }
    return status;
}
