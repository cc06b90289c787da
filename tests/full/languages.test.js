import { coder, nodeFlags, notes, pngWidth, withImages } from '../lib/code.js';
import { assert, test } from '../lib/world.js';

// Each prints "out" and its working directory's file, writes "err", and exits with 3.
const PROGRAMS = {
  c: ['#include <math.h>\n#include <stdio.h>\nint main(int n, char **v) { char s[9]; ' +
    'fgets(s, 9, fopen("data", "r")); printf("out %s", s); fputs("err\\n", stderr); return sqrt(n * 9); }',
  'int a;\nint b;\nint c = nope;', /^main\.c:3:/m],
  'C++': ['#include <fstream>\n#include <iostream>\nint main() { std::cout << "out " << std::ifstream("data").rdbuf(); ' +
    'std::cerr << "err\\n"; return 3; }', 'int a;\nint b;\nint c = nope;', /^main\.cpp:3:/m],
  golang: ['package main\nimport ("fmt"; "os")\nfunc main() { d, _ := os.ReadFile("data"); fmt.Printf("out %s", d); ' +
    'fmt.Fprintln(os.Stderr, "err"); os.Exit(3) }', 'package main\nfunc main() {\nnope() }', /main\.go:3:/],
  Java: ['package a.b;\nimport java.nio.file.*;\nclass Helper {\n  public static class Inner {}\n  static String word = "out "; }\n' +
    'public final class Hello { public static void main(String[] args) throws Exception { ' +
    'System.out.print(Helper.word + Files.readString(Path.of("data"))); System.err.println("err"); System.exit(3); } }',
  'class A {\n  int a;\n  int b = nope; }', /^Main\.java:3:/m],
  rb: ['print "out ", File.read("data"); warn "err"; exit 3 if __FILE__ == $0', 'a = 1\nb = 2\nnope', /main\.rb:3:/],
  R: ['cat("out ", readLines("data"), "\\n", sep = ""); message("err"); quit(status = 3)',
    'a <- 1\nb <- 2\nnope()', /^Error at line 3, in nope\(\)/],
  rs: ['fn main() { print!("out {}", std::fs::read_to_string("data").unwrap()); eprintln!("err"); std::process::exit(3) }',
    'fn main() {\nlet _a = 1;\nnope() }', /main\.rs:3:/],
  bash: ['echo out $(<data); echo err >&2; exit 3', 'a=1\nb=2\nnope', /main\.sh: line 3:/],
};

for (const [language, [program, broken, line3]] of Object.entries(PROGRAMS)) {
  test(`${language} runs in the workspace, and its errors name the user's line`, async (world) => {
    const box = await (await world.mcp()).create();
    const run = coder(box, language);
    await box.sh('echo here > data');
    const outcome = await run(program, { wait_seconds: 170 });
    assert.deepEqual([outcome.stdout, outcome.stderr, outcome.exit_code], ['out here\n', 'err\n', 3]);
    const failed = await run(broken, { wait_seconds: 170 });
    assert.notEqual(failed.exit_code, 0);
    assert.match(failed.stderr, line3);
    assert.equal(await box.sh('ls -A . /tmp | grep -v hsperfdata'), '.:\ndata\n\n/tmp:\n');
  });
}

test('every language is found, with its version', async (world) => {
  const { languages } = await (await world.mcp(nodeFlags())).call('sandbox_images');
  assert.deepEqual(languages.filter((one) => one.available && /^\d+\.\d/.test(one.version)).map((one) => one.name),
    ['python', 'javascript', 'java', 'cpp', 'go', 'ruby', 'r', 'c', 'bash', 'typescript', 'rust']);
});

test('what C printed before a crash is kept', async (world) => {
  const outcome = await coder(await world.mcp(), 'c')('#include <stdio.h>\n#include <stdlib.h>\nint main(void) { puts("a"); abort(); }');
  assert.deepEqual([outcome.stdout, outcome.exit_code], ['a\n', 134]);
});

test('each call returns its own matplotlib figures, in order and in silence', async (world) => {
  const box = await (await world.mcp()).create();
  const run = coder(box);
  const widths = async (code) => {
    const outcome = await run.ok(code, { wait_seconds: 170 });
    assert.equal(outcome.stderr, '');
    return outcome.images.map((png) => Math.round(pngWidth(png) / 200));
  };
  await run.ok('import matplotlib; matplotlib.use("Agg"); import matplotlib.pyplot as plt\n' +
    'def draw(size):\n  figure = plt.figure(figsize=(2 * size, 1)); figure.add_axes((0, 0, 1, 1)).axis("off"); return figure');
  assert.deepEqual(await widths('draw(1); draw(2)'), [1, 2]);
  assert.deepEqual(await widths('print("none")'), []);
  assert.deepEqual(await widths('draw(3); plt.show()'), [3]);
  assert.deepEqual(await widths('draw(1); plt.close(draw(2)); draw(3).show(); plt.show(); draw(4); plt.clf()'), [1, 2, 3, 4]);
  assert.equal((await widths('import seaborn; seaborn.histplot([1, 2, 2])')).length, 1);
  assert.equal((await run('draw(1); 1 / 0')).images.length, 1);

  const saved = await run.ok('draw(1); plt.savefig("mine.svg"); plt.close()');
  assert.deepEqual(saved.artifacts.map((one) => one.mime_type), ['image/png', 'image/svg+xml']);
  await box.call('sandbox_copy_out', { guest_path: saved.artifacts[0].path, host_path: 'plot.png' });

  const { job_id } = await run('import time; time.sleep(1); draw(2); 5', { wait_seconds: 0.2 });
  const later = withImages(await box.raw('sandbox_check', { job_id, wait_seconds: 170 }));
  assert.deepEqual([later.value, later.images.length], ['5', 1]);

  const noisy = await box.raw('sandbox_run_code', { wait_seconds: 170, code: 'import numpy\n' +
    'for _ in range(6): plt.figure(); plt.imshow(numpy.random.rand(500, 500, 3), interpolation="none")' });
  assert.ok(JSON.stringify(noisy).length < 900_000);
  const some = withImages(noisy);
  assert.deepEqual([some.artifacts.length, some.images.length >= 2], [6, true]);
  assert.match(notes(some), /of 6 plots are not shown/);
});

test('Plotly figures become pages, and a one-off returns its plot', async (world) => {
  const server = await world.mcp();
  const outcome = await coder(server).ok('import plotly.graph_objects as go, matplotlib.pyplot as plt\n' +
    'figure = go.Figure(go.Bar(y=[1, 31337])); figure.show(); figure.write_html("bar.html"); plt.plot([1]); figure',
  { wait_seconds: 170 });
  assert.deepEqual(outcome.artifacts.map((one) => one.mime_type), ['image/png', 'text/html', 'text/html', 'text/html']);
  assert.deepEqual([outcome.stdout, outcome.stderr, outcome.images.length], ['', '', 1]);
  await server.use(outcome.sandbox_id).sh(`grep -q 31337 ${outcome.artifacts[1].path}`);
});

test('R returns base and ggplot2 plots', async (world) => {
  const run = coder(await (await world.mcp()).create(), 'r');
  const outcome = await run.ok('plot(1:3); lines(3:1)\nhist(c(1, 2, 2))\nlibrary(ggplot2)\n' +
    'ggplot(mtcars, aes(wt, mpg)) + geom_point()\n1 + 1', { wait_seconds: 170 });
  assert.deepEqual([outcome.images.map(pngWidth), outcome.stdout, outcome.stderr], [[800, 800, 800], '[1] 2\n', '']);
  assert.deepEqual((await run.ok('x <- 1')).artifacts, []);
  assert.deepEqual((await run.ok('png("own.png", 300, 300); plot(1); invisible(dev.off())')).images.map(pngWidth), [300]);
  assert.equal((await run('plot(1); stop("late")')).images.length, 1);
  assert.match((await run('a <- 1\nb <- 2\nc <- )')).stderr, /main\.R:3:/);
});

test('TypeScript keeps its names, imports its own files, and its errors name the user\'s line', async (world) => {
  const server = await world.mcp(nodeFlags());
  const box = await server.create();
  const run = coder(box, 'ts');
  await box.sh('echo "export enum Kind { A = 4 }; export interface Shape { n: number }" > kinds.ts');
  await run.ok('import { Kind, Shape } from "./kinds";\nclass Box<T> { constructor(public item: T) {} }\nconst shape: Shape = { n: Kind.A };');
  assert.equal(await run.value('await Promise.resolve(new Box<number>(shape.n).item)'), '4');
  for (const target of [box, server]) {
    for (const code of ['interface A {\n}\nthrow new Error("boom");', 'type A = 1;\nlet b: A;\nlet c = = 3;']) {
      const failed = await coder(target, 'typescript')(code);
      assert.equal(failed.exit_code, 1);
      assert.match(failed.stderr, /code-\d+\.ts:3:/);
    }
  }
});

test('a figure can be saved once shown, has the fonts for its text, and never fails the code', async (world) => {
  const box = await (await world.mcp()).create();
  const run = coder(box);
  const shown = await run.ok('import matplotlib.pyplot as plt, PIL.Image\nplt.plot([1, 3]); plt.show(); plt.savefig("after.png")\n' +
    'len(PIL.Image.open("after.png").getcolors(1 << 24)) > 2', { wait_seconds: 170 });
  assert.equal(shown.value, 'True');
  const titled = (text) => run.ok(`plt.figure(figsize=(1, 1)).text(0, 0, "${text}"); None`, { wait_seconds: 170 });
  const [one, other] = [await titled('中'), await titled('文')];
  assert.deepEqual([one.stderr, other.stderr], ['', '']);
  assert.notDeepEqual(one.images, other.images); // Two empty boxes would be the same.
  assert.match((await titled('\\U00013000')).stderr, /No font here has/);
  const broken = await run.ok('plt.title("$\\\\nonsense$"); print("fine")');
  assert.equal(broken.stdout, 'fine\n');
  assert.match(broken.stderr, /could not be drawn/);
});

test('display() shows pictures and whole tables, and IPython lends its magics', async (world) => {
  const run = coder(await (await world.mcp()).create());
  const shown = await run.ok('import pandas, PIL.Image, IPython.display\nPIL.Image.new("RGB", (30, 9)).show()\n' +
    'display(PIL.Image.new("L", (40, 9)))\nIPython.display.display(IPython.display.Markdown("**bold**"))\n' +
    'pandas.DataFrame({f"column{i}": [i] for i in range(15)})', { wait_seconds: 170 });
  assert.deepEqual(shown.images.map(pngWidth), [30, 40]);
  assert.match(shown.stdout, /\*\*bold\*\*/);
  assert.match(shown.value, /^ +column0 .* column7 .* column14\n/);
  assert.equal(await run.value('marker = 1\nnames = %who_ls\n"marker" in names'), 'True');
});
