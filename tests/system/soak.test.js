// Many sandboxes through one state directory, while processes are killed, the disk fills and
// descriptors run out. TEST_SANDBOXES says how many, and TEST_SEED picks the faults.
import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { assertNothingRuns, assertSweptByNextStart, cgroupsOf } from '../lib/leftovers.js';
import { ERAS, assert, eventually, seeded, sleep, test } from '../lib/world.js';

const SANDBOXES = Number(process.env.TEST_SANDBOXES ?? 600);
const ROUND = 50;
const DISK_MIB = 64;

/** Moves the state directory to a small file system, in a mount namespace that cubby then runs in. */
async function smallDisk(world) {
  fs.mkdirSync(world.state);
  const holder = spawn('unshare', ['--mount', 'sh', '-c',
    `mount -t tmpfs -o size=${DISK_MIB}m,mode=700 none "$0" && echo && exec cat`, world.state]);
  await once(holder.stdout, 'data');
  world.prefix = ['nsenter', '--mount', '--target', `${holder.pid}`];
  world.state = `/proc/${holder.pid}/root${world.state}`;
  world.cleanups.push(async () => {
    await world.cli(['rm', '--discard', ...world.stored('sandboxes')]);
    holder.kill();
  });
  const { blocks, bsize } = fs.statfsSync(world.state);
  assert.equal(blocks * bsize, DISK_MIB << 20);
  return holder;
}

function attempt(action) {
  try {
    action();
  } catch (error) {
    assert.match(`${error.code ?? error.stderr}`, /ESRCH|ENOSPC|No such process/);
  }
}

/** Each strikes once, and may return what ends it. */
const FAULTS = {
  none() {},
  server: ({ server }) => attempt(() => process.kill(server.pid, 'SIGKILL')),
  process({ world, random }) {
    const victim = random.pick(world.processes().filter((one) => /^cubby-(keeper|worker|guest)$/.test(one.name)));
    if (victim) attempt(() => process.kill(victim.pid, 'SIGKILL'));
  },
  disk({ world }) {
    attempt(() => fs.writeFileSync(`${world.state}/ballast`, Buffer.alloc(DISK_MIB << 20)));
    return () => fs.rmSync(`${world.state}/ballast`, { force: true });
  },
  descriptors({ server, random }) {
    const limit = (soft) => attempt(() => execFileSync('prlimit', ['--pid', `${server.pid}`, `--nofile=${soft}:`], { stdio: 'pipe' }));
    limit(8 + random.below(40));
    return () => limit(1024);
  },
};

function ownCgroups() {
  const folders = fs.readFileSync('/proc/self/cgroup', 'utf8').trim().split('\n')
    .map((line) => line.split(':')).map(([, name, path]) => `/sys/fs/cgroup/${name}${path}`);
  return folders.filter((folder) => fs.existsSync(folder)).flatMap((folder) =>
    fs.readdirSync(folder).filter((name) => /^cubby-\w+$/.test(name)).map((name) => `${folder}/${name}`));
}

test(`${SANDBOXES} sandboxes under faults lose no acknowledged write and leave nothing`, { timeout: 600_000 + SANDBOXES * 500 }, async (world, t) => {
  const random = seeded();
  const holder = await smallDisk(world);
  const mounts = () => fs.readFileSync(`/proc/${holder.pid}/mountinfo`, 'utf8').split('\n').filter((line) => line.includes(world.dir));
  const [mountsBefore, cgroupsBefore, cgroups] = [mounts(), ownCgroups(), new Set()];
  const counts = { made: 0, writes: 0, failed: Object.fromEntries(Object.keys(FAULTS).map((name) => [name, 0])) };
  await world.ok(['create', 'ledger']);

  for (let round = 0; counts.made < SANDBOXES; round++) {
    assert.ok(round < SANDBOXES, 'no progress');
    const server = await world.mcp([], { client: ERAS.legacy });
    const fault = Object.keys(FAULTS)[round % Object.keys(FAULTS).length];
    const acknowledged = [];
    const call = async (tool, args) => {
      const result = await server.raw(tool, args).catch((error) => assert.equal(fault, 'server', `${error}`));
      const value = result && !result.isError && JSON.parse(result.content[0].text);
      if (value && !value.exit_code) return value;
      assert.notEqual(fault, 'none', `${tool} failed with no fault: ${result?.content[0].text}`);
      counts.failed[fault]++;
    };
    const work = async (index) => {
      const name = `${round}-${index}`;
      if (index % 5) {
        const outcome = await call('sandbox_run', { command: `cat /used 2>/dev/null; echo ${name} | tee /used` });
        if (outcome) assert.equal(outcome.stdout, `${name}\n`);
        counts.made += !!outcome;
        return;
      }
      const box = await call('sandbox_create', { temporary: random() < 0.5, sandbox_id: name });
      counts.made += !!box;
      if (await call('sandbox_write_files', { sandbox_id: 'ledger', files: [{ path: name, content: name.repeat(2000) }] })) acknowledged.push(name);
      if (box) await call('sandbox_destroy', { sandbox_id: name });
    };

    let next = 0, striking;
    const strikeAt = random.below(ROUND - 10);
    const strike = async () => {
      await sleep(random() * 10);
      for (const folder of cgroupsOf(world)) cgroups.add(folder);
      const mend = FAULTS[fault]({ world, server, random });
      await sleep(100);
      mend?.();
    };
    await Promise.all(Array.from({ length: 3 }, async () => {
      for (let index; (index = next++) < ROUND; await work(index)) if (index === strikeAt) striking = strike();
    }));
    await striking;
    await server.close();

    const found = await world.ok(['exec', 'ledger', 'sh', '-c', 'cat "$@" </dev/null; rm -f -- *', 'sh', ...acknowledged]);
    assert.ok(found === acknowledged.map((name) => name.repeat(2000)).join(''), `round ${round} (${fault}) lost a write`);
    counts.writes += acknowledged.length;
    for (const id of world.stored('sandboxes').filter((name) => /^\d/.test(name))) await world.cli(['rm', id]);
  }
  t.diagnostic(JSON.stringify(counts));
  for (const fault of ['server', 'disk', 'descriptors']) assert.ok(counts.failed[fault] > 0 || SANDBOXES < 5000, `${fault} never bit`);
  assert.ok(counts.failed.server > 0 && counts.writes > 0);

  await world.ok(['rm', 'ledger']);
  await eventually(() => !world.processes().length, 'the keepers to end');
  await assertSweptByNextStart(world);
  await assertNothingRuns(world, [...cgroups]);
  assert.deepEqual(mounts(), mountsBefore);
  // Only a run that has the machine to itself can tell whose the others are.
  if (process.env.TEST_SANDBOXES) assert.deepEqual(ownCgroups(), cgroupsBefore);
});
