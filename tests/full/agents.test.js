// What a model receives from cubby through the real Claude Code and Codex, which cut large results.
import { CLAUDE_CODE, CODEX_DIRECT, CODEX_EXEC, converse } from '../lib/agents.js';
import { assert, test } from '../lib/world.js';

// 106 KB, with the quotes, tabs and backslashes that grow at each encoding. No two lines are alike.
const SOURCE = Array.from({ length: 1035 }, (_, i) =>
  `def handle_${i}(request):\n\tname = request.get("field_${i}", "café")\n\treturn f"{name}\\n", ${i}  # row ${i}\n`).join('');

const MAKE_TREE = `for i in $(seq 30); do
  for folder in src/module_$i node_modules/package_$i .git/objects/$i; do
    mkdir -p $folder && (cd $folder && touch $(seq -f component_%g.js 50))
  done
done`;

const PLOT = 'import matplotlib.pyplot as plt\nplt.plot([1, 4, 9])\nplt.show()';

// What Claude Code says when it moves a result to a file, and Codex when it drops the middle.
const CUT_NOTICE = /<persisted-output>|Warning: truncated output|\d+ (tokens|chars) truncated/;

const inBox = (name, args) => ({ name, args: { sandbox_id: 'box', ...args } });
// The first of a text's copies of the field, whether or not its quotes are escaped.
const nextOffset = ({ text }) => Number(/next_offset\\?": ?(\d+)/.exec(text)?.[1] ?? 0);

const STEPS = [
  () => inBox('sandbox_read_file', { path: 'large.py' }),
  ([first]) => inBox('sandbox_read_file', { path: 'large.py', offset: nextOffset(first) }),
  () => inBox('sandbox_list_files'),
  () => inBox('sandbox_run', { command: 'seq 9000; seq 9000 >&2' }),
  () => inBox('sandbox_run_code', { language: 'python', code: PLOT, wait_seconds: 170 }),
  () => inBox('sandbox_read_file', { path: 'absent.txt' }),
];

/** The object that cubby sent. The model must have received all of it, in one of the forms that agents use. */
function whole({ sent, received }) {
  const { text } = sent.content[0];
  assert.ok(!sent.isError, text);
  const object = JSON.parse(text);
  const notice = CUT_NOTICE.exec(received.text);
  assert.ok(!notice, `the agent cut a result of ${text.length} characters to ${received.text.length}: ${notice?.[0]}`);
  const forms = [text, JSON.stringify(text), JSON.stringify(object)];
  assert.ok(forms.some((form) => received.text.includes(form)),
    `cubby sent ${text.length} characters, and the model got ${received.text.length}: ${received.text.slice(0, 300)}`);
  return object;
}

for (const [name, agent] of [['Claude Code', CLAUDE_CODE], ['Codex, calling directly', CODEX_DIRECT], ['Codex, from exec', CODEX_EXEC]]) {
  test(`results reach the model whole in ${name}`, async (world, t) => {
    const [first, second, listing, output, plot, error] = await converse(world, agent, STEPS, async () => {
      await world.ok(['create', 'box']);
      await world.ok(['exec', 'box', '--', 'sh', '-ec', `cat >large.py\n${MAKE_TREE}`], { input: SOURCE });
    });

    await t.test('a large file, whose pages join up', () => {
      const pages = [first, second].map(whole);
      const text = pages.map((page) => page.content).join('');
      assert.ok(pages.every((page) => page.content), 'a page is empty');
      assert.ok(SOURCE.startsWith(text), "the pages are not the file's start");
      assert.equal(pages[1].next_offset, Buffer.byteLength(text));
    });

    await t.test('a large listing, which names node_modules and .git without entering them', () => {
      const { files, truncated } = whole(listing);
      const paths = files.map((file) => file.path);
      assert.deepEqual(paths.filter((path) => /node_modules|\.git/.test(path)).sort(), ['.git', 'node_modules']);
      assert.ok(paths.some((path) => path.startsWith('src/')));
      assert.ok(truncated || paths.length > 1500, 'files are missing, and the listing does not say so');
    });

    await t.test('long output on both streams', () => {
      const { exit_code, stdout, stderr } = whole(output);
      assert.equal(exit_code, 0);
      for (const stream of [stdout, stderr]) assert.match(stream, /^1\n2\n3\n.*\n8999\n9000\n$/s);
    });

    await t.test('a plot', () => {
      assert.equal(whole(plot).exit_code, 0);
      assert.deepEqual(plot.received.images.map((data) => Buffer.from(data, 'base64').toString('latin1', 1, 4)), ['PNG']);
    });

    await t.test('an error', () => {
      const { isError, content: [{ text }] } = error.sent;
      assert.ok(isError && text.includes('absent.txt'), text);
      assert.ok([text, JSON.stringify(text)].some((form) => error.received.text.includes(form)), error.received.text);
    });
  });
}
