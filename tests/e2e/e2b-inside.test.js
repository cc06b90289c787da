// E2B's API through its own SDKs: commands, files and code.
import { createHash, randomBytes } from 'node:crypto';
import { Sandbox } from 'e2b';
import { serveE2b, sh } from '../lib/e2b.js';
import { assert, contract, eventually, test } from '../lib/world.js';

const open = async (world, flags = []) => (await serveE2b(world, ['--network', 'none', ...flags])).create();

contract('commands stream, take input and signals, and go on when their client leaves', async (world) => {
  const { create, options } = await serveE2b(world);
  const box = await create();
  await assert.rejects(box.commands.run('echo é; echo b >&2; exit 7'), { exitCode: 7, stdout: 'é\n', stderr: 'b\n', message: 'exit status 7' });
  assert.equal(await sh(box, 'echo $(whoami) $PWD $A; cat', { user: 'root', cwd: '~/../tmp', envs: { A: 'b' } }), 'root /tmp b\n');
  assert.equal((await sh(box, 'yes | head -c 5000000')).length, 5e6);
  await assert.rejects(box.commands.run('true', { cwd: 'missing' }), { name: 'InvalidArgumentError' });
  await assert.rejects(box.commands.run('true', { user: 'nobody' }), { name: 'AuthenticationError' });
  await assert.rejects(box.commands.run('sleep 600', { timeoutMs: 300 }), { name: 'TimeoutError' });

  const started = await box.commands.run('echo $$ > pid; wc -c', { background: true, stdin: true });
  await started.disconnect();
  const again = await Sandbox.connect(box.sandboxId, options), followed = await again.commands.connect(started.pid);
  for (let i = 0; i < 3; i++) await again.commands.sendStdin(started.pid, 'x'.repeat(2e6));
  await again.commands.closeStdin(started.pid);
  assert.deepEqual([(await followed.wait()).stdout, await box.files.read('pid')], ['6000000\n', `${started.pid}\n`]);

  const [killed, lost] = await Promise.all([1, 2].map(() => box.commands.run('sleep 600', { background: true })));
  assert.deepEqual([await killed.kill(), await killed.kill()], [true, false]);
  await assert.rejects(killed.wait(), { exitCode: -1, message: 'signal: killed' });
  await eventually(async () => `${(await box.commands.list()).map((one) => one.pid)}` === `${lost.pid}`, 'one to be left');
  await box.kill();
  await assert.rejects(lost.wait(), { name: 'TimeoutError', message: /was killed/ });
});

contract('a terminal has a shell and a size', async (world) => {
  const box = await open(world);
  let shown = '';
  const terminal = await box.pty.create({ cols: 80, rows: 24, onData: (data) => { shown += Buffer.from(data); } });
  await box.pty.resize(terminal.pid, { cols: 101, rows: 33 });
  await box.pty.sendInput(terminal.pid, Buffer.from('stty size; exit\n'));
  await terminal.wait();
  assert.match(shown, /33 101/);
});

contract('files are written, read, described, moved and watched', async (world) => {
  const box = await open(world);
  await box.files.makeDir('d');
  const events = [];
  const watch = await box.files.watchDir('d', (event) => events.push(`${event.type} ${event.name}`), { recursive: true });
  const odd = 'd/new/é "a";b=c.txt';
  assert.deepEqual((await box.files.write([{ path: 'd/empty', data: '' }, { path: odd, data: '\r\n--x' }])).map((one) => one.path), ['/home/user/d/empty', `/home/user/${odd}`]);
  assert.deepEqual([await box.files.read('d/empty'), await box.files.read(odd)], ['', '\r\n--x']);
  await box.files.write('d/empty', 'zipped', { gzip: true });
  await sh(box, 'ln -s empty d/link; chmod 600 d/empty');
  assert.deepEqual((await box.files.list('d', { depth: 2 })).map((one) => [one.path.slice(11), one.type, one.owner, one.symlinkTarget]), [
    ['d/empty', 'file', 'user', undefined], ['d/link', 'file', 'user', '/home/user/d/empty'], ['d/new', 'dir', 'user', undefined], [odd, 'file', 'user', undefined]]);
  const { size, permissions } = await box.files.rename('d/empty', 'e/moved');
  assert.deepEqual([size, permissions, await box.files.makeDir('e'), await box.files.exists('d/empty')], [6, '-rw-------', false, false]);
  await box.files.remove('d/new');
  await eventually(() => events.includes('remove new'), 'the last event');
  for (const event of ['write empty', `create ${odd.slice(2)}`, 'chmod empty', 'rename empty']) assert.ok(events.includes(event), `${event} in ${events}`);
  assert.ok(!events.some((event) => event.includes('cubby')));
  await watch.stop();
  await assert.rejects(box.files.read('missing'), { name: 'FileNotFoundError' });
  assert.equal((await box.files.write('x', 'y', { user: 'root' })).path, '/root/x');
});

test('large files pass in streams, and one that is cut short or does not fit changes nothing', async (world) => {
  const box = await open(world, ['--disk', '200m']);
  const block = randomBytes(1 << 20), sent = createHash('sha256'), got = createHash('sha256');
  const stream = (count, end = () => {}) => ReadableStream.from((async function* pieces() {
    for (let i = 0; i < count; i++) yield block;
    end();
  })());
  await box.files.write('big', stream(80), { metadata: { from: 'test' } });
  await assert.rejects(box.files.write('big', stream(5, () => assert.fail('cut'))));
  await assert.rejects(box.files.write('big', stream(250)), { name: 'NotEnoughSpaceError' });
  for (let i = 0; i < 80; i++) sent.update(block);
  for await (const piece of await box.files.read('big', { format: 'stream' })) got.update(piece);
  assert.deepEqual([got.digest('hex'), (await box.files.getInfo('big')).metadata], [sent.digest('hex'), { from: 'test' }]);
});

test('a signed URL is good for one file, one way, until its time', async (world) => {
  const box = await open(world);
  const body = new FormData();
  body.append('file', new Blob(['signed']));
  assert.equal((await fetch(await box.uploadUrl('a b+c'), { method: 'POST', body })).status, 200);
  const url = await box.downloadUrl('a b+c', { useSignatureExpiration: 600 });
  assert.equal(await (await fetch(url)).text(), 'signed');
  for (const attempt of [fetch(url, { method: 'POST', body }), fetch(url.replace('path=a', 'path=b')), fetch(url.replace('expiration=', 'expiration=9')),
    fetch(await box.downloadUrl('a b+c', { useSignatureExpiration: -5 }))]) assert.equal((await attempt).status, 401);
});

test("a watcher that is polled, as Python's SDK does, has the events", async (world) => {
  const { create, url } = await serveE2b(world);
  const box = await create();
  const call = async (method, body) => (await fetch(`${url}/filesystem.Filesystem/${method}`,
    { method: 'POST', body: JSON.stringify(body), headers: { 'e2b-sandbox-id': box.sandboxId, 'x-access-token': box.envdAccessToken } })).json();
  const watcher = await call('CreateWatcher', { path: '/tmp' }), events = [];
  await sh(box, 'mkdir /tmp/a');
  await eventually(async () => events.push(...(await call('GetWatcherEvents', watcher)).events), 'an event');
  assert.deepEqual([events[0], await call('RemoveWatcher', watcher), (await call('GetWatcherEvents', watcher)).code], [{ name: 'a', type: 'EVENT_TYPE_CREATE' }, {}, 'not_found']);
});

contract('code keeps its state by context, reports errors, and is interrupted when its client leaves', async (world) => {
  const box = await open(world);
  const first = await box.runCode('import os; x = "é"; print(os.getcwd(), os.environ["A"]); x', { envs: { A: 'b' } });
  assert.deepEqual([first.text, first.logs.stdout.join(''), first.executionCount], ['é', '/home/user b\n', 1]);
  await assert.rejects(box.runCode('import time; time.sleep(600)', { timeoutMs: 500 }), { name: 'TimeoutError' });
  assert.deepEqual((await box.runCode('{"x": x, "A": os.getenv("A")}')).results[0].json, { x: 'é', A: null });
  assert.equal((await box.runCode('print("é" * 500000)')).logs.stdout.join(''), `${'é'.repeat(500000)}\n`);
  const context = await box.createCodeContext({ cwd: '/tmp/work' });
  const { error, logs } = await box.runCode('y = 1\nx', { context });
  assert.deepEqual([error.name, error.value, logs.stderr], ['NameError', "name 'x' is not defined", []]);
  assert.match(error.traceback, /line 2/);
  const pid = (await box.runCode('import os; os.getpid()', { context })).text;
  await box.restartCodeContext(context);
  assert.deepEqual([(await box.runCode('y', { context })).error.name, await box.files.exists(`/proc/${pid}`)], ['NameError', false]);
  await box.removeCodeContext(context);
  await assert.rejects(box.runCode('1', { context }), { name: 'NotFoundError' });
  assert.match((await box.runCode('os._exit(5)')).error.value, /exit status 5/);
  assert.deepEqual((await box.runCode('pwd; exit 2', { language: 'bash' })).error.value, 'exit status 2');
});

test('figures, tables and pages are results, and JavaScript has them too', async (world) => {
  const box = await open(world);
  const { results, error } = await box.runCode(`import matplotlib.pyplot as plt, pandas as pd
plt.plot([1, 2]); plt.show()
display(type("Page", (), {"_repr_html_": lambda _: "<b>x</b>"})())
pd.DataFrame({"a": [1.5, None]})`);
  assert.equal(error, undefined);
  assert.deepEqual(results.map((one) => [one.isMainResult, one.png?.slice(0, 5), one.html?.slice(0, 3), one.data]),
    [[false, 'iVBOR', undefined, undefined], [false, undefined, '<b>', undefined], [true, undefined, '<di', { a: [1.5, null] }]]);
  assert.equal((await box.runCode('\n    if True:\n      z = 2\n    z')).text, '2');
  await box.files.write('node_modules/mine/index.js', 'module.exports = 20');
  const run = (code, envs) => box.runCode(code, { language: 'js', envs });
  await run('const a = require("mine") + Number(process.env.B)', { B: '1' });
  assert.equal((await run('await Promise.resolve(a * 2 + (process.env.B ?? ""))')).text, '42');
  assert.deepEqual([(await run('null.x')).error.name, await sh(box, 'ls')], ['TypeError', 'node_modules\n']);
});

contract('what sudo gives to the user is theirs to write', async (world) => {
  assert.equal(await sh(await open(world), 'sudo mkdir -p /app/in && sudo chown -R user:user /app && touch /app/in/file && stat -c %U /app'), 'user\n');
});
