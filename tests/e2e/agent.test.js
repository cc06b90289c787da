// `cubby agent`, with shell scripts for agents. full/boxed-agents.test.js has real ones.
import fs from 'node:fs';
import { HOST, SECRET, secretSite } from '../lib/intercept.js';
import { Project } from '../lib/project.js';
import { assert, test } from '../lib/world.js';

const ROW = `version = 1
[mine]
program = sh
folder = .mine
copy = settings.json, skills
secret = TOKEN@${HOST}
base-url = MINE_URL ${HOST}
login = TOKEN auth.json login.token login.until
advice = run mine login
script = exec "$0" -c "$@"
`;

async function setUp(world, names) {
  const site = await secretSite(world, undefined, names);
  const project = new Project(world, { file: 'old\n', 'src/a': '' }).commit();
  world.write('home/.config/cubby/agents.ini', ROW);
  const options = (cwd, env) => {
    world.prefix = world.prefix.map((word) => word.replace(/^--wdns=.*/, `--wdns=${cwd}`));
    return { env };
  };
  const run = (script, { flags = [], cwd = project.dir, env } = {}) => world.cli(['agent', 'mine', ...flags, '--', script], options(cwd, env));
  return { ...site, project, run };
}

test('an agent works on a copy, keeps its home, gets later edits, and says how to take its work', async (world) => {
  const { project, run } = await setUp(world);
  const first = await run('pwd; echo kept > ~/note; echo new > a; git -c user.name=a -c user.email=a@example.invalid commit -qam work; exit 3', { cwd: project.path('src') });
  assert.deepEqual([first.status, first.stdout], [3, `${project.path('src')}\n`]);
  assert.match(first.stderr, /modified +src\/a\n.*1 file changed.*`cubby apply (mine-project-\w+)`.*\n.*`cubby fetch \1`/);
  assert.equal(project.read('src/a'), '');
  assert.match(await world.ok(['list']), /mine-project-\w+ +stopped/);
  project.write('file', 'later\n');
  assert.equal((await run('cat ~/note file src/a')).stdout, 'kept\nlater\nnew\n');
  assert.equal((await run('cat ~/note', { flags: ['--name', 'second'] })).status, 1);
  assert.match((await run('true', { flags: ['--hide', 'file'] })).stderr, /made with another --hide/);
  assert.match((await run('true', { cwd: world.home })).stderr, /not in your home/);
});

test('it reaches its API with the present key, and only what this run allows', async (world) => {
  const { run, seen, site } = await setUp(world, [HOST, 'gateway.example.com', 'docs.example.com', 'pypi.org']);
  const fetch = (host) => `curl -s -H "X-Key: $TOKEN" https://${host}`;
  const placeholder = (await run('echo $TOKEN')).stdout;
  assert.equal((await run(`${fetch(HOST)}; curl -sk https://docs.example.com`, { flags: ['--allow-host', 'docs.example.com'] })).stdout, 'okok');
  const { stdout, stderr } = await run(`echo $TOKEN; ${fetch(HOST)}; curl -s docs.example.com; curl -s -d x pypi.org`, { env: { TOKEN: 'ghp_the-next-value' } });
  assert.ok(stdout.startsWith(`${placeholder}okcubby blocked pypi.org`), stdout);
  assert.match(stderr, /blocked docs.example.com: .*`cubby allow mine-project/);
  await run(`${fetch('gateway.example.com')}; ${fetch(HOST)}`, { env: { MINE_URL: 'https://gateway.example.com/v1' } });
  assert.deepEqual(seen.map((headers) => headers['x-key']), [SECRET, undefined, 'ghp_the-next-value', SECRET]);
  assert.equal(site.requests.at(-1), 'GET gateway.example.com/');
  await run(`${fetch(HOST)} -k`, { flags: ['--secret', 'TOKEN@gateway.example.com', '--allow-host', HOST] });
  assert.notEqual(seen.at(-1)['x-key'], SECRET);
  assert.match((await run('true', { env: { MINE_URL: 'http://localhost:1' } })).stderr, /MINE_URL is no https:\/\/ URL.*--env TOKEN/);
});

test("it gets the user's settings and skills, and no credential among them", async (world) => {
  const { run } = await setUp(world);
  const other = 'Zq7made0Up1made0Up1made0Up1';
  world.write('home/.mine/auth.json', JSON.stringify({ login: { token: SECRET } }));
  world.write('home/.mine/settings.json', JSON.stringify({ model: 'large', plain: SECRET, api_key: other, headers: { Authorization: `Bearer ${other}x` } }, null, 1));
  world.write('home/.mine/skills/a/.env', `KEY=${other}`);
  world.write('dotfiles/b/run.sh', 'echo skilled', 0o755);
  fs.symlinkSync(world.path('dotfiles/b'), world.path('home/.mine/skills/b'));
  world.write('home/.mine/skills/a/state.db', `\0${SECRET}`);
  world.write('home/.config/gh/hosts.yml', 'a: b');
  fs.symlinkSync(world.path('home/.config/gh'), world.path('home/.mine/skills/a/gh'));
  fs.symlinkSync(world.write('home/.ssh/work', 'private'), world.path('home/.mine/skills/a/key'));
  const { stdout, stderr } = await run('cd ~/.mine; skills/b/run.sh; find . -type f | sort; cat settings.json');
  const [, settings] = /^skilled\n.\/settings.json\n.\/skills\/b\/run.sh\n([^]*)/.exec(stdout);
  assert.deepEqual(JSON.parse(settings), { model: 'large', plain: '[secret]', api_key: '[secret]', headers: { Authorization: 'Bearer [secret]' } });
  assert.match(stderr, /taken out of the sandbox's copy of \S+settings.json\n[^]*\.env was left out/);
});

test('a log-in serves as the key, and whatever is missing is named', async (world) => {
  const { run, seen } = await setUp(world);
  const env = { TOKEN: '' };
  const login = (until) => world.write('home/.mine/auth.json', JSON.stringify({ login: { token: SECRET, until } }));
  assert.match((await run('true', { env })).stderr, /mine has no key or log-in here; export TOKEN. Otherwise, run mine login/);
  login(1);
  assert.match((await run('true', { env })).stderr, /has expired; run mine login/);
  login(Date.now() + 1e7);
  await run(`curl -s -H "X-Key: $TOKEN" https://${HOST}`, { env });
  assert.equal(seen[0]['x-key'], SECRET);

  await world.refuse(['agent', 'nobody'], /no agent 'nobody'; use one of mine, claude, codex, gemini, opencode/);
  await world.refuse(['agent', 'gemini'], /cannot run the agent gemini.*install it/);
  await world.refuse(['agent', 'mine', '--network', 'none'], /must reach its model/);
  for (const [text, pattern] of [['version = 2', /version 2.*upgrade/], ['[mine]\ncolour = red', /line 2: an agent has no key 'colour'/]]) {
    world.write('home/.config/cubby/agents.ini', text);
    await world.refuse(['agent', 'mine'], pattern);
  }
});
