// The dashboard as a page: its token, its policy, the keyboard, small widths and its host.
import { once } from 'node:events';
import http from 'node:http';
import { newPage, openApp, openStandalone } from '../lib/dashboard.js';
import { Project } from '../lib/project.js';
import { assert, eventually, sleep, test } from '../lib/world.js';

/* global document, getComputedStyle */

const background = (ui) => ui.frame.evaluate(() => getComputedStyle(document.body).backgroundColor);
const [LIGHT, DARK] = ['rgb(246, 246, 248)', 'rgb(16, 17, 20)'];

test('the token leaves the address bar and survives a reload; without it nothing shows', async (world) => {
  await world.ok(['create', 'private']);
  const ui = await openStandalone(world), { page, child } = ui, { origin } = new URL(child.link);
  await ui.sees('private');
  assert.equal(page.url(), `${origin}/`);
  const [request] = await Promise.all([page.waitForRequest('**/mcp'), page.reload()]);
  assert.ok(!(await request.allHeaders()).referer);
  await ui.sees('private');
  await page.goto(`${origin}/#token=wrong`);
  await ui.sees('This page needs its link');
  assert.doesNotMatch(await page.innerText('body'), /private/);
  await page.goto(child.link);
  await ui.sees('private');
  child.kill('SIGTERM');
  await ui.sees(/still running.*out of date[^]*private/);
});

test('the browser itself refuses markup and other origins', async (world) => {
  const hits = [], other = http.createServer((request, response) => hits.push(request.url) && response.end());
  await once(other.listen(0, '127.0.0.1'), 'listening');
  world.cleanups.push(() => other.close());
  const reachOut = (frame) => frame.evaluate((url) => Promise.allSettled([
    fetch(`${url}/fetch`, { mode: 'no-cors' }), Object.assign(document.createElement('img'), { src: `${url}/image` }).decode(),
  ]).then(() => {}), `http://127.0.0.1:${other.address().port}`);
  for (const open of [openStandalone, openApp]) {
    const ui = await open(world);
    await ui.sees('No sandboxes yet');
    await assert.rejects(ui.frame.evaluate(() => (document.body.innerHTML = '<b>')), /TrustedHTML/);
    await reachOut(ui.frame);
    await eventually(() => ['img-src', 'Fetch API'].every((word) => ui.page.complaints.join().includes(word)), 'the refusals');
  }
  assert.deepEqual(hits, []);
  // The control: a page with no policy gets through.
  const plain = await newPage(world);
  await plain.goto(`http://127.0.0.1:${other.address().port}`);
  await reachOut(plain);
  assert.ok(hits.includes('/fetch') && hits.includes('/image'));
});

test('hosts and jobs stay text, even with names that the keeper would never pass on', async (world) => {
  await world.ok(['create', 'box']);
  const ui = await openStandalone(world), hostile = '"><img src=x onerror=alert(1)>\u202e';
  await ui.page.route('**/mcp', async (route) => {
    const json = await (await route.fetch()).json(), listing = JSON.parse(json.result.content[0].text);
    Object.assign(listing.sandboxes?.[0] ?? {}, {
      hosts: [{ host: hostile, port: 1, outcome: 'refused', reason: hostile, count: 1, age_ms: 1 }],
      jobs: [{ job_id: hostile, command: hostile, status: 'running', age_ms: 1, duration_ms: 1 }],
    });
    json.result.content[0].text = JSON.stringify(listing);
    await route.fulfill({ json });
  });
  for (const tab of ['Network', 'Jobs']) {
    await ui.tab(tab);
    await ui.sees('"><img src=x onerror=alert(1)>\\u202e', ui.pane);
    assert.deepEqual([await ui.page.locator('img').count(), ui.page.complaints], [0, []]);
  }
  await ui.page.unrouteAll({ behavior: 'wait' });
});

test('it works by keyboard alone, at the width of a phone, in both themes', async (world) => {
  await world.ok(['create', 'a-long-name-'.repeat(5) + 'end']);
  const ui = await openStandalone(world, [], { viewport: { width: 340, height: 620 }, colorScheme: 'dark' });
  const { keyboard } = ui.page, focused = () => ui.page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.innerText);
  const reach = (pattern) => eventually(async () => pattern.test(await focused()) || keyboard.press('Tab'), pattern);
  await ui.sees('1 of 1 running');
  assert.equal(await background(ui), DARK);
  await reach(/^Switch theme$/);
  await keyboard.press('Enter');
  assert.equal(await background(ui), LIGHT);
  await reach(/^New sandbox$/);
  await keyboard.press('Enter');
  await keyboard.type('typed\n');
  await ui.sees(/[#$]\s*$/, ui.screen);
  await keyboard.type('expr 6 \\* 7\n');
  await ui.sees(/^42\s*$/m, ui.screen);
  await keyboard.press('Shift+Escape');
  await reach(/^Terminal$/);
  for (const name of ['Jobs', 'Files', 'Checkpoints', 'Network']) {
    await keyboard.press('ArrowRight');
    assert.deepEqual([await focused(), await ui.pane.getAttribute('aria-label')], [name, name]);
  }
  await reach(/^All sandboxes$/);
  await keyboard.press('Enter');
  await keyboard.press('ArrowUp');
  await keyboard.press('Enter');
  await ui.sees('a-long-name', ui.frame.getByRole('main'));
  assert.equal(await focused(), 'All sandboxes');
  const overflowing = await ui.page.evaluate(() => [...document.querySelectorAll('.app, main, .tabs, .heading')]
    .filter((element) => element.scrollWidth > element.clientWidth).map((element) => element.className));
  assert.deepEqual([overflowing, ui.page.complaints], [[], []]);
});

test('a long list can be filtered', async (world) => {
  for (let i = 0; i < 8; i++) await world.ok(['create', `box-${i}`]);
  const ui = await openStandalone(world);
  await ui.list.getByRole('searchbox').fill('-5');
  assert.deepEqual(await ui.list.locator('.name').allInnerTexts(), ['box-5']);
});

test("as an app it follows the host's theme and size, keeps to the server's grants, and stops at teardown", async (world) => {
  await world.ok(['create', '--read', world.write('data/file', ''), 'granted']);
  const ui = await openApp(world), { page } = ui;
  await ui.sees(/cannot be used here[^]*--read/);
  assert.equal((await page.locator('iframe').boundingBox()).height, 620);
  assert.equal(await background(ui), LIGHT);
  await page.evaluate(() => globalThis.bridge.sendHostContextChange({ theme: 'dark' }));
  await eventually(async () => (await background(ui)) === DARK, 'the dark theme');
  for (const [name, mode] of [['Full screen', 'fullscreen'], ['Leave full screen', 'inline']]) {
    await ui.press(name);
    await page.waitForFunction((wanted) => globalThis.mode === wanted, mode);
  }
  await page.evaluate(() => globalThis.bridge.teardownResource({}));
  const count = ui.calls.length;
  await sleep(3500); // More than two polls.
  assert.deepEqual([ui.calls.length, page.complaints], [count, []]);
});

test('the computer profile gets the same page and terminal, and can discard', async (world) => {
  const project = new Project(world, { file: 'old\n' });
  const ui = await openApp(world, ['--profile', 'computer', '--project', project.dir], { opener: 'computer_dashboard' });
  await ui.press('Create a sandbox');
  await ui.dialog.getByLabel('Name').fill('constructor');
  await ui.dialog.getByLabel('Lifetime').selectOption('Persistent');
  await ui.agree('Create');
  await ui.shell();
  await ui.enter('echo asleep$((1)); sleep 600');
  await ui.sees('asleep1', ui.screen);
  await ui.page.keyboard.press('Control+c');
  await world.ok(['checkpoint', 'constructor', 'kept']);
  for (const [action, after] of [['Restart', 'new'], ['Reset', 'old']]) {
    await ui.run('echo new > file');
    await ui.press(action);
    await ui.agree(action);
    await ui.sees('No shell is running');
    assert.equal(await ui.run('cat file'), after);
  }
  await world.ok(['restore', 'constructor', 'kept']);
  await world.ok(['exec', 'constructor', '--', 'sh', '-c', 'echo new > file']);
  await ui.press('Delete');
  await ui.press('Delete', ui.dialog);
  await ui.dialog.getByRole('checkbox').check();
  await ui.agree('Delete');
  await ui.sees('No sandboxes yet');
  await ui.server.refuse('sandbox_page', { action: 'open_terminal', sandbox_id: 'constructor' }, /^not_found/);
  assert.deepEqual([world.stored('sandboxes').includes('constructor'), ui.page.complaints], [false, []]);
});
