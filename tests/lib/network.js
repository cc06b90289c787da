// A private network for one world: a namespace with no route out, in which cubby runs, and mock
// DNS, HTTP and HTTPS servers under any names. Handlers run in the test's own process.
//
//   const net = await privateNetwork(world);            // before any cubby starts
//   const site = await net.site('pypi.org', (request, response) => response.end('hello'));
//   const server = await world.mcp(['--network', 'web']);
//   const box = await server.create();
//   await box.sh('curl https://pypi.org/', { env: await net.trust(box) });
//
// With no sandbox to write to, as for a one-off, start cubby with `...net.trustFlags()`.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { fileURLToPath } from 'node:url';
import { assert, isRoot } from './world.js';

/** An address of the "host" itself that would otherwise be public. */
export const HOST_ADDRESS = '198.51.100.1';
const DNS_ADDRESS = '203.0.113.253';
const AGENT = fileURLToPath(new URL('network-agent.js', import.meta.url));
const TRUST_VARIABLES = ['SSL_CERT_FILE', 'CURL_CA_BUNDLE', 'REQUESTS_CA_BUNDLE', 'PIP_CERT',
  'NODE_EXTRA_CA_CERTS', 'GIT_SSL_CAINFO', 'CARGO_HTTP_CAINFO'];

// Mocks live at addresses that are routed locally but belong to no interface, so that they do not
// count as the host's own. 203.0.113.0/24 stands for the internet and 10.9.0.0/24 for the LAN.
const SET_UP = `set -e
ip link set lo up
ip address add ${HOST_ADDRESS}/32 dev lo
ip route add local 203.0.113.0/24 dev lo
ip route add local 10.9.0.0/24 dev lo
mount --bind "$1" /etc/resolv.conf
mount --bind "$2" /etc/hosts
shift 2
exec "$@"`;

function dnsReply(query, addresses) {
  let end = 12;
  while (query[end]) end += query[end] + 1;
  const answers = query.readUInt16BE(end + 1) === 1 ? addresses ?? [] : [];
  return Buffer.concat([
    query.subarray(0, 2), Buffer.from([0x81, addresses ? 0x80 : 0x83, 0, 1, 0, answers.length, 0, 0, 0, 0]),
    query.subarray(12, end + 5),
    ...answers.map((address) => Buffer.from([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, ...address.split('.').map(Number)])),
  ]);
}

function dnsName(query) {
  const labels = [];
  for (let at = 12; query[at]; at += query[at] + 1) labels.push(query.toString('latin1', at + 1, at + 1 + query[at]));
  return labels.join('.').toLowerCase();
}

class Network {
  /** Name to IPv4 addresses. Any other name does not exist. */
  names = new Map();
  /** Every name that the mock DNS server was asked for. */
  queries = [];
  /** Set it to have the mock DNS server answer nothing. */
  silent = false;
  #calls = new Map();
  #serial = 0;
  #sites = 0;

  constructor(world, agent) {
    this.world = world;
    this.agent = agent;
    agent.on('message', (message, handle) => {
      if (message.query) this.#answer(Buffer.from(message.query, 'hex'), message.from);
      else this.#calls.get(message.id)(message, handle);
    });
  }

  #answer(query, to) {
    this.queries.push(dnsName(query));
    if (this.silent) return;
    this.agent.send({ reply: dnsReply(query, this.names.get(dnsName(query))).toString('hex'), to });
  }

  /** Has the agent make a socket inside the namespace. */
  ask(request) {
    const id = ++this.#serial;
    this.agent.send({ id, ...request });
    return new Promise((resolve, reject) => this.#calls.set(id, (message, handle) =>
      (message.error ? reject(new Error(message.error)) : resolve(handle))));
  }

  /** Makes any net.Server listen inside the namespace, until the test ends. */
  async listen(server, host, port) {
    const listener = await this.ask({ listen: { host, port } });
    const sockets = new Set();
    listener.on('connection', (socket) => {
      sockets.add(socket.on('error', () => {}));
      socket.allowHalfOpen = server.allowHalfOpen;
      server.emit('connection', socket);
    });
    this.world.cleanups.push(() => {
      listener.close();
      for (const socket of sockets) socket.destroy();
    });
    return sockets;
  }

  /** Runs a shell command that changes the namespace, such as `ip address add`. */
  configure(command) {
    return this.ask({ command });
  }

  /** A connected socket, as a program on the "host" would have. */
  connect(host, port) {
    return this.ask({ connect: { host, port } });
  }

  /** The body at an http:// URL, as a program on the "host" would get it. */
  async get(url) {
    const socket = await this.connect(new URL(url).hostname, Number(new URL(url).port || 80));
    const [response] = await once(http.get(url, { createConnection: () => socket }), 'response');
    return Buffer.concat(await response.toArray()).toString();
  }

  #openssl(name, ...args) {
    const [key, cert] = [this.world.path(`network/${name}.key`), this.world.path(`network/${name}.pem`)];
    execFileSync('openssl', ['req', '-x509', '-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:P-256', '-nodes',
      '-days', '2', '-subj', `/CN=test ${name}`, '-keyout', key, '-out', cert, ...args], { stdio: 'pipe' });
    return { key: fs.readFileSync(key), cert: fs.readFileSync(cert, 'utf8') };
  }

  /** The certificate, as PEM, of the authority that signs every site's. */
  get ca() {
    this.authority ??= this.#openssl('ca', '-addext', 'keyUsage=critical,keyCertSign');
    return this.authority.cert;
  }

  /**
   * Serves `names` (one or a list) by HTTP and HTTPS. The result has `address`, `requests` (as
   * "METHOD host/path"), `sockets` (every one accepted) and the two servers, `http` and `https`.
   */
  async site(names, handler = (request, response) => response.end(`hello from ${request.headers.host}\n`),
    { address = `203.0.113.${++this.#sites}`, httpPort = 80, httpsPort = 443 } = {}) {
    names = [names].flat();
    assert.ok(this.ca);
    const identity = this.#openssl(`site-${++this.#serial}`, '-CA', this.world.path('network/ca.pem'),
      '-CAkey', this.world.path('network/ca.key'), '-addext', 'basicConstraints=CA:FALSE',
      '-addext', `subjectAltName=${[...names.map((name) => `DNS:${name}`), `IP:${address}`]}`);
    const requests = [];
    const serve = (request, response) => {
      requests.push(`${request.method} ${request.headers.host}${request.url}`);
      handler(request, response);
    };
    const site = { address, requests, http: http.createServer(serve), https: https.createServer(identity, serve) };
    const accepted = [await this.listen(site.http, address, httpPort), await this.listen(site.https, address, httpsPort)];
    for (const name of names) this.names.set(name, [address]);
    return Object.defineProperty(site, 'sockets', { get: () => accepted.flatMap((set) => [...set]) });
  }

  /** Has the "host" trust the CA, as cubby must for the hosts that it intercepts. */
  trustOnHost() {
    assert.ok(this.ca);
    this.world.env.SSL_CERT_FILE = this.world.path('network/ca.pem');
    return this;
  }

  /** Puts the CA in a sandbox, and returns the `env` list that makes common clients trust it. */
  async trust(box, path = '/etc/test-ca.pem') {
    await box.call('sandbox_write_files', { files: [{ path, content: this.ca }] });
    return TRUST_VARIABLES.map((name) => `${name}=${path}`);
  }

  /** Flags that do that for every sandbox. As --read does, they narrow the default --allow-host. */
  trustFlags() {
    const file = this.world.write('network/public/ca.pem', this.ca);
    return ['--read', this.world.path('network/public'), ...TRUST_VARIABLES.flatMap((name) => ['--env', `${name}=${file}`])];
  }

  /**
   * A proxy that wants `credentials` ("user:password"). It alone can find the names in `hidden`, a
   * Map to addresses. The result has `url`, without the credentials, and `requests`.
   */
  async proxy(credentials, hidden) {
    const requests = [];
    const admit = (request) => {
      requests.push(`${request.method} ${request.url}`);
      return request.headers['proxy-authorization'] === `Basic ${Buffer.from(credentials).toString('base64')}`;
    };
    const server = http.createServer(async (request, response) => {
      if (!admit(request)) return response.writeHead(407).end();
      const url = new URL(request.url);
      const socket = await this.connect(hidden.get(url.hostname)[0], Number(url.port || 80));
      const options = { method: request.method, defaultPort: 80, createConnection: () => socket };
      return request.pipe(http.request(url, options, (answer) => answer.pipe(response.writeHead(answer.statusCode))));
    });
    server.on('connect', async (request, client) => {
      if (!admit(request)) return client.end('HTTP/1.1 407 Who is there\r\n\r\n');
      const [host, port] = request.url.split(':');
      const socket = await this.connect(hidden.get(host)[0], Number(port));
      client.write('HTTP/1.1 200 OK\r\n\r\n');
      return client.on('close', () => socket.destroy()).pipe(socket.on('error', () => {})).pipe(client);
    });
    await this.listen(server, '10.9.0.250', 3128);
    return { url: 'http://10.9.0.250:3128', requests };
  }
}

/** Moves everything that `world` starts from now on into a network of its own. */
export async function privateNetwork(world, { hosts = '' } = {}) {
  const files = [world.write('network/resolv.conf', `nameserver ${DNS_ADDRESS}\n`),
    world.write('network/hosts', `127.0.0.1 localhost\n${hosts}\n`)];
  // An ordinary user keeps an ordinary uid there, and loses the capabilities on the way in.
  const user = isRoot ? [] : ['--map-user=1000', '--map-group=1000', '--keep-caps'];
  const agent = spawn('unshare', [...user, '--net', '--mount', 'sh', '-c', SET_UP, 'sh', ...files, process.execPath, AGENT],
    { env: { PATH: world.env.PATH }, stdio: ['ignore', 'inherit', 'inherit', 'ipc'] });
  const ended = once(agent, 'exit');
  world.cleanups.push(() => agent.kill('SIGKILL') && ended);
  const network = new Network(world, agent);
  await Promise.race([network.ask({ dns: DNS_ADDRESS }), ended.then(() => assert.fail('cannot make a network namespace'))]);
  world.prefix = ['nsenter', `--target=${agent.pid}`, '--net', '--mount', `--wdns=${world.dir}`,
    ...(isRoot ? [] : ['--user', '--preserve-credentials'])];
  return network;
}

/** A TCP server that greets each client and then echoes, for network.listen(). */
export function echoServer(greeting = '') {
  return net.createServer((socket) => {
    socket.write(greeting);
    socket.pipe(socket);
  });
}
