// Watched limits and the host's reserve. Every load stops by itself, and fills only a tmpfs of its own.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { assert, eventually, isRoot, sleep, test } from '../lib/world.js';

const MIB = 1 << 20;
const HOST_IS_FULL = /host's disk is nearly full/;

/** Puts the state directory on a tmpfs, and returns its path as this process can reach it. */
async function smallDisk(world, options) {
  fs.mkdirSync(world.state);
  const holder = spawn('unshare', [...isRoot ? [] : ['-c', '--keep-caps'], '-m', 'sh', '-c',
    `mount -t tmpfs -o ${options},mode=700 none "$0" && echo && exec cat`, world.state]);
  await once(holder.stdout, 'data');
  world.prefix = ['nsenter', '-t', `${holder.pid}`, ...isRoot ? [] : ['-U', '--preserve-credentials'], '-m', `--wd=${world.dir}`];
  const path = `/proc/${holder.pid}/root${world.state}`;
  world.cleanups.push(async () => {
    fs.rmSync(`${path}/other`, { force: true });
    for (const id of fs.readdirSync(`${path}/sandboxes`)) await world.cli(['rm', '--discard', id]);
    holder.stdin.end();
  });
  return { path, free: () => fs.statfsSync(path).bavail * fs.statfsSync(path).bsize / MIB };
}

// At most 400 MiB, at about the speed of a disk, so that a busy machine's watch can keep up.
const STEADILY = 'for i in $(seq 100); do head -c 4M /dev/zero >> /tmp/big || exit; sleep 0.01; done';

for (const [how, command] of Object.entries({ writes: STEADILY, fallocate: 'fallocate -l 290M /tmp/big' })) {
  test(`a sandbox whose ${how} would fill the host's disk is stopped short, told why, and can be cleared up`, { needs: 'native' }, async (world, t) => {
    const disk = await smallDisk(world, 'size=300m');
    world.write('project/file', 'old\n');
    const server = await world.mcp(['--project', world.path('project')]);
    const box = await server.create();
    await box.sh('echo new > file');
    const { job_id } = await box.call('sandbox_start', { command: 'sleep 600' });
    const outcome = await box.run(command);
    t.diagnostic(`${disk.free()} MiB left`);
    assert.equal(outcome.limit, 'disk');
    assert.match(outcome.notes.join(), HOST_IS_FULL);
    assert.doesNotMatch(outcome.notes.join(), /10 GiB/);
    assert.ok(disk.free() > 10 && disk.free() < 70, `${disk.free()} MiB are left`);
    await box.refuse('sandbox_write_files', { files: [{ path: '/tmp/more', content: 'x'.repeat(8 * MIB) }] }, HOST_IS_FULL);

    assert.match(await world.ok(['diff', box.id]), /^\+new$/m);
    await world.ok(['cp', `${box.id}:file`, world.path('saved')]);
    assert.equal(fs.readFileSync(world.path('saved'), 'utf8'), 'new\n');
    await box.call('sandbox_delete_files', { paths: ['/tmp/big'] });
    assert.equal((await box.run('head -c 100M /dev/zero > /tmp/fits')).exit_code, 0);
    assert.equal((await box.call('sandbox_check', { job_id })).status, 'running');
    await box.call('sandbox_destroy', { discard: true });
    await eventually(() => disk.free() > 280, 'the space to return');
  });
}

test('sandboxes share the reserve, and output and empty files stay out of it too', { needs: 'native' }, async (world) => {
  const disk = await smallDisk(world, 'size=300m,nr_inodes=20000');
  const server = await world.mcp();
  const boxes = [await server.create(), await server.create(), await server.create()];
  const touching = await boxes[0].run('mkdir many; cd many; for i in $(seq 200); do touch $(seq -f $i-%g 100); sleep 0.01; done');
  assert.match(touching.notes.join(), HOST_IS_FULL);
  assert.ok(fs.statfsSync(disk.path).ffree > 500);
  await boxes[0].sh('rm -r many');
  for (const box of boxes) assert.equal((await box.run(STEADILY)).limit, 'disk');
  assert.equal((await boxes[0].run('yes | head -c 100M')).exit_code, 0);
  assert.ok(disk.free() > 10, `${disk.free()} MiB are left`);
});

test('a disk that something else filled is reported as that, and work can still be saved and deleted', { needs: 'native' }, async (world) => {
  const disk = await smallDisk(world, 'size=100m');
  world.write('project/file', 'old\n');
  for (const id of ['box', 'stopped']) {
    await world.ok(['create', '--project', world.path('project'), id]);
    await world.ok(['exec', id, '--', 'sh', '-c', 'echo new > file; head -c 3M /dev/zero > /tmp/own']);
  }
  await world.ok(['checkpoint', 'stopped', 'stops-it']);
  const box = (await world.mcp(['--project', world.path('project')])).use('box');
  const { job_id } = await box.call('sandbox_start', { command: 'sleep 600' });
  const fill = () => assert.throws(() => fs.appendFileSync(`${disk.path}/other`, Buffer.alloc(100 * MIB)), /ENOSPC/);
  fill();
  const outcome = await box.run('head -c 1M /dev/zero > /tmp/more');
  assert.equal(outcome.limit, 'disk');
  assert.match(outcome.notes.join(), HOST_IS_FULL);
  assert.equal((await box.call('sandbox_check', { job_id })).status, 'running');
  for (const id of ['box', 'stopped']) {
    fill();
    assert.match(await world.ok(['diff', id]), /^\+new$/m);
    await world.ok(['cp', `${id}:file`, world.path(id)]);
    await world.ok(['exec', id, '--', 'rm', '/tmp/own']);
    fill();
    await world.ok(['rm', '--discard', id]);
  }
});

for (const [how, command] of Object.entries({
  'in turn': 'for i in $(seq 12); do fallocate -l 190M big$i; done',
  'at once': 'for i in $(seq 12); do fallocate -l 190M big$i & done; wait',
  'in small pieces': `python3 -c "import os
for i in range(900): os.posix_fallocate(os.open(f'big{i % 20}', os.O_CREAT | os.O_RDWR), i // 20 << 20, 1 << 20)"`,
})) {
  test(`a burst of fallocate, ${how}, stays within one and a half times the limit`, { needs: 'native' }, async (world, t) => {
    const box = await (await world.mcp(['--disk', '200m'])).create();
    assert.equal(box.info.limits.disk_mb, 200);
    const outcome = await box.run(command);
    const used = +await box.sh('du -sm | cut -f1');
    t.diagnostic(`${used} MiB`);
    assert.ok(used <= 300, `${used} MiB`);
    assert.equal(outcome.limit, 'disk');
  });
}

test('fallocate is seen while the host frees as much as it takes', { needs: 'native' }, async (world) => {
  const disk = await smallDisk(world, 'size=600m');
  fs.writeFileSync(`${disk.path}/other`, Buffer.alloc(250 * MIB));
  const box = await (await world.mcp(['--disk', '50m'])).create();
  await box.sh('true');
  fs.truncateSync(`${disk.path}/other`);
  const outcome = await box.run('for i in $(seq 20); do fallocate -l 10M big$i; done');
  assert.equal(outcome.limit, 'disk');
  assert.ok(+await box.sh('du -sm | cut -f1') <= 100);
});

test('a quick burst is seen while the host frees more than it takes', { needs: 'native' }, async (world) => {
  const other = world.write('other', Buffer.alloc(100 * MIB));
  const box = await (await world.mcp(['--disk', '32m'])).create();
  await box.call('sandbox_start', { command: 'sleep 600' });
  const TMPFS = 0x01021994; // The kernel counts no writes to one.
  if (fs.statfsSync(other).type !== TMPFS) fs.truncateSync(other);
  assert.equal((await box.run('for i in 1 2 3; do head -c 15M /dev/zero > big$i; done')).limit, 'disk');
});

test('fallocate within the limit gives real space, and its usual errors', { needs: 'native' }, async (world) => {
  const box = await (await world.mcp(['--disk', '200m'])).create();
  assert.equal(await box.sh('printf kept > a; fallocate -l 64M a; fallocate -l 64M a; head -c 4 a; stat -c " %s" a; du -m a | cut -f1')
    .then((text) => text.replace('65\n', '64\n')), `kept ${64 * MIB}\n64\n`);
  assert.equal(await box.sh('python3 -', { stdin: `
import ctypes, errno, os, resource, threading
def attempt(fd, size):
    try: os.posix_fallocate(fd, 0, size); print(os.fstat(fd).st_blocks * 512 >= size)
    except OSError as error: print(errno.errorcode[error.errno])
new = lambda name: os.open(name, os.O_CREAT | os.O_RDWR)
thread = threading.Thread(target=attempt, args=[new('b'), 8 << 20]); thread.start(); thread.join()
attempt(os.memfd_create(''), 8 << 20)
attempt(os.open('b', os.O_RDONLY), 16 << 20)
attempt(99, 1)
ctypes.CDLL(None).prctl(4, 0) # No longer dumpable.
attempt(new('c'), 8 << 20)
ctypes.CDLL(None).prctl(4, 1)
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
attempt(new('d'), 8 << 20)
print(os.path.getsize('b') >> 20, os.path.getsize('d'))` }), 'True\nTrue\nEBADF\nEBADF\nTrue\nEFBIG\n8 0\n');
});

test('many processes that grow at once stay within one and a half times the memory limit', { needs: 'native' }, async (world, t) => {
  const box = await (await world.mcp()).create({ memory_mb: 256 });
  assert.equal(box.info.limits.memory_mb, 256);
  // Each writes its number for every megabyte that it takes. A death is that number plus 60.
  // They take about 800 MB a second in all, so that a busy machine's watch can keep up.
  const outcome = await box.run('python3 -', { stdin: `
import os, time
tally = os.open('tally', os.O_CREAT | os.O_WRONLY | os.O_APPEND)
go, ready = os.pipe()
children = {}
for number in range(60):
    if pid := os.fork(): children[pid] = number; continue
    os.close(ready); os.read(go, 1); held = []
    for _ in range(40): held.append(b'x' * (1 << 20)); os.write(tally, bytes([number])); time.sleep(0.07)
    time.sleep(1); os._exit(0)
os.close(ready)
for _ in range(60): os.write(tally, bytes([children[os.wait()[0]] + 60]))` });
  const held = Array(60).fill(0);
  let peak = 0;
  for (const event of Buffer.from(await box.sh('base64 tally'), 'base64')) {
    held[event % 60] = event < 60 ? held[event] + 1 : 0;
    peak = Math.max(peak, held.reduce((sum, one) => sum + one));
  }
  t.diagnostic(`${peak} MiB`);
  assert.equal(outcome.limit, 'memory');
  assert.ok(peak <= 384, `${peak} MiB`);
});

test('the watch sleeps while a sandbox has no processes', { needs: 'native' }, async (world) => {
  const box = await (await world.mcp(['--disk', '16m'])).create({ memory_mb: 64 });
  await box.run('head -c 15M /dev/zero | tee a > b');
  const keeper = world.processes().find((one) => one.name === 'cubby-keeper');
  const wakes = () => /^voluntary_ctxt_switches:.*/m.exec(fs.readFileSync(`/proc/${keeper.pid}/status`, 'utf8'))[0];
  await eventually(async () => {
    const before = wakes();
    await sleep(1000);
    return wakes() === before;
  }, 'a second in which the keeper does not wake', 30_000);
});
