// Whatever the plain interpreter runs from a file, sandbox_run_code runs with the same output and
// exit code. The programs are in ../programs, each after a line "=== NAME".
import fs from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { coder, nodeFlags } from '../lib/code.js';
import { ROOT, assert, test } from '../lib/world.js';

const PLAIN = { python: ['python3', 'main.py'], javascript: ['node', 'main.js'] };

/** The differences that docs/reference/code.md owns up to, and where they show. */
const KNOWN = {
  'stack depth': ['one-off', 'live'],
  'finalizer at exit': ['live'],
  'destructor at exit': ['live'],
  'await as a name': ['one-off', 'live'],
  'function source text': ['one-off', 'live'],
  'builtin modules are not globals': ['one-off', 'live'],
};

function programsOf(language) {
  const parts = fs.readFileSync(`${ROOT}/tests/programs/${language}.txt`, 'utf8').split(/^=== (.*)\n/m).slice(1);
  return parts.flatMap((name, i) => (i % 2 ? [] : [{ name, code: parts[i + 1] }]));
}

const essence = ({ stdout, stderr, exit_code }) => ({ stdout, exit_code, complains: stderr !== '' });

for (const [language, [interpreter, file]] of Object.entries(PLAIN)) {
  test(`${language} runs as from a file, in a one-off and after other calls`, { timeout: 900_000 }, async (world) => {
    const server = await world.mcp(nodeFlags());
    const [plain, live] = [await server.create(), await server.create()];
    const programs = programsOf(language), differences = [];
    assert.ok(programs.length >= 60);
    for (const { name, code } of programs) {
      for (const box of [plain, live]) await box.sh('find . -mindepth 1 -delete');
      await plain.call('sandbox_write_files', { files: [{ path: file, content: code }] });
      const expected = essence(await plain.run(`exec ${interpreter} ${file}`));
      for (const [where, target] of [['one-off', server], ['live', live]]) {
        const outcome = await coder(target, language)(code, { timeout_seconds: 30 });
        if (target === server && outcome.sandbox_id) await server.call('sandbox_destroy', { sandbox_id: outcome.sandbox_id });
        if (isDeepStrictEqual(essence(outcome), expected) === Boolean(KNOWN[name]?.includes(where)))
          differences.push({ name, where, expected, found: essence(outcome), stderr: outcome.stderr });
      }
    }
    assert.equal(differences.length, 0, differences.map((one) => JSON.stringify(one)).join('\n'));
  });
}
