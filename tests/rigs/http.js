// The contract over Streamable HTTP, on the native backend.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import { fileURLToPath } from 'node:url';

const RELAY = fileURLToPath(new URL('http-relay.js', import.meta.url));

export function start() {
  return { env: {}, features: ['native', 'checkpoints', 'disk-limit', 'restart-keeps-files', 'quick'], stop() {} };
}

/** A URL here for a server in the test's private network, by way of a unix socket. */
async function reach(world, url) {
  const { port } = new URL(url), path = world.path(`relay-${port}`);
  const [program, ...args] = [...world.prefix, process.execPath, RELAY, path, port];
  const inside = spawn(program, args, { stdio: ['ignore', 'pipe', 'inherit'] });
  const outside = net.createServer((near) => {
    const far = net.connect(path);
    near.on('error', () => far.destroy()).pipe(far).on('error', () => near.destroy()).pipe(near);
  }).listen(0, '127.0.0.1');
  world.cleanups.push(() => inside.kill() && outside.close());
  await Promise.all([once(inside.stdout, 'data'), once(outside, 'listening')]);
  return `http://127.0.0.1:${outside.address().port}`;
}

export async function enter(world) {
  const { serveHttp } = await import('../lib/http.js'); // Later, since world.js imports this file.
  const token = 'the-token-of-the-shared-suite';
  const file = world.write('http-tokens', `${token}\n`, 0o600);
  // What the command line makes is no token's own, so a test that does that gets the operator's.
  const spawnCubby = world.spawn.bind(world);
  world.spawn = (args, options) => {
    if (args[0] === 'create') fs.renameSync(world.write('http-tokens.new', `${token} *\n`, 0o600), file);
    return spawnCubby(args, options);
  };
  world.mcp = async (flags = [], { env, client } = {}) => {
    const http = await serveHttp(world, flags, { env: { CUBBY_TOKEN_FILE: file, ...env } });
    const server = await http.connect({ token, client, url: world.prefix.length ? await reach(world, http.url) : http.url });
    server.close = () => server.client.close().then(() => http.stop());
    return server;
  };
}
