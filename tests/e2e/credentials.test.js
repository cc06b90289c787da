// --read and wrap's grants hide well-known credential files, and say so.
import fs from 'node:fs';
import { assert, test } from '../lib/world.js';
import { probe, wrap } from '../lib/wrap.js';

const NATIVE = { needs: ['native', 'stdio'] };
const SECRET = 'made-up-secret';
const KEY = `-----BEGIN PRIVATE KEY-----\n${SECRET}\n`;
const SECRETS = {
  '.env': SECRET, '.ssh/deploy': SECRET, '.ssh/id_rsa': SECRET, '.cargo/credentials.toml': SECRET, '.config/gh/hosts.yml': SECRET,
  '.npmrc': `//registry.test/:_authToken=${SECRET}`, 'code/app/prod.env': SECRET, 'tls/server.pem': KEY, 'dotfiles/netrc': SECRET,
};
const HIDDEN = ['.cargo/credentials.toml', '.config/gh', '.env', '.npmrc', '.ssh', 'code/app/prod.env', 'dotfiles/netrc', 'tls/server.pem'];
const PLAIN = ['.env.example', '.cargo/bin/cargo', '.nvm/.npmrc', 'ssl/cacert.pem', 'go/go.env', 'node_modules/a/test.key',
  'app/.env/pyvenv.cfg', 'credentials/index.js', '.config/tool/config.json'];

function makeData(world) {
  for (const [name, text] of Object.entries(SECRETS)) world.write(`data/${name}`, `${text}\n`);
  for (const name of PLAIN) world.write(`data/${name}`, 'plain\n');
  fs.symlinkSync('dotfiles/netrc', world.path('data/.netrc'));
  return world.path('data');
}
const holders = (folder, text) => `cd ${folder}; grep -rls ${text} . | cut -c3- | LC_ALL=C sort`;
const linesOf = (text) => text.split('\n').filter(Boolean);

test('--read hides credentials and lists them, and shows what toolchains need', NATIVE, async (world) => {
  const data = makeData(world), hidden = HIDDEN.map((name) => `${data}/${name}`);
  const run = await world.cli(['run', '--read', data, '--', 'sh', '-c', `${holders(data, SECRET)}; ${holders(data, 'plain')}`]);
  assert.deepEqual(linesOf(run.stdout), PLAIN.toSorted());
  assert.ok(run.stderr.includes(`credentials: ${hidden.join(', ')}. You can show one`), run.stderr);
  assert.match((await world.cli(['create', '--read', data])).stderr, /Hidden as likely credentials/);

  const server = await world.mcp(['--read', data]);
  assert.deepEqual((await server.call('sandbox_create', { sandbox_id: 'box' })).hidden, hidden);
  assert.match((await server.call('sandbox_run', { command: 'true' })).notes.join(), /credentials: .*\.env/);
  await server.use('box').refuse('sandbox_read_file', { path: `${data}/.env` }, /^not_found/);
});

test('each start searches again, also through a link to the folder', NATIVE, async (world) => {
  world.write('data/notes', `${SECRET}\n`);
  fs.symlinkSync('data', world.path('link'));
  await world.ok(['create', 'box', '--read', 'link']);
  world.write('data/.env', SECRET);
  await world.ok(['restart', 'box']);
  for (const name of ['data', 'link']) assert.equal(await world.ok(['exec', 'box', 'ls', '-A', world.path(name)]), 'notes\n');
});

test('a credential that is granted by name is shown, and no other', NATIVE, async (world) => {
  const data = makeData(world);
  const seen = async (...names) => linesOf(await world.ok(['run', ...names.flatMap((name) => ['--read', `${data}/${name}`]),
    '--', 'sh', '-c', holders(data, SECRET)]));
  assert.deepEqual(await seen('.env'), ['.env']);
  assert.deepEqual(await seen('.ssh'), ['.ssh/deploy', '.ssh/id_rsa']);
  assert.deepEqual(await seen('.cargo'), []);
  assert.deepEqual(await seen('.', '.env', '.ssh', '.netrc'), ['.env', '.ssh/deploy', '.ssh/id_rsa', 'dotfiles/netrc']);
  assert.deepEqual(await seen('.', '.ssh/deploy', '.cargo'), ['.ssh/deploy']);
});

test('a server that hides a credential cannot use a sandbox that shows it', NATIVE, async (world) => {
  const data = makeData(world), flags = ['--read', `${data}/.ssh/id_rsa`];
  await world.ok(['create', 'box', ...flags]);
  await (await world.mcp(['--read', data])).use('box').refuse('sandbox_run', { command: 'true' }, /^denied: .*id_rsa/);
  for (const enough of [flags, ['--read', `${data}/.ssh`]])
    assert.equal(await (await world.mcp(enough)).use('box').sh(`cat ${flags[1]}`), `${SECRET}\n`);
});

test('a folder that cannot be searched is hidden', { needs: ['native', 'stdio', 'user'] }, async (world) => {
  world.write('data/closed/.env', SECRET);
  world.write('data/open/notes', '');
  fs.chmodSync(world.path('data/closed'), 0o100);
  const listed = await world.ok(['run', '--read', 'data', '--', 'ls', world.path('data')]).finally(() => fs.chmodSync(world.path('data/closed'), 0o700));
  assert.equal(listed, 'open\n');
});

test('a search that is cut short says so, and still covers the top', NATIVE, async (world) => {
  world.write('data/.env', SECRET);
  for (let i = 0; i < 5000; i++) fs.mkdirSync(world.path(`data/${i}`));
  const run = await world.cli(['run', '--read', 'data', '--', 'cat', world.path('data/.env')]);
  assert.equal(run.stdout, '');
  assert.match(run.stderr, /too large to search for credentials in full/);
});

for (const grant of ['read', 'write']) {
  test(`wrap's --${grant} hides credentials, and says how to show one`, NATIVE, async (world) => {
    const data = makeData(world);
    const server = await wrap(world, [`--${grant}`, data, `--${grant}`, `${data}/.cargo/credentials.toml`]);
    const sh = (command) => server.run(`__import__('subprocess').getoutput(${JSON.stringify(command)})`);
    await server.says(`Hidden as likely credentials: ${data}/.config/gh, ${data}/.env,`);
    await server.fails(`open('${data}/.env').read()`, grant === 'read' ? /No such file/ : /Permission denied/);
    await server.says(`it is hidden as a likely credential; --read ${data}/.env would allow it`);
    assert.equal(await sh(holders(data, SECRET)), '.cargo/credentials.toml');
    assert.deepEqual(linesOf(await sh(holders(data, 'plain'))), PLAIN.toSorted());

    // Nor can it change one, or move it to where the next start would not look.
    await sh(`cd ${data}; echo new > .env; rm -f .npmrc; echo new > code/app/made`);
    for (const name of ['.env', '.ssh', 'code', 'code/app', 'tls'])
      await server.fails(`__import__('os').rename('${data}/${name}', '${data}/${name}-moved')`, /Error/);
    for (const [name, text] of Object.entries(SECRETS)) assert.equal(fs.readFileSync(`${data}/${name}`, 'utf8'), `${text}\n`);
    assert.equal(fs.existsSync(`${data}/code/app/made`), grant === 'write');
  });
}

test('--learn reports a hidden credential, and does not propose it', NATIVE, async (world) => {
  const file = `${makeData(world)}/.cargo/credentials.toml`;
  const call = `run ${JSON.stringify({ code: `open('${file}').read()` })}`;
  const report = JSON.parse(await world.ok(['wrap', '--read', 'data', '--learn', '--json', '--call', call, '--', ...probe(world)]));
  assert.ok(report.hidden.includes(file));
  assert.ok(report.proposal.includes(`keys or passwords:\n# read = ${file}`), report.proposal);
});
