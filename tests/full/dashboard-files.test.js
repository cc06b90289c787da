// The dashboard in Chromium: files, checkpoints, and a project's changes.
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import { MARKUP, WAYS, assertOnlyText, openApp, openStandalone, sh } from '../lib/dashboard.js';
import { Project, git } from '../lib/project.js';
import { assert, eventually, test } from '../lib/world.js';

const GIF = 'R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7';

for (const [way, open] of WAYS) {
  test(`${way}: files are viewed, paged, followed, downloaded and uploaded`, async (world) => {
    await world.ok(['create', 'box']);
    await sh(world, 'box', String.raw`mkdir src many; echo '${MARKUP}' >src/app.py; ln -s src shortcut; base64 -d <<<${GIF} >dot.gif
      echo inside >'${MARKUP}'$'\xe2\x80\xae\n\xff'; printf '%%PDF-1.4' >paper.pdf; seq 750000 >big.log; touch many/{1001..2201}
      printf 'name;note\r\nRen\xe9;"a;""b"""\r\n' >latin.csv; printf '\xff\xfeh\0i\0' >wide.txt
      echo '<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1" onload="alert(1)"/>' >active.svg`);
    const ui = await open(world);
    const visit = async (...names) => {
      await ui.press('workspace');
      for (const name of names) await ui.pane.getByText(name, { exact: true }).click();
    };
    await ui.tab('Files');
    for (const [names, shown] of [[['shortcut', 'app.py'], MARKUP], [[`${MARKUP}\\u202e\\x0a\\xff`], 'inside'], [['latin.csv'], /René\s+a;"b"/], [['wide.txt'], /^hi$/m]]) {
      await visit(...names);
      await ui.sees(shown, ui.pane);
    }
    for (const name of ['dot.gif', 'active.svg']) {
      await visit(name);
      await eventually(() => ui.pane.getByRole('img').evaluate((image) => image.naturalWidth === 1), name);
    }
    await visit('many');
    await ui.press('Show more');
    await ui.pane.getByText('2201', { exact: true }).waitFor();
    await visit('big.log');
    await ui.press('End of the file');
    await ui.sees('\n750000\n', ui.pane);
    await ui.pane.getByLabel('Follow').check();
    await sh(world, 'box', 'echo the latest >>big.log');
    await ui.sees('750000\nthe latest', ui.pane);

    assert.equal(`${(await ui.download('Download'))[1]}`, await sh(world, 'box', 'cat big.log'));
    await visit('paper.pdf');
    assert.deepEqual(await ui.download('Download it'), ['paper.pdf', Buffer.from('%PDF-1.4')]);
    await visit('src');
    const [name, archive] = await ui.download('Download');
    assert.deepEqual([name, `${execFileSync('tar', ['-xzO', 'src/app.py'], { input: archive })}`], ['src.tar.gz', `${MARKUP}\n`]);

    await ui.pane.locator('.dropzone').evaluate((zone) => {
      const dataTransfer = new globalThis.DataTransfer();
      dataTransfer.items.add(new File(['dropped'], 'app.py'));
      zone.dispatchEvent(new globalThis.DragEvent('drop', { dataTransfer, bubbles: true, cancelable: true }));
    });
    await ui.sees('Replace app.py?', ui.dialog);
    await ui.agree('Replace');
    await ui.sees('Uploaded 1 file');
    const buffer = randomBytes(2_500_000), [chooser] = await Promise.all([ui.page.waitForEvent('filechooser'), ui.press('Upload')]);
    await chooser.setFiles({ name: "it's \\x41 $large", mimeType: 'text/plain', buffer });
    await ui.sees(/large\s+2.4 MiB/, ui.pane);
    assert.equal(await sh(world, 'box', String.raw`cat src/app.py; base64 -w0 src/it\'s\ \\x41*; ls -A /tmp`), `dropped${buffer.toString('base64')}`);
    await assertOnlyText(ui);
  });

  test(`${way}: checkpoints are saved, replaced, restored, forked and deleted`, async (world) => {
    const ui = await open(world), box = await (ui.server ?? await world.mcp()).create({ sandbox_id: 'box', temporary: false });
    const save = async () => {
      await ui.press('Save a checkpoint');
      await ui.dialog.getByLabel('Name', { exact: true }).fill('early');
    };
    await ui.tab('Checkpoints');
    await save();
    await ui.agree('Save');
    await box.sh('touch kept');
    await save();
    await ui.dialog.getByLabel('Replace the checkpoint').check();
    await ui.agree('Save');
    await box.sh('touch later');
    await ui.press('Restore early');
    await ui.agree('Restore');
    assert.equal(await box.sh('ls'), 'kept\n');
    await ui.press('Fork early');
    await ui.dialog.getByLabel('Name').fill('twin');
    await ui.agree('Create');
    assert.equal(await ui.run('ls'), 'kept');
    await ui.choose('box');
    await ui.tab('Checkpoints');
    await ui.press('Delete checkpoint early');
    await ui.agree('Delete');
    await ui.sees('No checkpoints', ui.pane);
  });
}

const FILES = { 'a.lock': '', 'résumé.md': 'one\r\ntwo\r\n', 'old-name': 'moved\n', both: 'base\n', '.gitignore': '*.log\n' };

test('a person reviews, applies, undoes, syncs and fetches, and gets only what was shown', async (world) => {
  const project = await new Project(world, FILES).commit().open(String.raw`seq 6000 >a.lock; sed -i 's|two|${MARKUP}|' résumé.md; mv old-name new-name
    echo theirs >both; mkdir -p .github/workflows; echo on >.github/workflows/ci.yml`);
  project.write('both', 'mine\n');
  const ui = await openStandalone(world);
  await ui.tab('Changes');
  await ui.sees(/Held back[^]*cannot be merged[^]*renamed\s+old-name → new-name/, ui.pane);
  await ui.pane.getByText('résumé.md').click();
  await ui.sees(`one\n-two\n+${MARKUP}`, ui.pane);
  await ui.press('Apply');
  await ui.dialog.getByRole('combobox').selectOption('Keep my version');
  await project.sh(String.raw`printf 'unseen\r\n' >>résumé.md`);
  await ui.press('Apply', ui.dialog);
  await ui.sees('no longer those that were shown', ui.dialog);
  assert.equal(project.read('a.lock'), '');
  await ui.agree('Cancel');
  await ui.sees(/changed again[^]*\+unseen/, ui.pane);
  await ui.press('Apply');
  await ui.sees('Changed again after you opened it: résumé.md', ui.dialog);
  await ui.dialog.getByRole('combobox').selectOption('Keep my version');
  await ui.agree('Apply');
  assert.deepEqual([project.read('both'), project.read('new-name'), fs.existsSync(project.path('.github'))], ['mine\n', 'moved\n', false]);
  await ui.sees('1 changed file', ui.pane);
  await ui.press('Apply');
  await ui.dialog.getByRole('checkbox').check();
  await ui.agree('Apply');
  assert.equal(project.read('.github/workflows/ci.yml'), 'on\n');
  await ui.press('Undo the last apply');
  await ui.agree('Undo');
  assert.equal(fs.existsSync(project.path('.github/workflows/ci.yml')), false);

  project.write('later', 'from the host\n');
  await ui.press('Sync from your project');
  await ui.agree('Sync');
  await project.sh('test -e later; rm -r .github; git -c user.name=a -c user.email=a@example.invalid commit -q --allow-empty -m inside');
  await ui.press('Fetch');
  await ui.sees('Fetched');
  assert.equal(git(project.dir, ['log', '-1', '--format=%s', 'cubby/box']).trim(), 'inside');
  await assertOnlyText(ui);
});

test('the page hides no edit, and applies or undoes nothing that its dialog left out', async (world) => {
  const notes = 'a\nb\nc\nd\ne\nf\ng\nh\n';
  const project = await new Project(world, { 'build.sh': 'make\n', 'notes.md': notes, both: 'old\n', '.claude': 'file\n', 'src/x.c': 'old\n' }).commit()
    .open(String.raw`printf 'upload # \377\n' >>build.sh; mv notes.md AGENTS.md; echo theirs >both; rm .claude; mkdir .claude src/objects
      echo {} >.claude/settings.json; echo new >src/x.c; echo >src/HEAD`);
  project.write('both', 'mine\n');
  project.write('notes.md', `${notes}mine\n`);
  const ui = await openStandalone(world);
  await ui.tab('Changes');
  await ui.pane.getByText('build.sh').click();
  await ui.sees(String.raw`+upload # \xff`, ui.pane);
  const begin = async () => {
    await ui.press('Apply');
    await ui.dialog.getByRole('combobox').selectOption("Take the sandbox's side");
  };
  const refused = async (verb, why) => {
    await ui.press(verb, ui.dialog);
    await ui.sees(why, ui.dialog);
    await ui.agree('Cancel');
  };
  await begin();
  await refused('Apply', "your changes to 'notes.md' now conflict");
  await begin();
  await project.sh('rmdir src/objects');
  await refused('Apply', 'no longer those that were shown');
  assert.deepEqual([project.read('src/x.c'), project.read('notes.md')], ['old\n', `${notes}mine\n`]);

  await project.sh('rm src/HEAD');
  await eventually(async () => !(await ui.pane.textContent()).includes('HEAD'), 'the new list');
  await begin();
  for (const name of [/^Also AGENTS.md,/, /^Also .claude,/]) await ui.dialog.getByLabel(name).check();
  await ui.agree('Apply');
  assert.deepEqual([project.read('AGENTS.md'), fs.existsSync(project.path('.claude'))], [`${notes}mine\n`, false]);

  await ui.press('Undo the last apply');
  await ui.sees('build.sh', ui.dialog);
  await world.ok(['apply', 'box', '.claude']);
  await refused('Undo', 'no longer the one that was shown');
  assert.equal(project.read('.claude/settings.json'), '{}\n');
});

test('an app tells the truth about what differs, cannot apply, and prints commands that work', async (world) => {
  const project = await new Project(world, { ...FILES, '.env': 'KEY=1\n' }).commit()
    .open('git checkout -qb topic; git -c user.name=a -c user.email=a@example.invalid commit -q --allow-empty -m x; echo KEY=2 >.env; truncate -s 110M huge');
  const ui = await openApp(world, ['--project', project.dir]);
  await ui.tab('Changes');
  await ui.sees(/modified\s+\.env\s+Commits that[^]*HEAD[^]*Left out\s+huge\s+it is too large/, ui.pane);
  await project.sh('mkdir new; for i in $(seq 621); do echo $i >new/$i; done');
  await ui.sees('622 changed files', ui.pane);
  assert.equal(await ui.pane.getByRole('button', { name: 'Apply' }).count(), 0);
  for (const action of ['apply', 'undo', 'fetch', 'sync', 'answer']) await ui.server.refuse('sandbox_page', { action, sandbox_id: 'box' }, /^denied: only the user/);
  const line = await ui.pane.locator('.toolbar code').first().innerText();
  execFileSync('sh', ['-c', `cubby() { '${world.program}' "$@"; }; ${line}`], { env: { PATH: world.env.PATH, HOME: world.home }, stdio: 'ignore' });
  assert.equal(project.read('new/621'), '621\n');
});
