// Results fit a model's context by default, and what they leave out can be had.
import { coder, notes } from '../lib/code.js';
import { busybox, mockRegistry, ociImage } from '../lib/images.js';
import { assert, test } from '../lib/world.js';

const TEXT_MAX = 24_000;

function fitting(result) {
  assert.ok(!result.isError, result.content[0].text);
  assert.ok(Buffer.byteLength(result.content[0].text) <= TEXT_MAX, `${result.content[0].text.length} bytes`);
  assert.deepEqual(result.structuredContent, JSON.parse(result.content[0].text));
  return result.structuredContent;
}

const LINES = { plain: 'line %d', quoted: '\\"\\"\\\\\\\\\\t%d\\"\\"\\"', controls: '\\x01\\x02\\x1b\\x03%d', wide: '中文😀%d' };

for (const [kind, line] of Object.entries(LINES)) {
  test(`${kind} text fits, and paging through it skips nothing`, async (world) => {
    const box = await (await world.mcp()).create();
    const code = `text = "".join("${line}\\n" % i for i in range(9000))\nimport sys\nopen("f", "w").write(text)\nprint(end=text); print(end=text, file=sys.stderr); text`;
    const ran = fitting(await box.raw('sandbox_run_code', { code }));
    assert.deepEqual([ran.stdout_truncated, ran.stderr_truncated], [true, true]);
    assert.ok(Object.keys(ran).indexOf('exit_code') < Object.keys(ran).indexOf('stdout'));
    const whole = (await box.call('sandbox_read_file', { path: 'f', max_bytes: 1 << 20, encoding: 'utf-8' })).content;
    assert.equal(whole.split('\n').length, 9001);

    let bytes = '', lines = '', output = '';
    for (let page = { truncated: true, next_offset: 0 }; page.truncated; bytes += page.content)
      page = fitting(await box.raw('sandbox_read_file', { path: 'f', offset: page.next_offset, encoding: 'utf-8' }));
    for (let page = { truncated: true, next_line: 1 }; page.truncated; lines += page.content)
      page = fitting(await box.raw('sandbox_read_file', { path: 'f', start_line: page.next_line, encoding: 'utf-8' }));
    for (let page = { stdout_truncated: true, next_stdout_offset: 0 }; page.stdout_truncated; output += page.stdout)
      page = fitting(await box.raw('sandbox_check', { job_id: ran.job_id, stdout_offset: page.next_stdout_offset }));
    assert.ok(bytes === whole && lines === whole && output === whole);
  });
}

test('a file is read by lines', async (world) => {
  const box = await (await world.mcp()).create();
  await box.sh('seq 100000 > f; printf "a\\r\\nb" > g; head -c 50000 /dev/zero | tr "\\0" x > long');
  const read = (path, args) => box.call('sandbox_read_file', { path, ...args });
  const some = await read('f', { start_line: 99998, line_count: 2 });
  assert.deepEqual([some.content, some.next_line], ['99998\n99999\n', 100000]);
  assert.deepEqual([(await read('g', { line_count: 1 })).content, (await read('g', { start_line: 2 })).content], ['a\r\n', 'b']);
  const part = await read('long', { start_line: 1 });
  assert.deepEqual([part.truncated, part.next_offset], [true, part.content.length]);
  await box.refuse('sandbox_read_file', { path: 'f', start_line: 2, offset: 1 }, /^invalid_argument: .*start_line/);
});

test('a listing names dependencies and git folders, and enters one only if asked', async (world) => {
  const box = await (await world.mcp()).create();
  await box.sh('mkdir -p .git/objects node_modules/a src many; touch node_modules/a/b src/main.c top; cd many; seq 3000 | xargs touch');
  const listing = fitting(await box.raw('sandbox_list_files'));
  const paths = listing.files.map((one) => one.path.replace('/workspace/', ''));
  assert.deepEqual(paths.filter((path) => !path.startsWith('many/') && !path.startsWith('src/')).sort(), ['.git', 'many', 'node_modules', 'src', 'top']);
  assert.equal(listing.truncated, true);
  assert.equal((await box.call('sandbox_list_files', { path: 'node_modules' })).files.length, 2);
  assert.equal((await box.call('sandbox_list_files', { path: 'many', max_entries: 1000 })).files.length, 1000);
});

test('a progress bar shows its last state and the message among its redraws', async (world) => {
  const box = await (await world.mcp()).create();
  const outcome = await coder(box).ok('for i in range(600):\n  print(end=f"\\r{i:4} " + "#" * 70)\n  if i == 300: print("\\nwarning: odd")');
  assert.deepEqual(outcome.stdout.split('\n').map((line) => line.replace(/[#\r]/g, '').trim()), ['300', 'warning: odd', '599']);
  assert.match(notes(outcome), /stdout_offset/);
  assert.match((await box.call('sandbox_check', { job_id: outcome.job_id, stdout_offset: 0 })).stdout, /^\r {3}0 #+\r {3}1 /);
  assert.equal(await box.sh('printf "a\\rb\\r\\n"'), 'a\rb\r\n');
});

test('any other long list is shortened, and says so', async (world) => {
  const box = await (await world.mcp()).create();
  const paths = Array.from({ length: 3000 }, (_, i) => `absent-file-${i}`);
  const result = fitting(await box.raw('sandbox_delete_files', { paths }));
  assert.match(notes(result), new RegExp(`first ${result.missing.length} of the 3000`));
});

test('the default tools are described in under 17 KB, and say whether they reach out', async (world) => {
  const { tools } = await (await world.mcp()).client.listTools();
  const size = Buffer.byteLength(tools.map((one) => one.name + one.description + JSON.stringify(one.inputSchema)).join(''));
  assert.ok(size < 17_000, `${size} bytes`);
  for (const tool of tools.filter((one) => /^sandbox_(create|network|publish)$/.test(one.name)))
    assert.equal(tool.annotations.openWorldHint, true, tool.name);
});

test('a pull goes on in the background once wait_seconds have passed', { needs: 'native' }, async (world) => {
  const image = ociImage([busybox()]), held = [];
  const registry = await mockRegistry(world, { 'app:latest': image });
  let open = false;
  registry.intercept = (request, response, data) => !open && request.url.endsWith(image.manifest.layers[0].digest) && held.push(() => response.end(data));
  const server = await world.mcp(['--image', `${registry.host}/app`]);
  const run = (command) => server.call('sandbox_run', { command, wait_seconds: 0.3 });
  const [kept, dropped] = [await run('echo late'), await run('echo never')];
  assert.deepEqual([kept.status, dropped.status], ['running', 'running']);
  assert.match(notes(kept), /still being prepared/);
  const ask = (tool, { sandbox_id, job_id }, args) => server.call(tool, { sandbox_id, job_id, ...args });
  assert.equal((await ask('sandbox_check', kept, { wait_seconds: 0.1 })).status, 'running');
  assert.equal((await ask('sandbox_stop', dropped)).status, 'stopped');
  const early = server.use(kept.sandbox_id), waiting = [early.sh('echo next'), early.call('sandbox_list_files')];
  assert.equal((await early.run('true', { wait_seconds: 0.2 })).status, 'running');
  open = true;
  for (const send of held) send();
  const ended = await ask('sandbox_check', kept, { wait_seconds: 100 });
  assert.deepEqual([ended.exit_code, ended.stdout], [0, 'late\n']);
  assert.deepEqual(await Promise.all(waiting), ['next\n', { files: [], truncated: false }]);

  const lost = await world.mcp(['--image', `${registry.host}/absent`]);
  await lost.refuse('sandbox_run', { command: 'true' }, /HTTP 404/);
});
