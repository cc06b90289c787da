// What may end a sandbox's work under default settings, and who is told.
import { assert, test } from '../lib/world.js';

const notes = (result) => (result.notes ?? []).join('\n');

test('a one-off that wrote files stays, and its result names them', async (world) => {
  const server = await world.mcp();
  const paths = (outcome) => outcome.artifacts.map((one) => one.path);
  const run = (command) => server.call('sandbox_run', { command, wait_seconds: 170 });
  const wrote = await run('echo a,b > out.csv; mkdir sub; touch -d 2001-01-01 sub/old ~/mine /tmp/scratch');
  assert.deepEqual(paths(wrote), ['/workspace/out.csv', '/root/mine', '/tmp/scratch', '/workspace/sub/old']);
  assert.equal(wrote.artifacts[0].mime_type, 'text/csv');
  assert.match(notes(wrote), new RegExp(`${wrote.sandbox_id} stays`));
  assert.equal(await server.use(wrote.sandbox_id).sh('cat out.csv'), 'a,b\n');

  const coded = await server.call('sandbox_run_code', { code: 'for name in "out.csv", "a.svg": open(name, "w").close()', wait_seconds: 170 });
  assert.deepEqual(paths(coded), ['/workspace/a.svg', '/workspace/out.csv']);
  assert.ok(coded.sandbox_id);

  const many = await run('mkdir tree; cd tree; touch $(seq 3000) ../result');
  assert.deepEqual([paths(many).length, paths(many)[0]], [20, '/workspace/result']);
  assert.match(notes(many), /more files than artifacts lists/);

  const tidy = await run('touch gone; rm gone; mkdir -p __pycache__ ~/.cache /tmp/build; touch __pycache__/a ~/.cache/a ~/.history /tmp/build/a');
  assert.deepEqual([tidy.sandbox_id, tidy.artifacts], [undefined, undefined]);
  assert.equal((await server.call('sandbox_run_code', { language: 'bash', code: 'true', wait_seconds: 170 })).sandbox_id, undefined);
  assert.equal((await (await server.create()).run('touch file')).artifacts, undefined);
});
