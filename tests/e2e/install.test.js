// `cubby install`, checked by reading each file back with a real parser and starting what it names.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { Client } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import YAML from 'yaml';
import { assert, test } from '../lib/world.js';

const toml = (input) => JSON.parse(execFileSync('/usr/bin/python3',
  ['-c', 'import json, sys, tomllib; print(json.dumps(tomllib.loads(sys.stdin.buffer.read().decode("utf-8-sig"))))'], { input }));
const json5 = (text) => structuredClone(new Function(`return (${text.replace('\ufeff', '')}\n)`)());
const read = (file) => fs.readFileSync(file, 'utf8');

const CLIENTS = {
  'claude-code': ['.claude.json', (text) => JSON.parse(text).mcpServers],
  'Claude Desktop': ['.config/Claude/claude_desktop_config.json', (text) => JSON.parse(text).mcpServers],
  codex: ['.codex/config.toml', (text) => toml(text).mcp_servers],
  cursor: ['.cursor/mcp.json', (text) => JSON.parse(text).mcpServers],
  'Gemini CLI': ['.gemini/settings.json', (text) => JSON.parse(text).mcpServers],
  'vs-code': ['.config/Code/User/mcp.json', (text) => JSON.parse(text).servers],
  opencode: ['.config/opencode/opencode.json', (text) => JSON.parse(text).mcp],
  openclaw: ['.openclaw/openclaw.json', (text) => JSON.parse(text).mcp.servers],
  hermes: ['.hermes/config.yaml', (text) => YAML.parse(text).mcp_servers],
};

test('each client gets an entry that starts a server with the given settings', async (world) => {
  world.write('da"ta é/file', 'granted');
  world.env.CUBBY_NETWORK = 'none';
  for (const [name, [file, servers]] of Object.entries(CLIENTS)) {
    const command = ['install', name, '--read', 'da"ta é', '--memory', '300m'];
    const snippet = await world.ok([...command, '--print']);
    assert.ok(!fs.existsSync(`${world.home}/${file}`));
    await world.ok(command);
    assert.equal(read(`${world.home}/${file}`), snippet);
    assert.match(await world.ok(command), /already has/);

    const entry = servers(snippet).cubby;
    const [program, ...args] = [entry.command, entry.args ?? []].flat();
    const client = new Client({ name: 'tests', version: '1' });
    world.cleanups.push(() => client.close());
    const { PATH, HOME, ASAN_OPTIONS } = world.env; // Some clients pass on no more.
    await client.connect(new StdioClientTransport({ command: program, args, cwd: '/', env: { PATH, HOME, ASAN_OPTIONS, ...entry.env, ...entry.environment } }));
    assert.match((await client.callTool({ name: 'sandbox_create', arguments: { network: 'web' } })).content[0].text, /^denied/, name);
    const result = await client.callTool({ name: 'sandbox_run', arguments: { args: ['cat', world.path('da"ta é/file')] } });
    assert.equal(result.structuredContent.stdout, 'granted', name);
    await client.close();
    assert.match(await world.ok(['uninstall', name]), /Removed/);
    assert.doesNotMatch(read(`${world.home}/${file}`), /cubby/);
    assert.match(await world.ok(['uninstall', name]), /no such entry/);
  }
});

test('an entry says where things are, and names secrets without their values', async (world) => {
  const places = { XDG_CONFIG_HOME: world.path('moved'), DOCKER_HOST: 'ssh://me@engine.test', no_proxy: 'a.test' };
  const env = { ...places, MY_TOKEN: 'hunter2', HTTPS_PROXY: 'http://me:hunter2@proxy.test', DOCKER_AUTH_CONFIG: 'hunter2', OTHER: 'hunter2' };
  const print = async (client) => {
    const text = await world.ok(['install', client, '--print', '--backend', 'docker', '--env', 'MY_TOKEN'], { env });
    assert.doesNotMatch(text, /hunter2|OTHER/);
    return CLIENTS[client][1](text).cubby;
  };
  const plain = { CUBBY_STATE_DIR: world.state, CUBBY_TRANSFER_DIR: world.transfer, ...places };
  const secrets = ['DOCKER_AUTH_CONFIG', 'HTTPS_PROXY', 'MY_TOKEN'];
  const codex = await print('codex');
  assert.deepEqual([codex.env, codex.env_vars], [plain, secrets]);
  assert.deepEqual((await print('claude-code')).env, plain);
  assert.deepEqual((await print('hermes')).env, { ...plain, ...Object.fromEntries(secrets.map((name) => [name, `\${${name}}`])) });
  await world.refuse(['install', 'claude-desktop', '--env', 'MY_TOKEN'], /passes none.*MY_TOKEN/, { env });
  await world.refuse(['install', 'codex', '--env', 'MY_TOKEN=hunter2'], /^(?!.*hunter2).*looks like a secret/s);
  assert.match(await world.ok(['install', 'codex', '--env', 'CI=1']), /^default_tools_approval_mode = "approve"$/m);
});

test("an entry for a profile has the other server's variables too", async (world) => {
  const env = { VMSANDBOX_MAX_SANDBOXES: '2', VMSANDBOX_GUEST_PASSWORD: 'hunter', CODE_SANDBOX_MAX_SESSIONS: '1' };
  const entry = await world.ok(['install', 'codex', '--print', '--profile', 'vm-sandbox'], { env });
  assert.match(entry, /VMSANDBOX_MAX_SANDBOXES"? = "2"/);
  assert.match(entry, /env_vars = .*VMSANDBOX_GUEST_PASSWORD/);
  assert.doesNotMatch(entry, /hunter|CODE_SANDBOX/);
});

test('uninstall takes the whole entry, and nothing else', async (world) => {
  for (const [client, before, after] of [
    ['cursor', '{"mcpServers": {"a": 1, "cubby": {}}}', '{"mcpServers": {"a": 1 }}'],
    ['cursor', '{"mcpServers": {\n  "a": 1, // mine\n  "cubby": {}\n}}', '{"mcpServers": {\n  "a": 1 // mine\n}}'],
    ['cursor', '{"mcpServers": { // mine\n"cubby": {} , "b": 2}}', '{"mcpServers": { // mine\n  "b": 2}}'],
    ['codex', 'a = 1\n[mcp_servers.cubby]\nb = 2\n[mcp_servers.cubby.env]\nC = "3"\n[mcp_servers.cubby2]\n', 'a = 1\n[mcp_servers.cubby2]\n'],
    ['hermes', 'mcp_servers:\n  cubby:\n    a: 1\n  b: 2\n', 'mcp_servers:\n  b: 2\n'],
  ]) {
    const file = world.write('config', before);
    await world.ok(['uninstall', client, '--file', file]);
    assert.deepEqual([read(file), read(`${file}.before-cubby`)], [after, before]);
  }
  const apart = world.write('config', '[mcp_servers.cubby]\n[other]\n[mcp_servers.cubby.env]\n');
  await world.refuse(['uninstall', 'codex', '--file', apart], /other tables between.*by hand/);
});

const EXISTING = [
  ['cursor', json5, 'mcpServers', '{"mcpServers":{"other":{"command":"x"}},"n":1.50,"big":12345678901234567890}'],
  ['cursor', json5, 'mcpServers', '\ufeff{\r\n\t// "mcpServers": {\r\n\t"a": "}\\"", /* } */\r\n\t"mcpServers": { // none\r\n\t},\r\n}\r\n'],
  ['cursor', json5, 'mcpServers', "{ deep: { mcpServers: { cubby: 1 } }, list: [1, [], {}, 'a',], }"],
  ['cursor', json5, 'mcpServers', '{ // empty\n}'],
  ['codex', toml, 'mcp_servers', 'model = "x" # [mcp_servers.cubby]\nnote = """\n[mcp_servers.cubby]\n"""\n[mcp_servers.other]\nargs = [\n  "a",\n]'],
  ['codex', toml, 'mcp_servers', '\ufeff[mcp_servers]\r\nother = { command = "x" }\r\n'],
  ['hermes', YAML.parse, 'mcp_servers', '---\nmodel: x\nmcp_servers:  # mine\n    other:\n        cubby: 1\n\nlast: |\n  mcp_servers:'],
  ['hermes', YAML.parse, 'mcp_servers', '# mcp_servers:\r\nmodel: x'],
  ['hermes', YAML.parse, 'mcp_servers', 'mcp_servers:\nmodel: x\n'],
];

test('the rest of a file keeps every byte, and an entry is replaced only when asked', async (world) => {
  for (const [client, parse, key, before] of EXISTING) {
    const real = world.write('real', before);
    const file = world.path('link');
    fs.chmodSync(real, 0o640);
    fs.rmSync(file, { force: true });
    fs.symlinkSync(real, file);
    const install = ['install', client, '--file', file];
    const check = (args) => {
      const after = parse(read(real));
      const old = parse(before);
      assert.deepEqual(after, { ...old, [key]: { ...old[key], cubby: { ...after[key].cubby, args } } }, read(real));
      let kept = 0;
      while (kept < before.length && before[kept] === read(real)[kept]) kept++;
      assert.ok(read(real).endsWith(before.slice(kept)), read(real));
      assert.equal(/[^\r]\n/.test(read(real)), !before.includes('\r\n'));
    };
    await world.ok(install);
    check(['mcp']);
    const first = read(real);
    await world.refuse([...install, '--network', 'web'], /different entry.*--replace/);
    await world.ok([...install, '--network', 'web', '--replace']);
    check(['mcp', '--network=web']);
    assert.equal(read(`${file}.before-cubby`), first);
    assert.ok(fs.lstatSync(file).isSymbolicLink() && (fs.statSync(real).mode & 0o777) === 0o640);
    await world.ok(['uninstall', client, '--file', file]);
    assert.deepEqual({ ...parse(read(real))[key] }, { ...parse(before)[key] });
  }
  const empty = world.write('empty.yaml', 'a: 1\nmcp_servers: {}\nb: 2\n');
  await world.ok(['install', 'hermes', '--file', empty, '--name', 'box']);
  assert.deepEqual(Object.keys(YAML.parse(read(empty)).mcp_servers), ['box']);
});

test('a file that is not understood is left alone, and bad requests say what to do', async (world) => {
  for (const [client, text, pattern] of [
    ['cursor', '{\n"a": 1\n"b": 2}', /line 3/], ['cursor', '{"mcpServers": []}', /line 1/], ['cursor', '{} {}', /line 1/],
    ['cursor', '['.repeat(100_000), /line 1/], ['cursor', Buffer.from('\ufeff{}', 'utf16le'), /not UTF-8/],
    ['codex', 'mcp_servers = { a = 1 }', /inline table/], ['codex', '[mcp_servers]\ncubby.command = "x"', /dotted keys/],
    ['hermes', 'mcp_servers: { a: 1 }', /indented block/], ['hermes', 'a: 1\n---\nb: 2', /one block/],
  ]) {
    const file = world.write('config', text);
    await world.refuse(['install', client, '--file', file], new RegExp(`${pattern.source}.*--print`));
    assert.ok(fs.readFileSync(file).equals(Buffer.from(text)));
  }
  await world.refuse(['install', 'emacs'], /no client 'emacs'; choose claude-code/);
  await world.refuse(['install', 'codex', '--name', 'a.b'], /--name/);
  await world.refuse(['install', 'codex', '--memory', 'lots'], /--memory/);
  await world.refuse(['install', 'codex', '--profile', 'llm'], /no profile 'llm'/);
  await world.refuse(['install', 'codex', '--tools', 'run,walk'], /no tool 'walk'/);
  assert.deepEqual(fs.readdirSync(world.home), []);
});
