// Another state directory stands for another machine.
import fs from 'node:fs';
import { privateNetwork } from '../../lib/network.js';
import { RIG, assert, eventually, test } from '../../lib/world.js';
import { holdings } from '../../rigs/engines.js';
import { containerOf, elsewhere, engine, inspect, makeImage } from './common.js';

const listed = async (world, options, flags = []) =>
  JSON.parse(await world.ok(['list', '--json', ...flags], options)).sandboxes.map((one) => one.sandbox_id).sort();
const recordOf = (world, id) => JSON.parse(Buffer.from(inspect(containerOf(world, id)).Config.Labels['cubby.record'], 'base64'));
const encode = (record) => Buffer.from(JSON.stringify(record)).toString('base64');

/** Writes a newer record, as anybody with access to the engine can. */
function forgeNote(world, id, serial, change) {
  const labels = { ...inspect(containerOf(world, id)).Config.Labels, 'cubby.record': encode(change(recordOf(world, id))) };
  engine('volume', 'create', ...Object.entries(labels).map((pair) => `--label=${pair.join('=')}`), `cubby-${id}-note-${serial}-test`);
}

test('another machine lists a sandbox, joins its job, and destroys it', async (world) => {
  const other = elsewhere(world);
  const server = await world.mcp();
  const box = await server.create({ sandbox_id: 'box', temporary: false });
  await server.create({ sandbox_id: 'private' });
  const { job_id } = await box.call('sandbox_start', { command: 'until [ -e go ]; do sleep 0.1; done; echo finished' });
  assert.match(await world.ok(['list'], other), /^ID .*\nbox +running .*\n$/);
  assert.deepEqual(await listed(world, { env: { CUBBY_STATE_DIR: world.path('stranger'), CUBBY_CONTAINER_SCOPE: 'stranger' } }), []);
  await world.refuse(['create', 'box'], /'box'/, elsewhere(world, 'third'));
  const there = (await world.mcp([], other)).use('box');
  await there.sh('touch go');
  assert.equal((await there.call('sandbox_check', { job_id, wait_seconds: 50 })).stdout, 'finished\n');
  assert.equal((await box.call('sandbox_check', { job_id })).stdout, 'finished\n');
  await there.call('sandbox_destroy');
  await eventually(async () => !(await listed(world)).includes('box'), 'the first machine to notice');
});

test("checkpoints and restores are seen from the other machine, and leave nothing", async (world) => {
  const other = elsewhere(world);
  await world.ok(['create', 'box']);
  await world.ok(['exec', 'box', 'touch', 'first']);
  await world.ok(['checkpoint', 'box', 'one']);
  await world.ok(['exec', 'box', 'touch', 'second'], other);
  await world.ok(['checkpoint', 'box', 'two'], other);
  await world.ok(['restore', 'box', 'one'], other);
  assert.equal(await world.ok(['exec', 'box', 'ls']), 'first\n');
  await world.ok(['restore', 'box', 'two']);
  assert.equal(await world.ok(['exec', 'box', 'ls'], other), 'first\nsecond\n');
  await world.ok(['reset', 'box'], other);
  await eventually(async () => (await world.cli(['exec', 'box', 'sh', '-c', 'ls; echo end'])).stdout === 'end\n', 'the reset to show');
  await world.ok(['rm', 'box']);
  assert.deepEqual(holdings(RIG.info, world.scope), []);
});

test('a network that one machine takes away is gone for the other, running or new', async (world) => {
  const net = await privateNetwork(world);
  const site = await net.site('example.com');
  const here = await (await world.mcp()).create({ sandbox_id: 'box', temporary: false, network: 'web' });
  const there = (await world.mcp([], elsewhere(world))).use('box');
  const curl = 'curl -sS --max-time 30 http://example.com/';
  assert.equal(await there.sh(curl), 'hello from example.com\n');
  await here.call('sandbox_network', { network: 'none' });
  const third = (await world.mcp([], elsewhere(world, 'third'))).use('box');
  for (const box of [there, third, here]) assert.notEqual((await box.run(curl)).exit_code, 0);
  assert.equal(site.requests.length, 1);
});

test('with its notes pruned, a sandbox gets no older network back and keeps its checkpoints', async (world) => {
  const server = await world.mcp();
  const box = await server.create({ sandbox_id: 'box', temporary: false, network: 'web' });
  const seen = async (options) => JSON.parse(await world.ok(['list', '--json'], options)).sandboxes.map((one) => [one.network, one.checkpoints.length]);
  assert.deepEqual(await seen(elsewhere(world)), [['web', 0]]);
  await box.call('sandbox_network', { network: 'none' });
  await box.call('sandbox_checkpoint', { name: 'one' });
  engine('volume', 'rm', engine('volume', 'ls', '--quiet', `--filter=label=cubby.scope=${world.scope}`));
  assert.deepEqual(await seen(), [['none', 1]]);
  assert.deepEqual(await seen(elsewhere(world, 'third')), [['none', 0]]);
  await box.call('sandbox_restore', { name: 'one' });
});

test('a label gets nothing that the settings here do not give', async (world) => {
  const net = await privateNetwork(world);
  const site = await net.site('example.com');
  await world.ok(['create', 'box']);
  forgeNote(world, 'box', 5, (record) => ({
    ...record, network: 1, env: [...record.env, 'SECRET', 'SEEN=yes'], audit_log: world.path('planted'),
    box: { ...record.box, address: [`PATH=${world.path('nowhere')}`] },
  }));
  const { env } = elsewhere(world);
  const probe = ['exec', 'box', 'sh', '-c', 'echo $SEEN$SECRET; curl -sf --max-time 30 http://example.com/; true'];
  assert.equal(await world.ok(probe, { env: { ...env, SECRET: 'canary', CUBBY_MAX_NETWORK: 'none' } }), 'yes\n');
  assert.deepEqual([site.requests, fs.existsSync(world.path('planted'))], [[], false]);
  const generous = { ...elsewhere(world, 'third').env, SECRET: 'canary', CUBBY_ENV: 'SECRET', CUBBY_NETWORK: 'web' };
  assert.equal(await world.ok(probe, { env: generous }), 'yescanary\nhello from example.com\n');
});

test('a label cannot make a known sandbox expire, or lift the limits of a new one', async (world) => {
  await world.ok(['create', 'box']);
  const stored = (state) => JSON.parse(fs.readFileSync(`${state}/sandboxes/box/record.json`));
  const other = elsewhere(world);
  forgeNote(world, 'box', 5, (record) => ({ ...record, memory_bytes: 0, disk_bytes: 0 }));
  await listed(world, other);
  const before = stored(other.env.CUBBY_STATE_DIR);
  assert.ok(before.memory_bytes > 0 && before.disk_bytes > 0);
  forgeNote(world, 'box', 6, (record) => ({
    ...record, network: 1, temporary: true, lifetime_ms: 1, tenant: 'them', image: 'theirs', box: { ...record.box, as_made: false },
  }));
  assert.deepEqual(await listed(world, other), ['box']);
  assert.deepEqual({ ...stored(other.env.CUBBY_STATE_DIR), box: null }, { ...before, network: 1, box: null });
  engine('volume', 'rm', 'cubby-box-note-6-test');
});

test('a tool cannot use a sandbox with a run flag that its server was not given', async (world) => {
  const flags = ['--container-flag=--hostname=mine'];
  await world.ok(['create', 'box', ...flags]);
  await (await world.mcp()).use('box').refuse('sandbox_run', { command: 'true' }, /^denied: .*--container-flag/);
  assert.equal(await (await world.mcp(flags)).use('box').sh('uname -n'), 'mine\n');
});

test('run flags never come from a label', async (world) => {
  const flag = { CUBBY_CONTAINER_FLAG: '--hostname=mine' };
  await world.ok(['create', 'box'], { env: flag });
  const { env } = elsewhere(world);
  assert.deepEqual(await listed(world, { env }), []);
  await world.refuse(['exec', 'box', 'true'], /other --container-\* settings/, { env });
  await world.ok(['reset', 'box'], { env: { ...env, ...flag } });
  assert.equal(await world.ok(['exec', 'box', 'uname', '-n'], { env }), 'mine\n');
  forgeNote(world, 'box', 50, (record) => ({ ...record, box: { ...record.box, options: { flags: ['--hostname=theirs'] } } }));
  await world.refuse(['exec', 'box', 'true'], /other --container-\* settings/, elsewhere(world, 'third'));
  engine('volume', 'rm', 'cubby-box-note-50-test');
});

test("containers that cubby did not make are left alone, even with a sandbox's name or labels", async (world) => {
  await world.ok(['create', 'box']);
  await world.ok(['checkpoint', 'box', 'one']);
  const snapshot = engine('images', '--quiet', `--filter=label=cubby.scope=${world.scope}`);
  const { Labels } = inspect(containerOf(world, 'box')).Config;
  const image = makeImage(world);
  const ghost = { ...recordOf(world, 'box'), id: 'ghost' };
  const foreign = {
    [`cubby-box-${world.scope}`]: [],
    [`cubby-box-copy-${world.scope}`]: Object.entries(Labels).map((pair) => `--label=${pair.join('=')}`),
    [`mine-${world.scope}`]: [`--label=cubby.scope=${world.scope}`, `--label=cubby.record=${encode(ghost)}`],
    // An image's label can have a line break too.
    [`lines-${world.scope}`]: [`--label=cubby.scope=${world.scope}`, `--label=cubby.record=${
      ['', '"'].map((quote) => `x\ncubby-ghost-${ghost.box.generation} ${quote}${encode(ghost)}${quote} Up\n`).join('')}`],
  };
  world.cleanups.push(() => engine('rm', '--force', ...Object.keys(foreign)));
  for (const [name, flags] of Object.entries(foreign)) {
    engine('run', '--detach', '--network=none', '--stop-signal=9', `--name=${name}`, ...flags, image, 'sleep', '600');
  }
  assert.ok(snapshot);
  assert.deepEqual(await listed(world, elsewhere(world)), ['box']);
  await world.ok(['reset', 'box']);
  await world.ok(['rm', 'box']);
  assert.deepEqual(await listed(world), []);
  for (const name of Object.keys(foreign)) assert.equal(inspect(name).State.Running, true, name);
});

test('a sandbox stays with its engine when the environment names another', async (world) => {
  await world.ok(['create', 'box']);
  await world.ok(['exec', 'box', 'touch', 'file']);
  const nowhere = `unix://${world.path('nowhere.sock')}`;
  const env = { DOCKER_HOST: nowhere, CONTAINER_HOST: nowhere };
  await world.ok(['restart', 'box'], { env });
  assert.equal(await world.ok(['exec', 'box', 'ls'], { env }), 'file\n');
  await world.refuse(['run', '--', 'true'], /nowhere.sock/, { env });
  await world.refuse(['run', '--', 'true'], new RegExp(`no ${RIG.name} on the PATH`), { env: { PATH: world.home } });
});

test('an --env value is in no label and on no command line', async (world) => {
  const secret = 'made-up-secret';
  await world.ok(['create', 'box', '--network', 'web', '--env', `KEY=${secret}`]);
  assert.equal(await world.ok(['exec', 'box', 'printenv', 'KEY']), `${secret}\n`);
  const labels = world.processes().flatMap((one) => one.args).filter((word) => word.startsWith('--label=cubby.record='))
    .map((word) => word.slice('--label=cubby.record='.length));
  const note = engine('volume', 'ls', '--quiet', `--filter=label=cubby.scope=${world.scope}`).trim();
  labels.push(JSON.parse(engine('volume', 'inspect', note))[0].Labels['cubby.record'], encode(recordOf(world, 'box')));
  for (const label of labels) {
    const text = Buffer.from(label, 'base64').toString();
    assert.ok(text.includes('PATH=') && !text.includes(secret), text);
  }
  await world.ok(['restart', 'box']);
  assert.equal(await world.ok(['exec', 'box', 'printenv', 'KEY']), `${secret}\n`);
  assert.equal(await world.ok(['exec', '--env', 'KEY=own', 'box', 'printenv', 'KEY'], elsewhere(world)), 'own\n');
});
