// Secrets that a sandbox can use but not read, and the interception that carries them.
import { execFileSync, spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import zlib from 'node:zlib';
import { FLAGS, gitServer, HOST, SECRET, secretSite } from '../lib/intercept.js';
import { echoServer } from '../lib/network.js';
import { assert, contract, eventually, isRoot, test } from '../lib/world.js';
import { probe, wrap } from '../lib/wrap.js';

const URL = `https://${HOST}`;
const STARS = '*'.repeat(SECRET.length);
const BEARER = '-H "Authorization: Bearer $TOKEN"';
const open = async (world, flags = FLAGS) => (await world.mcp(flags)).create();

contract('the host gets the value, and the sandbox has only a placeholder', async (world) => {
  const { seen } = await secretSite(world, (request, response) => response.end(request.headers.authorization));
  const box = await open(world);
  const placeholder = await box.sh('printf %s "$TOKEN"');
  assert.match(placeholder, /^ghp_cubbyplaceholder\w{20}$/);
  assert.equal(await box.sh(`curl -sS ${BEARER} ${URL}`), `Bearer ${STARS}`);
  assert.equal(seen[0].authorization, `Bearer ${SECRET}`);
  assert.ok(!(await box.sh('env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null || :')).includes(SECRET));
});

test('the value is in no file, record, log, checkpoint or other process', async (world) => {
  const { seen } = await secretSite(world, (request, response) => response.end(JSON.stringify(request.headers)));
  const debug = ['--debug-log', world.path('debug.log'), '--audit-commands'];
  await world.ok(['create', ...FLAGS, ...debug, 'box']);
  const sh = (script) => world.ok(['exec', ...debug, 'box', '--', 'sh', '-c', script], { env: { TOKEN: '' } });
  const said = await sh(`curl -sSiv ${BEARER} -u "me:$TOKEN" ${URL} 2>&1 | tee /tmp/answer answer`);
  assert.equal(seen[0].authorization, `Bearer ${SECRET}`);
  assert.ok(said.includes(STARS) && !said.includes(SECRET));
  const tail = SECRET.slice(8);
  const holds = ({ pid }) => fs.readFileSync(`/proc/${pid}/maps`, 'utf8').split('\n').filter((line) => / rw/.test(line)).some((line) => {
    const [from, to] = line.split(/[- ]/, 2).map((number) => BigInt(`0x${number}`));
    if (to - from > 1n << 27n) return false; // A sanitizer's shadow.
    const [memory, bytes] = [fs.openSync(`/proc/${pid}/mem`), Buffer.alloc(Number(to - from))];
    fs.readSync(memory, bytes, 0, bytes.length, from);
    fs.closeSync(memory);
    return bytes.includes(tail);
  });
  assert.deepEqual(world.processes().filter((one) => `${one.args} ${one.environ}`.includes(tail)), []);
  if (isRoot) assert.deepEqual(world.processes().filter(holds).map((one) => one.name), ['cubby-intercept']);

  const search = 'grep -rlsF -f - /workspace /tmp /etc /dev/shm /root /run /var /proc/[0-9]*/environ /proc/[0-9]*/cmdline; :';
  assert.equal(await world.ok(['exec', 'box', '--', 'sh', '-c', search], { input: tail }), '');
  await world.ok(['checkpoint', 'box', 'one']);
  assert.equal(spawnSync('grep', ['-rlsF', tail, world.state, world.path('debug.log')], { encoding: 'utf8' }).stdout, '');
});

test('headers and Basic get the value; bodies, queries and other hosts do not', async (world) => {
  const bodies = [];
  const { net, site, seen } = await secretSite(world, async (request, response) => {
    bodies.push(Buffer.concat(await request.toArray()).toString());
    response.end();
  }, [HOST, 'second.example.com', 'unbound.example.com']);
  world.env.OTHER = 'another-made-up-value';
  const box = await open(world, [...FLAGS, '--secret', 'OTHER@second.example.com']);
  const placeholder = await box.sh('printf %s "$TOKEN"');
  await box.sh(`curl -sS -H "X-Key: a $TOKEN b $TOKEN" -H "X-Other: $OTHER" -u "$TOKEN:x" -d "$TOKEN" "${URL}/?key=$TOKEN"`);
  assert.equal(seen[0]['x-key'], `a ${SECRET} b ${SECRET}`);
  assert.match(seen[0]['x-other'], /^cubbyplaceholder/);
  assert.equal(seen[0].authorization, `Basic ${btoa(`${SECRET}:x`)}`);
  assert.deepEqual([bodies[0], site.requests[0]], [placeholder, `POST ${HOST}/?key=${placeholder}`]);
  await box.sh(`curl -sS --proxy http://127.0.0.53:3128 ${BEARER} ${URL}`);
  assert.equal(seen[1].authorization, `Bearer ${SECRET}`);

  // A host with no secret is not decrypted: it shows its own certificate.
  await net.trust(box);
  assert.match(await box.sh(`curl -sSv --cacert /etc/test-ca.pem ${BEARER} https://unbound.example.com 2>&1`), /issuer: CN=test ca/);
  assert.equal(seen[2].authorization, `Bearer ${placeholder}`);

  for (const [request, why] of [
    [`${BEARER} https://second.example.com`, /the secret TOKEN is not for this host/],
    [`${BEARER} http://${HOST}`, /the secret TOKEN is sent only over HTTPS/],
    [`${BEARER} -H 'Host: unbound.example.com' ${URL}`, /a request for another host/],
    [`-X TRACE ${BEARER} ${URL}`, /TRACE/],
  ]) {
    const { stdout, blocked } = await box.run(`curl -sSi ${request}`);
    assert.match(stdout, /^HTTP\/1.1 403/);
    assert.match(stdout, why);
    assert.match(blocked[0].reason, why);
  }
  assert.equal(seen.length, 3);
});

test('a server that the host does not trust for that name gets nothing', async (world) => {
  const { net, seen } = await secretSite(world);
  const impostor = await net.site('other.example.com');
  const untrusting = await (await world.mcp(FLAGS, { env: { SSL_CERT_FILE: '/nonexistent' } })).create();
  const box = await open(world);
  const outcomes = [await untrusting.run(`curl -sS ${BEARER} ${URL}`)];
  net.names.set(HOST, [impostor.address]);
  outcomes.push(await box.run(`curl -sS ${BEARER} ${URL}`));
  assert.match(outcomes[0].notes.join(), /does not trust its certificate \(unable to get local issuer/);
  assert.match(outcomes[1].stdout, /does not trust its certificate \(hostname mismatch/);
  assert.deepEqual([seen, impostor.requests], [[], []]);
});

test('a private service needs its grant too, and its other protocols pass unread', async (world) => {
  const { net } = await secretSite(world);
  const site = await net.site(['git.corp.example', 'localhost'], (request, response) => response.end(`${request.headers['x-key'] === SECRET}`), { address: '10.9.0.7' });
  await net.listen(echoServer('hello\n'), site.address, 5432);
  await net.listen(site.https, '127.0.0.1', 8443);
  const flags = ['--network', 'web', '--secret', 'TOKEN@git.corp.example,localhost:8443'];
  const fetch = (host) => `curl -sS -H "X-Key: $TOKEN" https://${host}`;
  assert.match((await (await open(world, flags)).run(fetch('git.corp.example'))).blocked[0].reason, /private address/);
  const box = await open(world, [...flags, '--allow-private', 'git.corp.example:443,git.corp.example:5432,localhost:8443']);
  assert.equal(await box.sh(`${fetch('git.corp.example')}; ${fetch('localhost:8443')}`), 'truetrue');
  assert.equal(await box.sh('head -1 </dev/tcp/git.corp.example/5432'), 'hello\n');
});

test('the value is masked in a response, however it is encoded or cut', async (world) => {
  const forms = [SECRET, encodeURIComponent(SECRET), SECRET.replace('/', '\\/'),
    ...['', 'a', 'ab'].flatMap((before) => ['base64', 'base64url'].map((kind) => Buffer.from(`${before}${SECRET}z`).toString(kind)))];
  const text = `${forms.join('\n')}\nghp_made`;
  await secretSite(world, async (request, response) => {
    response.setHeader('x-echo', SECRET);
    if (/gzip/.test(request.headers['accept-encoding'])) return response.writeHead(200, { 'content-encoding': 'gzip' }).end(zlib.gzipSync(text));
    if (request.url === '/counted') response.setHeader('content-length', text.length);
    if (request.url === '/closed') response.removeHeader('transfer-encoding');
    for (let at = 0; at < text.length; at += 7) await new Promise((resolve) => response.write(text.slice(at, at + 7), resolve));
    return response.end();
  });
  const box = await open(world);
  for (const path of ['chunked', 'counted', 'closed']) {
    const [head, body] = (await box.sh(`curl -sSi --compressed ${URL}/${path}`)).split('\r\n\r\n');
    assert.ok(head.includes(`x-echo: ${STARS}`), head);
    assert.equal(body.length, text.length);
    for (const line of body.split('\n').slice(0, -1)) assert.match(line, /^.{0,3}\*{40,}.{0,5}$/);
    assert.ok(body.endsWith('\nghp_made'));
  }
});

test('how a response is cut does not tell whether it ends in the start of the value', async (world) => {
  await secretSite(world, (request, response) => response.write(`echo\n${request.url.slice(1)}`, () => response.end('.')));
  const box = await open(world);
  const [right, wrong] = [await box.sh(`curl -s --raw ${URL}/ghp_m`), await box.sh(`curl -s --raw ${URL}/xxxxx`)];
  assert.equal(right.replace('ghp_m', 'xxxxx'), wrong);
});

test('events stream, large bodies pass whole, and one connection takes many requests', async (world) => {
  const large = Buffer.alloc(48 << 20, 'ghp_made up ');
  const digest = (bytes) => createHash('sha256').update(bytes).digest('hex');
  let stream;
  const { site } = await secretSite(world, async (request, response) => {
    if (request.url === '/events') (stream = response).write('data: first\n\n');
    else if (request.url === '/large') response.end(large);
    else if (request.url === '/empty') response.writeHead(204).end();
    else response.end(digest(Buffer.concat(await request.toArray())));
  });
  const box = await open(world);
  assert.equal(await box.sh(`curl -sS ${URL}/empty ${URL}/empty --next -I -o /dev/null ${URL}/large --next -d a -H 'Expect: 100-continue' ${URL}`), digest('a'));
  assert.equal(site.sockets.length, 1);
  const { job_id } = await box.call('sandbox_start', { command: `curl -sSN ${URL}/events` });
  assert.equal((await box.call('sandbox_check', { job_id, until: 'first\n\n', wait_seconds: 60 })).stdout, 'data: first\n\n');
  stream.end();
  const sum = digest(large);
  assert.equal(await box.sh(`curl -sS ${URL}/large > f; sha256sum < f; curl -sST f ${URL}/up; curl -sST - ${URL}/up < f`), `${sum}  -\n${sum}${sum}`);
  assert.equal(await box.sh(`for i in $(seq 40); do head -c 300000 f | curl -sS --data-binary @- -w '\\n' ${URL} & done | tr -d '\\n' | fold -64 | sort -u`), `${digest(large.subarray(0, 300_000))}\n`);
});

test('a client that stops writing still gets its answers, and the server sees it stop', async (world) => {
  const { site } = await secretSite(world, (request, response) =>
    (request.url === '/first' ? response.end('first words') : request.socket.on('end', () => response.writeHead(200, { 'Content-Length': 10 }).write('last words'))));
  site.https.httpAllowHalfOpen = true;
  site.https.on('secureConnection', (socket) => { socket.allowHalfOpen = true; });
  const box = await open(world);
  const code = String.raw`import socket, ssl
context = ssl.create_default_context()
context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
tls = context.wrap_socket(socket.create_connection(('${HOST}', 443)), server_hostname='${HOST}', suppress_ragged_eofs=False)
tls.sendall(b'GET /first HTTP/1.1\r\nHost: ${HOST}\r\n\r\nGET / HTTP/1.1\r\nHost: ${HOST}\r\n\r\n')
socket.socket.shutdown(tls, socket.SHUT_WR)
print(tls.makefile().read())`;
  assert.match((await box.call('sandbox_run', { args: ['python3', '-c', code] })).stdout, /^HTTP\/1.1 200 [^]*first words[^]*last words/);
});

test('a WebSocket gets the value in its handshake and is relayed; no other upgrade passes', async (world) => {
  const { site, seen } = await secretSite(world);
  site.https.on('upgrade', (request, socket) => {
    socket.write(`HTTP/1.1 101 Switching Protocols\r\nUpgrade: ${request.headers.upgrade}\r\nConnection: Upgrade\r\n\r\n`);
    socket.on('data', (data) => socket.write(`${request.headers.authorization === `Bearer ${SECRET}`} ${data} ${SECRET} ghp_`));
  });
  const box = await open(world);
  world.write('transfer/ws.py', `import os, socket, ssl
s = ssl.create_default_context().wrap_socket(socket.create_connection(('${HOST}', 443)), server_hostname='${HOST}')
s.send(f'GET / HTTP/1.1\\r\\nHost: ${HOST}\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\nAuthorization: Bearer {os.environ["TOKEN"]}\\r\\n\\r\\n'.encode())
print(s.recv(999).split()[1].decode()); s.send(b'ping'); print(s.recv(999).decode())`);
  await box.call('sandbox_copy_in', { host_path: 'ws.py', guest_path: 'ws.py' });
  assert.equal(await box.sh('python3 ws.py'), `101\ntrue ping ${STARS} ghp_\n`);
  assert.equal(await box.sh(`curl -sS -H 'Upgrade: h2c' -H 'Connection: Upgrade' ${URL}`), 'ok');
  assert.equal(seen[0].upgrade, undefined);
  assert.match((await box.run(`openssl s_client -alpn h2 -connect ${HOST}:443 </dev/null; curl -s ${URL}`)).blocked[0].reason, /not HTTP\/2 or gRPC/);
});

test('git clones and pushes with the token, from an ssh remote too', async (world) => {
  const repository = gitServer(world);
  await secretSite(world, repository.handler);
  const box = await open(world);
  await box.sh(`set -e; git clone -q git@${HOST}:team/app.git; cd app; head -c 3M /dev/urandom > file
    git -c user.name=a -c user.email=a@example.invalid commit -qam second; git push -q`);
  assert.equal(repository.tip(), 'second');
});

test('the authority is strict, vouches only for its hosts, and is new at each start', async (world) => {
  await secretSite(world);
  const box = await open(world);
  const look = async () => {
    const [leaf, authority] = [`openssl s_client -connect ${HOST}:443 </dev/null 2>/dev/null | openssl x509`, 'cat $NODE_EXTRA_CA_CERTS'];
    const files = [world.write('ca.pem', await box.sh(authority)), world.write('leaf.pem', await box.sh(leaf))];
    execFileSync('openssl', ['verify', '-x509_strict', '-purpose', 'sslserver', '-verify_hostname', HOST, '-attime', `${Math.round(Date.now() / 1000) - 3600}`, '-CAfile', ...files]);
    return execFileSync('openssl', ['x509', '-in', files[0], '-noout', '-pubkey', '-ext', 'nameConstraints'], { encoding: 'utf8' });
  };
  const first = await look();
  assert.match(first, /critical\s+Permitted:\s+DNS:invalid\s+IP:0.0.0.0\/255.255.255.255\s+DNS:api.example.com\s*(-----|$)/);
  await box.call('sandbox_restart');
  assert.notEqual(await look(), first);
  assert.equal(await box.sh('grep -c "cubby: begin" /etc/ssl/certs/ca-certificates.crt'), '1\n');
  // curl may have ended before its alert is read.
  const distrustful = `curl -sS --cacert /etc/ssl/certs/$(ls /etc/ssl/certs | grep -m1 pem) --capath /none ${URL}; curl -s ${URL}`;
  assert.match((await box.run(distrustful)).blocked[0].reason, /does not trust its certificate/);
});

test('programs that were running trust it once the network opens, and after its process dies', async (world) => {
  await secretSite(world);
  const box = await open(world, ['--secret', `TOKEN@${HOST}`]);
  const python = async (code) => (await box.call('sandbox_run_code', { language: 'python', code })).stdout;
  await python('import urllib.request, ssl');
  await box.call('sandbox_network', { network: 'web' });
  assert.equal(await python(`print(urllib.request.urlopen('${URL}').read())`), "b'ok'\n");
  process.kill(world.processes().find((one) => one.name === 'cubby-intercept').pid, 'SIGKILL');
  await eventually(async () => (await box.run(`curl -s ${URL}`)).stdout === 'ok', 'a new authority');
});

test('a secret that cannot work is refused with the cause, and a restart takes the new value', async (world) => {
  const { seen } = await secretSite(world);
  for (const [flags, TOKEN, pattern] of [
    [FLAGS, '', /TOKEN is empty in cubby's environment/],
    [FLAGS, `${SECRET}\r\nX-More: 1`, /line break/],
    [FLAGS, 'short', /from 8 bytes/],
    [['--secret', `${SECRET}@${HOST}`], SECRET, /^cubby: --secret: write NAME@HOST[^/]*$/],
    [['--secret', 'TOKEN@*'], SECRET, /write NAME@HOST/],
    [[...FLAGS, '--env', 'TOKEN'], SECRET, /would give the sandbox the value/],
    [[...FLAGS, '--env', 'TOKEN=x'], SECRET, /at least 16 bytes/],
    [['--network', 'nat', '--secret', `TOKEN@${HOST}`], SECRET, /cannot work with it/],
  ]) await world.refuse(['run', ...flags, '--', 'true'], pattern, { env: { TOKEN } });

  await world.ok(['create', ...FLAGS, '--env', 'TOKEN=key-of-my-own-shape', 'box']);
  const fetch = () => world.ok(['exec', 'box', '--', 'sh', '-c', `printf "$TOKEN "; curl -sS ${BEARER} ${URL}`]);
  await world.ok(['restart', 'box'], { env: { TOKEN: '' } });
  assert.match(await fetch(), /TOKEN had no value where the sandbox was started/);
  await world.ok(['restart', 'box'], { env: { TOKEN: 'the-rotated-value' } });
  assert.equal(await fetch(), 'key-of-my-own-shape ok');
  assert.deepEqual(seen.map((headers) => headers.authorization), ['Bearer the-rotated-value']);
  assert.equal(JSON.parse(fs.readFileSync(`${world.state}/sandboxes/box/record.json`)).version, 2);
});

test('a server without the secret cannot use or fork a sandbox that has it', async (world) => {
  await secretSite(world);
  await world.ok(['create', ...FLAGS, 'box']);
  const [other, same] = [await world.mcp(), await world.mcp(FLAGS)];
  await other.use('box').refuse('sandbox_run', { command: 'true' }, /not in this server's --secret/);
  await other.refuse('sandbox_create', { from: 'box' }, /not in this server's --secret/);
  
  assert.equal(await (await same.create({ from: 'box' })).sh(`curl -sS ${BEARER} ${URL}`), 'ok');
  assert.match(same.client.getInstructions(), /placeholders.*TOKEN@api.example.com/);
});

test('a wrapped server uses a secret from a file without reading it', async (world) => {
  const { seen } = await secretSite(world);
  const file = world.write('keys.env', `TOKEN=${SECRET}\n`);
  const server = await wrap(world, ['--secret', `TOKEN@${HOST}`, '--env-file', file, '--allow-request', `GET ${HOST}/*`], probe(world), { env: { TOKEN: '' } });
  const send = (data) => `import urllib.request as r\nr.urlopen(r.Request('${URL}', ${data}, {'X-Key': os.environ['TOKEN']})).read()`;
  assert.equal(await server.run(send('None')), "b'ok'");
  assert.equal(seen[0]['x-key'], SECRET);
  assert.ok(!(await server.run('str(os.environ)')).includes(SECRET));
  await server.fails(send("b'x'"), /403/);
  await server.says('POST / is not among the requests');
});
