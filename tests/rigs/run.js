// usage: node run.js RIG [node's options] [FILE...]
//
// Runs the shared suite, and the tests in backends/ whose names start with RIG, against a backend
// or transport that RIG.js here sets up. That module exports start(), which resolves to
//
//   env       variables for every cubby that a test starts, such as CUBBY_BACKEND and CUBBY_IMAGE
//   features  which of world.js's FEATURES it has
//   info      anything that its own tests need, as JSON
//   stop()    ends all that it started
//
// and may export enter(world, rig) and leave(world, rig), which each test calls as it starts and
// ends. A rig is reached through unix sockets and files, since some tests have a private network.
// The rig `native` sets nothing up, and runs just the files given.
import fs from 'node:fs';
import { fileURLToPath } from 'node:url';
import { runFiles } from '../lib/pool.js';

const SHARED = ['code', 'lifecycle', 'keeping-work', 'checkpoints', 'limits', 'commands', 'files', 'cli', 'jobs', 'network', 'web', 'copy'];

const [name, ...rest] = process.argv.slice(2);
const beside = (file) => fileURLToPath(new URL(file, import.meta.url));
const own = fs.readdirSync(beside('../backends')).filter((file) => file.startsWith(name) && file.endsWith('.test.js'));
const given = rest.filter((word) => word.endsWith('.js'));
const flags = rest.filter((word) => !given.includes(word));
const files = given.length ? given : [...own.map((file) => beside(`../backends/${file}`)), ...SHARED.map((file) => beside(`../e2e/${file}.test.js`))];

const { stop, ...rig } = name === 'native' ? {} : await (await import(`./${name}.js`)).start();
try {
  const env = { ...process.env, ...stop && { TEST_RIG: JSON.stringify({ name, ...rig }) } };
  process.exitCode = await runFiles(`${name}, user ${process.getuid()}`, files, flags, env) ? 0 : 1;
} finally {
  await stop?.();
}
