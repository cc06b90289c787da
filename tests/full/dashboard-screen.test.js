// The dashboard in Chromium: the screen.
import { WAYS, assertOnlyText, sh } from '../lib/dashboard.js';
import { assert, eventually, test } from '../lib/world.js';

for (const [way, open] of WAYS) {
  test(`${way}: the screen is live, and takes a mouse and keys only with control`, async (world) => {
    await world.ok(['create', '--gui', 'control', 'box']);
    const ui = await open(world, ['--gui', 'control']), picture = ui.pane.getByRole('img');
    // The terminal asks for mouse reports, so that its input shows the buttons and the keys alike.
    await ui.shell();
    await ui.enter(String.raw`LANG=C.UTF-8 xterm -fn fixed -geometry 200x56+0+0 -e sh -c 'stty raw; printf "\033[?1000h\033[?1006h"; sleep 0.2; cat >typed'`);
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
    for (const key of ['Control+a', 'Tab', 'Enter']) await ui.page.keyboard.press(key);
    const devtools = await ui.page.context().newCDPSession(ui.page);
    await devtools.send('Input.imeSetComposition', { text: '´', selectionStart: 1, selectionEnd: 1 });
    for (const text of ['é', 'two\nlines']) await ui.page.keyboard.insertText(text);
    await got(/Hi there\^A\t\^MM-CM-\)two\^Mlines$/);
    await screen.click({ button: 'right', modifiers: ['Alt'] });
    await got(/lines\^\[\[<10;/);
    for (let i = 0; i < 40; i++) await ui.page.mouse.wheel(0, 3);
    await ui.page.keyboard.type('.');
    await got(/m\^\[\[<65;\d+;\d+M\.$/);
    const area = await screen.boundingBox();
    await ui.page.mouse.down();
    await ui.page.mouse.move(area.x + area.width / 2 - 100, area.y + area.height / 2);
    await ui.page.mouse.up();
    await got(/<0;1\d\d;\d+M\^\[\[<0;\d\d;\d+m$/);
    await screen.dblclick();
    await got(/(\^\[\[<0;1\d\d;\d+[Mm]){4}$/);
    await eventually(async () => (await picture.getAttribute('src')) !== before, 'a new frame');
    await ui.pane.getByLabel('Full size').check();
    assert.equal((await screen.boundingBox()).width, await picture.evaluate((image) => image.naturalWidth));
    await ui.press('Fill the screen');
    await ui.page.waitForFunction(() => globalThis.mode === 'fullscreen' || globalThis.document.fullscreenElement);
    await assertOnlyText(ui);

    const viewer = await open(world, ['--gui', 'view']);
    await viewer.tab('Screen');
    await viewer.sees('View only', viewer.pane);
    assert.equal(await viewer.pane.getByRole('application').count(), 0);
  });
}
