/* JSON-RPC requests, as far as the checks on each tool's arguments, cubby's and the profiles'. */
#include "fuzz.h"

#include "front/mcp/session.h"
#include "front/mcp/stdio.h"
#include "front/profiles/profile.h"

#define TOOLS_MAX 128
#define META                                                                                       \
    "\"_meta\":{\"io.modelcontextprotocol/protocolVersion\":\"2026-07-28\","                       \
    "\"io.modelcontextprotocol/clientCapabilities\":{},\"progressToken\":1}"
#define REQUEST(method, params)                                                                    \
    "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"" method "\",\"params\":{" params "}}"

/* A dialect's answer to a success would need what the real handler leaves. */
static int do_nothing(struct call *call, struct error *err)
{
    (void)call, (void)err;
    return 0;
}

static int refuse(struct call *call, struct error *err)
{
    (void)call;
    return fail(err, EIO, "there is nothing behind this tool");
}

/* Every real row, with nothing behind it. Of rows that share a name, the first is found. */
static const struct tool *hollow_tools(void)
{
    static struct tool tools[TOOLS_MAX + 1];
    const struct toolset *const toolsets[] = { &toolset_cubby, profile_llm.toolset,
                                               profile_code.toolset, profile_computer.toolset,
                                               profile_vm.toolset };
    const struct tool *tool;
    if (tools->name)
        return tools;
    for (size_t set = 0, count = 0; set < COUNT_OF(toolsets); set++)
        for (size_t i = 0; (tool = toolset_at(toolsets[set], i)); i++, count++) {
            require(count < TOOLS_MAX);
            tools[count] = *tool;
            tools[count].handle = tool->dialect ? refuse : do_nothing;
            tools[count].offered = NULL;
        }
    return tools;
}

static void check_sent(void *user, const json_t *message)
{
    (void)user;
    scoped_free char *text = json_dumps(message, JSON_COMPACT);
    require(text && !strchr(text, '\n'));
}

/* Listing every tool takes as long as hundreds of calls, so only those that are named are there. */
static void name_tools(struct bytes input, struct strings *names)
{
    const struct tool *tool = hollow_tools();
    for (strings_add(names, tool->name); tool->name; tool++)
        if (memmem(input.data, input.size, tool->name, strlen(tool->name)))
            strings_add(names, tool->name);
}

static void run_rpc(struct bytes input)
{
    struct settings settings = { .backend = "native", .image = "host", .transfer_dir = "/none" };
    struct context context = { .settings = &settings };
    struct toolset toolset = toolset_cubby;
    struct id_scanner scanner = { 0 };
    scoped_strings names = { 0 };
    toolset.groups = (const struct tool *const[]){ hollow_tools(), NULL };
    id_scanner_feed(&scanner, input.data, input.size);
    json_decref(id_scanner_result(&scanner));
    scoped_json *message = session_parse(input.data, input.size, &(struct error){ 0 });
    if (!message)
        return;
    name_tools(input, &names);
    /* The size picks what an earlier `initialize` agreed on, but most batches get theirs. */
    enum revision revision = json_is_array(message) && input.size % 8
                                 ? REVISION_2025_03_26
                                 : (enum revision)(input.size % REVISION_MODERN);
    struct session *session = session_new(
        &(struct session_plan){ &context, &toolset, &names, check_sent, .revision = revision });
    session_receive(session, message);
    require(session_close(session, 60000));
}

static json_t *sample_arguments(const struct param *params)
{
    json_t *arguments = json_object();
    for (const struct param *param = params; param->name; param++)
        json_put(arguments, param->name,
                 param->choices                 ? json_string(param->choices[0])
                 : param->type <= PARAM_DATA    ? json_string("a")
                 : param->type <= PARAM_NUMBER  ? json_integer((json_int_t)param->min + 1)
                 : param->type == PARAM_FLAG    ? json_true()
                 : param->type == PARAM_OBJECTS ? json_pack("[o]", sample_arguments(param->fields))
                                                : json_pack("[s]", "A=b"));
    return arguments;
}

static void build_rpc(struct buffer *out)
{
    (void)out;
    for (const struct tool *tool = hollow_tools(); tool->name; tool++) {
        json_t *request = json_loads(REQUEST("tools/call", META), 0, NULL);
        json_t *params = json_object_get(request, "params");
        json_put(params, "name", json_string(tool->name));
        json_put(params, "arguments", sample_arguments(tool->params));
        fuzz_seed_json(request);
    }
    for (const struct resource *const *resource = toolset_cubby.resources; *resource; resource++) {
        json_t *request = json_loads(REQUEST("resources/read", META), 0, NULL);
        json_put(json_object_get(request, "params"), "uri", json_string((*resource)->uri));
        fuzz_seed_json(request);
    }
}

const struct target targets_rpc[] = {
    { "rpc", run_rpc,
      TEXTS(REQUEST("initialize", "\"protocolVersion\":\"2025-06-18\""),
            REQUEST("server/discover", META), REQUEST("tools/list", META),
            REQUEST("resources/list", META), REQUEST("resources/templates/list", ""),
            "[" REQUEST("ping", "") "," REQUEST(
                "tools/call",
                "\"name\":\"sandbox_list\"") ","
                                             "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/"
                                             "cancelled\",\"params\":{\"requestId\":1}}]"),
      build_rpc,
      TEXTS("id", "method", "params", "result", "error", "cursor", "arguments", "_meta",
            "initialize", "ping", "tools/list", "2024-11-05", "2025-03-26", "2025-11-25", "null",
            "TRUE", "1e400", "[\"a\"]", "{\"a\":1}"),
      .cost = 4 },
    { 0 },
};
