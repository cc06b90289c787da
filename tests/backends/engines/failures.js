// Streams that drop, and engines, containers and cubbies that end.
import { execFileSync } from 'node:child_process';
import crypto from 'node:crypto';
import fs from 'node:fs';
import { RIG, assert, eventually, test } from '../../lib/world.js';
import { holdings, startEngine } from '../../rigs/engines.js';
import { carriers, containerOf, engine, makeImage, named, waitForFile } from './common.js';

const UNTIL_GO = 'echo >> runs; echo before; until [ -e go ]; do sleep 0.1; done; echo after';

async function dropLink(world) {
  const [{ pid }] = await eventually(() => carriers(world).length && carriers(world), 'a stream');
  process.kill(pid, 'SIGKILL');
  await eventually(() => carriers(world).some((one) => one.pid !== pid), 'a new stream');
}

test('with the server killed, its temporary container is removed at once', async (world) => {
  const server = await world.mcp();
  const box = await server.create();
  await box.call('sandbox_start', { command: 'sleep 600' });
  assert.equal(holdings(RIG.info, world.scope).length, 1);
  process.kill(server.pid, 'SIGKILL');
  await eventually(() => !world.processes().length, 'the keeper to end');
  assert.deepEqual(holdings(RIG.info, world.scope), []);
});

test("a persistent sandbox's job outlives its keeper", async (world) => {
  const box = await (await world.mcp()).create({ temporary: false });
  const { job_id } = await box.call('sandbox_start', { command: UNTIL_GO });
  for (const { pid } of named(world, 'cubby-keeper')) process.kill(pid, 'SIGKILL');
  await eventually(() => !named(world, 'cubby-worker').length, 'the worker to end');
  await box.sh('touch go');
  assert.equal((await box.call('sandbox_check', { job_id, wait_seconds: 50 })).stdout, 'before\nafter\n');
});

test('a link that drops in mid-call loses nothing and runs nothing twice', async (world) => {
  const box = await (await world.mcp()).create();
  const pending = box.run(UNTIL_GO);
  await waitForFile(box, 'runs');
  for (let i = 0; i < 3; i++) await dropLink(world);
  await box.sh('touch go');
  assert.equal((await pending).stdout, 'before\nafter\n');
  assert.equal(await box.sh('wc -l < runs'), '1\n');
});

test('a stream of any bytes survives a dropped link', async (world) => {
  await world.ok(['create', 'box']);
  // Ctrl-P and Ctrl-Q are what makes an engine's program detach.
  const data = Buffer.concat([Buffer.from('\x10\x11'.repeat(100)), crypto.randomBytes(12 << 20)]);
  const child = world.spawn(['exec', 'box', 'cat']);
  child.stdin.write(data.subarray(0, 6 << 20));
  await new Promise((resolve) => child.stdout.once('data', resolve));
  await dropLink(world);
  child.stdin.end(data.subarray(6 << 20));
  const { status, bytes } = await child.done;
  assert.deepEqual([status, bytes.equals(data)], [0, true]);
});

test('a container that is stopped, or removed, behind our back is reported', async (world) => {
  const box = await (await world.mcp()).create();
  const pending = box.run(UNTIL_GO);
  await waitForFile(box, 'runs');
  const name = containerOf(world, box.id);
  engine('kill', name);
  const outcome = await pending;
  assert.equal(outcome.status, 'stopped');
  assert.match(outcome.notes.join(), /container ended with status 137/);
  assert.equal(await box.sh('wc -l < runs'), '1\n');
  await box.call('sandbox_checkpoint', { name: 'one' });
  engine('rm', name);
  await box.refuse('sandbox_run', { command: 'true' }, /^unavailable: .*was removed.*restore a checkpoint/);
  await box.call('sandbox_restore', { name: 'one' });
  assert.equal(await box.sh('wc -l < runs'), '1\n');
});

test('an engine restart in mid-job keeps the files, and the job where the engine keeps containers', async (world, t) => {
  const own = await startEngine(RIG.name);
  t.after(own.stop);
  Object.assign(world.env, own.env, { CUBBY_IMAGE: makeImage(world, { info: own.info }) });
  const server = await world.mcp();
  const box = await server.create();
  async function restartInMidJob() {
    await box.sh('rm -f go runs');
    const pending = box.run(UNTIL_GO);
    await waitForFile(box, 'runs');
    await own.halt();
    await server.refuse('sandbox_create', {}, /^unavailable: .*engine.sock/);
    await own.resume();
    return { pending };
  }

  if (RIG.name === 'docker') {
    const outcome = await (await restartInMidJob()).pending;
    assert.equal(outcome.status, 'stopped');
    assert.match(outcome.notes.join(), /docker restarts; its files are kept/);
    assert.equal(await box.sh('cat runs'), '\n');
    await own.halt();
    await own.resume(['--live-restore']);
    await box.call('sandbox_restart');
  }
  const { pending } = await restartInMidJob();
  await box.sh('touch go');
  assert.equal((await pending).stdout, 'before\nafter\n');
  assert.equal(await box.sh('cat runs'), '\n');
  await box.call('sandbox_destroy');
  assert.deepEqual(holdings(own.info, world.scope), []);
});

test('doctor checks the engine, and says when it is not there', async (world) => {
  assert.match(await world.ok(['doctor']), new RegExp(`${RIG.name} version`, 'i'));
  const nowhere = `unix://${world.path('nowhere.sock')}`;
  const result = await world.cli(['doctor'], { env: { DOCKER_HOST: nowhere, CONTAINER_HOST: nowhere } });
  assert.notEqual(result.status, 0);
  assert.match(result.stdout + result.stderr, /nowhere.sock/);
});

test("a removal leaves no image, though the engine trips over somebody else's", async (world) => {
  await world.ok(['create', '--image', makeImage(world), 'box']);
  await world.ok(['checkpoint', 'box', 'one']);
  const real = execFileSync('which', [RIG.name], { encoding: 'utf8' }).trim();
  world.write(`tripping/${RIG.name}`, `#!/bin/sh
case $1 in images | rmi) mkdir "$0.$1" 2>/dev/null && echo 'Error: 0123: image not known' >&2 && exit 125 ;; esac
exec ${real} "$@"`, 0o755);
  await world.ok(['rm', 'box'], { env: { PATH: `${world.path('tripping')}:${world.env.PATH}` } });
  assert.deepEqual(fs.readdirSync(world.path('tripping')).sort(), ['', '.images', '.rmi'].map((end) => RIG.name + end));
  assert.deepEqual(holdings(RIG.info, world.scope), []);
});
