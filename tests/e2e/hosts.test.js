// Awkward hosts, each staged in namespaces of the test's own.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { CUBBY, ROOT, assert, isRoot, test } from '../lib/world.js';

const quote = (word) => `'${word.replaceAll("'", "'\\''")}'`;

/**
 * From now on, cubby runs as an ordinary user on a host that `script` has changed as its root.
 * `launcher` is the command line that starts it there.
 */
function stage(world, script, launcher = [program(world)]) {
  world.prefix = [
    ...(isRoot ? ['setpriv', '--reuid=65534', '--regid=65534', '--clear-groups'] : []),
    'unshare', '--map-user=1000', '--map-group=1000', '--keep-caps', '--mount', 'sh', '-ec', `${script}\nexec "$@"`, 'sh',
    'setpriv', '--inh-caps=-all', '--ambient-caps=-all',
    // The build may be where that user cannot go, so the program's own path is dropped.
    'sh', '-c', `shift; exec ${launcher.map(quote).join(' ')} "$@"`, 'sh',
  ];
  if (isRoot) spawnSync('chown', ['-R', '65534:65534', world.dir]);
}

function program(world, folder = 'bin') {
  for (const name of ['cubby', 'cubby-guest'])
    if (!fs.existsSync(world.path(folder, name)))
      world.write(path.join(folder, name), fs.readFileSync(path.join(path.dirname(CUBBY), name)), 0o755);
  return world.path(folder, 'cubby');
}

/** mount(8) will not work for a user who is not 0, whatever capabilities it has. */
function mount(source, target, type, options = '') {
  const flags = type === 'bind' ? 4096 | 16384 : 0;
  return `python3 -c 'import ctypes, os, sys
a = [os.fsencode(one) for one in sys.argv[1:]]
if ctypes.CDLL(None, use_errno=True).mount(*a[:3], ctypes.c_ulong(${flags}), a[3]):
    sys.exit(f"mount {a}: {os.strerror(ctypes.get_errno())}")' '${source}' '${target}' ${type} '${options}'`;
}

/** Every way in is refused with the fix, and the command runs nowhere. Returns the message. */
async function refusesToRun(world, pattern) {
  const command = `echo ran; touch ${world.path('ran')}`;
  const { stdout, stderr } = await world.refuse(['run', '--', 'sh', '-c', command], pattern);
  assert.equal(stdout, '');
  await world.refuse(['create'], pattern);
  const server = await world.mcp();
  await server.refuse('sandbox_run', { command }, new RegExp(`^unavailable: .*${pattern.source}`));
  assert.deepEqual(await server.call('sandbox_list'), { sandboxes: [] });
  const doctor = await world.cli(['doctor']);
  assert.equal(doctor.status, 1);
  assert.match(doctor.stderr, pattern);
  assert.ok(!fs.existsSync(world.path('ran')));
  return stderr;
}

test('an ordinary user needs no newuidmap, no other program and no subordinate ids', async (world) => {
  const hidden = ['/usr/bin/newuidmap', '/usr/bin/newgidmap', '/etc/subuid', '/etc/subgid'].filter(fs.existsSync);
  stage(world, hidden.map((file) => mount('/dev/null', file, 'bind')).join('\n'), ['env', 'PATH=/nowhere', program(world)]);
  const map = await world.ok(['run', '--', 'sh', '-c', 'echo x > file && chown 5:5 file && cat /proc/self/uid_map']);
  assert.deepEqual(map.trim().split(/\s+/), ['0', '1000', '1']);
});

test('with user namespaces turned off, nothing runs and the switch is named', async (world) => {
  stage(world, 'echo 0 > /proc/sys/user/max_user_namespaces');
  await refusesToRun(world, /cannot make a user namespace.*sysctl -w user\.max_user_namespaces=/);
});

test('with no network namespace to be had, nothing runs on the host network', async (world) => {
  stage(world, 'echo 0 > /proc/sys/user/max_net_namespaces');
  await refusesToRun(world, /cannot make a network namespace.*user\.max_\*_namespaces/);
});

test('with /proc masked as in a container, nothing runs and the mask is named', async (world) => {
  stage(world, mount('/dev/null', '/proc/uptime', 'bind'));
  await refusesToRun(world, /cannot mount proc.*(systempaths=unconfined|unmask=|procMount|Parts of \/proc are covered)/);
});

test('in a chroot, nothing runs and the chroot is named', async (world) => {
  const jail = world.path('jail');
  const shown = ['usr', 'bin', 'lib', 'lib64', 'etc', 'dev', 'proc'].map((name) => `/${name}`).filter(fs.existsSync);
  fs.mkdirSync(jail);
  const mounts = [...shown, world.dir].map((folder) => `mkdir -p ${jail}${folder}\n${mount(folder, jail + folder, 'bind')}`);
  stage(world, `${mounts.join('\n')}\nmkdir -p ${jail}/tmp\nset -- chroot ${jail} "$@"`);
  await refusesToRun(world, /cannot make a user namespace.*inside a chroot/);
});

// A stand-in, since only Ubuntu's kernels have the switch. It is a plain file here, and a filter
// plays AppArmor's part: it lets a user namespace be made, and then refuses unshare() inside it.
const REFUSE_UNSHARE = `
import ctypes, os, platform, struct, sys
number = {"x86_64": 272, "aarch64": 97}[platform.machine()]
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
assert prctl(38, word(1), word(0), word(0), word(0)) == 0
assert prctl(22, word(2), struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
os.execv(sys.argv[1], sys.argv[1:])`;

test('where AppArmor restricts user namespaces, the printed commands install a profile for cubby alone', async (world) => {
  const cubby = program(world, "it's [odd]");
  const calls = world.path('sudo.log');
  world.write('mock/sudo', `#!/bin/sh\necho "$*" >> ${calls}\nif [ "$1" = tee ]; then cat; fi\n`, 0o755);
  world.write('kernel/apparmor_restrict_unprivileged_userns', '1\n');
  world.write('kernel/random/boot_id', fs.readFileSync('/proc/sys/kernel/random/boot_id'));
  stage(world, mount('kernel', '/proc/sys/kernel', 'bind'), ['python3', '-c', REFUSE_UNSHARE, cubby]);
  const message = await refusesToRun(world, /cannot make a network namespace.*AppArmor/);

  const commands = message.split('\n').filter((line) => line.startsWith('  ')).join('\n');
  const pasted = spawnSync('sh', ['-ec', commands], { env: { PATH: `${world.path('mock')}:/usr/bin:/bin` }, encoding: 'utf8' });
  assert.equal(pasted.stdout, `abi <abi/4.0>,\nprofile cubby "${world.dir}/it\\x27s \\x5bodd\\x5d/cubby" flags=(unconfined) { userns, }\n`);
  assert.equal(fs.readFileSync(calls, 'utf8'), 'tee /etc/apparmor.d/cubby\napparmor_parser -r /etc/apparmor.d/cubby\n');
  assert.match(fs.readFileSync(path.join(ROOT, 'packaging/apparmor/cubby'), 'utf8'), /^profile cubby \S+ flags=\(unconfined\) \{\n {2}userns,/m);
});

test('a state directory on an overlay holds temporary sandboxes, and refuses persistent ones', async (world) => {
  for (const name of ['lower', 'upper', 'work', 'merged']) fs.mkdirSync(world.path(name));
  stage(world, mount('overlay', 'merged', 'overlay', 'userxattr,lowerdir=lower,upperdir=upper,workdir=work'));
  const env = { CUBBY_STATE_DIR: world.path('merged/state') };
  const server = await world.mcp([], { env });
  const box = await server.create();
  await box.sh('echo kept > file && echo x >> /etc/passwd');
  assert.equal(await box.sh('cat file'), 'kept\n');
  await server.refuse('sandbox_create', { temporary: false }, /on an overlay.*--state-dir/);
  await box.call('sandbox_destroy');
});

test('a dangling resolv.conf, an empty /etc and no /sys or /dev/tty do not stop a start', async (world) => {
  fs.mkdirSync(world.path('dev'));
  const devices = ['null', 'zero', 'urandom'];
  for (const name of devices) world.write(`dev/${name}`, '');
  stage(world, `${devices.map((name) => mount(`/dev/${name}`, `dev/${name}`, 'bind')).join('\n')}
    ${mount('dev', '/dev', 'bind')}
    ${mount('none', '/sys', 'tmpfs')}
    ${mount('none', '/etc', 'tmpfs')}
    ln -s /run/gone/resolv.conf /etc/resolv.conf
    ln -s /gone /etc/localtime`);
  const script = 'test -c /dev/null && ! test -e /dev/tty && ! test -e /etc/alternatives && id -un';
  assert.equal(await world.ok(['run', '--', 'sh', '-c', script]), 'root\n');
});

test('a granted folder with a mount inside is shown whole, and read-only', async (world) => {
  const granted = path.dirname(world.write('granted/outer', 'outer\n'));
  fs.mkdirSync(world.path('granted/a mount'));
  stage(world, `${mount('none', 'granted/a mount', 'tmpfs')}\necho inner > 'granted/a mount/inner'`);
  const script = `cd ${granted} && cat outer 'a mount/inner' && ! touch 'a mount/new' && ! touch new`;
  assert.equal(await world.ok(['run', '--read', granted, '--', 'sh', '-c', script]), 'outer\ninner\n');
});

test("Fedora's and openSUSE's certificate authorities are shown, without a key among them", async (world) => {
  const shown = ['etc/pki/tls/certs/ab12.0', 'etc/pki/java/cacerts', 'var/lib/ca-certificates/ca-bundle.pem'];
  for (const name of shown) world.write(`host/${name}`, 'authority\n');
  world.write('host/etc/pki/tls/certs/server.pem', '-----BEGIN PRIVATE KEY-----\n');
  spawnSync('cp', ['-r', '/etc/alternatives', '/etc/passwd', world.path('host/etc')]);
  stage(world, `${mount(world.path('host/etc'), '/etc', 'bind')}\n${mount(world.path('host/var/lib'), '/var/lib', 'bind')}`);
  assert.equal(await world.ok(['run', '--', 'sh', '-c', `cd /; cat ${shown.join(' ')}; ls etc/pki/tls/certs`]), `${'authority\n'.repeat(3)}ab12.0\n`);
});

test('nothing is dropped from a large folder of programs that has a mount in it, as on WSL 2', async (world) => {
  fs.mkdirSync(world.path('share/drivers'), { recursive: true });
  for (let i = 0; i < 4200; i++) world.write(`share/${i}`, '');
  stage(world, `${mount(world.path('share'), '/usr/local/share', 'bind')}\n${mount('none', '/usr/local/share/drivers', 'tmpfs')}`);
  assert.equal(await world.ok(['run', '--', 'sh', '-c', 'ls /usr/local/share | wc -l']), '4201\n');
});

test("on NixOS the system's programs are shown, and nothing else of the store", async (world) => {
  const [shell, system, flake] = ['1'.repeat(32) + '-busybox', '2'.repeat(32) + '-system-path', '3'.repeat(32) + '-source'].map((name) => `/nix/store/${name}`);
  const root = world.path('root');
  world.write(`root${shell}/bin/busybox`, fs.readFileSync('/bin/busybox'), 0o755);
  world.write(`root${flake}/secret.nix`, 'made up');
  const links = { 'bin/sh': `${shell}/bin/busybox`, [`${system}/bin/ls`]: `${shell}/bin/busybox`, 'run/current-system/sw': system, lib: 'usr/lib', lib64: 'usr/lib64' };
  for (const [name, target] of Object.entries(links)) {
    fs.mkdirSync(path.dirname(path.join(root, name)), { recursive: true });
    fs.symlinkSync(target, path.join(root, name));
  }
  const shared = ['usr', 'etc', 'proc', 'dev', 'sys', 'tmp'];
  for (const name of shared) fs.mkdirSync(`${root}/${name}`);
  stage(world, `${mount(root, root, 'bind')}
${shared.map((name) => mount(`/${name}`, `${root}/${name}`, 'bind')).join('\n')}
cd ${root}; pivot_root . .; python3 -c 'import ctypes; ctypes.CDLL(None).umount2(b".", 2)'; cd /
printf '${shell}\\n\\n0\\n${flake}\\n\\n0\\n${system}\\n\\n1\\n${shell}\\n' | nix-store --register-validity`);
  const script = 'echo /nix/store/*; /run/current-system/sw/bin/ls /run/current-system/sw/bin; echo ${PATH##*:}; cd /nix/store/1*/bin; : >new';
  const { stdout } = await world.cli(['run', '--', '/bin/sh', '-c', script]);
  assert.equal(stdout, `${shell} ${system}\nls\n/run/current-system/sw/bin\n`);
  assert.deepEqual(fs.readdirSync(`${root}${shell}/bin`), ['busybox']);
});
