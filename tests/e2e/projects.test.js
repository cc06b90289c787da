import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { assert, eventually, test } from '../lib/world.js';

const DAY_MS = 86_400_000;

function makeProject(world, files, name = 'project') {
  for (const [path, content] of Object.entries(files)) world.write(`${name}/${path}`, content);
  return world.path(name);
}

const fingerprint = (folder) => execFileSync('find', [folder, '-printf', '%p %y %m %s %T@ %C@\n']).toString();
const listed = async (world) => JSON.parse(await world.ok(['list', '--json'])).sandboxes;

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

test("a restart shows the host's later edits, and hides its later secrets", async (world) => {
  const project = makeProject(world, { theirs: 'old\n', ours: 'old\n' });
  const box = await (await world.mcp(['--project', project])).create();
  await box.sh('echo inside > ours');
  makeProject(world, { 'theirs': 'new\n', 'ours': 'new\n', 'later/.env': 'secret\n', 'later/file': '' });
  await box.call('sandbox_restart');
  assert.equal(await box.sh('cat theirs ours; ls -A later'), 'new\ninside\nfile\n');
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

test('a one-off that changed the project is kept, and one that did not is gone', async (world) => {
  const project = makeProject(world, { file: 'host\n' });
  assert.equal(await world.ok(['run', '--project', project, '--', 'cat', 'file']), 'host\n');
  assert.deepEqual(await listed(world), []);

  const { stderr } = await world.cli(['run', '--project', project, '--', 'sh', '-c', 'echo edit > file']);
  const [, id] = /kept for 7 days. You can review.*`cubby apply ([a-z0-9-]+)`/.exec(stderr);
  const [entry] = await listed(world);
  assert.deepEqual([entry.sandbox_id, entry.status, entry.apply], [id, 'stopped', `cubby apply ${id}`]);
  assert.equal(Math.round((Date.parse(entry.kept_until) - Date.now()) / DAY_MS), 7);
  assert.equal(await world.ok(['exec', id, '--', 'cat', 'file']), 'edit\n');
  await world.refuse(['rm', id], /unapplied changes.*You can review.*--discard/);
  await world.ok(['rm', '--discard', id]);
  assert.deepEqual(await listed(world), []);
});

test('unapplied changes outlast a killed server, until seven unused days have passed', async (world) => {
  const project = makeProject(world, { file: 'host\n' });
  const server = await world.mcp(['--project', project]);
  const [running, stopped, clean] = [await server.create(), await server.create(), await server.create()];
  await running.sh('echo edit > file; sleep 600 &');
  await running.refuse('sandbox_destroy', {}, /^denied: .*The user can review.*cubby apply .*discard: true/);
  assert.equal(await running.sh('pgrep -c sleep'), '1\n');
  await stopped.sh('rm file');
  await stopped.call('sandbox_checkpoint', { name: 'one' });
  await clean.sh('touch /tmp/elsewhere');
  process.kill(server.pid, 'SIGKILL');
  await eventually(async () => {
    const all = await listed(world);
    return all.length === 2 && all.every((entry) => entry.kept_until);
  }, 'two sandboxes to be kept');
  assert.equal(await world.ok(['exec', running.id, '--', 'cat', 'file']), 'edit\n');

  const folder = `${world.state}/sandboxes/${stopped.id}`, then = Date.now() - 8 * DAY_MS;
  const record = JSON.parse(fs.readFileSync(`${folder}/record.json`));
  fs.writeFileSync(`${folder}/stopped`, `0 ${then} long ago`);
  fs.renameSync(world.write('aged', JSON.stringify({ ...record, kept_since_ms: then })), `${folder}/record.json`);
  await world.refuse(['exec', stopped.id, '--', 'true'], /kept unused for 7 days/);
});

test('a project that has moved is an error, and loses nothing', async (world) => {
  const project = makeProject(world, { file: 'host\n' });
  await world.ok(['create', '--project', project, 'box']);
  await world.ok(['exec', 'box', '--', 'sh', '-c', 'echo edit > file']);
  fs.renameSync(project, `${project}-moved`);
  await world.refuse(['restart', 'box'], /--project .*put the folder back/);
  fs.renameSync(`${project}-moved`, project);
  assert.equal(await world.ok(['exec', 'box', '--', 'cat', 'file']), 'edit\n');
});

test('a secret that answers to another spelling is refused, since it could not be hidden', async (world) => {
  const project = makeProject(world, { '.env': 'secret\n' });
  fs.linkSync(`${project}/.env`, `${project}/.ENV`);
  await world.refuse(['run', '--project', project, '--', 'true'], /'.env' cannot be hidden.*ignores case/);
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

test("a project of another user's comes with a note that it cannot be changed", { needs: 'user' }, async (world) => {
  const box = await (await world.mcp(['--project', '/usr/share/common-licenses'])).create();
  assert.match(box.info.notes.join(), /belongs to another user or group/);
  assert.notEqual((await box.run('echo x >> GPL-3')).exit_code, 0);
});
