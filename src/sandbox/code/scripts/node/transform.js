// Turns a script, a module or a notebook's cell into the body of a function, with the parser that
// Node has inside. Every line keeps its number.
'use strict';

const vm = require('node:vm');

const PARSER = 'internal/deps/acorn/acorn/dist/acorn';
const { parse } = require(PARSER);
const COMMONJS = ['require', 'module', 'exports', '__filename', '__dirname'];

/** @param {string} source @param {string} name @returns {any} */
function parseAnyKind(source, name) {
  const options = { ecmaVersion: 'latest', allowImportExportEverywhere: true, allowReturnOutsideFunction: true, allowHashBang: true, preserveParens: true };
  try {
    return parse(source, { ...options, allowAwaitOutsideFunction: true });
  } catch (/** @type {any} */ error) {
    try {
      return parse(source, options);
    } catch {
      const failure = new SyntaxError(error.message.slice(0, error.message.lastIndexOf(' (')));
      failure.stack = `${failure}\n    at ${name}:${error.loc?.line}:${error.loc?.column + 1}`;
      try {
        vm.compileFunction(source);
      } catch {
        throw failure;
      }
      return { body: [] }; // V8 knows syntax that the parser does not.
    }
  }
}

/** The names that a pattern binds. @param {any} node @returns {string[]} */
function namesIn(node) {
  if (node?.type === 'Identifier') return [node.name];
  if (!node || node.type === 'MemberExpression') return [];
  const inner = node.properties ?? node.elements ?? node.declarations ??
    [node.id ?? node.argument ?? node.left ?? node.expression ?? (node.type === 'Property' ? node.value : undefined)];
  return inner.flatMap(namesIn);
}

class Transform {
  /** @param {string} source @param {any} kept The names of earlier calls, in a live interpreter. */
  constructor(source, kept) {
    this.source = source;
    this.kept = kept;
    /** @type {[number, number, string][]} */
    this.edits = source.startsWith('#!') ? [[0, 2, '//']] : [];
    /** @type {{ from: string, attributes: Record<string, string>, bindings: string[][] }[]} */
    this.imports = [];
    this.declared = new Set();
    this.assigned = new Set();
    this.probed = new Set();
    /** Where each name first appears outside any function. @type {Map<string, number>} */
    this.firstUses = new Map();
    /** @type {string[]} */
    this.hoisted = [];
    this.isModule = false;
    this.isAsync = false;
  }

  /** @param {number} start @param {number} end @param {string} text */
  replace(start, end, text) {
    this.edits.push([start, end, text + '\n'.repeat(this.source.slice(start, end).split('\n').length - 1)]);
  }

  /** @param {any} node @param {boolean} inFunction @param {boolean} isStatement */
  survey(node, inFunction, isStatement = false) {
    const { type } = node;
    if (type === 'ImportExpression') this.replace(node.start, node.start + 'import'.length, '$mport');
    if (node.operator === 'typeof') this.probed.add(node.argument.name);
    if (type === 'MetaProperty' && node.meta.name === 'import') {
      this.isModule = true;
      this.replace(node.start, node.end, '$cubby.meta');
    }
    if (['AssignmentExpression', 'UpdateExpression', 'ForInStatement', 'ForOfStatement'].includes(type) && !node.left?.kind) {
      for (const name of namesIn(node.left ?? node.argument)) this.assigned.add(name);
    }
    if (!inFunction) {
      this.isAsync ||= type === 'AwaitExpression' || node.await === true;
      if (type === 'Identifier' && !this.firstUses.has(node.name)) this.firstUses.set(node.name, node.start);
      if (node.kind === 'var' && !isStatement) for (const name of namesIn(node)) this.declared.add(name);
    }
    const within = inFunction || type.includes('Function') || type === 'StaticBlock';
    for (const [key, value] of Object.entries(node)) {
      if (['key', 'property'].includes(key) && !node.computed) continue;
      for (const child of Array.isArray(value) ? value : [value]) if (typeof child?.type === 'string') this.survey(child, within);
    }
  }

  /** @param {any} node */
  takeImport(node) {
    const text = (/** @type {any} */ name) => name.name ?? name.value;
    const bindings = node.type !== 'ImportDeclaration' ? [] : node.specifiers.map((/** @type {any} */ one) =>
      [one.local.name, one.imported ? text(one.imported) : one.type === 'ImportDefaultSpecifier' ? 'default' : '*']);
    const attributes = Object.fromEntries((node.attributes ?? []).map((/** @type {any} */ one) => [text(one.key), one.value.value]));
    this.imports.push({ from: node.source.value, attributes, bindings });
  }

  /** Returns the declaration that it exports, if any. @param {any} node */
  takeModuleStatement(node) {
    const { declaration } = node;
    this.isModule = true;
    if (node.source) this.takeImport(node);
    if (!declaration) return this.replace(node.start, node.end, ';');
    const declares = declaration.kind || (declaration.id && declaration.type.endsWith('Declaration'));
    this.replace(node.start, declaration.start, declares ? ';' : ';[');
    if (!declares) this.replace(declaration.end, declaration.end, '];');
    return declares ? declaration : undefined;
  }

  /** A variable that an earlier call declared stays the same one, for that call's functions.
   * @param {any} declarator @param {string} kind */
  reuses({ id, init, start, end }, kind) {
    if (id.type !== 'Identifier' || !this.kept.has(id.name) || this.firstUses.get(id.name) !== id.start) return false;
    this.replace(start, start, '[] = [');
    this.replace(end, end, init || kind === 'var' ? ']' : ' = undefined]');
    return true;
  }

  /** @param {any} node @param {number} end Of its statement. */
  takeDeclaration(node, end) {
    const mutable = node.kind === 'let' || node.kind === 'var';
    const names = (node.declarations ?? [node]).filter((/** @type {any} */ one) => !(mutable && this.reuses(one, node.kind))).flatMap(namesIn);
    for (const name of names) this.declared.add(name);
    // A later call can then declare it again.
    if (node.kind === 'const' && !names.some((/** @type {string} */ name) => this.assigned.has(name))) this.replace(node.start, node.start + 5, 'let  ');
    const again = names.filter(this.kept.has);
    if (node.type === 'FunctionDeclaration') this.hoisted.push(...again);
    else if (again.length) this.replace(end, end, `;$cubby.share(${JSON.stringify(again)});`);
  }

  /** @param {any[]} statements */
  take(statements) {
    for (const statement of statements) this.survey(statement, false, true);
    for (const statement of statements) {
      const node = /^(Import|Export)/.test(statement.type) ? this.takeModuleStatement(statement) : statement;
      // Node takes code that declares one of CommonJS's names for a module.
      if (['let', 'const'].includes(node?.kind)) this.isModule ||= namesIn(node).some((name) => COMMONJS.includes(name));
      if (this.kept && node?.type.endsWith('Declaration')) this.takeDeclaration(node, statement.end);
    }
    const last = statements.filter((one) => one.type !== 'EmptyStatement').at(-1);
    if (last?.type === 'ExpressionStatement') {
      this.edits.unshift([last.expression.start, last.expression.start, ';$cubby.value((']);
      this.replace(last.expression.end, last.expression.end, '))');
    }
  }

  /** @param {boolean} strict */
  text(strict) {
    let body = '', at = 0;
    const order = (/** @type {[number, number, string]} */ edit) => edit[0] * 4 + (edit[1] > edit[0] ? 2 : Number(edit[2].startsWith(';$cubby.value')));
    for (const [start, end, text] of this.edits.sort((a, b) => order(a) - order(b))) {
      body += this.source.slice(at, start) + text;
      at = end;
    }
    const imported = this.imports.flatMap(({ bindings }) => bindings.map(([name]) => name));
    const cells = this.kept ? [...this.declared, ...imported].map((name) => `["${name}", () => ${name}, ($value) => ${name} = $value]`) : [];
    const keep = cells.length ? `$cubby.keep([${cells}]); $cubby.share(${JSON.stringify([...this.hoisted, ...imported])});` : '';
    // `with` slows all the code, so it is only for an import that its module may yet change.
    const scope = imported.length ? `let { ${imported} } = $cubby.imported.values;` : '';
    const code = `${this.isAsync ? 'async ' : ''}function () { ${strict ? '"use strict";' : ''} ${keep}\n${body}${this.source.slice(at)}\n}`;
    return (/** @type {boolean} */ changing) => `${scope} ${changing ? 'with ($cubby.imported.changing)' : ''} return ${code}`;
  }
}

/** @param {string} source @param {string} name @param {any} kept */
function transform(source, name, kept) {
  const { body } = parseAnyKind(source, name);
  const one = new Transform(source, kept);
  one.take(body);
  const strict = one.isModule || body.some((/** @type {any} */ statement) => statement.directive === 'use strict');
  return { text: one.text(strict), imports: one.imports, probed: one.probed, isModule: one.isModule, isAsync: one.isAsync };
}

module.exports = () => Object.assign(transform, { parse: parseAnyKind });
