// The operator's variables stay out of keepers, --env values off command lines, and credential
// files out of grants.
import fs from 'node:fs';
import { assert, eventually, test } from '../lib/world.js';

const SECRET = 'made-up-0123456789-abcdefghijklmnopqrstuvwxyz-secret';
const keepers = (world) => world.processes().filter((one) => /^cubby-(keeper|worker)$/.test(one.name));

/** Undefined where it cannot be told: ptrace is restricted, or a sanitizer keeps its own copy. */
function inMemory(pid, text) {
  const maps = fs.readFileSync(`/proc/${pid}/maps`, 'utf8');
  if (maps.includes('libasan')) return undefined;
  let fd;
  try {
    fd = fs.openSync(`/proc/${pid}/mem`);
    return [...maps.matchAll(/^(\w+)-(\w+) rw/gm)].some(([, from, to]) => {
      const bytes = Buffer.alloc(Number(BigInt(`0x${to}`) - BigInt(`0x${from}`)));
      fs.readSync(fd, bytes, 0, bytes.length, BigInt(`0x${from}`));
      return bytes.includes(text);
    });
  } catch (error) {
    if (error.code !== 'EACCES') throw error;
    return undefined;
  } finally {
    if (fd !== undefined) fs.closeSync(fd);
  }
}

/** Each gives what a command in the new sandbox printed for $GIVEN, and leaves the sandbox running. */
const held = async (world, words, env) => {
  const child = world.spawn([...words, '--', 'sh', '-c', 'echo "[$GIVEN]" >&2; exec cat'], { env });
  let said = '';
  child.stderr.on('data', (data) => said += data);
  return (await eventually(() => /\[(.*)\]\n/.exec(said), 'the command'))[1];
};
const STARTS = {
  run: (world, flags, env) => held(world, ['run', ...flags], env),
  wrap: (world, flags, env) => held(world, ['wrap', ...flags], env),
  async create(world, flags, env) {
    await world.ok(['create', ...flags, 'box'], { env });
    return (await world.ok(['exec', 'box', '--', 'sh', '-c', 'echo $GIVEN'], { env })).trim();
  },
  async mcp(world, flags, env) {
    const box = await (await world.mcp(flags, { env })).create();
    return (await box.sh('echo $GIVEN')).trim();
  },
};

for (const [name, start] of Object.entries(STARTS)) {
  for (const flags of name === 'run' ? [[], ['--env', 'GIVEN']] : [['--env', 'GIVEN']]) {
    test(`no keeper of ${['cubby', name, ...flags].join(' ')} has the operator's variables`, async (world) => {
      const proxy = 'no_proxy=kept.test';
      const env = { API_KEY: SECRET, AWS_SECRET_ACCESS_KEY: SECRET, FLY_API_TOKEN: SECRET, GIVEN: 'by-name', no_proxy: 'kept.test' };
      assert.equal(await start(world, flags, env), flags.length ? 'by-name' : '');
      const worker = keepers(world).find((one) => one.name === 'cubby-worker');
      const supervisor = keepers(world).find((one) => one.pid === worker.parent);
      for (const one of keepers(world)) assert.doesNotMatch(one.environ.join(), /API_|AWS_|GIVEN/);
      assert.ok(supervisor.environ.includes(proxy));
      assert.notEqual(inMemory(supervisor.pid, proxy), false);
      assert.notEqual(inMemory(worker.pid, proxy), true);
      for (const { pid } of [supervisor, worker]) assert.notEqual(inMemory(pid, SECRET), true);
      assert.deepEqual(worker.environ.filter(Boolean).map((item) => item.split('=')[0]).sort(), ['ASAN_OPTIONS', 'UBSAN_OPTIONS']);
    });
  }

  test(`a value given to cubby ${name} is on no command line`, async (world) => {
    assert.equal(await start(world, ['--env', `GIVEN=${SECRET}`]), SECRET);
    assert.ok(keepers(world).length >= 2);
    for (const one of world.processes()) assert.ok(!one.args.join().includes(SECRET), one.args.join(' '));
  });
}

test('an empty flag is refused, and an empty variable drops no protection', async (world) => {
  for (const flag of ['project', 'hide', 'read', 'env', 'web-ports', 'container-cap-drop', 'container-security-opt', 'workdir'])
    await world.refuse(['run', `--${flag}`, '', '--', 'true'], new RegExp(`--${flag} is empty, perhaps from a shell variable`));
  await world.refuse(['mcp', '--project='], /--project is empty/);
  await world.refuse(['run', '--hide', ' , ', '--', 'true'], /--hide is empty/);
  await world.refuse(['wrap', '--allow-host', ',', '--', 'true'], /--allow-host is empty/);
  await world.ok(['run', '--allow-host', '', '--env', 'NAME=', '--', 'true']);

  world.write('app/notes', '');
  world.write('app/users.db', '');
  world.write('home/.config/cubby/config.ini', 'hide = *.db\n');
  assert.equal(await world.ok(['run', '--project', 'app', '--', 'ls'], { env: { CUBBY_HIDE: '' } }), 'notes\n');
});
