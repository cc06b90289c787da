// The dashboard in Chromium, standalone and as an MCP App: sandboxes, the terminal and jobs.
import { MARKUP, WAYS, assertOnlyText, listing, openStandalone, sh } from '../lib/dashboard.js';
import { Project } from '../lib/project.js';
import { assert, eventually, test } from '../lib/world.js';

for (const [way, open] of WAYS) {
  test(`${way}: creates, restarts, resets and deletes, and asks first`, async (world) => {
    const ui = await open(world);
    await ui.sees('No sandboxes yet');
    await ui.press('Create a sandbox');
    await ui.dialog.getByLabel('Name').fill('Not Valid');
    await ui.dialog.getByLabel('Lifetime').selectOption('Persistent');
    await ui.dialog.getByLabel('Memory').fill('1');
    await ui.press('Create', ui.dialog);
    await ui.sees(/Memory must be from 32 to \d+ MiB/, ui.dialog);
    await ui.dialog.getByLabel('Memory').fill('256');
    await ui.press('Create', ui.dialog);
    await ui.sees(/a-z/, ui.dialog.getByRole('alert'));
    await ui.dialog.getByLabel('Name').fill('first');
    await ui.agree('Create');
    assert.deepEqual((await listing(world)).map((one) => [one.sandbox_id, one.temporary]), [['first', false]]);
    await ui.sees(/first[^]*running · Offline · \d+[sm]/, ui.list);
    await ui.sees('of 256 MiB');

    const state = () => sh(world, 'first', 'ls; grep -lx sleep /proc/[0-9]*/comm 2>/dev/null | wc -l');
    await ui.run('touch kept; (sleep 600 &)');
    await eventually(async () => (await state()) === 'kept\n1\n', 'the background process');
    for (const [action, after] of [['Restart', 'kept\n0\n'], ['Reset', '0\n']]) {
      const before = await state();
      await ui.press(action);
      await ui.agree('Cancel');
      assert.equal(await state(), before);
      await ui.press(action);
      await ui.agree(action);
      assert.equal(await state(), after);
    }

    await (await world.mcp()).create({ sandbox_id: 'second', temporary: false });
    await ui.choose('second');
    await ui.press('Delete');
    await ui.page.keyboard.press('Escape');
    assert.equal((await listing(world)).length, 2);
    await ui.press('Delete');
    await ui.agree('Delete');
    assert.deepEqual(world.stored('sandboxes').filter((id) => ['first', 'second'].includes(id)), ['first']);
    await ui.sees('first', ui.frame.getByRole('main'));
    await world.ok(['rm', 'first']);
    await ui.sees('first is gone');
    await ui.press('Show the others');
    await ui.sees('No sandboxes yet');
    await assertOnlyText(ui);
  });

  test(`${way}: the terminal is a lasting shell, with prompts, a size and pasting`, async (world) => {
    await world.ok(['create', 'box']);
    const ui = await open(world);
    await ui.run('cd /tmp; kept=7; mkdir build src');
    await ui.enter('read -p "Name? " name; echo "hello $name"');
    await ui.sees(/^Name\?\s*$/m, ui.screen);
    await ui.enter('é');
    await ui.sees('hello é', ui.screen);
    await ui.paste('rm -rf build\nls -d src');
    await ui.page.keyboard.press('Enter');
    await ui.sees(/^src\s*$/m, ui.screen);
    assert.equal(await ui.run('echo $kept $PWD; ls -d build src 2>/dev/null'), '7 /tmp\nsrc');
    await ui.enter('echo asleep$((1)); sleep 600');
    await ui.sees('asleep1', ui.screen);
    await ui.page.keyboard.press('Control+c');
    await ui.enter('if ;');
    await ui.sees(/^bash: syntax error near unexpected token/m, ui.screen);

    await ui.shell();
    await ui.enter('busybox vi note');
    await ui.sees(/^~\s*$[^]*note/m, ui.screen);
    await ui.page.keyboard.type('iwritten in an editor');
    await ui.page.keyboard.press('Escape');
    await ui.sees(/^- note/m, ui.screen);
    await ui.enter(':wq');
    assert.equal(await ui.run('cat note'), 'written in an editor');
    const wide = Number(await ui.run('tput cols'));
    await ui.page.setViewportSize({ width: 1000, height: 760 });
    await eventually(async () => Number(await ui.run('tput cols')) < wide - 10, 'the new size');

    await ui.frame.evaluate(() => (globalThis.navigator.clipboard ?? {}).writeText = () => globalThis.alert('the clipboard was written'));
    assert.equal(await ui.run(String.raw`printf '\e]52;c;aGk=\a\e]8;;http://x\a%s\e]8;;\a\n' '${MARKUP}'`), MARKUP);
    await assertOnlyText(ui);
    await ui.press('End the shell');
    await ui.sees('No shell is running');
  });

  test(`${way}: jobs show whole, with their usage, and a double click stops only one`, async (world) => {
    const ui = await open(world), box = await (ui.server ?? await world.mcp()).create();
    const long = `printf -v held %40000000s; echo '${MARKUP}'; : ${'x'.repeat(300)} end; for ((SECONDS = 0; SECONDS < 120; )); do :; done`;
    for (const command of ['sleep 600', long]) await box.call('sandbox_start', { command });
    await ui.sees(/\b([3-9]\d|1\d\d) MiB/, ui.frame.getByRole('group', { name: 'Memory' }));
    await ui.sees(/[1-9]\d*%/, ui.frame.getByRole('group', { name: 'CPU' }));
    await ui.sees(/busy\s+temporary/, ui.list);
    await ui.tab('Jobs');
    await ui.pane.getByText(/printf -v held.*…$/).click();
    await ui.sees(`${long}\n${MARKUP}`, ui.pane);
    await ui.pane.getByRole('button', { name: /^Stop job-/ }).dblclick();
    await ui.sees(/^stopped/m, ui.pane);
    assert.ok(await ui.pane.evaluate((pane) => pane.contains(globalThis.document.activeElement)), 'the focus stays in the tab');
    await ui.press('All jobs');
    await ui.sees(/^running\s+sleep 600[^]*stopped\s+printf/, ui.pane);
    await assertOnlyText(ui);
  });
}

test('the shell and the place survive a reload and an outage, and Back works', async (world) => {
  for (const id of ['a', 'b']) await world.ok(['create', id]);
  const ui = await openStandalone(world), { page } = ui, title = () => page.locator('main h2').innerText();
  await ui.choose('b');
  await ui.run(String.raw`kept=7; printf '\e[6n'; read -sd R _; echo before`);
  await page.reload();
  await ui.sees('before', ui.screen);
  assert.deepEqual([await title(), await ui.run('echo $kept')], ['b', '7']);
  await page.route('**/mcp', (route) => route.abort());
  await ui.sees('The connection is lost');
  await page.unrouteAll();
  assert.equal(await ui.run('echo $kept'), '7');
  await ui.tab('Files');
  await page.reload();
  await ui.sees('Empty folder');
  await page.goBack();
  await ui.screen.waitFor();
  await page.goBack();
  await eventually(async () => await title() === 'a', 'the first sandbox');
});

test('a long list is one tab stop, and deletes several, but no work without a tick', async (world) => {
  await new Project(world, { file: 'old\n' }).open('echo new > file');
  for (let i = 0; i < 29; i++) await world.ok(['create', `spare-${i}`]);
  const ui = await openStandalone(world);
  await ui.sees('unapplied work', ui.list);
  assert.equal(await ui.list.locator('.sandbox[tabindex="0"]').count(), 1);
  await ui.press('Delete');
  await ui.dialog.getByRole('button', { name: 'Delete' }).dblclick({ force: true });
  await ui.sees(/Discard the unapplied work in box: changes to 'file'/, ui.dialog);
  await ui.agree('Cancel');
  await ui.press('Select several');
  await ui.list.getByRole('searchbox').fill('spare-1');
  await ui.press('Select all');
  await ui.press('Delete the selected');
  await ui.agree('Delete');
  await ui.list.getByRole('searchbox').fill('');
  assert.equal((await listing(world)).length, 19);
  await ui.press('Delete');
  await ui.dialog.getByRole('checkbox').check();
  await ui.agree('Delete');
  assert.ok(!world.stored('sandboxes').includes('box'));
});
