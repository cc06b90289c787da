// Takes the types out of TypeScript, without checking them, with the first of these that is there:
// the package typescript, the package esbuild, and Node's own stripper.
'use strict';

const fs = require('node:fs');
/** @type {any} */
const Module = require('node:module');

const SYSTEM_FOLDERS = ['/usr/share/nodejs', '/usr/local/lib/node_modules', '/usr/lib/node_modules'];
/** By the name of each call. @type {Map<string, any>} */
const maps = new Map();

/** @param {any} runner */
module.exports = (runner) => {
  /** @param {string} name */
  function find(name) {
    const folders = [`${runner.workspace}/node_modules`, `${runner.part('modules').libraries}/node_modules`, ...SYSTEM_FOLDERS];
    const found = folders.map((folder) => `${folder}/${name}`).find((folder) => fs.existsSync(`${folder}/package.json`));
    return found && require(found);
  }

  /** @param {string} name @param {string} message @param {number} line @param {number} column */
  function syntaxError(name, message, line, column) {
    return Object.assign(new SyntaxError(message), { stack: `SyntaxError: ${message}\n    at ${name}:${line}:${column}` });
  }

  /** @param {any} ts @param {string} source @param {string} name @param {boolean} commonjs */
  function withTypescript(ts, source, name, commonjs) {
    // An import that this call does not use may be for the next.
    const keeps = commonjs ? {} : parseInt(ts.version, 10) >= 5 ? { verbatimModuleSyntax: true } : { preserveValueImports: true };
    const compilerOptions = { target: 'ES2022', module: commonjs ? 'CommonJS' : 'ESNext', esModuleInterop: true, sourceMap: true, ...keeps };
    const result = ts.transpileModule(source, { compilerOptions, fileName: name, reportDiagnostics: true });
    const problem = result.diagnostics.find((/** @type {any} */ one) => one.file);
    if (!problem) return { code: result.outputText, map: result.sourceMapText };
    const { line, character } = problem.file.getLineAndCharacterOfPosition(problem.start);
    throw syntaxError(name, ts.flattenDiagnosticMessageText(problem.messageText, '\n'), line + 1, character + 1);
  }

  /** @param {string} source @param {string} name @param {boolean} commonjs @returns {{ code: string, map?: string }} */
  function strip(source, name, commonjs) {
    const ts = find('typescript');
    if (ts?.transpileModule) return withTypescript(ts, source, name, commonjs);
    const esbuild = find('esbuild'), tsconfigRaw = { compilerOptions: { verbatimModuleSyntax: !commonjs } };
    if (esbuild) return esbuild.transformSync(source, { loader: 'ts', target: 'es2022', sourcefile: name, sourcemap: true, tsconfigRaw, ...commonjs && { format: 'cjs' } });
    if (!Module.stripTypeScriptTypes) {
      throw Object.assign(new Error(), { stack: `TypeScript needs a compiler with Node ${process.versions.node}. Give libraries: ["typescript@5"].` });
    }
    const { emitWarning } = process;
    try {
      process.emitWarning = () => {};
      return { code: Module.stripTypeScriptTypes(source) };
    } finally {
      process.emitWarning = emitWarning;
    }
  }

  const canCompile = () => Boolean(find('typescript')?.transpileModule || find('esbuild'));
  const compileFile = (/** @type {any} */ module, /** @type {string} */ file) => module._compile(strip(fs.readFileSync(file, 'utf8'), file, true).code, file);

  return {
    /** @param {string} source @param {string} name */
    toScript(source, name) {
      if (canCompile()) Module._extensions['.ts'] = compileFile;
      const { code, map } = strip(source, name, false);
      if (map) maps.set(name, JSON.parse(map));
      return code;
    },

    /** The exports of the TypeScript file that an import means, if it means one. @param {string} file */
    load(file) {
      const found = [file, `${file}.ts`, file.replace(/\.js$/, '.ts'), `${file}/index.ts`].find((one) => one.endsWith('.ts') && fs.existsSync(one));
      return found && canCompile() ? require(found) : undefined;
    },

    /** @param {string} stack */
    restoreLines: (stack) => stack.replace(/(code-\d+\.ts):(\d+):(\d+)/g, (whole, name, line, column) => {
      const entry = maps.has(name) && new Module.SourceMap(maps.get(name)).findEntry(line - 1, column - 1);
      return entry?.originalLine >= 0 ? `${name}:${entry.originalLine + 1}:${entry.originalColumn + 1}` : whole;
    }),
  };
};
