import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { Project, git, tree } from '../lib/project.js';
import { CUBBY, assert, eventually, isRoot, test } from '../lib/world.js';

const whole = (project) => tree(project.dir, { everything: true });
const onTerminal = (world) => execFileSync('python3', ['-c', 'import pty, sys; pty.spawn(sys.argv[1:])', CUBBY, 'diff', 'box'],
  { env: world.env, encoding: 'utf8', stdio: ['ignore', 'pipe', 'pipe'] });

test('git works inside, and the diff has committed and uncommitted work but no .git', async (world) => {
  const project = new Project(world, { 'a.txt': 'one\n', 'src/b.txt': 'b\n', 'same': 's\n' }).commit();
  const before = whole(project);
  await project.open();
  assert.equal(await project.sh('git status --short; git log --format=%s'), 'first\n');
  assert.equal(await world.ok(['diff', 'box']), '');
  await project.sh(`git mv src lib; git -c user.name=a -c user.email=a@example.invalid commit -qm moved
    echo two >> a.txt; touch same; echo evil > .git/hooks/pre-commit`);
  assert.deepEqual(await project.changes(), ['modified a.txt', 'added lib/b.txt', 'deleted src/b.txt']);
  assert.deepEqual(await project.changes('/workspace/lib/'), ['added lib/b.txt']);
  assert.match(await world.ok(['diff', 'box']), /^--- a\/a.txt\n\+\+\+ b\/a.txt\n@@ -1 \+1,2 @@\n one\n\+two\n/m);
  assert.match(await world.ok(['apply', '--dry-run', 'box']), /^modified {2}a.txt\nadded {5}lib\/b.txt\ndeleted {3}src\/b.txt\n$/);
  assert.deepEqual(whole(project), before);

  await project.take();
  assert.equal(git(project.dir, ['status', '--short']), ' M a.txt\n D src/b.txt\n?? lib/\n');
  assert.ok(!project.has('src') && !project.has('.git/hooks/pre-commit'));
  assert.deepEqual(await project.changes(), []);
  await world.ok(['rm', '--discard', 'box']);
  await world.ok(['apply', '--undo', 'box']);
  assert.deepEqual(whole(project), before);
  await world.refuse(['apply', '--undo', 'box'], /no apply from sandbox 'box' to undo/);
});

test('work in a temporary sandbox can be applied after its client has closed', async (world) => {
  const project = new Project(world, { 'a.txt': 'one\n', '.gitignore': '*.o\n' }).commit();
  const server = await world.mcp(['--project', project.dir]);
  const [box, idle] = [await server.create(), await server.create()];
  await box.sh('echo two > a.txt');
  await idle.sh('git status; touch a.txt out.o');
  await box.refuse('sandbox_destroy', {}, /discard/);
  await server.close();
  await eventually(() => !world.processes().length, 'the sandboxes to stop');
  await eventually(() => !world.stored('sandboxes').includes(idle.id), 'the unchanged one to go');
  assert.match(await world.ok(['diff', box.id]), /^\+two$/m);
  await world.ok(['apply', box.id]);
  assert.equal(project.read('a.txt'), 'two\n');
  await world.ok(['rm', box.id]);
});

test('sandbox_diff is bounded, exact, and no review', async (world) => {
  const project = new Project(world, { 'a.txt': 'one\n', 'gone': 'x\n', '.env': 'KEY=secret\n' });
  fs.chmodSync(project.path('a.txt'), 0o600);
  const tools = async (server) => (await server.client.listTools()).tools.map((tool) => tool.name);
  assert.ok(!(await tools(await world.mcp())).includes('sandbox_diff'));
  const server = await world.mcp(['--project', project.dir]);
  assert.deepEqual((await tools(server)).filter((name) => /diff|apply/.test(name)), ['sandbox_diff']);
  const box = await server.create();
  await box.sh("echo two > a.txt; rm gone; seq 20000 > big; printf 'caf\\351\\n' > latin; echo mine > .env");
  const result = await box.call('sandbox_diff');
  assert.deepEqual(result.changes, [{ path: 'a.txt', change: 'modified' }, { path: 'big', change: 'added' },
    { path: 'gone', change: 'deleted' }, { path: 'latin', change: 'added' }]);
  assert.ok(result.truncated && result.patch.length < 32768 && !JSON.stringify(result).includes('secret'));
  assert.match(result.notes.join('\n'), /leaves out 'big'[^]*hides: '.env'[^]*cubby apply/);
  await project.refuse(['apply', box.id], /have not been reviewed/);
  await box.refuse('sandbox_diff', { path: '../etc' }, /^invalid_argument: .*not in the project/);
  const big = await box.call('sandbox_diff', { path: 'big', max_patch_bytes: 500_000 });
  assert.deepEqual([big.changes.length, big.truncated], [1, false]);

  git(project.dir, ['apply'], result.patch + big.patch);
  assert.equal(fs.readFileSync(project.path('latin'), 'latin1'), 'caf\xe9\n');
  assert.deepEqual((await box.call('sandbox_diff')).changes, []);
  await box.sh('mkdir many; cd many; seq 600 | xargs touch');
  assert.match((await box.call('sandbox_diff')).notes[0], /Only \d\d of 600 changes are listed/);
  const many = await box.call('sandbox_diff', { max_patch_bytes: 32768 });
  assert.deepEqual([many.changes.length, many.truncated], [500, true]);
});

test('only what the last diff showed is applied', async (world) => {
  const project = await new Project(world, { a: '1\n', b: '1\n' }).open('echo 2 > a; echo 2 > b');
  await world.ok(['diff', '--list', 'box']);
  await project.refuse(['apply', 'box'], /have not been reviewed; run `cubby diff box`/);
  for (const change of ['touch -r a /tmp/t; echo 3 > a; touch -r /tmp/t a', 'chmod +x a', 'touch new', 'rm new', 'echo 1 > a']) {
    await world.ok(['diff', 'box']);
    await project.sh(change);
    await project.refuse(['apply', 'box'], /last diff did not show '(a|new)'/);
  }
  await world.ok(['diff', 'box', 'b']);
  await project.refuse(['apply', 'box'], /last diff did not show 'a'/);
  await project.refuse(['apply', 'box', 'b', 'typo'], /no change at 'typo'/);
  await world.ok(['apply', 'box', './b']);
  assert.deepEqual([project.read('b'), await project.changes()], ['2\n', ['modified a']]);
});

test('what the host changed or added later is not lost', async (world) => {
  const project = new Project(world, { a: '1\n', b: '1\n', c: '1\n', 'old/x': 'x\n' });
  await project.open('echo 2 > a; echo 2 > b; rm -r c old; echo box > both');
  for (const name of ['a', 'c', 'both', 'old/later']) project.write(name, 'host\n');
  fs.utimesSync(project.path('a'), 1, 1);
  assert.match((await world.cli(['diff', 'box'])).stderr, /'a' has changed on the host too/);
  await project.refuse(['apply', 'box'], /nothing was applied: .*conflicting changes to 'a', 'both', 'c'\./);
  await project.take('b', 'old');
  assert.deepEqual([project.read('b'), project.has('old/x'), project.read('old/later')], ['2\n', false, 'host\n']);

  project.write('b', 'edited\n');
  await project.refuse(['apply', '--undo', 'box'], /nothing was undone: 'b' changed on the host/);
});

test('one apply follows another, and an undo', async (world) => {
  const project = await new Project(world, { a: '1\n' }).open('echo 2 > a; mkdir d; echo n > d/new; echo n > top; mkdir k; touch k/x k/y');
  await project.take();
  await project.sh('echo 3 > a; mv d e; rm top k/x');
  assert.deepEqual(await project.changes(), ['modified a', 'deleted d/new', 'added e/new', 'deleted k/x', 'deleted top']);
  const between = whole(project);
  await project.take();
  assert.deepEqual(Object.keys(whole(project)), ['a', 'e', 'e/new', 'k', 'k/y']);
  await world.ok(['apply', '--undo', '--dry-run', 'box']);
  assert.equal(project.read('a'), '3\n');
  await world.ok(['apply', '--undo', 'box']);
  assert.deepEqual(whole(project), between);
  await world.ok(['apply', 'box']);
  assert.deepEqual([project.read('a'), project.has('k/x'), await project.changes()], ['3\n', false, []]);
});

test('editing an applied file on the host is a conflict only if the sandbox has more to give', async (world) => {
  const project = await new Project(world, { a: '1\n', b: '1\n' }).open('echo 2 > a');
  await project.take();
  project.write('a', 'formatted\n');
  await project.sh('echo 2 > b');
  assert.equal((await project.take()).stdout, 'modified  b\n');
  await world.ok(['apply', '--undo', 'box']);
  project.write('b', 'host\n');
  await project.sh('echo 3 > a');
  await world.ok(['diff', 'box']);
  await project.refuse(['apply', 'box'], /conflicting changes to 'a', 'b'/);
});

test('what the host would run, and links that lead out, wait to be named', async (world) => {
  const project = new Project(world, { 'src/a': 'a\n' });
  fs.symlinkSync(world.home, project.path('door'));
  const files = ['.envrc', '.husky/pre-push', 'src/.VSCode/tasks.json', '.github/workflows/ci.yml', '.claude/settings.json',
    '.mcp.json', 'bare/HEAD', 'bare/config', 'bare/objects/x'];
  const links = { absolute: '/etc/passwd', 'src/up': '../..', chain: 'here/..', via: 'door/x', config: '.git/config' };
  await project.open(`for f in ${files.join(' ')} sub/.GiT/config sub/.git./config; do mkdir -p $(dirname $f); echo x > $f; done
    ${Object.entries(links).map(([name, target]) => `ln -s ${target} ${name}`).join(';')}
    ln -s . here; ln -s ../src/a src/fine`);
  const { stdout, stderr } = await project.take('.');
  assert.equal(stdout, 'added     here\nadded     src/fine\n');
  for (const name of [...files, ...Object.keys(links)]) {
    assert.ok(!project.has(name) && stderr.includes(`'${name}' is `), name);
  }
  assert.equal((await project.take('src')).stdout, '');
  await project.refuse(['apply', 'box', 'sub/.GiT/config'], /no change at/);
  await project.take('.github', ...files.filter((name) => !name.startsWith('.github')), ...Object.keys(links));
  assert.ok([...files, ...Object.keys(links)].every((name) => project.has(name)) && !project.has('sub'));
});

test("a git folder that the host has half of waits to be named", async (world) => {
  const project = await new Project(world).open('mkdir -p x/objects; touch x/config x/objects/k');
  project.write('x/HEAD', 'ref: refs/heads/main\n');
  assert.match((await project.take()).stderr, /'x\/config' is part of a git repository/);
  assert.ok(!project.has('x/config'));
});

test('no link is followed, on either side', async (world) => {
  const secret = world.write('outside/secret', 'precious\n');
  const project = new Project(world, { 'real/x': 'x\n' });
  fs.symlinkSync('../outside', project.path('folder'));
  fs.symlinkSync(secret, project.path('file'));
  fs.linkSync(secret, project.path('hard'));
  await project.open(`rm folder file hard; mkdir folder late; for f in folder/secret file hard late/secret; do echo box > $f; done
    rm -r real; ln -s ${world.path('outside')} real; mkfifo pipe`);
  const diff = await world.cli(['diff', 'box', 'real', 'pipe', 'file', 'folder']);
  assert.ok(!diff.stdout.includes('precious'));
  assert.match(diff.stderr, /Left out 1 path that git cannot hold.*'pipe'/);
  await world.ok(['diff', 'box']);
  fs.symlinkSync('../outside', project.path('late'));
  await project.refuse(['apply', 'box', 'late/secret'], /nothing was applied/);
  await project.refuse(['apply', 'box', 'folder/secret'], /cannot be written while the host has 'folder'/);
  await project.take('folder', 'file', 'hard');
  assert.deepEqual(['folder/secret', 'file', 'hard'].map((name) => project.read(name)), ['box\n', 'box\n', 'box\n']);
  assert.equal(fs.readFileSync(secret, 'utf8'), 'precious\n');
});

test('ignored output is left out and counted, but hides nothing that matters', async (world) => {
  const project = new Project(world, {
    '.gitignore': 'build/\n*.log\n', 'build/old.o': '1', 'build/kept': '1', 'notes': '1', 'sub/x': '1',
  }).commit('build/kept');
  project.write('untracked', '1');
  await project.open(`for f in build/old.o build/new.o build/kept a.log notes untracked sly sub/sly; do echo 2 > $f; done
    printf 'notes\\nuntracked\\n/sly\\n' >> .gitignore; echo '*' > sub/.gitignore
    mkdir .cache; echo '*' > .cache/.gitignore; touch .cache/CACHEDIR.TAG`);
  assert.deepEqual(await project.changes(),
    ['modified .gitignore', 'modified build/kept', 'modified notes', 'added sub/.gitignore', 'modified untracked']);
  const { stderr } = await world.cli(['diff', 'box']);
  assert.match(stderr, /Left out 3 paths that .gitignore covers: 'a.log', 'build\/new.o', 'build\/old.o'/);
  assert.match(stderr, /Left out 4 paths that only the sandbox's own .*'sly', 'sub\/sly'/);
  await world.ok(['apply', 'box']);
  assert.ok(!project.has('sly') && project.read('build/old.o') === '1');
  await world.ok(['diff', '--ignored', 'box', 'build']);
  await world.ok(['apply', 'box', 'build']);
  assert.equal(project.read('build/new.o'), '2\n');
});

test('ignore rules mean what they mean to git', async (world) => {
  const project = new Project(world, {
    '.gitignore': '# note\n*.o\n!keep.o\n/top\nout/\ndoc/**/*.pdf\nlogs/**\n!logs/keep\n**/deep/x\n\\#hash\nspace\\ \ntrail  \n[a-c]?.t\r\n',
    'sub/.gitignore': '!*.o\n/local\na/b\n',
  }).commit();
  const names = ['a.o', 'keep.o', 'top', 'x/top', 'x/y.o', 'out/keep.o', 'x/out', 'doc/a.pdf', 'doc/p/q/a.pdf', 'x/doc/a.pdf', 'logs/a',
    'logs/keep', 'logs/d/keep', 'deep/x', 'p/deep/x', '#hash', 'space ', 'space', 'trail', 'b1.t', 'd1.t', 'sub/a.o', 'sub/local',
    'sub/z/local', 'sub/a/b', 'sub/z/a/b'];
  await project.open(names.map((name) => `mkdir -p "$(dirname '${name}')"; touch '${name}'`).join('\n'));
  const expected = (await project.sh('git ls-files -oz --exclude-standard')).split('\0').filter(Boolean);
  assert.ok(expected.length > 5 && expected.length < names.length);
  assert.deepEqual(await project.changes(), expected.map((name) => `added ${name}`));
});

test('a folder that the sandbox removed keeps its hidden files', async (world) => {
  const project = new Project(world, { 'app/.env': 'KEY=secret\n', 'app/main': 'm\n' });
  await project.open('rm -r app; echo file > app');
  assert.ok(!(await world.ok(['diff', 'box'])).includes('secret'));
  await project.refuse(['apply', 'box'], /'app' cannot be written while the host has 'app\/.env'/);
  await project.sh('rm app');
  await project.take();
  assert.deepEqual(Object.keys(tree(project.dir)), ['app/.env']);
});

test('a terminal gets text, and a file gets the exact patch', async (world) => {
  const project = await new Project(world).open("printf 'a\\033[2J\\rb\\tc\\n' > $'n\\033[1m\\nx'; printf '\\0\\1' > bin");
  const shown = onTerminal(world);
  assert.ok(shown.includes('+a\\x1b[2J\\x0db\tc') && shown.includes('Binary file, not shown') && !shown.includes('\x1b'), shown);
  assert.ok((await world.ok(['diff', 'box'])).includes('+a\x1b[2J\rb\tc\n'));
  assert.equal((await project.take()).stdout, 'added     bin\nadded     n\\x1b[1m\\x0ax\n');
});

test('a NUL does not hide an edit, and a pipe is warned of escapes', async (world) => {
  const project = new Project(world, { 'build.sh': 'true\n' });
  await project.open("printf '#\\0\\necho sly\\n' >> build.sh; cp /bin/true tool; printf 'a\\rb\\n' > cr; printf 'a\\r\\n' > dos");
  assert.match(onTerminal(world), /^\+#\\x00\r\n\+echo sly/m);
  assert.deepEqual((await world.cli(['diff', 'box'])).stderr.match(/'\w+' has control/g), ["'cr' has control"]);
  const { stdout, stderr } = await project.take();
  assert.equal(stdout, 'added     cr\nadded     dos\n');
  assert.match(stderr, /'build.sh' is text that became binary[^]*'tool' is an executable binary/);
});

test("the targets of the host's hooks, and links to hidden files, wait to be named", async (world) => {
  const project = new Project(world, { 'scripts/check.sh': '1\n', 'scripts/other.sh': '1\n', '.env': 'KEY=1\n' }).commit();
  fs.mkdirSync(project.path('.git/hooks'), { recursive: true });
  fs.symlinkSync('../../scripts/check.sh', project.path('.git/hooks/pre-commit'));
  fs.symlinkSync('docs/rules.md', project.path('CLAUDE.md'));
  await project.open('mkdir docs; for f in scripts/* docs/rules.md; do echo 2 > $f; done; ln -s ../.env docs/logo');
  assert.equal((await project.take()).stdout, 'modified  scripts/other.sh\n');
  await project.take('scripts/check.sh', 'docs/rules.md', 'docs/logo');
  assert.deepEqual(await project.changes(), []);
});

test('a folder that the host moved in is not deleted, nor a deleted file brought back', async (world) => {
  const project = new Project(world, { 'lib/a': '1\n', edited: '1\n' });
  world.write('notes/n.txt', 'old\n');
  await project.open('echo 2 >> edited; rm -r lib');
  fs.rmSync(project.path('edited'));
  fs.renameSync(world.path('notes'), project.path('lib/notes'));
  await project.refuse(['apply', 'box'], /conflicting changes to 'edited'/);
  await project.take('lib');
  assert.deepEqual(Object.keys(tree(project.dir)), ['lib/notes/n.txt']);
});

test('what is too large or too deep is named, and keeps the sandbox', async (world) => {
  const project = await new Project(world).open('truncate -s 101M huge; d=$(printf "d/%.0s" {1..150}); mkdir -p $d; touch $d/f');
  assert.match((await project.take()).stderr, /Left out 2 paths over 100 MiB.*'huge'/);
  await world.refuse(['rm', 'box'], /discard/);
});

test("files get the project's owner, keep their privacy and gain no set-id bit", async (world) => {
  const project = new Project(world, { 'own/a': '1\n' });
  fs.chmodSync(project.path('own/a'), 0o600);
  fs.chmodSync(project.path('own'), 0o700);
  if (isRoot) execFileSync('chown', ['-R', '1234:1234', project.dir]);
  const before = whole(project);
  await project.open('chmod 777 own/a; mkdir d; echo x > d/s; chmod 6777 d/s; ln -s s d/l; echo y > d/locked; chmod 0 d/locked d');
  await project.take();
  const { uid, gid } = fs.statSync(project.dir);
  for (const name of ['own/a', 'd', 'd/s', 'd/l']) {
    const stat = fs.lstatSync(project.path(name));
    assert.deepEqual([stat.uid, stat.gid], [uid, gid], name);
  }
  const mode = (name) => fs.statSync(project.path(name)).mode & 0o7777;
  assert.deepEqual([mode('own/a'), mode('d/s') & 0o7122, mode('d/locked')], [0o700, 0o100, 0o600]);
  await world.ok(['apply', '--undo', 'box']);
  await project.sh('rm -r own');
  await project.take();
  await world.ok(['apply', '--undo', 'box']);
  assert.deepEqual(whole(project), before);
});

test('a folder that the user cannot read survives the deletion of its parent', { needs: 'user' }, async (world) => {
  const project = new Project(world, { 'd/a': '1', 'd/shut/b': '1' });
  fs.chmodSync(project.path('d/shut'), 0);
  await project.open('rm -r d');
  assert.equal((await project.take()).stdout, 'deleted   d/a\n');
  assert.ok(project.has('d/shut'));
});

test('an apply that fails part of the way takes itself back', { needs: 'user' }, async (world) => {
  const project = await new Project(world, { a: '1\n', gone: '1\n', 'z/b': '1\n' }).open('echo 2 > a; rm gone; echo 2 > z/b');
  await world.ok(['diff', 'box']);
  fs.chmodSync(project.path('z'), 0o555);
  await project.refuse(['apply', 'box'], /nothing was applied: cannot write 'z\/b' on the host: Permission denied/);
  fs.chmodSync(project.path('z'), 0o755);
  await world.ok(['apply', 'box']);
  assert.deepEqual(await project.changes(), []);
});

test("root shows no file that the project's owner could not read", { needs: 'root' }, async (world) => {
  const { dir } = new Project(world);
  const setup = `mount -t ramfs none ${dir}; cd ${dir}; mkdir -m 777 d; mkdir d/m; mount -t ramfs none d/m
    echo public > open; echo secret > d/m/x; echo secret > closed; chmod 644 open; chown 1234 closed; chmod 600 closed; cd /; exec "$@"`;
  world.prefix = ['unshare', '-m', 'sh', '-ec', setup, 'sh'];
  const box = await (await world.mcp(['--project', dir])).create();
  await box.sh('! cat closed && ! cat d/m/x && rm -rf open closed d');
  const { changes, patch } = await box.call('sandbox_diff');
  assert.deepEqual(changes.map((one) => one.path), ['open']);
  assert.ok(patch.includes('-public') && !patch.includes('secret'), patch);
});

test('an apply that is killed can be undone', async (world) => {
  const project = await new Project(world, { a: '1\n' }).open('echo 2 > a; mkdir d; cd d; seq 1500 | xargs touch');
  const before = whole(project);
  await world.ok(['diff', 'box']);
  const child = world.spawn(['apply', 'box']);
  await eventually(() => project.has('d/1'), 'the apply to begin');
  child.kill('SIGKILL');
  await child.done;
  await world.ok(['apply', '--undo', 'box']);
  assert.deepEqual(whole(project), before);
});

test('a file that keeps turning into a link or a FIFO neither misleads nor stalls a diff', async (world) => {
  const secret = world.write('secret', 'precious\n');
  const project = new Project(world);
  const box = await (await world.mcp(['--project', project.dir])).create();
  await box.call('sandbox_start', { command: `for i in $(seq 3000); do echo x > t; mv t f; ln -s ${secret} t; mv t f; mkfifo t; mv t f; done` });
  for (let i = 0; i < 30; i++) {
    const { isError, content: [{ text }] } = await box.raw('sandbox_diff');
    assert.match(text, isError ? /changed while it was being read; try again/ : /"changes"/);
    assert.ok(!text.includes('precious'));
  }
});

test('a sandbox with no project, and records from a newer cubby, are refused', async (world) => {
  await world.ok(['create', 'plain']);
  await world.refuse(['diff', 'plain'], /has no project/);
  await world.refuse(['apply', '--undo', '../x'], /id/);
  const project = await new Project(world).open('touch a');
  await project.take();
  for (const [file, args] of [['undo/box', ['--undo']], ['sandboxes/box/review-shown.json', []]]) {
    const full = world.path('state', file);
    fs.writeFileSync(full, fs.readFileSync(full, 'utf8').replace('"version":1', '"version":2'));
    await project.refuse(['apply', ...args, 'box'], /newer cubby/);
  }
});
