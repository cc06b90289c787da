// Runs each call as a notebook's cell, whose results are data: see `notebook` in code/run.h.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const util = require('node:util');

let folder = '';

/** @param {object} fields */
function record(fields) {
  fs.mkdirSync(folder, { recursive: true });
  fs.appendFileSync(`${folder}/results.jsonl`, `${JSON.stringify(fields, (_, value) => (typeof value === 'string' ? `${Buffer.from(value)}` : value))}\n`);
}

/** @param {any} runner */
module.exports = (runner) => ({
  /** Returns the cell's code. @param {string} cell @param {string} itsFolder */
  begin(cell, itsFolder) {
    const end = cell.indexOf('\n');
    /** @type {string[][]} */
    const variables = JSON.parse(cell.slice(0, end)).map((/** @type {string} */ item) => item.split(/=(.*)/s));
    const before = { ...process.env };
    folder = itsFolder;
    Object.assign(process.env, Object.fromEntries(variables));
    runner.afterCall = () => {
      for (const [name] of variables) {
        if (name in before) process.env[name] = before[name];
        else delete process.env[name];
      }
      for (const suffix of ['mjs', 'cjs']) fs.rmSync(`${runner.workspace}/${path.basename(folder)}.${suffix}`, { force: true });
    };
    return cell.slice(end + 1);
  },

  /** @param {unknown} value */
  show(value) {
    record({ type: 'result', is_main_result: true, text: typeof value === 'string' ? value : util.inspect(value, { depth: 4 }) });
  },

  /** @param {any} error */
  showError(error) {
    record({ type: 'error', name: `${error?.name ?? 'Error'}`, value: `${error?.message ?? util.inspect(error)}`, traceback: util.inspect(error) });
  },
});
