// Apply, undo and sync, when the host has moved on too.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { Project, bulk, git, numbered, tree } from '../lib/project.js';
import { CUBBY, assert, contract, eventually, test } from '../lib/world.js';

const whole = (project) => tree(project.dir, { everything: true });
const changed = (...pairs) => pairs.reduce((text, [from, to]) => text.replace(new RegExp(`^${from}$`, 'm'), to), numbered(100));

contract('a project is shown, reviewed, merged, synced and kept', async (world) => {
  const project = new Project(world, { 'src/a': numbered(100), 'gone': '1\n', '.env': 'KEY=secret\n', 'big': 'x'.repeat(300_000) });
  project.write('run', '#!/bin/sh\necho ran\n', 0o755);
  fs.symlinkSync('src/a', project.path('link'));
  const sh = (script) => world.ok(['exec', 'box', '--', 'sh', '-ec', script]);
  await world.ok(['create', '--project', project.dir, 'box']);
  assert.equal(await sh(`cd ${project.dir}; ./run; head -n 1 link; wc -c < big; test ! -e .env`), 'ran\n1\n300000\n');
  await sh('sed -i s/^3$/inside/ src/a; rm gone; echo new > added');
  project.edit('src/a', 90, 'host');
  assert.deepEqual(await project.changes(), ['added added', 'deleted gone', 'modified src/a']);
  await world.refuse(['rm', 'box'], /unapplied changes/);
  await project.take();
  assert.deepEqual([project.read('src/a'), project.has('gone')], [changed([3, 'inside'], [90, 'host']), false]);
  project.write('later', 'later\n');
  await world.ok(['sync', 'box']);
  assert.equal(await sh('cat later src/a'), `later\n${project.read('src/a')}`);
  assert.deepEqual(await project.changes(), []);
  await world.ok(['rm', 'box']);
});

contract('a temporary sandbox with a project goes with its server, unless it has work', { needs: 'stdio' }, async (world) => {
  const project = new Project(world, { file: 'host\n' });
  const server = await world.mcp(['--project', project.dir]);
  const { sandbox_id: id } = await server.call('sandbox_run', { command: 'echo edit > file' });
  const clean = await server.create();
  await server.close();
  await eventually(() => !world.stored('sandboxes').includes(clean.id), 'the unchanged one to go');
  assert.match(await world.ok(['diff', id]), /^\+edit$/m);
});

test('edits to one file merge, through apply and through git', async (world) => {
  const project = await new Project(world, { a: numbered(100) }).commit().open('sed -i s/^3$/inside/ a');
  project.edit('a', 90, 'host');
  const both = changed([3, 'inside'], [90, 'host']);
  await project.take();
  assert.equal(project.read('a'), both);
  await world.ok(['apply', '--undo', 'box']);
  git(project.dir, ['apply'], await world.ok(['diff', 'box']));
  assert.equal(project.read('a'), both);
  await world.ok(['rm', 'box']);
});

test('renames, modes, binaries and line endings merge', async (world) => {
  const files = { moved: numbered(100), mode: 'one\n', binary: '\0one', dos: numbered(100).replaceAll('\n', '\r\n'), turned: numbered(100) };
  const project = await new Project(world, files).open(String.raw`mv moved renamed; sed -i s/^3$/inside/ renamed turned
    chmod +x mode; printf '\0two' > binary; sed -i 's/^3\r/inside\r/' dos`);
  project.edit('moved', 90, 'host');
  project.write('mode', 'two\n');
  project.write('dos', files.dos.replace('\n90\r', '\nhost\r'));
  project.write('turned', files.dos.replace('\n90\r', '\nhost\r'));
  await project.take();
  const both = changed([3, 'inside'], [90, 'host']), dos = both.replaceAll('\n', '\r\n');
  assert.deepEqual(['renamed', 'mode', 'binary', 'dos', 'turned'].map((name) => project.read(name)), [both, 'two\n', '\0two', dos, dos]);
  assert.ok(!project.has('moved') && fs.statSync(project.path('mode')).mode & 0o100);

  await project.sh("printf '\\0three' > binary");
  project.write('binary', '\0four');
  await project.refuse(['apply', 'box'], /conflicting changes to 'binary'/);
});

test("the sandbox's edits follow a file that the host renamed, in a sync", async (world) => {
  const project = await new Project(world, { old: numbered(100) }).open('sed -i s/^3$/inside/ old');
  fs.renameSync(project.path('old'), project.path('new'));
  await project.refuse(['apply', 'box'], /conflicting changes to 'old'/);
  await world.ok(['sync', 'box']);
  await project.take();
  assert.deepEqual([Object.keys(tree(project.dir)), project.read('new')], [['new'], changed([3, 'inside'])]);
});

test('a sync brings in a very large file, and deletes a tracked one from a live folder', async (world) => {
  const project = new Project(world, { ...bulk('data'), 'data/keep': '', '.gitignore': 'data/*\n' }).commit('data/keep');
  await project.open();
  project.git('rm', '-q', 'data/keep');
  project.write('large', '');
  fs.truncateSync(project.path('large'), 101 << 20);
  await world.ok(['sync', 'box']);
  assert.equal(await project.sh('stat -c %s large; test ! -e data/keep'), `${101 << 20}\n`);
  await world.ok(['rm', 'box']);
});

for (const [way, result] of [['--force', 'inside'], ['--keep-host', 'host'], ['--markers', 'agreed']]) {
  test(`a conflict changes nothing, and stays settled after ${way}`, async (world) => {
    const project = await new Project(world, { a: numbered(100) }).open('sed -i s/^3$/inside/ a; touch other');
    project.write('a', changed([3, 'host'], [90, 'mine']));
    await world.ok(['diff', 'box']);
    await project.refuse(['apply', 'box'], /conflicting changes to 'a'.*--force.*--keep-host.*sync --markers box/);
    assert.equal((await world.cli(['sync', 'box'])).status, 1);
    assert.equal(await project.sh('cat a'), changed([3, 'inside']));
    await project.refuse(['apply', 'box'], /conflicting/);
    if (way === '--markers') {
      assert.match((await world.cli(['sync', way, 'box'])).stderr, /markers to settle in 'a'/);
      assert.equal(await project.sh('sed -n 3,7p a; sed -i 3,7cagreed a'), '<<<<<<< sandbox\ninside\n=======\nhost\n>>>>>>> host\n');
    }
    await project.take(...way === '--markers' ? [] : [way]);
    const settled = changed([3, result], [90, 'mine']);
    assert.deepEqual([project.read('a'), await project.changes()], [settled, []]);
    await world.ok(['sync', 'box']);
    assert.equal(await project.sh('cat a'), settled);
    await world.ok(['apply', '--undo', 'box']);
    assert.equal(project.read('a'), changed([3, 'host'], [90, 'mine']));
  });
}

test("the host's git habits cause no conflict, and an applied change is not written twice", async (world) => {
  const project = new Project(world, { a: numbered(100) }).commit();
  project.edit('a', 90, 'uncommitted');
  await project.open('sed -i s/^3$/inside/ a');
  for (const words of ['stash', 'checkout -b other', 'checkout main', 'stash pop']) project.git(...words.split(' '));
  await world.ok(['create', '--from', 'box', 'fork']);
  await project.take();
  await world.ok(['apply', '--undo', 'box']);
  for (const command of ['diff', 'apply']) await world.ok([command, 'fork']);
  assert.equal(project.read('a'), changed([3, 'inside'], [90, 'uncommitted']));
  project.git('checkout', 'a');
  await world.ok(['apply', 'fork']);
  assert.equal(project.read('a'), numbered(100));
});

test("another folder at the project's path is a conflict", async (world) => {
  world.write('clone/a', 'its own work\n');
  const project = await new Project(world, { a: '1\n' }).open('echo 2 > a');
  await world.ok(['diff', 'box']);
  fs.rmSync(project.dir, { recursive: true });
  fs.renameSync(world.path('clone'), project.dir);
  await project.refuse(['apply', 'box'], /conflicting changes to 'a'/);
});

test('undo goes back through every apply, and keeps later edits', async (world) => {
  const project = await new Project(world, { 'a': numbered(100), '.vscode/x': 'mine\n' }).open('sed -i s/^3$/inside/ a; echo its > .vscode/x');
  await project.take();
  await project.take('.vscode');
  project.edit('a', 90, 'host');
  assert.match((await world.cli(['apply', '--undo', 'box'])).stderr, /1 earlier apply can be undone/);
  await world.ok(['apply', '--undo', 'box']);
  assert.deepEqual([project.read('a'), project.read('.vscode/x')], [changed([90, 'host']), 'mine\n']);
  assert.deepEqual(await project.changes(), ['modified .vscode/x', 'modified a']);
});

/** Holds an apply still once it has begun to write. */
async function pausedApply(world) {
  const project = await new Project(world, { a: '1\n', z: '1\n' }).open('echo 2 | tee a > z; mkdir d; cd d; seq 3000 | xargs touch');
  const before = whole(project);
  await world.ok(['diff', 'box']);
  const child = world.spawn(['apply', 'box']);
  for (const deadline = Date.now() + 90_000; project.read('a') === '1\n';) assert.ok(Date.now() < deadline);
  child.kill('SIGSTOP');
  assert.equal(project.read('z'), '1\n');
  return { project, before, child };
}

test('a file that is saved during an apply is kept, and the apply is taken back', async (world) => {
  const { project, before, child } = await pausedApply(world);
  project.write('z', 'saved\n');
  child.kill('SIGCONT');
  assert.match((await child.done).stderr, /nothing was applied: 'z' has just changed/);
  assert.equal(project.read('z'), 'saved\n');
  project.write('z', '1\n');
  assert.deepEqual(whole(project), before);
});

for (const signal of ['SIGINT', 'SIGKILL']) {
  test(`after ${signal} an apply can be run again, and undone`, async (world) => {
    const { project, before, child } = await pausedApply(world);
    child.kill(signal);
    child.kill('SIGCONT');
    await child.done;
    assert.equal(project.read('z'), signal === 'SIGINT' ? '2\n' : '1\n');
    await world.ok(['apply', 'box']);
    assert.equal(project.read('z'), '2\n');
    for (let left = signal === 'SIGINT' ? 1 : 2; left; left--) await world.ok(['apply', '--undo', 'box']);
    assert.deepEqual(whole(project), before);
  });
}

test('on a terminal, apply shows the diff and asks', async (world) => {
  const project = await new Project(world, { a: '1\n' }).open('echo 2 > a');
  const answer = (input) => spawnSync('python3', ['-c', 'import pty, sys; pty.spawn(sys.argv[1:])', CUBBY, 'apply', 'box'],
    { env: world.env, input, encoding: 'utf8', timeout: 90_000 }).stdout;
  assert.match(answer('\n'), /\+2\r\n[^]*Apply these changes\?[^]*nothing was applied/);
  await project.refuse(['apply', 'box'], /have not been reviewed/);
  assert.match(answer('y\n'), /\+2\r\n[^]*applied to/);
  assert.equal(project.read('a'), '2\n');
});
