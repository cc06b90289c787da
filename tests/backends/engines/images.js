// Any image works, and none is altered.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import { busybox, file, folder, link, ociImage } from '../../lib/images.js';
import { BUILD, RIG, assert, test } from '../../lib/world.js';
import { holdings } from '../../rigs/engines.js';
import { containerOf, engine, guestVolume, inspect, makeImage } from './common.js';

test("an image's entrypoint, user and folder are passed over, and its variables arrive", async (world) => {
  const image = makeImage(world, { changes: ['ENTRYPOINT ["/missing"]', 'CMD ["word"]', 'USER 1234', 'WORKDIR /app',
    'ENV FLAVOUR=mint', 'ENV PATH=/opt/bin:/bin'] });
  assert.equal(await world.ok(['run', '--image', image, '--', 'sh', '-c', 'id -u; echo $PWD $FLAVOUR $PATH $HOME']),
    '0\n/workspace mint /opt/bin:/bin /root\n');
  assert.equal(await world.ok(['run', '--image', image, '--env', 'FLAVOUR=lime', '--', 'sh', '-c', 'echo $FLAVOUR']), 'lime\n');
});

for (const flags of [[], ['--container-read-only']]) {
  test(`an image with one program and no shell works ${flags}`, async (world) => {
    const image = makeImage(world, { entries: [folder('opt'), file('opt/cat', fs.readFileSync('/bin/busybox'), { mode: 0o555 })] });
    const box = await (await world.mcp(['--image', image, ...flags])).create();
    await box.call('sandbox_write_files', { files: [{ path: 'a', content: 'one ' }, { path: '/tmp/b', content: 'two' }] });
    assert.equal((await box.call('sandbox_run', { args: ['/opt/cat', 'a', '/tmp/b'] })).stdout, 'one two');
    assert.match((await box.call('sandbox_read_file', { path: '/etc/resolv.conf' })).content, /nameserver 127.0.0.53/);
    const outcome = await box.run('true');
    assert.deepEqual([outcome.exit_code, /cannot run 'sh'/.test(outcome.stderr)], [127, true]);
  });
}

test("a checkpoint never silently leaves out an image's volume", async (world) => {
  const box = await (await world.mcp(['--image', makeImage(world, { changes: ['VOLUME /data'] })])).create();
  await box.sh('mkdir -p /data; echo kept > /data/file');
  if (RIG.name === 'docker') {
    await box.refuse('sandbox_checkpoint', { name: 'one' }, /^unavailable: .*VOLUME in its image/);
  } else {
    await box.call('sandbox_checkpoint', { name: 'one' });
    await box.call('sandbox_restore', { name: 'one' });
  }
  assert.equal(await box.sh('cat /data/file'), 'kept\n');
});

test('checkpoints are tags of our own, which no tool can name and which go when deleted', async (world) => {
  const image = makeImage(world);
  const id = () => engine('image', 'inspect', '--format={{.Id}} {{.RepoTags}}', image);
  const before = id();
  const server = await world.mcp(['--image', image]);
  const box = await server.create({ temporary: false });
  const tags = () => engine('images', '--format={{.Repository}}:{{.Tag}}', `--filter=label=cubby.scope=${world.scope}`).split('\n').filter(Boolean);
  await box.sh('echo secret > /file');
  await box.call('sandbox_checkpoint', { name: 'one' });
  assert.match(tags().join(), /^localhost\/cubby-snapshot:[\w-]+$/);
  const snapshotId = engine('images', '--quiet', tags()[0]);
  for (const name of [tags()[0], snapshotId]) await server.refuse('sandbox_create', { image: name }, /^denied: .*checkpoint/);
  const listed = (await server.call('sandbox_images')).images;
  assert.deepEqual(listed.filter((one) => one.default || /snapshot/.test(one.name)), [{ name: image, default: true }]);
  assert.ok(listed.some((one) => one.name === RIG.env.CUBBY_IMAGE));
  await world.ok(['checkpoint', '--delete', box.id, 'one']);
  assert.deepEqual(tags(), []);
  assert.equal(await box.sh('cat /file'), 'secret\n');
  await box.call('sandbox_checkpoint', { name: 'two' });
  await box.call('sandbox_restore', { name: 'two' });
  await box.call('sandbox_destroy');
  assert.deepEqual([holdings(RIG.info, world.scope), id()], [[], before]);
});

test('a sandbox keeps its image when the name moves on', async (world) => {
  const name = makeImage(world, { entries: [...busybox(), file('version', 'old')] });
  await world.ok(['create', 'box', '--image', name]);
  makeImage(world, { name, entries: [...busybox(), file('version', 'new')] });
  await world.ok(['reset', 'box']);
  assert.equal(await world.ok(['exec', 'box', 'cat', '/version']), 'old');
  assert.equal(await world.ok(['run', '--image', name, '--', 'cat', '/version']), 'new');
});

test('the default image is python:3-slim; host and host folders are refused', async (world) => {
  makeImage(world, { name: 'docker.io/library/python:3-slim', entries: [...busybox(), file('mark', 'stand-in')] });
  delete world.env.CUBBY_IMAGE;
  assert.equal(await world.ok(['run', '--', 'cat', '/mark']), 'stand-in');
  const { images } = await (await world.mcp()).call('sandbox_images');
  assert.deepEqual(images.filter((one) => one.default), [{ name: 'python:3-slim', default: true }]);
  await world.refuse(['run', '--image', 'host', '--', 'true'], /only the native backend has the image 'host'/);
  await world.refuse(['run', '--read', world.home, '--', 'true'], /cannot show host folders/);
  await world.refuse(['run', '--image=--help', '--', 'true'], /image/);
});

/** Serves one image as 127.0.0.1:5000/any in the engine's network, and returns the requests. */
async function registry(world, image) {
  const requests = [], socket = world.path('registry.sock');
  const server = http.createServer((request, response) => {
    requests.push(request.url);
    const [, kind, name] = /\/(manifests|blobs)\/(.*)$/.exec(request.url) ?? [];
    const data = kind ? image.blobs.get(name === 'v1' ? image.top.digest : name) : Buffer.from('{}');
    const type = kind === 'manifests' ? image.top.mediaType : 'application/octet-stream';
    response.writeHead(data ? 200 : 404, data && { 'Content-Type': type, 'Content-Length': data.length }).end(data);
  }).listen(socket);
  const [program, ...words] = RIG.info.prefix;
  const relay = spawn(program, [...words, process.execPath, '-e', `const net = require('net');
    net.createServer((a) => a.on('error', () => {}).pipe(net.connect('${socket}').on('error', () => {})).pipe(a))
      .listen(5000, '127.0.0.1', () => console.log())`], { stdio: ['ignore', 'pipe', 'inherit'] });
  world.cleanups.push(() => {
    relay.kill('SIGKILL');
    server.closeAllConnections();
    server.close();
  });
  await once(relay.stdout, 'data');
  return requests;
}

test('a tool call pulls only what --allow-image covers', async (world) => {
  const requests = await registry(world, ociImage([[...busybox(), file('mark', 'pulled')]]));
  const image = '127.0.0.1:5000/team/tools:v1';
  const strict = await world.mcp(['--allow-image', '127.0.0.1:5000/other/*']);
  await strict.refuse('sandbox_create', { image }, /^not_found: .*may not pull it.*--allow-image/);
  assert.deepEqual(requests, []);
  const server = await world.mcp(['--allow-image', '127.0.0.1:5000/team/*']);
  assert.equal(await (await server.create({ image })).sh('cat /mark'), 'pulled');
  await server.refuse('sandbox_create', { image: '127.0.0.1:5000/team/tools:v2' }, /^unavailable: cannot pull the image/);
});

test("the guest is brought in once, by many at a time, and no image can stand in for it", async (world) => {
  // A guest with a new hash, which the engine cannot have yet.
  for (const name of ['cubby', 'cubby-guest']) {
    fs.cpSync(`${BUILD}/${name}`, world.path('bin', name));
  }
  fs.appendFileSync(world.path('bin/cubby-guest'), world.scope);
  const image = makeImage(world, { entries: [...busybox(), folder('.cubby'), file('.cubby/cubby-guest', '#!/bin/sh\n', { mode: 0o755 })] });
  const children = ['a', 'b', 'c'].map((id) => spawn(world.path('bin/cubby'), ['create', id, '--image', image], { env: world.env, stdio: ['ignore', 'ignore', 'inherit'] }));
  assert.deepEqual((await Promise.all(children.map((child) => once(child, 'exit')))).map(([status]) => status), [0, 0, 0]);
  const volume = guestVolume(world.path('bin/cubby-guest'));
  assert.deepEqual(inspect(containerOf(world, 'a')).Mounts.map((mount) => [mount.Name, mount.RW]), [[volume, false]]);
  assert.equal(await world.ok(['exec', 'b', 'ls', '/.cubby']), 'cubby-guest\n');
  for (const id of 'abc') await world.ok(['rm', id]);
  engine('volume', 'rm', volume);
});

test('doctor works on a BusyBox image, and calls a probe that lacks a program unproven', async (world) => {
  const doctor = (entries) => world.cli(['doctor', '--image', makeImage(world, { entries })]);
  const whole = await doctor([...busybox(), ...'grep head sed seq tail timeout wget'.split(' ').map((name) => link(`bin/${name}`, 'busybox'))]);
  assert.equal(whole.status, 0, whole.stdout);
  const libraries = execFileSync('ldd', ['/bin/dash'], { encoding: 'utf8' }).match(/\/\S+/g);
  const bare = await doctor([...libraries.map((path) => [path.slice(1), path]), ['bin/sh', '/bin/dash']]
    .map(([path, source]) => file(path, fs.readFileSync(source), { mode: 0o755 })));
  assert.equal(bare.status, 1);
  assert.match(bare.stdout, /host files are hidden +in force/);
  assert.match(bare.stdout, /host processes are hidden +missing +This is unproven.*no grep/);
  assert.match(bare.stdout, /disk limit +missing +This is unproven.*no head/);
  assert.doesNotMatch(bare.stdout, /SECURITY/);
});
