// Calls that are sent without waiting for the answers.
import { EventEmitter } from 'node:events';
import { serveHttp } from '../lib/http.js';
import { lines, modernCall, request } from '../lib/lines.js';
import { codeSandbox, computer } from '../lib/profiles.js';
import { assert, eventually, test } from '../lib/world.js';

EventEmitter.defaultMaxListeners = 100; // The client adds one for each message that waits to be sent.

const upTo = (count) => [...Array(count).keys()];
// A long program takes longer to reach the sandbox than the short one after it.
const append = (i) => `seen.append(${i})${i % 2 ? '' : ` #${'-'.repeat(500_000)}`}`;
const listed = (numbers) => `[${numbers.join(', ')}]`;
const code = (box, text, args) => box.call('sandbox_run_code', { code: text, wait_seconds: 170, ...args });

test('code runs in the order sent', async (world) => {
  const box = await (await world.mcp()).create();
  const calls = ['seen = []', ...upTo(40).map(append), 'seen'];
  const spellings = [undefined, 'py', 'Python3', ''];
  const outcomes = await Promise.all(calls.map((text, i) => code(box, text, { language: spellings[i % 4] })));
  assert.equal(outcomes.at(-1).value, listed(upTo(40)));
});

test('a call that fails or is cancelled gives up its place', async (world) => {
  await world.ok(['create', 'w']);
  const server = lines(world);
  const call = (id, args) => modernCall(id, 'sandbox_run_code', { sandbox_id: 'w', wait_seconds: 170, ...args });
  server.send([
    call('first', { code: 'seen = []' }),
    ...upTo(10).flatMap((i) => [
      call(i, { code: append(i) }),
      call(`refused ${i}`, { code: 'seen.clear()', timeout_seconds: 31_000_000 }),
      call(`cancelled ${i}`, { code: 'pass' }),
      request(undefined, 'notifications/cancelled', { requestId: `cancelled ${i}` }),
    ]),
    call('last', { code: 'seen' }),
  ].map((message) => JSON.stringify(message)).join('\n'));
  const last = await eventually(() => server.all().find((reply) => reply.id === 'last'), 'the last call');
  assert.equal(JSON.parse(last.result.content[0].text).value, listed(upTo(10)));
});

test('a busy interpreter holds up no other, and a call behind it still returns as a job', async (world) => {
  const server = await world.mcp();
  const [box, other] = [await server.create(), await server.create()];
  const busy = code(box, 'import os, time\nwhile not os.path.exists("go"): time.sleep(0.02)\nx = 1');
  const behind = await code(box, 'x', { wait_seconds: 0.2 });
  assert.equal(behind.status, 'running');
  assert.equal((await code(other, '2')).value, '2');
  await code(box, 'touch go', { language: 'bash' });
  await busy;
  assert.equal((await box.call('sandbox_check', { job_id: behind.job_id, wait_seconds: 170 })).value, '1');
});

test('over HTTP, code runs in the order of a batch', async (world) => {
  const server = await serveHttp(world);
  const box = await (await server.connect()).create();
  const { json } = await server.post(['seen = []', ...upTo(20).map(append), 'seen'].map((text, id) =>
    request(id, 'tools/call', { name: 'sandbox_run_code', arguments: { sandbox_id: box.id, code: text, wait_seconds: 170 } })),
  { headers: { accept: 'application/json' } });
  assert.equal(JSON.parse(json.find((reply) => reply.id === 21).result.content[0].text).value, listed(upTo(20)));
});

test('writes, edits and deletes happen in the order sent', async (world) => {
  const box = await (await world.mcp()).create();
  const write = (content) => box.call('sandbox_write_files', { files: [{ path: 'f', content }] });
  await Promise.all([
    write('-'.repeat(2_000_000)),
    box.call('sandbox_delete_files', { paths: ['f'] }),
    write('0;'),
    ...upTo(10).map((i) => box.call('sandbox_edit_file', { path: 'f', old_text: `${i};`, new_text: `${i + 1};` })),
  ]);
  assert.equal(await box.sh('cat f'), '10;');
});

test('the profiles that run one call at a time keep the order sent', async (world) => {
  const machine = await computer(world);
  await Promise.all(upTo(15).map((i) => machine.sh(`echo ${i} >>order`)));
  assert.equal(await machine.sh('xargs <order'), `${upTo(15).join(' ')}\n`);

  const session = await (await codeSandbox(world)).session();
  const results = await Promise.all(upTo(4).flatMap((i) => [
    session.write({ 'main.js': `console.log(${i})` }),
    session.call('run_javascript', { entrypoint: 'main.js' }),
  ]));
  assert.equal(results.map((result) => result.stdout ?? '').join(''), '0\n1\n2\n3\n');
});

test('a queued call that is cancelled leaves the sandbox running', async (world) => {
  const box = await (await world.mcp()).create();
  const first = await box.call('sandbox_run_code', { code: 'import os, time\nwhile not os.path.exists("go"): time.sleep(0.02)\nkept = 3', wait_seconds: 0.2 });
  for (let i = 0; i < 5; i++)
    await assert.rejects(box.raw('sandbox_run_code', { code: 'kept = 0' }, { signal: AbortSignal.timeout(200) }));
  await box.sh('sleep 1; touch go');
  assert.equal((await box.call('sandbox_check', { job_id: first.job_id, wait_seconds: 60 })).exit_code, 0);
  assert.equal((await box.call('sandbox_run_code', { code: 'kept' })).value, '3');
});
