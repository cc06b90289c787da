// Web mode against mocks, in a network namespace with no route out.
import crypto from 'node:crypto';
import fs from 'node:fs';
import http from 'node:http';
import { HOST_ADDRESS, echoServer, privateNetwork } from '../lib/network.js';
import { assert, contract, eventually, test } from '../lib/world.js';

const CURL = 'curl -sS --max-time 60';

/** Sends each piece once the previous has been answered, and prints all that comes back. */
const TALK = `
import socket, sys
link = socket.create_connection((sys.argv[1], int(sys.argv[2])), 60)
for piece in sys.stdin.read().split('<wait>'):
    link.sendall(piece.encode())
    answer = link.recv(65536)
    while answer.startswith(b'HTTP/') and b'\\r\\n\\r\\n' not in answer and (more := link.recv(65536)):
        answer += more
    sys.stdout.buffer.write(answer)
`;
const talk = (box, host, port, stdin) => box.call('sandbox_run', { args: ['python3', '-c', TALK, host, `${port}`], stdin });
const get = (target, host, more = '') => `GET ${target} HTTP/1.1\r\nHost: ${host}\r\n${more}\r\n`;

async function webBox(world, flags = [], args = {}, options = {}) {
  const server = await world.mcp(flags, options);
  return server.create({ network: 'web', ...args });
}

function assertBlocked(outcome, host, port, reason) {
  assert.deepEqual(outcome.blocked?.map((one) => [one.host, one.port]), [[host, port]], JSON.stringify(outcome));
  assert.match(outcome.blocked[0].reason, reason);
}

contract('none refuses a lookup, says what would allow it, and leaves the web ports free', async (world) => {
  const net = await privateNetwork(world);
  await net.site('example.com');
  const server = await world.mcp();
  const box = await server.create();
  assertBlocked(await box.run(`${CURL} http://example.com/`), 'example.com', 0, /network is none.*sandbox_network/);
  assert.equal((await box.run('sleep 0.02; getent hosts localhost')).blocked, undefined);
  await box.sh('python3 -c "import socket; [socket.create_server((\'\', port)) for port in (80, 443)]"');
  const command = `${CURL} http://example.com/`;
  assertBlocked(await server.call('sandbox_run', { command }), 'example.com', 0, /run again with network "web"/);
  assert.match((await world.cli(['run', '--', 'curl', 'example.com'])).stderr, /blocked example.com.*--network web/);
  assert.deepEqual(net.queries, []);
  assert.equal((await server.call('sandbox_run', { command, network: 'web' })).stdout, 'hello from example.com\n');
});

contract('HTTP and HTTPS work with no set-up, and through the proxy port', async (world) => {
  const net = await privateNetwork(world, { hosts: '203.0.113.1 listed.example.com' });
  const blob = crypto.randomBytes(6 << 20);
  const site = await net.site(['example.com', 'listed.example.com'], (request, response) =>
    (request.method === 'GET' ? response.end(blob) : request.pipe(response)));
  net.names.delete('listed.example.com');
  const box = await webBox(world);
  const env = await net.trust(box);
  const sum = `${crypto.createHash('sha256').update(blob).digest('hex')}  -\n`;
  for (const proxy of ['', '-x 127.0.0.53:3128']) {
    for (const url of ['http://example.com/a', 'https://EXAMPLE.com/a', `https://${site.address}/a`, 'http://listed.example.com/']) {
      assert.equal(await box.sh(`${CURL} ${proxy} ${url} | tee blob | sha256sum`, { env }), sum, url);
    }
    for (const framing of ['', '-H "Transfer-Encoding: chunked"']) {
      assert.equal(await box.sh(`${CURL} ${proxy} ${framing} --data-binary @blob example.com | sha256sum`), sum);
    }
  }
  assert.equal(await box.sh('env | grep -ci proxy || true'), '0\n');
  const missing = await box.run(`${CURL} https://missing.example.com/`);
  assert.match(missing.notes.join(), /missing.example.com:443 is allowed but could not be reached: there is no such name/);
});

test('a name that is not allowed is refused, logged, and never looked up', async (world) => {
  const net = await privateNetwork(world);
  const site = await net.site(['example.com', 'a.example.org', 'example.org', 'notexample.com', 'example.net']);
  const box = await webBox(world, ['--allow-host', 'example.com,*.example.org,example.net'],
    { allow_hosts: ['Example.COM.', '*.example.org'] });
  await box.sh(`${CURL} -f example.com a.example.org`);
  assertBlocked(await box.run(`${CURL} example.net`), 'example.net', 0, /sandbox_network.*"example.net" added to allow_hosts/);
  for (const host of ['example.org', 'notexample.com']) {
    assertBlocked(await box.run(`${CURL} ${host}`), host, 0, new RegExp(`only the operator.*--allow-host ${host}`));
  }
  assertBlocked(await box.run(`${CURL} -x 127.0.0.53:3128 https://example.net`), 'example.net', 443, /not among/);
  assertBlocked(await box.run(`${CURL} ${site.address}`), site.address, 80, /not among/);
  assert.deepEqual([...new Set(net.queries)].sort(), ['a.example.org', 'example.com']);
  assert.deepEqual(site.requests, ['GET example.com/', 'GET a.example.org/']);
  const logged = world.audit().filter((entry) => entry.host && entry.sandbox === box.id)
    .map((entry) => `${entry.event} ${entry.host} ${entry.port} ${entry.outcome}`);
  assert.deepEqual([...new Set(logged)], [
    'connection example.com 80 ok', 'connection a.example.org 80 ok', 'lookup example.net undefined denied',
    'lookup example.org undefined denied', 'lookup notexample.com undefined denied',
    'connection example.net 443 denied', `connection ${site.address} 80 denied`]);
});

contract("the host's loopback, its own addresses and the LAN are refused unless granted exactly", async (world) => {
  const net = await privateNetwork(world);
  const places = { 'loop.example.com': '127.0.0.1', 'own.example.com': HOST_ADDRESS, 'lan.example.com': '10.9.0.1' };
  const sites = [];
  for (const [name, address] of Object.entries(places)) sites.push(await net.site(name, undefined, { address }));
  net.names.set('mixed.example.com', [(await net.site('example.com')).address, '10.9.0.1']);
  await net.listen(echoServer('a database\n'), '10.9.0.1', 5432);

  const box = await webBox(world);
  for (const host of [...Object.keys(places), ...Object.values(places), 'mixed.example.com']) {
    const outcome = await box.run(`${CURL} -f http://${host}/`);
    assertBlocked(outcome, host, 80, new RegExp(`(loopback|own|private) address.*--allow-private ${host}:80`));
  }
  assertBlocked(await box.run(`${CURL} -k https://lan.example.com/`), 'lan.example.com', 443, /private address/);
  assertBlocked(await box.run(`${CURL} -x 127.0.0.53:3128 http://[::ffff:10.9.0.1]/`), '10.9.0.1', 80, /private address/);
  assert.deepEqual(sites.flatMap((site) => site.sockets), []);

  const grants = ['lan.example.com:80', 'localhost:80', `${HOST_ADDRESS}:80`, '10.9.0.1:5432'];
  const granted = await webBox(world, ['--allow-private', grants.join()], { allow_hosts: [] });
  for (const host of ['lan.example.com', 'localhost', HOST_ADDRESS]) {
    assert.equal(await granted.sh(`${CURL} http://${host}/`), `hello from ${host}\n`);
  }
  assert.equal(await granted.sh('head -1 </dev/tcp/10.9.0.1/5432'), 'a database\n');
  assertBlocked(await granted.run(`${CURL} -k https://lan.example.com/`), 'lan.example.com', 443, /not among/);
  assertBlocked(await granted.run(`${CURL} http://10.9.0.1/`), '10.9.0.1', 80, /private address/);
  assertBlocked(await granted.run(`${CURL} example.com`), 'example.com', 0, /not among/);
});

test("the host's public subnets are refused unless granted, from when it joins them", { needs: 'native' }, async (world) => {
  const net = await privateNetwork(world);
  await net.configure('ip route add local 2001:db8::/32 dev lo');
  await net.listen(http.createServer((request, response) => response.end('hello')), '::', 8080);
  const box = await webBox(world, ['--web-ports', '8080']);
  const visit = (from, host) => from.run(`${CURL} -f -x 127.0.0.53:3128 'http://${host}:8080/'`);
  const neighbours = ['203.0.113.70', '[2001:db8:0:1::7]'], strangers = ['203.0.113.130', '[2001:db8:0:2::7]'];
  const reaches = async (from, hosts) => {
    for (const host of hosts) assert.equal((await visit(from, host)).stdout, 'hello');
  };
  await reaches(box, [...neighbours, ...strangers]);

  await net.configure('ip address add 203.0.113.65/26 dev lo && ip address add 2001:db8:0:1::1/64 dev lo');
  net.names.set('printer.example.com', ['203.0.113.70']);
  for (const host of [...neighbours, 'printer.example.com']) {
    assert.match((await visit(box, host)).blocked?.[0].reason ?? 'allowed', /host's own subnets.*--allow-private/);
  }
  await reaches(box, strangers);
  await reaches(await webBox(world, ['--allow-private', neighbours.map((host) => `${host}:8080`).join()]), neighbours);

  await net.configure('ip address delete 203.0.113.65/26 dev lo && ip address delete 2001:db8:0:1::1/64 dev lo');
  await reaches(box, neighbours);
});

test("a running sandbox follows the host's name servers and hosts file", { needs: 'native' }, async (world) => {
  const net = await privateNetwork(world);
  await net.site('example.com');
  const [first, second] = [await net.site([], (request, response) => response.end('first')),
    await net.site([], (request, response) => response.end('second'))];
  const working = fs.readFileSync(world.path('network/resolv.conf'));
  // The path leads to a new file, as when a network manager renames one into place.
  let serial = 0;
  const replace = (name, text) => net.configure(`mount -n --bind ${world.write(`network/${++serial}`, text)} /etc/${name}`);
  await replace('resolv.conf', 'nameserver 203.0.113.252\n');
  await replace('hosts', `${first.address} pinned.example.com`);
  const box = await webBox(world);
  const pinned = () => box.sh(`${CURL} pinned.example.com`);
  assert.equal(await pinned(), 'first');
  await box.run(`${CURL} --max-time 1 lost.example.com`); // Its query is still under way.
  assert.deepEqual(net.queries, []);

  await replace('resolv.conf', working);
  assert.equal(await box.sh(`${CURL} example.com`), 'hello from example.com\n');
  await replace('hosts', `${second.address} pinned.example.com`);
  assert.equal(await pinned(), 'second');
  world.write(`network/${serial}`, `${first.address} pinned.example.com # edited in place`);
  assert.equal(await pinned(), 'first');
});

test('each request on a kept-alive connection is judged', { needs: 'native' }, async (world) => {
  const net = await privateNetwork(world);
  const site = await net.site(['example.com', 'other.example.com']);
  const second = await net.site('example.org');
  const box = await webBox(world, [], { allow_hosts: ['example.com', 'example.org'] });
  let outcome = await talk(box, 'example.com', 80,
    [get('/1', 'example.com'), get('/2', 'example.com'), get('/3', 'other.example.com')].join('<wait>'));
  assert.deepEqual(outcome.stdout.match(/HTTP\/1.1 \d+/g), ['HTTP/1.1 200', 'HTTP/1.1 200', 'HTTP/1.1 403']);
  assertBlocked(outcome, 'other.example.com', 80, /not among/);
  assert.equal(site.sockets.length, 1);

  outcome = await talk(box, '127.0.0.53', 3128, [get('http://example.com/4', 'other.example.com'),
    get('http://example.org/5', 'example.org'), get('http://other.example.com/6', 'example.com')].join('<wait>'));
  assertBlocked(outcome, 'other.example.com', 80, /not among/);

  outcome = await talk(box, 'example.com', 80, `${get('/at-once', 'example.com')}${get('/', 'other.example.com')}<wait>`);
  assertBlocked(outcome, 'other.example.com', 80, /not among/);
  assert.equal(site.requests.pop(), 'GET example.com/at-once');

  // Asking for a WebSocket does not end the judging. Only the server's agreement does.
  const upgrade = get('/7', 'example.com', 'Connection: Upgrade\r\nUpgrade: websocket\r\n');
  outcome = await talk(box, 'example.com', 80, `${upgrade}${get('/8', 'other.example.com')}<wait>`);
  assertBlocked(outcome, 'other.example.com', 80, /not among/);
  assert.deepEqual(site.requests, [1, 2, 4, 7].map((number) => `GET example.com/${number}`));
  assert.deepEqual(second.requests, ['GET example.org/5']);
  site.http.on('upgrade', (request, socket) => {
    socket.write('HTTP/1.1 101 Switching Protocols\r\n\r\n');
    socket.pipe(socket);
  });
  assert.match((await talk(box, 'example.com', 80, `${upgrade}<wait>\x01frame`)).stdout, /101 Switching.*frame$/s);

  for (const [text, reason] of [
    [get('/', 'example.com', 'Content-Length: 1\r\nTransfer-Encoding: chunked\r\n'), /ambiguous/],
    [get('/', 'example.com', `Big: ${'x'.repeat(70_000)}\r\n`), /over 64 KiB/],
    ['\x01\x02 not the web', /only web traffic/],
  ]) assertBlocked(await talk(box, 'example.com', 80, text), 'example.com', 80, reason);
});

test('the TLS server name must be the host that was allowed', { needs: 'native' }, async (world) => {
  const net = await privateNetwork(world);
  const site = await net.site(['example.com', 'other.example.com']);
  const box = await webBox(world, [], { allow_hosts: ['example.com'] });
  for (const proxy of ['', '-x 127.0.0.53:3128']) {
    const outcome = await box.run(`${CURL} ${proxy} -k --connect-to ::example.com: https://other.example.com/`);
    assertBlocked(outcome, 'example.com', 443, /TLS server name \(other.example.com\)/);
    assert.match(outcome.stderr, /access denied/);
  }
  assertBlocked(await box.run(`${CURL} -k --connect-to ::example.com: https://${site.address}/`), 'example.com', 443, /\(none\)/);
  assert.deepEqual(site.sockets, []);
  await box.sh(`${CURL} -fk https://example.com/`);
});

test('only the web ports are open, and connections are limited', { needs: 'native' }, async (world) => {
  const net = await privateNetwork(world);
  await net.site('example.com', undefined, { httpPort: 8080 });
  const box = await webBox(world);
  assertBlocked(await box.run(`${CURL} -x 127.0.0.53:3128 example.com:8080`), 'example.com', 8080, /--web-ports/);
  assert.equal((await box.run(`${CURL} example.com:8080`)).exit_code, 7);
  assertBlocked(await talk(box, 'example.com', 22, 'SSH-2.0-test\r\n'), 'example.com', 22, /only web traffic/);

  const wider = await webBox(world, ['--web-ports', '8080']);
  const many = await wider.run(`python3 -c "
import socket
address = socket.gethostbyname('example.com')
held = [socket.create_connection((address, 8080)) for _ in range(257)]
print(held[-1].recv(999))"`);
  assertBlocked(many, 'example.com', 8080, /256 connections are already open/);
  await eventually(async () => !(await wider.run(`${CURL} -f example.com:8080`)).exit_code, 'room again');
});

test("the operator's proxy carries HTTP and HTTPS, and its password stays outside", { needs: 'native' }, async (world) => {
  const net = await privateNetwork(world);
  await net.site('example.com', (request, response) => response.end(JSON.stringify(request.headers)));
  const proxy = await net.proxy('me:s3cret@word', new Map(net.names));
  net.names.clear();
  await net.site('direct.example.org');
  net.names.set('lan.example.com', ['10.9.0.1']);
  const url = proxy.url.replace('//', '//me:s3cret%40word@');
  const box = await webBox(world, [], {}, { env: { http_proxy: url, HTTPS_PROXY: url, no_proxy: 'x.test, .example.org' } });
  const seen = await box.sh(`${CURL} -fi http://example.com/a http://example.com/b https://example.com/c direct.example.org &&
    env && cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>&1 || true`, { env: await net.trust(box) });
  assert.match(seen, /hello from direct.example.org/);
  assert.doesNotMatch(seen, /s3cret|bWU6czNjcmV0|10\.9\.0\.250/);
  assertBlocked(await box.run(`${CURL} -X TRACE example.com`), 'example.com', 80, /TRACE/);
  assertBlocked(await box.run(`${CURL} lan.example.com`), 'lan.example.com', 80, /private address/);
  assert.deepEqual(proxy.requests, ['GET http://example.com/a', 'GET http://example.com/b', 'CONNECT example.com:443']);

  const wrong = await webBox(world, [], {}, { env: { https_proxy: proxy.url, http_proxy: 'socks5://me:s3cret@10.9.0.250' } });
  const outcome = await wrong.run(`${CURL} https://example.com/; ${CURL} direct.example.org`);
  assert.match(outcome.notes.join(), /proxy failed: it answered with status 407.*http_proxy must have the form/);
  assert.doesNotMatch(JSON.stringify(outcome), /s3cret/);
});

test('behind a proxy with no DNS, names and literal addresses are still judged', { needs: 'native' }, async (world) => {
  const net = await privateNetwork(world, { hosts: '10.9.0.1 lan.example.com' });
  await net.site('example.com');
  const proxy = await net.proxy('me:word', net.names);
  net.silent = true;
  const box = await webBox(world, [], {}, { env: { http_proxy: proxy.url.replace('//', '//me:word@') } });
  assert.equal(await box.sh(`${CURL} example.com; ${CURL} example.com`), 'hello from example.com\n'.repeat(2));
  for (const host of ['lan.example.com', '10.9.0.1', HOST_ADDRESS]) {
    assertBlocked(await box.run(`${CURL} ${host}`), host, 80, /(private|own) address/);
  }
  assert.equal(proxy.requests.length, 2);
});

test('a flood of refusals is counted in the audit log, and hides no real connection', { needs: 'native' }, async (world) => {
  const net = await privateNetwork(world);
  await net.site('example.com');
  const box = await webBox(world, [], { allow_hosts: ['example.com'] });
  const outcome = await box.run(`python3 -c "
import socket
for number in range(5600):
    try:
        socket.gethostbyname('h%d.example.org' % number)
    except OSError:
        pass"; ${CURL} example.com`, { wait_seconds: 170 });
  assert.equal(outcome.blocked.length, 20);
  await box.call('sandbox_restart');
  const events = (name) => world.audit().filter((entry) => entry.event === name);
  const omitted = events('connections_omitted').reduce((sum, entry) => sum + entry.others, 0);
  assert.ok(omitted > 0);
  assert.ok(events('lookup').length + omitted >= 5600);
  assert.deepEqual(events('connection').map((entry) => entry.outcome), ['ok']);
});

test('egress starts on first need, confined and with the proxy alone, and is started again', async (world) => {
  const net = await privateNetwork(world);
  await net.site('example.com');
  const box = await webBox(world, [], {}, { env: { API_KEY: 'made-up', no_proxy: 'kept.test' } });
  const egress = () => world.processes().find((one) => one.name === 'cubby-egress');
  await box.sh(`${CURL} http://unlisted.test:25/ || true`);
  assert.equal(egress(), undefined);
  assert.equal(await box.sh(`${CURL} http://example.com/`), 'hello from example.com\n');
  const first = egress();
  assert.match(fs.readFileSync(`/proc/${first.pid}/status`, 'utf8'), /CapEff:\t0+\n[^]*NoNewPrivs:\t1\nSeccomp:\t2/);
  assert.deepEqual(first.environ.filter((item) => item && !/SAN_OPTIONS=/.test(item)), ['no_proxy=kept.test']);
  process.kill(first.pid, 'SIGKILL');
  await eventually(() => !fs.existsSync(`/proc/${first.pid}`), 'it to be reaped');
  assert.equal(await box.sh(`${CURL} http://example.com/`), 'hello from example.com\n');
});
