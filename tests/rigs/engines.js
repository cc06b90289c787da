// What the docker and podman rigs share: a real engine in an enclosure, with the suite's image.
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { startEnclosure, until } from './engine.js';
import { suiteImage } from './images.js';

const SUITE_IMAGE = 'localhost/suite:latest';

const KINDS = {
  docker(dir) {
    const config = path.join(dir, 'daemon.json');
    fs.writeFileSync(config, JSON.stringify({
      'deprecated-key-path': `${dir}/key.json`,
      runtimes: { other: { path: '/usr/sbin/runc' } },
    }));
    const address = `unix://${dir}/engine.sock`;
    return {
      env: { DOCKER_HOST: address },
      cli: ['docker', '--host', address],
      daemon: ['dockerd', '--config-file', config, '-H', address, '--data-root', `${dir}/data`,
        '--exec-root', `${dir}/exec`, '--pidfile', `${dir}/pid`, '--exec-opt', 'native.cgroupdriver=cgroupfs',
        '--cgroup-parent', '/docker', '--bridge=none', '--iptables=false', '--ip-forward=false', '--ip-masq=false'],
    };
  },
  podman(dir) {
    const hard = (flag) => Math.min(4096, +spawnSync('bash', ['-c', `ulimit -H${flag}`]).stdout || Infinity);
    fs.writeFileSync(`${dir}/registries.conf`, '[[registry]]\nlocation = "127.0.0.1:5000"\ninsecure = true\n');
    fs.writeFileSync(`${dir}/containers.conf`, `[containers]
default_ulimits = ["nofile=${hard('n')}:${hard('n')}", "nproc=${hard('u')}:${hard('u')}"]
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_config_dir = "${dir}/networks"
`);
    const address = `unix://${dir}/engine.sock`;
    const files = { CONTAINERS_CONF: `${dir}/containers.conf`, CONTAINERS_REGISTRIES_CONF: `${dir}/registries.conf` };
    return {
      env: { CONTAINER_HOST: address, ...files },
      cli: ['env', `CONTAINERS_CONF=${files.CONTAINERS_CONF}`, 'podman', '--url', address],
      daemon: ['env', '--unset=CONTAINER_HOST', ...Object.entries(files).map((pair) => pair.join('=')), 'podman', '--root', `${dir}/data`,
        '--runroot', '/run/containers/storage', '--tmpdir', '/run/libpod', 'system', 'service', '--time', '0', address],
    };
  },
};

/** Runs the engine's own program, as a rig's `info` names it, and returns what it printed. */
export function engineCli(info, args, options = {}) {
  const run = () => spawnSync(info.cli[0], [...info.cli.slice(1), ...args], { encoding: 'utf8', ...options });
  let result = run();
  // Podman's lists fail while another test removes something.
  const lists = ['images', 'ps'].includes(args[0]) || args[1] === 'ls';
  for (let tries = 1; lists && result.status && tries < 5; tries++) result = run();
  assert.equal(result.status, 0, `${args.join(' ')}: ${result.error ?? result.stderr}`);
  return result.stdout.trim();
}

/** Makes a tar file of a root file system an image, such as 'localhost/mine:latest'. */
export function importImage(info, tar, name, changes = []) {
  engineCli(info, ['import', ...changes.flatMap((change) => ['--change', change]), tar, name]);
  return name;
}

/** An engine with no image: { env, info, halt(signal), resume(flags), stop() }. */
export async function startEngine(kind) {
  const enclosure = await startEnclosure(kind);
  const { env, cli, daemon } = KINDS[kind](enclosure.dir);
  const answers = () => spawnSync(cli[0], [...cli.slice(1), 'ps']).status === 0;
  let child, flags = [];
  const ended = () => child.exitCode !== null || child.signalCode !== null;
  async function resume(newFlags = flags) {
    flags = newFlags;
    child = enclosure.daemon('engine', [...daemon, ...flags]);
    await until(() => {
      assert.ok(!ended(), `${kind} ended: ${fs.readFileSync(`${enclosure.dir}/engine.log`, 'utf8').slice(-2000)}`);
      return answers();
    }, `${kind} to answer`);
  }
  async function halt(signal = 'SIGTERM') {
    child.kill(signal);
    await until(ended, `${kind} to end`);
  }
  await resume().catch(async (error) => {
    await enclosure.stop();
    throw error;
  });
  // `prefix` runs a command in the engine's namespaces. For more images, give this to importImage().
  const info = { cli, dir: enclosure.dir, prefix: enclosure.prefix };
  return { env: { CUBBY_BACKEND: kind, ...env }, info, halt, resume, stop: enclosure.stop };
}

export async function startRig(kind) {
  const tar = suiteImage();
  const { env, info, stop } = await startEngine(kind);
  try {
    importImage(info, tar, SUITE_IMAGE);
  } catch (error) {
    await stop();
    throw error;
  }
  return { env: { ...env, CUBBY_IMAGE: SUITE_IMAGE }, features: ['stdio', 'checkpoints', 'disk-limit', 'restart-keeps-files', 'quick'], info, stop };
}

/** Tests share the engine, so each keeps to a scope of its own. */
export function enter(world) {
  world.scope = world.env.CUBBY_CONTAINER_SCOPE = path.basename(world.dir);
}

/** The containers, volumes and images in a scope. */
export function holdings(info, scope) {
  const list = (...words) => engineCli(info, [...words, '--quiet', '--filter', `label=cubby.scope=${scope}`]).split('\n').filter(Boolean);
  return [...list('ps', '--all'), ...list('volume', 'ls'), ...list('images')];
}

export async function leave(world, rig) {
  assert.deepEqual(holdings(rig.info, world.scope), [], 'the test left these in the engine');
}
