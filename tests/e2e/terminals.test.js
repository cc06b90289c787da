import { assert, contract, test } from '../lib/world.js';

const open = async (world, flags) => (await world.mcp(flags)).create();

async function talk(box, start) {
  const { job_id } = await box.call('sandbox_start', { terminal: true, ...start });
  return Object.assign((text, more) => box.call('sandbox_input', { job_id, text, wait_seconds: 60, ...more }), { job_id });
}

contract('a job has a terminal, takes input later, and shows each part once', async (world) => {
  const box = await open(world);
  const say = await talk(box, { command: 'test -t 0 && read -p "Name? " name && printf "\\033[1;31mHello\\033[0m, %s\\n" "$name"' });
  assert.equal((await say('', { until: 'Name? ' })).stdout, 'Name? ');
  const last = await say('Zoë\n');
  assert.deepEqual([last.stdout, last.status, last.exit_code], ['Zoë\nHello, Zoë\n', 'exited', 0]);
  assert.equal((await box.call('sandbox_check', { job_id: say.job_id })).stdout, 'Name? Zoë\nHello, Zoë\n');
  await box.refuse('sandbox_input', { job_id: say.job_id, text: 'more' }, /has ended/);
});

test("Python's prompt: slow answers, history, interrupts and the end of input", async (world) => {
  const say = await talk(await open(world), { args: ['python3', '-q'] });
  assert.match((await say('')).stdout, />>> $/);
  assert.match((await say('import time; time.sleep(0.6); print(6 * 7)\n')).stdout, /\n42\n>>> $/);
  assert.match((await say('', { keys: 'Up Enter' })).stdout, /\n42\n>>> $/);
  await say('print("a" + "sleep"); time.sleep(600)\n', { until: 'asleep' });
  assert.match((await say('', { keys: ['ctrl+c'] })).stdout, /KeyboardInterrupt\n>>> $/);
  assert.equal((await say('pass\n', { close: true })).exit_code, 0);
});

test('pdb, gdb and npm init can be answered', async (world) => {
  const box = await open(world);
  await box.sh('printf "x = 5\\nprint(x)\\n" > a.py; printf "int main() {\\n int n = 7;\\n return n; }" > a.c; cc -g a.c');
  const pdb = await talk(box, { command: 'python3 -m pdb a.py' });
  await pdb('next\n', { until: 'print(x)' });
  assert.match((await pdb('p x * 3\n')).stdout, /\n15\n\(Pdb\) $/);
  const gdb = await talk(box, { command: 'gdb -q a.out' });
  const stopped = await gdb('break main\nrun\nnext\nprint n * 2\n', { until: '= 14' });
  assert.ok(/Breakpoint 1, main [^]*= 14/.test(stopped.stdout) && !stopped.stdout.includes('\x1b'), stopped.stdout);
  const npm = await talk(box, { command: 'npm init' });
  await npm('', { until: 'package name:' });
  for (let step = await npm('answered\n'), turns = 0; step.status === 'running' && turns < 20; turns++) step = await npm('\n');
  assert.equal(await box.sh('node -p "require(\'./package.json\').name"'), 'answered\n');
});

test('what a terminal shows is what the model reads', async (world) => {
  const box = await open(world);
  const shown = (format) => box.sh(`printf '${format}'`, { terminal: true });
  assert.equal(await shown(String.raw`10%%\r50%%\r\033[Kdone\n`), 'done\n');
  assert.equal(await shown(String.raw`a\nb\n\033[2Ax\033[2B\r\033]0;title\007abd\bc\n`), 'x\nb\nabc\n');
  assert.equal(await shown(String.raw`one\n\033[H\033[2Jtwo\n`), 'one\ntwo\n');
  assert.equal(await shown('%0450d\\n'), `${'0'.repeat(450)}\n`);
  assert.equal(await box.sh('seq 3000', { terminal: true, max_output_bytes: 1e5 }), await box.sh('seq 3000', { max_output_bytes: 1e5 }));
  assert.match(await box.sh('wc -l; python3 -q', { terminal: true, stdin: 'a\nb\n' }), /^a\nb\n2\n>>> /);
  assert.match(await box.sh('python3 -q', { terminal: true, stdin: '6 * 7\nunfinished' }), /^42$/m);
});

test('input without a terminal, and input that would be lost', async (world) => {
  const box = await open(world);
  const pipe = await talk(box, { command: 'cat', terminal: false, input: true });
  assert.equal((await pipe('one\r\n')).stdout, 'one\r\n');
  await box.refuse('sandbox_input', { job_id: pipe.job_id, keys: 'Up' }, /no terminal/);
  assert.deepEqual(Object.values((({ stdout, exit_code }) => ({ stdout, exit_code }))(await pipe('two', { close: true }))), ['two', 0]);
  const plain = await talk(box, { command: 'sleep 600', terminal: false });
  await box.refuse('sandbox_input', { job_id: plain.job_id, text: 'x' }, /no open input/);
  const { job_id } = await talk(box, { command: 'cat' });
  await box.refuse('sandbox_input', { job_id, text: 'x'.repeat(5000) }, /at most 4095 bytes/);
  await box.refuse('sandbox_input', { job_id, keys: 'ctrl+Nope' }, /not a key/);
});

test('a wait ends on a text or a port, and says when neither came', async (world) => {
  const box = await open(world);
  const { job_id } = await box.call('sandbox_start', { command: 'until [ -e go ]; do sleep 0.05; done; echo rea""dy >&2; python3 -m http.server 8123 &' });
  const check = (args) => box.call('sandbox_check', { job_id, ...args });
  assert.match((await check({ until: 'ready', wait_seconds: 0.2 })).notes.join(), /has not appeared/);
  assert.match((await check({ port: 8123, wait_seconds: 0.2 })).notes.join(), /Nothing listens on port 8123/);
  assert.match((await box.call('sandbox_publish', { port: 8123 })).notes.join(), /Nothing listens/);
  await box.sh('touch go');
  assert.match((await check({ until: 'ready' })).stderr, /^ready/);
  await check({ port: 8123 });
  await box.sh('curl -sf localhost:8123');
  assert.doesNotMatch(String((await box.call('sandbox_publish', { port: 8123 })).notes), /Nothing listens/);
});

test('a refused host is reported on the job that asked for it', async (world) => {
  const box = await open(world);
  const { job_id } = await box.call('sandbox_start', { command: 'until [ -e go ]; do sleep 0.05; done; getent hosts noisy.example; touch done; sleep 600' });
  const quiet = await box.run('touch go; until [ -e done ]; do sleep 0.05; done; getent hosts own.example');
  assert.deepEqual(quiet.blocked.map((one) => one.host), ['own.example']);
  assert.deepEqual((await box.call('sandbox_check', { job_id })).blocked.map((one) => one.host), ['noisy.example']);
});
