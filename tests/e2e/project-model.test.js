// The host and its sandboxes work on one repository in a random order. Every apply, undo and sync
// must give what `git merge-tree` gives. TEST_SEED and TEST_RUNS choose other runs.
import { execFileSync, spawnSync } from 'node:child_process';
import fs from 'node:fs';
import { Project, git } from '../lib/project.js';
import { assert, seeded, test } from '../lib/world.js';

const FIRST_SEED = Number(process.env.TEST_SEED ?? 1);
const RUNS = Number(process.env.TEST_RUNS ?? 3);
const STEPS = 70;
const NAMES = ['a', 'b', 'd/c', 'd/e/f'];
const LINES = 30;
/** Prints each file's name, mode and text, each with a NUL. */
const DUMP = String.raw`find . -name .git -prune -o -type f -printf '%P\0%M\0' -exec cat {} \; -printf '\0'`;

/** A state of the files, as { path: mode and text }. */
function parse(dump) {
  const parts = dump.split('\0'), files = {};
  for (let i = 0; i + 2 < parts.length; i += 3) files[parts[i]] = `${parts[i + 1][3] === 'x' ? 755 : 644}${parts[i + 2]}`;
  return files;
}

/** `into`, with what `from` has at those paths. */
function overlay(into, from, paths) {
  return Object.fromEntries(Object.entries({ ...into, ...Object.fromEntries(paths.map((path) => [path, from[path]])) }).filter(([, file]) => file));
}

function mergeWithGit(scratch, base, ours, theirs) {
  const commit = (name, files, parent) => `reset refs/heads/${name}\ncommit refs/heads/${name}\nmark :${parent ? 2 : 1}\n` +
    `committer t <t@example.invalid> 0 +0000\ndata ${name.length}\n${name}\n${parent ? 'from :1\n' : ''}deleteall\n` +
    Object.entries(files).map(([path, file]) => `M ${file.slice(0, 3)} inline ${path}\ndata ${file.length - 3}\n${file.slice(3)}\n`).join('');
  git(scratch, ['fast-import', '--force', '--quiet'], commit('base', base) + commit('ours', ours, true) + commit('theirs', theirs, true));
  const { stdout } = spawnSync('git', ['merge-tree', '--name-only', '--no-messages', 'ours', 'theirs'], { cwd: scratch, encoding: 'utf8' });
  const [merged, ...conflicts] = stdout.trim().split('\n');
  git(scratch, ['read-tree', '-u', '--reset', merged]);
  return { conflicts, files: parse(execFileSync('sh', ['-c', DUMP], { cwd: scratch, encoding: 'utf8' })) };
}

class Model {
  constructor(world, random) {
    Object.assign(this, { world, random, serial: 0, boxes: [], counts: {} });
    this.project = new Project(world, Object.fromEntries(NAMES.map((name) => [name, this.fresh()]))).commit();
    this.project.git('branch', 'other');
    this.scratch = world.path('scratch');
    fs.mkdirSync(this.scratch);
    git(this.scratch, ['init', '-q']);
  }

  /** No line is ever written twice, so a lost one shows, and no file looks like another's rename. */
  fresh() {
    return Array.from({ length: LINES }, () => `${(++this.serial * 2654435761).toString(36)}\n`).join('');
  }

  edit() {
    const { random } = this, name = random.pick(NAMES), line = 1 + random.below(LINES), text = `edit ${++this.serial}`;
    const added = `d/new${this.serial}`, roll = random();
    if (roll < 0.75) return `sed -i '${line}${random.pick([`c${text}`, `a${text}`, 'd'])}' ${name}`;
    if (roll < 0.83) return `chmod ${random.pick([755, 644])} ${name}`;
    return roll < 0.97 ? `mkdir -p d; printf '${this.fresh()}' > ${added}` : `rm ${name}`;
  }

  host(script) {
    const env = { PATH: process.env.PATH, GIT_CONFIG_NOSYSTEM: '1', GIT_AUTHOR_NAME: 'test', GIT_COMMITTER_NAME: 'test', EMAIL: 'test@example.invalid' };
    return spawnSync('sh', ['-c', script], { cwd: this.project.dir, env, encoding: 'utf8' }).stdout;
  }

  inside(box, script) {
    return this.world.ok(['exec', box.id, '--', 'sh', '-c', `${script}\ntrue`]);
  }

  async sides(box) {
    return { host: parse(this.host(DUMP)), own: parse(await this.inside(box, DUMP)) };
  }

  merge(kind, ...states) {
    const result = mergeWithGit(this.scratch, ...states), key = `${kind}${result.conflicts.length ? ' with a conflict' : ''}`;
    this.counts[key] = (this.counts[key] ?? 0) + 1;
    return result;
  }

  async apply(box) {
    const { host, own } = await this.sides(box), { files, conflicts } = this.merge('apply', box.ancestor, host, own);
    await this.world.ok(['diff', box.id]);
    let expected = files;
    if (conflicts.length) {
      await this.project.refuse(['apply', box.id], new RegExp(`conflicting changes to ${conflicts.map((path) => `'${path}'`).join(', ')}\\.`));
      if (this.random() < 0.5) return;
      expected = overlay(files, host, conflicts);
    }
    await this.world.ok(['apply', box.id, ...conflicts.length ? ['--keep-host'] : []]);
    assert.deepEqual(await this.sides(box), { host: expected, own });
    const paths = Object.keys({ ...own, ...box.ancestor }).filter((path) => own[path] !== box.ancestor[path]);
    if (paths.length) box.applies.push({ before: host, after: expected, ancestor: box.ancestor, taken: own, paths });
    box.ancestor = own;
  }

  async undo(box) {
    const last = box.applies.at(-1), args = ['apply', '--undo', box.id];
    if (!last) return this.project.refuse(args, /no apply/);
    const { host, own } = await this.sides(box), { files, conflicts } = this.merge('undo', last.after, host, last.before);
    if (conflicts.length) return this.project.refuse(args, /an undo would lose/);
    await this.world.ok(args);
    assert.deepEqual(await this.sides(box), { host: files, own });
    const back = mergeWithGit(this.scratch, last.taken, box.ancestor, overlay(last.taken, last.ancestor, last.paths));
    box.ancestor = overlay(back.files, last.ancestor, back.conflicts);
    box.applies.pop();
  }

  async sync(box) {
    const { host, own } = await this.sides(box), { files, conflicts } = this.merge('sync', box.ancestor, own, host);
    const { status, stderr } = await this.world.cli(['sync', box.id]);
    assert.equal(status, conflicts.length ? 1 : 0, stderr);
    assert.deepEqual(await this.sides(box), { host, own: overlay(files, own, conflicts) });
    box.ancestor = overlay(host, box.ancestor, conflicts);
  }

  async commit(box) {
    box.commits.push(...(await this.inside(box, 'git add -A; git commit -qm inside >/dev/null && git rev-parse HEAD')).split('\n').filter(Boolean));
  }

  async fork(box) {
    const id = `box${this.boxes.length}`;
    if (this.boxes.length === 3) return;
    await this.world.ok(['create', '--from', box.id, id]);
    this.boxes.push({ id, ancestor: box.ancestor, applies: [], commits: [...box.commits] });
  }

  step() {
    const box = this.random.pick(this.boxes), times = (count, action) => Array(count).fill(action);
    return this.random.pick([
      ...times(4, () => this.host(this.edit())),
      () => this.host('git add -A; git commit -qm host'),
      () => this.host(`git checkout ${this.random.pick(['main', 'other', '-- a'])}`),
      () => this.host(this.random.pick(['git stash -u', 'git stash; git stash pop', 'git diff --quiet && git stash pop; git reset -q'])),
      ...times(5, () => this.inside(box, this.edit())),
      ...['commit', 'commit', 'sync', 'sync', 'fork', 'apply', 'apply', 'apply', 'undo', 'undo'].map((name) => () => this[name](box)),
    ])();
  }
}

for (let seed = FIRST_SEED; seed < FIRST_SEED + RUNS; seed++) {
  test(`applies, undos and syncs agree with git, and every commit comes home, seed ${seed}`, async (world, t) => {
    const model = new Model(world, seeded(seed * 7919));
    await model.project.open();
    model.boxes.push({ id: 'box', ancestor: parse(model.host(DUMP)), applies: [], commits: [] });
    for (let step = 0; step < STEPS; step++) await model.step();
    for (const box of model.boxes) {
      await model.sync(box);
      await model.apply(box);
      assert.equal(await model.inside(box, 'git fsck --no-dangling 2>&1'), '');
      await world.ok(['fetch', box.id]);
      const reachable = model.project.git('rev-list', '--all');
      for (const commit of box.commits) assert.ok(reachable.includes(commit), commit);
    }
    t.diagnostic(JSON.stringify(model.counts));
  });
}
