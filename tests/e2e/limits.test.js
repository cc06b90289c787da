// Each test first checks that its limit is in force, and each load stops by itself without one.
import { assert, contract, eventually, has, test } from '../lib/world.js';

const ALLOCATE = (mib) => `python3 -c "import time; held = [b'x' * (1 << 20) for _ in range(${mib})]; time.sleep(2); print('done')"`;

contract('memory: the outcome names the limit, and the sandbox survives', async (world) => {
  const box = await (await world.mcp()).create({ memory_mb: 256 });
  assert.equal(box.info.limits.memory_mb, 256);
  assert.match(box.info.limits.enforced_by.memory, /^(cgroup|best effort|engine|machine)$/);
  const { job_id } = await box.call('sandbox_start', { command: 'sleep 600' });
  const outcome = await box.run(ALLOCATE(1024));
  assert.deepEqual([outcome.limit, outcome.exit_code, outcome.stdout], ['memory', 137, '']);
  assert.match(outcome.notes.join(), /256 MiB/);
  const modest = await box.run(ALLOCATE(48));
  assert.deepEqual([modest.stdout, modest.limit], ['done\n', undefined]);
  assert.equal((await box.call('sandbox_check', { job_id })).status, 'running');
});

for (const [how, stdin] of Object.entries({
  'a thread that outlives the first': `import ctypes, threading, time
def hold(): time.sleep(0.2); held = b'x' * (200 << 20); time.sleep(20)
threading.Thread(target=hold).start(); ctypes.CDLL(None).syscall(60 if __import__('platform').machine() == 'x86_64' else 93, 0)`,
  'a file in memory': `import os, time
fd = os.memfd_create('')
for _ in range(200): os.write(fd, bytes(1 << 20))
time.sleep(20)`,
})) {
  test(`memory held by ${how} counts`, { needs: 'native' }, async (world) => {
    const box = await (await world.mcp()).create({ memory_mb: 64 });
    assert.equal(box.info.limits.memory_mb, 64);
    assert.equal((await box.run('python3 -', { stdin })).limit, 'memory');
  });
}

test('memory: the limit holds among hundreds of sleeping processes, which are spared', { needs: 'native' }, async (world) => {
  const box = await (await world.mcp()).create({ memory_mb: 256 });
  assert.equal(box.info.limits.memory_mb, 256);
  await box.call('sandbox_start', { command: 'for i in $(seq 200); do sleep 600 & done; wait' });
  const sleepers = () => box.sh('grep -lsx sleep /proc/[0-9]*/comm | wc -l');
  await eventually(async () => await sleepers() === '200\n', 'the sleepers');

  const outcome = await box.run(ALLOCATE(1024));
  assert.deepEqual([outcome.limit, outcome.stdout], ['memory', '']);
  assert.equal(await sleepers(), '200\n');
});

test('memory: shared memory cannot starve the sandbox, and address space is free', { needs: 'native' }, async (world) => {
  const box = await (await world.mcp()).create({ memory_mb: 64 });
  assert.match((await box.run('head -c 200M /dev/zero > /dev/shm/big')).stderr, /No space left/);
  await box.sh('rm /dev/shm/big; python3 -c "import mmap; mmap.mmap(-1, 1 << 36, mmap.MAP_PRIVATE, 0)"');
});

test('a call cannot go over the ceiling', async (world) => {
  const server = await world.mcp(['--max-memory', '256m', '--cpus', '1']);
  await server.refuse('sandbox_create', { memory_mb: 257 }, /^denied: .*--max-memory/);
  await server.refuse('sandbox_create', { cpus: 2 }, /^denied: .*--cpus/);
  assert.equal((await server.create()).info.limits.memory_mb, 256);
});

contract('processes: the outcome names the limit, and the next call works', async (world) => {
  const box = await (await world.mcp(['--pids', '64'])).create();
  assert.equal(box.info.limits.pids, 64);
  if (has('native')) assert.equal(await box.sh('ulimit -Hu'), '64\n');
  const start = (count, how) => box.run('python3 -', { stdin: `
import subprocess, threading, time
try:
    for _ in range(${count}): ${how}
    time.sleep(${count > 64 ? 20 : 0}); print('all')
except (OSError, RuntimeError): print('refused', flush=True); time.sleep(0.5)` });
  for (const how of ["subprocess.Popen(['sleep', '30'])", 'threading.Thread(target=time.sleep, args=[30], daemon=True).start()']) {
    const outcome = await start(200, how);
    // Where the limit is only watched, the command is stopped instead.
    assert.deepEqual([outcome.stdout, outcome.limit], [box.info.limits.enforced_by.pids === 'best effort' ? '' : 'refused\n', 'processes']);
    const next = await box.run('pgrep -c sleep; seq 200 | xargs -n1 true');
    assert.deepEqual([next.stdout, next.exit_code, next.limit], ['0\n', 0, undefined]);
  }
  assert.equal((await start(20, "subprocess.Popen(['sleep', '1'])")).stdout, 'all\n');
});

test('processes: a job that fills the limit can still be stopped', async (world) => {
  const box = await (await world.mcp(['--pids', '32'])).create();
  assert.equal(box.info.limits.pids, 32);
  if (has('native')) assert.equal(await box.sh('ulimit -Hu'), '32\n');
  const { job_id } = await box.call('sandbox_start', { command: 'for i in $(seq 100); do sleep 60 & done; wait' });
  await eventually(async () => (await box.call('sandbox_check', { job_id })).limit === 'processes', 'the limit');
  await box.call('sandbox_write_files', { files: [{ path: 'still', content: 'works' }] });
  await box.call('sandbox_stop', { job_id });
  assert.equal(await box.sh('cat still | cat'), 'works');
});

for (const [how, command] of Object.entries({
  'one file': 'head -c 200M /dev/zero > big',
  'many files': 'for i in $(seq 40); do head -c 5M /dev/zero > big$i; sleep 0.1; done; sleep 10',
  'a quick burst': 'for i in 1 2 3; do head -c 15M /dev/zero > big$i; done',
  'deleted open files': 'for i in $(seq 40); do exec {fd}>big; rm big; head -c 5M /dev/zero >&$fd; sleep 0.1; done; sleep 10',
  'an unreadable folder': 'mkdir big; chmod 0 big; for i in 1 2 3; do head -c 15M /dev/zero > big/$i; done; sleep 10',
})) {
  contract(`disk, filled by ${how}: the outcome names the limit, and the next call works`, { needs: 'disk-limit' }, async (world) => {
    const box = await (await world.mcp(['--disk', '32m'])).create();
    assert.equal(box.info.limits.disk_mb, 32);
    const { job_id } = await box.call('sandbox_start', { command: 'sleep 600' });
    assert.equal((await box.run(command)).limit, 'disk');
    await box.sh('rm -rf big*');
    const next = await box.run('head -c 8M /dev/zero > small; sleep 0.3');
    assert.deepEqual([next.exit_code, next.limit], [0, undefined]);
    assert.equal((await box.call('sandbox_check', { job_id })).status, 'running');
  });
}

test('disk: short commands cannot take a sandbox ever further past its limit', { needs: 'disk-limit' }, async (world) => {
  const box = await (await world.mcp(['--disk', '64m'])).create();
  assert.equal(box.info.limits.disk_mb, 64);
  for (let i = 0; i < 12; i++) await box.run(`fallocate -l 60M big${i}; sleep 0.02`);
  assert.ok(+await box.sh('du -sm | cut -f1') < 500);
  await box.sh('rm big*');
  await eventually(async () => !(await box.run('head -c 1M /dev/zero > small')).exit_code, 'writes to work again');
});

contract('disk: the file tools refuse what would not fit', { needs: 'disk-limit' }, async (world) => {
  const box = await (await world.mcp(['--disk', '4m'])).create();
  const write = (path) => ({ files: [{ path, content: 'x'.repeat(3 << 20) }] });
  await box.call('sandbox_write_files', write('first'));
  await box.refuse('sandbox_write_files', write('second'), /^limit_exceeded: .*disk limit of 4 MiB/);
  world.write('transfer/big', Buffer.alloc(3 << 20));
  await box.refuse('sandbox_copy_in', { host_path: 'big', guest_path: 'big' }, /^limit_exceeded: .*disk limit/);
  await box.call('sandbox_delete_files', { paths: ['first'] });
  await box.call('sandbox_copy_in', { host_path: 'big', guest_path: 'big' });
});

contract('CPU: two busy processes share one CPU, and cannot widen that', { needs: 'quick' }, async (world) => {
  const server = await world.mcp();
  const box = await server.create({ cpus: 1 });
  const share = await box.sh('taskset -p ffffffff $$ >/dev/null; nproc; TIMEFORMAT=%P; ' +
    '{ time (for i in 1 2; do timeout 1 sh -c "while :; do :; done" & done; wait); } 2>&1');
  const [cpus, percent] = share.split('\n').map(Number);
  assert.ok(percent < 125, share);
  if (box.info.limits.enforced_by.cpus !== 'affinity') {
    assert.equal((await server.create({ cpus: 0.5 })).info.limits.cpus, 0.5);
  } else {
    assert.equal(cpus, 1);
    await server.refuse('sandbox_create', { cpus: 0.5 }, /^unavailable: .*whole number of CPUs/);
  }
});

test('the keeper ends a sandbox whose guest does not enforce a deadline', { needs: 'native' }, async (world) => {
  const box = await (await world.mcp()).create();
  const guest = world.processes().find((one) => one.name === 'cubby-guest');
  const pending = box.run('sleep 600', { timeout_seconds: 3 });
  await eventually(() => world.processes().some((one) => one.name === 'sleep'), 'the command');
  process.kill(guest.pid, 'SIGSTOP');
  const outcome = await pending;
  assert.deepEqual([outcome.status, outcome.limit, outcome.exit_code], ['stopped', 'time', 124]);
  assert.equal((await box.run('pgrep sleep')).exit_code, 1);
});
