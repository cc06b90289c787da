import { createHash, randomBytes } from 'node:crypto';
import { setTimeout as delay } from 'node:timers/promises';
import { assert, contract, has, test } from '../lib/world.js';

const open = async (world) => (await world.mcp()).create();
const write = (box, path, content, more) => box.call('sandbox_write_files', { files: [{ path, content, ...more }] });
const read = (box, path, more) => box.call('sandbox_read_file', { path, ...more });

contract('random files are written and read back equal', async (world) => {
  const box = await open(world);
  for (const size of [0, 20_000, 5_000_000]) {
    const data = randomBytes(size);
    const written = await write(box, `new/folder/${size}`, data.toString('base64'), { encoding: 'base64' });
    assert.deepEqual(written.files, [{ path: `new/folder/${size}`, size }]);
    assert.equal(await box.sh(`sha256sum < new/folder/${size}`), `${createHash('sha256').update(data).digest('hex')}  -\n`);
    const pages = [];
    for (let page = { next_offset: 0, truncated: true }; page.truncated; pages.push(Buffer.from(page.content, page.encoding)))
      page = await read(box, `new/folder/${size}`, { offset: page.next_offset, max_bytes: 1 << 20, encoding: 'base64' });
    assert.ok(Buffer.concat(pages).equals(data));
  }
});

test('text pages between characters, binary comes as base64, and a picture as a picture', async (world) => {
  const box = await open(world);
  await write(box, 'text', '€'.repeat(10));
  assert.deepEqual(await read(box, 'text', { max_bytes: 10 }), { content: '€€€', encoding: 'utf-8', next_offset: 9, size: 30, truncated: true });
  assert.equal((await read(box, 'text', { offset: 99 })).content, '');
  await box.sh(String.raw`printf 'a\377' > binary; (printf '\211PNG\r\n\032\n'; head -c 100000 /dev/zero) > p; cat p{,,,,}{,,,,}{,} > huge`);
  assert.deepEqual(await read(box, 'binary'), { content: 'Yf8=', encoding: 'base64', size: 2, truncated: false });
  assert.equal((await read(box, 'binary', { encoding: 'utf-8' })).content, 'a\ufffd');
  const { content: [, image], structuredContent } = await box.raw('sandbox_read_file', { path: 'p' });
  assert.deepEqual([image.mimeType, Buffer.from(image.data, 'base64').length, structuredContent], ['image/png', 100008, undefined]);
  assert.equal((await read(box, 'p', { encoding: 'base64', max_bytes: 3 })).content, 'iVBO');
  assert.match((await read(box, 'huge')).notes.join(), /too large to show/);
  assert.match((await read(box, '/proc/version')).content, /^Linux/);
});

contract('a file that a tool wrote can be changed by a command, and keeps its mode', async (world) => {
  const box = await open(world);
  await write(box, 'script', '#!/bin/sh\necho one\n', { executable: true });
  assert.equal(await box.sh('echo echo two >> script; ./script; ln -s script link; touch mine; stat -c %u:%a script mine'), 'one\ntwo\n0:755\n0:644\n');
  await write(box, 'link', '#!/bin/sh\necho three\n');
  assert.equal(await box.sh('./script; readlink link'), 'three\nscript\n');
});

test('any file name can be listed, read and deleted', async (world) => {
  const box = await open(world);
  const names = ['-rf', 'a b', 'line\nbreak', '$(x)', '漢字😀', 'back\\slash', 'x'.repeat(255)];
  await box.call('sandbox_write_files', { files: names.map((path) => ({ path, content: 'x' })) });
  await box.sh(String.raw`printf x > $'bad\xff'; printf x > 'literal\xff'`);
  const listed = (await box.call('sandbox_list_files')).files.map((file) => file.path);
  assert.deepEqual([...listed].sort(), [...names, 'bad\\xff', 'literal\\x5cxff'].sort());
  for (const path of listed) assert.equal((await read(box, path)).content, 'x');
  assert.deepEqual(await box.call('sandbox_delete_files', { paths: [...listed, 'absent'] }), { deleted: listed, missing: ['absent'] });
  assert.equal(await box.sh('ls -A'), '');
});

test('a write that fails changes nothing', async (world) => {
  const box = await open(world);
  await box.sh('echo old > kept; mkdir folder; mkfifo fifo');
  for (const [bad, pattern] of [
    [{ path: 'folder' }, /^invalid_argument: .*names a folder/],
    [{ path: 'fifo' }, /^invalid_argument: .*not a regular file/],
    [{ path: '/dev/null' }, /^invalid_argument: .*not a regular file/],
    [{ path: 'kept/under' }, /^invalid_argument: .*Not a directory/],
    ...has('native') ? [[{ path: '/usr/bin/x' }, /^denied: .*Read-only/]] : [],
    [{ path: 'x'.repeat(256) }, /^invalid_argument: .*too long/],
    [{ path: 'b', content: '!!', encoding: 'base64' }, /^invalid_argument: files\[1\]: .*base64/],
    [{ path: 'b', content: undefined }, /^invalid_argument: files\[1\]: content is required/],
  ]) await box.refuse('sandbox_write_files', { files: [{ path: 'kept', content: 'new' }, { content: 'x'.repeat(1e6), ...bad }] }, pattern);
  assert.equal(await box.sh('cat kept; ls -A | xargs'), 'old\nfifo folder kept\n');
  await box.call('sandbox_write_files', { files: Array.from({ length: 1000 }, (_, i) => ({ path: `many/${i}`, content: '' })) });
});

test('a reader never sees half a file', async (world) => {
  const box = await open(world);
  await write(box, 'file', 'a'.repeat(2e6));
  const { job_id } = await box.call('sandbox_start', { command: 'until [ -e stop ]; do wc -c < file; done | sort -u' });
  for (let i = 0; i < 10; i++) await write(box, 'file', `${i}`.repeat(2e6));
  await write(box, 'stop', '');
  assert.equal((await box.call('sandbox_check', { job_id, wait_seconds: 50 })).stdout, '2000000\n');
});

test('FIFOs, devices and sockets never hang a call', async (world) => {
  const box = await open(world);
  await box.sh('mkfifo fifo; ln -s /dev/zero zero; ln -s loop loop; python3 -c "import socket; socket.socket(1).bind(\'sock\')"');
  for (const path of ['fifo', 'zero', 'sock', 'loop', '.']) {
    await box.refuse('sandbox_read_file', { path }, /^invalid_argument: /);
    await box.refuse('sandbox_edit_file', { path, old_text: 'a', new_text: 'b' }, /^invalid_argument: /);
  }
  await box.refuse('sandbox_copy_out', { guest_path: 'fifo', host_path: 'x' }, /^invalid_argument: /);
  await box.refuse('sandbox_read_file', { path: 'absent' }, /^not_found: .*absent/);
  await box.refuse('sandbox_read_file', { path: '/proc/1/environ' }, /^(not_found|denied): /);
});

test('an edit replaces exact text, or says why not and changes nothing', async (world) => {
  const box = await open(world);
  const edit = (old_text, new_text, more) => ({ path: 'file', old_text, new_text, ...more });
  await box.sh(String.raw`printf 'one\r\ntwo\r\none\377\0' > file; chmod 750 file`);
  await box.refuse('sandbox_edit_file', edit('one\ntwo', ''), /^not_found: .*nothing was changed.*CRLF/);
  await box.refuse('sandbox_edit_file', edit('one', '1'), /^invalid_argument: .*lines 1 and 3.*replace_all/);
  await box.refuse('sandbox_edit_file', edit('', '1'), /^invalid_argument: old_text is empty/);
  assert.deepEqual(await box.call('sandbox_edit_file', edit('two', '')), { replacements: 1 });
  assert.deepEqual(await box.call('sandbox_edit_file', edit('one', 'one1', { replace_all: true })), { replacements: 2 });
  assert.equal(await box.sh('stat -c %a file; cat -v file'), '750\none1^M\n^M\none1M-^?^@');
});

test('a listing follows no link, and a huge folder does not hide its neighbours', async (world) => {
  const box = await open(world);
  await box.sh('mkdir -p a/b/c; echo hi > a/f; ln -s /usr link; mkfifo p');
  assert.deepEqual(await box.call('sandbox_list_files', { max_depth: 2 }), { truncated: false, files: [
    { path: 'a', type: 'directory', size: 0 }, { path: 'a/b', type: 'directory', size: 0 }, { path: 'a/f', type: 'file', size: 3 },
    { path: 'link', type: 'symlink', size: 4 }, { path: 'p', type: 'other', size: 0 }] });
  assert.deepEqual((await box.call('sandbox_list_files', { path: 'link' })).files.map((file) => file.type), ['symlink']);
  await box.sh('cd a; seq 1500 | xargs touch');
  const { files, truncated } = await box.call('sandbox_list_files', { path: '/workspace', max_entries: 1000 });
  assert.deepEqual([truncated, files.length, files.at(-1).path], [true, 1000, '/workspace/p']);
});

test('deleting spares the workspace, full folders unless asked, and what a link points at', async (world) => {
  const box = await open(world);
  await box.sh('mkdir -p full/inner empty; touch full/f other; ln -s full link; ln -s / top');
  for (const path of ['/workspace', '/workspace/', '.', 'full/..', '..', '/', 'top/workspace'])
    await box.refuse('sandbox_delete_files', { paths: ['other', path], recursive: true }, /^denied: /);
  await box.refuse('sandbox_delete_files', { paths: ['other', 'full'] }, /^invalid_argument: .*set recursive/);
  await box.call('sandbox_delete_files', { paths: ['link/', 'top', 'empty'], recursive: true });
  assert.equal(await box.sh('ls . full | xargs'), '.: full other full: f inner\n');
  await box.call('sandbox_delete_files', { paths: ['full'], recursive: true });
  assert.equal(await box.sh('ls'), 'other\n');
});

test('a call that is cancelled before the keeper takes it does nothing', { needs: 'native' }, async (world) => {
  const box = await (await world.mcp()).create();
  await box.sh('touch precious');
  const { pid } = world.processes().find((one) => one.name === 'cubby-worker');
  process.kill(pid, 'SIGSTOP');
  await assert.rejects(box.call('sandbox_delete_files', { paths: ['precious'] }, { signal: AbortSignal.timeout(500) }), /abort|timeout/i);
  await delay(500);
  process.kill(pid, 'SIGCONT');
  await delay(500);
  assert.equal(await box.sh('ls'), 'precious\n');
});
