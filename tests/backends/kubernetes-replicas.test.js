// packaging/kubernetes/server.yaml as it is shipped, in the cluster, with an image of this build.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import net from 'node:net';
import path from 'node:path';
import { HttpServer } from '../lib/http.js';
import { file, tar } from '../lib/images.js';
import { nodeNetwork } from '../lib/kubernetes.js';
import { BUILD, CUBBY, RIG, ROOT, assert, test } from '../lib/world.js';
import { until } from '../rigs/engine.js';
import { importImage, program } from '../rigs/kubernetes-cluster.js';

const [ALICE, BOB] = ['a', 'b'].map((letter) => letter.repeat(40));

/** What the Containerfile makes, from this machine's files, since no registry can be reached. */
function importServerImage(world) {
  const helpers = ['cubby-guest', 'cubby-http', 'cubby-egress'].map((name) => `${BUILD}/${name}`);
  const libraries = [CUBBY, ...helpers, program('kubectl')].flatMap((binary) =>
    execFileSync('sh', ['-c', 'ldd "$0" 2>/dev/null || true', binary], { encoding: 'utf8' }).match(/\/\S+/g) ?? []);
  const copy = (from, to) => file(to, fs.readFileSync(from), { mode: 0o755 });
  const layer = tar([
    ...[...new Set(libraries)].map((library) => copy(library, library.slice(1))),
    ...[CUBBY, program('kubectl'), '/usr/bin/catatonit'].map((one) => copy(one, `usr/local/bin/${path.basename(one)}`)),
    ...helpers.map((one) => copy(one, `usr/local/libexec/cubby/${path.basename(one)}`)),
  ]);
  importImage(RIG.info, 'localhost/cubby:latest', [world.write('server.tar', layer)],
    { Entrypoint: ['catatonit', '--', 'cubby'], User: '65532:65532' });
}

/** The cluster has no service proxy, so this stands in: each connection goes to the next replica. */
async function balance(world, replicas) {
  const node = nodeNetwork(world);
  const sockets = new Set();
  let turn = 0;
  const balancer = net.createServer(async (client) => {
    sockets.add(client.on('error', () => {}));
    const replica = replicas[turn++ % replicas.length];
    const server = await node.connect(replica.status.podIP, 8080).catch(() => null);
    if (!server) return client.destroy();
    sockets.add(server.on('error', () => client.destroy()));
    return client.pipe(server).pipe(client);
  });
  await once(balancer.listen(0, '127.0.0.1'), 'listening');
  world.cleanups.push(() => {
    balancer.close();
    for (const socket of sockets) socket.destroy();
  });
  return new HttpServer(world, {}, `http://127.0.0.1:${balancer.address().port}`);
}

test('two replicas behind one address serve the same sandboxes, and one is killed in mid-job', { timeout: 600_000 }, async (world) => {
  const inServers = (...words) => world.kubectl(['--namespace', 'cubby', ...words]);
  const manifest = world.write('server.yaml', fs.readFileSync(`${ROOT}/packaging/kubernetes/server.yaml`, 'utf8')
    .replace('cubby-sandboxes', world.namespace).replace('python:3-slim', RIG.env.CUBBY_IMAGE));
  importServerImage(world);
  world.cleanups.push(() => inServers('delete', 'deployment/cubby', 'service/cubby', 'secret/cubby-tokens', '--ignore-not-found'));
  await inServers('create', 'secret', 'generic', 'cubby-tokens', `--from-literal=tokens=${ALICE} alice\n${BOB} bob\n`);
  await inServers('apply', '-f', manifest);
  await inServers('rollout', 'status', 'deployment/cubby', '--timeout=120s')
    .catch(async () => assert.fail(await inServers('logs', 'deployment/cubby')));
  const replicas = JSON.parse(await inServers('get', 'pods', '-o', 'json')).items;
  assert.equal(replicas.length, 2);

  const address = await balance(world, replicas);
  const raw = async (name, args, token = ALICE) => {
    const { json, text } = await address.modern('tools/call', { name, arguments: args }, { token });
    return (json ?? JSON.parse(text.match(/^data: .*/gm).at(-1).slice(6))).result;
  };
  const call = async (...words) => {
    const { isError, content: [{ text }] } = await raw(...words);
    assert.ok(!isError, text);
    return JSON.parse(text);
  };
  const sandbox_id = 'shared';
  await call('sandbox_create', { sandbox_id }); // On the first replica, and from here they alternate.
  await call('sandbox_write_files', { sandbox_id, files: [{ path: 'word', content: 'finished' }] });
  const { job_id } = await call('sandbox_start', { sandbox_id, command: 'echo begun; until [ -e go ]; do sleep 0.1; done; cat word' });
  for (let replica = 0; replica < 2; replica++) assert.equal((await call('sandbox_check', { sandbox_id, job_id })).status, 'running');
  for (let replica = 0; replica < 2; replica++) assert.deepEqual((await call('sandbox_list', {}, BOB)).sandboxes, []);
  for (let replica = 0; replica < 2; replica++) {
    assert.match((await raw('sandbox_run', { sandbox_id, command: 'true' }, BOB)).content[0].text, /^not_found: /);
  }

  // The replica that made the sandbox and started the job, with its keeper.
  const container = replicas.shift().status.containerStatuses[0].containerID.split('//')[1];
  const [enter, ...words] = RIG.info.prefix;
  execFileSync(enter, [...words, 'ctr', '-a', `${RIG.info.dir}/containerd.sock`, '-n', 'k8s.io', 'tasks', 'kill', '--signal', 'SIGKILL', container]);
  await until(async () => /137/.test(await inServers('get', 'pods', '-o', 'jsonpath={..exitCode}')), 'the replica to die');
  const survivor = (await address.connect({ token: ALICE })).use(sandbox_id);
  await survivor.sh('touch go');
  const outcome = await survivor.call('sandbox_check', { job_id, wait_seconds: 50 });
  assert.deepEqual([outcome.exit_code, outcome.stdout], [0, 'begun\nfinished']);
  await survivor.call('sandbox_destroy');
});
