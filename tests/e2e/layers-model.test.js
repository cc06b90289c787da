// Random file operations, checkpoints, restores and forks, against plain folders on the host.
import { spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { busybox, file, importLayers } from '../lib/images.js';
import { assert, eventually, seeded, test } from '../lib/world.js';

const SEED = Number(process.env.TEST_SEED ?? 1);
const STEPS = Number(process.env.TEST_STEPS ?? 70);

// The same program makes the changes and describes the result on both sides. It calls rename()
// itself, because mv would hide an EXDEV by copying. An operation's error is part of the result.
const PROGRAM = `
import json, os, shutil, stat, sys
def write(path, text, mode):
    with open(path, mode) as file: file.write(text)
def renew(path, text):
    shutil.rmtree(path); os.mkdir(path); write(path + '/a', text, 'w')
ACTIONS = {
    'write': lambda path, text: write(path, text, 'w'),
    'append': lambda path, text: write(path, text, 'a'),
    'mkdir': os.makedirs, 'unlink': os.unlink, 'rmdir': os.rmdir, 'rmtree': shutil.rmtree,
    'renew': renew, 'rename': os.rename, 'chmod': os.chmod, 'truncate': os.truncate,
    'symlink': lambda path, text: os.symlink('nowhere-' + text, path),
    'xattr': lambda path, text: os.setxattr(path, 'user.note', text.encode()),
}
def describe(path):
    mode = os.lstat(path).st_mode
    if stat.S_ISLNK(mode): return os.readlink(path)
    notes = [os.getxattr(path, name).decode() for name in os.listxattr(path) if name == 'user.note']
    if stat.S_ISDIR(mode):
        return [mode, notes, {name: describe(path + '/' + name) for name in os.listdir(path)}]
    with open(path) as file: return [mode, notes, file.read()]
os.umask(0o022)
errors = []
for action, *args in json.load(sys.stdin):
    try: ACTIONS[action](*args); errors.append(0)
    except OSError as error: errors.append(error.errno or 'refused')
print(json.dumps({'errors': errors, 'tree': describe('.')[2]}))
`;

function onHost(cwd, operations) {
  const result = spawnSync('/usr/bin/python3', ['-ISc', PROGRAM], { cwd, input: JSON.stringify(operations) });
  assert.equal(result.status, 0, `${result.stderr}`);
  return JSON.parse(result.stdout);
}

async function inSandbox(box, operations) {
  const outcome = await box.call('sandbox_run', {
    args: ['/usr/bin/python3', '-ISc', PROGRAM], stdin: JSON.stringify(operations), max_output_bytes: 1 << 20,
  });
  assert.equal(outcome.exit_code, 0, outcome.stderr);
  return JSON.parse(outcome.stdout);
}

function copy(from, to) {
  fs.rmSync(to, { recursive: true, force: true });
  assert.equal(spawnSync('cp', ['-a', from, to]).status, 0);
  return to;
}

/** Few names, so that operations keep meeting what earlier layers hold. */
function randomOperations(random, count) {
  const path = () => Array.from({ length: 1 + random.below(3) }, () => random.pick(['a', 'b', 'c', 'é d'])).join('/');
  const text = () => `${random.below(1e6)}`;
  const kinds = [
    [6, () => ['write', path(), text()]], [3, () => ['append', path(), text()]], [5, () => ['mkdir', path()]],
    [3, () => ['unlink', path()]], [1, () => ['rmdir', path()]], [1, () => ['rmtree', path()]],
    [1, () => ['renew', path(), text()]], [8, () => ['rename', path(), path()]],
    [2, () => ['chmod', path(), random.pick([0o700, 0o750, 0o755])]], [1, () => ['truncate', path(), 2]],
    [1, () => ['symlink', path(), text()]], [1, () => ['xattr', path(), text()]],
  ].flatMap(([weight, make]) => Array(weight).fill(make));
  return Array.from({ length: count }, () => random.pick(kinds)());
}

for (const withProject of [false, true]) {
  test(`checkpoints, restores and forks match plain folders, ${withProject ? 'over' : 'without'} a project (seed ${SEED})`, async (world) => {
    const random = seeded(SEED * 2 + withProject);
    const project = world.path('project');
    fs.mkdirSync(project);
    const original = onHost(project, withProject ? randomOperations(random, 80) : []).tree;
    const server = await world.mcp(withProject ? ['--project', project] : []);
    let serial = 0;
    const modelOf = (folder) => copy(folder, world.path(`model-${serial++}`));
    const live = [{ box: await server.create(), model: modelOf(project), saved: new Map() }];
    const compare = async ({ box, model }, operations) =>
      assert.deepEqual(await inSandbox(box, operations), onHost(model, operations), JSON.stringify(operations));

    for (let step = 0; step < STEPS; step++) {
      // Mostly the newest, so that one history gets long enough for its layers to merge.
      const one = random() < 0.85 ? live.at(-1) : random.pick(live);
      await compare(one, randomOperations(random, 14));
      const dice = random(), name = random.pick([...one.saved.keys()].slice(-3));
      if (dice < 0.7) {
        await one.box.call('sandbox_checkpoint', { name: `c${step}` });
        one.saved.set(`c${step}`, modelOf(one.model));
      } else if (dice < 0.8 && name) {
        await one.box.call('sandbox_restore', { name });
        copy(one.saved.get(name), one.model);
      } else if (dice < 0.85 && name) {
        await one.box.call('sandbox_checkpoint', { name, delete: true });
        one.saved.delete(name);
      } else {
        const at = random() < 0.5 && name;
        const box = await server.create({ from: at ? `${one.box.id}@${at}` : one.box.id });
        live.push({ box, model: modelOf(at ? one.saved.get(at) : one.model), saved: new Map() });
        if (live.length > 3) await live.shift().box.call('sandbox_destroy', { discard: true });
      }
    }
    for (const one of live) {
      await compare(one, []);
      for (const [name, model] of one.saved) {
        await one.box.call('sandbox_restore', { name });
        await compare({ box: one.box, model }, []);
      }
    }
    assert.deepEqual(onHost(project, []).tree, original);
  });
}

test("an image's files stay deleted or moved through merges and a fork", async (world) => {
  await importLayers(world, 'tiny', [[...busybox(), file('opt/gone'), file('opt/tree/kept', 'kept\n')]]);
  const server = await world.mcp(['--image', 'tiny']);
  const box = await server.create();
  await box.sh('rm /opt/gone; mv /opt/tree /opt/moved; mkdir /opt/own; chown 7:7 /opt/own');
  const look = (one) => one.sh('find /opt | sort; cat /opt/moved/kept; stat -c %u:%g:%a:%Y /opt/own');
  const before = await look(box);
  assert.match(before, /^\/opt\n\/opt\/moved\n\/opt\/moved\/kept\n\/opt\/own\nkept\n/);
  for (let i = 0; i < 18; i++) {
    await box.sh(`touch ${i}`);
    await box.call('sandbox_checkpoint', { name: 'latest', replace: true });
  }
  await eventually(() => world.stored('frozen').length <= 3, 'the layers to be merged');
  assert.equal(await look(await server.create({ from: box.id })), before);
});
