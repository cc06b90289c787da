import { ERAS, assert, contract, eventually, has, test } from '../lib/world.js';

for (const [era, client] of Object.entries(ERAS)) {
  test(`commands run in the ${era} era`, async (world) => {
    const server = await world.mcp([], { client });
    assert.equal(server.client.getProtocolEra(), era);
    const once = await server.call('sandbox_run', { command: 'echo out; echo err >&2; exit 7' });
    assert.deepEqual([once.stdout, once.stderr, once.exit_code, once.status], ['out\n', 'err\n', 7, 'exited']);
    assert.deepEqual(await server.call('sandbox_list'), { sandboxes: [] });

    const box = await server.create();
    assert.match(box.id, /^[a-z]+-[a-z]+-[a-z0-9]{12}$/);
    await box.sh('echo kept > file');
    assert.equal((await box.call('sandbox_run', { args: ['cat', 'file'] })).stdout, 'kept\n');
    assert.deepEqual(await box.call('sandbox_destroy'), { destroyed: true });
    assert.deepEqual(await box.call('sandbox_destroy'), { destroyed: false });
    await box.refuse('sandbox_run', { command: 'true' }, /^not_found: there is no sandbox/);
  });
}

test('a background child does not hold up the call, and lives on', async (world) => {
  const box = await (await world.mcp()).create();
  const outcome = await box.run('sleep 600 & echo up');
  assert.deepEqual([outcome.stdout, outcome.status], ['up\n', 'exited']);
  assert.equal(await box.sh('pgrep -c -x sleep'), '1\n');
  await box.sh('(sleep 0.2; echo late; touch survived) &');
  await eventually(async () => !(await box.run('test -e survived')).exit_code, 'a late writer');
});

test('stdin is empty unless given, and then exact', async (world) => {
  const box = await (await world.mcp()).create();
  assert.equal(await box.sh('cat; echo done'), 'done\n');
  assert.equal(await box.sh('od -An -c', { stdin: 'a\0b' }), '   a  \\0   b\n');
  assert.equal(await box.sh('wc -c', { stdin: 'x'.repeat(9_000_000) }), '9000000\n');
  assert.equal(await box.sh('echo unread', { stdin: 'x'.repeat(3_000_000) }), 'unread\n');
});

test('no character is broken, wherever a cut falls', async (world) => {
  const box = await (await world.mcp()).create();
  const euros = 'python3 -c "print(\'€\' * 9000, end=\'\')"';
  assert.equal(await box.sh(euros, { max_output_bytes: 30000 }), '€'.repeat(9000));
  for (const max_output_bytes of [100, 101, 102, 103, 104, 105, 16384]) {
    const { stdout } = await box.run(euros, { max_output_bytes });
    const [, head, missing, tail] = /^(€+)\n\[\.\.\. (\d+) bytes left out \.\.\.\]\n(€+)$/.exec(stdout);
    assert.equal(3 * (head.length + tail.length) + +missing, 27000);
  }
});

test('a bad byte is replaced and noted', async (world) => {
  const outcome = await (await world.mcp()).call('sandbox_run', { command: String.raw`printf 'a\377\000b'` });
  assert.equal(outcome.stdout, 'a\ufffd\0b');
  assert.match(outcome.notes.join(), /not UTF-8/);
});

contract('a timeout kills a child that left its session and ignores SIGTERM', async (world) => {
  const box = await (await world.mcp()).create();
  await box.call('sandbox_start', { args: ['sleep', '777'] });
  const outcome = await box.run(
    'echo so far; (setsid sh -c \'trap "" TERM; touch armed; exec sleep 888\' &); sleep 999', { timeout_seconds: has('quick') ? 2 : 8 });
  assert.deepEqual([outcome.stdout, outcome.exit_code, outcome.timed_out, outcome.limit], ['so far\n', 124, true, 'time']);
  assert.equal(await box.sh('ls armed; ps -C sleep -o args='), 'armed\nsleep 777\n');
  assert.equal((await box.run('exit 124')).timed_out, false);
});

contract('working directory, variables and arguments arrive as given', async (world) => {
  const box = await (await world.mcp(['--env', 'FIXED=1', '--env', 'PASSED'], { env: { PASSED: 'two' } })).create();
  await box.sh('mkdir -p "a b"');
  assert.equal(await box.sh('pwd; echo $FIXED $PASSED "$X"', { working_directory: 'a b', env: ['X=a=b  c'] }),
    '/workspace/a b\n1 two a=b  c\n');
  assert.equal((await box.call('sandbox_run', { args: ['printf', '%s|', '$HOME', '', '*'] })).stdout, '$HOME||*|');
  await box.refuse('sandbox_run', { command: 'true', working_directory: 'nowhere' }, /^not_found: .*nowhere/);
  await box.refuse('sandbox_run', { command: 'env', env: ['HOME'] }, /^invalid_argument: .*NAME=VALUE/);
  await box.refuse('sandbox_run', { command: 'true', args: ['true'] }, /^invalid_argument: give exactly one/);
  await box.refuse('sandbox_run', { command: 'true', timeout_seconds: 3601 }, /^denied: .*--max-timeout/);
});

test('programs that cannot run, and signals, have the exit codes of a shell', async (world) => {
  const box = await (await world.mcp()).create();
  const missing = await box.call('sandbox_run', { args: ['no-such-program'] });
  assert.equal(missing.exit_code, 127);
  assert.match(missing.stderr, /no-such-program/);
  assert.equal((await box.call('sandbox_run', { args: ['/etc/hosts'] })).exit_code, 126);
  assert.equal((await box.run('kill -SEGV $$')).exit_code, 139);
  assert.equal(await box.sh('yes | head -1; echo ${PIPESTATUS[0]}'), 'y\n141\n');
});

test('a command of any length runs in bash', { needs: 'quick' }, async (world) => {
  const box = await (await world.mcp()).create();
  assert.equal(await box.sh(`x=${'a'.repeat(5_000_000)}\n[[ -n $BASH ]] && echo \${#x}; cat`, { stdin: 'in' }), '5000000\nin');
});

contract('asyncio can await a slow thread; shared memory, unix sockets and ptrace work', async (world) => {
  const box = await (await world.mcp()).create();
  const stdin = `
import asyncio, ctypes, multiprocessing, os, socket, time
async def main(): await asyncio.to_thread(time.sleep, 0.3)
asyncio.run(main())
with multiprocessing.Pool(2) as pool: print(pool.map(abs, [-1, -2]))
server = socket.socket(socket.AF_UNIX); server.bind('/tmp/s'); server.listen()
socket.socket(socket.AF_UNIX).connect('/tmp/s')
listener = socket.create_server(('localhost', 0)); socket.create_connection(listener.getsockname())
child = os.fork() or time.sleep(60)
print(ctypes.CDLL(None).ptrace(16, child, 0, 0))
os.kill(child, 9)
`;
  assert.equal(await box.sh('python3 -', { stdin }), '[1, 2]\n0\n');
});

test('the host image compiles, unpacks archives and has writable folders', { needs: 'native' }, async (world) => {
  const box = await (await world.mcp()).create();
  await box.sh('for d in /workspace ~ /tmp /dev/shm; do echo x > $d/f; done');
  await box.sh('tar -c --owner 1234 --group 99 f | tar -x -C /tmp');
  assert.equal(await box.sh('echo "int main(){return 0;}" | gcc -xc - && ./a.out && echo | awk "{print 1}"'), '1\n');
});

test('the largest output of control characters still fits in a message', async (world) => {
  const box = await (await world.mcp()).create();
  const outcome = await box.run('head -c 1M /dev/zero | tee /dev/stderr', { max_output_bytes: 1 << 20 });
  assert.ok(outcome.stdout_truncated && outcome.stdout.length > 100_000);
});

contract('a workload that kills everything it can leaves the sandbox usable', async (world) => {
  const box = await (await world.mcp()).create();
  assert.equal((await box.run('setsid sleep 555 & kill -STOP $PPID; kill -KILL $PPID; sleep 556')).exit_code, 137);
  assert.equal((await box.run('pgrep sleep')).exit_code, 1);
  await box.run('kill -KILL -1; kill -KILL 1; rm -rf /workspace');
  assert.equal(await box.sh('pwd'), '/workspace\n');
});
