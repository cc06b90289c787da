// What a notebook adds to a script, and how calls to one interpreter bear on each other.
import { coder, nodeFlags, notes } from '../lib/code.js';
import { assert, test } from '../lib/world.js';

const start = async (world) => (await world.mcp(nodeFlags())).create();

for (const hidden of [false, true]) {
  test(`shell escapes and magics work with ${hidden ? 'no IPython' : 'whatever is installed'}`, async (world) => {
    const box = await start(world);
    const run = coder(box);
    if (hidden) await run.ok('import sys; sys.modules["IPython"] = None');
    const outcome = await run.ok('%matplotlib inline\nword = "a b"\n!echo {word} > made\nlines = !cat made\n' +
      'text = """\n!ls\n"""\nif lines:\n    !ls\n%env SEEN=yes\n!echo $SEEN\nlist(lines), text');
    assert.deepEqual([outcome.stdout, outcome.value], ['made\nyes\n', "(['a b'], '\\n!ls\\n')"]);
    const timed = await run.ok('%%time\nn = 6\nn * 7');
    assert.deepEqual([timed.value, /Wall time/.test(timed.stdout)], ['42', true]);
    await run.ok('%%writefile tool.py\nanswer = 5');
    assert.equal(await run.value('%run tool.py\nanswer + n'), '11');
    assert.equal((await run.ok('%%bash\necho $((1 + 1))')).stdout, '2\n');
    assert.equal((await run.ok('display(1, "two")')).stdout, "1\n'two'\n");
    assert.match((await run('%%time\na = 1\nnope')).stderr, /line 3/);
    if (hidden) assert.match((await run('%who_ls')).stderr, /needs IPython/);
  });
}

test('a module that was rewritten is imported again', async (world) => {
  const box = await start(world);
  const [python, node] = [coder(box), coder(box, 'js')];
  for (const value of ['1', '2', '3']) {
    await box.sh(`echo "v = ${value}" > inner.py; echo "exports.v = ${value}" > helper.js; echo "export const v = ${value}" > inner.mjs
      test -e helper.py || { echo "from inner import v" > helper.py; echo "export * from './inner.mjs'" > helper.mjs; }`);
    assert.equal(await python.value('import helper; helper.v'), value);
    assert.equal(await node.value('require("./helper.js").v'), value);
    assert.equal(await node.value('import { v } from "./helper.mjs"; v'), value);
  }
  await python.ok('helper.kept = 1');
  assert.equal(await python.value('import helper; helper.kept'), '1');
  for (const value of ['4', '5']) {
    assert.equal(await python.value(`open("inner.py", "w").write("v = ${value}")\nimport inner; inner.v`), value);
    assert.equal(await node.value(`require("fs").writeFileSync("d.json", "${value}"); require("./d.json")`), value);
  }
  await box.sh('echo "v = 6" > inner.py');
  assert.equal(await python.value('import importlib; importlib.reload(inner).v'), '6');
  await python.ok('import sys, types; sys.modules["odd"] = types.ModuleType("odd"); sys.modules["odd"].__file__ = "/workspace/odd.py"');
  await box.sh('echo "v = 7" > odd.py');
  assert.equal(await python.value('import odd; odd.v'), '7');
});

test('a cell that awaits runs in the loop from its first line, and a hidden name comes back', async (world) => {
  const run = coder(await start(world));
  assert.equal(await run.value('import asyncio\nsum = 10\ntask = asyncio.create_task(asyncio.sleep(0, 1))\nawait task'), '1');
  assert.deepEqual([await run.value('sum([1, 2])'), await run.value('sum')], ['3', '10']);
});

test("JavaScript keeps a variable named crypto, waits for no idle connection, and reports each call's tests", async (world) => {
  const run = coder(await start(world), 'js');
  await run.ok('const crypto = require("crypto"); class Event { n = 1 }\n' +
    'require("http").createServer({ keepAliveTimeout: 600000 }, (_, reply) => reply.end("hi")).listen(8000)');
  assert.equal(await run.value('[typeof crypto.createHash, new Event().n, typeof globalThis.crypto.createHash].join()'), "'function,1,undefined'");
  assert.equal(await run.value('await (await fetch("http://127.0.0.1:8000")).text()', { timeout_seconds: 30 }), "'hi'");
  assert.match((await run.ok('require("node:test")("a", () => {})')).stdout, /pass 1/);
  const failed = await run('require("node:test")("b", () => { throw new Error("boom"); })');
  assert.deepEqual([failed.exit_code, /boom[^]*fail 1|fail 1[^]*boom/.test(failed.stdout)], [1, true]);
  assert.equal(await run.value('new Event().n'), '1');
});

test('a spawned process finds what earlier calls defined', async (world) => {
  const run = coder(await start(world));
  await run.ok('import math\nFACTOR = 2\nmax = 9\nprint("once")\ndef work(x): return math.floor(x) * FACTOR');
  const outcome = await run.ok('import multiprocessing as mp\nwith mp.get_context("spawn").Pool(1) as pool: r = pool.map(work, [1.5])\nr, max');
  assert.deepEqual([outcome.value, outcome.stdout], ['([2], 9)', '']);
});

test('JavaScript can declare a name again, and earlier functions see that', async (world) => {
  const run = coder(await start(world), 'js');
  await run.ok('const rate = 2; let count = 0; class A {} function price(n) { count++; return n * rate; }');
  assert.equal(await run.value('const rate = 3; class A {} price(2)'), '6');
  assert.equal(await run.value('count += 10; price(1); count'), '12');
  assert.equal((await run('const broken = nope();')).exit_code, 1);
  assert.equal(await run.value('const broken = 1; broken'), '1');
});

test('the call after a restart is told that the variables are gone', async (world) => {
  await world.ok(['create', 'box']);
  const run = coder((await world.mcp()).use('box'));
  await run.ok('n = 1');
  await world.ok(['restart', 'box']);
  assert.match(notes(await run('n')), /Lost since the last call: interpreter variables/);
  assert.equal((await run.ok('1')).notes, undefined);
});

test('every file that the code made is listed, and its own file is not left behind', async (world) => {
  const box = await start(world);
  await box.sh('echo old > old.csv');
  const outcome = await coder(box).ok('import os, zipfile\nos.mkdir("out"); open("out/a.csv", "w").close()\n' +
    'for name in "b.xlsx", "c.zip": zipfile.ZipFile(name, "w").close()\nos.path.exists(__file__)');
  assert.equal(outcome.value, 'True');
  assert.deepEqual(outcome.artifacts.map((one) => one.path).sort(), ['/workspace/b.xlsx', '/workspace/c.zip', '/workspace/out/a.csv']);
  assert.equal(await box.sh('ls'), 'b.xlsx\nc.zip\nold.csv\nout\n');
});
