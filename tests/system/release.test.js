// What the last release stored opens whole in this build.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { busybox, file, importLayers } from '../lib/images.js';
import { Project, tree } from '../lib/project.js';
import { CUBBY, ROOT, assert, test } from '../lib/world.js';

const RELEASE = '98beffc';

function buildRelease(world) {
  fs.chmodSync(world.dir, 0o755);
  execFileSync('bash', ['-euc', `mkdir release; git -c safe.directory='*' -C "$0" archive ${RELEASE} | tar -x -C release
    meson setup release/build release -Doptimization=0 -Ddebug=false
    ninja -j 1 -C release/build cubby cubby-guest cubby-image`, ROOT], { cwd: world.dir, stdio: 'pipe' });
  return world.path('release/build/cubby');
}

test('sandboxes, checkpoints, images, changes, undo records and the audit log of the release', { timeout: 1_800_000 }, async (world) => {
  const sh = (id, script) => world.ok(['exec', id, '--', 'sh', '-ec', script]);
  world.program = buildRelease(world);
  await importLayers(world, 'mine', [busybox(), [file('etc/mark', 'from the image\n')]]);
  await world.ok(['create', 'plain', '--env', 'WORD=kept']);
  await sh('plain', 'echo one > a; echo gone > b; chmod 700 a; ln -s a link');
  await world.ok(['checkpoint', 'plain', 'first']);
  await sh('plain', 'echo two > a; rm b; echo new > /etc/added');
  await world.ok(['create', '--from', 'plain', 'fork']);
  await world.ok(['create', '--image', 'mine', 'imaged']);
  await sh('imaged', 'echo written > file');
  const project = new Project(world, { applied: 'old\n', waiting: 'old\n', deleted: 'old\n', both: 'old\n' });
  const original = tree(project.dir);
  await project.open('echo new > applied');
  for (const command of ['diff', 'apply']) await world.ok([command, 'box']);
  await project.sh('echo new > waiting; rm deleted');
  const patch = await world.ok(['diff', 'box']);
  await world.ok(['checkpoint', 'box', 'saved']);
  await world.ok(['create', '--from', 'box', 'clashing']);
  await sh('clashing', 'echo inside > both');
  await sh('box', ':');
  const oldServer = await world.mcp();
  await (await oldServer.create({ sandbox_id: 'models', temporary: false })).sh('echo its > file');
  await oldServer.close();
  const entries = world.audit().length;

  project.write('both', 'host\n');

  // First with the release's keepers still running, as just after an upgrade, and then with our own.
  world.program = CUBBY;
  for (const restart of [false, true]) {
    for (const id of restart ? world.stored('sandboxes') : []) await world.ok(['restart', id]);
    for (const id of ['plain', 'fork'])
      assert.equal(await sh(id, 'cat link /etc/added; ls; stat -c %a a; echo $WORD'), 'two\nnew\na\nlink\n700\nkept\n');
    assert.equal(await sh('imaged', 'cat /etc/mark file'), 'from the image\nwritten\n');
    assert.equal(await world.ok(['diff', 'box']), patch);
  }
  assert.match(patch, /deleted[^]*waiting/);
  await world.ok(['restore', 'plain', 'first']);
  assert.equal(await sh('plain', 'cat a b'), 'one\ngone\n');
  assert.equal(await world.ok(['run', '--image', 'mine', '--', 'cat', '/etc/mark']), 'from the image\n');
  await project.refuse(['apply', 'clashing'], /conflicting changes to 'both'/);
  await world.ok(['create', '--from', 'box@saved', 'again']);
  assert.equal(await world.ok(['diff', 'again']), patch);
  project.write('both', 'old\n');
  await world.ok(['apply', '--undo', 'box']);
  assert.deepEqual(tree(project.dir), original);
  for (const command of ['diff', 'apply']) await world.ok([command, 'box']);
  assert.deepEqual([project.read('applied'), project.read('waiting'), project.has('deleted')], ['new\n', 'new\n', false]);
  assert.ok((await world.ok(['audit', '--json'])).split('\n').length > entries);

  const server = await world.mcp();
  assert.equal(await server.use('models').sh('cat file'), 'its\n');
  assert.equal((await server.use('models').call('sandbox_destroy')).destroyed, true);
  await server.use('imaged').refuse('sandbox_destroy', {}, /^denied: the user made/);
  await server.use('plain').refuse('sandbox_run', { command: 'true' }, /^denied: .*WORD/);
});
