import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { busybox, importLayers } from '../lib/images.js';
import { SEQUENCES, codeSandbox, jsonLines, profile, recordOf, signatures } from '../lib/profiles.js';
import { assert, eventually, test } from '../lib/world.js';

const MIB = 2 ** 20;
const hashOf = (id) => createHash('sha256').update(id).digest('hex').slice(0, 16);
const auditOf = (world) => jsonLines(`${world.home}/.local/state/code-sandbox-mcp/audit.jsonl`);
const open = async (world, ...rest) => (await codeSandbox(world, ...rest)).session();
const running = (world, word) => world.processes().some((one) => one.args.includes(word));

test('a typical sequence, and its audit records', async (world) => {
  await SEQUENCES['code-sandbox'](world);
  const records = auditOf(world);
  const none = { result: 'ok', exit_code: null, timed_out: null };
  assert.deepEqual(records.map(({ timestamp, session_hash, duration_ms, submitted_bytes, ...rest }) => {
    assert.match(`${timestamp} ${session_hash} ${duration_ms}`, /^\d{4}-[\d-]+T[\d:.]+\+00:00 [0-9a-f]{16} \d+$/);
    assert.equal(submitted_bytes > 100, rest.tool === 'write_files');
    return rest;
  }), [
    { tool: 'create_sandbox', ...none },
    { tool: 'write_files', ...none, file_count: 2 },
    { tool: 'run_javascript', result: 'ok', exit_code: 0, timed_out: false, stdout_bytes: 11, stderr_bytes: 0 },
    { tool: 'read_file', ...none },
    { tool: 'delete_files', ...none, file_count: 1 },
    { tool: 'list_files', ...none, file_count: 3 },
    { tool: 'destroy_sandbox', ...none, cleanup_result: 'removed' },
    { tool: 'destroy_sandbox', ...none, cleanup_result: 'already_absent' },
    { tool: 'list_files', result: 'INVALID_SESSION' },
  ]);
});

test('the tools, the defaults, and an id that is stored nowhere', async (world) => {
  const server = await codeSandbox(world);
  assert.deepEqual(await signatures(server), {
    create_sandbox: '',
    write_files: 'session_id:32-128 files:1-100 overwrite=false',
    list_files: 'session_id:32-128 path="." recursive=true max_depth=5:0-10',
    read_file: 'session_id:32-128 path max_bytes=65536:1-2097152',
    delete_files: 'session_id:32-128 paths:1-100',
    run_javascript: 'session_id:32-128 entrypoint arguments=null:0-32 timeout_seconds=null:1-120',
    destroy_sandbox: 'session_id:32-128',
  });
  const session = await server.session(), { session_id, expires_at, ...rest } = session.created;
  assert.match(session_id, /^[\w-]{43}$/);
  assert.deepEqual(rest, { profile: 'javascript-offline' });
  const record = recordOf(world, world.stored('sandboxes')[0]);
  assert.equal(Date.parse(expires_at), record.created_ms + 600_000);
  assert.deepEqual([record.idle_ms, record.memory_bytes, record.cpu_millis, record.pids], [180_000, 512 * MIB, 1000, 128]);
  assert.equal(auditOf(world)[0].session_hash, hashOf(session_id));
  assert.ok(!JSON.stringify([record, world.audit(), auditOf(world)]).includes(session_id));

  for (const args of [{ session_id: 'short', path: 'a' }, session.bind({ path: 'a', max_bytes: 0 }), session.bind({})]) {
    await server.refuse('read_file', args, /^Error executing tool read_file: /);
  }
  await server.refuse('write_files', session.bind({ files: [{ path: 'a', content: '', mode: 1 }] }), /no argument 'mode'/);
  await server.fails('list_files', { session_id: '!'.repeat(43) }, 'INVALID_REQUEST');
  await (await codeSandbox(world)).fails('list_files', { session_id }, 'INVALID_SESSION');
  await server.close();
  await eventually(() => !world.stored('sandboxes').length, 'the sandbox to end with its server');
});

test('path rules', async (world) => {
  const server = await codeSandbox(world), session = await server.session();
  const bad = {
    PATH_TRAVERSAL: ['..', 'a/../b', 'a\\..\\b', '%2e%2e/a', '%252E%252e%252fa', '/../a'],
    INVALID_PATH: ['', '/etc/passwd', 'C:\\a', '\\\\host\\a', 'a\0b', 'a//b', 'a/', './a', 'a:b', 'CON', 'x/nul.txt', 'Com1',
      'x'.repeat(513), `${'a/'.repeat(20)}a`],
  };
  for (const [code, paths] of Object.entries(bad)) {
    for (const path of paths) {
      await session.fails('read_file', { path }, code);
      await session.fails('delete_files', { paths: [path] }, code);
      const written = await server.raw('write_files', session.bind({ files: [{ path, content: '' }] }));
      assert.deepEqual([written.isError, written.structuredContent.error.code], [true, code]);
    }
  }
  assert.equal(auditOf(world)[1].result, 'PATH_TRAVERSAL');
  assert.deepEqual((await session.write({ 'a\\b..c': '', 'console.js': '', [`${'d/'.repeat(19)}d`]: '' })).files[0], { path: 'a/b..c', status: 'written' });
  await session.fails('read_file', { path: 'a' }, 'INVALID_PATH');
  await session.fails('read_file', { path: 'absent' }, 'FILE_NOT_FOUND');
  await session.fails('list_files', { path: 'absent' }, 'FILE_NOT_FOUND');
  await session.fails('delete_files', { paths: ['a'] }, 'UNSAFE_FILE_TYPE');
  await session.fails('delete_files', { paths: ['x/y', 'x\\y'] }, 'INVALID_REQUEST');
  for (const paths of [['a'], ['console.js/x'], ['n', 'n/m']]) {
    await session.fails('write_files', { files: paths.map((path) => ({ path, content: '' })) }, 'INVALID_PATH');
  }
});

test('writing, listing and reading', async (world) => {
  const session = await open(world);
  await session.write({ 'a/b/c': '€€', 'a-z/x': 'x', 'a/y': 'a\0b', top: 'old' });
  assert.deepEqual((await session.write({ top: 'new', more: '' }, false)).files.map((file) => file.status), ['exists', 'written']);
  assert.equal((await session.call('read_file', { path: 'top' })).content, 'old');
  assert.equal((await session.write({ top: 'new' })).files[0].status, 'overwritten');
  const list = async (args) => (await session.call('list_files', args)).files.map((file) => file.path).join(' ');
  assert.equal(await list(), 'a a-z more top a/b a/y a-z/x a/b/c');
  assert.deepEqual([await list({ recursive: false }), await list({ path: 'a', max_depth: 0 }), await list({ path: 'a' })],
    ['a a-z more top', 'a/b a/y', 'a/b a/y a/b/c']);
  assert.deepEqual(await session.call('list_files', { path: 'a/b/c' }), { ok: true, files: [{ path: 'a/b/c', type: 'file', size: 6 }], truncated: false });
  assert.deepEqual(await session.call('read_file', { path: 'a/b/c', max_bytes: 4 }), { ok: true, path: 'a/b/c', content: '€', size: 6, truncated: true });
  await session.fails('read_file', { path: 'a/y' }, 'BINARY_FILE');
});

test('limits refuse a write, and a run that breaks one loses nothing', async (world) => {
  const session = await open(world);
  const files = (count, size, prefix = '') => Array.from({ length: count }, (_, i) => ({ path: `${prefix}${i}`, content: 'x'.repeat(size) }));
  await session.fails('write_files', { files: files(1, 2 * MIB + 1) }, 'FILE_TOO_LARGE');
  await session.fails('write_files', { files: files(5, 1.7 * MIB) }, 'INVALID_REQUEST');
  await session.fails('write_files', { files: files(100, 0, 'folder/') }, 'WORKSPACE_LIMIT_EXCEEDED');
  assert.deepEqual((await session.call('list_files')).files, []);

  for (const [script, code] of [
    ['fs.symlinkSync("/etc", "0")', 'UNSAFE_FILE_TYPE'],
    [`fs.writeFileSync("0", Buffer.alloc(${2 * MIB + 1}, 65))`, 'FILE_TOO_LARGE'],
    ['for (let i = 0; i < 100; i++) fs.writeFileSync(`${i}`, "")', 'WORKSPACE_LIMIT_EXCEEDED'],
    [`for (let i = 0; i < 33; i++) fs.ftruncateSync(fs.openSync(\`\${i}\`, "w"), ${2 * MIB})`, 'WORKSPACE_LIMIT_EXCEEDED'],
  ]) {
    await session.write({ 'main.js': `const fs = require("fs"); ${script}; console.log("kept")` });
    assert.equal((await session.fails('run_javascript', { entrypoint: 'main.js' }, code)).stdout, 'kept\n');
    if (code !== 'WORKSPACE_LIMIT_EXCEEDED') await session.fails('read_file', { path: '0' }, code);
    if (code === 'UNSAFE_FILE_TYPE') await session.fails('read_file', { path: '0/passwd' }, code);
    await session.call('delete_files', { paths: files(100, 0).map((file) => file.path) });
  }
});

test('runs: the environment, refusals, timeouts and too much output', async (world) => {
  const session = await open(world, { CODE_SANDBOX_DEFAULT_TIMEOUT: '40', CODE_SANDBOX_MAX_TIMEOUT: '50' }, ['--network', 'web']);
  const seen = await session.run(`const { HOME, TMPDIR, NODE_ENV } = process.env, fs = require("fs");
    console.log(HOME, TMPDIR, NODE_ENV, ...process.execArgv, fs.readFileSync(0).length, /CapEff:\\s0+\\n/.test(fs.readFileSync("/proc/self/status")));
    require("child_process").spawn("sleep", ["4242"], { detached: true, stdio: "ignore" }).unref(); process.exitCode = 3`);
  assert.deepEqual([seen.stdout, seen.exit_code], ['/tmp /tmp production --disable-proto=throw 0 true\n', 3]);
  assert.ok(!running(world, '4242'));
  assert.match(await world.ok(['list', '--json']), /"network": ?"none"/);
  for (const args of [{ entrypoint: 'a.ts' }, { arguments: ['a\0'] }, { arguments: ['x'.repeat(4097)] }, { timeout_seconds: 51 }]) {
    await session.fails('run_javascript', { entrypoint: 'main.js', ...args }, 'INVALID_REQUEST');
  }
  await session.fails('run_javascript', { entrypoint: 'absent.js' }, 'FILE_NOT_FOUND');

  const pick = (ran) => [ran.exit_code, ran.timed_out, ran.termination_reason, ran.stdout_truncated, ran.stdout.length];
  assert.deepEqual(pick(await session.run('console.log("so far"); setInterval(() => {}, 1000)', { timeout_seconds: 4 })), [124, true, 'TIMEOUT', false, 7]);
  assert.deepEqual(pick(await session.run(`process.stdout.write("x".repeat(${MIB}))`)), [0, false, undefined, false, MIB]);
  assert.deepEqual(pick(await session.run(`process.stdout.write("x".repeat(${MIB + 1})); setInterval(() => {}, 1000)`)),
    [137, false, 'OUTPUT_LIMIT_EXCEEDED', true, MIB]);
  assert.deepEqual(pick(await session.run('process.kill(process.pid, "SIGTERM"); setInterval(() => {}, 1000)')), [137, false, undefined, false, 0]);
  const brief = await open(world, { CODE_SANDBOX_DEFAULT_TIMEOUT: '1' });
  assert.equal((await brief.run('setTimeout(() => {}, 20000)')).timed_out, true);
});

test('cancelling a run destroys its sandbox', async (world) => {
  const session = await open(world), cancel = new AbortController();
  const cancelled = assert.rejects(session.run('setInterval(() => {}, 1000)', { arguments: ['endless'] }, { signal: cancel.signal }));
  await eventually(() => running(world, 'endless'), 'the script to start');
  cancel.abort();
  await cancelled;
  const record = await eventually(() => auditOf(world).find((one) => one.result === 'REQUEST_CANCELLED'), 'the record');
  assert.equal(record.cleanup_result, 'removed');
  await session.fails('list_files', {}, 'INVALID_SESSION');
});

test('the count of sessions, their expiry, and where the log goes', async (world) => {
  const log = world.path('logs/mine.jsonl');
  const server = await codeSandbox(world, { CODE_SANDBOX_MAX_SESSIONS: '1', CODE_SANDBOX_MAX_LIFETIME: '3600', CODE_SANDBOX_IDLE_TIMEOUT: '10', CODE_SANDBOX_AUDIT_LOG: log });
  const session = await server.session();
  assert.equal(recordOf(world, world.stored('sandboxes')[0]).lifetime_ms, 3_600_000);
  await server.fails('create_sandbox', {}, 'WORKSPACE_LIMIT_EXCEEDED');
  await eventually(() => !world.stored('sandboxes').length, 'the session to expire', 60_000);
  await server.session();
  await session.fails('list_files', {}, 'SESSION_EXPIRED');
  await session.fails('list_files', {}, 'INVALID_SESSION');
  assert.deepEqual([jsonLines(log)[1].session_hash, fs.statSync(log).mode & 0o777], [null, 0o600]);
  await open(world, { CODE_SANDBOX_AUDIT_ENABLED: 'FALSE', CODE_SANDBOX_AUDIT_LOG: log });
  assert.equal(jsonLines(log).length, 5);
  await open(world, { XDG_STATE_HOME: world.path('xdg') });
  assert.equal(jsonLines(world.path('xdg/code-sandbox-mcp/audit.jsonl')).length, 1);
});

test('bad settings are INTERNAL_ERROR, with the reason', async (world) => {
  for (const [name, value] of Object.entries({ MAX_LIFETIME: '29', IDLE_TIMEOUT: '1801', MAX_SESSIONS: '0', DEFAULT_TIMEOUT: 'x', MAX_TIMEOUT: '301', AUDIT_ENABLED: '1' })) {
    const server = await codeSandbox(world, { [`CODE_SANDBOX_${name}`]: value });
    assert.match((await server.fails('create_sandbox', {}, 'INTERNAL_ERROR')).error.message, new RegExp(`CODE_SANDBOX_${name}\\b.*'${value}'`));
  }
  await (await codeSandbox(world, { CODE_SANDBOX_DEFAULT_TIMEOUT: '9', CODE_SANDBOX_MAX_TIMEOUT: '8' })).fails('create_sandbox', {}, 'INTERNAL_ERROR');
});

test('a sandbox that cannot be had, started or removed', async (world) => {
  await importLayers(world, 'bare', [busybox()]);
  const bare = await profile(world, 'code-sandbox', {}, ['--image', 'bare']);
  const { error } = await bare.call('create_sandbox');
  assert.match(`${error.code} ${error.message}`, /^CONTAINER_UNAVAILABLE the image 'bare' has no node/);

  const shown = world.path('shown');
  fs.mkdirSync(shown);
  const server = await codeSandbox(world, {}, ['--read', shown]), session = await server.session();
  fs.rmdirSync(shown);
  await server.fails('create_sandbox', {}, 'CONTAINER_START_FAILED');

  // The server still has the deleted folder open, and nothing can be moved into that.
  fs.mkdirSync(shown);
  await eventually(() => !world.stored('trash').length, 'the trash to be emptied');
  fs.rmdirSync(`${world.state}/trash`);
  await session.fails('destroy_sandbox', {}, 'CONTAINER_REMOVAL_FAILED');
  assert.equal(auditOf(world).at(-1).cleanup_result, 'removal_failed');
});

test('a sandbox that stops answering is TIMEOUT, and is kept', async (world) => {
  const session = await open(world);
  const guests = world.processes().filter((one) => one.name === 'cubby-guest');
  const signal = (name) => guests.forEach(({ pid }) => process.kill(pid, name));
  signal('SIGSTOP');
  await session.fails('list_files', {}, 'TIMEOUT').finally(() => signal('SIGCONT'));
  await session.call('list_files');
});
