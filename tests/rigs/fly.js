// A stand-in for Fly: an API on a unix socket, a flyctl, and Machines that are namespaces with no
// route out. Each test has an app of its own. With TEST_FLY_APP set it is the real Fly instead, as
// docs/reference/fly.md describes.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import path from 'node:path';
import { json } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { startEnclosure, until } from './engine.js';
import { suiteImage } from './images.js';

const beside = (file) => fileURLToPath(new URL(file, import.meta.url));
const FEATURES = ['stdio', 'restart-keeps-files'];

async function listen(socket, handler) {
  const server = http.createServer(handler).listen(socket);
  await once(server, 'listening');
  return server.unref();
}

function writeProgram(folder, line) {
  fs.writeFileSync(`${folder}/flyctl`, `#!/bin/sh\n${line} "$@"\n`, { mode: 0o755 });
  return { CUBBY_BACKEND: 'fly', CUBBY_FLY_API: `unix:${folder}/api`, CUBBY_FLY_PROGRAM: `${folder}/flyctl` };
}

/** It is kept beside the tar file. */
function unpackedImage() {
  const tar = suiteImage(), folder = tar.replace(/\.tar$/, '.root');
  execFileSync('flock', [`${tar}.lock`, 'sh', '-c',
    '[ -d "$2" ] || { mkdir -p "$2.partial" && tar -xf "$1" -C "$2.partial" && mv "$2.partial" "$2"; }', 'sh', tar, folder]);
  return folder;
}

async function startStandIn() {
  const { Api } = await import('./fly-api.js');
  const images = { suite: unpackedImage() };
  const enclosure = await startEnclosure('fly'), { dir } = enclosure;
  const secret = `fm2_${randomBytes(24).toString('base64url')}`, token = `FlyV1 ${secret}`;
  if (fs.existsSync(`${enclosure.cgroups[0]}/cgroup.controllers`) && enclosure.cgroups.length === 1) {
    // In version 2, a cgroup cannot have both processes and controllers for its children.
    const [own] = enclosure.cgroups;
    fs.mkdirSync(`${own}/rig`);
    fs.writeFileSync(`${own}/rig/cgroup.procs`, `${enclosure.pid}`);
    fs.writeFileSync(`${own}/cgroup.subtree_control`, '+memory +pids');
    enclosure.prefix[enclosure.prefix.indexOf(own)] = `${own}/rig`;
  }
  const schemas = process.env.TEST_SCHEMAS ?? beside('../../../shared/schemas');
  const api = new Api({ enclosure, images, secret, guestSocket: `${dir}/guest-api` }, `${schemas}/fly-machines.openapi.json`);
  await listen(`${dir}/api`, api.handler);
  await listen(`${dir}/guest-api`, (request, response) => response.end('metadata'));
  const env = writeProgram(dir, `RIG='${dir}' TOKEN='${token}' exec sh '${beside('fly-flyctl.sh')}'`);
  return { env: { ...env, CUBBY_IMAGE: 'suite', FLY_API_TOKEN: token }, features: FEATURES, info: { standIn: dir, secret }, stop: enclosure.stop };
}

/** Both ways to Fly lead through this process's namespaces, since some tests have a private network. */
async function startReal({ TEST_FLY_APP, TEST_FLY_IMAGE, FLY_API_TOKEN, PATH }) {
  assert.ok(TEST_FLY_IMAGE && FLY_API_TOKEN, 'TEST_FLY_APP also needs TEST_FLY_IMAGE and FLY_API_TOKEN');
  const dir = fs.mkdtempSync('/var/tmp/cubby-fly-'), host = 'api.machines.dev';
  await listen(`${dir}/api`, (request, response) => request.pipe(
    https.request({ host, path: request.url, method: request.method, headers: { ...request.headers, host } },
      (reply) => reply.pipe(response.writeHead(reply.statusCode, reply.headers))).on('error', () => response.destroy())));
  const env = writeProgram(dir, `HOME='${dir}' PATH='${PATH}' exec env -u ASAN_OPTIONS nsenter --target ${process.pid} --net --mount flyctl`);
  return {
    env: { ...env, CUBBY_FLY_APP: TEST_FLY_APP, CUBBY_IMAGE: TEST_FLY_IMAGE, FLY_API_TOKEN },
    features: FEATURES,
    info: {},
    stop: () => fs.rmSync(dir, { recursive: true, force: true }),
  };
}

export const start = () => (process.env.TEST_FLY_APP ? startReal(process.env) : startStandIn());

/** Gives the world `fly`, with which a test sees and steers its app (fly-api.js). */
export async function enter(world, { info: { standIn }, env }) {
  if (!standIn) return;
  const app = world.env.CUBBY_FLY_APP = `app-${randomBytes(6).toString('hex')}`;
  const send = async (method, url, body) => {
    const request = http.request({ socketPath: `${standIn}/api`, agent: false, method, path: url, headers: { authorization: env.FLY_API_TOKEN } });
    return json((await once(request.end(JSON.stringify(body)), 'response'))[0]);
  };
  world.fly = {
    folder: path.join(standIn, 'apps', app),
    api: (method, rest, body) => send(method, `/v1/apps/${app}/machines${rest}`, body),
    set: (changes) => send('POST', `/stand-in/${app}`, changes),
    look: () => send('GET', `/stand-in/${app}`),
    living: async () => (await world.fly.look()).machines.filter((one) => one.state !== 'destroyed'),
  };
  await world.fly.set({});
}

export async function leave({ fly }) {
  if (!fly) return;
  await until(async () => !(await fly.living()).length, "the test's Machines to be destroyed", 30_000);
  assert.deepEqual((await fly.look()).complaints, []);
}
