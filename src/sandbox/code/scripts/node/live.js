// Makes each call of a live interpreter begin and end as a script does, but for its variables.
'use strict';

const fs = require('node:fs');
const net = require('node:net');
const timers = require('node:timers/promises');
const util = require('node:util');
const vm = require('node:vm');

/** What only waits for others. Once nothing else is left, it goes on in the background. */
const PASSIVE = new Set(['TCPServerWrap', 'PipeWrap', 'UDPWrap', 'FSEventWrap', 'StatWatcher']);
const POLL_MS = 20;
/** Code with none of these has no way to end an interval, so that is for the background too. */
const ENDS_INTERVALS = /clearInterval|clearTimeout|\.exit\b|\.kill\b|\.close\b|\bthrow\b|dispose/;

const { setTimeout, setInterval, clearTimeout, process } = globalThis;
/** @type {any} */
const internals = process;
const streams = [process.stdout, process.stderr];

/** @typedef {{ source: string, script: string, timers: Set<any>, leftOver: number, calm: number, poll: any }} Call */
/** @type {Call | undefined} */
let current;

/** A connection that a server has accepted may be kept alive for long, and is no work either. */
const activeWork = () => process.getActiveResourcesInfo().filter((kind) => !PASSIVE.has(kind)).length -
  internals._getActiveHandles().filter((/** @type {any} */ handle) => handle.server instanceof net.Server).length;

/** Nothing can cancel an async function, but one that sleeps can be left asleep. */
function trackTimers() {
  /** @param {typeof setTimeout | typeof setInterval} start */
  const tracked = (start) => (/** @type {any} */ callback, /** @type {any[]} */ ...rest) => {
    const owner = current;
    if (typeof callback !== 'function') return start(callback);
    /** @type {any} */
    const timer = start(function (/** @type {unknown[]} */ ...args) {
      if (start === setTimeout) owner?.timers.delete(timer);
      callback.apply(timer, args);
    }, ...rest);
    owner?.timers.add(timer);
    return start === setInterval && !(owner && ENDS_INTERVALS.test(owner.source)) ? timer.unref() : timer;
  };
  const sleep = timers.setTimeout, timeout = tracked(setTimeout);
  /** @type {any} */ (timers).setTimeout = (/** @type {any[]} */ ...args) =>
    (args[2] ? sleep(...args) : new Promise((resolve) => timeout(resolve, args[0], args[1])));
  Object.assign(globalThis, { setTimeout: Object.assign(timeout, { [util.promisify.custom]: timers.setTimeout }), setInterval: tracked(setInterval) });
}

/** To end one for real would silence every later call. @param {NodeJS.WriteStream} stream */
function keepOpen(stream) {
  stream.end = (/** @type {any[]} */ ...args) => {
    if (typeof args.at(-1) === 'function') stream.once('finish', args.pop());
    if (args[0]) stream.write(args[0], args[1]);
    process.nextTick(() => stream.emit('finish'));
    return stream;
  };
}

/** Returns what puts back these members of an object. @param {any} object @param {string[]} names */
function remember(object, names) {
  const before = names.map((name) => Object.getOwnPropertyDescriptor(object, name));
  return () => names.forEach((name, i) => {
    const descriptor = before[i];
    if (descriptor) Reflect.defineProperty(object, name, descriptor);
    else Reflect.deleteProperty(object, name);
  });
}

/** @param {any} runner */
module.exports = (runner) => {
  trackTimers();
  streams.forEach(keepOpen);
  const restorers = [remember(globalThis, ['console', 'process', 'setTimeout', 'setInterval', 'Buffer']),
    remember(console, Object.keys(console)), remember(process, ['stdout', 'stderr', 'exit']),
    ...streams.map((stream) => remember(stream, ['write']))];

  const releaseHandles = () => {
    for (const handle of internals._getActiveHandles()) if (handle !== runner.socket) handle.unref?.();
  };

  /** The listeners that this call's own code put on `process`. @param {Call} call */
  const ownListeners = (call) => process.eventNames().flatMap((event) => internals.listeners(event)
    .filter((/** @type {Function} */ listener) => !ours.has(listener) && call.script.includes(`${listener}`))
    .map((/** @type {Function} */ listener) => ({ event, listener })));

  function restoreStreams() {
    for (const restore of restorers) restore();
    for (const stream of streams) {
      while (stream.writableCorked) stream.uncork();
      stream.setDefaultEncoding('utf8');
    }
    for (let depth = 0; depth < 10; depth++) console.groupEnd();
    /** @type {fs.ReadStream | undefined} */
    let input;
    Object.defineProperty(process, 'stdin', {
      configurable: true, get: () => (input ??= fs.createReadStream('', { fd: 0, autoClose: false })),
    });
  }

  /** With a status, the code was cut short, and what it had left to do is dropped. @param {number} [status] */
  function finish(status) {
    const call = current;
    if (!call) return;
    current = undefined;
    clearTimeout(call.poll);
    if (status) for (const timer of call.timers) if (timer.hasRef()) clearTimeout(timer);
    const listeners = ownListeners(call);
    process.exitCode = status ?? (process.exitCode || (runner.unsettled ? runner.giveUp() : 0));
    for (const { event, listener } of listeners) {
      internals.off(event, listener);
      try {
        if (event === 'exit' && status !== 130) listener.call(process, Number(process.exitCode));
      } catch (error) {
        runner.report(error);
      }
    }
    releaseHandles();
    restoreStreams();
    runner.afterCall();
    runner.socket.ref().write(`done ${Number(process.exitCode) & 0xff}\n`);
    process.exitCode = undefined;
    runner.unsettled = false;
  }

  function poll() {
    const call = /** @type {Call} */ (current);
    call.calm = activeWork() <= call.leftOver ? call.calm + 1 : 0;
    if (call.calm < 2) return;
    releaseHandles();
    // An interrupted call's work keeps Node from ever finding that there is none.
    if (call.leftOver && !runner.unsettled) finish();
  }

  const listeners = {
    uncaughtException(/** @type {any} */ error) {
      if (error?.code === 'ERR_SCRIPT_EXECUTION_INTERRUPTED') return finish(130);
      if (process.listenerCount('uncaughtException') > 1) return;
      runner.report(error);
      finish(1);
    },
    SIGINT: () => process.listenerCount('SIGINT') > 1 || finish(130),
    // After the code's own listeners, which may find more to do.
    beforeExit: () => process.nextTick(() => activeWork() || finish()),
  };
  /** @type {Set<Function>} */
  const ours = new Set(Object.values(listeners));
  for (const [event, listener] of Object.entries(listeners)) process.on(event, listener);
  runner.socket.on('close', () => process.exit(1));
  restoreStreams();

  return {
    /** @param {string} source */
    begin(source) {
      runner.part('names').publish();
      current = { source, script: '', timers: new Set(), leftOver: activeWork(), calm: 0, poll: setInterval(poll, POLL_MS).unref() };
    },

    /** @param {() => unknown} code @param {string} script Its text. */
    runInterruptibly(code, script) {
      if (!current) return undefined; // It was interrupted while its imports loaded.
      current.script = script;
      Object.defineProperty(globalThis, '$run', { value: code, configurable: true });
      // That takes SIGINT from the code's own listeners meanwhile.
      const breakOnSigint = !current.source.includes('SIGINT');
      return vm.runInThisContext('$run()', { breakOnSigint, displayErrors: false, filename: 'cubby-runner' });
    },
  };
};
