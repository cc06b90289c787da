// Who can connect to a published port, and which cookies reach it. All in a private network.
import { execFile, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import http from 'node:http';
import path from 'node:path';
import { privateNetwork } from '../lib/network.js';
import { BUILD, assert, eventually, test } from '../lib/world.js';

const NATIVE = { needs: 'native' };
const TWO_USERS = { needs: ['native', 'root'] };
const as = (uid) => ['setpriv', `--reuid=${uid}`, `--regid=${uid}`, '--clear-groups'];

/** Logs the first line of each connection. It echoes that, or for HTTP the request's cookies. */
const SERVER = `
import re, socket
server = socket.create_server(('', 8000))
log = open('log', 'wb', 0)
while True:
    with server.accept()[0] as link:
        try:
            head = link.recv(65536)
            log.write(b''.join(head.splitlines()[:1]) + b'\\n')
            cookies = b''.join(re.findall(rb'Cookie: (.*)\\r', head))
            link.sendall(head if b' HTTP/' not in head else
                b'HTTP/1.0 200 OK\\r\\nSet-Cookie: box=' + open('id', 'rb').read() + b'\\r\\n\\r\\n[' + cookies + b']')
        except OSError:
            pass`;

/** Sends a word. `wait` and `dual-stack` print the answer; `close` and `reset` leave at once. */
const CLIENT = `
import socket, struct, sys
host, port, word, how = sys.argv[1:]
try:
    link = socket.create_connection(('::ffff:' + host if how == 'dual-stack' else host, port), 60)
    link.sendall(word.encode())
    if how == 'reset':
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))
    elif how != 'close':
        link.shutdown(socket.SHUT_WR)
        print(link.recv(99).decode(), end='')
    link.close()
except OSError:
    print('refused', end='')`;

/** Makes a private network. `run` gives the output of a program on the "host" there. */
async function host(world) {
  const net = await privateNetwork(world);
  const enter = [...world.prefix];
  const run = (...args) => new Promise((resolve, reject) => {
    execFile(enter[0], [...enter.slice(1), ...args], { env: world.env }, (error, stdout) => (error ? reject(error) : resolve(stdout)));
  });
  const send = ({ hostname, port }, word, how = 'wait', user = []) => run(...user, 'python3', '-Ic', CLIENT, hostname, port, word, how);
  const jar = world.path('cookies');
  return { net, send, curl: (...args) => run('curl', '-sS', '--max-time', '60', '-b', jar, '-c', jar, ...args) };
}

async function publish(server) {
  const box = await server.create();
  await box.sh(`printf ${box.id} >id`);
  await box.call('sandbox_start', { args: ['python3', '-c', SERVER] });
  await box.sh('until test -e log; do sleep 0.05; done');
  const result = await box.call('sandbox_publish', { port: 8000 });
  return { box, result, url: new URL(result.url), log: () => box.sh('cat log') };
}

/** Runs `action` while the keeper accepts nothing, so that a client is gone before it is judged. */
async function whileStopped(world, action) {
  const { pid } = world.processes().find((one) => one.name === 'cubby-worker');
  process.kill(pid, 'SIGSTOP');
  try {
    await eventually(() => /\) T /.test(fs.readFileSync(`/proc/${pid}/stat`, 'latin1')), 'the worker to stop');
    await action();
  } finally {
    process.kill(pid, 'SIGCONT');
  }
}

/** The build may be where another user cannot go. */
function runCubbyAs(world, uid) {
  for (const name of ['cubby', 'cubby-guest']) world.write(`bin/${name}`, fs.readFileSync(path.join(BUILD, name)), 0o755);
  world.program = world.path('bin/cubby');
  world.prefix.push(...as(uid));
  spawnSync('chown', ['-R', `${uid}:${uid}`, world.dir]);
}

for (const [who, own, others] of [['an ordinary user', 65534, [65533, 0]], ['root', 0, [65533]]]) {
  test(`a port that ${who} publishes refuses every other user`, TWO_USERS, async (world) => {
    const { send } = await host(world);
    if (own) runCubbyAs(world, own);
    const { box, url, log } = await publish(await world.mcp());
    for (const uid of others) {
      for (const how of ['wait', 'dual-stack']) assert.equal(await send(url, 'theirs', how, as(uid)), 'refused');
      // The kernel reports a closed socket as root's.
      await whileStopped(world, () => send(url, 'theirs', 'close', as(uid)));
    }
    assert.equal(await send(url, 'mine', 'wait', as(own)), 'mine');
    assert.equal(await log(), 'mine\n');
    await box.call('sandbox_destroy');
  });
}

test('a connection whose owner cannot be told does not reach the sandbox', NATIVE, async (world) => {
  const { send } = await host(world);
  const { url, log } = await publish(await world.mcp());
  await whileStopped(world, () => send(url, 'unknown', 'reset'));
  for (const how of ['wait', 'dual-stack']) assert.equal(await send(url, how, how), how);
  assert.equal(await log(), 'wait\ndual-stack\n');
});

async function assertCookiesStayApart(world, { net, curl }) {
  await net.listen(http.createServer((request, response) => {
    response.setHeader('Set-Cookie', 'session=secret').end(`[${request.headers.cookie ?? ''}]`);
  }), '127.0.0.1', 3000);
  for (const name of ['127.0.0.1', 'localhost']) {
    await curl(`http://${name}:3000`);
    assert.equal(await curl(`http://${name}:3000`), '[session=secret]');
  }
  const server = await world.mcp();
  const sites = [await publish(server), await publish(server)];
  for (const { url } of sites) assert.equal(await curl(url.href), '[]');
  for (const { url, box } of sites) assert.equal(await curl(url.href), `[box=${box.id}]`);
  return sites[0];
}

test("a published port gets its own cookies, and not the host's or another sandbox's", NATIVE, async (world) => {
  const machine = await host(world);
  const { box, url } = await assertCookiesStayApart(world, machine);
  await assert.rejects(machine.net.connect('127.0.0.1', Number(url.port)), /ECONNREFUSED/);
  assert.equal(new URL((await box.call('sandbox_publish', { port: 8001 })).url).hostname, url.hostname);
});

test('on WSL the port is on 127.0.0.1, under a name of its own and no other', NATIVE, async (world) => {
  const machine = await host(world);
  await machine.net.configure('mount -n -t tmpfs none /run && mkdir /run/WSL');
  const { url, log } = await assertCookiesStayApart(world, machine);
  assert.match(url.hostname, /^cubby-\w+\.localhost$/);
  for (const name of ['127.0.0.1', 'localhost', `${url.hostname}.localhost`]) {
    for (const more of [[], ['--data-binary', `\r\nHost: ${url.host}\r\n`]]) {
      assert.match(await machine.curl('-i', ...more, `http://${name}:${url.port}/stolen`), /^HTTP\/1.1 421[^]*sandbox_publish/);
    }
  }
  const long = `http://127.0.0.1:${url.port}/stolen${'x'.repeat(20000)}`;
  assert.doesNotMatch(await machine.curl(long).catch(() => ''), /secret/);
  assert.equal(await machine.send({ hostname: '127.0.0.1', port: url.port }, 'raw'), 'raw');
  assert.doesNotMatch(await log(), /stolen/);
});

test("on WSL root's relay is let in, and another user is not", TWO_USERS, async (world) => {
  const { net, send } = await host(world);
  await net.configure('mount -n -t tmpfs none /run && mkdir /run/WSL');
  runCubbyAs(world, 65534);
  const { box, url } = await publish(await world.mcp());
  for (const [uid, answer] of [[65533, 'refused'], [0, 'word'], [65534, 'word']]) {
    assert.equal(await send({ hostname: '127.0.0.1', port: url.port }, 'word', 'wait', as(uid)), answer);
  }
  await box.call('sandbox_destroy');
});

test('over SSH, the result says how to forward the port', NATIVE, async (world) => {
  await host(world);
  const { url, result } = await publish(await world.mcp([], { env: { SSH_CONNECTION: '192.0.2.1 50000 192.0.2.2 22' } }));
  assert.ok(result.notes?.[0].includes(`-L ${url.host}:${url.host}`), JSON.stringify(result));
});
