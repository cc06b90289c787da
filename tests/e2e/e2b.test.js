// E2B's API through its own SDK: a sandbox's life, and who may do what.
import http from 'node:http';
import { fileURLToPath } from 'node:url';
import { Sandbox } from 'e2b';
import { serveE2b, sh } from '../lib/e2b.js';
import { privateNetwork } from '../lib/network.js';
import { assert, contract, eventually, has, test } from '../lib/world.js';

const SDK = fileURLToPath(import.meta.resolve('e2b'));
const program = (world, code, flags = []) => world.cli(['e2b', ...flags, '--', process.execPath, '-e',
  `const { Sandbox } = require(${JSON.stringify(SDK)}); (async () => { ${code} })()`]);

test('a program runs unchanged, its exit code is kept, and its sandboxes end with it', async (world) => {
  const result = await program(world, `const box = await Sandbox.create({ envs: { A: 'b' }, allowInternetAccess: false });
    console.log((await box.commands.run('echo $A $(whoami) $PWD $(sudo whoami)')).stdout); process.exit(3)`);
  assert.deepEqual([result.status, result.stdout.trim(), result.stderr], [3, 'b user /home/user root', '']);
  assert.deepEqual(world.stored('sandboxes'), []);
  assert.deepEqual(world.audit().filter((entry) => entry.tool?.startsWith('e2b') && entry.sandbox).map((entry) => [entry.tool, entry.outcome]),
    [['e2b POST /sandboxes', 'ok'], ['e2b POST /process.Process/Start', 'ok']]);
  await world.refuse(['e2b', '--', 'no-such-program'], /no no-such-program on the PATH/);
});

test('lists have filters and pages', async (world) => {
  const { create, options } = await serveE2b(world);
  const boxes = [];
  for (const group of ['a b', 'c&d=%41', 'a b']) boxes.push(await create({ metadata: { 'the group': group } }));
  await boxes[0].pause();
  const pages = async (more) => {
    const found = [];
    for (const pager = Sandbox.list({ ...options, ...more }); pager.hasNext;) found.push((await pager.nextItems()).map((one) => boxes.findIndex((box) => box.sandboxId === one.sandboxId)));
    return found;
  };
  assert.deepEqual(await pages({ limit: 2 }), [[2, 1], [0]]);
  assert.deepEqual(await pages({ query: { metadata: { 'the group': 'c&d=%41' } } }), [[1]]);
  assert.deepEqual(await pages({ query: { metadata: { 'the group': 'a b' }, state: ['running'] } }), [[2]]);
  assert.deepEqual([await boxes[1].kill(), await boxes[1].kill(), await boxes[1].isRunning()], [true, false, false]);
});

contract('a timeout ends or pauses a sandbox, and processes outlive a pause', async (world) => {
  const { create } = await serveE2b(world);
  const [ends, pauses] = [await create(), await create({ lifecycle: { onTimeout: 'pause' } })];
  const { pid } = await pauses.commands.run('sleep 600', { background: true, timeoutMs: 0 });
  for (const box of [ends, pauses]) await box.setTimeout(1000);
  await eventually(async () => !await ends.isRunning() && !await pauses.isRunning(), 'both to stop');
  await assert.rejects(ends.connect(), { name: 'SandboxNotFoundError' });
  await assert.rejects(pauses.files.list('.'), /paused/);
  assert.deepEqual([(await pauses.getInfo()).state, await pauses.pause()], ['paused', false]);
  await pauses.connect();
  assert.equal(await sh(pauses, `cat /proc/${pid}/comm`), 'sleep\n');
  await assert.rejects(pauses.setTimeout(48 * 3600e3), /ceiling of .*--max-lifetime/);
  const [sample] = await pauses.getMetrics();
  assert.ok(sample.memUsed > 0 && sample.memUsed < sample.memTotal && sample.diskUsed < sample.diskTotal);
});

contract('forks and snapshots have the files, and paused sandboxes and snapshots outlast the server', { needs: 'checkpoints' }, async (world) => {
  const first = await serveE2b(world);
  const box = await first.create({ metadata: { a: 'b' } });
  await box.files.write('note', 'one');
  const { pid } = await box.commands.run('sleep 600', { background: true, timeoutMs: 0 });
  const [fork] = await box.fork();
  assert.deepEqual([await sh(fork, 'cat note; echo $E2B_SANDBOX_ID'), await fork.commands.list()], [`one${fork.sandboxId}\n`, []]);
  const older = await box.createSnapshot({ name: 'saved' });
  await box.files.write('note', 'two');
  const { snapshotId } = await box.createSnapshot({ name: 'saved' });
  assert.equal((await box.commands.list()).some((command) => command.pid === pid), has('native'));
  await fork.pause({ keepMemory: false });
  await fork.connect();
  assert.equal(await fork.files.read('note'), 'one');
  await box.files.write('note', 'three');
  await box.pause();
  assert.equal((await first.stop()).status, 0);

  const { create, options } = await serveE2b(world);
  assert.deepEqual((await Sandbox.list(options).nextItems()).map((one) => [one.sandboxId, one.state, one.metadata]), [[box.sandboxId, 'paused', { a: 'b' }]]);
  assert.deepEqual(await Sandbox.listSnapshots(options).nextItems(), [{ snapshotId, names: ['saved'] }, older]);
  assert.equal(await (await Sandbox.connect(box.sandboxId, options)).files.read('note'), 'three');
  const copy = await create({}, 'saved');
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId, options), await Sandbox.deleteSnapshot(snapshotId, options)], [true, false]);
  assert.equal(await copy.files.read('note'), 'two');
});

test('at the limit on sandboxes, a paused one is still stored, resumed and killed', async (world) => {
  const flags = ['--network', 'none', '--max-sandboxes', '1'], first = await serveE2b(world, flags);
  const box = await first.create();
  await box.files.write('note', 'kept');
  await box.pause();
  await first.stop();
  const again = await Sandbox.connect(box.sandboxId, (await serveE2b(world, flags)).options);
  assert.equal(await again.files.read('note'), 'kept');
  const [, killed] = await Promise.allSettled([again.pause({ keepMemory: false }), again.kill()]);
  assert.deepEqual([killed.value, world.stored('sandboxes')], [true, []]);
});

contract('a port has a name, which can ask for a token', async (world) => {
  const { create } = await serveE2b(world);
  const visit = (host, headers) => new Promise((resolve, reject) => {
    http.get({ host: '127.0.0.1', port: host.split(':')[1], headers: { host, ...headers }, agent: false },
      async (response) => resolve(`${response.statusCode} ${Buffer.concat(await response.toArray())}`)).on('error', reject);
  });
  const [open, closed] = [await create(), await create({ network: { allowPublicTraffic: false } })];
  assert.match(await visit(open.getHost(8000)), /^502 .*port is not open/);
  for (const box of [open, closed]) await box.commands.run('echo $E2B_SANDBOX_ID > index.html; python3 -m http.server', { background: true });
  await eventually(async () => await visit(open.getHost(8000)) === `200 ${open.sandboxId}\n`, 'the open server');
  await eventually(async () => await visit(closed.getHost(8000), { 'e2b-traffic-access-token': closed.trafficAccessToken }) === `200 ${closed.sandboxId}\n`, 'the closed one');
  for (const headers of [{}, { 'e2b-traffic-access-token': open.trafficAccessToken }]) assert.match(await visit(closed.getHost(8000), headers), /^403/);
  await open.kill();
  assert.match(await visit(open.getHost(8000)), /^502 .*was not found/);
});

test('network rules hold, change while it runs, and stay under the ceiling', async (world) => {
  const net = await privateNetwork(world);
  await net.site(['a.example.com', 'b.example.com'], (request, response) => response.end('+'));
  const { stdout, stderr } = await program(world, `
    const reach = async (box) => console.log((await box.commands.run('for x in a b; do curl -sf $x.example.com || printf -; done')).stdout);
    const box = await Sandbox.create({ network: { denyOut: ['0.0.0.0/0'], allowOut: ['a.example.com'] } });
    await reach(box);
    await box.commands.run('curl -s b.example.com').catch((error) => console.log(error.message));
    for (const rules of [{}, { denyOut: ['0.0.0.0/0'] }]) await box.updateNetwork(rules).then(() => reach(box));
    await reach(await Sandbox.create());
    await reach(await Sandbox.create({ allowInternetAccess: false }));
    for (const network of [{ denyOut: ['192.0.2.1'] }, { denyOut: ['0.0.0.0/0'], allowOut: ['example.org'] }, { maskRequestHost: 'x' }])
      await Sandbox.create({ network }).catch((error) => console.log(error.message));`, ['--allow-host', '*.example.com']);
  assert.match(stdout, /^\+-\nexit status 6; cubby blocked b.example.com: .*allowOut\n\+\+\n--\n\+\+\n--\n400: cubby cannot deny.*\n403: .*beyond the hosts.*\n400: .*maskRequestHost/, stderr);
});

test("a wrong key, another's id and a bad frame get the SDK's errors, and the next request works", async (world) => {
  const [mine, theirs] = ['a', 'b'].map((digit) => `e2b_${digit.repeat(40)}`);
  const { create, options, url } = await serveE2b(world, ['--network', 'none', '--max-sandboxes', '2', '--token-file', world.write('tokens', `${mine} me\n${theirs} them\n`, 0o600)]);
  await assert.rejects(create({ apiKey: `e2b_${'0'.repeat(40)}` }), { name: 'AuthenticationError' });
  const [box, other] = [await create({ apiKey: mine }), await create({ apiKey: theirs })];
  const { snapshotId } = await box.createSnapshot({ name: 'private' });
  const asThem = { ...options, apiKey: theirs };
  for (const attempt of ['connect', 'getInfo', 'fork', 'pause']) await assert.rejects(Sandbox[attempt](box.sandboxId, asThem), { name: 'SandboxNotFoundError' });
  for (const name of [snapshotId, 'private']) await assert.rejects(create(asThem, name), /no template/);
  assert.deepEqual([await Sandbox.kill(box.sandboxId, asThem), await Sandbox.deleteSnapshot(snapshotId, asThem), await Sandbox.listSnapshots(asThem).nextItems()], [false, false, []]);
  assert.deepEqual((await Sandbox.list(asThem).nextItems()).map((one) => one.sandboxId), [other.sandboxId]);
  await assert.rejects(create({ apiKey: mine }), { name: 'RateLimitError' });

  const post = (path, body, token = box.envdAccessToken) => fetch(`${url}${path}`, { method: 'POST', body, headers: { 'e2b-sandbox-id': box.sandboxId, 'x-access-token': token } });
  for (const path of ['/process.Process/List', '/files?path=x', '/execute', '/contexts']) assert.equal((await post(path, '{}', other.envdAccessToken)).status, 401);
  for (const [frame, pattern] of [['\0\x7f\0\0\0{}', /over 32 MiB/], ['\0\0\0\0\x02{x', /not a JSON object/], ['\0\0\0\0\x09{', /ends inside/], ['\x01\0\0\0\x02{}', /compression/], ['\0\0\0\0\x02{}', /needs a cmd/]]) {
    const { error } = JSON.parse((await (await post('/process.Process/Start', frame)).text()).slice(5));
    assert.equal(error.code, 'invalid_argument');
    assert.match(error.message, pattern);
  }
  assert.equal((await post('/process.Process/List', Buffer.alloc(40 << 20, ' '))).status, 400);
  assert.equal((await fetch(`${url}/sandboxes`, { headers: { 'x-api-key': mine, origin: 'https://example.com' } })).status, 403);
  assert.equal((await fetch(`${url}/sandboxes`, { method: 'POST', body: '{"templateID":"base"}', headers: { 'x-api-key': theirs } })).status, 201);
  assert.equal(await sh(box, 'echo fine'), 'fine\n');
});
