// Every action of the dashboard, in Chromium: standalone, and as an MCP App.
import { openApp, openStandalone } from '../lib/dashboard.js';
import { privateNetwork } from '../lib/network.js';
import { Project } from '../lib/project.js';
import { assert, eventually, test } from '../lib/world.js';

const MARKUP = '<img src=x onerror=alert(1)><b id=planted>';
const PIXEL = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==';

const listing = async (world) => JSON.parse(await world.ok(['list', '--json'])).sandboxes;
const sh = (world, id, script) => world.ok(['exec', id, '--', 'bash', '-e'], { input: script });

async function assertOnlyText(ui) {
  assert.equal(await ui.frame.locator('#planted, img[src=x], a').count(), 0);
  assert.doesNotMatch(await ui.frame.locator('body').innerText(), /\u202e/);
  assert.deepEqual(ui.page.complaints, []);
}

for (const [way, open] of Object.entries({ standalone: openStandalone, app: openApp })) {
  test(`${way}: creates, restarts, resets and deletes, and asks first`, async (world) => {
    const ui = await open(world);
    await ui.sees('No sandboxes yet');
    await ui.press('Create a sandbox');
    await ui.dialog.getByLabel('Name').fill('Not Valid');
    await ui.dialog.getByLabel('Lifetime').selectOption('Persistent');
    await ui.dialog.getByLabel('Memory').fill('256');
    await ui.press('Create', ui.dialog);
    await ui.sees(/a-z/, ui.dialog.getByRole('alert'));
    await ui.dialog.getByLabel('Name').fill('first');
    await ui.agree('Create');
    assert.deepEqual((await listing(world)).map((one) => [one.sandbox_id, one.temporary]), [['first', false]]);
    await ui.sees(/first[^]*running · Offline · \d+[sm]/, ui.list);
    await ui.sees('of 256 MiB');

    const state = () => sh(world, 'first', 'ls; grep -lx sleep /proc/[0-9]*/comm 2>/dev/null | wc -l');
    await ui.run('touch kept; sleep 600 &');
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
    await world.ok(['rm', 'first']);
    await ui.sees('No sandboxes yet');
    await assertOnlyText(ui);
  });

  test(`${way}: the terminal streams, remembers and stops; jobs and usage are shown`, async (world) => {
    await world.ok(['create', 'box']);
    const ui = await open(world), output = ui.frame.locator('.transcript').last();
    await ui.enter('echo one; until [ -e go ]; do sleep 0.1; done; echo two >&2; exit 3');
    await ui.sees(/^one$/, output);
    await sh(world, 'box', 'touch go');
    await ui.sees(/\none\ntwo\nexit 3/, ui.pane);
    await ui.run('cd /tmp');
    assert.match(await ui.run('pwd'), /^\/tmp \$ pwd\n\/tmp\nexit 0/);
    await ui.prompt.fill('draft');
    for (const [key, line] of [['ArrowUp', 'pwd'], ['ArrowUp', 'cd /tmp'], ['ArrowDown', 'pwd'], ['ArrowDown', 'draft']]) {
      await ui.prompt.press(key);
      assert.equal(await ui.prompt.inputValue(), line);
    }
    assert.match(await ui.run('if'), /syntax error[^]*exit 2/);
    assert.match(await ui.run(String.raw`printf '1%%\r100%%\n\e[32mgreen\e[0m\e]8;;http://x\alink\n'`), /\n100%\ngreenlink\nexit 0/);
    assert.equal(await output.locator('.ansi-2').innerText(), 'green');
    assert.match(await ui.run('seq 400000'), /\n399999\n400000\nexit 0/);
    assert.ok(await output.locator('div').count() <= 2000);
    await ui.prompt.press('Control+l');
    assert.equal(await ui.frame.locator('.entry').count(), 0);

    assert.ok((await ui.run(`echo '${MARKUP}'$'\\xe2\\x80\\xae\\x01'`)).includes(`\n${MARKUP}\\u202e\\x01\n`));
    await assertOnlyText(ui);
    for (const stop of [() => ui.prompt.press('Control+c'), () => ui.press('Stop')]) {
      await ui.enter('sleep 600');
      await stop();
      await ui.sees(/sleep 600\s+(Terminated\s+)?stopped/, ui.frame.locator('.entry').last());
    }

    await ui.enter('printf -v held %40000000s; echo held; for ((SECONDS = 0; SECONDS < 120; )); do :; done');
    await ui.press('Background');
    await ui.sees(/\b([3-9]\d|1\d\d) MiB/, ui.frame.getByRole('group', { name: 'Memory' }));
    await ui.sees(/[1-9]\d*%/, ui.frame.getByRole('group', { name: 'CPU' }));
    await ui.tab('Jobs');
    await ui.sees(/^running\s+printf -v held[^]*exit 3\s+echo one/, ui.pane);
    await ui.pane.getByText('printf -v held').click();
    await ui.sees(/^held$/, output);
    await ui.press('All jobs');
    await ui.pane.getByRole('button', { name: /^Stop job-/ }).click();
    await ui.sees(/^stopped\s+printf -v held/, ui.pane);
    await ui.sees(/\b0%/, ui.frame.getByRole('group', { name: 'CPU' }));
    await assertOnlyText(ui);
  });

  test(`${way}: files, checkpoints and the project's changes`, async (world) => {
    const project = await new Project(world, { 'src/app.py': 'old\n', gone: 'x\n' }).open(`echo '${MARKUP}' >src/app.py; rm gone
      echo inside >'${MARKUP}'$'\\xe2\\x80\\xae\\n\\xff'; ln -s src shortcut; base64 -d <<<${PIXEL} >dot.png; head -c 9 /dev/zero >blob`);
    // Standalone, it needs no grant to cover a sandbox.
    const ui = await open(world, way === 'app' ? ['--project', project.dir] : []);
    await ui.tab('Files');
    for (const [names, shown] of [[['shortcut', 'app.py'], MARKUP], [['blob'], 'binary file of 9 B'], [[`${MARKUP}\\u202e\\x0a\\xff`], 'inside']]) {
      for (const name of names) await ui.pane.getByText(name, { exact: true }).click();
      await ui.sees(shown, ui.pane);
      await assertOnlyText(ui);
      await ui.press('workspace');
    }
    await ui.pane.getByText('dot.png').click();
    await eventually(() => ui.pane.getByRole('img').evaluate((image) => image.naturalWidth === 1), 'the picture');
    await project.sh('rm dot.png');
    await ui.press('Refresh');
    await ui.sees(/No such file/, ui.pane.getByRole('alert'));
    await ui.press('workspace');

    await ui.tab('Changes');
    await ui.sees(/deleted\s+gone[^]*modified\s+src\/app.py/, ui.pane);
    await ui.sees(`-old\n+${MARKUP}`, ui.pane);
    await ui.sees('cubby apply box', ui.pane);
    await assertOnlyText(ui);

    await ui.tab('Checkpoints');
    await ui.press('Save a checkpoint');
    await ui.dialog.getByLabel('Name').fill('early');
    await ui.agree('Save');
    await ui.tab('Files');
    await ui.sees('This sandbox is stopped', ui.pane);
    await ui.press('Start and browse');
    await ui.sees('shortcut', ui.pane);
    await project.sh('touch later');
    await ui.tab('Checkpoints');
    await ui.press('Restore early');
    await ui.agree('Restore');
    await ui.press('Start');
    await ui.sees('1 of 1 running');
    await project.sh('test -e blob; ! test -e later');
    await ui.press('Fork early');
    await ui.dialog.getByLabel('Name').fill('twin');
    await ui.agree('Create');
    assert.match(await ui.run('ls'), /blob/);

    await ui.choose('box');
    await ui.tab('Checkpoints');
    await ui.press('Delete checkpoint early');
    await ui.agree('Delete');
    await ui.sees('No checkpoints', ui.pane);
    await ui.press('Delete');
    await ui.press('Delete', ui.dialog);
    // An app acts through the model's tools, which cannot delete what a person made.
    await ui.sees(way === 'app' ? 'cubby rm box' : 'cubby apply box', ui.dialog);
    await ui.agree(way === 'app' ? 'Cancel' : 'Discard and delete');
    assert.deepEqual((await listing(world)).map((one) => one.sandbox_id), way === 'app' ? ['box', 'twin'] : ['twin']);
    assert.equal(project.read('src/app.py'), 'old\n');
    await assertOnlyText(ui);
  });

  test(`${way}: hosts that were reached and refused`, async (world) => {
    const ui = await open(world), net = await privateNetwork(world);
    await net.site(['good.example.com', 'other.example.com'], (request, response) => response.end('hello'));
    await world.ok(['create', '--network', 'web', '--allow-host', 'good.example.com', 'box']);
    await ui.tab('Network');
    await ui.sees('No connections yet', ui.pane);
    await sh(world, 'box', `curl -s good.example.com; curl -s good.example.com; curl -s other.example.com || true
      curl -s -H 'Host: <b/id=planted>' good.example.com || true`);
    await ui.sees(/reached\s+good.example.com:80\s+×2/, ui.pane);
    await ui.sees(/refused\s+other.example.com/, ui.pane);
    await ui.sees('names no valid host', ui.pane);
    await assertOnlyText(ui);
    await ui.press('Change the network');
    await ui.dialog.getByLabel('Allowed hosts').fill('other.example.com');
    await ui.agree('Apply');
    assert.equal(await sh(world, 'box', 'curl -s other.example.com'), 'hello');
    await ui.sees(/reached\s+other.example.com:80/, ui.pane);
    await ui.press('Change the network');
    await ui.dialog.getByRole('combobox').selectOption('Offline');
    await ui.agree('Apply');
    assert.equal((await listing(world))[0].network, 'none');
    await assertOnlyText(ui);
  });

  test(`${way}: the screen is live, and takes a mouse and keys only with control`, async (world) => {
    await world.ok(['create', '--gui', 'control', 'box']);
    const ui = await open(world, ['--gui', 'control']), picture = ui.pane.getByRole('img');
    // The terminal asks for mouse reports, so that its input shows the buttons and the keys alike.
    await ui.enter(String.raw`xterm -fn fixed -geometry 200x56+0+0 -e sh -c 'stty raw; printf "\033[?1000h\033[?1006h"; sleep 0.2; cat >typed'`);
    await ui.tab('Screen');
    await eventually(async () => (await world.cli(['exec', 'box', '--', 'test', '-e', 'typed'])).status === 0, 'the terminal');
    const before = await picture.getAttribute('src'), screen = ui.pane.getByRole('application');
    let typed;
    const got = (pattern) => eventually(async () => pattern.test(typed = await sh(world, 'box', 'cat -v typed')), pattern)
      .catch(() => assert.match(typed, pattern));
    // Its window may not be on the screen yet.
    await eventually(() => screen.click().then(() => sh(world, 'box', 'sleep 1; cat typed')), 'a click to land');
    await got(/^\^\[\[<0;1\d\d;\d\dM/);
    await ui.page.keyboard.type('Hi there');
    for (const key of ['Control+a', 'Tab', 'Enter', 'Shift+Escape']) await ui.page.keyboard.press(key);
    await ui.page.keyboard.type('pasted\n');
    await got(/Hi there\^A\t\^Mpasted$/);
    await screen.click({ button: 'right' });
    await got(/pasted\^\[\[<2;/);
    await ui.page.mouse.wheel(0, 100);
    await got(/<65;/);
    const area = await screen.boundingBox();
    await ui.page.mouse.down();
    await ui.page.mouse.move(area.x + area.width / 2 - 100, area.y + area.height / 2);
    await ui.page.mouse.up();
    await got(/<0;1\d\d;\d+M\^\[\[<0;\d\d;\d+m$/);
    await screen.dblclick();
    await got(/(\^\[\[<0;1\d\d;\d+[Mm]){4}$/);
    await eventually(async () => (await picture.getAttribute('src')) !== before, 'a new frame');
    await assertOnlyText(ui);

    const viewer = await open(world, ['--gui', 'view']);
    await viewer.tab('Screen');
    await viewer.sees('View only', viewer.pane);
    assert.equal(await viewer.pane.getByRole('application').count(), 0);
  });
}
