// usage: node run.js RIG [node's options] [FILE...]
//
// Runs the files given, or else the contract (lib/world.js) and the tests in backends/ whose names
// start with RIG. ./dev calls it. RIG.js here sets up a backend or a transport, and exports start(),
// which resolves to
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
import { inSlot, runFiles } from '../lib/pool.js';

const [name, ...rest] = process.argv.slice(2);
const given = rest.filter((word) => word.endsWith('.js'));
const flags = rest.filter((word) => !given.includes(word));

function filesIn(folder) {
  const path = fileURLToPath(new URL(`../${folder}/`, import.meta.url));
  return fs.readdirSync(path).filter((file) => file.endsWith('.test.js')).map((file) => path + file);
}

const whole = given.length ? given : filesIn('backends').filter((file) => file.includes(`/backends/${name}`));
const withContract = given.length ? [] : filesIn('e2e').filter((file) => /^ *contract\(/m.test(fs.readFileSync(file, 'utf8')));

const { stop, ...rig } = name === 'native' ? {} : await inSlot((await import(`./${name}.js`)).start);
try {
  const env = { ...process.env, ...stop && { TEST_RIG: JSON.stringify({ name, ...rig }) } };
  const runs = [...whole.map((file) => ({ file, env })), ...withContract.map((file) => ({ file, env: { ...env, TEST_CONTRACT_ONLY: '1' } }))];
  process.exitCode = await runFiles(`${name}, user ${process.getuid()}`, runs, flags) ? 0 : 1;
} finally {
  await stop?.();
}
