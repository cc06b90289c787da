// A call that cannot go on ends: with an error if its keeper is stuck, and at once if it is cancelled.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { assert, eventually, test } from '../lib/world.js';

const KEEPER = { supervisor: ['cubby-keeper'], worker: ['cubby-worker'], 'whole keeper': ['cubby-keeper', 'cubby-worker'] };
const SUSPENDED = /keeper \(process \d+\) has been suspended; restart/;

async function suspend(world, names) {
  const worker = world.processes().find((one) => one.name === 'cubby-worker');
  const pids = names.map((name) => (name === 'cubby-worker' ? worker.pid : worker.parent));
  for (const pid of pids) process.kill(pid, 'SIGSTOP');
  world.cleanups.push(() => world.processes().forEach(({ pid }) => pids.includes(pid) && process.kill(pid, 'SIGCONT')));
  await eventually(() => pids.every((pid) => /\) T /.test(fs.readFileSync(`/proc/${pid}/stat`, 'latin1'))), 'the keeper to stop');
}

for (const [what, names] of Object.entries(KEEPER)) {
  test(`a suspended ${what} gives an error, and a restart mends it`, { timeout: 60_000 }, async (world) => {
    const box = await (await world.mcp()).create();
    await box.sh('echo kept > file');
    const running = box.raw('sandbox_run', { command: 'sleep 601', wait_seconds: 170 });
    const attached = world.spawn(['exec', box.id, 'sleep', '602']);
    await eventually(() => world.processes().filter((one) => one.name === 'sleep').length === 2, 'both commands');
    await suspend(world, names);
    await box.refuse('sandbox_run', { command: 'touch late', timeout_seconds: 2 }, SUSPENDED);
    assert.match((await running).content[0].text, SUSPENDED);
    assert.match((await attached.done).stderr, SUSPENDED);
    await box.call('sandbox_restart');
    assert.equal(await box.sh('cat *'), 'kept\n');
  });
}

test('a sandbox with a suspended keeper can be destroyed', { timeout: 50_000 }, async (world) => {
  await world.ok(['create', 'box']);
  await suspend(world, KEEPER['whole keeper']);
  await world.ok(['rm', 'box']);
  await eventually(() => !world.processes().length, 'its processes to end');
});

/** Cancels a call, and waits until the server has logged its end. */
async function cancel(world, server, name, args, begun) {
  const control = new AbortController(), earlier = world.audit().length;
  const call = assert.rejects(server.raw(name, args, { signal: control.signal }));
  await begun();
  control.abort();
  await call;
  const entry = await eventually(() => world.audit().slice(earlier).find((one) => one.tool === name), `${name} to end`, 30_000);
  assert.equal(entry.outcome, 'cancelled');
}

test('a call that is cancelled while it waits for the lock does not run later', async (world) => {
  const server = await world.mcp();
  const box = await server.create();
  await box.sh('touch precious');
  const holder = spawn('flock', [`${world.state}/sandboxes/${box.id}`, 'sh', '-c', 'echo held; read line']);
  world.cleanups.push(() => holder.stdin.end());
  await once(holder.stdout, 'data');
  for (const [name, args] of [['sandbox_reset'], ['sandbox_destroy'], ['sandbox_restart'], ['sandbox_checkpoint', { name: 'late' }]]) {
    await cancel(world, server, name, { sandbox_id: box.id, ...args }, () => box.sh('sleep 0.3'));
  }
  holder.stdin.end();
  await once(holder, 'close');
  assert.equal(await box.sh('ls'), 'precious\n');
});

const NEEDS_TUN = { needs: 'root' }; // An ordinary user may be unable to open /dev/net/tun.

test('a creation that is cancelled while the sandbox starts leaves nothing', NEEDS_TUN, async (world) => {
  // This program never says that the network is ready, until the test lets it go.
  const started = world.path('started'), release = world.path('release');
  world.write('bin/slirp4netns', `#!/bin/sh\ncase $1 in --version|--help) exit;; esac\ntouch ${started}\nuntil [ -e ${release} ]; do sleep 0.1; done\n`, 0o755);
  const server = await world.mcp(['--max-network', 'nat'], { env: { PATH: `${world.path('bin')}:${world.env.PATH}` } });
  await server.call('sandbox_list');
  await cancel(world, server, 'sandbox_create', { network: 'nat', temporary: false }, () => eventually(() => fs.existsSync(started), 'the start'));
  assert.deepEqual(world.stored('sandboxes'), []);
  world.write('release', '');
  await eventually(() => world.processes().length === 1, 'its keeper to end');
});
