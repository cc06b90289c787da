import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { assert, contract, eventually, has, seeded, sleep, test } from '../lib/world.js';

const save = (box, name, more) => box.call('sandbox_checkpoint', { name, ...more });
const restore = (box, name) => box.call('sandbox_restore', { name });

contract('a restore brings back files, deletions and modes, and says what it stopped', { needs: 'checkpoints' }, async (world) => {
  const server = await world.mcp();
  const box = await server.create();
  await box.sh('echo one > file; mkdir -p gone/deep; touch gone/deep/x /root/own');
  const first = await save(box, 'first');
  assert.deepEqual([first.checkpoints, first.processes_stopped], [['first'], true]);
  assert.match(first.notes[0], /was stopped/);
  assert.equal((await save(box, 'same')).processes_stopped, false);

  await box.sh('echo two > file; chmod 700 file; rm -r gone /root/own');
  await save(box, 'second');
  const look = () => box.sh('cat file; stat -c %a file; find . /root/own -type f 2>/dev/null | sort');
  await box.sh('touch unsaved; sleep 600 &');
  assert.deepEqual((await restore(box, 'first')).checkpoints, ['first', 'same', 'second']);
  assert.equal((await box.run('pgrep sleep')).exit_code, 1);
  assert.equal(await look(), 'one\n644\n./file\n./gone/deep/x\n/root/own\n');
  await restore(box, 'second');
  assert.equal(await look(), 'two\n700\n./file\n');

  await box.call('sandbox_reset');
  assert.equal(await box.sh('ls'), '');
  await restore(box, 'same');
  assert.equal(await box.sh('cat file'), 'one\n');
  assert.deepEqual((await server.call('sandbox_list')).sandboxes[0].checkpoints, ['first', 'same', 'second']);
});

test('a refused checkpoint, restore or fork stops nothing and loses nothing', { needs: 'checkpoints' }, async (world) => {
  const server = await world.mcp();
  const box = await server.create();
  await save(box, 'taken');
  await box.sh('echo mine > file; sleep 600 &');
  await box.refuse('sandbox_checkpoint', { name: 'taken' }, /^already_exists: .*replace: true/);
  for (const name of ['../up', 'a@b', '-flag', 'a b', 'x'.repeat(64)])
    await box.refuse('sandbox_checkpoint', { name }, /^invalid_argument: .*not a checkpoint name/);
  await box.refuse('sandbox_restore', { name: 'missing' }, /^not_found: .*its newest are taken/);
  await server.refuse('sandbox_create', { from: `${box.id}@missing` }, /^not_found: .*no checkpoint/);
  await server.refuse('sandbox_create', { from: 'nobody' }, /^not_found: there is no sandbox/);
  await server.refuse('sandbox_create', { from: box.id, sandbox_id: box.id }, /^already_exists/);
  await server.refuse('sandbox_create', { from: box.id, image: 'other' }, /^invalid_argument: a fork takes 'image'/);
  assert.equal(await box.sh('cat file; pgrep -c sleep'), 'mine\n1\n');

  await save(box, 'taken', { replace: true });
  await box.sh('rm file');
  await restore(box, 'taken');
  assert.equal(await box.sh('cat file'), 'mine\n');
});

contract('forks are independent and outlive their parent, and then their space is freed', { needs: 'checkpoints' }, async (world) => {
  const server = await world.mcp();
  const parent = await server.create({ memory_mb: 300 });
  await parent.sh('echo parent > file');
  const forks = [];
  for (let i = 0; i < 3; i++) forks.push(await server.create({ from: parent.id }));
  assert.match(forks[0].info.notes.join(), /was stopped for the copy/);
  assert.equal(forks[0].info.limits.memory_mb, 300);
  for (const [i, fork] of forks.entries()) await fork.sh(`echo ${i} >> file`);
  assert.equal(await parent.sh('cat file'), 'parent\n');
  await parent.call('sandbox_destroy');
  await eventually(() => !world.stored('trash').length, 'the parent to be deleted');
  for (const [i, fork] of forks.entries()) {
    await fork.call('sandbox_restart');
    assert.equal(await fork.sh('cat file'), `parent\n${i}\n`);
  }
  if (has('native')) assert.equal(world.stored('frozen').length, 1);
  for (const fork of forks) await fork.call('sandbox_destroy');
  await eventually(() => !world.stored('frozen').length, 'the shared layer to be freed');
});

test("a fork stays under the server's ceiling", { needs: 'native' }, async (world) => {
  const data = world.path('data');
  world.write('data/file', 'granted');
  await world.ok(['create', '--read', data, '--memory', '512m', 'wide']);
  await (await world.mcp()).refuse('sandbox_create', { from: 'wide' }, /^denied: .*this server was not given/);
  const server = await world.mcp(['--read', data, '--memory', '128m', '--max-memory', '256m']);
  const fork = await server.create({ from: 'wide' });
  assert.equal(fork.info.limits.memory_mb, 256);
  assert.equal(await fork.sh(`cat ${data}/file`), 'granted');
  await server.refuse('sandbox_create', { from: 'wide', memory_mb: 512 }, /^denied: .*--max-memory/);
});

contract("a fork keeps its source's network, and a tool cannot fork more than it may have", { needs: 'checkpoints' }, async (world) => {
  await world.ok(['create', '--network', 'web', '--allow-host', 'one.test', 'online']);
  await (await world.mcp(['--network', 'none'])).refuse('sandbox_create', { from: 'online' }, /^denied: .*more network/);
  const server = await world.mcp();
  assert.deepEqual((await server.create({ from: 'online' })).info.allow_hosts, ['one.test']);
  assert.equal((await server.create({ from: 'online', network: 'none' })).info.network, 'none');
  await world.refuse(['create', '--from', 'online', '--max-network', 'none'], /over the ceiling/);
  await world.ok(['create', '--from', 'online', 'copy']);
  const { sandboxes } = await server.call('sandbox_list');
  assert.deepEqual(sandboxes.find((entry) => entry.sandbox_id === 'copy').allow_hosts, ['one.test']);
});

test('three hundred checkpoints in a row keep working', { needs: 'native' }, async (world) => {
  const box = await (await world.mcp()).create();
  for (let i = 0; i < 300; i++) {
    await box.sh(`echo ${i} >> log; rm -rf dir${i - 1}; mkdir -p keep dir${i}; touch dir${i}/x keep/${i}; rm -f keep/${i - 40}`);
    await save(box, `c${i}`);
  }
  const look = () => box.sh('wc -l < log; ls -d dir*; ls keep | wc -l');
  assert.equal(await look(), '300\ndir299\n40\n');
  const lowers = /lowerdir=([^,]*)/.exec(await box.sh("grep ' / overlay' /proc/mounts"))[1];
  assert.ok(lowers.split(':').length < 40, lowers);
  for (const i of [0, 16, 17, 150, 257]) {
    await restore(box, `c${i}`);
    assert.equal(await look(), `${i + 1}\ndir${i}\n${Math.min(i + 1, 40)}\n`);
  }
  await box.call('sandbox_destroy');
  await eventually(() => !world.stored('frozen').length, 'every layer to be freed');
});

test('checkpoints count towards the disk limit until they are deleted', { needs: 'native' }, async (world) => {
  const box = await (await world.mcp(['--disk', '16m'])).create();
  await save(box, 'empty');
  await box.sh('head -c 14M /dev/zero > big');
  await save(box, 'big');
  await restore(box, 'empty');
  const files = [{ path: 'more', content: 'x'.repeat(4 << 20) }];
  await box.refuse('sandbox_write_files', { files }, /^limit_exceeded/);
  await save(box, 'big', { delete: true });
  await eventually(async () => !(await box.raw('sandbox_write_files', { files })).isError, 'room');
  await eventually(() => world.stored('frozen').length === 1, 'the big layer to be freed');
});

test('deleting the last checkpoint frees the files that were deleted since', { needs: 'native' }, async (world) => {
  const box = await (await world.mcp()).create();
  await box.sh('echo kept > small; touch big');
  await save(box, 'one');
  await box.sh('rm big; echo more >> small');
  const stored = () => spawnSync('find', [world.state, '-name', 'big', '-type', 'f']).stdout.length;
  assert.ok(stored());
  assert.deepEqual((await save(box, 'one', { delete: true })).checkpoints, []);
  await eventually(() => !stored(), 'the file to be freed');
  assert.equal(await box.sh('ls; cat small'), 'small\nkept\nmore\n');
});

test('a checkpoint that is replaced again and again holds one copy, and what shares its layers stays whole', { needs: 'native' }, async (world) => {
  const server = await world.mcp();
  const box = await server.create();
  await box.sh('echo base > data; touch doomed');
  await save(box, 'base');
  let fork;
  for (let i = 0; i < 12; i++) {
    await box.sh(`echo ${i} > data; rm -f doomed; touch mark${i}`);
    await save(box, 'latest', { replace: true });
    if (i === 4) fork = await server.create({ from: `${box.id}@latest` });
  }
  const copies = () => new Set(`${spawnSync('find', [world.state, '-name', 'data', '-type', 'f', '-printf', '%i ']).stdout}`.trim().split(' ')).size;
  await eventually(() => copies() === 3, 'only the copies of base, latest and the fork to be left', 30_000);
  const look = (one) => one.sh('cat data; ls | wc -l');
  assert.equal(await look(fork), '4\n6\n');
  await restore(box, 'base');
  assert.equal(await look(box), 'base\n2\n');
  await restore(box, 'latest');
  assert.equal(await look(box), '11\n13\n');
});

test('killing the replacement of a checkpoint leaves the old one or the new one', { needs: 'native' }, async (world) => {
  const random = seeded();
  const sh = (id, command) => world.ok(['exec', id, '--', 'sh', '-c', command]);
  await world.ok(['create', 'box']);
  await sh('box', 'echo kept > old; echo 0 | tee a > b');
  await world.ok(['checkpoint', 'box', 'one']);
  for (let i = 1; i <= 12; i++) {
    await sh('box', `echo ${i} | tee a > b`);
    const child = world.spawn(['checkpoint', '--replace', 'box', 'one']);
    await sleep(random.below(40));
    child.kill('SIGKILL');
    await child.done;
    assert.equal(await sh('box', 'cat old a b'), `kept\n${i}\n${i}\n`);
    await world.ok(['restore', 'box', 'one']);
    assert.match(await sh('box', 'cat old a b'), /^kept\n(\d+)\n\1\n$/);
  }
});

test('a folder from before a checkpoint is renamed with all that it has', { needs: 'native' }, async (world) => {
  const box = await (await world.mcp()).create();
  await box.sh('mkdir -p old/in/most other; echo a > old/in/most/f; ln -s f old/in/most/l; mkfifo old/p; ' +
    'touch old/gone other/o; chmod 555 old/in; touch -d 2001-02-03 old/in old/in/most/f');
  await save(box, 'before');
  const list = (top) => box.sh(`cd ${top}; find . -mindepth 1 -printf '%p %y %m %TY\\n' | sort`);
  await box.sh('rm old/gone; echo b > old/new');
  const before = await list('old');
  // What is open stays connected to its file.
  await box.sh(`exec 5>> old/new; python3 -c 'import os; os.rename("old/", "/tmp/moved")'; echo c >&5`);
  assert.equal(await list('/tmp/moved'), before);
  assert.equal(await box.sh('ls -A; cat /tmp/moved/new'), 'other\nb\nc\n');
  const exchange = 'import ctypes; exit(ctypes.CDLL(None).renameat2(-100, b"/tmp/moved", -100, b"other", 2))';
  assert.equal(await box.sh(`python3 -c '${exchange}' && ls /tmp/moved`), 'o\n');
});

test("the process that helps with renames uses only a workload's capabilities", { needs: 'native' }, async (world) => {
  const box = await (await world.mcp()).create();
  await save(box, 'layered');
  // The rename is answered only after the reaper has settled in.
  await box.sh('touch a; mv a b; sleep 600 &');
  const named = (name) => world.processes().find((one) => one.name === name);
  const above = (child) => world.processes().find((one) => one.pid === child.parent);
  const sleeper = await eventually(() => named('sleep'), 'the workload');
  const [workload, reaper, guest] = [sleeper, above(sleeper), above(above(sleeper))]
    .map(({ pid }) => /CapEff:.*/.exec(fs.readFileSync(`/proc/${pid}/status`, 'utf8'))[0]);
  assert.equal(reaper, workload);
  assert.notEqual(guest, workload);
});

contract('the command line saves, restores and forks', { needs: 'checkpoints' }, async (world) => {
  const sh = (id, command) => world.ok(['exec', id, '--', 'sh', '-c', command]);
  await world.ok(['create', 'box']);
  await sh('box', 'echo one > file');
  assert.match((await world.cli(['checkpoint', 'box', 'one'])).stderr, /every process in 'box' was stopped/);
  await sh('box', 'echo two > file');
  await world.ok(['create', '--from', 'box@one', 'old']);
  await world.ok(['create', '--from', 'box', 'new']);
  await world.refuse(['create', '--from', 'box', '--read', world.home], /a fork takes 'read'/);
  await world.ok(['restore', 'box', 'one']);
  assert.deepEqual(await Promise.all(['box', 'old', 'new'].map((id) => sh(id, 'cat file'))), ['one\n', 'one\n', 'two\n']);
  await world.ok(['checkpoint', '--delete', 'box', 'one']);
  await world.refuse(['restore', 'box', 'one'], /it has none/);
});

test('a checkpoint whose files had not moved yet is finished by the next use', { needs: 'native' }, async (world) => {
  await world.ok(['create', 'box']);
  await world.ok(['exec', 'box', '--', 'sh', '-c', 'echo safe > file']);
  await world.ok(['checkpoint', 'box', 'one']);
  const folder = `${world.state}/sandboxes/box`;
  const record = JSON.parse(fs.readFileSync(`${folder}/record.json`));
  const layer = `${world.state}/frozen/${record.snapshot}`;
  for (const [command, id] of [[['create', '--from', 'box@one', 'fork'], 'fork'], [['list'], 'box']]) {
    fs.renameSync(`${layer}/files`, `${folder}/${record.frozen_upper}`);
    await world.ok(command);
    assert.equal(await world.ok(['exec', id, '--', 'cat', 'file']), 'safe\n');
  }

  fs.unlinkSync(`${layer}/info`);
  fs.symlinkSync('2 of a later kind', `${layer}/info`);
  await world.refuse(['restart', 'box'], /made by a newer cubby/);
});

test('killing a checkpoint or restore leaves the old state or the new one', { needs: 'native' }, async (world) => {
  const random = seeded();
  const sh = (command) => world.ok(['exec', 'box', '--', 'sh', '-c', command]);
  const killed = async (args) => {
    const child = world.spawn(args);
    await sleep(random.below(12));
    child.kill('SIGKILL');
    await child.done;
  };
  await world.ok(['create', 'box']);
  await sh('echo base | tee a > b');
  await world.ok(['checkpoint', 'box', 'base']);
  for (let i = 0; i < 15; i++) {
    await sh(`echo ${i} | tee a > b`);
    await killed(['checkpoint', 'box', `c${i}`]);
    assert.equal(await sh('cat a b'), `${i}\n${i}\n`);
    await killed(['restore', 'box', 'base']);
    assert.match(await sh('cat a b'), new RegExp(`^(base|${i})\n\\1\n$`));
  }
  for (const name of JSON.parse(await world.ok(['list', '--json'])).sandboxes[0].checkpoints.slice(1)) {
    await world.ok(['restore', 'box', name]);
    assert.equal(await sh('cat a'), `${name.slice(1)}\n`);
  }
  await world.ok(['rm', 'box']);
  await eventually(async () => await world.ok(['list']) && !world.stored('frozen').length, 'the layers to be freed');
});
