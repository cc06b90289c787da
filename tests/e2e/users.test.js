import fs from 'node:fs';
import os from 'node:os';
import { assert, contract, isRoot, test } from '../lib/world.js';

const open = async (world, args, flags) => (await world.mcp(flags)).create(args);

contract('a user is not root, and sudo, su and runuser go both ways', async (world) => {
  const box = await open(world, { user: 'user', env: ['GREETING=hi'] });
  await box.call('sandbox_write_files', { files: [{ path: '~/note', content: 'mine' }] });
  const script = `id -un; id -u; echo $HOME $GREETING; echo more >> ~/note; touch made; echo out > /dev/stdout
    chmod 444 made; (echo x > made) 2>/dev/null || echo refused
    sudo id -u; echo piped | sudo cat; sudo sh -c 'exit 7'; echo $?; sudo sh -c 'echo x > made'; cat made
    sudo su user -c 'id -u; sudo id -u'; sudo runuser -u nobody -- id -u`;
  assert.equal(await box.sh(script), 'user\n1000\n/home/user hi\nout\nrefused\n0\npiped\n7\nx\n1000\n0\n65534\n');
  assert.equal(await box.sh('id -u; echo $HOME', { user: 'root' }), '0\n/root\n');
});

test('a sandbox is root unless it has a project, and then it is the operator', async (world) => {
  assert.equal(await world.ok(['run', '--', 'id', '-u']), '0\n');
  world.write('project/file', 'x');
  const who = await world.ok(['run', '--project', world.path('project'), '--', 'sh', '-c', 'id -un; id -u; echo $HOME; stat -c %u file; touch ~/x']);
  assert.equal(who, isRoot ? 'root\n0\n/root\n0\n' : `${os.userInfo().username}\n${process.getuid()}\n${world.env.HOME}\n${process.getuid()}\n`);
  await world.ok(['create', 'kept']);
  assert.equal(await world.ok(['exec', 'kept', '--', 'su', '-', 'user', '-c', 'whoami; pwd']), 'user\n/home/user\n');
  assert.equal(await world.ok(['exec', '--user', 'user', 'kept', '--', 'id', '-u']), '1000\n');
  assert.equal(await world.ok(['exec', 'kept', '--', 'id', '-u'], { env: { CUBBY_USER: 'user' } }), '0\n');
  await (await world.mcp()).refuse('sandbox_create', { env: ['PATH'] }, /NAME=VALUE/);
});

test('sudo passes on signals and terminals, and what it starts belongs to the job', async (world) => {
  const box = await open(world, { user: 'user' });
  assert.equal(await box.sh(`sudo sh -c 'trap "echo term; exit 9" TERM; touch up; sleep 600 & wait' &
    until [ -e up ]; do sleep 0.05; done; kill $!; wait $!; echo $?`), 'term\n9\n');
  await box.sh('sleep 0.2; sudo tee typed', { terminal: true, stdin: 'ahead\n' });
  assert.equal(await box.sh('cat typed'), 'ahead\n');
  const { job_id } = await box.call('sandbox_start', { command: 'sudo -i', terminal: true });
  const say = (text, more) => box.call('sandbox_input', { job_id, text, wait_seconds: 60, ...more });
  await say('', { until: '# ' });
  await say('echo $((6 * 7)) $PWD > /dev/tty; sleep 601\n', { until: '42 /root' });
  await box.sh('until sudo pgrep -fx "sleep 601"; do sleep 0.05; done');
  await say('', { keys: 'ctrl+c', until: '# ' });
  await say('sleep 602 >/dev/null 2>&1 & disown; exit 3\n', { wait_seconds: 0 });
  assert.equal((await box.call('sandbox_check', { job_id, wait_seconds: 60 })).exit_code, 3);
  await box.sh('until sudo pgrep -f "sleep 60[2]"; do sleep 0.05; done');
  await box.call('sandbox_stop', { job_id });
  assert.equal((await box.run('sudo pgrep -f "sleep 60[2]"')).exit_code, 1);
});

test("a user's jobs see each other, have no capabilities, and can make no namespace", async (world) => {
  const box = await open(world, { user: 'user' });
  await box.call('sandbox_start', { args: ['sleep', '603'] });
  await box.sh('until pgrep -f "sleep 60[3]"; do sleep 0.05; done');
  assert.match(await box.sh('grep -E "Cap(Eff|Prm)" /proc/self/status; ls /proc/self/fd'), /^CapPrm:\s0{16}\nCapEff:\s0{16}\n0\n1\n2\n3\n$/);
  for (const command of ['unshare -U true', 'sudo unshare -U true', 'sudo nsenter --net=/proc/self/ns/net true', 'sudo cat /proc/1/maps'])
    assert.notEqual((await box.run(command)).exit_code, 0, command);
});

test('a job that gave up rights cannot get them back through sudo', async (world) => {
  const box = await open(world, { user: 'user' });
  await box.call('sandbox_start', { args: ['sleep', '600'] });
  const write = (env) => box.run('sudo touch /etc/made', { env });
  assert.match((await write(['CUBBY_RESTRICT_WRITES=/tmp'])).stderr, /may not change its user/);
  await box.sh('test ! -e /etc/made');
  assert.equal((await write([])).exit_code, 0);
});

test('PostgreSQL refuses root and runs as a user', async (world) => {
  const bin = `/usr/lib/postgresql/${fs.readdirSync('/usr/lib/postgresql')[0]}/bin`;
  const box = await open(world);
  assert.match((await box.run(`${bin}/initdb db`)).stderr, /cannot be run as root/);
  await box.sh(`${bin}/initdb -N db && ${bin}/pg_ctl -D db -o "-k /tmp" -l log -w start`, { user: 'user' });
  assert.equal(await box.sh(`sudo -u user ${bin}/psql -h /tmp -Atc "select current_user" postgres`), 'user\n');
});

test('chown fails where it would anywhere', async (world) => {
  const box = await open(world);
  const errors = `python3 -c '
import os, errno
open("there", "w"); os.symlink("nowhere", "link") if not os.path.islink("link") else 0
for call in (lambda: os.chown("missing", 5, 5), lambda: os.fchown(99, 5, 5), lambda: os.chown("there/x", 5, 5),
             lambda: os.chown("link", 5, 5), lambda: os.lchown("link", 5, 5), lambda: os.chown("there", 5, 5)):
    try: call(); print("ok")
    except OSError as error: print(errno.errorcode[error.errno])'`;
  assert.equal(await box.sh(errors), 'ENOENT\nEBADF\nENOTDIR\nENOENT\nok\nok\n');
  assert.match((await box.run('touch own; chown 5 own', { user: 'user' })).stderr, isRoot ? /changing ownership/ : /not permitted/);
});
