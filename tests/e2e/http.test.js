// The HTTP transport: its messages, its guards, its limits and its end.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import net from 'node:net';
import { setTimeout as delay } from 'node:timers/promises';
import tls from 'node:tls';
import { serveHttp } from '../lib/http.js';
import { MODERN_META, request } from '../lib/lines.js';
import { ERAS, assert, eventually, test } from '../lib/world.js';

const PING = request(1, 'ping');
const WAIT = 'touch began; until [ -e go ]; do sleep 0.05; done; echo went';
const began = (box) => eventually(async () => (await box.run('test -e began')).exit_code === 0, 'the command to begin');
const sleepers = (world) => world.processes().filter((one) => one.args.join(' ') === 'sleep 4242').length;
const run = (args) => ({ name: 'sandbox_run', arguments: args });
const head = (http, length) => `POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer ${http.token}\r\n` +
  `Content-Type: application/json\r\nContent-Length: ${length}\r\n\r\n`;
const wire = (http, message) => head(http, JSON.stringify(message).length) + JSON.stringify(message);
const send = (socket, data) => new Promise((resolve) => socket.write(data, resolve));

function makeCertificate(world) {
  const [cert, key] = [world.write('etc/cert.pem', ''), world.path('etc/key.pem')];
  execFileSync('openssl', ['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes', '-subj', '/CN=test',
    '-addext', 'subjectAltName=IP:127.0.0.1', '-out', cert, '-keyout', key], { stdio: 'ignore' });
  return [cert, key];
}

for (const [era, client] of Object.entries(ERAS)) {
  test(`${era}: calls, progress and cancellation`, async (world) => {
    const http = await serveHttp(world);
    const server = await http.connect({ client });
    assert.equal(server.client.getProtocolEra(), era);
    const box = await server.create();
    const progress = [];
    const waiting = box.call('sandbox_run', { command: WAIT }, { onprogress: (one) => progress.push(one.progress) });
    await eventually(() => progress.length, 'progress');
    await box.sh('touch go');
    assert.equal((await waiting).stdout, 'went\n');

    const abort = new AbortController();
    const doomed = assert.rejects(box.raw('sandbox_run', { args: ['sleep', '4242'] }, { signal: abort.signal }));
    await eventually(() => sleepers(world), 'the command to start');
    abort.abort();
    await doomed;
    await eventually(() => http.metric('cubby_tool_calls_total{tool="sandbox_run",outcome="cancelled"}'), 'the cancellation');
    await eventually(() => !sleepers(world), 'the command to end');
    await http.stop();
  });
}

test('a legacy call outlives its connection, and only its own session can cancel it', async (world) => {
  const http = await serveHttp(world, ['--token-file', world.write('tokens', 'first\nsecond\n', 0o600)]);
  const open = async () => (await http.post(request(0, 'initialize', { protocolVersion: '2025-11-25' }), { token: 'first' })).headers['mcp-session-id'];
  const [mine, other] = [await open(), await open()];
  const post = (message, token, id, options) => http.post(message, { token, headers: { 'mcp-session-id': id }, ...options });
  const cancel = { jsonrpc: '2.0', method: 'notifications/cancelled', params: { requestId: 7 } };
  const box = await (await http.connect({ token: 'first' })).create();

  const abort = new AbortController();
  const dropped = assert.rejects(post(request(7, 'tools/call', run({ sandbox_id: box.id, command: `${WAIT} > went; sleep 4242` })), 'first', mine, { signal: abort.signal }));
  await began(box);
  abort.abort();
  await dropped;
  for (const [token, id] of [['first', other], ['second', mine], ['first', null]]) {
    const { status, text } = await post(cancel, token, id);
    assert.deepEqual([status, text], [202, '']);
  }
  await box.sh('touch go');
  await eventually(() => sleepers(world), 'the command to go on');
  await post(cancel, 'first', mine);
  await eventually(() => !sleepers(world), 'the command to end');

  assert.equal((await http.fetch('/mcp', { method: 'DELETE', token: 'first', headers: { 'mcp-session-id': mine } })).status, 200);
  assert.equal((await post(PING, 'first', mine)).status, 404);
  assert.equal((await post(PING, 'first', other)).status, 200);
});

test('a second server continues the session and the sandbox of one that was killed', async (world) => {
  const [first, second] = [await serveHttp(world), await serveHttp(world)];
  const headers = { 'mcp-session-id': (await first.post(request(0, 'initialize', { protocolVersion: '2024-11-05' }))).headers['mcp-session-id'] };
  const box = await (await first.connect()).create();
  const { job_id } = await box.call('sandbox_start', { command: WAIT });
  first.child.kill('SIGKILL');
  await first.child.done;
  const { tools } = (await second.post(request(1, 'tools/list'), { headers })).json.result;
  assert.equal(tools[0].annotations, undefined, 'the revision is still the one that was settled');
  const same = (await second.connect()).use(box.id);
  await same.sh('touch go');
  assert.equal((await same.call('sandbox_check', { job_id, wait_seconds: 50 })).stdout, 'went\n');
});

test('each fault in a message gets its status and its code', async (world) => {
  const http = await serveHttp(world);
  const list = { name: 'sandbox_list' };
  const future = { ...MODERN_META, 'io.modelcontextprotocol/protocolVersion': '2099-01-01' };
  for (const [what, answer, status, code] of [
    ['a call', http.modern('tools/call', list), 200],
    ['an encoded name', http.modern('tools/call', list, { headers: { 'mcp-name': `=?base64?${btoa(list.name)}?=` } }), 200],
    ['another name', http.modern('tools/call', list, { headers: { 'mcp-name': 'sandbox_run' } }), 400, -32020],
    ['a name with a hidden end', http.modern('tools/call', { name: 'sandbox_list\0x' }, { headers: { 'mcp-name': list.name } }), 400, -32020],
    ['no method header', http.modern('tools/list', {}, { headers: { 'mcp-method': null } }), 400, -32020],
    ['no version header', http.modern('tools/list', {}, { headers: { 'mcp-protocol-version': null } }), 400, -32020],
    ['a future version', http.modern('tools/list', { _meta: future }, { headers: { 'mcp-protocol-version': '2099-01-01' } }), 400, -32022],
    ['no _meta', http.post(request(1, 'tools/list'), { headers: { 'mcp-protocol-version': '2026-07-28' } }), 400, -32602],
    ['a modern ping', http.modern('ping'), 404, -32601],
    ['a legacy unknown method', http.post(request(1, 'nothing')), 200, -32601],
    ['a modern missing resource', http.modern('resources/read', { uri: 'ui://none' }), 200, -32602],
    ['a legacy missing resource', http.post(request(1, 'resources/read', { uri: 'ui://none' })), 200, -32002],
    ['broken JSON', http.post('{"id":1,'), 400, -32700],
    ['no body', http.post(''), 400, -32700],
    ['not a request', http.post('5'), 400, -32600],
    ['a batch in a later revision', http.post([PING], { headers: { 'mcp-protocol-version': '2025-06-18' } }), 400, -32600],
    ['a batch under modern headers', http.post([request(1, 'tools/call', list)], { headers: { 'mcp-protocol-version': '2026-07-28', 'mcp-method': 'tools/list' } }), 400, -32600],
    ['a form', http.post(PING, { headers: { 'content-type': 'text/plain' } }), 415, -32600],
    ['nothing acceptable', http.post(PING, { headers: { accept: 'text/html' } }), 406, -32600],
    ['a GET', http.fetch('/mcp'), 405, -32600],
    ['another path', http.fetch('/sse'), 404, -32600],
  ]) {
    const { status: got, json } = await answer;
    assert.deepEqual([got, json.error?.code], [status, code], what);
  }
  const batch = await http.post([PING, request(2, 'tools/call', list)]);
  assert.deepEqual(batch.json.map((one) => one.id).sort(), [1, 2]);
  assert.match((await http.post(PING, { headers: { accept: 'text/event-stream' } })).text, /^data: \{.*"result":\{\}\}$/m);

  const pipelined = await http.socket();
  pipelined.write(wire(http, request('one', 'tools/call', list)) + wire(http, request('two', 'ping')));
  await eventually(() => /"id":"one".*"id":"two"/s.test(pipelined.heard()), 'both answers');
  const ambiguous = await http.socket();
  ambiguous.write(head(http, 5).replace('Host', 'Transfer-Encoding: chunked\r\nHost') + '0\r\n\r\n');
  await eventually(() => ambiguous.destroyed, 'the connection to close');
  assert.match(ambiguous.heard(), /^HTTP\/1.1 400 /);
  await http.stop();
});

test('a body is never taken for the next request', async (world) => {
  const http = await serveHttp(world), hidden = 'GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n';
  for (const [method, header] of [['HEAD', 'Content-Length'], ['GET', 'Content-Length ']]) {
    const socket = await http.socket();
    socket.write(`${method} /healthz HTTP/1.1\r\nHost: localhost\r\n${header}: ${hidden.length}\r\n\r\n${hidden}`);
    await eventually(() => socket.destroyed, 'the connection to close');
    assert.deepEqual(socket.heard().match(/HTTP\/1.1 \d+/g), ['HTTP/1.1 400'], method);
  }
  assert.equal((await http.fetch('/healthz', { method: 'HEAD' })).status, 200);
});

test('a token is needed even on loopback, and a change to the file takes effect at once', async (world) => {
  const http = await serveHttp(world);
  const file = `${world.state}/http-tokens`, { token } = http;
  assert.equal(fs.statSync(file).mode & 0o777, 0o600);
  assert.ok(!http.said().includes(token));
  for (const wrong of [null, token.slice(0, -1), `${token}x`, token.toUpperCase()]) {
    const { status, headers } = await http.post(PING, { token: wrong });
    assert.equal(status, 401);
    assert.match(headers['www-authenticate'], /^Bearer/);
    assert.equal((await http.fetch('/metrics', { token: wrong })).status, 401);
  }
  assert.equal((await http.post(PING)).status, 200);
  assert.deepEqual((await http.fetch('/healthz', { token: null })).json, { status: 'ok' });

  const status = async (one) => (await http.post(PING, { token: one })).status;
  fs.writeFileSync(file, '# The new one.\r\n\r\n  replacement  \r\n');
  assert.deepEqual([await status(token), await status('replacement')], [401, 200]);
  fs.appendFileSync(file, 'a broken line\n');
  assert.equal(await status('replacement'), 401);
  await eventually(() => /line 4: /.test(http.said()), 'the complaint');

  assert.equal((await (await serveHttp(world, ['--http-no-token'])).post(PING, { token: null })).status, 200);
  const given = await serveHttp(world, [], { env: { CUBBY_HTTP_TOKEN: 'given' } });
  assert.deepEqual([(await given.post(PING, { token: 'given' })).status, (await given.post(PING, { token: null })).status], [200, 401]);
});

test('a port alone is served on loopback only', async (world) => {
  const http = await serveHttp(world, ['--http', '0']);
  const port = Number(new URL(http.url).port).toString(16).toUpperCase().padStart(4, '0');
  const listening = fs.readFileSync('/proc/net/tcp', 'utf8').match(new RegExp(`\\w+(?=:${port} 0+:0000 0A)`, 'g'));
  assert.deepEqual(listening, ['0100007F']);
  assert.equal((await http.post(PING)).status, 200);
});

test('a server that cannot be as it was asked does not start', async (world) => {
  const taken = new URL((await serveHttp(world)).url).host;
  const tokens = (text) => ['--token-file', world.write('tokens', text)];
  const refuse = (flags, pattern) => world.refuse(['mcp', '--http', '127.0.0.1:0', ...flags], pattern);
  await refuse(['--http', taken], /cannot listen on .*in use/);
  for (const address of ['localhost', '127.0.0.1:65536', 'http://localhost:80', '::1:80']) await refuse([`--http=${address}`], /not an address and port/);
  await refuse(tokens('# None.\n'), /has no token/);
  await refuse(tokens('same\nsame\n'), /line 2: .*earlier line/);
  await refuse(tokens('secret ../up\n'), /line 1: an owner's name/);
  await refuse([...tokens('secret\n'), '--http-no-token'], /only one of/);
  await refuse(['--tls-cert', world.path('tokens')], /go together/);
  await refuse(['--tls-cert', world.path('tokens'), '--tls-key', world.path('tokens')], /--tls-cert: cannot use/);
  await refuse(['--http-origin', 'app.example'], /not an origin/);
});

test("Host and Origin must be the server's own, or listed", async (world) => {
  const http = await serveHttp(world, ['--http-host', 'cubby.example', '--http-origin', 'https://app.example']);
  for (const [headers, status] of [
    [{ origin: http.url }, 200],
    [{ host: 'LOCALHOST:1' }, 200],
    [{ host: '[::1]' }, 200],
    [{ host: 'cubby.example', origin: 'https://cubby.example' }, 200],
    [{ origin: 'https://app.example' }, 200],
    [{ host: 'evil.example' }, 403],
    [{ host: 'evil.example', origin: 'http://evil.example' }, 403],
    [{ host: 'localhost.evil.example' }, 403],
    [{ host: 'localhost:1@evil.example' }, 403],
    [{ origin: 'null' }, 403],
    [{ origin: 'http://127.0.0.1:1' }, 403],
    [{ origin: 'https://app.example.evil.example' }, 403],
  ]) assert.equal((await http.post(PING, { headers })).status, status, JSON.stringify(headers));
  const preflight = (origin) => http.fetch('/mcp', { method: 'OPTIONS', token: null, headers: { origin } });
  assert.equal((await preflight('https://app.example')).headers['access-control-allow-origin'], 'https://app.example');
  assert.equal((await preflight('https://evil.example')).headers['access-control-allow-origin'], undefined);
});

test('TLS serves calls and nothing in the clear, and no grant shows the key or the tokens', async (world) => {
  const tokens = world.write('etc/tokens', 'a-token-for-the-tls-test\n'), token = 'a-token-for-the-tls-test';
  const [cert, key] = makeCertificate(world);
  fs.chmodSync(key, 0o644);
  const http = await serveHttp(world, ['--tls-cert', cert, '--tls-key', key, '--token-file', tokens, '--read', world.path('etc')]);
  const plain = await http.socket();
  plain.write('GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n');
  await eventually(() => plain.destroyed, 'the connection to close');
  assert.doesNotMatch(plain.heard(), /HTTP/);

  const trust = { token, ca: fs.readFileSync(cert) };
  const { text } = await http.modern('tools/call', run({ command: `cat ${world.path('etc')}/*; wc -c`, stdin: 'x'.repeat(500_000) }), trust);
  assert.match(text, /BEGIN CERTIFICATE.*500000/s);
  assert.doesNotMatch(text, /PRIVATE KEY|a-token-for/);

  const abort = new AbortController();
  const doomed = assert.rejects(http.modern('tools/call', run({ args: ['sleep', '4242'] }), { ...trust, signal: abort.signal }));
  await eventually(() => sleepers(world), 'the command to start');
  abort.abort();
  await doomed;
  await eventually(() => !sleepers(world), 'the command to end');
  await http.stop();
  await world.refuse(['mcp', '--http', ':0', '--tls-cert', cert, '--tls-key', cert], /--tls-key: cannot use/);
});

test('bodies and headers have limits', async (world) => {
  const http = await serveHttp(world);
  const padded = (size) => JSON.stringify(PING).padEnd(size);
  assert.equal((await http.post(padded(32 << 20))).status, 200);
  assert.equal((await http.post(padded((32 << 20) + 1))).status, 413);
  assert.equal((await http.post(PING, { headers: { padding: 'x'.repeat(30_000) } })).status, 200);
  const large = await http.socket();
  large.write(`GET /healthz HTTP/1.1\r\nPadding: ${'x'.repeat(40_000)}\r\n\r\n`);
  await eventually(() => large.destroyed, 'the connection to close');
  assert.doesNotMatch(large.heard(), /^HTTP\/1.1 200/);
  await http.stop();
});

test('slow senders are dropped, and a slow call is not', async (world) => {
  const http = await serveHttp(world, ['--http-timeout', '3s']);
  const waiting = http.modern('tools/call', run({ command: 'sleep 4; echo late' }));
  const [silent, dripping] = [await http.socket(), await http.socket()];
  dripping.write(head(http, 1_000_000));
  await eventually(() => {
    dripping.write(' ');
    return silent.destroyed && dripping.destroyed;
  }, 'both to be dropped');
  assert.match((await waiting).text, /late\\n/);
});

test('at the limit on connections, strangers make way for a client, and calls are kept', async (world) => {
  const http = await serveHttp(world, ['--http-connections', '4']);
  const busy = await http.socket();
  busy.write(wire(http, request(1, 'tools/call', run({ args: ['sleep', '4242'] }))));
  await eventually(() => sleepers(world), 'the command to start');
  const strangers = [];
  while (strangers.length < 12) strangers.push(await http.socket());
  assert.equal(await http.metric('cubby_http_connections'), 4);
  await eventually(() => strangers.slice(0, 10).every((one) => one.destroyed), 'the oldest to be dropped');
  assert.ok(!busy.destroyed);
  process.kill(world.processes().find((one) => one.args.includes('4242')).pid);
  await eventually(() => /exit_code\W+143/.test(busy.heard()), 'the answer');
});

test('strangers who leave their answers unread make way too', async (world) => {
  const http = await serveHttp(world, ['--http-connections', '2', '--http-timeout', '10m']);
  for (let count = 0; count < 2; count++) {
    const stranger = await http.socket();
    stranger.write('GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n'.repeat(100_000));
    await eventually(() => stranger.heard(), 'its first answer');
    stranger.pause();
  }
  assert.equal((await http.post(PING)).status, 200);
});

test('a client that stops reading is dropped', async (world) => {
  const http = await serveHttp(world, ['--http-timeout', '2s']);
  const deaf = (await http.socket()).pause();
  deaf.write(wire(http, request(1, 'tools/list')).repeat(2000)); // More than the kernel will hold.
  await eventually(async () => await http.metric('cubby_http_connections') === 1, 'it to be dropped');
  assert.ok(await http.metric('cubby_http_requests_total{code="200"}') < 2000);
  await http.stop();
});

for (const secure of [false, true]) {
  test(`requests that are sent ahead wait outside the server, ${secure ? 'with' : 'without'} TLS`, async (world) => {
    const [cert, key] = makeCertificate(world);
    const http = await serveHttp(world, secure ? ['--tls-cert', cert, '--tls-key', key] : []);
    const connect = () => (secure ? tls : net).connect({ port: new URL(http.url).port, host: '127.0.0.1', ca: fs.readFileSync(cert) });
    const [deaf, client] = [connect(), connect()];
    const flood = Buffer.from('GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n'.repeat(1_000_000));
    let taken = 0, heard = '';
    for (const socket of [deaf, client]) world.cleanups.push(() => socket.destroy());
    deaf.on('error', () => {}).write(flood, () => taken++);
    client.on('data', (data) => (heard += data));
    client.write(wire(http, request(1, 'ping', { padding: ' '.repeat(1 << 20) })).repeat(3));
    await eventually(() => heard.split('"result":{}').length === 4, 'three answers');
    await delay(2000);
    assert.equal(taken, 0);
  });
}

test("a stranger's body is not kept", async (world) => {
  const http = await serveHttp(world, ['--http-timeout', '10m']);
  const part = Buffer.alloc(30 << 20, ' ');
  const before = await http.metric('process_resident_memory_bytes');
  for (let count = 0; count < 8; count++) {
    const stranger = await http.socket();
    await send(stranger, head({ token: 'wrong' }, 32 << 20));
    await send(stranger, part);
  }
  assert.ok(await http.metric('process_resident_memory_bytes') - before < part.length);
  await http.stop();
});

for (const secure of [false, true]) {
  test(`unfinished requests have a limit in all, and the largest goes, ${secure ? 'with' : 'without'} TLS`, async (world) => {
    const [cert, key] = makeCertificate(world), part = Buffer.alloc(31 << 20, ' '), ping = JSON.stringify(PING);
    const http = await serveHttp(world, ['--http-timeout', '10m', ...secure ? ['--tls-cert', cert, '--tls-key', key] : []]);
    const senders = [];
    let heard = '';
    for (const size of [part.length, ...Array(10).fill(23 << 20)]) {
      const socket = (secure ? tls : net).connect({ port: new URL(http.url).port, host: '127.0.0.1', ca: fs.readFileSync(cert) });
      world.cleanups.push(() => socket.destroy());
      senders.push(socket.on('error', () => {}).on('data', (data) => (heard += data)));
      await send(socket, head(http, size + ping.length));
      await send(socket, part.subarray(0, size));
    }
    await eventually(() => senders[0].destroyed, 'the largest to be dropped');
    senders[1].write(ping);
    await eventually(() => heard.includes('"result":{}'), 'the answer');
    for (const socket of senders) socket.destroy();
    await http.stop();
  });
}

test('an owner with 256 calls in progress must wait, and others need not', async (world) => {
  const http = await serveHttp(world, ['--token-file', world.write('tokens', 'first\nsecond\n', 0o600)]);
  const { id } = await (await http.connect({ token: 'first' })).create();
  const headers = { 'mcp-session-id': 'any' }, list = request(1, 'tools/call', { name: 'sandbox_list' });
  const waiting = request(0, 'tools/call', run({ sandbox_id: id, args: ['sleep', '4242'], wait_seconds: 600 }));
  const batch = http.post([waiting, ...Array(255).fill(request(1, 'tools/call', { name: 'none' }))], { token: 'first', headers });
  await eventually(() => sleepers(world), 'the command to start');
  const refused = await http.post(list, { token: 'first' });
  assert.deepEqual([refused.status, refused.headers['retry-after']], [429, '1']);
  assert.equal((await http.post(list, { token: 'second' })).status, 200);
  await http.post({ jsonrpc: '2.0', method: 'notifications/cancelled', params: { requestId: 0 } }, { token: 'first', headers });
  await batch;
  assert.equal((await http.post(list, { token: 'first' })).status, 200);
});

test('SIGTERM lets a call finish, takes no new ones, and leaves the sandbox', async (world) => {
  const http = await serveHttp(world);
  const box = await (await http.connect()).create();
  const waiting = box.sh(WAIT);
  await began(box);
  const idle = await http.socket();
  http.child.kill('SIGTERM');
  await eventually(() => idle.destroyed && http.said().includes('waiting for calls'), 'the drain to begin');
  await assert.rejects(http.socket(), /ECONNREFUSED/);
  await world.ok(['exec', box.id, '--', 'touch', 'go']);
  assert.equal(await waiting, 'went\n');
  assert.equal((await http.child.done).status, 0);
  assert.equal(await world.ok(['exec', box.id, '--', 'ls']), 'began\ngo\n');
});

test('a call that outlasts the drain is cancelled, and its client is told', async (world) => {
  const http = await serveHttp(world, ['--http-drain', '100ms']);
  const box = await (await http.connect()).create();
  const waiting = http.modern('tools/call', run({ sandbox_id: box.id, args: ['sleep', '4242'] }));
  await eventually(() => sleepers(world), 'the command to start');
  await http.stop();
  assert.match((await waiting).text, /"id":1,.*the server is stopping/);
  await eventually(() => !sleepers(world), 'the command to end');
});

test("/metrics counts calls, in Prometheus's format", async (world) => {
  const http = await serveHttp(world);
  const box = await (await http.connect()).create();
  await box.sh('true');
  await box.refuse('sandbox_run', {}, /invalid_argument/);
  await http.post(PING, { token: 'wrong' });
  const { text } = await http.fetch('/metrics');
  for (const line of text.trimEnd().split('\n')) assert.match(line, /^# (HELP|TYPE) \w+ .+$|^\w+(\{\w+="[^"]*"(,\w+="[^"]*")*\})? [\d.]+$/);
  for (const line of ['cubby_sandboxes 1', 'cubby_http_requests_total{code="401"} 1', 'cubby_tool_calls_in_progress 0',
    'cubby_tool_calls_total{tool="sandbox_run",outcome="ok"} 1', 'cubby_tool_calls_total{tool="sandbox_run",outcome="error"} 1',
    'cubby_tool_call_duration_seconds_bucket{tool="sandbox_run",le="+Inf"} 2']) assert.ok(text.includes(`\n${line}\n`), line);
});
