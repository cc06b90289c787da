// Git inside a project, and commits going both ways.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { Project, git, numbered, tree } from '../lib/project.js';
import { assert, contract, isRoot, test } from '../lib/world.js';

const refs = (project) => project.git('for-each-ref', '--format=%(refname) %(subject)').trim().split('\n');

test("the user's name and ignore rules carry over, and their credentials do not", async (world) => {
  world.write(`${world.home}/.gitconfig`, '[user]\nname = Test \\"T\\" User\nemail = t@example.invalid\n[credential]\nhelper = store\n[commit]\ngpgsign = true\n');
  world.write(`${world.home}/.config/git/ignore`, '*.swp\n');
  const project = await new Project(world, { a: '1\n' }).commit().open('mkdir .pnpm-store; touch x.swp .pnpm-store/x');
  assert.equal(await project.sh("git commit -q --allow-empty -m x; git log -1 --format='%an %ae'; git status -s; git config credential.helper || :"),
    'Test "T" User t@example.invalid\n');
  assert.deepEqual(await project.changes(), []);
  world.write('plain/a', '');
  assert.equal(await world.ok(['run', '--project', world.path('plain'), '--', 'git', 'config', 'user.email']), 't@example.invalid\n');
});

test('a linked worktree has its history, and its commits come home', async (world) => {
  const main = new Project(world, { a: '1\n' }).commit(), linked = world.path('linked');
  main.git('worktree', 'add', '-q', '-b', 'topic', linked);
  await world.ok(['create', '--project', linked, 'box']);
  assert.equal(await main.sh('git status -sb; echo 2 > a; git commit -qam second; git log --format=%s'), '## topic\nsecond\nfirst\n');
  await world.ok(['fetch', 'box']);
  git(linked, ['merge', '--ff-only', 'cubby/box']);
  assert.equal(fs.readFileSync(`${linked}/a`, 'utf8'), '2\n');
  git(linked, ['commit', '--allow-empty', '-m', 'third']);
  await world.ok(['sync', 'box']);
  assert.equal(await main.sh('git status -s; git log -1 --format=%s'), 'third\n');
  await world.ok(['rm', 'box']);
});

test('a submodule works, within its project or as the project', async (world) => {
  const library = world.path('library');
  world.write('library/l', '1\n');
  for (const words of ['init -q', 'add .', 'commit -qm library']) git(library, words.split(' '));
  const project = new Project(world, { a: '1\n' }).commit();
  project.git('-c', 'protocol.file.allow=always', 'submodule', '-q', 'add', library, 'sub');
  project.git('commit', '-qm', 'second');
  await project.open();
  assert.equal(await project.sh('git status -s; cd sub; echo 2 > l; git commit -qam inside; git log --format=%s'), 'inside\nlibrary\n');
  assert.equal(await world.ok(['fetch', 'box']), 'fetched   .git/modules/sub/refs/heads/cubby/box\n');
  assert.equal(git(project.path('sub'), ['show', 'cubby/box:l']), '2\n');
  assert.equal(await world.ok(['run', '--project', project.path('sub'), '--', 'sh', '-c', 'git status -s; git log --format=%s']), 'library\n');
});

test('Git LFS files stay whole through a stash', async (world) => {
  const project = new Project(world, { '.gitattributes': '*.bin filter=lfs -text\n', 'data.bin': numbered(1000), 'a': '1\n' });
  execFileSync('sh', ['-ec', `git lfs install --skip-repo; git init -q; git add .
    git -c user.name=test -c user.email=test@example.invalid commit -qm first`], { cwd: project.dir, env: world.env });
  await project.open();
  assert.equal(await project.sh('touch data.bin; git status -s; echo 2 | tee a > data.bin; git stash -q; git show HEAD:data.bin | head -c 7'), 'version');
  assert.deepEqual(await project.changes(), []);
});

contract("a commit inside never reverts the host's", async (world) => {
  world.write(`${world.home}/.gitconfig`, '[user]\nname = test\nemail = test@example.invalid\n');
  const project = await new Project(world, { a: numbered(100), b: '1\n' }).commit().open('touch -d 2001-01-01 a; git status; echo 2 > b; git add b');
  project.edit('a', 90, 'host');
  project.write('new', '');
  project.git('add', '.');
  project.git('commit', '-qm', 'host');
  await world.ok(['restart', 'box']);
  assert.equal(await project.sh('git status -s; git commit -qam inside; git log --format=%s; git diff --name-only HEAD~'), 'M  b\ninside\nhost\nfirst\nb\n');

  project.edit('a', 50, 'again');
  project.git('commit', '-qam', 'again');
  project.git('gc', '-q');
  await world.ok(['sync', 'box']);
  assert.equal(await project.sh('git status -s; git fsck --no-dangling; git log -1 --format=%s HEAD^1; git log -1 --format=%s HEAD^2'), 'inside\nagain\n');
  await world.ok(['fetch', 'box']);
  project.git('merge', '--ff-only', 'cubby/box');
  assert.equal(project.read('b'), '2\n');
});

for (const [what, script] of [['an unused', ':'], ['a used', 'touch -d 2001-01-01 a; git status']]) {
  test(`${what} repository follows the host's branches`, async (world) => {
    const project = new Project(world, { a: '1\n' }).commit();
    project.git('branch', 'old');
    await project.open(script);
    project.write('a', '2\n');
    for (const words of ['checkout -qb topic/x', 'commit -qam topic', 'branch -qD old', 'tag v1', 'pack-refs --all']) project.git(...words.split(' '));
    await world.ok(['sync', 'box']);
    assert.equal(await project.sh("git status -sb; git for-each-ref --format='%(refname) %(subject)'"), `## topic/x\n${refs(project).join('\n')}\n`);
    await world.ok(['rm', 'box']);
  });
}

test('fetch brings branches, stashes and tags, and changes nothing else', async (world) => {
  const project = await new Project(world, { a: '1\n' }).commit().open(`git checkout -qb my/work; git commit -q --allow-empty -m side
    git checkout -q main; echo 3 > a; git stash -q; echo 2 > a; git commit -qam two; git tag -m release v1`);
  fs.chmodSync(world.dir, 0o711);
  if (isRoot) execFileSync('chown', ['-R', '1234:1234', project.dir]);
  const before = tree(project.dir);
  await world.ok(['fetch', 'box']);
  if (isRoot) assert.equal(execFileSync('find', [project.dir, '!', '-uid', '1234']).toString(), '');
  if (isRoot) execFileSync('chown', ['-R', '0:0', project.dir]);
  assert.deepEqual(refs(project).map((line) => line.replace(/WIP.*/, 'WIP')), ['refs/heads/cubby/box two', 'refs/heads/cubby/box.my/work side',
    'refs/heads/cubby/box.stash-0 WIP', 'refs/heads/main first', 'refs/tags/cubby/box/v1 release']);
  assert.deepEqual(tree(project.dir), before);

  await project.sh('git commit -q --allow-empty -m three');
  assert.equal((await world.cli(['fetch', 'box'])).stderr, '');
  await project.sh('git commit -q --amend --allow-empty -m reworded');
  const [, old] = /kept as (refs\/heads\/cubby\/box.was-\w+)/.exec((await world.cli(['fetch', 'box'])).stderr);
  assert.deepEqual(['cubby/box', old].map((ref) => project.git('log', '--format=%s', ref)), ['reworded\ntwo\nfirst\n', 'three\ntwo\nfirst\n']);
  assert.equal(refs(project).length, 6);
});

test('commits that the host has merged are no longer changes, whatever it does next', async (world) => {
  const project = await new Project(world, { a: numbered(100), b: '1\n', gone: '1\n' }).commit()
    .open('sed -i s/^3$/inside/ a; echo 2 > b; rm gone; git commit -qam inside; echo 3 > b');
  await world.ok(['fetch', 'box']);
  await world.ok(['sync', 'box']);
  project.git('merge', '-q', 'cubby/box');
  project.edit('a', 'inside', 'better');
  project.git('commit', '-qam', 'better');
  assert.equal((await project.take()).stdout, 'modified  b\n');
  await world.ok(['sync', 'box']);
  assert.equal(await project.sh('sed -n 3p a; git status -s; git log -1 --format=%s'), 'better\n M b\nbetter\n');
});

for (const [what, obstacle, remedy] of [['a conflict', 'sed -i s/^3$/inside/ a', 'git show HEAD:a > a'], ['a lock', 'touch -d 2001-01-01 a; git status; touch .git/index.lock', 'rm .git/index.lock']]) {
  test(`the branches wait for the end of ${what}`, async (world) => {
    const project = await new Project(world, { a: numbered(100) }).commit().open(obstacle);
    project.edit('a', 3, 'host');
    project.git('commit', '-qam', 'host');
    assert.match((await world.cli(['restart', 'box'])).stderr, /branches (were left|stay)/);
    assert.equal(await project.sh(`git log -1 --format=%s; ${remedy}`), 'first\n');
    await world.ok(['sync', 'box']);
    assert.equal(await project.sh('git log -1 --format=%s; git status -s; sed -n 3p a'), 'host\nhost\n');
  });
}

test('an edit to a tracked file that the rules cover counts, wherever the host has gone', async (world) => {
  const project = await new Project(world, { '.gitignore': '*.cfg\n', 'x.cfg': '1\n' }).commit('x.cfg').open('echo 2 > x.cfg');
  project.git('rm', '-q', '--cached', 'x.cfg');
  assert.deepEqual(await project.changes(), ['modified x.cfg']);
});

test('fetch runs no hook or setting on the host, and refuses a bad object', async (world) => {
  const mark = world.path('ran'), hook = `#!/bin/sh\ntouch ${mark}\n`;
  const project = new Project(world, { a: '1\n' }).commit();
  project.write('.git/hooks/reference-transaction', hook, 0o755);
  await project.open(`rm .git/hooks/reference-transaction; git commit -q --allow-empty -m fine
    git config core.fsmonitor 'touch ${mark}'; git config uploadpack.packObjectsHook 'touch ${mark};'`);
  await world.ok(['fetch', 'box']);
  assert.ok(!fs.existsSync(mark));

  await project.sh(String.raw`inner=$(git rev-parse HEAD^{tree}); tree=$(printf '040000 tree %s\t.git\n' $inner | git mktree)
    git update-ref HEAD $(git commit-tree -p HEAD -m bad $tree)`);
  await world.refuse(['fetch', 'box'], /hasDotgit/);
  assert.equal(project.git('log', '-1', '--format=%s', 'cubby/box'), 'fine\n');
  project.git('branch', 'control');
  assert.ok(fs.existsSync(mark));
});
