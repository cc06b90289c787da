// Work outlasts idleness, one-offs give way, and whatever did end is reported by the next call.
import fs from 'node:fs';
import { assert, contract, eventually, has, sleep, test } from '../lib/world.js';

const NATIVE = { needs: ['native', 'stdio'] };
const named = (world, name) => world.processes().filter((one) => one.name === name);
const isStopped = async (world, id) =>
  JSON.parse(await world.ok(['list', '--json'])).sandboxes.find((one) => one.sandbox_id === id)?.status === 'stopped';
const notesOf = async (box) => (await box.run('true')).notes?.join(' ') ?? '';

/** Setting --idle-timeout would choose deletion, so this shortens the default in the record. */
async function hurryIdleness(world, box) {
  const file = `${world.state}/sandboxes/${box.id}/record.json`;
  fs.writeFileSync(file, JSON.stringify({ ...JSON.parse(fs.readFileSync(file)), idle_ms: 2000 }));
  await box.call('sandbox_restart');
}

contract('an idle temporary sandbox keeps its files while its server runs, and ends with it', { needs: ['stdio', 'checkpoints'] }, async (world) => {
  const server = await world.mcp();
  const box = await server.create();
  await hurryIdleness(world, box);
  for (const round of has('quick') ? [1, 2] : [1]) {
    await box.sh(`echo ${round} >> file; nohup sleep 600 > /dev/null 2>&1 &`);
    await eventually(async () => !world.stored('sandboxes').length || isStopped(world, box.id), 'it to stop');
    await sleep(2500);
    assert.ok(await isStopped(world, box.id)); // A listing deletes what has expired.
    const outcome = await box.run('tail -n 1 file');
    assert.equal(outcome.stdout, `${round}\n`);
    assert.match(outcome.notes.join(), /Lost since the last call: background processes\. Cause: the sandbox was idle/);
  }
  assert.equal(box.info.limits.max_lifetime_seconds, undefined);
  await eventually(() => isStopped(world, box.id), 'it to stop again');
  await eventually(() => named(world, 'cubby-keeper').length === 1, 'one keeper to wait for the server');
  process.kill(server.pid, 'SIGKILL');
  await eventually(() => !world.stored('sandboxes').length && !world.stored('trash').length, 'its files to go');
});

test('lingering one-offs make room, oldest first, and one that is at work does not', NATIVE, async (world) => {
  const flags = ['--max-sandboxes', '4'];
  const server = await world.mcp(flags);
  const working = await server.call('sandbox_run', { command: 'sleep 600', wait_seconds: 0.2 });
  const cut = [];
  for (let i = 0; i < 12; i++) {
    const args = i % 2 ? { command: 'seq 9999' } : { code: 'print("x" * 9999)' };
    cut.push(await server.call(i % 2 ? 'sandbox_run' : 'sandbox_run_code', { ...args, max_output_bytes: 500 }));
    // Until its last process has gone, it counts as being at work.
    await eventually(() => named(world, 'cubby-guest').filter((one, _, all) => all.some(({ pid }) => pid === one.parent)).length === 1, 'its reaper to end');
  }
  assert.deepEqual(world.stored('sandboxes').sort(), [working, ...cut.slice(-3)].map((one) => one.sandbox_id).sort());
  await server.use(cut[0].sandbox_id).refuse('sandbox_run', { command: 'true' }, /^not_found: .*to make room/);

  await (await world.mcp(flags)).create();
  for (const id of ['a', 'b']) await world.ok(['create', id, ...flags]);
  await world.refuse(['create', 'c', ...flags], /--max-sandboxes/);
  assert.equal((await server.use(working.sandbox_id).call('sandbox_check', { job_id: working.job_id })).status, 'running');
});

test('the next result says what a killed keeper took with it, once', NATIVE, async (world) => {
  const box = await (await world.mcp()).create({ temporary: false });
  await box.call('sandbox_run_code', { code: 'x = 1' });
  await box.call('sandbox_start', { command: 'sleep 600' });
  assert.equal(await notesOf(box), '');
  process.kill(named(world, 'cubby-keeper')[0].pid, 'SIGKILL');
  await eventually(() => !named(world, 'sleep').length, 'the job to end');
  assert.match(await notesOf(box), /Lost since the last call: running jobs, interpreter variables\. Cause: .*keeper is killed/);
  assert.equal(await notesOf(box), '');
  assert.match((await world.cli(['exec', box.id, 'true'])).stderr, /Lost since the last call: running jobs/);
});

contract("a model hears of a person's restart and reset, and the person does not", { needs: 'quick' }, async (world) => {
  await world.ok(['create', 'box']);
  const box = (await world.mcp()).use('box');
  const { job_id } = await box.call('sandbox_start', { command: 'sleep 600' });
  await world.ok(['restart', 'box']);
  assert.equal((await world.cli(['exec', 'box', 'true'])).stderr, '');
  const check = await box.raw('sandbox_check', { job_id });
  assert.match(JSON.stringify(check.content), /Lost since the last call: running jobs.*another call restarted/);
  await world.ok(['reset', 'box']);
  assert.match(JSON.stringify((await box.raw('sandbox_list_files')).content), /reset the sandbox, which erases its files/);

  await box.call('sandbox_start', { command: 'sleep 600' });
  await box.call('sandbox_restart');
  assert.equal(await notesOf(box), '');
});

test('the next result says that a limit killed a background process', NATIVE, async (world) => {
  const box = await (await world.mcp(['--disk', '16m'])).create();
  await box.sh('nohup sh -c \'sleep 0.5; for i in $(seq 100); do head -c 1M /dev/zero > f$i; sleep 0.05; done; exec sleep 600\' > /dev/null 2>&1 &');
  await eventually(() => !named(world, 'sh').length, 'the writer to be killed');
  await eventually(async () => /background process was killed at the disk limit/.test(await notesOf(box)), 'the note', 10_000);
});
