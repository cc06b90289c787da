// Work that only a sandbox has is never deleted unasked.
import fs from 'node:fs';
import { Project } from '../lib/project.js';
import { assert, eventually, test } from '../lib/world.js';

const DAY_MS = 86_400_000;
const listed = async (world) => JSON.parse(await world.ok(['list', '--json'])).sandboxes;

/** As if it had not been used for eight days. */
function age(world, id) {
  const folder = `${world.state}/sandboxes/${id}`, then = Date.now() - 8 * DAY_MS;
  const record = JSON.parse(fs.readFileSync(`${folder}/record.json`));
  fs.writeFileSync(`${folder}/stopped`, `0 ${then} long ago`);
  fs.renameSync(world.write('aged', JSON.stringify({ ...record, kept_since_ms: then })), `${folder}/record.json`);
}

test('a one-off that changed the project is kept, with no expiry and no place taken', async (world) => {
  const project = new Project(world, { file: 'host\n' });
  const run = (script) => world.cli(['run', '--max-sandboxes', '1', '--project', project.dir, '--', 'sh', '-c', script]);
  assert.equal((await run('cat file')).stdout, 'host\n');
  assert.deepEqual(await listed(world), []);

  const [, id] = /kept\. You can review.*`cubby apply ([a-z0-9-]+)`/.exec((await run('echo edit > file')).stderr);
  assert.equal((await run('true')).status, 0);
  age(world, id);
  const [entry] = await listed(world);
  assert.deepEqual([entry.sandbox_id, entry.status, entry.apply, entry.unapplied, entry.kept_until],
    [id, 'stopped', `cubby apply ${id}`, { files: 1, refs: 0, checkpoints: 0 }, undefined]);
  await world.refuse(['rm', id], /unapplied changes.*You can review.*--discard/);

  for (const command of ['diff', 'apply']) await world.ok([command, id]);
  assert.equal(Math.round((Date.parse((await listed(world))[0].kept_until) - Date.now()) / DAY_MS), 7);
  age(world, id);
  await world.refuse(['exec', id, '--', 'true'], /7 days without use and with no unapplied work/);
});

test('changes, commits and a checkpoint with work outlast a killed server', async (world) => {
  const project = new Project(world, { file: 'host\n' }).commit();
  const server = await world.mcp(['--project', project.dir]);
  const [running, committed, saved, clean] = [await server.create(), await server.create(), await server.create(), await server.create()];
  await running.sh('echo edit > file; sleep 600 &');
  await running.refuse('sandbox_destroy', {}, /^denied: .*The user can review.*cubby apply .*discard: true/);
  assert.equal(await running.sh('pgrep -c sleep'), '1\n');
  await committed.sh('git commit -q --amend -m reworded');
  await saved.sh('rm file');
  await saved.call('sandbox_checkpoint', { name: 'one' });
  await saved.sh('git checkout -q file');
  await clean.sh('touch /tmp/elsewhere; git status');
  await clean.call('sandbox_checkpoint', { name: 'one' });
  process.kill(server.pid, 'SIGKILL');
  await eventually(async () => (await world.ok(['list'])).match(/stopped +kept/g)?.length === 3 && world.stored('sandboxes').length === 3, 'three to be kept');
  const { stderr } = await world.cli(['list']);
  for (const [box, what] of [[running, "changes to 'file'"], [committed, "commits on 'HEAD'"], [saved, "work in checkpoint 'one'"]]) {
    assert.ok(stderr.includes(`'${box.id}' has unapplied ${what};`), stderr);
  }

  await world.ok(['exec', saved.id, '--', 'touch', 'newer']);
  for (const command of ['diff', 'apply', 'rm']) await world.ok([command, saved.id]);
});

for (const [name, script, fetched] of [
  ['HEAD', 'echo 2 > a; git commit -qam two', true], ['HEAD', 'git checkout -q --detach; git commit -q --allow-empty -m two', true],
  ['stash/0', 'echo 2 > a; git stash -q', true], ['refs/tags/v1', 'git tag v1', true],
  ['refs/heads/my/work', 'git checkout -qb my/work; git commit -q --allow-empty -m two; git checkout -q -', true],
  ['worktrees/w/HEAD', 'git worktree add -q --detach /tmp/w; git -C /tmp/w commit -q --allow-empty -m two', true],
  ['inner/.git/HEAD', 'git init -q inner; git -C inner commit -q --allow-empty -m one', false], ['fixture.pem', 'echo x > fixture.pem', false],
]) {
  test(`after \`${script}\` the sandbox is kept${fetched ? ' until a fetch' : ''}`, async (world) => {
    await new Project(world, { a: '1\n' }).commit().open(script);
    await world.refuse(['rm', 'box'], new RegExp(`'${name}'.*discard`));
    await world.ok(['fetch', 'box']);
    assert.equal((await world.cli(['rm', 'box'])).status, fetched ? 0 : 125);
  });
}

test('a reset needs discard, and a restore says what it dropped', async (world) => {
  const project = new Project(world, { a: '1\n' }).commit();
  const box = await (await world.mcp(['--project', project.dir])).create();
  await box.sh('echo 2 > kept');
  await box.call('sandbox_checkpoint', { name: 'one' });
  await box.sh('echo 2 > a; git commit -qam two');
  assert.match((await box.call('sandbox_restore', { name: 'one' })).notes.join(), /dropped unapplied changes to 'a'; commits on 'HEAD'\./);
  await box.refuse('sandbox_reset', {}, /^denied: .*'kept'.*discard: true/);
  project.write('a', 'later\n');
  await box.call('sandbox_reset', { discard: true });
  assert.equal(await box.sh('ls; cat a'), 'a\nlater\n');
  assert.equal((await box.call('sandbox_restore', { name: 'one' })).notes?.join().includes('dropped') ?? false, false);
  assert.equal(await box.sh('cat a kept'), '1\n2\n');
  assert.deepEqual((await box.call('sandbox_diff')).changes, [{ path: 'kept', change: 'added' }]);
});

test('a restore knows what has been applied and undone since its checkpoint', async (world) => {
  const project = await new Project(world).open('echo 1 > new');
  await world.ok(['checkpoint', 'box', 'before']);
  await project.take();
  await world.ok(['checkpoint', 'box', 'after']);
  await world.ok(['restore', 'box', 'before']);
  await project.sh('echo 2 > new');
  await project.take();
  for (let i = 0; i < 2; i++) await world.ok(['apply', '--undo', 'box']);
  await world.ok(['restore', 'box', 'after']);
  assert.deepEqual([project.has('new'), await project.changes()], [false, ['added new']]);
});

test("an undo gives back what a fork had in common with its source's apply", async (world) => {
  const project = await new Project(world).open('echo 1 > new');
  await world.ok(['create', '--from', 'box', 'fork']);
  for (const command of ['diff', 'apply']) await world.ok([command, 'fork']);
  await project.take();
  for (const id of ['box', 'fork']) await world.ok(['apply', '--undo', id]);
  assert.deepEqual([project.has('new'), await project.changes()], [false, ['added new']]);
});

test('calls without sandbox_id share one sandbox for each server', async (world) => {
  const project = new Project(world, { a: '1\n' });
  const server = await world.mcp(['--project', project.dir]);
  const run = (command, more) => server.call('sandbox_run', { command, ...more });
  const results = await Promise.all(['one', 'two', 'three'].map((name) => run(`touch ${name}`)));
  const id = results[0].sandbox_id;
  assert.deepEqual(world.stored('sandboxes'), [id]);
  assert.equal((await run('ls')).stdout, 'a\none\nthree\ntwo\n');
  assert.match((await run('true', { network: 'web' })).notes.join(), /has network web from now on/);
  assert.equal((await (await world.mcp(['--project', project.dir])).call('sandbox_run', { command: 'ls' })).stdout, 'a\n');
  await server.use(id).call('sandbox_destroy', { discard: true });
  assert.equal((await run('ls')).stdout, 'a\n');
});
