import { execFileSync, spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import { text } from 'node:stream/consumers';
import { CUBBY, assert, eventually, test } from '../lib/world.js';

const logOf = (world) => `${world.state}/audit.jsonl`;

test('every call and refusal is logged, with hashes and sizes but no contents', async (world) => {
  const server = await world.mcp(['--env', 'TOKEN=operator-secret']);
  const box = await server.create();
  const command = 'echo typed-secret $TOKEN $K; cat';
  await box.run(command, { env: ['K=call-secret'], stdin: 'input-secret' });
  await box.call('sandbox_write_files', { files: [{ path: 'name-secret', content: 'file-secret' }] });
  await box.refuse('sandbox_copy_in', { host_path: '/path-secret', guest_path: 'x' }, /^denied/);
  await server.refuse('sandbox_run', { command: 1 }, /^invalid_argument/);
  await assert.rejects(server.raw('nope'));
  await world.cli(['exec', box.id, 'echo', 'cli-secret']);

  const entries = await eventually(() => world.audit().length === 7 && world.audit(), 'every entry');
  assert.deepEqual(entries.map((entry) => [entry.tool, entry.outcome, entry.sandbox]), [
    ['sandbox_create', 'ok', box.id], ['sandbox_run', 'ok', box.id], ['sandbox_write_files', 'ok', box.id],
    ['sandbox_copy_in', 'denied', box.id], ['sandbox_run', 'invalid_argument', undefined],
    ['nope', 'not_found', undefined], ['cubby exec', 'ok', box.id]]);
  const run = entries[1];
  assert.deepEqual([run.v, run.command_sha256, run.stdin_bytes, run.stdout_bytes, run.exit_code, typeof run.duration_ms],
    [1, createHash('sha256').update(command).digest('hex'), 12, 53, 0, 'number']);
  assert.ok(Math.abs(Date.parse(run.time) - Date.now()) < 600_000);
  assert.doesNotMatch(fs.readFileSync(logOf(world), 'utf8'), /secret/);
  assert.equal(fs.statSync(logOf(world)).mode & 0o777, 0o600);
  assert.match(await world.ok(['audit', '--sandbox', box.id, '--last', '2']), /^TIME.*\n.*sandbox_copy_in.*denied.*\n.*cubby exec.*\n$/);
});

test('commands are logged in full on request, still without the values of variables', async (world) => {
  const server = await world.mcp(['--audit-commands', '--env', 'TOKEN'], { env: { TOKEN: 'operator-secret' } });
  await server.call('sandbox_run', { command: 'echo operator-secret call-secret \x1b[2J', env: ['K=call-secret'] });
  assert.equal(world.audit()[0].command, 'echo [secret] [secret] \x1b[2J');
  assert.ok(!(await world.ok(['audit'])).includes('\x1b'));
});

test('concurrent writers lose no line, across a rotation', async (world) => {
  await world.ok(['run', 'true']);
  const line = `${JSON.stringify({ v: 1, event: 'filler', text: 'x'.repeat(1000) })}\n`;
  fs.appendFileSync(logOf(world), line.repeat(Math.floor(((16 << 20) - 20_000) / line.length)));
  const servers = await Promise.all([1, 2, 3, 4].map(() => world.mcp()));
  await Promise.all(servers.flatMap((server) => Array.from({ length: 100 }, () => server.call('sandbox_list'))));
  const shown = (await world.ok(['audit', '--json', '--last', '500'])).trim().split('\n').map((text) => JSON.parse(text));
  assert.equal(shown.filter((entry) => entry.tool === 'sandbox_list').length, 400);
  assert.ok(fs.existsSync(`${logOf(world)}.1`) && !fs.existsSync(`${logOf(world)}.2`) && world.audit().length < 400);
  fs.appendFileSync(logOf(world), '{"v":2}\n');
  await world.refuse(['audit'], /version 2.*upgrade/);
});

test('what cannot be logged is not done, unless the log is off', async (world) => {
  const flags = ['--audit-log', `${world.write('file', '')}/log`];
  assert.equal((await world.refuse(['run', ...flags, 'echo', 'ran'], /cannot write the audit log/)).stdout, '');
  await (await world.mcp(flags)).refuse('sandbox_create', {}, /^unavailable: .*--audit-log/);
  await world.ok(['run', '--audit-log', 'off', 'true']);
  assert.ok(!fs.existsSync(logOf(world)));
});

test('the log covers code that holds a NUL', async (world) => {
  const server = await world.mcp(['--audit-commands']);
  const code = '// note \0\nconsole.log("after")';
  assert.equal((await server.call('sandbox_run_code', { language: 'javascript', code })).stdout, 'after\n');
  const [entry] = world.audit();
  assert.deepEqual([entry.code_bytes, entry.code_sha256, entry.code],
    [code.length, createHash('sha256').update(code).digest('hex'), code.replace('\0', '␀')]);
});

test('a call is logged even if cubby is killed during it, and once', async (world) => {
  await world.ok(['create', 'box']);
  const server = await world.mcp();
  const command = 'touch begun; sleep 600';
  const call = server.use('box').run(command).catch(() => {});
  const direct = world.spawn(['exec', 'box', 'sh', '-c', 'echo begun; sleep 600']);
  await eventually(async () => direct.output() && !(await world.cli(['exec', 'box', 'test', '-e', 'begun'])).status, 'both to begin');
  const interrupted = async () => (await world.ok(['audit', '--json', '--last', '10000'])).trim().split('\n').map((line) => JSON.parse(line))
    .filter((entry) => entry.outcome === 'interrupted').map((entry) => [entry.tool, entry.sandbox, entry.command_sha256 ?? entry.args_sha256]).sort();
  assert.deepEqual(await interrupted(), []);

  process.kill(server.pid, 'SIGKILL');
  direct.kill('SIGKILL');
  await Promise.all([call, direct.done]);
  const hash = (text) => createHash('sha256').update(text).digest('hex');
  const expected = [['cubby exec', 'box', hash('sh -c echo begun; sleep 600')], ['sandbox_run', 'box', hash(command)]];
  assert.deepEqual([await interrupted(), await interrupted()], [expected, expected]);
  assert.deepEqual(world.stored('calls'), []);
});

test('a log that opens but takes nothing refuses the call', async (world) => {
  assert.equal((await world.refuse(['run', '--audit-log', '/dev/full', 'echo', 'ran'], /cannot write the audit log.*No space/)).stdout, '');
});

test('on a full disk calls are logged while the reserve lasts, and then refused', async (world) => {
  const disk = world.path('disk');
  fs.mkdirSync(disk);
  // The log has a small file system to itself, which something else fills after the first call.
  const script = `mount -t tmpfs -o size=1m none "$1" && export CUBBY_STATE_DIR="$1/state" && "$2" rm none 2>/dev/null
    head -c 2000000 /dev/zero >"$1/filler" 2>/dev/null
    "$2" mcp <"$3" >"$4"; cat "$1/state/audit.jsonl"`;
  const calls = Array.from({ length: 6000 }, (_, id) => ({ id: id + 1, method: 'tools/call', params: { name: 'sandbox_list', arguments: {} } }));
  const hello = { id: 0, method: 'initialize', params: { protocolVersion: '2025-06-18', capabilities: {}, clientInfo: { name: 'tests', version: '1' } } };
  const fifo = world.path('input'), output = world.path('output');
  execFileSync('mkfifo', [fifo]);
  const child = spawn('unshare', ['-Urm', 'sh', '-c', script, 'sh', disk, CUBBY, fifo, output], { env: world.env, stdio: ['ignore', 'pipe', 'ignore'] });
  world.cleanups.push(() => child.kill('SIGKILL'));
  const log = text(child.stdout), input = await fs.promises.open(fifo, 'w');
  const replies = () => (fs.existsSync(output) ? fs.readFileSync(output, 'utf8').split('\n').slice(1, -1) : []);
  const send = (messages) => input.write(messages.map((message) => `${JSON.stringify({ jsonrpc: '2.0', ...message })}\n`).join(''));
  await send([hello]);
  for (let sent = 0; sent < calls.length && !replies().at(-1)?.includes('audit log'); sent += 30) {
    await send(calls.slice(sent, sent + 30));
    await eventually(() => replies().length === sent + 30, 'the replies');
  }
  await input.close();
  const entries = (await log).trim().split('\n').map((line) => JSON.parse(line)).filter((entry) => entry.tool === 'sandbox_list');
  const ran = replies().filter((line) => !line.includes('cannot write the audit log')).length;
  assert.ok(ran > 1000 && ran < replies().length, `${ran} of ${replies().length} ran`);
  assert.ok(entries.filter((entry) => entry.outcome === 'started').length >= ran);
});
