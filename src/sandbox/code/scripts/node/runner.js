// Runs the JavaScript that arrives on descriptor 3, as guest/interpreter.h describes.
//
// Each call is a function, as a module is to Node. The files beside this one are its parts. Each is
// loaded when first needed, and exports a function that takes this runner.
'use strict';

const { EventEmitter } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');
const path = require('node:path');
const util = require('node:util');
const vm = require('node:vm');

const VALUE_MAX = 64 * 1024 + 1;
const PART = 'CUBBY_PART_';
/** Code with one of these words may look for its own file, and has one while it runs. */
const OWN_FILE = /__filename|import\.meta|argv|cluster|module\.filename/;

const nodeRequire = require;
const socket = new net.Socket({ fd: 3 });
const { setImmediate } = globalThis;
const { hrtime } = process;
/** @type {Record<string, any>} */
const parts = {};
const settings = Object.fromEntries(Object.entries(process.env).filter(([name]) =>
  name.startsWith(PART) || ['CUBBY_RUNNER', 'CUBBY_LIVE', 'CUBBY_TYPESCRIPT', 'CUBBY_NOTEBOOK'].includes(name)));
let calls = 0;
if (settings.CUBBY_NOTEBOOK) process.chdir(settings.CUBBY_NOTEBOOK);

const runner = {
  socket,
  live: Boolean(settings.CUBBY_LIVE),
  typescript: Boolean(settings.CUBBY_TYPESCRIPT),
  workspace: process.cwd(),
  /** Whether the call still waits at a top-level await. */
  unsettled: false,
  /** The exit code of a call that is still there, with the warning that Node gives since 22. */
  giveUp() {
    try {
      if (parseInt(process.versions.node) >= 22) fs.writeSync(2, 'Warning: Detected unsettled top-level await\n');
    } catch {
      // The code may have closed its stderr.
    }
    return 13;
  },
  /** For a part that has something to undo when a live call ends. */
  afterCall() {},
  /** @param {string} name */
  part(name) {
    if (!parts[name]) {
      const module = { exports: (/** @type {unknown} */ given) => given };
      vm.compileFunction(`${settings[PART + name]}`, ['require', 'module'], { filename: 'cubby-runner' })(nodeRequire, module);
      parts[name] = module.exports(runner);
    }
    return parts[name];
  },
  /** Only this script can import. @param {string} name @param {any} [options] */
  import: (name, options) => (options ? eval('import(name, options)') : import(name)),
  /** Prints what Node would, without the runner's own frames. @param {any} error */
  report(error) {
    if (typeof error?.stack === 'string') {
      const ours = /^\s+at .*(cubby-runner|\[eval\]|evalmachine|node:)/;
      const stack = error.stack.split('\n').filter((/** @type {string} */ line) => !ours.test(line)).join('\n');
      Reflect.set(error, 'stack', runner.typescript ? runner.part('typescript').restoreLines(stack) : stack);
    }
    if (parts.notebook) parts.notebook.showError(error);
    else fs.writeSync(2, `Uncaught ${util.inspect(error)}\n`);
  },
};

/** @param {any} value */
function sendValue(value) {
  // What `setTimeout()` or `server.listen()` yields on the last line is for nobody to read.
  if (value === undefined || value instanceof EventEmitter || typeof value?.hasRef === 'function') return;
  if (parts.notebook) return parts.notebook.show(value);
  const text = Buffer.from(util.inspect(value, { depth: 4 })).subarray(0, VALUE_MAX);
  socket.write(Buffer.concat([Buffer.from(`value ${text.length}\n`), text]));
}

/** What the last expression gives, if this call is still the latest by then. */
function valueTaker() {
  const owner = calls;
  const send = (/** @type {unknown} */ value) => {
    try {
      if (owner === calls) sendValue(value);
    } catch {
      // A value that cannot be shown does not fail the code.
    }
  };
  return (/** @type {any} */ value) => void (util.types.isPromise(value) ? value.then(send) : send(value));
}

/** @param {string} source @param {string} id */
function prepare(source, id) {
  const name = `code-${calls}.${runner.typescript ? 'ts' : 'js'}`;
  const script = runner.typescript ? runner.part('typescript').toScript(source, name) : source;
  const program = runner.part('transform')(script, name, runner.live ? runner.part('names') : undefined);
  const file = path.join(runner.workspace, `${id}.${program.isModule ? 'mjs' : 'cjs'}`);
  try {
    if (OWN_FILE.test(source)) fs.writeFileSync(file, script);
  } catch {
    // On a full disk, the code may be what frees some space.
  }
  process.argv = [process.execPath, file];
  return { name, program, main: runner.part('modules').makeMain(file) };
}

/** @param {string} source @param {string} id */
function call(source, id) {
  calls++;
  const owner = calls, { name, program, main } = prepare(source, id);
  const names = runner.live ? runner.part('names') : {};
  const run = (/** @type {any} */ imported) => {
    // Models use require() in modules too, so they have it unless they ask whether it is there.
    const given = Object.entries({ ...main.names, ...names.shadowed?.(source) }).filter(([one]) => !(program.isModule && program.probed.has(one)));
    const values = given.map(([, value]) => value);
    const make = vm.compileFunction(program.text(Boolean(imported?.changing)), ['$cubby', '$mport', ...given.map(([one]) => one)],
      { filename: name, lineOffset: -1 });
    const tools = { ...names, imported, meta: main.meta, value: valueTaker() };
    const code = make(tools, main.import, ...values).bind(...program.isModule ? [] : [main.names.exports, ...Object.values(main.names)]);
    const result = runner.live ? runner.part('live').runInterruptibly(code, `${make}`) : code();
    // A script's start-up takes long enough for a timer of no length to come before an immediate.
    if (source.includes('setImmediate')) for (const end = hrtime.bigint() + 2_000_000n; hrtime.bigint() < end;);
    return result;
  };
  if (!program.isModule && !program.isAsync) return void run(undefined);
  runner.unsettled = true;
  main.importAll(program.imports).then(run).then(() => { runner.unsettled &&= owner !== calls; });
}

function prepareOneOff() {
  let drained = false;
  process.on('beforeExit', () => { drained = true; });
  process.on('exit', (code) => {
    if (drained && runner.unsettled && !code) process.exitCode = runner.giveUp();
  });
  process.on('uncaughtExceptionMonitor', (error) => {
    if (process.listenerCount('uncaughtException') || process.hasUncaughtExceptionCaptureCallback()) return;
    runner.report(error);
    process.exit(1);
  });
}

for (const name of Object.keys(settings)) delete process.env[name];
process.nextTick(() => { // Node puts `module` back when this script ends.
  for (const name of ['require', 'module', 'exports', '__filename', '__dirname']) Reflect.deleteProperty(globalThis, name);
});
process.execArgv.length = 0;
// Node still knows that it was given -e, and would take the program's name for an argument.
const { parseArgs } = util;
if (parseArgs) Object.assign(util, { parseArgs: (/** @type {any} */ config) => parseArgs({ ...config, args: config?.args ?? process.argv.slice(2) }) });
// A call's output must be in the pipe before its end is announced.
for (const stream of [process.stdout, process.stderr]) Object(stream)._handle?.setBlocking(true);
if (runner.live) runner.part('live');
else prepareOneOff();

let received = Buffer.alloc(0);
socket.write(`ready ${process.pid}\n`);
socket.on('data', (data) => {
  received = Buffer.concat([received, Buffer.from(data)]);
  const start = received.indexOf('\n') + 1;
  const [size, folder] = received.toString('utf8', 0, start).trim().split(' ');
  if (!start || received.length < start + Number(size)) return;
  const text = received.toString('utf8', start);
  const source = (settings.CUBBY_NOTEBOOK ? runner.part('notebook').begin(text, folder) : text).replace(/^\uFEFF/, '');
  received = Buffer.alloc(0);
  process.env.CUBBY_ARTIFACTS = folder;
  socket.unref();
  if (runner.live) runner.part('live').begin(source);
  setImmediate(call, source, path.basename(folder));
});
//# sourceURL=cubby-runner
