// A private home and state directory for one test, with the real cubby and the official client.
// When the test ends, the world checks that nothing was left running and no sanitizer spoke.
import assert from 'node:assert/strict';
import { spawn, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import { test as nodeTest } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { Client } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';

export { assert, sleep };
export const ROOT = fileURLToPath(new URL('../..', import.meta.url));
export const BUILD = process.env.TEST_BUILD ?? path.join(ROOT, 'build');
export const CUBBY = path.join(BUILD, 'cubby');
export const isRoot = process.getuid() === 0;

/** What a test can name in `needs`, besides 'root' and 'user' for who runs it. A run that lacks one leaves it out. */
const FEATURES = [
  'native', // The native backend's own workings, and host-side rules that need no second run.
  'stdio', // A server is one process, which its temporary sandboxes end with.
  'checkpoints',
  'disk-limit',
  'restart-keeps-files', // All of them, not only a persistent sandbox's workspace and home.
  'quick', // Neither emulated nor behind a slow line.
];
/** The backend or transport under test (rigs/run.js). */
export const RIG = JSON.parse(process.env.TEST_RIG ?? 'null') ?? { name: 'native', env: {}, features: FEATURES };
const rigModule = process.env.TEST_RIG ? await import(`../rigs/${RIG.name}.js`) : {};

export function has(feature) {
  if (feature === 'root' || feature === 'user') return isRoot === (feature === 'root');
  assert.ok(FEATURES.includes(feature), `there is no feature '${feature}'`);
  return RIG.features.includes(feature);
}

export const ERAS = {
  legacy: {},
  modern: { versionNegotiation: { mode: { pin: '2026-07-28' } } },
};

/** Polls until `probe` returns something truthy, and returns that. */
export async function eventually(probe, what, timeoutMs = Number(process.env.TEST_PATIENCE_MS ?? 90_000)) {
  for (const deadline = Date.now() + timeoutMs; ; await sleep(25)) {
    const value = await probe();
    if (value) return value;
    assert.ok(Date.now() < deadline, `gave up waiting for ${what}`);
  }
}

/** Every process that we may look at, as { pid, parent, name, args, environ }. */
export function processes() {
  const read = (pid, file) => {
    try {
      return fs.readFileSync(`/proc/${pid}/${file}`, 'latin1');
    } catch {
      return '';
    }
  };
  return fs.readdirSync('/proc').filter((name) => /^\d+$/.test(name)).flatMap((pid) => {
    const [, name, state, parent] = /\((.*)\) (\S) (\d+)/s.exec(read(pid, 'stat')) ?? [];
    if (!state || state === 'Z') return [];
    const args = read(pid, 'cmdline').split('\0').slice(0, -1);
    return [{ pid: +pid, parent: +parent, name, args, environ: read(pid, 'environ').split('\0') }];
  });
}

export class Server {
  constructor(client, pid) {
    this.client = client;
    this.pid = pid;
  }

  /** The whole MCP result. */
  raw(name, args = {}, options = {}) {
    return this.client.callTool({ name, arguments: args }, { timeout: 180_000, ...options });
  }

  /** The result's object. The call must succeed. */
  async call(name, args, options) {
    const result = await this.raw(name, args, options);
    assert.ok(!result.isError, `${name} failed: ${result.content[0].text}`);
    const object = JSON.parse(result.content[0].text);
    if (result.structuredContent) assert.deepEqual(result.structuredContent, object);
    return object;
  }

  /** The call must fail with text that matches. */
  async refuse(name, args, pattern) {
    const result = await this.raw(name, args);
    assert.ok(result.isError, `${name} succeeded: ${result.content[0].text}`);
    assert.match(result.content[0].text, pattern);
  }

  /** A new sandbox, with calls bound to it. */
  async create(args = {}) {
    const info = await this.call('sandbox_create', args);
    return Object.assign(this.use(info.sandbox_id), { info });
  }

  use(id) {
    const call = (name, args, options) => this.call(name, { sandbox_id: id, ...args }, options);
    const run = (command, args) => call('sandbox_run', { command, wait_seconds: 170, ...args });
    return {
      id,
      call,
      run,
      raw: (name, args, options) => this.raw(name, { sandbox_id: id, ...args }, options),
      refuse: (name, args, pattern) => this.refuse(name, { sandbox_id: id, ...args }, pattern),
      /** The stdout of a command that must succeed. */
      async sh(command, args) {
        const outcome = await run(command, args);
        assert.equal(outcome.exit_code, 0, `${command}: ${JSON.stringify(outcome)}`);
        return outcome.stdout;
      },
    };
  }

  close() {
    return this.client.close();
  }
}

export class World {
  constructor() {
    this.dir = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), 'cubby-test-')));
    this.home = this.path('home');
    this.state = this.path('state');
    this.transfer = this.path('transfer');
    for (const folder of [this.home, this.transfer]) fs.mkdirSync(folder);
    this.env = {
      PATH: '/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin',
      HOME: this.home,
      CUBBY_STATE_DIR: this.state,
      CUBBY_TRANSFER_DIR: this.transfer,
      TEST_WORLD: this.dir,
      ASAN_OPTIONS: `log_path=${this.path('sanitizer')}`,
      UBSAN_OPTIONS: `log_path=${this.path('sanitizer')}:halt_on_error=1:print_stacktrace=1`,
      ...RIG.env,
    };
    /** Put before every cubby command line, for example to enter a network namespace. */
    this.prefix = [];
    this.program = CUBBY;
    /** Run when the test ends, newest first. */
    this.cleanups = [];
  }

  path(...parts) {
    return path.join(this.dir, ...parts);
  }

  /** Writes a file beneath the world's folder, and returns its path. */
  write(name, content, mode = 0o644) {
    const file = path.resolve(this.dir, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, content, { mode });
    return file;
  }

  /** Starts cubby. The child's `done` gives { status, signal, stdout, stderr, bytes }. */
  spawn(args, { env, ...options } = {}) {
    const [program, ...rest] = [...this.prefix, this.program, ...args];
    const child = spawn(program, rest, { cwd: this.dir, env: { ...this.env, ...env }, ...options });
    const out = [], err = [];
    child.stdout?.on('data', (data) => out.push(data));
    child.stderr?.on('data', (data) => err.push(data));
    child.stdin?.on('error', () => {});
    child.output = () => Buffer.concat(out).toString();
    child.done = new Promise((resolve) => child.on('close', (status, signal) => resolve({
      status, signal, bytes: Buffer.concat(out), stdout: child.output(), stderr: Buffer.concat(err).toString(),
    })));
    this.cleanups.push(() => child.kill('SIGKILL') && child.done);
    return child;
  }

  /** Runs cubby to its end. */
  cli(args, { input = '', ...options } = {}) {
    const child = this.spawn(args, options);
    child.stdin?.end(input);
    return child.done;
  }

  /** The stdout of a cubby command that must succeed. */
  async ok(args, options) {
    const result = await this.cli(args, options);
    assert.equal(result.status, 0, `cubby ${args.join(' ')}: ${result.stderr}`);
    return result.stdout;
  }

  /** A cubby command that must fail with 125 and a matching message. */
  async refuse(args, pattern, options) {
    const result = await this.cli(args, options);
    assert.equal(result.status, 125, `cubby ${args.join(' ')}: ${result.stdout}${result.stderr}`);
    assert.match(result.stderr, pattern);
    return result;
  }

  /** `cubby mcp FLAGS` with the official client. */
  async mcp(flags = [], { env, client: clientOptions = ERAS.modern } = {}) {
    const [command, ...args] = [...this.prefix, this.program, 'mcp', ...flags];
    const transport = new StdioClientTransport({ command, args, cwd: this.dir, env: { ...this.env, ...env } });
    const client = new Client({ name: 'tests', version: '1' }, clientOptions);
    this.cleanups.push(() => client.close());
    await client.connect(transport);
    return new Server(client, transport.pid);
  }

  audit() {
    const text = fs.readFileSync(path.join(this.state, 'audit.jsonl'), 'utf8');
    return text.split('\n').filter(Boolean).map((line) => JSON.parse(line));
  }

  /** The names in one of the state directory's folders. */
  stored(folder) {
    const full = path.join(this.state, folder);
    return fs.existsSync(full) ? fs.readdirSync(full) : [];
  }

  /** This world's cubby processes, and everything beneath them. Even a keeper has ASAN_OPTIONS. */
  processes() {
    const all = processes();
    const mine = new Set(all.filter((one) => one.name.startsWith('cubby') &&
      one.environ.some((item) => item.startsWith(`ASAN_OPTIONS=log_path=${this.dir}/`))).map((one) => one.pid));
    for (let size = 0; size !== mine.size;) {
      size = mine.size;
      for (const one of all) if (mine.has(one.parent)) mine.add(one.pid);
    }
    return all.filter((one) => mine.has(one.pid));
  }

  async end() {
    for (const cleanup of this.cleanups.reverse()) await cleanup();
    const sweep = (...args) => spawnSync(CUBBY, args, { env: this.env });
    try {
      for (const id of this.stored('sandboxes')) sweep('rm', '--discard', id);
      await eventually(() => !this.processes().length, "the test's processes to end");
      await rigModule.leave?.(this, RIG);
      const reports = fs.readdirSync(this.dir).filter((name) => name.startsWith('sanitizer.'));
      assert.equal(reports.map((name) => fs.readFileSync(this.path(name), 'utf8')).join(''), '');
    } finally {
      for (const { pid } of this.processes()) spawnSync('kill', ['-KILL', `${pid}`]);
      spawnSync('chmod', ['-R', 'u+rwX', this.dir]);
      spawnSync('rm', ['-rf', this.dir]);
    }
  }
}

/** A test that gets a world of its own: test('name', [options,] async (world, t) => ...). */
export function test(...args) {
  if (!process.env.TEST_CONTRACT_ONLY) contract(...args);
}

/** The same, for one that depends on the backend or the transport. Every rig runs these. */
export function contract(name, ...rest) {
  const body = rest.pop();
  const { needs = [], ...options } = rest[0] ?? {};
  const lacking = [needs].flat().filter((feature) => !has(feature));
  if (lacking.length) return console.log(`- left out, for it needs ${lacking.join(' and ')}: ${name}`);
  nodeTest(name, { timeout: 300_000, ...options }, async (t) => {
    const world = new World();
    t.after(() => world.end());
    await rigModule.enter?.(world, RIG);
    await body(world, t);
  });
}

/** A small seeded generator, so that a failure can be repeated: random() is in [0, 1). */
export function seeded(seed = Number(process.env.TEST_SEED ?? 1)) {
  let state = seed >>> 0;
  const random = () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
  random.below = (limit) => Math.floor(random() * limit);
  random.pick = (items) => items[random.below(items.length)];
  return random;
}
