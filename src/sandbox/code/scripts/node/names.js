// The top-level names of a live interpreter's calls. Each is a variable of its own call's function.
// Later calls reach it through an accessor on the global object.
'use strict';

const { builtinModules } = require('node:module');
const vm = require('node:vm');

/** @typedef {[() => unknown, (value: unknown) => void]} Cell */
const CELLS_MAX = 100;
/** Libraries need these as they are, so a variable of such a name is never put on the global object.
 * `node -e` adds the modules, which are not such. */
const standard = new Set([...Object.getOwnPropertyNames(globalThis).filter((name) => !builtinModules.includes(name)),
  'console', 'crypto', 'process', 'require', 'module', 'exports', '__filename', '__dirname']);
/** To declare one of these, or one of the language's own, hides it from that call alone. */
const ESSENTIAL = /^(process|Buffer|fetch|global|(set|clear)[A-Z]\w+|require|module|exports|__\w+name)$/;
/** The other standard names that calls have declared, such as crypto. @type {Map<string, Cell>} */
const shadows = new Map();
/** Every variable of each name, oldest first. @type {Map<string, Cell[]>} */
const cells = new Map();
/** Those of the latest call. @type {Map<string, Cell>} */
const fresh = new Map();

/** False for a constant, and for a variable whose declaration was never reached. @param {Function} action */
function works(action) {
  try {
    action();
    return true;
  } catch {
    return false;
  }
}

/** @param {string} name @param {unknown} value */
function assign(name, value) {
  for (const [, set] of cells.get(name) ?? []) works(() => set(value));
}

module.exports = () => ({
  /** Whether an earlier call has it as a variable. @param {string} name */
  has: (name) => works(() => {
    const [get, set] = /** @type {Cell[]} */ (cells.get(name)).slice(-1)[0];
    set(get());
  }),

  /** @param {[string, ...Cell][]} declared */
  keep(declared) {
    for (const [name, ...cell] of declared) {
      if (!standard.has(name)) fresh.set(name, cell);
      else if (!ESSENTIAL.test(name) && !vm.runInNewContext(`"${name}" in globalThis`)) shadows.set(name, cell);
    }
  },

  /** Their values for the next call. After `URL = ''`, `new URL()` means Node's. @param {string} source */
  shadowed: (source) => Object.fromEntries([...shadows].filter(([, [get]]) => works(get)).map(([name, [get]]) => [name, get()])
    .filter(([name, value]) => typeof value === 'function' || !source.includes(`${name}(`))),

  /** Shows earlier calls' functions what this call has declared again. @param {string[]} names */
  share(names) {
    for (const name of names) if (fresh.has(name)) assign(name, fresh.get(name)?.[0]());
  },

  /** Before the next call. */
  publish() {
    for (const [name, cell] of fresh) {
      if (!works(() => assign(name, cell[0]()))) continue;
      const all = [...cells.get(name) ?? [], cell];
      if (all.length > CELLS_MAX) all.splice(1, 1);
      cells.set(name, all);
      Reflect.defineProperty(globalThis, name, { configurable: true, get: cell[0], set: all.length > 1 ? (value) => assign(name, value) : cell[1] });
    }
    fresh.clear();
  },
});
