import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { Project, bulk } from '../lib/project.js';
import { assert, eventually, sleep, test } from '../lib/world.js';

function makeProject(world, files, name = 'project') {
  for (const [path, content] of Object.entries(files)) world.write(`${name}/${path}`, content);
  return world.path(name);
}

const fingerprint = (folder) => execFileSync('find', [folder, '-printf', '%p %y %m %s %T@ %C@\n']).toString();

test("git works in a project, folders move, and the host's copy is never written", async (world) => {
  const project = makeProject(world, { 'src/lib/a.c': 'a\n', 'README': 'read\n' });
  const commit = 'git -c user.name=test -c user.email=test@example.invalid commit -q';
  execFileSync('sh', ['-c', `git init -q && git add . && ${commit} -m first`], { cwd: project, env: world.env });
  const before = fingerprint(project);
  const box = await (await world.mcp(['--project', project])).create();
  assert.equal(box.info.project, project);
  assert.equal(await box.sh('git status --short; git log --format=%s'), 'first\n');
  await box.sh(`git mv src source && echo more >> README && ${commit} -am second`);
  assert.equal(await box.sh('git status --short; git ls-files; ls -A'), 'README\nsource/lib/a.c\n.git\nREADME\nsource\n');
  await box.sh('rm -rf .git ./*');
  assert.equal(fingerprint(project), before);
});

test('secrets are hidden at any depth, unless shown', async (world) => {
  const secrets = ['.env', '.ssh/config', 'a/b/c/.env.local', 'a/tls.key', 'data/x.db', 'private/notes'];
  const plain = ['.env.example', 'a/private/notes', 'node_modules/p/ca.pem'];
  const project = makeProject(world, Object.fromEntries([...secrets, ...plain].map((path) => [path, 'text\n'])));
  fs.symlinkSync('.env', `${project}/link`);
  fs.chmodSync(`${project}/a`, 0o750);
  const visible = async (box) => (await box.sh('grep -Rls text . | cut -c3- | sort')).trim().split('\n');

  const box = await (await world.mcp(['--project', project, '--hide', '*.db', '--hide', `${project}/private`])).create();
  assert.deepEqual(box.info.hidden, ['.env', '.ssh', 'a/b/c/.env.local', 'a/tls.key', 'data/x.db', 'private']);
  assert.deepEqual(await visible(box), plain);
  await box.refuse('sandbox_read_file', { path: '.env' }, /^not_found/);
  assert.equal(await box.sh('stat -c %a a'), '750\n');
  // Neither a move, a checkpoint nor a file of the same name uncovers one.
  await box.sh(`python3 -c 'import os; os.rename("a", "z"); os.rename("z", "a")'; echo own > .env`);
  await box.call('sandbox_checkpoint', { name: 'one' });
  assert.equal(await box.sh('cat .env; rm .env'), 'own\n');
  assert.deepEqual(await visible(box), plain);

  const open = await (await world.mcp(['--project', project, '--show', '*'])).create();
  assert.deepEqual(open.info.hidden, []);
  assert.deepEqual(await visible(open), [...secrets, ...plain, 'link'].sort());
  await world.refuse(['run', '--project', project, '--hide', '../x', '--', 'true'], /--hide: '..\/x' cannot match/);
});

test("the host's later edits show only after a sync or a restart, and its later secrets never", async (world) => {
  const project = makeProject(world, { theirs: 'old\n', ours: 'old\n', unread: 'old\n' });
  const box = await (await world.mcp(['--project', project])).create();
  await box.sh('echo inside > ours');
  makeProject(world, { 'theirs': 'new\n', 'unread': 'new\n', 'ours': 'new\n', 'later/.env': 'secret\n', 'later/file': '' });
  await box.call('sandbox_checkpoint', { name: 'stops-it' });
  assert.equal(await box.sh('cat theirs unread; ls -A'), 'old\nold\nours\ntheirs\nunread\n');
  assert.match((await box.call('sandbox_restart')).notes.join(), /changes to 'ours' conflict/);
  assert.equal(await box.sh('cat theirs ours; ls -A later'), 'new\ninside\nfile\n');
});

test('tokens are hidden in the usual places, and what git tracks is not', async (world) => {
  const token = (prefix) => `${prefix}Zq7${'made0Up1'.repeat(5)}`;
  const key = `-----BEGIN PRIVATE KEY-----\n${token('')}\n-----END PRIVATE KEY-----\n`;
  const project = new Project(world, { 'test/server.pem': key, '.kube/.gitkeep': '', '.gitignore': '*.local\nlarge/\n' }).commit();
  const secrets = {
    '.npmrc': `//registry.example.invalid/:_authToken=${token('')}\n`, '.envrc': `export A=${token('')}\n`, 'prod.env': `A=${token('')}\n`,
    '.dev.vars': `A=${token('')}\n`, 'infra/terraform.tfstate': token(''), 'account.json': JSON.stringify({ private_key: key }),
    '.kube/config': token(''), '.dev.vars.staging': token(''), 'mirror.git/config': `url = https://me:${token('')}@example.invalid`,
    'large/account.json': key, 'large/a/b/c/account.json': key, 'large/a/b/.git/config': `url = https://me:${token('')}@example.invalid`,
    'notes.txt': `use ${token('ghp_')}\n`, 'app.local': `api_key = "${token('')}"\n`,
  };
  for (const [name, content] of Object.entries({ ...secrets, ...bulk('large') })) project.write(name, content);
  project.write('plain.json', '{ "token": "none" }\n');
  project.git('remote', 'add', 'origin', `https://me:${token('')}@example.invalid/app.git`);
  project.git('config', 'http.extraheader', `Authorization: Basic ${token('')}`);
  project.git('config', 'credential.helper', 'store');
  const search = 'grep -rl made0Up1 . | sort';
  const box = await (await world.mcp(['--project', project.dir])).create();
  assert.deepEqual(box.info.hidden, Object.keys(secrets).sort());
  assert.equal(await box.sh(search), './test/server.pem\n');
  assert.equal(await box.sh('git remote get-url origin; git config credential.helper; git status --short'),
    'https://example.invalid/app.git\n?? plain.json\n');
  await box.sh('rm -rf infra; echo own > large/account.json');
  assert.doesNotMatch(await world.ok(['diff', '--ignored', box.id]), /made0Up1/);
  await project.refuse(['apply', box.id], /conflicting changes to 'large\/account.json'/);
  assert.deepEqual((await box.call('sandbox_diff')).changes, []);
  const open = await (await world.mcp(['--project', project.dir, '--show', '*'])).create();
  assert.equal((await open.sh(search)).split('\n').length, Object.keys(secrets).length + 3);
});

test('bases are shared, grow by what changed, and go with their project', async (world) => {
  const project = new Project(world, { big: 'x'.repeat(8 << 20), small: '1\n' });
  const stored = () => Number.parseInt(execFileSync('du', ['-sm', `${world.state}/frozen`]), 10);
  await sleep(100); // A file that is only a clock tick old could change unseen, so it is copied again.
  for (const name of ['one', 'two', 'three']) {
    project.write('small', `${name}\n`);
    await world.ok(['create', '--project', project.dir, name]);
  }
  for (const name of ['one', 'two', 'three']) assert.equal(await world.ok(['exec', name, '--', 'cat', 'small']), `${name}\n`);
  assert.ok(stored() >= 8 && stored() < 12, `${stored()} MiB`);
  fs.rmSync(project.dir, { recursive: true });
  await world.ok(['rm', '--all']);
  await eventually(async () => await world.ok(['list']) && !world.stored('frozen').length, 'the bases to go');
});

test('a large ignored folder is not copied, and works like any other', async (world) => {
  const project = new Project(world, { ...bulk('out'), 'out/tracked': 'old\n', 'out/tls.key': 'secret\n', '.gitignore': 'out/\nlater/\n' });
  project.commit('out/tracked');
  const before = fingerprint(project.path('out'));
  await project.open();
  assert.equal(execFileSync('find', [`${world.state}/frozen`, '-name', '509']).toString(), '');
  assert.deepEqual(await world.cli(['diff', 'box']).then(({ stdout, stderr }) => stdout + stderr), '');
  assert.equal(await project.sh('cat out/509; ls out/*.key 2>/dev/null || :; echo new | tee out/1 > out/tracked; rm out/2'), '509\n');
  await world.ok(['checkpoint', 'box', 'one']);
  assert.equal(await project.sh(`cat ${project.path('out/1')}; ls out | wc -l`), 'new\n510\n');
  assert.deepEqual(await project.changes(), ['modified out/tracked']);
  assert.deepEqual(await project.changes('--ignored', 'out/1'), ['modified out/1']);

  for (const [name, content] of Object.entries(bulk('later'))) project.write(name, content);
  await world.ok(['restart', 'box']);
  await project.sh(`mv out moved; test -f moved/509; test -f later/509; rm -r later; test ! -e ${project.path('later')}; mkdir later`);
  await world.ok(['restart', 'box']);
  assert.equal(await project.sh('ls; ls later'), 'later\nmoved\n');
  assert.equal(fingerprint(project.path('out')), before);
});

test('each start finds the secrets that have come into a large ignored folder, and those that have gone', async (world) => {
  const token = `ghp_Zq7${'made0Up1'.repeat(5)}`;
  const project = new Project(world, { ...bulk('out'), '.gitignore': 'out/\n', 'out/a/b/c/app.json': '{}', 'out/a/b/d/x.o': '', 'out/x/notes': 'none' });
  const hidden = async () => {
    await sleep(100); // What has only just changed is never taken on trust.
    const box = await (await world.mcp(['--project', project.dir])).create();
    assert.equal(await box.sh('grep -rl made0Up1 . || :'), '');
    return box.info.hidden ?? [];
  };
  assert.deepEqual(await hidden(), []);
  const found = [];
  for (const name of ['out/a/b/c/app.json', 'out/a/b/d/.env', 'out/a/b/e/f/id_rsa', 'out/x/notes']) {
    project.write(name, `${token}\n`);
    found.push(name);
    assert.deepEqual(await hidden(), found);
  }
  assert.deepEqual(await hidden(), found);
  project.write(found.shift(), '{}');
  assert.deepEqual(await hidden(), found);
});

test('the project is at its own path too, even where --read has the same folder', async (world) => {
  const project = new Project(world, { 'pkg/__init__.py': 'WORD = "host"\n', '.env': 'secret\n' });
  execFileSync('/usr/bin/python3', ['-m', 'venv', '--without-pip', '.venv'], { cwd: project.dir });
  const [site] = fs.readdirSync(project.path('.venv/lib'));
  project.write(`.venv/lib/${site}/site-packages/editable.pth`, `${project.dir}\n`);
  project.write('.venv/bin/say', `#!${project.path('.venv/bin/python')}\nimport pkg\nprint(pkg.WORD)\n`, 0o755);
  const box = await (await world.mcp(['--project', project.dir, '--read', project.dir])).create();
  assert.equal(await box.sh(`sed -i s/host/sandbox/ pkg/__init__.py; cd /; /workspace/.venv/bin/say; test ! -e ${project.path('.env')}`), 'sandbox\n');
});

test('`--project .` is where the client starts the server, but never the home folder or /', async (world) => {
  const project = new Project(world, { file: 'here\n' });
  const entry = JSON.parse(await world.ok(['install', 'cursor', '--print', '--project', '.']));
  const [, ...flags] = entry.mcpServers.cubby.args;
  for (const [folder, shown] of [[project.dir, project.dir], [world.home, undefined], ['/', undefined]]) {
    world.prefix = ['env', '-C', folder];
    assert.equal((await (await world.mcp(flags)).create()).info.project, shown);
  }
});

test("cubby's own state is hidden in a project that holds it, whatever is shown", async (world) => {
  world.write('beside', 'seen\n');
  const server = await world.mcp(['--project', world.dir, '--show', '*']);
  const box = await server.create();
  for (const name of ['one', 'two']) {
    assert.equal(await box.sh(`cat beside; test ! -e state; touch ${name}`), 'seen\n');
    assert.equal((await box.run('ls state')).exit_code, 2);
    await box.call('sandbox_checkpoint', { name });
  }
  await world.refuse(['run', '--project', `${world.state}/sandboxes`, '--', 'true'], /cubby's own state/);
  await world.refuse(['run', '--project', '/', '--', 'true'], /cannot be shown/);
});

test('a call picks among the projects that the operator gave, and no others', async (world) => {
  const [one, two, other] = ['one', 'two', 'other'].map((name) => makeProject(world, { name }, name));
  const server = await world.mcp(['--project', one, '--project', two]);
  assert.equal(await (await server.create({ project: two })).sh('cat name'), 'two');
  assert.equal(await (await server.create({ project: 'one' })).sh('cat name'), 'one');
  await server.refuse('sandbox_create', {}, /^invalid_argument: there are several projects/);
  await server.refuse('sandbox_create', { project: other }, /^denied: .*not a project that the operator gave/);
  await (await world.mcp()).refuse('sandbox_create', { project: one }, /^denied: .*there are none/);
});

test('a sandbox outlasts a project that has moved, and loses nothing', async (world) => {
  const project = makeProject(world, { file: 'host\n' });
  await world.ok(['create', '--project', project, 'box']);
  await world.ok(['exec', 'box', '--', 'sh', '-c', 'echo edit > file']);
  fs.renameSync(project, `${project}-moved`);
  assert.match((await world.cli(['restart', 'box'])).stderr, /may lack the host's later changes.*put the folder back/);
  assert.match(await world.ok(['diff', 'box']), /^\+edit$/m);
  for (const command of ['sync', 'apply']) await world.refuse([command, 'box'], /--project .*put the folder back/);
  await world.refuse(['reset', '--discard', 'box'], /put the folder back/);
  fs.renameSync(`${project}-moved`, project);
  assert.equal(await world.ok(['exec', 'box', '--', 'cat', 'file']), 'edit\n');
});

test('a secret in a live folder that answers to another spelling is refused, since it could not be hidden', async (world) => {
  const project = makeProject(world, { ...bulk('out'), 'out/.env': 'secret\n', '.gitignore': 'out\n' });
  fs.linkSync(`${project}/out/.env`, `${project}/out/.ENV`);
  await world.refuse(['run', '--project', project, '--', 'true'], /'out\/.env' cannot be hidden.*ignores case/);
});

test('a tool forks only a project that its own server would show', async (world) => {
  const project = makeProject(world, { '.env': 'secret\n' });
  await world.ok(['create', '--project', project, '--show', '/.env', 'wide']);
  const from = { from: 'wide' };
  await (await world.mcp()).refuse('sandbox_create', from, /^denied: .*not a project that the operator gave/);
  await (await world.mcp(['--project', project])).refuse('sandbox_create', from, /^denied: .*this server hides/);
  const fork = await (await world.mcp(['--project', project, '--show', '/.env'])).create(from);
  assert.equal(await fork.sh('cat .env'), 'secret\n');
});

test('a mount inside a project is hidden, with what lies under it', { needs: 'root' }, async (world) => {
  const project = makeProject(world, { 'mounted/.env': 'secret\n', 'file': '' });
  world.prefix = ['unshare', '-m', 'sh', '-c', 'mount -t tmpfs none "$0" && exec "$@"', `${project}/mounted`];
  assert.equal(await world.ok(['run', '--project', project, '--', 'ls', '-A']), 'file\n');
});

test("root's sandbox can change another user's private project", { needs: 'root' }, async (world) => {
  const project = makeProject(world, { 'dir/file': 'host\n' });
  execFileSync('sh', ['-c', 'chown -R 1234:1234 . && chmod -R go= .'], { cwd: project });
  const box = await (await world.mcp(['--project', project])).create();
  assert.equal(await box.sh('echo edit >> dir/file; stat -c %u dir/file; cat dir/file'), '0\nhost\nedit\n');
});

test('a folder that cannot be searched for secrets is hidden whole', { needs: 'user' }, async (world) => {
  const project = makeProject(world, { 'closed/.env': 'secret\n', 'open/file': '' });
  fs.chmodSync(`${project}/closed`, 0o100);
  const box = await (await world.mcp(['--project', project])).create();
  assert.deepEqual(box.info.hidden, ['closed']);
  assert.equal(await box.sh('ls; cat closed/.env 2>/dev/null; true'), 'open\n');
});

test("a project of another user's can be changed inside", { needs: 'user' }, async (world) => {
  const box = await (await world.mcp(['--project', '/usr/share/common-licenses'])).create();
  await box.sh('echo x >> GPL-3');
  assert.deepEqual((await box.call('sandbox_diff')).changes, [{ path: 'GPL-3', change: 'modified' }]);
});
