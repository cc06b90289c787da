// A path that starts with ~.
import fs from 'node:fs';
import { codeSandbox } from '../lib/profiles.js';
import { assert, test } from '../lib/world.js';

const native = { needs: 'native' };

test('~ is the home folder in every sandbox path', async (world) => {
  const box = await (await world.mcp()).create();
  const home = (await box.sh('echo ~')).trim();
  await box.call('sandbox_write_files', { files: [{ path: '~/d/x', content: 'one' }, { path: '~$lock', content: '' }] });
  await box.call('sandbox_edit_file', { path: '~/d/x', old_text: 'one', new_text: 'two' });
  assert.equal(await box.sh('cat ~/d/x'), 'two');
  assert.equal((await box.call('sandbox_read_file', { path: '~/d/x' })).content, 'two');
  assert.deepEqual((await box.call('sandbox_list_files', { path: '~/d' })).files.map((file) => file.path), [`${home}/d/x`]);
  assert.equal(await box.sh('pwd', { working_directory: '~' }), `${home}\n`);
  assert.equal(await box.sh('pwd', { working_directory: '~/d' }), `${home}/d\n`);
  await box.call('sandbox_copy_out', { guest_path: '~/d/x', host_path: 'y' });
  await box.call('sandbox_copy_in', { host_path: 'y', guest_path: '~' });
  await box.call('sandbox_delete_files', { paths: ['~/d'], recursive: true });
  assert.equal(await box.sh('cat ~/y; test ! -e ~/d && ls -A'), 'two~$lock\n');
});

test('~ follows the HOME that commands get, in cubby cp too', native, async (world) => {
  await world.ok(['create', '--env', 'HOME=/tmp/elsewhere', 'w']);
  world.write('home/a', 'text');
  await world.ok(['cp', '~/a', 'w:~']);
  await world.ok(['cp', 'w:/tmp/elsewhere/a', 'b']);
  await world.ok(['cp', 'w:~/a', '~/c']);
  assert.equal(fs.readFileSync(world.path('b'), 'utf8') + fs.readFileSync(world.path('home/c'), 'utf8'), 'texttext');
  assert.ok(!fs.existsSync(world.path('~')));
});

test('a folder that is named ~ is not mistaken for the home folder', async (world) => {
  const box = await (await world.mcp()).create();
  await box.sh('mkdir ./~; touch ./~/x ~/kept');
  assert.deepEqual((await box.call('sandbox_list_files')).files.map((file) => file.path), ['./~', './~/x']);
  for (const path of ['~', '~/']) await box.refuse('sandbox_delete_files', { paths: [path], recursive: true }, /^denied: .*home folder.*\.\/~/);
  await box.call('sandbox_delete_files', { paths: ['./~'], recursive: true });
  assert.equal(await box.sh('test -e ~/kept && ls -A'), '');
});

test('a host_path with ~ must lead into the transfer folder', native, async (world) => {
  const transfer = world.path('home/handed');
  const box = await (await world.mcp(['--transfer-dir', transfer])).create();
  world.write('home/Downloads/r.xlsx', 'private');
  await box.sh('echo made >r');
  for (const host_path of ['~/Downloads/r.xlsx', '~', '~/handed/../Downloads/r.xlsx']) {
    for (const tool of ['sandbox_copy_in', 'sandbox_copy_out']) {
      await box.refuse(tool, { host_path, guest_path: 'r' }, new RegExp(`^denied: .*outside the transfer folder ${transfer},`));
    }
  }
  await box.call('sandbox_copy_out', { guest_path: 'r', host_path: '~/handed/r' });
  assert.deepEqual(fs.readdirSync(transfer), ['r']);
  assert.equal(fs.readFileSync(world.path('home/Downloads/r.xlsx'), 'utf8'), 'private');
});

test('the code-sandbox profile, which stays in the workspace, refuses ~', native, async (world) => {
  const server = await codeSandbox(world);
  const { session_id } = await server.call('create_sandbox');
  const result = await server.raw('write_files', { session_id, files: [{ path: '~/x', content: '' }] });
  assert.match(result.content[0].text, /INVALID_PATH.*home folder/s);
});
