import { coder, nodeFlags, notes, withImages } from '../lib/code.js';
import { busybox, importLayers } from '../lib/images.js';
import { assert, contract, eventually, test } from '../lib/world.js';

const start = (world, flags = []) => world.mcp([...nodeFlags(), ...flags]);
const exists = (box, file) => eventually(async () => !(await box.run(`test -e ${file}`)).exit_code, file);

const LIVE = {
  python: {
    print: 'print("out"); import sys; print("err", file=sys.stderr); 6 * 7',
    declare: 'n = 20',
    await: 'import asyncio, time\nawait asyncio.to_thread(time.sleep, 0.05)\nm = await asyncio.sleep(0, 5)\nm',
    loop: 'open("began", "w").close()\nwhile True: pass',
    hang: 'import asyncio\nticks = 0\nwhile True: await asyncio.sleep(0.01); ticks += 1',
    still: 'before = ticks; await asyncio.sleep(0.2); ticks - before',
    error: 'a = 1\nb = 2\nraise ValueError("boom")',
    syntax: 'a = 1\nb = 2\nc = = 3',
    line3: /line 3/,
    child: 'import os; _ = os.system("echo child")',
    die: 'import os; os._exit(9)',
    big: 'print("x" * 300000); "é" * 100000',
  },
  javascript: {
    print: 'console.log("out"); console.error("err"); 6 * 7',
    declare: 'const n = 20',
    await: 'const m = await new Promise((resolve) => setTimeout(resolve, 50, 5));\nm',
    loop: 'require("fs").writeFileSync("began", "");\nfor (;;);',
    hang: 'var ticks = 0; for (;; ticks++) await new Promise((resolve) => setTimeout(resolve, 10));',
    still: 'var before = ticks; await require("timers/promises").setTimeout(200); ticks - before',
    error: 'let a = 1;\nlet b = 2;\nthrow new Error("boom");',
    syntax: 'let a = 1;\nlet b = 2;\nlet c = = 3;',
    line3: /code-\d+\.js:3:/,
    child: 'void require("child_process").execSync("echo child", { stdio: "inherit" })',
    die: 'process.exit(9)',
    big: 'console.log("x".repeat(300000)); Array(50).fill("é".repeat(2000))',
  },
};

for (const [language, text] of Object.entries(LIVE)) {
  contract(`${language} gives output, a value and the user's own line numbers`, async (world) => {
    const server = await start(world);
    for (const target of [server, await server.create()]) {
      const run = coder(target, language);
      const first = await run.ok(text.print);
      assert.deepEqual([first.stdout, first.stderr, first.value, first.artifacts, first.notes],
        ['out\n', 'err\n', '42', [], undefined]);
      assert.equal(await run.value(text.await), '5');
      assert.equal((await run.ok(text.child)).stdout, 'child\n');
      assert.equal(await run.value(''), undefined);
      for (const code of [text.error, text.syntax]) {
        const failed = await run(code);
        assert.equal(failed.exit_code, 1);
        assert.match(failed.stderr, text.line3);
        assert.doesNotMatch(failed.stderr, /cubby|<string>|eval|node:/);
      }
      const big = await run.ok(text.big, { max_output_bytes: 400000 });
      assert.equal(big.stdout.length, 300001);
      assert.match(notes(big), /value was cut to 65536/);
      assert.doesNotMatch(big.value, /\uFFFD/);
    }
    assert.equal((await server.call('sandbox_list')).sandboxes.length, 1);
  });

  contract(`${language} keeps its variables through a timeout, a stop and a cancellation`, async (world) => {
    const box = await (await start(world)).create();
    const run = coder(box, language);
    await run.ok(text.await);
    await run.ok(text.declare);
    await run.ok(text.declare);
    for (const code of [text.loop, text.hang]) {
      const late = await run(code, { timeout_seconds: 0.5 });
      assert.deepEqual([late.timed_out, late.exit_code], [true, 124]);
      assert.match(notes(late), /variables are kept/);
      assert.equal(await run.value('n + 1'), '21');
    }
    assert.equal(await run.value(text.still), '0');

    const { job_id, status } = await run(text.loop, { wait_seconds: 0.2 });
    assert.equal(status, 'running');
    assert.equal((await box.call('sandbox_stop', { job_id })).status, 'stopped');
    await box.call('sandbox_stop', { job_id });
    assert.equal(await run.value('n + 2'), '22');

    await box.sh('rm -f began');
    const cancel = new AbortController();
    const cancelled = assert.rejects(run(text.loop, {}, { signal: cancel.signal }));
    await exists(box, 'began');
    cancel.abort();
    await cancelled;
    assert.equal(await run.value('n + 3'), '23');
  });

  test(`${language} says when its state is gone, and shares none`, async (world) => {
    const server = await start(world);
    const run = coder(await server.create(), language);
    await run.ok(text.declare);
    assert.equal((await coder(await server.create(), language)('n')).exit_code, 1);
    assert.equal(await run.value('n'), '20');
    const died = await run(text.die);
    assert.equal(died.exit_code, 9);
    assert.match(notes(died), /state is gone/);
    assert.match((await run('n')).stderr, /not defined/);
    assert.equal((await coder(server, language)(text.die)).notes, undefined);
  });
}

test('an interpreter that ignores the interrupt is killed, and one that dies idle is noticed', async (world) => {
  const box = await (await start(world)).create();
  const run = coder(box);
  await run.ok('import signal');
  const late = await run('signal.signal(signal.SIGINT, signal.SIG_IGN); print("so far")\nwhile True: pass', { timeout_seconds: 0.5 });
  assert.deepEqual([late.timed_out, late.stdout], [true, 'so far\n']);
  assert.match(notes(late), /state is gone/);

  const pid = await run.value('import os; os.getpid()');
  await box.sh(`kill -KILL ${pid}; while test -e /proc/${pid}; do sleep 0.05; done`);
  assert.match(notes(await run.ok('1')), /had ended since the last call/);
  assert.equal((await run.ok('1')).notes, undefined);
});

test("a timeout kills that call's processes and spares earlier ones", async (world) => {
  const box = await (await start(world)).create();
  const run = coder(box);
  await run.ok('import subprocess; server = subprocess.Popen(["sleep", "601"])');
  await run('subprocess.run(["setsid", "sh", "-c", "trap \'\' TERM; sleep 602"])', { timeout_seconds: 1 });
  await eventually(async () => await box.sh('pgrep -a -x sleep | cut -d" " -f3') === '601\n', 'one sleep');
  assert.equal(await run.value('server.poll() is None'), 'True');
});

test('calls queue for a busy interpreter, and sandbox_check gives their values', async (world) => {
  const box = await (await start(world)).create();
  const run = coder(box);
  const first = await run('import os, time\nwhile not os.path.exists("go"): time.sleep(0.02)\nn = 1\n"first"',
    { wait_seconds: 0.2 });
  const second = await run('print("second"); n + 1', { wait_seconds: 0.2 });
  assert.match(notes(second), /has not begun/);
  const dropped = await run('n = 100', { timeout_seconds: 0.2 });
  assert.equal(dropped.timed_out, true);
  assert.match(notes(dropped), /never ran/);
  await box.sh('touch go');
  const check = async ({ job_id }) => withImages(await box.raw('sandbox_check', { job_id, wait_seconds: 50 }));
  const [one, two] = [await check(first), await check(second)];
  assert.deepEqual([one.value, one.stdout, two.value, two.stdout], ["'first'", '', '2', 'second\n']);

  const all = await Promise.all(Array.from({ length: 20 }, (_, i) => run.ok(`n += 1; print(${i})`)));
  assert.deepEqual(all.map((outcome) => outcome.stdout), all.map((_, i) => `${i}\n`));
  assert.equal(await run.value('n'), '21');
});

test('Python behaves as a script would', async (world) => {
  const server = await start(world);
  const box = await server.create();
  const run = coder(box);
  assert.equal(await run.value('__name__, [name for name in dir() if name[0] != "_"]'), "('__main__', [])");
  assert.equal((await run.ok('import ctypes; _ = ctypes.CDLL(None).printf(b"from C")')).stdout, 'from C');
  assert.equal((await run('n = 1; import sys; sys.exit(3)')).exit_code, 3);
  await box.sh('echo "raise SystemExit" > traceback.py');
  assert.match((await run('input()')).stderr, /EOFError/);
  await box.sh('rm traceback.py');
  assert.equal(await run.value('import multiprocessing as mp\ndef f(x): return x + n\n' +
    'with mp.get_context("fork").Pool(2) as pool: r = pool.map(f, [1, 2])\nr'), '[2, 3]');
  assert.equal(await run.value('import os\nif os.fork(): os.wait()\nn'), '1');
  assert.equal(await run.value('import asyncio; asyncio.run(asyncio.sleep(0, 7))'), '7');
  assert.equal(await run.value(`len("${'x'.repeat(900000)}")`), '900000');
  assert.equal((await coder(server).ok('import threading; threading.Timer(0.1, print, ["late"]).start()')).stdout, 'late\n');
  assert.equal(await coder(server).value('import sys; {"traceback", "matplotlib"} & set(sys.modules)'), 'set()');
});

test('JavaScript takes imports, and waits for the work that it began', async (world) => {
  const server = await start(world);
  for (const target of [server, await server.create()]) {
    const run = coder(target, 'js');
    assert.equal(await run.value('import path, {\n  join as j } from "node:path";\nimport * as os from \'os\'\n' +
      'const text = `\nimport x from "y"`; // import("z")\n[j("a", path.sep), os.EOL, text, (await import("fs")).constants.F_OK].join()'),
    JSON.stringify('a/,\n,\nimport x from "y",0').replace(/\\"/g, '"').replace(/^"|"$/g, "'"));
    assert.equal((await run.ok('setTimeout(() => console.log("late"), 100)')).stdout, 'late\n');
    assert.equal(await run.value('(async () => 2n ** 64n)()'), '18446744073709551616n');
    for (const code of ['setTimeout(() => { throw new Error("boom"); }, 10)', 'Promise.reject(new Error("boom")); 1']) {
      const failed = await run(code);
      assert.deepEqual([failed.exit_code, /boom/.test(failed.stderr)], [1, true]);
    }
  }
  const run = coder(await server.create(), 'js');
  await run.ok('setInterval(() => {}, 50); void require("http").createServer((_, reply) => reply.end("hi")).listen(8000)');
  assert.equal(await run.value('await (await fetch("http://127.0.0.1:8000")).text()'), "'hi'");
});

test('code that writes nonsense to the control socket costs only its own state', async (world) => {
  const run = coder(await (await start(world)).create());
  for (const junk of ['b"x" * 100', 'b"value 99999999999\\n"']) {
    assert.match(notes(await run(`import os, time; os.write(3, ${junk}); time.sleep(0.2)`)), /state is gone/);
    assert.equal(await run.value('1'), '1');
  }
});

test('an idle interpreter does not keep a sandbox alive', async (world) => {
  const server = await start(world, ['--idle-timeout', '2']);
  await coder(await server.create()).ok('1');
  await eventually(async () => !(await server.call('sandbox_list')).sandboxes.length, 'the sandbox to expire');
});

contract('the memory limit is named, and the next call works', async (world) => {
  const run = coder(await (await start(world)).create({ memory_mb: 256 }));
  const outcome = await run('import time; data = b"x" * (600 << 20); time.sleep(30)');
  assert.equal(outcome.limit, 'memory');
  assert.match(notes(outcome), /state is gone/);
  assert.equal(await run.value('1'), '1');
});

contract('changing uid does not get code past the process limit', { needs: 'root' }, async (world) => {
  const run = coder(await (await start(world, ['--pids', '40'])).create());
  const outcome = await run('import subprocess, time\n' +
    'for uid in range(1, 151): subprocess.Popen(["sleep", "60"], user=uid)\ntime.sleep(40)');
  assert.equal(outcome.limit, 'processes');
  assert.notEqual(outcome.exit_code, 0);
});

test('pictures and pages are artifacts, and keep a one-off until they are fetched', async (world) => {
  const server = await start(world);
  const made = await coder(server, 'bash').ok('echo "<svg/>" > a.svg; echo x > notes.txt');
  assert.deepEqual(made.artifacts, [{ path: '/workspace/a.svg', mime_type: 'image/svg+xml' }, { path: '/workspace/notes.txt', mime_type: 'text/plain' }]);
  const box = server.use(made.sandbox_id);
  const rich = await coder(box).ok('class Page:\n  def _repr_html_(self): return "<p>hi"\nPage()');
  assert.deepEqual(rich.artifacts.map((one) => one.mime_type), ['text/html']);
  assert.equal((await box.call('sandbox_read_file', { path: rich.artifacts[0].path })).content, '<p>hi');

  const broken = await coder(box, 'bash').ok('mkdir -p "$CUBBY_ARTIFACTS"; cd "$_"; echo no > a.png; mkfifo b.png');
  assert.deepEqual([broken.images.length, broken.artifacts.length], [0, 1]);
  assert.match(notes(broken), /1 of 1 plots are not shown/);
});

test('languages go by their usual names, and bad requests say what to do', { needs: 'native' }, async (world) => {
  const server = await start(world);
  for (const [language, code] of [['PY', 'print(1)'], ['Node', 'console.log(1)'], ['sh', 'cat; echo 1'],
    ['C', '#include <stdio.h>\nint main(void) { puts("1"); }']])
    assert.equal((await coder(server, language).ok(code)).stdout, '1\n');
  const refuse = (args, pattern) => server.refuse('sandbox_run_code', { code: '1', ...args }, pattern);
  await refuse({ language: 'cobol' }, /^invalid_argument: .*python, javascript, java/);
  await refuse({ code: 'x'.repeat((1 << 20) + 1) }, /code/);
  await refuse({ language: 'bash', libraries: ['jq'] }, /bash has no libraries/);
  for (const name of ['--index-url=x', '-e', 'a; id', '$(id)', './here', 'https://example.com/a.whl', 'a\nb', ''])
    await refuse({ libraries: ['six', name] }, /^invalid_argument: item 2 of libraries/);
  for (const name of ['user/repo', 'a@user/repo'])
    await refuse({ language: 'js', libraries: [name] }, /^invalid_argument: item 1 of libraries/);
  assert.deepEqual(await server.call('sandbox_list'), { sandboxes: [] });
  assert.doesNotMatch(JSON.stringify(world.audit()), /console\.log/);
});

test('sandbox_images tells what is there, and a missing language names its fix', { needs: 'native' }, async (world) => {
  const found = await (await start(world)).call('sandbox_images');
  assert.deepEqual(found.images, [{ name: 'host', default: true }]);
  assert.equal(found.languages.length, 11);
  assert.deepEqual(found.languages[1], { name: 'javascript', available: true, version: process.versions.node });

  const bare = await world.mcp(['--env', 'PATH=/nowhere']);
  assert.deepEqual((await bare.call('sandbox_images')).languages.filter((one) => one.available), []);
  await bare.refuse('sandbox_run_code', { language: 'golang', code: '' }, /^unavailable: .*apt-get install golang-go/);
  assert.deepEqual(await bare.call('sandbox_list'), { sandboxes: [] });
});

test('another image is examined as it is', { needs: 'native' }, async (world) => {
  await importLayers(world, 'tiny', [busybox()]);
  const server = await start(world, ['--image', 'tiny']);
  const found = await server.call('sandbox_images');
  assert.deepEqual(found.images, [{ name: 'host', default: false }, { name: 'tiny:latest', default: true }]);
  assert.equal(found.languages[0].available, false);
  assert.equal((await server.call('sandbox_images', { image: 'host' })).languages[0].available, true);
  await server.refuse('sandbox_images', { image: 'Bad Name' }, /^not_found: /);
  await server.refuse('sandbox_run_code', { code: '1' }, /^unavailable: image 'tiny' has no python3.*apt-get install -y python3/);
});
