// Stand-ins for a model, in the two APIs that the agents in agents.js speak. A stand-in asks for
// tool calls in turn, and keeps each result as the agent presents it.
import { execFileSync } from 'node:child_process';
import http from 'node:http';

/** A result as { text, images }, from a string or from either API's content blocks. */
function presented(content) {
  const blocks = typeof content === 'string' ? [{ text: content }] : content;
  return {
    text: blocks.flatMap((block) => block.text ?? []).join('\n'),
    images: blocks.flatMap((block) => block.source?.data ?? block.image_url?.split(',')[1] ?? []),
  };
}

// An API has
//
//   path             where the agent posts the conversation
//   result(body, id) the result of the call `id`, if the request holds it
//   reply(id, call)  the events that ask for `call`, or with none end the turn

/** Anthropic's Messages API. */
export const MESSAGES = {
  path: '/v1/messages',
  result: (body, id) => body.messages.flatMap((message) => message.content).find((block) => block.tool_use_id === id)?.content,
  reply(id, call) {
    const usage = { input_tokens: 1, output_tokens: 1 };
    const [block, delta] = call
      ? [{ type: 'tool_use', id, name: call.own ? call.name : `mcp__cubby__${call.name}`, input: {} },
        { type: 'input_json_delta', partial_json: JSON.stringify(call.args) }]
      : [{ type: 'text', text: '' }, { type: 'text_delta', text: 'Done.' }];
    return [
      { type: 'message_start', message: { id: `msg_${id}`, type: 'message', role: 'assistant', model: 'stand-in', content: [], usage } },
      { type: 'content_block_start', index: 0, content_block: block },
      { type: 'content_block_delta', index: 0, delta },
      { type: 'content_block_stop', index: 0 },
      { type: 'message_delta', delta: { stop_reason: call ? 'tool_use' : 'end_turn' }, usage },
      { type: 'message_stop' },
    ];
  },
};

function responses(itemFor) {
  const done = { type: 'message', role: 'assistant', content: [{ type: 'output_text', text: 'Done.' }] };
  return {
    path: '/responses',
    result: (body, id) => body.input.find((item) => item.call_id === id && item.output)?.output,
    reply: (id, call) => [
      { type: 'response.created', response: { id: `resp_${id}` } },
      { type: 'response.output_item.done', item: call ? { call_id: id, ...itemFor(call) } : done },
      { type: 'response.completed', response: { id: `resp_${id}` } },
    ],
  };
}

/** OpenAI's Responses API, with each tool as a function. */
export const RESPONSES = responses(({ name, args, own }) =>
  ({ type: 'function_call', namespace: own ? undefined : 'mcp__cubby', name, arguments: JSON.stringify(args) }));

/** The same, with the tools inside Codex's JavaScript `exec`. The script prints both copies of a result. */
export const RESPONSES_EXEC = responses(({ name, args }) => ({
  type: 'custom_tool_call',
  name: 'exec',
  input: `// @exec: {"yield_time_ms": 170000}
const result = await tools.mcp__cubby__${name}(${JSON.stringify(args)});
for (const block of result.content) if (block.type === 'image') image(block);
text({ ...result, content: result.content.filter((block) => block.type !== 'image') });`,
}));

/**
 * An HTTP server for `api`. Each of `steps` is given the results so far, and returns the next call
 * as { name, args }, with `own` for one of the agent's own tools. The results gather in `received`,
 * and each request's { headers, text } in `requests`.
 */
export function standIn(api, steps) {
  const [received, requests] = [[], []];
  const nextId = () => `call_${received.length}`;
  const server = http.createServer(async (request, response) => {
    const sent = Buffer.concat(await request.toArray());
    const bytes = request.headers['content-encoding'] === 'zstd' ? execFileSync('zstd', ['-d'], { input: sent }) : sent;
    if (request.method !== 'POST' || !request.url.split('?')[0].endsWith(api.path)) return response.writeHead(request.headers.upgrade ? 426 : 404).end();
    requests.push({ headers: request.headers, text: bytes.toString() });
    const result = api.result(JSON.parse(bytes), nextId());
    if (result) received.push(presented(result));
    response.writeHead(200, { 'content-type': 'text/event-stream' });
    const events = api.reply(nextId(), steps[received.length]?.(received));
    return response.end(events.map((event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`).join(''));
  });
  return { server, received, requests };
}
