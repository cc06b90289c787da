import fs from 'node:fs';
import { assert, contract, eventually, test } from '../lib/world.js';

const peakKib = (pid) => +/VmHWM:\s+(\d+)/.exec(fs.readFileSync(`/proc/${pid}/status`, 'utf8'))[1];

contract('a run that outlasts wait_seconds goes on as a job, in a one-off too', async (world) => {
  const server = await world.mcp();
  const { tools } = await server.client.listTools();
  assert.match(tools.find((tool) => tool.name === 'sandbox_run').inputSchema.properties.wait_seconds.description, /Default: 50/);
  const early = await server.call('sandbox_run', { command: 'until [ -e go ]; do sleep 0.05; done; echo ok', wait_seconds: 0.2 });
  assert.deepEqual([early.status, early.exit_code], ['running', undefined]);
  assert.match(early.notes.join(), /sandbox_check.*idle for 5 min|still being prepared.*sandbox_check/);
  const box = server.use(early.sandbox_id);
  await box.sh('touch go');
  const late = await box.call('sandbox_check', { job_id: early.job_id, wait_seconds: 50 });
  assert.deepEqual([late.status, late.exit_code, late.stdout], ['exited', 0, 'ok\n']);
});

test("Python's output can be read at once, with no flush", async (world) => {
  const box = await (await world.mcp()).create();
  const { job_id } = await box.call('sandbox_start', { args: ['python3', '-c', 'import time; print("line"); time.sleep(600)'] });
  await eventually(async () => (await box.call('sandbox_check', { job_id })).stdout === 'line\n', 'the line');
});

test('cut output has its head and tail, and the rest can be read afterwards', async (world) => {
  const server = await world.mcp();
  const { stdout, stdout_truncated, sandbox_id, job_id } = await server.call('sandbox_run', { command: 'seq 500000' });
  assert.ok(stdout_truncated && stdout.startsWith('1\n2\n') && stdout.endsWith('499999\n500000\n') && stdout.length < 16500);
  let whole = '';
  for (let page = { next_stdout_offset: 0, stdout_truncated: true }; page.stdout_truncated; whole += page.stdout)
    page = await server.call('sandbox_check', { sandbox_id, job_id, stdout_offset: page.next_stdout_offset, max_output_bytes: 1e6 });
  assert.equal(whole, Array.from({ length: 500000 }, (_, i) => `${i + 1}\n`).join(''));
});

test('pages never split a character, even one that is still being written', async (world) => {
  const box = await (await world.mcp()).create();
  const { job_id } = await box.call('sandbox_start', {
    command: String.raw`printf '€%.0s' {1..10}; printf '\342\202'; until [ -e go ]; do sleep 0.05; done; printf '\254'` });
  const page = (stdout_offset, wait_seconds) => box.call('sandbox_check', { job_id, stdout_offset, max_output_bytes: 16, wait_seconds });
  const first = await page(0, 30);
  assert.deepEqual([first.stdout, first.next_stdout_offset], ['€'.repeat(5), 15]);
  assert.equal((await page(30, 0.3)).next_stdout_offset, 30);
  await box.sh('touch go');
  assert.equal((await page(30, 30)).stdout, '€');
});

test('endless output keeps memory flat, and both ends stay readable', { needs: 'quick' }, async (world) => {
  const box = await (await world.mcp()).create();
  await box.sh('yes | head -c 1M');
  const ours = () => world.processes().filter((one) => one.name.startsWith('cubby'));
  const before = new Map(ours().map(({ pid }) => [pid, peakKib(pid)]));
  const endless = await box.run('yes', { timeout_seconds: 3 });
  assert.ok(endless.timed_out && endless.stdout.length < 16500);
  assert.match(endless.stdout, /\[\.\.\. \d+ bytes left out/);
  for (const { pid, name } of ours())
    if (before.has(pid)) assert.ok(peakKib(pid) - before.get(pid) < 8192, name);

  const MIB = 1 << 20;
  const { job_id } = await box.run('python3 -c "for i in range(100): print(f\'{i:03}\'.ljust((1 << 20) - 1))"');
  const at = (mib) => box.call('sandbox_check', { job_id, stdout_offset: mib * MIB, max_output_bytes: 16 });
  for (const mib of [0, 31, 68, 99]) assert.equal(+(await at(mib)).stdout, mib);
  const gap = await at(40);
  assert.deepEqual([+gap.stdout, gap.next_stdout_offset], [68, 68 * MIB + 16]);
  assert.match(gap.notes.join(), /are gone/);
});

contract('stop sends TERM, then KILL, to the whole tree', async (world) => {
  const box = await (await world.mcp()).create();
  const { job_id } = await box.call('sandbox_start', { command: `
    (setsid sh -c 'trap "" TERM; echo armed; exec sleep 600' &); trap 'echo polite; exit 0' TERM; echo armed; sleep 600 & wait` });
  await eventually(async () => (await box.call('sandbox_check', { job_id })).stdout === 'armed\narmed\n', 'the traps');
  const outcome = await box.call('sandbox_stop', { job_id });
  assert.deepEqual([outcome.status, outcome.stdout, outcome.timed_out], ['stopped', 'armed\narmed\npolite\n', false]);
  assert.equal((await box.run('pgrep sleep')).exit_code, 1);
  assert.equal((await box.call('sandbox_stop', { job_id })).status, 'stopped');
  await box.refuse('sandbox_check', { job_id: 'job-none' }, /^not_found: .*job-none/);

  const ended = await box.run('sleep 600 &');
  assert.equal((await box.call('sandbox_stop', { job_id: ended.job_id })).status, 'exited');
  assert.equal((await box.run('pgrep sleep')).exit_code, 1);
});

test('a sandbox runs 128 jobs at once, and says when it is full', { needs: 'quick' }, async (world) => {
  const box = await (await world.mcp()).create();
  const jobs = await Promise.all(Array.from({ length: 128 }, (_, i) =>
    box.call('sandbox_start', { command: `echo ${i}; exec sleep 600` })));
  await box.refuse('sandbox_run', { command: 'true' }, /^limit_exceeded: 128 jobs/);
  await eventually(async () => (await box.call('sandbox_check', { job_id: jobs[77].job_id })).stdout === '77\n', 'its output');
  await box.call('sandbox_stop', { job_id: jobs[77].job_id });
  for (let i = 0; i < 300; i++) await box.call('sandbox_run', { args: ['true'] });
  assert.equal((await box.call('sandbox_check', { job_id: jobs[77].job_id })).stdout, '77\n');
});

test("the guest's death is an outcome, and the files survive it", { needs: 'native' }, async (world) => {
  const box = await (await world.mcp()).create();
  const guest = world.processes().find((one) => one.name === 'cubby-guest');
  const pending = box.run('echo kept > file; sleep 600');
  await eventually(() => world.processes().some((one) => one.name === 'sleep'), 'the command');
  process.kill(guest.pid, 'SIGKILL');
  const outcome = await pending;
  assert.deepEqual([outcome.status, outcome.exit_code], ['stopped', 137]);
  assert.match(outcome.notes.join(), /guest program died/);
  assert.equal(await box.sh('cat file'), 'kept\n');
});
