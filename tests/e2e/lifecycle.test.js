import fs from 'node:fs';
import { assertNothingRuns, assertSweptByNextStart, cgroupsOf } from '../lib/leftovers.js';
import { lines, modernCall } from '../lib/lines.js';
import { assert, contract, eventually, has, sleep, test } from '../lib/world.js';

const named = (world, name) => world.processes().filter((one) => one.name === name);
const statusOf = async (world, id) =>
  JSON.parse(await world.ok(['list', '--json'])).sandboxes.find((one) => one.sandbox_id === id)?.status;

for (const ending of ['end of input', 'SIGTERM', 'SIGKILL']) {
  test(`50 calls in progress, then ${ending}: nothing is left`, { needs: ['native', 'stdio'] }, async (world) => {
    const server = lines(world);
    for (let id = 0; id < 50; id++) server.send(modernCall(id, 'sandbox_run', { command: 'setsid sleep 600 & exec sleep 600' }));
    await eventually(() => named(world, 'sleep').length === 100, 'every command', 120_000);
    const cgroups = cgroupsOf(world);
    if (ending.startsWith('SIG')) server.child.kill(ending);
    else server.child.stdin.end();
    await server.child.done;
    await assertNothingRuns(world, cgroups);
    await assertSweptByNextStart(world);
  });
}

contract("a persistent sandbox's jobs outlive the server; a temporary one says that it expired", { needs: 'stdio' }, async (world) => {
  const first = await world.mcp();
  const kept = await first.create({ sandbox_id: 'kept', temporary: false });
  await first.create({ sandbox_id: 'gone' });
  const { job_id } = await kept.call('sandbox_start', { command: 'until [ -e go ]; do sleep 0.05; done; echo finished' });
  await first.close();
  const second = await world.mcp();
  await eventually(async () => !await statusOf(world, 'gone'), 'the temporary one to end');
  await second.refuse('sandbox_run', { sandbox_id: 'gone', command: 'true' }, /^not_found: .*expired at 20.*process that made it ended/);
  await world.ok(['exec', 'kept', 'touch', 'go']);
  assert.equal((await second.use('kept').call('sandbox_check', { job_id, wait_seconds: 50 })).stdout, 'finished\n');
});

test("files survive the death of any of the keeper's processes, or of all at once", { needs: ['native', 'stdio'] }, async (world) => {
  const box = await (await world.mcp()).create({ temporary: false });
  for (const names of [['cubby-keeper'], ['cubby-worker'], ['cubby-keeper', 'cubby-worker', 'cubby-guest']]) {
    await box.call('sandbox_write_files', { files: [{ path: 'file', content: names.join() }] });
    await box.sh('sleep 600 &');
    const cgroups = cgroupsOf(world);
    for (const { pid } of names.flatMap((name) => named(world, name)).reverse()) {
      try {
        process.kill(pid, 'SIGKILL');
      } catch (error) {
        assert.equal(error.code, 'ESRCH');
      }
    }
    await eventually(() => world.processes().length === 1, 'the box to die with them');
    assert.equal(await box.sh('cat file'), names.join());
    assert.deepEqual(cgroups.filter((folder) => fs.existsSync(folder)), []);
  }
});

contract('restart keeps files and ends processes; reset erases both', async (world) => {
  const server = await world.mcp();
  const whole = has('restart-keeps-files');
  for (const temporary of whole ? [true, false] : [false]) {
    const box = await server.create({ temporary });
    await box.sh('echo x | tee file ~/file /tmp/file; rm /etc/group; sleep 600 &');
    assert.equal((await box.call('sandbox_restart')).status, 'running');
    assert.equal(await box.sh('cat file ~/file; ! pgrep sleep'), 'x\nx\n');
    if (whole) await box.sh('test -s /tmp/file && ! test -e /etc/group');
    assert.equal((await box.call('sandbox_reset')).sandbox_id, box.id);
    assert.equal(await box.sh('find /workspace ~ /tmp -name file; test -e /etc/group'), '');
    if (has('native')) assert.equal(world.stored(`sandboxes/${box.id}`).filter((name) => name.startsWith('upper')).length, 1);
  }
});

contract('idle: a persistent sandbox stops with no front end, and starts on use', async (world) => {
  await world.ok(['create', 'box', '--idle-timeout', '1s']);
  await world.ok(['exec', 'box', 'touch', 'file']);
  await assertNothingRuns(world, cgroupsOf(world));
  assert.equal(await statusOf(world, 'box'), 'stopped');
  assert.equal(await world.ok(['exec', 'box', 'ls']), 'file\n');
});

contract('idle: a temporary sandbox expires, but not while a job runs', { needs: 'quick' }, async (world) => {
  const server = await world.mcp(['--idle-timeout', '2s']);
  const busy = await server.create();
  const { job_id } = await busy.call('sandbox_start', { command: 'sleep 600' });
  const idle = await server.create();
  process.kill(server.pid, 'SIGSTOP'); // The keeper needs no front end for this.
  await eventually(() => !world.stored('sandboxes').includes(idle.id), 'the expiry').finally(() => process.kill(server.pid, 'SIGCONT'));
  await sleep(500);
  await idle.refuse('sandbox_run', { command: 'true' }, /^not_found: .*expired at \d{4}-.*Z, after 2 s without use/);
  assert.equal((await busy.call('sandbox_check', { job_id })).status, 'running');
  assert.ok(world.audit().some((entry) => entry.event === 'expiry' && entry.sandbox === idle.id && entry.reason === 'idle'));
  await server.create({ sandbox_id: idle.id });
});

test('idle: a background process that writes or computes is work, and one that sleeps is not', { needs: 'quick' }, async (world) => {
  const server = await world.mcp(['--idle-timeout', '4s']);
  const leave = async (loop) => {
    const box = await server.create();
    await box.sh(`nohup sh -c '${loop}' > /dev/null 2>&1 &`);
    return box;
  };
  const busy = [await leave('while sleep 0.5 && ! test -e done; do echo >> log; done'), await leave('until test -e done; do :; done')];
  const asleep = await leave('sleep 600');
  await eventually(() => !world.stored('sandboxes').includes(asleep.id), 'the sleeping one to expire');
  await sleep(2000);
  for (const box of busy) await box.sh('touch done');
  await eventually(() => !world.stored('sandboxes').length, 'the others to expire once their work is over');
});

test('the maximum lifetime ends a temporary sandbox in mid-job, and spares a persistent one', { needs: 'quick' }, async (world) => {
  const seconds = has('native') ? 3 : 20;
  const server = await world.mcp(['--max-lifetime', `${seconds}s`]);
  const kept = await server.create({ temporary: false });
  const box = await server.create();
  const outcome = await box.run('sleep 600');
  assert.equal(outcome.status, 'stopped');
  assert.match(outcome.notes.join(), /maximum lifetime/);
  await box.refuse('sandbox_run', { command: 'true' }, new RegExp(`^not_found: .*expired at .*maximum lifetime of ${seconds} s`));
  await kept.sh('true');
});

test('many processes share a state directory: one id has one winner, and the count holds', { needs: 'native' }, async (world) => {
  const winners = async (ids) => (await Promise.all(ids.map((id) => world.cli(['create', id, '--max-sandboxes', '4']))))
    .filter((result) => {
      if (result.status) assert.match(result.stderr, /exists|--max-sandboxes/);
      return !result.status;
    }).length;
  assert.equal(await winners(Array(8).fill('same')), 1);
  assert.equal(await winners([...'abcdefgh']), 3);
  await (await world.mcp(['--max-sandboxes', '4'])).refuse('sandbox_run', { command: 'true' }, /^limit_exceeded: .*--max-sandboxes/);

  for (const { pid } of named(world, 'cubby-keeper').filter((one) => one.args.includes('same'))) process.kill(pid, 'SIGTERM');
  await eventually(async () => await statusOf(world, 'same') === 'stopped', 'it to stop');
  await Promise.all(Array.from({ length: 8 }, () => world.ok(['exec', 'same', 'sh', '-c', 'echo >> count'])));
  assert.equal(await world.ok(['exec', 'same', 'wc', '-l', 'count']), '8 count\n');
});

test('a crash leaves unreadable and very deep trees, and the next start sweeps them', { needs: ['native', 'stdio'] }, async (world) => {
  const server = await world.mcp();
  const box = await server.create();
  await box.sh('python3 -', { stdin: `
import os
for _ in range(5000):
    os.mkdir('d'); os.chdir('d'); open('f', 'w').close(); os.chmod('..', 0)
os.symlink('${world.home}', 'home')` });
  const canary = world.write('home/canary', '');
  const cgroups = cgroupsOf(world);
  process.kill(named(world, 'cubby-keeper')[0].pid, 'SIGKILL');
  process.kill(server.pid, 'SIGKILL');
  await eventually(() => !world.processes().length, 'the box to die');
  assert.deepEqual(world.stored('sandboxes'), [box.id]);
  await assertSweptByNextStart(world);
  await assertNothingRuns(world, cgroups);
  assert.ok(fs.existsSync(canary));
});

test('removing a sandbox that expired with no keeper deletes its files', { needs: ['native', 'stdio'] }, async (world) => {
  const server = await world.mcp();
  const box = await server.create();
  process.kill(named(world, 'cubby-keeper')[0].pid, 'SIGKILL');
  process.kill(server.pid, 'SIGKILL');
  await eventually(() => !world.processes().length, 'the box to die');
  assert.deepEqual(world.stored('sandboxes'), [box.id]);
  assert.match((await world.cli(['rm', box.id])).stderr, /expired/);
  await eventually(() => !world.stored('trash').length, 'the sweep');
  assert.deepEqual(world.stored('sandboxes'), []);
});

test('a record from a newer cubby is refused and left alone; a damaged one can be removed', { needs: 'native' }, async (world) => {
  await world.ok(['create', 'box']);
  const file = `${world.state}/sandboxes/box/record.json`;
  const record = JSON.parse(fs.readFileSync(file, 'utf8'));
  fs.writeFileSync(file, JSON.stringify({ ...record, version: 99 }));
  for (const args of [['exec', 'box', 'true'], ['rm', 'box']]) await world.refuse(args, /newer cubby.*Upgrade/);
  assert.equal(await statusOf(world, 'box'), 'unreadable');
  fs.writeFileSync(file, JSON.stringify({ ...record, memory_bytes: undefined }));
  await world.refuse(['exec', 'box', 'true'], /damaged at 'memory_bytes'/);
  await world.refuse(['rm', 'box'], /--discard/);
  await world.ok(['rm', '--discard', 'box']);
  await assertSweptByNextStart(world);
});

test('the state directory may have a long and odd path, but may not be open to others', { needs: 'native' }, async (world) => {
  const state = world.path(...Array(8).fill(`a,b:c ${'x'.repeat(100)}`));
  assert.equal(await world.ok(['run', '--state-dir', state, '--', 'echo', 'hi']), 'hi\n');
  fs.chmodSync(state, 0o777);
  await world.refuse(['run', '--state-dir', state, '--', 'true'], /state directory/);
});

test('a spare one-off is fresh, is not listed, and makes way at the count limit', { needs: ['native', 'stdio'] }, async (world) => {
  const server = await world.mcp(['--max-sandboxes', '2']);
  const spare = () => eventually(() => world.stored('sandboxes').find((id) =>
    ['spare', 'socket'].every((name) => fs.existsSync(`${world.state}/sandboxes/${id}/${name}`))), 'a spare');
  const once = async () => assert.equal((await server.call('sandbox_run', { command: 'ls /used; touch /used' })).stdout, '');
  await once();
  await eventually(async () => {
    await once();
    const id = await spare();
    await once();
    return world.audit().at(-1).sandbox === id;
  }, 'a one-off to take the spare');
  await spare();
  assert.deepEqual(await server.call('sandbox_list'), { sandboxes: [] });
  await server.create();
  await world.ok(['create', '--max-sandboxes', '2']);
  await server.refuse('sandbox_run', { command: 'true' }, /^limit_exceeded: /);
});
