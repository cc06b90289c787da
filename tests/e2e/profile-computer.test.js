import fs from 'node:fs';
import { HttpServer, serveHttp } from '../lib/http.js';
import { busybox, importLayers } from '../lib/images.js';
import { privateNetwork } from '../lib/network.js';
import { SEQUENCES, computer, recordOf, signatures } from '../lib/profiles.js';
import { ERAS, assert, eventually, test } from '../lib/world.js';

const START = ['mcp', '--profile', 'computer'];

test('a typical sequence', (world) => SEQUENCES.computer(world));

test('the tools and the dashboard', async (world) => {
  const server = await computer(world);
  assert.deepEqual(await signatures(server), {
    sandbox_exec: 'command=null args=null:0-100000 stdin=null working_directory=null timeout=null computer_id=null temporary=true',
    computer_create: 'computer_id=null temporary=true',
    computer_list: '',
    computer_dashboard: '',
    computer_restart: 'computer_id',
    computer_factory_reset: 'computer_id',
    computer_delete: 'computer_id',
  });
  const uri = 'ui://kilntainers/computers', mimeType = 'text/html;profile=mcp-app';
  for (const { name, _meta } of (await server.client.listTools()).tools) {
    assert.deepEqual(_meta.ui, { visibility: ['model', 'app'], ...(name === 'computer_dashboard' && { resourceUri: uri }) });
  }
  assert.deepEqual(server.client.getServerCapabilities().extensions, { 'io.modelcontextprotocol/ui': { mimeTypes: [mimeType] } });
  const [page] = (await server.client.readResource({ uri })).contents;
  assert.deepEqual([page.mimeType, page._meta.ui], [mimeType, { csp: {}, prefersBorder: true }]);
  assert.match(page.text, /^<!doctype html>\s<html [^>]*data-kind="computers".*computer_restart/is);

  const made = await server.call('computer_create');
  delete made.notes;
  assert.match(`${made.computer_id} ${made.sandbox_id}`, /^[a-z]+-[a-z]+-\w+ [0-9a-f]{12}$/);
  assert.deepEqual(await server.call('computer_create', { computer_id: ` ${made.computer_id}\n` }), made);
  const { computers: [{ created_at, ...entry }], count } = await server.call('computer_dashboard');
  assert.deepEqual([count, entry], [1, { computer_id: made.computer_id, sandbox_id: made.sandbox_id, backend: 'native', state: 'running', temporary: true, image: 'host' }]);
  assert.ok(Date.parse(created_at) <= Date.now());
});

test('commands, and the two shapes of an error', async (world) => {
  const server = await computer(world);
  const [one, two] = await Promise.all([server.exec('echo $BASH_VERSION; exit 7'), server.exec('', { args: ['printf', '$0 \\377'], stdin: '', working_directory: '' })]);
  assert.deepEqual(Object.keys(one).filter((key) => key !== 'notes'), ['computer_id', 'temporary', 'stdout', 'stderr', 'exit_code', 'exec_duration_ms']);
  assert.deepEqual([one.exit_code, one.stdout.length > 1, two.stdout, two.computer_id], [7, true, '$0 \ufffd', one.computer_id]);
  const alone = 'mkdir /tmp/lock && sleep 0.2 && rmdir /tmp/lock';
  await Promise.all([server.sh(alone), server.sh(alone), server.sh(alone)]);
  assert.equal((await server.exec('true', { computer_id: 'new' })).computer_id, 'new');
  assert.equal(await server.sh('wc -c', { stdin: 'x'.repeat(2 ** 21) }), `${2 ** 21}\n`);

  for (const [args, pattern] of [
    [{ command: null }, /^Must provide either/], [{ args: ['true'] }, /^Cannot provide both/], [{ working_directory: 'tmp' }, /absolute/],
    [{ computer_id: 'a-' }, /^computer_id is/], [{ computer_id: 'A' }, /^computer_id is/], [{ computer_id: 'code-session-1' }, /reserved/],
    [{ computer_id: 'new', temporary: false }, /exists with temporary true/], [{ timeout: 0 }, /^Error executing tool sandbox_exec: timeout/],
    [{ stdin: 'x'.repeat(2 ** 21 + 1) }, /stdin has/],
  ]) {
    const { isError, content, structuredContent } = await server.raw('sandbox_exec', { command: 'true', ...args });
    assert.deepEqual([isError, structuredContent], [true, undefined]);
    assert.match(content[0].text, pattern);
  }
  for (const name of ['computer_restart', 'computer_factory_reset', 'computer_delete']) {
    const { isError, content, structuredContent } = await server.raw(name, { computer_id: 'absent' });
    assert.deepEqual([isError, JSON.parse(content[0].text)], [true, structuredContent]);
    assert.match(structuredContent.error, /no computer 'absent'/);
  }
  await server.call('computer_delete', { computer_id: one.computer_id });
  await server.sh('true');
});

test('a timeout and too much output keep what there was, and kill the command', async (world) => {
  const server = await computer(world, ['--timeout', '3', '--output-limit=1000', '--shell', '/bin/sh']);
  const patient = { timeout: 100 };
  const late = await server.exec('echo $0; sleep 4141');
  assert.deepEqual([late.exit_code, late.stdout], [124, '/bin/sh\n']);
  assert.match(late.stderr, /^\[kilntainers: timed out/);
  assert.equal((await server.sh('yes | head -c 1000', patient)).length, 1000);
  const loud = await server.exec('yes | head -c 600 >&2; yes | head -c 600; sleep 4141', patient);
  assert.deepEqual([loud.exit_code, loud.stdout.length], [1, 500]);
  assert.match(loud.stderr, /^(y\n){250}\[kilntainers: output limit/);
  assert.equal((await server.exec('pgrep sleep', patient)).exit_code, 1);

  const usual = await computer(world);
  assert.ok(await usual.sh('seq 250000') === Array.from({ length: 250000 }, (_, i) => `${i + 1}\n`).join(''));
  const flood = await usual.exec('yes abcdefgh');
  assert.deepEqual([flood.exit_code, flood.stdout.length], [1, 2 ** 21]);
  await usual.sh('sleep 4141 &');
  await usual.sh('pgrep sleep');
});

test('the web is on unless --no-network, and limits and descriptions follow their flags', async (world) => {
  const site = await (await privateNetwork(world)).site('site.example');
  const offline = await computer(world, ['--no-network', '--cpu', '1', '--memory', '256m', '--tool-instruction-override', 'Mine.']);
  const blocked = await offline.raw('sandbox_exec', { command: 'curl -sS site.example', computer_id: 'off' });
  assert.match(blocked.content.at(-1).text, /site.example was blocked/);
  assert.deepEqual([site.requests, recordOf(world, 'off').cpu_millis, recordOf(world, 'off').memory_bytes], [[], 1000, 2 ** 28]);
  assert.equal((await offline.client.listTools()).tools[0].description, 'Mine.');
  for (const flags of [[], ['--network']]) {
    const online = await computer(world, [...flags, '--extended-tool-instruction', 'More.']);
    assert.equal(await online.sh('curl -sS site.example'), 'hello from site.example\n');
    assert.match((await online.client.listTools()).tools[0].description, /^Run a command.*\n\nMore\.$/);
  }
});

test('it says how to get Debian, and uses that once it is there', async (world) => {
  const server = await computer(world);
  const first = await server.raw('computer_create', { computer_id: 'a' });
  assert.equal(first.content.length, 1);
  assert.match(first.structuredContent.notes[0], /cubby image pull debian:bookworm-slim/);
  await importLayers(world, 'debian:bookworm-slim', [busybox()]);
  assert.equal((await server.raw('computer_factory_reset', { computer_id: 'a' })).structuredContent.notes, undefined);
  assert.equal((await server.call('computer_list')).computers[0].image, 'debian:bookworm-slim');
  assert.equal((await (await computer(world, ['--image', 'host'])).raw('computer_create', { computer_id: 'b' })).structuredContent.notes, undefined);
  assert.equal(recordOf(world, 'b').image, 'host');
});

test('a bad value exits with 1, and a malformed command line with 2', async (world) => {
  const fly = '--backend fly --fly-app a --fly-token t';
  for (const [status, line, pattern] of [
    ...['modal', 'e2b', 'wasm', 'go_busybox'].map((name) => [1, `--backend ${name}`, new RegExp(`${name} is for the Modal, E2B or WASM`)]),
    ...['--modal-cpu', '--e2b-template', '--wasm-fuel', '--gpu'].map((flag) => [2, `${flag} 1`, /Modal, E2B or WASM/]),
    [1, '--timeout 0', /--timeout/], [1, '--output-limit 0', /--output-limit/], [1, '--memory lots', /not a size/],
    [1, '--port 9000', /needs --transport http/], [1, '--host 0.0.0.0', /needs --transport http/], [1, '--session-timeout 5', /needs --transport http/],
    [1, '--transport http --host 0.0.0.0', /needs --auth-token/], [1, '--transport http --port 70000', /--port/],
    [1, '--tool-instruction-override a --extended-tool-instruction b', /not both/],
    [1, '--backend native --docker-run-flag=--shm-size=1g', /would be ignored/],
    [1, '--backend fly', /--fly-app or FLY_APP_NAME/], [1, '--backend fly --fly-app a', /needs a token/],
    [1, `${fly} --fly-memory 128`, /at least 256/], [1, `${fly} --fly-rootfs-size 51`, /--fly-rootfs-size/], [1, `${fly} --fly-cpus 0`, /--fly-cpus/],
    [2, '--timeout soon', /whole number/], [2, '--transport sse', /stdio http/], [2, '--engine lxc', /docker podman/],
    [2, '--shell', /needs a value/], [2, '--fly-cpu-kind fast', /shared/], [2, '--unheard-of', /no option/],
    [0, `${fly} --fly-cli fly --fly-image debian:12 --fly-region ams --fly-cpu-kind performance --fly-cpus 2 --fly-memory 4096 --fly-rootfs-size 10`, /^$/],
    [0, '--host 127.0.0.1 --port 8435 --session-timeout 300 --network nat', /^$/],
  ]) {
    const result = await world.cli([...START, ...line.split(' ')]);
    assert.equal(result.status, status, `${line}: ${result.stderr}`);
    assert.match(result.stderr, pattern);
  }
  await world.ok([...START, '--backend', 'fly'], { env: { FLY_APP_NAME: 'a', FLY_TOKEN: 't', FLY_REGION: 'ams' } });
  const late = await world.cli([...START, '--fly-memory', '256'], { env: { CUBBY_BACKEND: 'fly', FLY_APP_NAME: 'a', FLY_TOKEN: 't' } });
  assert.match(`${late.status} ${late.stderr}`, /^1 .*--fly-memory needs --backend fly/);
});

test('--engine and --docker-host choose the engine', async (world) => {
  for (const name of ['docker', 'podman']) {
    const calls = world.write('calls', ''), address = `unix://${world.dir}/engine`;
    world.write(`bin/${name}`, `#!/bin/sh\necho "${name} $* $DOCKER_HOST$CONTAINER_HOST" >>${calls}\necho refused >&2\nexit 1\n`, 0o755);
    const server = await computer(world, ['--engine', name, '--docker-host', address], { PATH: `${world.path('bin')}:${world.env.PATH}` });
    await server.refuse('computer_create', {}, /refused/);
    assert.match(fs.readFileSync(calls, 'utf8'), new RegExp(`^${name} .*debian:bookworm-slim.* ${address}`, 'm'));
  }
});

async function listen(world, flags, env) {
  const child = world.spawn([...START, '--transport', 'http', '--port', '0', ...flags], { env });
  let said = '';
  child.stderr.on('data', (data) => (said += data));
  const [, url] = await eventually(() => /serving MCP at (\S+)\/mcp\n/.exec(said), 'the server to listen');
  world.cleanups.push(() => child.kill('SIGTERM') && child.done);
  return new HttpServer(world, child, url);
}

test('over HTTP: the token, and a default computer for each connection', async (world) => {
  const token = 'a-token-of-the-tests';
  for (const [flags, env] of [[['--auth-token', token]], [[], { KILNTAINERS_AUTH_TOKEN: token }]]) {
    const http = await listen(world, [...flags, '--session-timeout', '900'], env);
    assert.deepEqual((await http.fetch('/healthz')).json, { status: 'ok' });
    assert.equal((await http.fetch('/', { token })).json.dashboard_resource, 'ui://kilntainers/computers');
    assert.equal((await http.post({}, { token: 'wrong' })).status, 401);
    const connect = () => http.connect({ token, client: ERAS.legacy });
    const idOf = async (client) => (await client.call('sandbox_exec', { command: 'true' })).computer_id;
    const [first, second] = [await connect(), await connect()];
    assert.equal(await idOf(first), await idOf(first));
    assert.notEqual(await idOf(first), await idOf(second));
    assert.equal(recordOf(world, await idOf(first)).idle_ms, 900_000);
  }
  const open = await listen(world, ['--allow-unauthenticated-http']);
  assert.ok((await (await open.connect({ token: null })).call('computer_list')).computers);
});

test('one token cannot reach the computers of another', async (world) => {
  const tokens = world.write('tokens', 'token-of-the-first-user ada\ntoken-of-the-other-user bob\n', 0o600);
  const http = await serveHttp(world, ['--profile', 'computer', '--token-file', tokens]);
  const [ada, bob] = [await http.connect({ token: 'token-of-the-first-user' }), await http.connect({ token: 'token-of-the-other-user' })];
  const { computer_id } = await ada.call('sandbox_exec', { command: 'echo mine >/tmp/a' });
  assert.equal((await bob.call('computer_list')).count, 0);
  for (const tool of ['computer_restart', 'computer_factory_reset', 'computer_delete']) await bob.refuse(tool, { computer_id }, /no computer/);
  for (const tool of ['computer_create', 'sandbox_exec']) await bob.refuse(tool, { computer_id, command: 'true' }, /not available/);
  assert.equal((await bob.call('sandbox_exec', { command: 'cat /tmp/a' })).exit_code, 1);
  assert.equal((await ada.call('sandbox_exec', { computer_id, command: 'cat /tmp/a' })).stdout, 'mine\n');
});
