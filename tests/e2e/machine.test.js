import fs from 'node:fs';
import { privateNetwork } from '../lib/network.js';
import { assert, contract, eventually, test } from '../lib/world.js';

const open = async (world, args, flags) => (await world.mcp(flags)).create(args);

test('programs see the limits of memory, CPUs and disk', async (world) => {
  const box = await open(world, { memory_mb: 512, cpus: 1 }, ['--disk', '300m']);
  const seen = await box.run(`free -m | awk '/Mem/ { print $2 }'; nproc; df -m --output=size / . | xargs
    python3 -c 'import os; print(os.cpu_count(), len(os.sched_getaffinity(0)), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") >> 20)'
    node -p 'os.totalmem() / 2 ** 20 + " " + os.availableParallelism()'`);
  assert.deepEqual([seen.stdout, seen.stderr], ['512\n1\n1M-blocks 300 300\n1 1 512\n512 1\n', '']);
  assert.equal(await box.sh('sudo -u nobody sh -c "nproc; df -m --output=size . | xargs"'), '1\n1M-blocks 300\n');
  await box.call('sandbox_start', { args: ['python3', '-c', 'import time; open("f", "wb").write(held := b"x" * (100 << 20)); time.sleep(600)'] });
  await eventually(async () => (await box.sh('free -m | awk \'/Mem/ { print $3 }\'; df -m --output=used . | tail -1'))
    .trim().split(/\s+/).every((used) => used >= 100 && used < 200), 'the use to show');
});

test('Node makes garbage within the limit', async (world) => {
  const box = await open(world, { memory_mb: 512 });
  await box.sh(`node -e 'const live = []; for (let i = 0; i < 30000; i++) live[i % 1250] = new Array(10000).fill(i + 0.5)'`);
});

test('python, a first commit and an offline npm', async (world) => {
  const box = await open(world);
  assert.equal(await box.sh('python -c "print(1)"'), '1\n');
  for (const user of ['root', 'user'])
    assert.match(await box.sh(`git init -q ${user}; cd ${user}; git commit -q --allow-empty -m first; git log --format=%ae`, { user }), new RegExp(`^${user}@`));
  assert.equal(await box.sh('npm config get fetch-retry-maxtimeout'), '2000\n');
});

test("toolchains under the home folder work although they are not on cubby's PATH", async (world) => {
  const { HOME } = world.env;
  const put = (file, text) => world.write(`${HOME.slice(world.dir.length + 1)}/${file}`, text, 0o755);
  for (const version of ['v9.0.0', 'v18.2.0', 'v18.10.0', 'v22.0.0']) put(`.nvm/versions/node/${version}/bin/node`, `#!/bin/sh\necho ${version}\n`);
  put('.nvm/alias/default', '18\n');
  put('.cargo/bin/cargo', '#!/bin/sh\ncat "$RUSTUP_HOME/settings.toml"\n');
  put('.rustup/settings.toml', 'stable\n');
  const flags = ['.nvm', '.cargo', '.rustup'].flatMap((name) => ['--read', `${HOME}/${name}`]);
  assert.equal(await world.ok(['run', ...flags, '--', 'sh', '-c', 'node; cargo']), 'v18.10.0\nstable\n');
});

/** Shell text that builds a package with one file and a script, into the current folder. */
const deb = (name, version, file) => `mkdir -p b/DEBIAN b${file.replace(/\/[^/]*$/, '')}
  printf '#!/bin/sh\\necho ${name} ${version}\\n' > b${file}; printf '#!/bin/sh\\naddgroup --system --quiet greeters; touch /etc/${name}.ran\\n' > b/DEBIAN/postinst
  printf 'Package: ${name}\\nVersion: ${version}\\nArchitecture: all\\nMaintainer: tests\\nDescription: test\\n' > b/DEBIAN/control
  chmod -R 755 b; dpkg-deb --root-owner-group -b b ${name}.deb >/dev/null; rm -r b`;

test("apt-get installs in the host image, from the host's mirrors without their passwords", { timeout: 600_000 }, async (world) => {
  const net = await privateNetwork(world);
  const files = {}, logins = new Set();
  await net.site('mirror.example', (request, response) => {
    logins.add(request.headers.authorization);
    const body = files[request.url.split('/').pop()];
    response.writeHead(body ? 200 : 404).end(body);
  });
  world.write('apt/sources.list', '# made-up-comment\ndeb [trusted=yes] http://me:made-up-password@mirror.example/debian ./\n');
  world.write('apt/sources.list.d/private.list', 'deb http://private.example/madeUpToken0123456789/debian ./\n');
  world.write('apt/sources.list.d/short.list', 'deb http://private.example/madeUp7x2/debian ./\n');
  world.write('apt/auth.conf', 'machine mirror.example login me password made-up-password\n');
  await net.configure(`mount --bind ${world.path('apt')} /etc/apt`);
  const server = await world.mcp(['--network', 'web']);
  const box = await server.create({ user: 'user' }), other = await server.create();
  await other.sh(`${deb('greet', '1.0', '/usr/bin/greet')}; ${deb('hostname', '99', '/bin/hostname')}; dpkg-scanpackages . > Packages`);
  for (const name of ['greet.deb', 'hostname.deb', 'Packages']) files[name] = Buffer.from(await other.sh(`base64 ${name}`), 'base64');
  assert.deepEqual(fs.readdirSync(`${world.state}/host/${world.stored('host')[0]}`), ['root']);

  assert.match((await box.run('apt-get install -y greet')).stderr, /run it with sudo/);
  await box.sh('sudo apt-get install -y greet hostname');
  const installed = 'greet; hostname; ls /etc/greet.ran; getent group greeters | cut -d: -f1';
  const expected = 'greet 1.0\nhostname 99\n/etc/greet.ran\ngreeters\n';
  assert.equal(await box.sh(installed), expected);
  assert.equal((await box.run('grep -ri "made-\\?up" /etc/apt /usr/share/.cubby-packages/etc')).stdout, '');
  assert.deepEqual([...logins], [undefined]);
  assert.equal(await other.sh('hostname; command -v greet; touch /usr/x 2>/dev/null || echo sealed'), 'sandbox\nsealed\n');
  assert.ok(!fs.existsSync('/usr/bin/greet'));

  await box.call('sandbox_restart');
  assert.equal(await box.sh(installed), expected);
  const fork = await server.create({ from: box.id });
  await box.sh('sudo apt-get remove -y greet; ! command -v greet');
  assert.equal(await fork.sh(installed), expected);
});

const TREE = 'find . -printf "%p %y %m %l\\n" | grep -v " d " | sort; find . -type d -printf "%p %m\\n" | sort; find . -type f | sort | xargs -r md5sum; [ ! -e a ] || find . -samefile hard | sort';

test('a checkpoint or a fork leaves servers, interpreters and published ports running', async (world) => {
  const server = await world.mcp();
  const box = await server.create();
  const { job_id } = await box.call('sandbox_start', { command: 'echo first > page; python3 -m http.server 8000' });
  await box.call('sandbox_check', { job_id, port: 8000 });
  const { url } = await box.call('sandbox_publish', { port: 8000 });
  await box.call('sandbox_run_code', { code: 'kept = 5' });
  assert.equal((await box.call('sandbox_checkpoint', { name: 'one' })).processes_stopped, false);
  await box.sh('echo second > page');
  const fork = await server.create({ from: box.id });
  await box.sh('echo third > page');
  assert.equal(await (await fetch(`${url}/page`)).text(), 'third\n');
  assert.equal((await box.call('sandbox_run_code', { code: 'kept' })).value, '5');
  assert.equal(await fork.sh('cat page'), 'second\n');
  assert.equal(await (await server.create({ from: box.id })).sh('cat page'), 'third\n');
  await fork.call('sandbox_start', { args: ['sleep', '600'] });
  for (const [name, more] of [['a'], ['b'], ['b', { delete: true }], ['a', { delete: true }]])
    assert.equal((await fork.call('sandbox_checkpoint', { name, ...more })).processes_stopped, false);
  await box.call('sandbox_restore', { name: 'one' });
  assert.equal(await box.sh('cat page'), 'first\n');
});

test('each checkpoint of a running sandbox has the files of its moment, and copies only changes', async (world) => {
  const server = await world.mcp();
  const box = await server.create();
  await box.sh('mkdir -p base/sub; echo old > base/sub/file; echo old > base/gone; mkdir swap; echo old > swap/old');
  await box.call('sandbox_checkpoint', { name: 'stopped' });
  await box.call('sandbox_start', { args: ['python3', '-c', `
import mmap, os, time
with open("mapped", "w+b") as file:
    file.truncate(8); view = mmap.mmap(file.fileno(), 8)
while True:
    if os.path.exists("/tmp/poke"): view[0] += 1; os.unlink("/tmp/poke")
    time.sleep(0.01)`] });
  const poke = 'touch /tmp/poke; while [ -e /tmp/poke ]; do sleep 0.01; done';
  const steps = [
    `head -c 20M /dev/urandom > large; truncate -s 1G /tmp/sparse; mkdir -p a/b; echo 1 > a/b/c; ln a/b/c hard; ln -s a link; mkfifo pipe; ${poke}`,
    `rm base/gone; echo 2 > a/b/c; chmod 700 a; ${poke}`, 'rm -r swap; mkdir swap; echo new > swap/new; mv a z', 'rm -r z/b; echo file > z/b; mkdir base/gone',
    'rm z/b; mkdir z/b; touch z/b/d; mv base moved', 'rm -r swap link; chmod 0 hard', ...Array.from({ length: 14 }, (_, i) => `echo ${i} > n${i % 3}; rm -f n${(i + 1) % 3}`),
  ];
  const states = [];
  for (const [i, step] of steps.entries()) {
    states.push(await box.sh(`${step}; ${TREE}; sleep 0.05`));
    assert.equal((await box.call('sandbox_checkpoint', { name: `at${i}` })).processes_stopped, false);
  }
  states[3] = await box.sh(`echo replaced > r; ${TREE}`);
  await box.call('sandbox_checkpoint', { name: 'at3', replace: true });
  await box.call('sandbox_checkpoint', { name: 'at7', delete: true });
  const copies = world.stored('frozen').map((name) => fs.statSync(`${world.state}/frozen/${name}/files/root/workspace/large`, { throwIfNoEntry: false })?.ino);
  assert.equal(new Set(copies.filter(Boolean)).size, 1);
  for (const i of [0, 1, 2, 3, 4, 5, 6, 19]) {
    await box.call('sandbox_restore', { name: `at${i}` });
    assert.equal(await box.sh(TREE), states[i], steps[i]);
  }
});

test('with no room for a copy, a checkpoint stops the sandbox and says so', async (world) => {
  const box = await open(world, {}, ['--disk', '50m']);
  await box.sh('head -c 35M /dev/urandom > large; sleep 600 >/dev/null 2>&1 &');
  const saved = await box.call('sandbox_checkpoint', { name: 'one' });
  assert.ok(saved.processes_stopped);
  assert.match(saved.notes.join(), /no room/);
  assert.equal(await box.sh('stat -c %s large'), `${35 << 20}\n`);
});

contract('a paused sandbox stands still, and goes on when resumed or used', async (world) => {
  const box = await open(world, { temporary: false });
  const { job_id } = await box.call('sandbox_start', { command: 'while echo tick; do sleep 0.05; done' });
  const size = async () => (await box.call('sandbox_check', { job_id, wait_seconds: 0.4, max_output_bytes: 1e6 })).stdout.length;
  for (const wake of [() => world.ok(['resume', box.id]), () => box.sh('true')]) {
    await world.ok(['pause', box.id]);
    const before = await size();
    assert.equal(await size(), before);
    await wake();
    await eventually(async () => await size() > before, 'more output');
  }
});

test('a checkpoint can come while commands are starting', async (world) => {
  const box = await open(world);
  for (let i = 0; i < 20; i++) {
    await box.call('sandbox_start', { args: ['sleep', '600'] });
    assert.equal((await box.call('sandbox_checkpoint', { name: `at${i}` })).processes_stopped, false);
  }
});

test('the command line changes the network, publishes, and removes all', async (world) => {
  await world.ok(['create', '--allow-host', 'one.example', 'a']);
  await world.ok(['create', 'b']);
  const first = async () => JSON.parse(await world.ok(['list', '--json'])).sandboxes[0];
  await world.ok(['network', 'a', 'web']);
  assert.deepEqual([(await first()).network, (await first()).allow_hosts], ['web', ['one.example']]);
  await world.ok(['network', '--allow-host', 'two.example', 'a', 'web']);
  assert.deepEqual((await first()).allow_hosts, ['two.example']);
  await world.refuse(['network', 'a', 'wifi'], /none, web or nat/);
  await world.ok(['exec', 'b', '--', 'sh', '-c', 'echo hello > page; python3 -m http.server 8000 >/dev/null 2>&1 & until curl -s localhost:8000; do sleep 0.1; done']);
  assert.equal(await (await fetch(`${(await world.ok(['publish', 'b', '8000'])).trim()}/page`)).text(), 'hello\n');
  await world.refuse(['publish', 'b', '80x'], /not a port/);
  await world.refuse(['rm', '--all', 'a'], /usage/);
  await world.ok(['rm', '--all']);
  assert.equal(await first(), undefined);
});
