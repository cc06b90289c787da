// What is particular to VMware, against the stand-in for vmrun and its faults.
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import { look } from '../lib/desktop.js';
import { echoServer, privateNetwork } from '../lib/network.js';
import { vm } from '../lib/profiles.js';
import { RIG, assert, eventually, processes, test as worldTest } from '../lib/world.js';
import { PASSWORD, clonesOf, machinesOf, setFaults } from '../rigs/vmware.js';

const test = RIG.info.real ? () => {} : worldTest;
const read = (file) => fs.readFileSync(file, 'utf8');
const keysOf = ({ vmx }) => Object.fromEntries([...read(vmx).matchAll(/^(\S+) = "(.*)"$/gm)].map(([, key, value]) => [key.toLowerCase(), value]));
const calls = (world) => read(world.path('vmrun/calls.jsonl')).trim().split('\n').map((line) => JSON.parse(line));
const snapshotsOf = (world, clone) => Object.keys(JSON.parse(read(world.path('clones', clone, 'disks.json'))).snapshots);
const sh = (world, id, command) => world.ok(['exec', id, '--', 'sh', '-c', command]);
const keepers = (world) => world.processes().filter((one) => one.name === 'cubby-keeper');

test("a clone has its disk and a serial port, and none of the base VM's ways to the host", async (world) => {
  const base = read(world.env.CUBBY_VMWARE_VMX);
  const box = await (await world.mcp(['--vmware-system-memory', '128m'])).create({ memory_mb: 101, cpus: 1 });
  const [machine] = machinesOf(world), keys = keysOf(machine);
  assert.deepEqual(Object.keys(keys).filter((key) => key.endsWith('.present') && keys[key] === 'TRUE'), ['scsi0:0.present', 'serial0.present']);
  for (const what of ['hgfs', 'copy', 'paste', 'dnd']) assert.equal(keys[`isolation.tools.${what}.disable`], 'TRUE');
  assert.deepEqual([keys['hgfs.maprootshare'], keys['remotedisplay.vnc.enabled'], keys['sharedfolder.maxnum'], keys.memsize, keys.numvcpus],
    ['FALSE', 'FALSE', '0', '232', '1']);
  assert.equal(fs.statSync(path.dirname(machine.vmx)).mode & 0o777, 0o700);
  assert.equal(await box.sh('id -u; ls /sys/class/net; test ! -e /dev/ttyS0; test ! -w /proc/sysrq-trigger'), '0\nlo\n');
  assert.equal(box.info.limits.enforced_by.disk, 'none');
  await box.call('sandbox_restart');
  assert.deepEqual(keysOf(machinesOf(world)[0]), keys);
  assert.equal(read(world.env.CUBBY_VMWARE_VMX), base);
});

test('snapshots are the images, and an account with sudo will do', async (world) => {
  const server = await world.mcp(['--vmware-user', 'tester', '--image', 'With Sudo']);
  const { images } = await server.call('sandbox_images');
  assert.deepEqual(images.map((image) => [image.name, image.default]), [['suite', false], ['With Sudo', true], ['live', false]]);
  const usual = await (await world.mcp()).call('sandbox_images');
  assert.deepEqual(usual.images.filter((image) => image.default).map((image) => image.name), ['suite']);
  assert.equal(await (await server.create()).sh('id -u; ls /tmp'), '0\n');
  await server.refuse('sandbox_create', { image: 'other' }, /^not_found: .*it has 'suite', 'With Sudo'/);
  await server.refuse('sandbox_create', { image: 'live' }, /should not be powered on.*taken with the VM off/);
  for (const bare_exit of [false, true]) {
    setFaults(world, { bare_exit });
    await server.refuse('sandbox_create', { image: 'suite' }, /exit code: 1.*sudo: not found.*sudo with no password/);
  }
});

test('late Tools, a late socket, noise and dropped connections lose nothing', async (world) => {
  setFaults(world, { late_tools: 1, late_serial: 3, noise: 60_000 });
  await world.ok(['create', 'box']);
  const input = randomBytes(400_000);
  const child = world.spawn(['exec', 'box', '--', 'cat']);
  let echoed = 0;
  child.stdout.on('data', (data) => { echoed += data.length; });
  for (let at = 0; at < input.length; at += 100_000) {
    child.stdin.write(input.subarray(at, at + 100_000));
    await eventually(() => echoed > at, 'the echo');
    process.kill(machinesOf(world)[0].pid, 'SIGUSR2');
  }
  child.stdin.end();
  const { status, bytes } = await child.done;
  assert.equal(status, 0);
  assert.ok(bytes.equals(input));
  assert.ok(+read(world.path('vmrun/noise.json')) >= 6);
});

test('a start that hangs, or Tools that never come, end at the boot timeout with the VM off', async (world) => {
  for (const [faults, pattern] of [[{ hang: ['start'] }, /vmrun start: .*did not finish/], [{ late_tools: 600 }, /Tools did not answer.*open-vm-tools/]]) {
    setFaults(world, faults);
    await world.refuse(['run', '--boot-timeout', '8s', '--', 'true'], pattern);
    assert.deepEqual(machinesOf(world), []);
  }
});

test('when a shutdown hangs, the power is cut and the files are kept', async (world) => {
  await world.ok(['create', 'box']);
  await sh(world, 'box', 'echo kept >file');
  setFaults(world, { hang: ['soft'] });
  await world.ok(['checkpoint', 'box', 'one']);
  setFaults(world, {});
  assert.deepEqual(calls(world).filter(([command]) => command === 'stop').map((words) => words[2]), ['soft', 'hard']);
  assert.equal(await sh(world, 'box', 'cat file'), 'kept\n');
});

test('a VM that stays on after a shutdown has its power cut, however the list spells its path', async (world) => {
  await world.ok(['create', 'box']);
  const [before] = machinesOf(world);
  setFaults(world, { deaf: true, respell: true });
  await world.ok(['restart', 'box']);
  setFaults(world, {});
  assert.deepEqual(calls(world).filter(([command]) => command === 'stop').map((words) => words[2]), ['soft', 'hard']);
  assert.notEqual(machinesOf(world)[0].pid, before.pid);
});

test('the log of a failed start is not copied for long', async (world) => {
  setFaults(world, { hang: ['CopyFileFromGuestToHost'] });
  await world.refuse(['run', '--boot-timeout', '10m', '--vmware-user', 'tester', '--', 'true'], /cannot start the guest program.*exit code: 1/);
});

test('a VM that dies is named, and one whose keeper was killed is shut down before its next use', async (world) => {
  const box = await (await world.mcp()).create({ temporary: false });
  const pending = box.run('echo kept >file; sleep 600');
  await eventually(async () => !(await box.run('test -s file')).exit_code, 'the command');
  process.kill(machinesOf(world)[0].pid, 'SIGUSR1');
  assert.match((await pending).notes.join(), /VM was powered off/);
  await eventually(() => !keepers(world).length, 'the keeper to end');

  await box.sh('sleep 600 &');
  const [orphan] = machinesOf(world);
  for (const { pid } of keepers(world)) process.kill(pid, 'SIGKILL');
  await eventually(() => world.processes().length === 1, 'the keeper to die');
  await box.call('sandbox_checkpoint', { name: 'one' });
  assert.ok(!machinesOf(world).some(({ pid }) => pid === orphan.pid));
  await box.call('sandbox_restore', { name: 'one' });
  assert.equal(await box.sh('cat file; ! pgrep sleep'), 'kept\n');
});

test('a VM powers itself off when its guest program ends', async (world) => {
  await world.ok(['create', 'box']);
  const childOf = (pid) => processes().find((one) => one.parent === pid && one.name === 'cubby-guest').pid;
  const guest = childOf(childOf(machinesOf(world)[0].init));
  assert.match(read(`/proc/${guest}/status`), /^NSpid:.*\s1$/m);
  for (const { pid } of keepers(world)) process.kill(pid, 'SIGKILL');
  process.kill(guest, 'SIGKILL');
  await eventually(() => !machinesOf(world).length, 'the VM to power off');
  assert.ok(!calls(world).some(([command]) => command === 'stop'));
});

test('the vm-sandbox profile reaches VMware through its own variables', async (world) => {
  const { env } = world;
  Object.assign(env, {
    VMSANDBOX_BASE_VMX: env.CUBBY_VMWARE_VMX, VMSANDBOX_SNAPSHOT: 'With Sudo', VMSANDBOX_CLONES_DIR: env.CUBBY_VMWARE_CLONES_DIR,
    VMSANDBOX_GUEST_USER: 'tester', VMSANDBOX_GUEST_PASSWORD: PASSWORD,
  });
  for (const name of Object.keys(env).filter((key) => /^CUBBY_(BACKEND|VMWARE_)/.test(key))) delete env[name];
  const server = await vm(world);
  const box = server.use((await server.raw('sandbox_create')).structuredContent.result);
  assert.equal(await box.sh(`echo '${PASSWORD}' >/dev/null; pwd`), '/home/tester\n');
  assert.equal(keysOf(machinesOf(world)[0])['serial0.present'], 'TRUE');
  assert.match(read(world.path('clones/audit.jsonl')), /echo '\[secret\]'/);
});

test('the password is in no error, record or log, and never reaches a command', async (world) => {
  const env = { CUBBY_VMWARE_PASSWORD: '', CUBBY_VMWARE_PASSWORD_FILE: world.write('password', `${PASSWORD}\n`) };
  const server = await world.mcp(['--audit-commands'], { env });
  const box = await server.create();
  assert.doesNotMatch(await box.sh('env; cat /proc/*/cmdline'), /pass/);
  await box.sh(`echo '${PASSWORD}'`);
  setFaults(world, { fail: { runScriptInGuest: 'cannot do {args:.70}' } });
  await box.refuse('sandbox_restart', {}, /-gu root -gp \[secret\] runScript/);
  const files = fs.readdirSync(world.state, { recursive: true }).map((name) => path.join(world.state, name)).filter((file) => fs.statSync(file).isFile());
  assert.ok(files.length > 2);
  for (const file of files) assert.doesNotMatch(read(file), /guest \\?"pass/, file);
  await world.refuse(['run', '--', 'true'], /^(?!.*hunter2).*Invalid user name or password.*--vmware-user/, { env: { CUBBY_VMWARE_PASSWORD: 'hunter2' } });
});

test('only what carries the marker is deleted', async (world) => {
  const stranger = world.write('clones/cubby-stranger/vm.vmx', '');
  await world.ok(['create', 'unmarked']);
  const folder = path.dirname(machinesOf(world)[0].vmx);
  fs.rmSync(`${folder}/made-by-cubby`);
  await world.ok(['create', 'marked']);
  for (const id of ['unmarked', 'marked']) await world.ok(['rm', id]);
  await eventually(() => !world.processes().length, 'the sweep');
  assert.deepEqual(clonesOf(world).sort(), [path.basename(folder), 'cubby-stranger'].sort());
  assert.equal(calls(world).filter(([command]) => command === 'deleteVM').length, 1);
  for (const kept of [folder, path.dirname(stranger)]) fs.rmSync(kept, { recursive: true });
});

test('a clone whose disk is away is deleted when it is back', async (world) => {
  await world.ok(['create', 'box']);
  await world.ok(['checkpoint', 'box', 'stop']);
  await eventually(() => !world.processes().length, 'the keeper to end');
  fs.renameSync(world.path('clones'), world.path('away'));
  await world.ok(['rm', 'box']);
  await eventually(() => !world.stored('trash').length && !world.processes().length, 'the sweep');
  fs.renameSync(world.path('away'), world.path('clones'));
  assert.equal(clonesOf(world).length, 1);
  await world.ok(['run', '--', 'true']);
  await eventually(() => !clonesOf(world).length, 'the next sweep');
});

test('a folder for clones that other users could change is refused', async (world) => {
  const folder = world.path('clones');
  for (const [owner, mode] of [[0, 0o777], [1000, 0o755]]) {
    fs.chownSync(folder, owner, 0);
    fs.chmodSync(folder, mode);
    await world.refuse(['run', '--', 'true'], /other users could replace the clones/);
  }
  fs.chownSync(folder, 0, 0);
  fs.chmodSync(folder, 0o1777);
  await world.ok(['run', '--', 'true']);
});

test("a sandbox that is granted the clones' parent folder does not see them", async (world) => {
  const granted = path.dirname(world.write('granted/note', 'plain\n'));
  world.write('granted/clones/screen', 'secret\n');
  const flags = ['--backend', 'native', '--read', granted, '--vmware-clones-dir', `${granted}/clones`];
  assert.equal(await world.ok(['run', ...flags, '--', 'sh', '-c', `cat ${granted}/note ${granted}/clones/screen || true`]), 'plain\n');
});

test('clones and snapshots last as long as something is linked to them', async (world) => {
  await world.ok(['create', 'parent']);
  const [first] = clonesOf(world);
  await sh(world, 'parent', 'echo one >file');
  for (const name of ['one', 'two']) await world.ok(['checkpoint', 'parent', name]);
  await world.ok(['create', '--from', 'parent@one', 'fork']);
  await world.ok(['checkpoint', '--delete', 'parent', 'two']);
  await eventually(() => snapshotsOf(world, first).length === 1, 'the snapshot to be deleted');
  await world.ok(['rm', 'parent']);
  await eventually(() => !world.stored('trash').length, 'the sweep');
  assert.equal(clonesOf(world).length, 2);
  assert.equal(await sh(world, 'fork', 'cat file'), 'one\n');
  await world.ok(['reset', 'fork']);
  await eventually(() => clonesOf(world).length === 1 && !clonesOf(world).includes(first), 'both to be deleted');
});

test('a fork is refused --disk, and its source runs on', async (world) => {
  await world.ok(['create', 'parent']);
  await world.refuse(['create', '--from', 'parent', '--disk', '1g'], /cannot enforce --disk/);
  await (await world.mcp(['--disk', '10g'])).refuse('sandbox_create', { from: 'parent' }, /cannot enforce --disk/);
  assert.deepEqual([world.stored('sandboxes'), machinesOf(world).length], [['parent'], 1]);
});

test('only nat has an adapter, and taking nat away stops the VM', async (world) => {
  const net = await privateNetwork(world);
  await net.listen(echoServer('lan\n'), '10.9.0.1', 5432);
  const box = await (await world.mcp(['--max-network', 'nat'])).create({ network: 'nat' });
  const probe = () => box.run('timeout 30 bash -c "head -1 </dev/tcp/10.9.0.1/5432"');
  const keys = keysOf(machinesOf(world)[0]);
  assert.deepEqual([keys['ethernet0.connectiontype'], keys['ethernet0.virtualdev'], keys['ethernet3.present']], ['nat', 'vmxnet3', undefined]);
  assert.equal((await probe()).stdout, 'lan\n');
  await box.refuse('sandbox_network', { network: 'web' }, /was stopped, and has network web on its next use/);
  assert.deepEqual(machinesOf(world), []);
  assert.notEqual((await probe()).exit_code, 0);
  assert.equal(keysOf(machinesOf(world)[0])['ethernet0.present'], 'FALSE');
  await box.refuse('sandbox_network', { network: 'nat' }, /stop the sandbox first/);
  await box.call('sandbox_checkpoint', { name: 'stop' });
  await box.call('sandbox_network', { network: 'nat' });
  assert.equal((await probe()).stdout, 'lan\n');
});

test('a VM that keeps nat, because its power cannot be cut, is not said to have stopped', async (world) => {
  await privateNetwork(world);
  const box = await (await world.mcp(['--max-network', 'nat'])).create({ network: 'nat', temporary: false });
  setFaults(world, { fail: { stop: 'Unknown error' } });
  for (const attempt of ['with a keeper', 'without one']) {
    await box.refuse('sandbox_network', { network: 'none' }, /may still be running with the network that it had: cannot power off/);
    assert.equal(machinesOf(world).length, 1, attempt);
  }
  setFaults(world, {});
  await box.call('sandbox_network', { network: 'none' });
  assert.deepEqual(machinesOf(world), []);
});

/** An X client that needs no library: it shows a blue window, and prints its clicks and keys. */
const WINDOW = `
import os, socket, struct
x = socket.socket(socket.AF_UNIX)
x.connect('/tmp/.X11-unix/X' + os.environ['DISPLAY'][1:])
read = x.makefile('rb').read
x.sendall(struct.pack('<cxHHHHxx', b'l', 11, 0, 0, 0))
setup = read(4 * struct.unpack('<6xH', read(8))[0])
window, vendor, formats = struct.unpack_from('<4xI8xH3xB', setup)
root, = struct.unpack_from('<I', setup, 32 + (vendor + 3) // 4 * 4 + 8 * formats)
x.sendall(struct.pack('<BBHIIhhHHHHIIII', 1, 0, 10, window, root, 100, 100, 200, 200, 0, 1, 0, 0x802, 0xff, 5))
x.sendall(struct.pack('<BxHI', 8, 2, window))
while event := read(32):
    if event[0] in (2, 4): print('key' if event[0] == 2 else 'click', *struct.unpack_from('<hh', event, 20), flush=True)`;

test("the screen is the VM's own, behind a password that changes at each start", async (world) => {
  const server = await world.mcp(['--gui', 'control']);
  const box = await server.create();
  await box.call('sandbox_start', { args: ['sh', '-c', 'exec python3 -c "$0" >events', WINDOW] });
  const window = await eventually(async () => (await look(box)).find('0000ff'), 'the window');
  assert.deepEqual([window.left, window.top], [100, 100]);
  await box.call('sandbox_click', { x: 150, y: 160 });
  await box.call('sandbox_type', { text: 'a' });
  await eventually(async () => await box.sh('cat events') === 'click 150 160\nkey 150 160\n', 'the input');

  const before = keysOf(machinesOf(world)[0]);
  await box.call('sandbox_restart');
  const [machine] = machinesOf(world), keys = keysOf(machine);
  assert.equal(keys['remotedisplay.vnc.ip'], '127.0.0.1');
  assert.match(keys['remotedisplay.vnc.password'], /^[\w-]{8}$/);
  assert.notEqual(keys['remotedisplay.vnc.password'], before['remotedisplay.vnc.password']);
  await look(box);
  fs.writeFileSync(`${path.dirname(machine.vmx)}/screen`, `${keys['remotedisplay.vnc.port']} ${before['remotedisplay.vnc.password']}`);
  await box.refuse('sandbox_screenshot', {}, /password/);
  await world.ok(['create', 'blind']);
  await server.use('blind').refuse('sandbox_screenshot', {}, /made without --gui/);
});

test('doctor says that real VMware is untried, and what cannot work says what to do', async (world) => {
  assert.match(await world.ok(['doctor']), /never been run against real VMware/);
  const refuse = (flags, pattern, env) => world.refuse(['run', ...flags, '--', 'true'], pattern, { env });
  await refuse([], /needs --vmware-vmx/, { CUBBY_VMWARE_VMX: undefined });
  await refuse([], /needs --vmware-user/, { CUBBY_VMWARE_USER: undefined });
  await refuse([], /--vmware-password-file/, { CUBBY_VMWARE_PASSWORD: undefined });
  await refuse(['--vmware-vmx', world.path('missing.vmx')], /--vmware-vmx.*failed: Error: Cannot open VM/);
  await refuse(['--vmware-vmrun', 'missing'], /no missing on the PATH/);
  await refuse(['--vmware-clones-dir', world.path('x'.repeat(90))], /--vmware-clones-dir a path of at most/);
  await refuse(['--disk', '1g'], /cannot enforce --disk/);
  await refuse(['--cpus', '0.5'], /whole number of CPUs/);
  await refuse(['--read', world.transfer], /cannot show host folders/);
  assert.deepEqual(world.stored('sandboxes'), []);
});
