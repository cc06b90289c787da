// Clients of the four profiles, and a typical working sequence of each for any backend.
import fs from 'node:fs';
import { nodeFlags } from './code.js';
import { busybox, file, link } from './images.js';
import { ERAS, assert, eventually, has } from './world.js';

/** The other servers' clients are of the era with a handshake. */
export const profile = (world, name, env = {}, flags = []) =>
  world.mcp(['--profile', name, ...flags], { env, client: ERAS.legacy });

/** Each tool's arguments as "name" (required), "name=DEFAULT", and the bounds after a colon. */
export async function signatures(server) {
  const describe = (required) => ([name, schema]) => {
    const inner = schema.anyOf?.[0] ?? schema;
    const [min, max] = [inner.minimum ?? inner.minLength ?? inner.minItems, inner.maximum ?? inner.maxLength ?? inner.maxItems];
    const bounds = max === undefined ? '' : `:${min ?? 0}-${max}`;
    return name + (required.includes(name) ? '' : `=${JSON.stringify(schema.default)}`) + bounds;
  };
  const { tools } = await server.client.listTools();
  return Object.fromEntries(tools.map(({ name, inputSchema: { properties, required = [] } }) =>
    [name, Object.entries(properties).map(describe(required)).join(' ')]));
}

export const jsonLines = (path) => fs.readFileSync(path, 'utf8').split('\n').filter(Boolean).map((line) => JSON.parse(line));

/** The stored record of a sandbox. */
export const recordOf = (world, id) => JSON.parse(fs.readFileSync(`${world.state}/sandboxes/${id}/record.json`, 'utf8'));

export async function llm(world, env, flags) {
  const server = await profile(world, 'llm-sandbox', env, flags);
  /** The text block's object, with the blocks before it as `plots`. */
  server.execute = async (code, args) => {
    const result = await server.raw('execute_code', { code, ...args });
    assert.ok(!result.isError, result.content[0].text);
    assert.deepEqual(result.structuredContent.result, result.content.filter((block) => block.type !== 'resource'));
    const object = JSON.parse(result.content.at(-1).text);
    assert.deepEqual(Object.keys(object), ['exit_code', 'stderr', 'stdout']);
    return Object.defineProperty(object, 'plots', { value: result.content.slice(0, -1) });
  };
  server.ask = async (name, args) => {
    const { isError, content, structuredContent } = await server.raw(name, args);
    assert.deepEqual([isError, content], [false, [structuredContent]]);
    return JSON.parse(structuredContent.text);
  };
  server.prints = async (code, args) => {
    const outcome = await server.execute(code, args);
    assert.equal(outcome.exit_code, 0, outcome.stderr);
    return outcome.stdout;
  };
  return server;
}

export async function codeSandbox(world, env, flags = []) {
  const server = await profile(world, 'code-sandbox', env, [...(has('native') ? nodeFlags() : []), ...flags]);
  server.fails = async (name, args, code) => {
    const object = await server.call(name, args);
    assert.deepEqual([object.ok, object.error?.code], [false, code], JSON.stringify(object).slice(0, 500));
    return object;
  };
  server.session = async () => {
    const created = await server.call('create_sandbox');
    assert.ok(created.session_id, JSON.stringify(created));
    const bind = (args) => ({ session_id: created.session_id, ...args });
    const call = async (name, args, options) => {
      const object = await server.call(name, bind(args), options);
      assert.equal(object.ok, true, JSON.stringify(object.error));
      return object;
    };
    const write = (files, overwrite = true) =>
      call('write_files', { files: Object.entries(files).map(([path, content]) => ({ path, content })), overwrite });
    const run = async (code, args, options) => await write({ 'main.js': code }) && call('run_javascript', { entrypoint: 'main.js', ...args }, options);
    return { created, bind, call, write, run, fails: (name, args, code) => server.fails(name, bind(args), code) };
  };
  return server;
}

export async function computer(world, flags, env) {
  const server = await profile(world, 'computer', env, flags);
  server.exec = (command, args) => server.call('sandbox_exec', { command, ...args });
  server.sh = async (command, args) => {
    const outcome = await server.exec(command, args);
    assert.equal(outcome.exit_code, 0, outcome.stderr);
    return outcome.stdout;
  };
  return server;
}

export async function vm(world, env, flags) {
  const server = await profile(world, 'vm-sandbox', env, flags);
  /** The string or the list that a tool returns. */
  server.value = async (name, args) => {
    const { isError, content, structuredContent } = await server.raw(name, args);
    assert.ok(!isError, content[0]?.text);
    const { result } = structuredContent;
    assert.deepEqual(Array.isArray(result) ? content.map((block) => JSON.parse(block.text)) : content[0].text, result);
    return result;
  };
  server.bind = (id) => ({ ...server.use(id), value: (name, args) => server.value(name, { sandbox_id: id, ...args }) });
  server.make = async (args) => server.bind(await server.value('sandbox_create', args));
  return server;
}

/** A tiny image whose `ruby` is a shell, and whose `gem` notes each name in /root/gems and fails on "broken". */
export const shellRuby = () => [
  ...busybox(),
  link('bin/mktemp', 'busybox'),
  file('bin/ruby', '#!/bin/sh\nexec sh "$3"\n', { mode: 0o755 }),
  file('bin/gem', '#!/bin/sh\nshift 4; echo "$@" >>/root/gems; [ "$1" != broken ] || { echo no such gem >&2; exit 2; }\n', { mode: 0o755 }),
];

/** For `env` that leads Ruby to shellRuby(). */
export async function keepsLibraries(world, env) {
  const look = 'cat /root/gems /root/litter; echo litter >/root/litter';
  const run = async (server, libraries) => (await server.execute(look, { language: 'ruby', libraries })).stdout;
  const first = await llm(world, env);
  assert.equal(await run(first, ['one']), 'one\n');
  const failed = await first.execute('echo ran', { language: 'ruby', libraries: ['broken'] });
  assert.deepEqual([failed.exit_code, failed.stdout], [1, '']);
  assert.match(failed.stderr, /no such gem\n.*could not be installed/);
  await first.close();

  const second = await llm(world, env);
  assert.deepEqual([await run(second), await run(second, ['one']), await run(second, ['two'])], ['one\n', 'one\n', 'one\ntwo\n']);
  const forgetful = await llm(world, { ...env, COMMIT_CONTAINER: 'off' });
  assert.deepEqual([await run(forgetful, ['three']), await run(forgetful)], ['three\n', '']);
}

export const SEQUENCES = {
  async 'llm-sandbox'(world, env) {
    const server = await llm(world, env);
    assert.deepEqual(await server.execute('import sys; open("/sandbox/a", "w"); print(6 * 7); sys.exit("no")'),
      { exit_code: 1, stderr: 'no\n', stdout: '42\n' });
    assert.equal(await server.prints('import os; print(os.listdir("."))'), '[]\n');
    const { version } = await server.ask('get_language_details', { language: 'python' });
    assert.equal(`${version}\n`, await server.prints('import platform; print(platform.python_version())'));
  },

  async 'code-sandbox'(world) {
    const session = await (await codeSandbox(world)).session();
    await session.write({
      'lib/add.cjs': 'module.exports = (a, b) => +a + +b;',
      'main.mjs': `import add from './lib/add.cjs'; import fs from 'node:fs';
        fs.writeFileSync('out.txt', String(add(...process.argv.slice(2)))); console.log(process.cwd());`,
    });
    const ran = await session.call('run_javascript', { entrypoint: 'main.mjs', arguments: ['40', '2'] });
    assert.deepEqual({ ...ran, duration_ms: typeof ran.duration_ms }, { ok: true, exit_code: 0, stdout: '/workspace\n', stderr: '',
      timed_out: false, stdout_truncated: false, stderr_truncated: false, duration_ms: 'number' });
    assert.deepEqual(await session.call('read_file', { path: 'out.txt' }), { ok: true, path: 'out.txt', content: '42', size: 2, truncated: false });
    assert.deepEqual(await session.call('delete_files', { paths: ['out.txt', 'no.txt'] }), { ok: true, deleted: ['out.txt'], missing: ['no.txt'] });
    assert.deepEqual((await session.call('list_files')).files.map((entry) => entry.path), ['lib', 'main.mjs', 'lib/add.cjs']);
    assert.deepEqual(await session.call('destroy_sandbox'), { ok: true, destroyed: true });
    assert.deepEqual(await session.call('destroy_sandbox'), { ok: true, destroyed: false });
    await session.fails('list_files', {}, 'INVALID_SESSION');
  },

  async computer(world, flags) {
    const first = await computer(world, flags);
    const kept = { computer_id: 'kept', temporary: false };
    await first.sh('echo scratch >/tmp/a');
    assert.equal(await first.sh('cat /tmp/a; pwd'), 'scratch\n/\n');
    const made = await first.call('computer_create', kept);
    delete made.notes;
    await first.sh('cat >/root/note', { ...kept, stdin: 'hello' });
    await first.close();

    const second = await computer(world, flags);
    await eventually(async () => (await second.call('computer_list')).count === 1, 'the temporary computer to end');
    assert.deepEqual(await second.call('computer_restart', kept), made);
    assert.equal(await second.sh('cat note', { ...kept, working_directory: '/root' }), 'hello');
    const reset = await second.call('computer_factory_reset', kept);
    delete reset.notes;
    assert.deepEqual({ ...reset, sandbox_id: made.sandbox_id }, { ok: true, ...kept, sandbox_id: made.sandbox_id });
    assert.notEqual(reset.sandbox_id, made.sandbox_id);
    assert.equal((await second.exec('cat /root/note', kept)).exit_code, 1);
    assert.deepEqual(await second.call('computer_delete', kept), { ok: true, computer_id: 'kept', deleted: true });
    assert.deepEqual(await second.call('computer_list'), { computers: [], count: 0 });
  },

  async 'vm-sandbox'(world) {
    const first = await vm(world);
    const { id } = await first.make();
    world.write('transfer/in.txt', 'one\n');
    await first.bind(id).value('sandbox_copy_in', { host_path: 'in.txt', guest_path: '/home/debian/data' });
    const job_id = await first.bind(id).value('sandbox_start', { command: 'until [ -e go ]; do sleep 0.1; done; cat data' });
    await first.close();

    const server = await vm(world), box = server.bind(id);
    assert.equal(await box.sh('touch go; A=1 sudo -E sh -c \'echo $A; pwd\''), '1\n/home/debian\n');
    await eventually(async () => (await box.call('sandbox_check', { job_id })).status === 'exited', 'the job to end');
    assert.deepEqual(await box.call('sandbox_check', { job_id }),
      { job_id, status: 'exited', exit_code: 0, stdout: 'one\n', stderr: '', stdout_truncated: false, stderr_truncated: false });
    await box.value('sandbox_checkpoint', { name: 'good' });
    await box.sh('echo two >data');
    await box.value('sandbox_restore', { name: 'good' });
    await box.value('sandbox_copy_out', { guest_path: '/home/debian/data', host_path: 'out/data.txt' });
    assert.equal(fs.readFileSync(`${world.transfer}/out/data.txt`, 'utf8'), 'one\n');
    assert.match(await box.value('sandbox_destroy'), new RegExp(id));
    assert.deepEqual(await server.value('sandbox_list'), []);
  },
};
