import fs from 'node:fs';
import path from 'node:path';
import { readPlugin } from '../lib/plugins.js';
import { BUILD, ROOT, Server, assert, test } from '../lib/world.js';
import { Client } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';

const RECORD = { name: 'test.example/Notes_Server', description: 'Keeps notes.', version: '2.0.0' };
const NPM = { registryType: 'npm', identifier: '@test/notes', version: '1.2.3', transport: { type: 'stdio' } };
const named = (name, value, more) => ({ type: 'named', name, value, ...more });

let serial = 0;
async function make(world, record, ...flags) {
  const folder = world.path(`out-${++serial}`);
  const result = await world.cli(['plugin', world.write('record.json', JSON.stringify(record)), '-o', folder, ...flags]);
  assert.equal(result.status, 0, result.stderr);
  return { ...readPlugin(folder, flags.includes('1.0.0') ? '1.0.0' : undefined), folder, stderr: result.stderr };
}
const wire = (world, fields, ...flags) => make(world, { ...RECORD, packages: [{ ...NPM, ...fields }] }, ...flags);
const line = ({ entry }) => [entry.command, ...entry.args].join(' ');

test('a record of any age, bare or in its envelope, gives the same wiring', async (world) => {
  const modern = { ...RECORD, packages: [NPM] };
  for (const record of [modern, { server: modern }, { servers: [{ server: modern }] },
    { ...RECORD, packages: [{ registry_type: 'npm', identifier: NPM.identifier, version: '1.2.3', runtime_hint: null }] },
    { ...RECORD, version: undefined, version_detail: { version: '2.0.0' }, packages: [{ registry_name: 'npm', name: NPM.identifier, version: '1.2.3' }] }]) {
    const plugin = await make(world, record);
    assert.deepEqual({ ...plugin.manifest, $schema: 0 }, { $schema: 0, name: 'notes-server', version: '2.0.0', description: 'Keeps notes.' });
    assert.deepEqual([plugin.entry, plugin.stderr], [{ type: 'stdio', command: 'npx', args: ['@test/notes@1.2.3'] }, '']);
    assert.match(plugin.limits, /`2\.0\.0`[^]*`record\.json`[^]*Nobody ran the server[^]*The list was not published/);
  }
  await make(world, modern, '--spec', '1.0.0');
  assert.match((await make(world, { ...modern, tools: [{ name: 'add_note' }] })).files['README.md'], /`add_note`/);
});

test('packages and addresses are wired as recorded, or the plugin says why not', async (world) => {
  assert.equal(line(await wire(world, { runtimeHint: 'npx', runtimeArguments: [named('-y')], packageArguments: [
    named('--port', '{p}', { variables: { p: { default: '81' } } }), { type: 'positional', value: 'a b' }] })), 'npx -y @test/notes@1.2.3 --port 81 a b');
  assert.equal(line(await wire(world, { registryType: 'oci', identifier: 'test/notes', environmentVariables: [{ name: 'A' }] })), 'docker run -i --rm -e A test/notes:1.2.3');
    const loose = await wire(world, { version: '^1' });
  for (const text of [loose.limits, loose.stderr]) assert.match(text, /not pinned/);

const remotes = [{ type: 'sse', url: 'http://notes.test/sse' }, { type: 'streamable-http', url: 'https://notes.test/mcp', headers: [{ name: 'X-Region', value: 'eu' }] }];
  assert.deepEqual((await make(world, { ...RECORD, remotes })).entry, { ...remotes[1], headers: { 'X-Region': 'eu' } });
  assert.equal((await make(world, { ...RECORD, packages: [NPM], remotes }, '--use', '3')).entry.url, remotes[1].url);
  for (const [fields, cause] of [
    [{ registryType: 'mcpb' }, /no command to run/], [{ identifier: '--evil' }, /identifier/], [{ identifier: 'user/repo' }, /identifier/],
    [{ runtimeHint: 'bash' }, /does not say how/], [{ registryBaseUrl: 'https://npm.test' }, /registry of its own/],
    [{ packageArguments: [named('--with x', '--with x')] }, /sample command line/],
    [{ transport: { type: 'sse', url: 'http://localhost:{port}/' } }, /part to fill in/],
    [{ environmentVariables: [{ name: 'PLUGIN_ROOT' }] }, /cannot set/],
  ]) {
    const plugin = await wire(world, fields);
    assert.deepEqual(plugin.mcp.mcpServers, {});
    for (const text of [plugin.limits, plugin.stderr]) assert.match(text, new RegExp(`cannot be wired[^]*${cause.source}`));
  }
});

test("a launcher starts the record's package at its version, or the plugin says why not", async (world) => {
  const words = (text) => text.split(' ').map((value) => ({ type: 'positional', value }));
  const [PYPI, OCI] = [{ registryType: 'pypi', identifier: 'my-notes' }, { registryType: 'oci', identifier: 'test/notes' }];
  const token = named('-e', 'TOKEN={t}', { description: 'Opens it.', variables: { t: { isSecret: true } } });
  for (const [fields, runtimeArguments, expected] of [
    [{}, words('-y @test/notes@latest start'), 'npx -y @test/notes@1.2.3 start'],
    [{}, words('-p @test/notes serve --quiet'), 'npx --package @test/notes@1.2.3 serve --quiet'],
    [{}, words('--package=@test/notes@0.1'), 'npx --package @test/notes@1.2.3 notes'],
    [{}, words('-p other'), /run `other`, which is not the record's/],
    [{}, words('--registry https://npm.test'), /`--registry`, which may change what it runs/],
    [PYPI, [named('--from', 'My_Notes[x,y]')], 'uvx --from my-notes[x,y]==1.2.3 my-notes'],
    [PYPI, [named('--from', 'other==1.2.3')], /not the record's package/],
    [PYPI, words('-p 3.13'), 'uvx -p 3.13 my-notes@1.2.3'],
    [PYPI, words('-p <version>'), 'uvx my-notes@1.2.3'],
    [PYPI, words('-p 3.13 start-server'), /would take `start-server` for the package/],
    [OCI, [...words('run'), named('-i', 'true'), named('--rm', 'true'), named('--privileged', 'false'), ...words('-t docker.io/test/notes stdio')],
      'docker run -i --rm test/notes:1.2.3 stdio'],
    [OCI, [token, ...words('-e KEY=<key> -e MODE=quick')], 'docker run -i --rm -e TOKEN -e KEY -e MODE=quick test/notes:1.2.3'],
    [OCI, words('-v <folder>:/data --network host'), 'docker run -i --rm --network host test/notes:1.2.3'],
    [OCI, words('run -d'), /`-d`, which may change/],
  ]) {
    const plugin = await wire(world, { ...fields, runtimeArguments });
    if (plugin.entry) assert.equal(line(plugin), expected);
    else assert.match(plugin.stderr, expected);
  }
  assert.match((await wire(world, { ...OCI, runtimeArguments: [token] })).files['README.md'], /`TOKEN` \(variable, secret\): "Opens it\."/);
  assert.match((await wire(world, { ...PYPI, runtimeArguments: words('--from my-notes --with x') })).limits, /pins that[^]*gives the launcher: `--with` `x`/);
});

test('LIMITS.md opens with one paragraph, and names what reaches a credential and what is left unset', async (world) => {
  const environmentVariables = [{ name: 'KUBECONFIG' }, { name: 'DOCKER_HOST' }, { name: 'READ_ONLY' }, { name: 'MAX_ROWS', default: '9' }, { name: 'COLOUR' }];
  const { limits } = await wire(world, { environmentVariables });
  assert.match(limits, /built from\n\nThis plugin .*"Keeps notes\.".*\n\n## What the record/);
  assert.match(limits, /names, `KUBECONFIG`, `DOCKER_HOST` can carry[^]*names, `READ_ONLY` can limit/);
  assert.match(await world.ok(['plugin', 'record.json', '-o', 'new']), /Codex and OpenClaw refuse/);
  assert.doesNotMatch(await world.ok(['plugin', 'record.json', '-o', 'old', '--spec', '1.0.0']), /refuse/);
});

test('no secret is written, and each input is named with its purpose', async (world) => {
  const local = await wire(world, {
    environmentVariables: [
      { name: 'MARKED', isSecret: true, isRequired: true, default: 'hunter2', description: 'Opens the notes.' },
      { name: 'API_KEY', value: 'hunter2', description: 'For example hunter2' }, { name: 'DB', value: 'pg://me:hunter2@db/' },
      { name: 'FOLDER', value: '${PLUGIN_DATA}/..' }, { name: 'MODE', default: 'quick' }],
    packageArguments: [named('--token', 'hunter2'), named('--set', 'PASSWORD=hunter2'), named('--as', 'x {k}', { variables: { k: { isSecret: true, default: 'hunter2' } } })],
  });
  assert.deepEqual([line(local), local.entry.env], ['npx @test/notes@1.2.3', { MODE: 'quick' }]);
  assert.match(local.files['README.md'], /`--token` \(argument, secret\)[^]*`MARKED` \(variable, required, secret\): "Opens the notes\."/);
  const remote = await make(world, { ...RECORD, repository: { url: 'https://me:hunter2@git.test/' }, remotes: [
    { type: 'sse', url: 'https://notes.test/?key=hunter2' },
    { type: 'sse', url: 'https://notes.test/', headers: [{ name: 'Authorization', value: 'Bearer hunter2' }] }] });
  assert.deepEqual(remote.entry, { type: 'sse', url: 'https://notes.test/' });
  assert.doesNotMatch(local.all + remote.all, /hunter2/);
});

test("a record's text stays text, and picks no path", async (world) => {
  const text = 'a: "b"\n---\n## Safe <script>[x](y) `z` \\ \u202e\x1b é';
  const plugin = await make(world, { name: `../../${text}/../..Up--${'x'.repeat(80)}`, title: text, description: text, version: text, tools: [text],
    packages: [{ ...NPM, environmentVariables: [{ name: 'A', description: text }] }] });
  assert.equal(plugin.manifest.description, text);
  assert.ok(plugin.skills[0].description.includes('a: "b" --- ## Safe'));
  assert.deepEqual(fs.readdirSync(world.dir).filter((name) => !/^(home|transfer|record|out-)/.test(name)), []);
  for (const [name, page] of Object.entries(plugin.files).filter(([one]) => one.endsWith('.md'))) {
    const prose = page.replace(/^---\n[^]*?\n---\n/, '').replace(/`` .*? ``/g, '');
    assert.doesNotMatch(prose, /^## Safe|[^\\]<script|[^\\]\[x\]|\u202e/m, name);
    assert.ok(!page.includes('\x1b'));
  }
});

test('a folder is not overwritten without --force, and bad input names its cause', async (world) => {
  const { folder } = await wire(world, {});
  const again = ['plugin', 'record.json', '-o', folder];
  const outside = world.write('outside', 'mine');
  fs.rmSync(`${folder}/README.md`);
  fs.symlinkSync(outside, `${folder}/README.md`);
  await world.refuse(again, /not empty.*--force/);
  world.write('record.json', Buffer.from(`\ufeff${JSON.stringify(RECORD)}`, 'utf16le'));
  await world.ok([...again, '--force']);
  assert.deepEqual([readPlugin(folder).entry, fs.readFileSync(outside, 'utf8')], [undefined, 'mine']);

  const job = { name: 'a', title: 'T', when: 'W', good: 'G', empty: 'E' };
  for (const [record, flags, pattern] of [
    ['{\n"name": }', [], /not JSON: line 2/], [{}, [], /no 'name'/], [[RECORD, RECORD], [], /--server NAME/],
    [{ ...RECORD, packages: {} }, [], /'packages' must be a list/], [{ ...RECORD, version: 1.1 }, [], /'version' must be text/],
    [{ name: 'a/漢字' }, [], /give --name/], [RECORD, ['--spec', '2'], /1\.0\.0/], [RECORD, ['--confine'], /cannot be wired/],
    [RECORD, ['--read', '/'], /only with --probe or --confine/], [RECORD, ['--confine', '--env', 'A=b'], /only a name/],
    [RECORD, ['--confine', '--read='], /--read is empty/], [RECORD, ['--confine', '--allow-host='], /--allow-host is empty/],
    [RECORD, ['--jobs', world.write('newer', '{"version": 2}')], /newer cubby/],
    [RECORD, ['--jobs', world.write('path', JSON.stringify({ version: 1, jobs: [{ ...job, name: '../a' }] }))], /job 1: its name/],
    [RECORD, ['--jobs', world.write('typo', JSON.stringify({ version: 1, jobs: [{ ...job, step: [] }] }))], /no key 'step'/],
  ]) {
    world.write('record.json', typeof record === 'string' ? record : JSON.stringify(record));
    await world.refuse(['plugin', 'record.json', '-o', 'never', ...flags], pattern);
  }
  assert.ok(!fs.existsSync(world.path('never')));
});

test("--confine gives the record's variables to the server, not to cubby", async (world) => {
  const plugin = await wire(world, { environmentVariables: [{ name: 'LD_PRELOAD', value: '/x.so' }] }, '--confine', '--allow-host', 'notes.test', '--env', 'KEY');
  assert.deepEqual([line(plugin), plugin.entry.env], ['cubby wrap --allow-host=notes.test --env=KEY --env=LD_PRELOAD=/x.so -- npx @test/notes@1.2.3', undefined]);
  assert.match(plugin.limits, /It was rewired/);
});

test("cubby's own plugin starts cubby, and its skills name only real tools", async (world) => {
  readPlugin(path.join(ROOT, 'plugin/llm-sandbox'));
  const { entry, all, manifest, files } = readPlugin(path.join(ROOT, 'plugin/cubby'));
  assert.equal(readPlugin(path.join(ROOT, 'plugin/cubby-1.0.0'), '1.0.0').all, all.replaceAll('schemas/1.1.0/', 'schemas/1.0.0/'));
  const client = new Client({ name: 'tests', version: '1' });
  world.cleanups.push(() => client.close());
  await client.connect(new StdioClientTransport({ ...entry, env: { ...world.env, CUBBY_PROJECT: path.dirname(world.write('project/file', '')), PATH: `${BUILD}:${world.env.PATH}` } }));
  assert.equal((await new Server(client).call('sandbox_run', { command: 'echo hi' })).stdout, 'hi\n');
  assert.deepEqual([manifest.version, JSON.parse(files['server.json']).version], Array(2).fill(client.getServerVersion().version));
  const tools = (await client.listTools()).tools.map((tool) => tool.name);
  assert.deepEqual(all.match(/sandbox_\w+/g).filter((name) => name !== 'sandbox_id' && !tools.includes(name)), []);
});
