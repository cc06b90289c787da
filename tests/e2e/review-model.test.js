// Random file operations run both in a sandbox and in a plain folder. The patch, and the apply,
// must each turn the host's copy into that folder. TEST_SEED and TEST_RUNS choose other runs.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { Project, git, tree } from '../lib/project.js';
import { CUBBY, assert, seeded, test } from '../lib/world.js';

const NAMES = ['a', 'b', 'c', 'a.b', "'with space'", "$'\\xff\\n\"\\\\'", 'é'];
const FIRST_SEED = Number(process.env.TEST_SEED ?? 1);
const RUNS = Number(process.env.TEST_RUNS ?? 3);

/** A script in which any line may fail, as long as it fails everywhere. */
function operations(random, count) {
  const name = () => random.pick(NAMES.slice(0, random() < 0.6 ? 3 : undefined));
  const path = () => Array.from({ length: 1 + random.below(3) }, name).join('/');
  const binary = () => `printf '\\0${Array.from({ length: random.below(200) }, () => `\\${random.below(256).toString(8)}`).join('')}'`;
  const content = () => random.pick([
    () => `seq ${random.below(5)} ${random.below(900)}`, binary, () => ':', () => "printf 'no newline'",
    () => "printf 'dos\\r\\n-- x\\r\\n\\351\\n'", () => `{ ${binary()}; seq 3000; }`,
  ])();
  // Links lead to a name that nothing has, so that no operation depends on following one.
  const kinds = [
    () => `p=${path()}; mkdir -p "$(dirname "$p")"; [ -L "$p" ] || ${content()} > "$p"`,
    () => `p=${path()}; rm -rf "$p"; mkdir -p "$(dirname "$p")"; ${content()} > "$p"`,
    () => `any f; ${content()} >> "$p"`,
    () => `any f; sed -i '${1 + random.below(40)}d' "$p"`,
    () => `any f; chmod ${random.pick(['755', '644'])} "$p"`,
    () => 'any f; touch -c "$p"',
    () => `any ${random.pick(['f', 'l', 'd'])}; rm -rf "$p"`,
    () => `any ${random.pick(['f', 'l', 'd'])}; mv -T "$p" ${path()}`,
    () => `any ${random.pick(['f', 'l', 'd'])}; [ "$p" ] && rm -rf "$p" && ln -s target${random.below(3)} "$p"`,
    () => `any ${random.pick(['f', 'l', 'd'])}; [ "$p" ] && rm -rf "$p" && mkdir "$p" && ${content()} > "$p"/${name()}`,
    () => `any d; ${content()} > "\${p:-.}"/new${random.below(3)}`,
  ];
  const lines = Array.from({ length: count }, () => `n=${random.below(1000)}; ${random.pick(kinds)()}`);
  return `set +e; export LC_ALL=C; exec 2>/dev/null
    any() { mapfile -d '' all < <(find . -mindepth 1 -type $1 -print0 | sort -z); p=; [ "$all" ] && p=\${all[n % \${#all[@]}]}; }
    ${lines.join('\n')}
    find . -mindepth 1 -type d -empty -delete; true`;
}

/** Names what waits to be named. Only a shell can pass a name that is not UTF-8. */
async function applyAll(world) {
  const { changes } = JSON.parse(await world.ok(['diff', '--json', 'box']));
  const named = changes.filter((one) => one.caution).map((one) => `$'${one.path.replace(/\\(?!x)/g, '\\\\')}'`);
  return execFileSync('bash', ['-c', `"$0" apply box . ${named.join(' ')}`, CUBBY], { env: world.env, stdio: 'pipe' }).length;
}

for (let seed = FIRST_SEED; seed < FIRST_SEED + RUNS; seed++) {
  test(`diff then apply reproduces the sandbox's tree, seed ${seed}`, async (world) => {
    const random = seeded(seed * 7919);
    const project = new Project(world);
    const [model, patched] = [world.path('model'), world.path('patched')];
    const run = (cwd, input) => execFileSync('bash', { cwd, input });
    const copy = (to) => execFileSync('cp', ['-a', project.dir, to]);
    run(project.dir, operations(random, 80));
    copy(model);
    await project.open();
    let changed = 0;
    for (let round = 0; round < 3; round++) {
      const layered = random() < 0.5;
      if (random() < 0.5) await world.ok(['restart', 'box']);
      for (let step = 0; step < 2; step++) {
        const script = operations(random, 20);
        run(model, script);
        await project.sh(script);
        if (!step && layered) await world.ok(['checkpoint', 'box', `round${round}`]);
      }
      const inside = world.path(`inside${round}`);
      await world.ok(['cp', 'box:.', inside]);
      assert.deepEqual(tree(inside), tree(model), 'the sandbox');

      const diff = await world.cli(['diff', 'box']);
      assert.equal(diff.status, 0);
      assert.doesNotMatch(diff.stderr, /Left out|changed on the host/);
      changed += (await project.changes()).length;
      fs.rmSync(patched, { recursive: true, force: true });
      copy(patched);
      git(patched, ['apply', '--allow-empty'], diff.bytes);
      assert.deepEqual(tree(patched), tree(model), 'git apply');

      const before = tree(project.dir, { everything: true });
      if (await applyAll(world)) await world.ok(['apply', '--undo', 'box']);
      assert.deepEqual(tree(project.dir, { everything: true }), before, 'undo');
      await applyAll(world);
      assert.deepEqual(tree(project.dir), tree(model), 'cubby apply');
      assert.deepEqual(await project.changes(), []);
    }
    assert.ok(changed > 10);
  });
}
