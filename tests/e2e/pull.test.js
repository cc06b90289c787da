// Every registry here is a mock on loopback.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { busybox, digestOf, file, mockRegistry, ociImage, ociIndex, serve, shellIn } from '../lib/images.js';
import { assert, eventually, test } from '../lib/world.js';

const app = (text, options) => ociImage([busybox(), [file('which', text)]], options);
const tiny = () => ociImage([[file('a')]]);
const basic = (pair) => Buffer.from(pair).toString('base64');
const asksFor = (request, descriptor) => request.url.endsWith(descriptor.digest);
const pull = (registry, name = 'app') => ['image', 'pull', `${registry.host}/${name}`];
const nothingStored = async (world) =>
  assert.deepEqual(JSON.parse(await world.ok(['image', 'list', '--json'])), { images: [] });

function dockerConfig(world, config) {
  world.write('home/.docker/config.json', JSON.stringify(config));
}

test('an index gives the image for this machine, and a layer is fetched once', async (world) => {
  const ours = app('ours', { compress: 'zstd' });
  const registry = await mockRegistry(world, {
    'team/app:1': ociIndex([app('foreign', { architecture: 'mips' }), { ...app('too new'), variant: 'v99' }, ours]),
    'team/app:2': app('second'),
    'foreign:latest': ociIndex([app('foreign', { architecture: 'mips' })]),
  });
  assert.equal(await world.ok(pull(registry, 'team/app:1')), `${registry.host}/team/app:1\n`);
  assert.equal(await shellIn(world, `${registry.host}/team/app:1`, 'cat /which'), 'ours');
  registry.requests.length = 0;
  assert.equal(await shellIn(world, `${registry.host}/team/app:2`, 'cat /which'), 'second');
  assert.equal(registry.requests.length, 3, 'the manifest, the configuration and the one new layer');
  assert.equal(await shellIn(world, `${registry.host}/team/app@${ours.top.digest}`, 'cat /which'), 'ours');
  await world.refuse(pull(registry, 'foreign'), /only for: linux\/mips/);
  await world.refuse(pull(registry, 'absent'), /HTTP 404 \(manifest unknown\); check the name/);
});

test('whatever does not match its digest is refused', async (world) => {
  const image = tiny();
  const registry = await mockRegistry(world, {
    'app:latest': ociIndex([image]),
    'liar:latest': ociImage([[file('evil')]], { contents: [digestOf(image.archives[0])] }),
  });
  const alter = (descriptor, change) => {
    registry.intercept = (request, response, data) => asksFor(request, descriptor) && response.end(change(data));
  };
  const flip = (data) => Buffer.from(data).fill(data[5] ^ 1, 5, 6);
  for (const [part, descriptor] of Object.entries({
    manifest: image.top, configuration: image.manifest.config, 'layer 1 of 1': image.manifest.layers[0],
  })) {
    alter(descriptor, flip);
    await world.refuse(pull(registry), new RegExp(`${part}: its digest is .* was altered`));
  }
  alter(image.top, flip);
  await world.refuse(pull(registry, `app@${image.top.digest}`), /was altered/);
  alter(image.manifest.layers[0], (data) => Buffer.concat([data, data]));
  await world.refuse(pull(registry), /sent more than/);
  registry.intercept = () => false;
  await world.refuse(pull(registry, 'liar'), /layer 1 of 1: .* was altered/);
  assert.deepEqual(world.stored('layers'), []);
  await nothingStored(world);
  await world.ok(pull(registry));
});

test('tokens are fetched with the log-in, renewed, and kept from other hosts', async (world) => {
  const image = tiny(), registry = await mockRegistry(world, { 'app:latest': image });
  const asked = [], stored = [];
  let valid;
  const tokens = await serve(world, async (request, response) => {
    let form = '';
    for await (const chunk of request) form += chunk;
    asked.push(request.url);
    const known = request.headers.authorization === `Basic ${basic('me:right')}` || form.includes('refresh_token=a%26b');
    response.writeHead(known ? 200 : 401).end(JSON.stringify({ [form ? 'access_token' : 'token']: valid = `t${asked.length}` }));
  });
  const storage = await serve(world, (request, response) => {
    stored.push(request.headers.authorization);
    response.end(image.blobs.get(request.url.slice(1)));
  });
  registry.intercept = (request, response) => {
    if (request.headers.authorization !== `Bearer ${valid}`)
      return response.writeHead(401, { 'www-authenticate': `Bearer service="a, b",realm="http://${tokens}/token"` }).end();
    if (!request.url.includes('/blobs/')) return false;
    valid = 'expired';
    return response.writeHead(307, { location: `http://${storage}/${request.url.split('/').pop()}` }).end();
  };
  dockerConfig(world, { auths: { 'elsewhere.invalid': { auth: basic('me:right') } } });
  await world.refuse(pull(registry), /log-in service answered HTTP 401/);
  dockerConfig(world, { auths: { [`https://${registry.host}/v1/`]: { auth: basic('me:right') } } });
  await world.ok(pull(registry));
  assert.deepEqual(asked, Array(3).fill('/token?service=a%2C%20b&scope=repository%3Aapp%3Apull'));
  assert.deepEqual(stored, [undefined, undefined]);
  dockerConfig(world, { auths: { [registry.host]: { identitytoken: 'a&b' } } });
  await world.ok(pull(registry));
});

test('basic log-ins come from the file or from a credential helper', async (world) => {
  const registry = await mockRegistry(world, { 'app:latest': tiny() });
  registry.intercept = (request, response) => request.headers.authorization !== `Basic ${basic('me:right')}` &&
    response.writeHead(401, { 'www-authenticate': 'Basic realm="x"' }).end();
  const helper = (name, body) => world.write(`bin/docker-credential-${name}`, `#!/bin/sh\n${body}\n`, 0o755);
  helper('good', `test "$1 $(cat)" = "get ${registry.host}" && echo '{"Username": "me", "Secret": "right"}'`);
  helper('empty', 'echo credentials not found in native keychain; exit 1');
  helper('broken', 'echo hush; exit 1');
  world.env.PATH += `:${world.path('bin')}`;
  for (const [config, refusal] of [
    [{}, /wants a log-in/],
    [{ auths: { [registry.host]: { auth: basic('me:wrong') } } }, /HTTP 401; check the name, and your log-in/],
    [{ auths: { [registry.host]: { username: 'me', password: 'right' } } }],
    [{ credsStore: 'good' }],
    [{ credsStore: 'broken', credHelpers: { [registry.host]: 'good' } }],
    [{ credsStore: 'empty' }, /wants a log-in/],
    [{ credsStore: 'broken' }, /^(?!.*hush).*docker-credential-broken failed/s],
    [{ credsStore: 'absent' }, /cannot run docker-credential-absent/],
  ]) {
    dockerConfig(world, config);
    await (refusal ? world.refuse(pull(registry), refusal) : world.ok(pull(registry)));
  }
  world.write('other/config.json', '{');
  await world.refuse(pull(registry), /other\/config.json is not JSON/, { env: { DOCKER_CONFIG: world.path('other') } });
});

test('a broken credential helper does not stop a public pull, and is named when one is refused', async (world) => {
  const registry = await mockRegistry(world, { 'app:latest': tiny(), 'private:latest': tiny() });
  const tokens = await serve(world, (_, response) => response.end('{"token": "anyone"}'));
  registry.intercept = (request, response) => (!request.headers.authorization || request.url.includes('private')) &&
    response.writeHead(401, { 'www-authenticate': `Bearer realm="http://${tokens}/token"` }).end();
  dockerConfig(world, { credsStore: 'absent' });
  await world.ok(pull(registry));
  await world.refuse(pull(registry, 'private'), /HTTP 401.*No log-in was sent: cannot run docker-credential-absent/);
});

test('a busy registry is asked again, and a broken download is resumed', async (world) => {
  const image = app('whole'), registry = await mockRegistry(world, { 'app:latest': image });
  const cutShort = (response, data, status = 200) =>
    response.writeHead(status, { 'content-length': data.length }).write(data.subarray(0, 1000), () => response.socket.end());
  const rest = (response, data) => response.setHeader('content-range', `bytes 1000-${data.length - 1}/${data.length}`)
    .writeHead(206).end(data.subarray(1000));
  const answers = [(response) => response.writeHead(503).end('busy'), cutShort, cutShort, rest], ranges = [];
  registry.intercept = (request, response, data) => {
    if (!asksFor(request, image.manifest.layers[0])) return false;
    ranges.push(request.headers.range);
    answers.shift()(response, data);
    return true;
  };
  assert.equal(await shellIn(world, `${registry.host}/app`, 'cat /which'), 'whole');
  assert.deepEqual(ranges, [undefined, undefined, 'bytes=1000-', 'bytes=1000-']);

  registry.requests.length = 0;
  registry.intercept = (_, response) => response.writeHead(429).end();
  await world.refuse(pull(registry), /HTTP 429/);
  assert.equal(registry.requests.length, 5);
});

test('certificates are checked, and redirects are bounded and stay on the web', async (world) => {
  execFileSync('openssl', ['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-keyout', 'key.pem',
    '-out', 'cert.pem', '-subj', '/CN=test', '-addext', 'subjectAltName=IP:127.0.0.1'], { cwd: world.dir, stdio: 'ignore' });
  const [key, cert] = ['key.pem', 'cert.pem'].map((name) => fs.readFileSync(world.path(name)));
  const registry = await mockRegistry(world, { 'app:latest': tiny() }, { key, cert });
  await world.refuse(pull(registry), /certificate.*SSL_CERT_FILE/);
  assert.equal(registry.requests.length, 0);
  world.env.SSL_CERT_FILE = world.path('cert.pem');
  await world.ok(pull(registry));
  registry.intercept = (request, response) => response.writeHead(302, { location: request.url }).end();
  await world.refuse(pull(registry), /redirects more than 10 times/);
  registry.intercept = (_, response) => response.writeHead(302, { location: `file://${world.path('key.pem')}` }).end();
  await world.refuse(pull(registry), /not HTTPS/);
});

test('a pull that is killed leaves nothing usable, and can be repeated', async (world) => {
  const image = app('done'), registry = await mockRegistry(world, { 'app:latest': image });
  let stalled = false;
  registry.intercept = (request) => asksFor(request, image.manifest.layers[1]) && (stalled = true);
  const child = world.spawn(pull(registry));
  await eventually(() => stalled, 'the last layer to be asked for');
  child.kill('SIGKILL');
  await eventually(() => !world.processes().length, 'the download to end with its parent');
  await nothingStored(world);
  registry.intercept = () => false;
  await Promise.all([1, 2, 3].map(() => world.ok(pull(registry))));
  assert.deepEqual([world.stored('layers').length, world.stored('trash')], [3, []]);
  assert.equal(await shellIn(world, `${registry.host}/app`, 'cat /which'), 'done');
});

test('a tool call can use only images that the operator pulled or allowed', async (world) => {
  const registry = await mockRegistry(world, { 'here:latest': app('here'), 'team/app:1': app('team'), 'own:latest': app('own') });
  const name = (rest) => `${registry.host}/${rest}`;
  await world.ok(pull(registry, 'here'));
  registry.requests.length = 0;
  const strict = await world.mcp();
  assert.equal(await (await strict.create({ image: name('here') })).sh('cat /which'), 'here');
  await strict.refuse('sandbox_create', { image: name('team/app:1') }, /may not pull it.*--allow-image.*here:latest/);
  await strict.refuse('sandbox_create', { image: '../../etc' }, /not an image name/);
  const open = await world.mcp(['--allow-image', name('team/*'), '--image', name('own')]);
  await open.refuse('sandbox_create', { image: name('teammate/app:1') }, /may not pull it/);
  assert.equal(registry.requests.length, 0);
  assert.equal(await (await open.create({ image: name('team/app:1') })).sh('cat /which'), 'team');
  assert.equal((await open.call('sandbox_run', { command: 'cat /which' })).stdout, 'own');
});

test("a tool call's pull reports progress, and ends when the call is cancelled", async (world) => {
  const image = app('never'), registry = await mockRegistry(world, { 'app:latest': image });
  let stalled, told = false;
  registry.intercept = (request, response) => asksFor(request, image.manifest.layers[1]) && (stalled = response);
  const server = await world.mcp(['--allow-image', `${registry.host}/*`]), cancel = new AbortController();
  const call = server.raw('sandbox_create', { image: `${registry.host}/app` },
    { signal: cancel.signal, onprogress: () => { told = true; } });
  await eventually(() => stalled && told, 'progress, and the last layer to be asked for');
  cancel.abort();
  await assert.rejects(call);
  await eventually(() => !world.processes().some((one) => one.name === 'cubby-image'), 'the download to end');
  await nothingStored(world);
});

test('an image stops short of filling the disk', { needs: 'root' }, async (world) => {
  const folders = Array.from({ length: 100 }, (_, index) => file(`${index}/${'a/'.repeat(40)}file`));
  const large = ociImage([[file('zeros', Buffer.alloc(20 * 2 ** 20))]], { compress: 'none' });
  const registry = await mockRegistry(world, {
    'app:latest': tiny(), 'large:latest': large, 'bomb:latest': ociImage(large.archives), 'folders:latest': ociImage([folders]),
  });
  fs.mkdirSync(world.state);
  world.prefix = ['unshare', '--mount', 'sh', '-c', 'mount -t tmpfs -o size=80m,nr_inodes=3000,mode=700 small "$0" && exec "$@"', world.state];
  await world.ok(pull(registry));
  for (const name of ['large', 'bomb', 'folders']) await world.refuse(pull(registry, name), /disk is nearly full/);
  assert.ok(!registry.requests.some((request) => asksFor(request, large.manifest.layers[0])));
});
