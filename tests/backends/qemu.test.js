// What is particular to virtual machines: their kernel, disks, limits, and ways of dying.
import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import { echoServer, privateNetwork } from '../lib/network.js';
import { RIG, assert, eventually, test } from '../lib/world.js';
import { machinesOf } from '../rigs/qemu.js';

const KERNEL_VERSION = RIG.info.kernel.split('vmlinuz-').pop();
const CARDS = 'ls /sys/class/net';
const proc = (pid, file) => fs.readFileSync(`/proc/${pid}/${file}`, 'utf8');
const layerOf = (world, id) => `${world.state}/sandboxes/${id}/${JSON.parse(fs.readFileSync(`${world.state}/sandboxes/${id}/record.json`)).upper}/root`;

test('machines have their own kernel, the size asked for, the time, and randomness of their own', async (world) => {
  const server = await world.mcp(['--cpus', '2']);
  const boxes = [await server.create({ memory_mb: 64 }), await server.create({ memory_mb: 64 })];
  const facts = [];
  for (const box of boxes) {
    const before = Math.floor(Date.now() / 1000);
    const [version, seconds, kib, id, cpus] = (await box.sh(
      'uname -r; echo $EPOCHSECONDS; read -r _ kib _ </proc/meminfo; echo $kib; echo $(</proc/sys/kernel/random/boot_id); nproc')).split('\n');
    assert.equal(version, KERNEL_VERSION);
    assert.ok(Math.abs(seconds - before) < 60 + Date.now() / 1000 - before, seconds);
    assert.ok(kib > 64 * 1024 && kib < 200 * 1024, kib);
    assert.equal(+cpus, Math.min(2, os.availableParallelism()));
    facts.push(id);
  }
  assert.notEqual(facts[0], facts[1]);
  assert.equal(boxes[0].info.limits.enforced_by.memory, 'machine');
  assert.deepEqual((await server.call('sandbox_images')).images.map((image) => image.name), ['suite:latest']);
  await server.refuse('sandbox_create', { cpus: 0.5 }, /^unavailable: .*whole number of CPUs/);
});

test('QEMU is confined: no root, no capability, no network, and only its own disk to write', async (world) => {
  const secret = world.write('home/secret', 'secret');
  await world.ok(['create', 'box'], { env: { SECRET: 'secret' } });
  const [pid] = machinesOf(world);
  const status = proc(pid, 'status');
  assert.doesNotMatch(status, /^(Uid|Gid|Groups):.*\b0\b/m);
  for (const line of [/^CapPrm:\s+0+$/m, /^CapBnd:\s+0+$/m, /^NoNewPrivs:\s+1$/m, /^Seccomp:\s+2$/m, /^NSpid:.*\s1$/m]) assert.match(status, line);
  assert.equal(proc(pid, 'environ'), '');
  assert.deepEqual(proc(pid, 'net/dev').match(/\S+(?=:)/g), ['lo']);
  for (const kind of ['user', 'mnt', 'net', 'pid', 'ipc']) assert.notEqual(fs.readlinkSync(`/proc/${pid}/ns/${kind}`), fs.readlinkSync(`/proc/self/ns/${kind}`));
  const visible = (path) => fs.existsSync(`/proc/${pid}/root${path}`);
  assert.deepEqual(['/usr/bin/env', secret, world.state, '/etc/passwd', '/run', '/dev/kvm'].map(visible), [true, false, false, false, false, false]);
  const writable = proc(pid, 'mountinfo').trim().split('\n').map((line) => line.split(' ')).filter((fields) => fields[5].startsWith('rw'));
  assert.deepEqual(writable.map((fields) => fields[4]).sort(), ['/dev/null', '/disk/top']);
});

test('what stands in for QEMU can write its disk and nothing else', async (world) => {
  const secret = world.write('home/secret', 'secret');
  const program = world.write('qemu/bin/probe', `#!/bin/bash
try() { if (eval "$2") >/dev/null 2>&1; then echo "$1 yes"; else echo "$1 no"; fi; }
try disk ': >>/disk/top'; try base ': >>/disk/layer0'; try initrd ': >>/boot/initrd'
try device ': >/dev/urandom'; try programs 'cat /usr/bin/env'; try secret 'cat ${secret}'; try signal 'kill -0 ${process.pid}'
exit 3`, 0o755);
  const { stderr } = await world.refuse(['run', '--qemu-program', program, '--qemu-resume=false', '--', 'true'], /QEMU failed with status 3/);
  // A read-only mount does not guard a device, so this refusal is Landlock's.
  const device = /no Landlock, so QEMU/.test((await world.cli(['doctor', '--qemu-program', program])).stdout) ? 'device yes' : 'device no';
  assert.deepEqual(stderr.match(/[a-z]+ (yes|no)\b/g), ['disk yes', 'base no', 'initrd no', device, 'programs yes', 'secret no', 'signal no']);
});

test('what stands in for mke2fs has a system call filter, and cannot outgrow its disk', async (world) => {
  const program = world.write('tools/bin/mke2fs', '#!/bin/bash\nunshare --user true && echo unshared\necho "limit $(ulimit -f)"\nexit 1', 0o755);
  assert.match(spawnSync(program, { encoding: 'utf8' }).stdout, /^unshared\nlimit unlimited$/m);
  // No disk of this size is cached.
  await world.refuse(['run', '--disk', '20g', '--', 'true'], /mke2fs failed: unshare.*not implemented\s+limit \d+/,
    { env: { PATH: `${world.path('tools/bin')}:${world.env.PATH}` } });
});

test("a backing file that a layer's header names is not opened", async (world) => {
  await world.ok(['create', 'box']);
  await world.ok(['exec', 'box', '--', 'sh', '-c', 'echo mine >file']);
  const layer = fs.openSync(layerOf(world, 'box'), 'r+');
  await world.ok(['checkpoint', 'box', 'one']);
  const name = '/usr/no/such/backing', header = Buffer.alloc(12);
  header.writeBigUInt64BE(1024n);
  header.writeUInt32BE(name.length, 8);
  fs.writeSync(layer, name, 1024);
  fs.writeSync(layer, header, 0, 12, 8);
  fs.closeSync(layer);
  assert.equal(await world.ok(['exec', 'box', '--', 'cat', 'file']), 'mine\n');
});

test('a panic and a killed QEMU are named, leave nothing running, and spare what was written', async (world) => {
  const box = await (await world.mcp()).create({ temporary: false });
  await box.call('sandbox_write_files', { files: [{ path: 'kept', content: 'safe' }] });
  const panic = await box.run('echo c >/proc/sysrq-trigger');
  assert.equal(panic.status, 'stopped');
  assert.match(panic.notes.join(), /kernel panicked \(sysrq triggered crash\)/);
  await eventually(() => !machinesOf(world).length, 'QEMU to end');

  const waiting = world.spawn(['exec', box.id, '--', 'sh', '-c', 'echo up; sleep 600']);
  await eventually(() => waiting.output(), 'the command', 200_000);
  process.kill(machinesOf(world)[0], 'SIGKILL');
  const killed = await waiting.done;
  assert.notEqual(killed.status, 0);
  assert.match(killed.stderr, /QEMU was killed by SIGKILL/);
  await eventually(() => !world.processes().some((one) => one.name === 'cubby-keeper'), 'the keeper to end');
  assert.equal(await box.sh('cat kept'), 'safe');

  const all = world.processes(), qemu = all.find((one) => one.pid === machinesOf(world)[0]);
  process.kill(qemu.parent, 'SIGKILL');
  await eventually(() => !machinesOf(world).length, 'QEMU to die with its keeper');
});

test('the disk limit is the free space, and what is deleted goes back to the host', async (world) => {
  const box = await (await world.mcp(['--disk', '24m'])).create();
  assert.deepEqual([box.info.limits.disk_mb, box.info.limits.enforced_by.disk], [24, 'machine']);
  const filled = await box.run('for i in 1 2 3; do head -c 10M /dev/zero >big$i; done');
  assert.equal(filled.limit, 'disk', JSON.stringify(filled));
  assert.match(filled.stderr, /No space left/);
  await box.refuse('sandbox_write_files', { files: [{ path: 'more', content: 'x'.repeat(2 << 20) }] }, /^limit_exceeded/);
  const stored = () => fs.statSync(layerOf(world, box.id)).blocks * 512;
  await box.sh('sync; : >big1');
  const before = stored();
  assert.equal((await box.run('rm big*; sync; echo fits >small')).limit, undefined);
  await eventually(async () => stored() < before - (10 << 20) || !(await box.sh('sync; echo')), 'the layer to shrink');
  assert.match(proc(machinesOf(world)[0], 'limits'), /^Max file size\s+\d{9} /m);
});

test('a small disk has its room even while files are being written back', async (world) => {
  const box = await (await world.mcp(['--disk', '24m'])).create();
  const least = await box.sh(`python3 - <<'END'
import os, threading, time
room = []
for _ in range(8):
    with open('file', 'wb') as file:
        file.write(bytes(16 << 20))
    writer = threading.Thread(target=os.sync)
    writer.start()
    while writer.is_alive():
        room.append(os.statvfs('.').f_bavail)
        time.sleep(0.0001)
    os.unlink('file')
print(min(room) * os.statvfs('.').f_frsize)
END`);
  assert.ok(least > 7 << 20, least);
});

test('a large disk counts as full within what writing back can take from it', async (world) => {
  const box = await (await world.mcp(['--disk', '1g'])).create();
  assert.equal((await box.run('fallocate -l 1000M most; false')).limit, undefined);
  assert.equal((await box.run('fallocate -l 16M more; false')).limit, 'disk');
});

test('deleting checkpoints merges their layers, and keeps the files', async (world) => {
  const box = await (await world.mcp()).create();
  const save = (name, more) => box.call('sandbox_checkpoint', { name, ...more });
  await box.sh('echo one >a');
  await save('first');
  await box.sh('echo two >b; head -c 20M /dev/zero | tr "\\0" x >big');
  await save('second');
  await box.sh('rm big; echo more >>a');
  await save('second', { delete: true });
  await eventually(() => world.stored('frozen').length === 2, 'two layers to become one');
  const bytes = world.stored('frozen').map((name) => fs.statSync(`${world.state}/frozen/${name}/files/root`).blocks * 512);
  assert.ok(Math.max(...bytes) < 10 << 20, `${bytes}`);
  assert.equal(await box.sh('ls; cat a b'), 'a\nb\none\nmore\ntwo\n');
  await box.call('sandbox_restore', { name: 'first' });
  assert.equal(await box.sh('cat *'), 'one\n');
});

test('checkpoints that take more than their share lessen the free space', async (world) => {
  await world.ok(['create', '--disk', '32m', 'box']);
  await world.ok(['checkpoint', 'box', 'one']);
  // Zeros after a layer's end take room and mean nothing.
  execFileSync('fallocate', ['--length', '304m', `${world.state}/frozen/${world.stored('frozen')[0]}/files/root`]);
  const freeMib = await world.ok(['exec', 'box', '--', 'stat', '-fc', '%a', '.']) / 256;
  assert.ok(freeMib > 15 && freeMib <= 16, `${freeMib}`);
});

test("only nat has a network card, which reaches the LAN and not the host's loopback", async (world) => {
  const net = await privateNetwork(world);
  await net.site('example.com');
  await net.listen(echoServer('lan\n'), '10.9.0.1', 5432);
  const local = await net.listen(echoServer('loopback\n'), '127.0.0.1', 5432);
  const box = await (await world.mcp(['--max-network', 'nat'])).create({ network: 'nat' });
  const probe = (host, seconds = 30) => box.run(`timeout ${seconds} bash -c 'head -1 </dev/tcp/${host}/5432'`);
  assert.equal(await box.sh(`${CARDS}; curl -fsS example.com`), 'eth0\nlo\nhello from example.com\n');
  const gateways = await Promise.all(['10.0.2.2', '10.0.3.2'].map((gateway) => probe(gateway, 5)));
  for (const outcome of gateways) assert.notEqual(outcome.exit_code, 0);
  for (const network of ['web', 'none']) {
    assert.equal((await probe('10.9.0.1')).stdout, 'lan\n');
    await box.call('sandbox_network', { network });
    assert.equal(await box.sh(CARDS), 'lo\n');
    assert.deepEqual(proc(machinesOf(world)[0], 'net/dev').match(/\S+(?=:)/g), ['lo']);
    assert.notEqual((await probe('10.9.0.1')).exit_code, 0);
    if (network === 'web') await box.call('sandbox_network', { network: 'nat' });
  }
  assert.equal(local.size, 0);
});

test('the cache keeps what a sandbox needs, and lets go of the rest', async (world) => {
  const cache = `${world.state}/qemu`;
  const disk = world.stored('qemu').find((name) => name.startsWith('disk-'));
  const age = (name, days) => fs.utimesSync(`${cache}/${name}`, ...Array(2).fill(Date.now() / 1000 - days * 86400));
  const plant = (name, days) => world.write(`${cache}/${name}`, '') && age(name, days);
  const kept = world.stored('qemu');
  plant('initrd-old', 15);
  plant('booted-abandoned.partial', 0);
  plant(`disk-${'0'.repeat(64)}-gone`, 0);
  plant(`${disk}-old`, 15);
  plant(`${disk}-held`, 15);
  fs.linkSync(`${cache}/${disk}-held`, world.path('sandbox-base'));
  const room = 8 - kept.filter((name) => name.startsWith('booted-')).length;
  for (let i = 0; i < 10; i++) plant(`booted-${i}`, 1 + i);
  kept.push(`${disk}-held`, ...Array.from({ length: room }, (_, i) => `booted-${i}`));
  await world.ok(['list']);
  await eventually(() => `${world.stored('qemu').sort()}` === `${kept.sort()}`, 'the sweep');
});

test('doctor names the kernel, says that it is emulated, and finds every protection in force', async (world) => {
  assert.match(await world.ok(['doctor']), new RegExp(`Linux ${KERNEL_VERSION}[^]*emulated`));
});

test('what cannot work says what to do', async (world) => {
  const refuse = (flags, pattern) => world.refuse(['run', ...flags, '--', 'true'], pattern);
  await refuse(['--image', 'host'], /cannot use the image 'host'.*--image debian/);
  await refuse(['--read', world.transfer], /cannot show host folders/);
  await refuse(['--qemu-kernel', world.path('missing')], /cannot read the kernel .*--qemu-kernel/);
  await refuse(['--qemu-kernel', world.write('text', 'x'.repeat(4096))], /not an x86 Linux kernel/);
  await refuse(['--qemu-modules', world.home], /module virtio_pci is not in .*--qemu-modules/);
  await refuse(['--qemu-program', world.path('missing')], /--qemu-program/);
  await refuse(['--disk', '2048g'], /at most 1(024 G| T)iB/);
  assert.match((await world.cli(['doctor', '--qemu-kernel', world.path('missing')])).stderr, /cannot read the kernel/);
  assert.deepEqual(world.stored('sandboxes'), []);
});
