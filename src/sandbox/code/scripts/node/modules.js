// What a call requires and imports: as from a file in the workspace, with the libraries that were
// installed since, and with the user's own modules loaded again once one of them has changed.
'use strict';

const fs = require('node:fs');
/** @type {any} */
const Module = require('node:module');
const path = require('node:path');
const { fileURLToPath, pathToFileURL } = require('node:url');

const LIBRARIES = `${process.env.HOME}/.cubby/npm`;
/** A file this new could change again and keep its time. */
const RECENT_MS = 50;
/** A module passes its version on to those of the user's that it imports. */
const HOOKS = `export async function resolve(name, context, next) {
  const found = await next(name, context), version = context.parentURL && new URL(context.parentURL).searchParams.get('call');
  const own = found.url.startsWith('file:') && !found.url.includes('/node_modules/') && !found.url.includes('?');
  return version && own ? { ...found, url: found.url + '?call=' + version } : found;
}`;

/** The user's modules, as they were loaded. @type {Map<string, { contents: boolean, stamp: string }>} */
const loaded = new Map();
/** Those that an earlier call loaded. This one may rewrite them first. @type {string[]} */
let earlier = [];
let version = 0, imported = false, hooked = false;

/** @param {string} name */
const isPath = (name) => /^(\.\.?\/|\/|file:)/.test(name);

/** @param {string} file @param {boolean} [contents] */
function look(file, contents) {
  const found = fs.statSync(file, { throwIfNoEntry: false });
  contents ??= Date.now() - Number(found?.ctimeMs) < RECENT_MS;
  return { contents, stamp: found?.isFile() ? `${found.ctimeMs} ${found.size} ${contents && fs.readFileSync(file, 'latin1')}` : '' };
}

function forgetRewritten() {
  if (earlier.every((file) => look(file, loaded.get(file)?.contents).stamp === loaded.get(file)?.stamp)) return;
  earlier = [];
  for (const file of loaded.keys()) delete Module._cache[file];
  loaded.clear();
  version += Number(imported);
}

/** Node remembers that a package was missing, so one installed since is loaded by another path.
 * @param {string} name @param {any} error */
function resolveInstalled(name, error) {
  const folder = name.split('/', name.startsWith('@') ? 2 : 1).join('/');
  if (!/MODULE_NOT_FOUND/.test(error?.code) || isPath(name) || !fs.existsSync(`${LIBRARIES}/node_modules/${folder}`)) throw error;
  return Module.createRequire(`${LIBRARIES}/`).resolve(name);
}

/** @param {any} runner */
module.exports = (runner) => {
  const base = pathToFileURL(`${runner.workspace}/`);
  const { load } = Module.prototype;
  if (runner.live) {
    Module.prototype.load = function (/** @type {string} */ file) {
      if (!file.includes('/node_modules/')) loaded.set(file, look(file));
      return load.call(this, file);
    };
  }

  /** The top-level statements of one of the user's files. @param {URL} url @returns {any[]} */
  function statementsOf(url) {
    try {
      return /\.m?js$/.test(url.pathname) ? runner.part('transform').parse(fs.readFileSync(url, 'utf8'), '').body : [];
    } catch {
      return []; // The import says what is wrong.
    }
  }

  /** @param {URL} url */
  function watch(url) {
    const file = fileURLToPath(url);
    if (loaded.has(file) || file.includes('/node_modules/')) return;
    loaded.set(file, look(file));
    for (const { source } of statementsOf(url)) if (source && isPath(source.value)) watch(new URL(source.value, url));
  }

  /** @param {string} name @param {any} [options] */
  async function importModule(name, options) {
    name = `${name}`;
    if (!isPath(name)) {
      return runner.import(name, options).catch((/** @type {unknown} */ error) => runner.import(pathToFileURL(resolveInstalled(name, error)).href, options));
    }
    forgetRewritten();
    const url = new URL(name, base);
    const typed = runner.typescript && runner.part('typescript').load(fileURLToPath(url));
    if (typed) return typed;
    if (runner.live) watch(url);
    imported = true;
    if (version) url.searchParams.set('call', `${version}`);
    if (version && !hooked) Module.register?.(`data:text/javascript,${encodeURIComponent(HOOKS)}`);
    hooked ||= version > 0;
    return runner.import(url.href, options);
  }

  /** Whether a module of the user's has a variable that it could change. @param {string} name */
  const hasVariables = (name) => isPath(name) && statementsOf(new URL(name, base)).some((one) => ['let', 'var'].includes((one.declaration ?? one).kind));

  /** @param {{ from: string, attributes: object, bindings: string[][] }[]} imports */
  async function importAll(imports) {
    /** @type {{ values: Record<string, unknown>, changing?: object }} */
    const found = { values: {} };
    for (const { from, attributes, bindings } of imports) {
      const module = await importModule(from, Object.keys(attributes).length ? { with: attributes } : undefined);
      const changes = bindings.length && hasVariables(from);
      for (const [local, name] of bindings) {
        // In TypeScript it may be a type.
        if (name !== '*' && !(name in module) && !runner.typescript) {
          throw new SyntaxError(`The requested module '${from}' does not provide an export named '${name}'`);
        }
        found.values[local] = name === '*' ? module : module[name];
        if (changes && name !== '*' && typeof module[name] !== 'function') {
          Object.defineProperty(found.changing ??= Object.create(null), local, { get: () => module[name] });
        }
      }
    }
    return found;
  }

  /** @param {string} file */
  function makeMain(file) {
    earlier = [...loaded.keys()];
    forgetRewritten();
    const module = Object.assign(new Module('.', null), { filename: file, path: runner.workspace, paths: Module._nodeModulePaths(runner.workspace) });
    delete Module._cache[`${process.mainModule?.filename}`];
    Module._cache[file] = process.mainModule = module;
    const plain = Module.createRequire(file);
    const require = Object.assign((/** @type {string} */ name) => {
      if (isPath(name)) forgetRewritten();
      try {
        return module.require(name);
      } catch (error) {
        return module.require(resolveInstalled(name, error));
      }
    }, plain);
    const resolve = (/** @type {string} */ name) => {
      if (isPath(name)) return new URL(name, base).href;
      return Module.isBuiltin(name) ? `node:${name.replace('node:', '')}` : pathToFileURL(plain.resolve(name)).href;
    };
    return {
      names: { exports: module.exports, require, module, __filename: file, __dirname: path.dirname(file) },
      meta: { dirname: runner.workspace, filename: file, main: true, resolve, url: pathToFileURL(file).href },
      import: importModule,
      importAll,
    };
  }

  return { makeMain, libraries: LIBRARIES };
};
