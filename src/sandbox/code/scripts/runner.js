// Runs the JavaScript that arrives on descriptor 3, as guest/interpreter.h describes.
//
// V8's own console mode does the evaluating. It allows top-level await, lets a later call declare
// a name again, and yields the last expression.
'use strict';

const fs = require('node:fs');
const inspector = require('node:inspector');
const { createRequire } = require('node:module');
const net = require('node:net');
const { pathToFileURL } = require('node:url');
const timers = require('node:timers/promises');
const util = require('node:util');
const vm = require('node:vm');

const VALUE_MAX = 64 * 1024 + 1;
const LIBRARIES = `${process.env.HOME}/.cubby/npm`;
/** What may stay open without keeping a call from its end. */
const BACKGROUND = new Set(['TCPServerWrap', 'PipeWrap', 'UDPWrap', 'FSEventWrap']);
const IMPORT = /(?<![\w$.])import(?:(?=\s*\()|\s*(?:([\w$\s,*{}]+?)\s*from\s*)?('[^'\n]+'|"[^"\n]+"))/g;

const live = Boolean(process.env.CUBBY_LIVE);
const nodeRequire = require;
const session = new inspector.Session();
const socket = new net.Socket({ fd: 3 });
const { setTimeout, setInterval, setImmediate } = globalThis;
let calls = 0;
let latest = { interrupted: false };
/** Ends the call in progress. @type {((status: number, value?: string) => void) | undefined} */
let finish;

/** @param {string} name @param {unknown} value */
function define(name, value) {
  Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
}

/** Node remembers that a package was missing, so one installed since is loaded by another path.
 * @param {string} name @param {any} error */
function resolveInstalled(name, error) {
  const folder = name.split('/', name.startsWith('@') ? 2 : 1).join('/');
  if (!/MODULE_NOT_FOUND/.test(error?.code) || /^[./]/.test(name) ||
      !fs.existsSync(`${LIBRARIES}/node_modules/${folder}`)) throw error;
  return createRequire(`${LIBRARIES}/`).resolve(name);
}

/** @param {string} name */
function requireModule(name) {
  try {
    return nodeRequire(name);
  } catch (error) {
    return nodeRequire(resolveInstalled(name, error));
  }
}

/** @param {string} name @param {any} [options] */
function importModule(name, options) {
  return (options ? eval('import(name, options)') : import(name))
    .catch((/** @type {unknown} */ error) => import(pathToFileURL(resolveInstalled(name, error)).href));
}

/** An import as an expression or declarations, on as many lines as before.
 * @param {string} text @param {string | undefined} clause @param {string | undefined} from */
function translateImport(text, clause, from) {
  if (!from) return '$mport';
  const loaded = `await $mport(${from})`;
  const bindings = (clause?.match(/\{[^}]*\}|\*\s*as\s+[\w$]+|[\w$]+/g) ?? []).map((part) => {
    if (part.startsWith('{')) return part.replace(/\s+as\s+/g, ': ').replaceAll('\n', ' ');
    return part.startsWith('*') ? part.replace(/\*\s*as\s+/, '') : `{ default: ${part} }`;
  });
  const statement = bindings.length ? `const ${bindings.map((one) => `${one} = ${loaded}`)}` : `void ${loaded}`;
  return statement + '\n'.repeat(text.split('\n').length - 1);
}

/** @param {string} source */
function parses(source) {
  try {
    return Boolean(new vm.Script(`async () => {${source}\n}`));
  } catch {
    return false;
  }
}

/** Console mode has no imports, so they become calls. To tell one from text in a string or a
 * comment, this asks V8 whether a stray character in its place breaks the program.
 * @param {string} source */
function translateImports(source) {
  /** @param {number} probe */
  const withProbe = (probe) => source.replace(IMPORT, (text, clause, from, at) =>
    (at === probe ? '@' : '') + translateImport(text, clause, from));
  return source.replace(IMPORT, (text, clause, from, at) =>
    parses(withProbe(at)) ? text : translateImport(text, clause, from));
}

/** The value behind one of the inspector's handles. @param {inspector.Runtime.RemoteObject} remote */
function unwrap({ objectId, value, unserializableValue }) {
  if (unserializableValue) return vm.runInThisContext(unserializableValue);
  if (!objectId) return value;
  let object;
  define('$receive', (/** @type {unknown} */ received) => { object = received; });
  session.post('Runtime.callFunctionOn',
    { objectId, functionDeclaration: '(value) => $receive(value)', arguments: [{ objectId }] });
  session.post('Runtime.releaseObject', { objectId });
  return object;
}

/** @param {string} source @returns {Promise<unknown>} */
function evaluate(source) {
  const name = `code-${++calls}.js`;
  const request = { expression: `${translateImports(source)}\n//# sourceURL=${name}`, replMode: true, awaitPromise: true };
  return new Promise((resolve, reject) => {
    define('$evaluate', () => session.post('Runtime.evaluate', request, (failure, /** @type {any} */ reply) => {
      // Later, so that an interrupt is reported as one, and not as the inspector's failure.
      setImmediate(() => {
        const details = reply?.exceptionDetails;
        if (failure) return reject(failure);
        if (!details) return resolve(unwrap(reply.result));
        const error = unwrap(details.exception ?? reply.result);
        if (error instanceof SyntaxError && !/code-\d+\.js/.test(`${error.stack}`))
          error.stack = `${error}\n    at ${name}:${details.lineNumber + 1}:${details.columnNumber + 1}`;
        reject(error);
      });
    }));
    vm.runInThisContext('$evaluate()', { breakOnSigint: live, displayErrors: false });
  });
}

/** @param {any} error */
function fail(error) {
  if (error?.code === 'ERR_SCRIPT_EXECUTION_INTERRUPTED') return interrupt();
  if (typeof error?.stack === 'string') {
    const ours = /^\s+at .*(cubby-runner|\[eval\]|evalmachine|node:(inspector|vm|internal))/;
    Reflect.set(error, 'stack', error.stack.split('\n').filter((/** @type {string} */ line) => !ours.test(line)).join('\n'));
  }
  process.stderr.write(`Uncaught ${util.inspect(error)}\n`);
  if (!live) process.exit(1);
  finish?.(1);
}

function interrupt() {
  latest.interrupted ||= Boolean(finish);
  finish?.(130);
}

/** Nothing can cancel an async function, but one that sleeps can be left asleep. */
function dropInterruptedTimers() {
  const sleep = timers.setTimeout;
  timers.setTimeout = (...args) => {
    const owner = latest;
    return sleep(...args).then((value) => (owner.interrupted ? new Promise(() => {}) : value));
  };
  /** @param {Function} callback @param {number} [ms] @param {unknown[]} args */
  function guarded(callback, ms, ...args) {
    const owner = latest;
    const timer = setTimeout(() => (owner.interrupted && timer.hasRef()) || callback.apply(timer, args), ms);
    return timer;
  }
  define('setTimeout', Object.assign(guarded, { [util.promisify.custom]: timers.setTimeout }));
}

function pendingWork() {
  return (process.getActiveResourcesInfo?.() ?? []).filter((kind) => !BACKGROUND.has(kind)).length;
}

/** @param {string} source */
async function call(source) {
  const workBefore = pendingWork();
  /** @type {NonNullable<typeof finish>} */
  const finishThis = (status, text = '') => {
    finish = undefined;
    const value = Buffer.from(text).subarray(0, VALUE_MAX);
    socket.write(Buffer.concat([Buffer.from(`value ${value.length}\n`), value, Buffer.from(`done ${status}\n`)]));
    if (!live) return;
    process.exitCode = undefined;
    latest = { interrupted: false };
  };
  finish = finishThis;
  latest = { interrupted: false };
  try {
    const value = await evaluate(source);
    // A timer is what `setTimeout(...)` on the last line yields, and nobody wants to read one.
    const dull = value === undefined || Object(value).constructor?.name === 'Timeout';
    const text = dull ? '' : util.inspect(value, { depth: 4 });
    await new Promise((resolve) => setImmediate(resolve));
    // As a script would, wait for the timers and requests that the code left behind.
    while (live && finish === finishThis && pendingWork() > workBefore)
      await new Promise((resolve) => setTimeout(resolve, 2).unref());
    if (finish === finishThis) finishThis(Number(process.exitCode ?? 0) & 0xff, text);
  } catch (error) {
    if (finish === finishThis) fail(error);
  }
}

function prepare() {
  delete process.env.CUBBY_RUNNER;
  delete process.env.CUBBY_LIVE;
  session.connect();
  define('require', Object.assign(requireModule, nodeRequire, { main: module }));
  define('$mport', importModule);
  // A call's output must be in the pipe before its end is announced.
  for (const stream of [process.stdout, process.stderr]) Object(stream)._handle?.setBlocking(true);
  process.on('uncaughtException', fail);
  if (!live) return;
  process.on('SIGINT', interrupt);
  dropInterruptedTimers();
  // An interval never ends, so it belongs to the background.
  define('setInterval', (/** @type {Parameters<typeof setInterval>} */ ...args) => setInterval(...args).unref());
  socket.on('close', () => process.exit(1));
}

let received = Buffer.alloc(0);
prepare();
socket.write(`ready ${process.pid}\n`);
socket.on('data', (data) => {
  received = Buffer.concat([received, Buffer.from(data)]);
  const start = received.indexOf('\n') + 1;
  const [size, folder] = received.toString('utf8', 0, start).trim().split(' ');
  if (!start || received.length < start + Number(size)) return;
  const source = received.toString('utf8', start);
  received = Buffer.alloc(0);
  process.env.CUBBY_ARTIFACTS = folder;
  if (!live) socket.unref();
  call(source);
});
//# sourceURL=cubby-runner
