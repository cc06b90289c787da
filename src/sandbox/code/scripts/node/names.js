// The top-level names of a live interpreter's calls. Each is a variable of its own call's function.
// Later calls reach it through an accessor on the global object.
'use strict';

const { builtinModules } = require('node:module');

/** @typedef {[() => unknown, (value: unknown) => void]} Cell */
const CELLS_MAX = 100;
/** To declare one of these hides it from that call alone. `node -e` adds the modules, which are not such. */
const standard = new Set([...Object.getOwnPropertyNames(globalThis).filter((name) => !builtinModules.includes(name)),
  'console', 'crypto', 'process', 'require', 'module', 'exports', '__filename', '__dirname']);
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
    for (const [name, ...cell] of declared) if (!standard.has(name)) fresh.set(name, cell);
  },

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
