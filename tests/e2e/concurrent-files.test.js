// File operations that overlap.
import { assert, eventually, test } from '../lib/world.js';

const native = { needs: 'native' };
const upTo = (count) => [...Array(count).keys()];
// Long enough that two edits overlap.
const FILLER = `${'-'.repeat(99)}\n`.repeat(5000);
const write = (box, path, content) => box.call('sandbox_write_files', { files: [{ path, content }] });
const edit = (box, path, old_text, new_text) => box.call('sandbox_edit_file', { path, old_text, new_text });

/** One sandbox through several servers, which share nothing but the guest. */
async function handles(world, count) {
  await world.ok(['create', 'shared']);
  return Promise.all(upTo(count).map(async () => (await world.mcp()).use('shared')));
}

test('edits sent at once to one file are all there', async (world) => {
  const box = await (await world.mcp()).create();
  for (const count of [2, 3, 4, 5, 5, 5]) {
    await write(box, 'f', upTo(count).map((i) => `old ${i}\n`).join('') + FILLER);
    await Promise.all(upTo(count).map((i) => edit(box, 'f', `old ${i}`, `new ${i}`)));
    assert.equal(await box.sh(`head -n ${count} f`), upTo(count).map((i) => `new ${i}\n`).join(''));
  }
});

test('edits from several servers, by several spellings of a path, are all there', native, async (world) => {
  const spellings = ['d/f', '/workspace/d/../d/f', 'file-link', 'folder-link/f'];
  const boxes = await handles(world, spellings.length);
  await write(boxes[0], 'd/f', `END\n${FILLER}`);
  await boxes[0].sh('ln -s d/f file-link; ln -s d folder-link');
  await Promise.all(boxes.map(async (box, i) => {
    for (const round of upTo(10)) await edit(box, spellings[i], 'END', `line ${i} ${round}\nEND`);
  }));
  assert.equal(await boxes[0].sh('grep ^line d/f | sort -u | wc -l'), '40\n');
});

test('an edit does not undo a write, a copy or a delete that overlaps it', native, async (world) => {
  const [editor, other] = await handles(world, 2);
  world.write('transfer/new', 'new\n');
  const rivals = [
    [() => write(other, 'f', 'new\n'), 'new\n'],
    [() => other.call('sandbox_copy_in', { host_path: 'new', guest_path: 'f' }), 'new\n'],
    [() => other.call('sandbox_delete_files', { paths: ['f'] }), 'none\n'],
  ];
  for (const [rival, expected] of upTo(4).flatMap(() => rivals)) {
    await editor.sh('{ echo old; head -c 20000000 /dev/zero; } >f');
    await Promise.all([editor.raw('sandbox_edit_file', { path: 'f', old_text: 'old', new_text: 'edited' }), rival()]);
    assert.equal(await editor.sh('head -n 1 f || echo none'), expected);
  }
});

test('an edit keeps the lines that a command appends meanwhile', native, async (world) => {
  const box = await (await world.mcp()).create();
  await write(box, 'log', 'state 0;\n');
  const { job_id } = await box.call('sandbox_start', {
    command: 'n=0; until [ -e stop ] || [ $n = 1000000 ]; do echo $((++n)) >>log; done; echo $n',
  });
  await eventually(async () => await box.sh('wc -l <log') > 1, 'the first line');
  for (const i of upTo(10)) await edit(box, 'log', `state ${i};`, `state ${i + 1};`);
  await box.sh('touch stop');
  const { stdout } = await box.call('sandbox_check', { job_id, wait_seconds: 170 });
  assert.equal(await box.sh('head -n 1 log; tail -n +2 log | sort -u | wc -l'), `state 10;\n${stdout}`);
});

test('an edit says so when a process keeps the old file open for writing', native, async (world) => {
  const box = await (await world.mcp()).create();
  await write(box, 'log', 'a');
  assert.deepEqual(await edit(box, 'log', 'a', 'b'), { replacements: 1 });
  await box.sh('exec 3>>log; sleep 600 >/dev/null 2>&1 &');
  assert.match(`${(await edit(box, 'log', 'b', 'c')).notes}`, /has the old file open for writing/);
});
