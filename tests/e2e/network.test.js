// Choosing and changing the network, NAT, and published ports.
import { once } from 'node:events';
import fs from 'node:fs';
import { echoServer, privateNetwork } from '../lib/network.js';
import { assert, contract, eventually, isRoot, test } from '../lib/world.js';

const CURL = 'curl -fsS --max-time 60';
const ended = (box, { job_id }) => box.call('sandbox_check', { job_id, wait_seconds: 50 });

test("calls stay under the operator's ceiling", async (world) => {
  const offline = await world.mcp(['--network', 'none']);
  await offline.refuse('sandbox_create', { network: 'web' }, /^denied: .*--max-network web/);
  await offline.refuse('sandbox_run', { command: 'true', network: 'web' }, /^denied/);
  await (await offline.create()).refuse('sandbox_network', { network: 'web' }, /^denied/);

  const open = await world.mcp();
  await open.refuse('sandbox_create', { network: 'nat' }, /^denied: .*--max-network nat/);
  for (const host of ['https://example.com', 'example.com:80', 'a.*.com', '0x7f.1', 'é.com', '']) {
    await open.refuse('sandbox_create', { network: 'web', allow_hosts: [host] }, /^invalid_argument: .*is not a host/);
  }
  const wide = await open.create({ network: 'web', temporary: false });
  assert.deepEqual(wide.info.allow_hosts, ['*']);

  const listed = await world.mcp(['--allow-host', '*.example.com', '--max-network', 'nat']);
  const box = await listed.create({ network: 'web', allow_hosts: ['*.a.example.com'] });
  for (const host of ['*', 'example.com', '*.com', 'badexample.com']) {
    await box.refuse('sandbox_network', { network: 'web', allow_hosts: [host] }, /^denied: .*--allow-host/);
  }
  await box.refuse('sandbox_network', { network: 'nat' }, /^denied: .*cannot keep to/);
  for (const server of [listed, offline]) {
    await server.use(wide.id).refuse('sandbox_run', { command: 'true' }, /^denied: .*more network than this server/);
  }
  await (await world.mcp(['--max-network', 'nat'])).refuse('sandbox_create',
    { network: 'nat', allow_hosts: ['example.com'] }, /^invalid_argument: .*cannot keep to/);
  await world.refuse(['run', '--network', 'nat', '--allow-host', 'example.com', '--', 'true'], /cannot keep to/);
  await world.refuse(['run', '--allow-private', '10.9.0.1', '--', 'true'], /not HOST:PORT/);
  await world.refuse(['run', '--web-ports', '0', '--', 'true'], /not a port/);
});

test("a sandbox that sees the host's data reaches only registries, through any server", { needs: 'native' }, async (world) => {
  world.write('data/file', '');
  const box = await (await world.mcp(['--read', world.path('data')])).create({ network: 'web', temporary: false });
  assert.deepEqual(box.info.allow_hosts, ['registries']);
  for (const allow_hosts of [['pypi.org'], ['registries']])
    assert.deepEqual((await box.call('sandbox_network', { network: 'web', allow_hosts })).allow_hosts, allow_hosts);
  for (const handle of [box, (await world.mcp()).use(box.id)]) {
    await handle.refuse('sandbox_network', { network: 'web', allow_hosts: ['example.com'] }, /^denied/);
  }
});

contract('tightening the network cuts what is no longer allowed, and outlasts a restart', async (world) => {
  const net = await privateNetwork(world);
  const endless = (request, response) => (request.url === '/' ? response.end('ok') : response.write('more'));
  const [kept, cut] = [await net.site('example.com', endless), await net.site('example.org', endless)];
  const box = await (await world.mcp()).create();
  assert.equal((await box.call('sandbox_network', { network: 'web' })).network, 'web');
  const jobs = [];
  for (const url of ['http://example.com', 'https://example.com', 'http://example.org', 'https://example.org']) {
    jobs.push(await box.call('sandbox_start', { command: `curl -k ${url}/endless` }));
  }
  await eventually(() => kept.requests.length + cut.requests.length === 4, 'four downloads');

  await box.call('sandbox_network', { network: 'web', allow_hosts: ['example.com'] });
  for (const job of jobs.slice(2)) {
    const outcome = await ended(box, job);
    assert.ok(outcome.exit_code > 0 && outcome.blocked.some((one) => one.host === 'example.org'), JSON.stringify(outcome));
  }
  assert.deepEqual(kept.sockets.map((socket) => socket.readableEnded || socket.destroyed), [false, false]);

  await box.call('sandbox_network', { network: 'none' });
  for (const job of jobs.slice(0, 2)) assert.ok((await ended(box, job)).exit_code > 0);
  await box.sh('python3 -c "import socket; socket.create_server((\'\', 80))"');
  await box.call('sandbox_restart');
  assert.equal((await box.run(`${CURL} example.com`)).exit_code, 6);
  assert.deepEqual((await box.call('sandbox_network', { network: 'web' })).allow_hosts, ['example.com']);
  assert.equal(await box.sh(`${CURL} example.com`), 'ok');
});

contract('two sandboxes serve on one port, and the host reaches one only once it is published', async (world) => {
  const net = await privateNetwork(world);
  const server = await world.mcp();
  const boxes = [await server.create(), await server.create({ network: 'web' })];
  for (const [box, address] of [[boxes[0], '0.0.0.0'], [boxes[1], '127.0.0.1']]) {
    await box.call('sandbox_start', { command: `printf ${box.id} >who; exec python3 -m http.server -b ${address} 8000` });
    await eventually(async () => (await box.run(`${CURL} localhost:8000/who`)).stdout === box.id, 'the server');
  }
  await assert.rejects(net.connect('127.0.0.1', 8000), /ECONNREFUSED/);
  const urls = [];
  for (const box of boxes) {
    const { url } = await box.call('sandbox_publish', { port: 8000 });
    assert.equal(await net.get(`${url}/who`), box.id);
    assert.deepEqual(await box.call('sandbox_publish', { port: 8000 }), { url });
    await assert.rejects(net.connect('10.9.0.1', Number(new URL(url).port)), /ECONNREFUSED/);
    urls.push(url);
  }
  await assert.rejects(net.get((await boxes[0].call('sandbox_publish', { port: 9 })).url));
  await boxes[0].refuse('sandbox_publish', { port: 65536 }, /^invalid_argument/);
  await boxes[0].call('sandbox_restart');
  await assert.rejects(net.get(urls[0]), /ECONNREFUSED/);
});

test('a WebSocket works through a published port', async (world) => {
  const net = await privateNetwork(world);
  const box = await (await world.mcp()).create();
  await box.call('sandbox_start', { args: ['python3', '-c', `
import socket
server = socket.create_server(('', 8000))
open('up', 'w')
link = server.accept()[0]
link.recv(9999)
link.sendall(b'HTTP/1.1 101 Switching Protocols\\r\\nUpgrade: websocket\\r\\n\\r\\n')
while frame := link.recv(9999):
    link.sendall(bytes([0x81, len(frame) - 6]) + frame[6:].upper())`] });
  await box.sh('until test -e up; do sleep 0.05; done');
  const { url } = await box.call('sandbox_publish', { port: 8000 });
  const socket = await net.connect(new URL(url).hostname, Number(new URL(url).port));
  world.cleanups.push(() => socket.destroy());
  const exchange = async (text) => {
    socket.write(text, 'latin1');
    return (await once(socket, 'data'))[0].toString('latin1');
  };
  assert.match(await exchange('GET / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n'), /^HTTP\/1.1 101/);
  for (const word of ['one', 'two']) assert.equal(await exchange(`\x81\x83\0\0\0\0${word}`), `\x81\x03${word.toUpperCase()}`);
});

function mayUseTun() {
  try {
    fs.accessSync('/dev/net/tun', fs.constants.R_OK | fs.constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

if (mayUseTun()) {
  test("nat reaches the LAN but not the host's loopback, until it is taken away", { needs: 'native' }, async (world) => {
    const net = await privateNetwork(world);
    await net.site('example.com');
    await net.listen(echoServer('lan\n'), '10.9.0.1', 5432);
    const local = await net.listen(echoServer('loopback\n'), '127.0.0.1', 5432);
    const server = await world.mcp(['--max-network', 'nat']);
    const box = await server.create({ network: 'nat' });
    const probe = (host) => box.run(`timeout 30 head -1 </dev/tcp/${host}/5432`);
    for (const network of ['web', 'none', 'none']) {
      assert.equal((await probe('10.9.0.1')).stdout, 'lan\n');
      assert.equal(await box.sh(`${CURL} example.com`), 'hello from example.com\n');
      for (const host of ['127.0.0.1', '10.0.2.2']) assert.notEqual((await probe(host)).exit_code, 0);
      await box.call('sandbox_network', { network });
      assert.notEqual((await probe('10.9.0.1')).exit_code, 0);
      assert.equal((await box.run(`${CURL} example.com`)).exit_code, network === 'web' ? 0 : 6);
      assert.deepEqual(world.processes().filter((one) => one.name === 'slirp4netns'), []);
      await box.call('sandbox_network', { network: 'nat' });
    }
    assert.equal(local.size, 0);
  });
} else {
  test('nat says what it lacks, and the sandbox keeps the network that it had', { needs: 'native' }, async (world) => {
    const net = await privateNetwork(world);
    await net.site('example.com');
    const server = await world.mcp(['--max-network', 'nat']);
    await server.refuse('sandbox_create', { network: 'nat' }, /^unavailable: .*\/dev\/net\/tun/);
    const box = await server.create({ network: 'web' });
    await box.refuse('sandbox_network', { network: 'nat' }, /^unavailable: .*\/dev\/net\/tun/);
    assert.deepEqual((await server.call('sandbox_list')).sandboxes.map((one) => one.network), ['web']);
    await box.sh(`${CURL} example.com`);
  });
}

if (isRoot && mayUseTun()) {
  test('nat without slirp4netns names the program', { needs: 'native' }, async (world) => {
    await privateNetwork(world);
    world.prefix.push('env', 'PATH=/nonexistent');
    await world.refuse(['run', '--network', 'nat', '--', 'true'], /needs the program slirp4netns/);
  });
}

test("with fake-ip, a name may lead to such a proxy's range, but no literal and no address of the host", async (world) => {
  const net = await privateNetwork(world);
  await net.configure('ip address add 198.18.0.1/32 dev lo && ip route add local 198.18.5.0/24 dev lo');
  const faked = await net.site('example.com', undefined, { address: '198.18.5.5' });
  const own = await net.site('example.org', undefined, { address: '198.18.0.1' });
  const get = async (flags, url) => JSON.stringify(await (await world.mcp(['--network', 'web', ...flags]))
    .call('sandbox_run', { command: `curl -s -x http://127.0.0.53:3128 ${url}` }));
  const granted = ['--allow-private', 'fake-ip'];
  assert.match(await get([], 'http://example.com'), /give --allow-private fake-ip/);
  assert.match(await get(granted, 'http://198.18.5.5'), /it is a reserved address/);
  assert.match(await get(granted, 'http://example.org'), /host's own addresses/);
  assert.deepEqual([faked.requests, own.requests], [[], []]);
  assert.match(await get(granted, 'http://example.com'), /hello from example.com/);
});
