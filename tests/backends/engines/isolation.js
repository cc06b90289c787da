// What a container withholds. Each refusal has a control: the same probe where it is granted.
import fs from 'node:fs';
import { privateNetwork } from '../../lib/network.js';
import { BUILD, RIG, assert, test } from '../../lib/world.js';
import { containerOf, engine, guestVolume, inspect } from './common.js';

const IMAGE = RIG.env.CUBBY_IMAGE;
const plain = (flags, command) => engine('run', '--rm', '--network=none', ...flags, IMAGE, 'bash', '-c', command);
const shell = (world, flags, command) => world.ok(['run', ...flags, '--', 'bash', '-c', command]);
const works = (command) => `(${command}) >/dev/null 2>&1 && echo yes || echo no`;

test('there is only loopback, and a site is reached only in web mode', async (world) => {
  const net = await privateNetwork(world);
  const site = await net.site('example.com');
  const box = await (await world.mcp()).create();
  const probe = works('curl -sf --max-time 30 http://example.com/');
  assert.match(await box.sh('ip -br link show up'), /^lo .*\n$/);
  assert.equal(await box.sh(probe), 'no\n');
  assert.equal(await box.sh(works('ip route add local default dev lo')), 'no\n');
  assert.equal(plain(['--cap-add=NET_ADMIN'], works('ip route add local default dev lo')), 'yes');
  assert.equal(await box.sh(works(`curl -sf --max-time 30 http://${site.address}/`)), 'no\n');
  assert.deepEqual(site.requests, []);
  await box.call('sandbox_network', { network: 'web' });
  assert.equal(await box.sh(probe), 'yes\n');
});

test('nat is refused with the reason, and so are flags that would give a network', async (world) => {
  const server = await world.mcp(['--max-network', 'nat']);
  await server.refuse('sandbox_create', { network: 'nat' }, /^unavailable: .*no network nat.*use network web/);
  const box = await server.create();
  await box.refuse('sandbox_network', { network: 'nat' }, /no network nat/);
  assert.equal((await server.call('sandbox_list')).sandboxes[0].network, 'none');
  await box.sh('true');
  for (const flag of ['--network=host', '--net', '--privileged', '--pid=host']) {
    await world.refuse(['run', `--container-flag=${flag}`, '--', 'true'], /cubby decides --\w+ itself/);
  }
});

test('the guest refuses a container that has an interface besides loopback', async (world) => {
  await shell(world, [], 'true');
  const volume = guestVolume(`${BUILD}/cubby-guest`);
  const start = (first) => plain([`--volume=${volume}:/.cubby:ro`, '--cap-add=NET_ADMIN', '--log-driver=none'],
    `${first}; exec /.cubby/cubby-guest container serve 1,0,1 0 0 2>&1`);
  assert.equal(start('true'), '\x06');
  assert.throws(() => start('ip link add extra up type bridge'), /125/);
});

test('a set-uid program gains nothing', async (world) => {
  const probe = 'cp /usr/bin/id /tmp/id; chmod 4755 /tmp/id; setpriv --reuid 1000 /tmp/id -u';
  assert.equal(plain([], probe), '0');
  assert.equal(await shell(world, [], probe), '1000\n');
  assert.equal(await shell(world, ['--container-security-opt', 'no-new-privileges=false'], probe), '1000\n');
});

test('commands have eight capabilities, and cannot touch the guest or pose as its keeper', async (world) => {
  const probes = ['mknod /tmp/null c 1 3', 'chroot / true'].map(works).join(';');
  assert.equal(plain(['--cap-add=MKNOD', '--cap-add=SYS_CHROOT'], probes), 'yes\nyes');
  const box = await (await world.mcp()).create();
  assert.equal(await box.sh(probes), 'no\nno\n');
  assert.equal(await box.sh("awk '/^Cap(Eff|Bnd)/ { print $2 }' /proc/self/status"), '00000000000004fb\n'.repeat(2));
  assert.equal(await box.sh(['cat /proc/1/environ', 'cat /proc/$$/environ', 'touch /.cubby/x', 'touch /x'].map(works).join(';')),
    'no\nyes\nno\nyes\n');
  assert.equal(await box.sh('kill -KILL 1; sleep 5 | timeout 4 /.cubby/cubby-guest attach 2>/dev/null; test $? != 124 && echo out'), 'out\n');
});

test('a link in place of /dev/null gives later commands nothing that the guest can open', async (world) => {
  const box = await (await world.mcp()).create();
  await box.sh('rm /dev/null; ln -s /proc/1/environ /dev/null');
  assert.match((await box.run('cat /dev/null')).stderr, /Permission denied/);
  assert.equal(await box.sh('stat -Lc %t,%T /proc/self/fd/0'), '1,3\n');
  const code = 'import os; print(os.fstat(0).st_rdev == os.makedev(1, 3))';
  assert.equal((await box.call('sandbox_run_code', { language: 'python', code })).stdout, 'True\n');
});

test("a command can change its own resource limits, but not the guest's", async (world) => {
  const probes = ['prlimit --pid 1 --nofile=512:512', 'prlimit --pid 1', 'ulimit -n 256'].map(works).join(';');
  assert.equal(plain([], probes), 'yes\nyes\nyes');
  assert.equal(await shell(world, [], probes), 'no\nyes\nyes\n');
});

test('dropped capabilities are gone, and web mode and stopping still work', async (world) => {
  const net = await privateNetwork(world);
  await net.site('example.com');
  const probes = ['touch f; chown 1 f', 'setpriv --reuid 1 true'].map(works).join(';');
  assert.equal(await shell(world, [], probes), 'yes\nyes\n');
  assert.equal(await shell(world, ['--container-cap-drop', 'cap_chown'], probes), 'no\nyes\n');
  const box = await (await world.mcp(['--container-cap-drop', 'ALL'])).create({ network: 'web' });
  assert.equal(await box.sh(`${probes}; grep CapEff /proc/self/status`), 'no\nno\nCapEff:\t0000000000000000\n');
  assert.equal(await box.sh('curl -sS http://example.com/'), 'hello from example.com\n');
  assert.equal((await box.run('sleep 600', { timeout_seconds: 1 })).exit_code, 124);
  await world.refuse(['run', '--container-cap-drop', 'FLY', '--', 'true'], /'FLY' is not a capability/);
});

test('a read-only root keeps three folders writable through a restart, and has web mode', async (world) => {
  const net = await privateNetwork(world);
  await net.site('example.com');
  const probe = ['touch /usr/x', 'touch /etc/x'].map(works).join(';');
  assert.equal(await shell(world, [], probe), 'yes\nyes\n');
  const volumes = () => inspect(containerOf(world, box.id)).Mounts.map((mount) => mount.Name).filter((name) => /^[0-9a-f]{64}$/.test(name));
  const box = await (await world.mcp(['--container-read-only'])).create({ network: 'web' });
  assert.equal(await box.sh(probe), 'no\nno\n');
  await box.sh('echo x | tee file ~/file /tmp/file /var/tmp/file');
  await box.refuse('sandbox_checkpoint', { name: 'one' }, /^unavailable: .*volumes.*--container-read-only/);
  await box.call('sandbox_restart');
  assert.equal(await box.sh('cat file ~/file /tmp/file; curl -sS http://example.com/'), 'x\nx\nx\nhello from example.com\n');
  const own = volumes();
  assert.equal(own.length, 3);
  await box.call('sandbox_destroy');
  assert.deepEqual(engine('volume', 'ls', '--quiet').split('\n').filter((name) => own.includes(name)), []);
});

test('security options, further flags and the runtime reach the engine', async (world) => {
  const profile = world.write('seccomp.json', JSON.stringify({
    defaultAction: 'SCMP_ACT_ALLOW', syscalls: [{ names: ['symlink', 'symlinkat'], action: 'SCMP_ACT_ERRNO' }],
  }));
  assert.equal(await shell(world, [], works('ln -s a b')), 'yes\n');
  assert.equal(await shell(world, ['--container-security-opt', `seccomp=${profile}`], works('ln -s a b')), 'no\n');
  assert.equal(await shell(world, ['--container-flag=--hostname=mine', '--container-flag=--tmpfs=/extra'],
    'uname -n; stat -fc %T /extra'), 'mine\ntmpfs\n');
  await world.refuse(['run', '--container-flag=--nonsense', '--', 'true'], /unknown flag: --nonsense/);
  await world.refuse(['run', '--container-flag=--dns 1', '--', 'true'], /as one word/);
  await world.refuse(['run', '--container-runtime', 'nowhere', '--', 'true'], /runtime/i);
  if (RIG.name !== 'docker') return; // A Podman service has one runtime, and its client takes no other.
  await world.ok(['create', 'box', '--container-runtime', 'other']);
  assert.equal(inspect(containerOf(world, 'box')).HostConfig.Runtime, 'other');
});

test('the engine holds the limits', async (world) => {
  const box = await (await world.mcp(['--pids', '40'])).create({ memory_mb: 96, cpus: 0.5 });
  assert.deepEqual(box.info.limits.enforced_by, { memory: 'engine', cpus: 'engine', pids: 'engine', disk: 'best effort' });
  assert.equal(await box.sh('cd /sys/fs/cgroup; cat memory.max pids.max 2>/dev/null || cat memory/memory.limit_in_bytes pids/pids.max'),
    `${96 << 20}\n56\n`);
  assert.match(await box.sh('cd /sys/fs/cgroup; cat cpu.max 2>/dev/null || cat cpu*/cpu.cfs_quota_us'), /^50000\b/);
});

for (const [where, flags] of Object.entries({ 'its own layer': [], volumes: ['--container-read-only'] })) {
  test(`what a container writes to ${where} is held to --disk, with a quota or without`, async (world, t) => {
    const box = await (await world.mcp(['--disk', '64m', ...flags])).create();
    assert.match(box.info.limits.enforced_by.disk, /^(engine|best effort)$/);
    const outcome = await box.run('for i in $(seq 100); do head -c 4M /dev/zero > big$i || exit; sleep 0.2; done');
    const used = +await box.sh('du -sm | cut -f1');
    t.diagnostic(`${used} MiB`);
    assert.equal(outcome.limit, 'disk');
    assert.ok(used < 300, `${used} MiB`);
    await box.call('sandbox_restart');
    await box.refuse('sandbox_write_files', { files: [{ path: 'more', content: 'x'.repeat(4 << 20) }] }, /^limit_exceeded: /);
    await box.sh('rm big*');
    await box.call('sandbox_write_files', { files: [{ path: 'more', content: 'x'.repeat(4 << 20) }] });
  });
}

test('a fork is held to a --disk that its source did not have', async (world) => {
  await world.ok(['create', 'source']);
  await world.ok(['create', '--from', 'source', '--disk', '16m', 'fork']);
  const fork = (await world.mcp()).use('fork');
  assert.equal((await fork.run('for i in 1 2 3; do head -c 8M /dev/zero > big$i; done; sleep 20')).limit, 'disk');
});

test('a limit that the engine says it dropped stops the run', async (world) => {
  world.write(`bin/${RIG.name}`, `#!/bin/sh
[ "$1" != run ] && [ "$1" != create ] || echo 'WARNING: Your kernel does not support memory limit capabilities. Limitation discarded.' >&2
PATH=${world.env.PATH} exec ${RIG.name} "$@"`, 0o755);
  const refuse = (flags) => world.refuse(['run', ...flags, '--', 'true'], /cannot enforce the sandbox's limits.*discarded/, { env: { PATH: world.path('bin') } });
  for (const flags of [[], ['--container-read-only']]) {
    await shell(world, flags, 'true');
    await refuse(flags);
  }

  // With a guest that the engine does not have yet, the container does not start at the first try.
  for (const name of ['cubby', 'cubby-guest']) fs.cpSync(`${BUILD}/${name}`, world.path('new', name));
  fs.appendFileSync(world.path('new/cubby-guest'), world.scope);
  world.prefix.push('/bin/sh', '-c', `shift; exec ${world.path('new/cubby')} "$@"`, 'sh');
  await refuse([]);
  await world.ok(['create', 'box']);
  await world.ok(['rm', 'box']);
  engine('volume', 'rm', guestVolume(world.path('new/cubby-guest')));
});

test("the host's variables and proxies stay out, and the engine logs nothing of the link", async (world) => {
  world.write('home/.docker/config.json', JSON.stringify({ proxies: { default: { ftpProxy: 'canary' } } }));
  const env = { SECRET: 'canary', ftp_proxy: 'canary' };
  assert.doesNotMatch(await world.ok(['run', '--', 'env'], { env }), /canary/);
  await world.ok(['create', 'box', '--env', 'SECRET'], { env });
  assert.match(await world.ok(['exec', 'box', 'env'], { env }), /SECRET=canary/);
  const { Config, HostConfig } = inspect(containerOf(world, 'box'));
  assert.doesNotMatch(Buffer.from(Config.Labels['cubby.record'], 'base64').toString(), new RegExp(`canary|${world.dir}/|engine.sock`));
  assert.equal(HostConfig.LogConfig.Type, 'none');
  assert.equal(await world.ok(['exec', 'box', 'sh', '-c', works(`test -e ${world.home}`)], { env }), 'no\n');
});
