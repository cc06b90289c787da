// A message of very many small values is never parsed whole, whoever sends it.
import fs from 'node:fs';
import { serveHttp } from '../lib/http.js';
import { lines, modernCall, request } from '../lib/lines.js';
import { assert, eventually, test } from '../lib/world.js';

const STDIO = { needs: ['native', 'stdio'] };
const TOO_MANY = /more than 250000 JSON values/;
/** 18 MB, which would take 1.3 GiB to parse. */
const OBJECTS = `[${'{},'.repeat(6_000_000)}{}]`;
const withObjects = (message) => JSON.stringify(message).replace('"OBJECTS"', OBJECTS);
const FLOOD = withObjects(request(7, 'tools/call', { name: 'run', arguments: { data: 'OBJECTS' } }));

function assertSmall(pid) {
  const peakMib = /VmHWM:\s*(\d+)/.exec(fs.readFileSync(`/proc/${pid}/status`, 'utf8'))[1] / 1024;
  assert.ok(peakMib < 900, `${peakMib} MiB`); // A sanitizer holds on to what was freed.
}

test('stdio refuses a message of too many values, and takes the same text in a string', STDIO, async (world) => {
  const server = lines(world);
  const { id, error } = await server.ask(FLOOD);
  assert.deepEqual([id, error.code], [7, -32600]);
  assert.match(error.message, TOO_MANY);
  // Text in the place of a list is read as JSON too.
  assert.ok((await server.ask(modernCall(8, 'sandbox_run', { args: OBJECTS }))).result.isError);
  for (const padding of [`\\"${OBJECTS}\\`, Array(240_000).fill(0)])
    assert.deepEqual((await server.ask(request(9, 'ping', { padding }))).result, {});
  assertSmall(server.child.pid);
});

test('HTTP refuses a message of too many values', STDIO, async (world) => {
  const http = await serveHttp(world);
  const { status, json } = await http.post(FLOOD);
  assert.equal(status, 413);
  assert.match(json.error.message, TOO_MANY);
  assert.equal((await http.post(request(1, 'ping', { padding: OBJECTS }))).status, 200);
  assertSmall(http.child.pid);
});

test("wrap refuses such a message from the client, and relays the server's unparsed", STDIO, async (world) => {
  const answer = `${withObjects({ jsonrpc: '2.0', result: { structuredContent: { rows: 'OBJECTS' }, isError: true }, id: 8 })}\n`;
  const file = world.write('answer', answer);
  const child = world.spawn(['wrap', '--read', file, '--', 'sh', '-c', `while read -r line; do cat ${file}; done`]);
  child.stdin.write(`${FLOOD}\n`);
  await eventually(() => child.output().endsWith('\n'), 'the refusal');
  const refusal = child.output();
  assert.match(JSON.parse(refusal).error.message, TOO_MANY);
  assert.equal(JSON.parse(refusal).id, 7);

  child.stdin.write(`${JSON.stringify(request(8, 'tools/call', { name: 'rows' }))}\n`);
  await eventually(() => child.output().length >= refusal.length + answer.length, 'the answer');
  assert.ok(child.output() === refusal + answer);
  assert.ok(world.audit().some((entry) => entry.tool === 'rows' && entry.outcome === 'error'));
  assertSmall(child.pid);
});

test('a wrapped server is stopped for such a message where cubby must read all of it', STDIO, async (world) => {
  const file = world.write('answer', `${withObjects({ jsonrpc: '2.0', id: 1, result: { tools: 'OBJECTS' } })}\n`);
  const policy = world.write('policy.ini', `version = 1\nread = ${file}\npin-tools = on\n`);
  await world.refuse(['wrap', '--policy', policy, '--accept', '--', 'sh', '-c', `read -r line; cat ${file}; cat`], TOO_MANY);
});
