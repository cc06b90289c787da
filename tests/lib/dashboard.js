// The dashboard in headless Chromium, standalone or as an MCP App behind the official bridge.
import { EventEmitter, once } from 'node:events';
import fs from 'node:fs';
import { after } from 'node:test';
import { fileURLToPath } from 'node:url';
import { buildSync } from 'esbuild';
import { chromium } from 'playwright-core';
import { ERAS, assert, eventually } from './world.js';

const PATIENCE_MS = Number(process.env.TEST_PATIENCE_MS ?? 60_000);
const SHOWS_APPS = { ...ERAS.modern, capabilities: { extensions: { 'io.modelcontextprotocol/ui': { mimeTypes: ['text/html;profile=mcp-app'] } } } };

// Runs in the browser. Like a chat client, it frames the page with scripts and nothing else.
const HOST = `
import { AppBridge, PostMessageTransport } from '@modelcontextprotocol/ext-apps/app-bridge';
window.show = async (html, result) => {
  const frame = document.body.appendChild(document.createElement('iframe'));
  frame.sandbox = 'allow-scripts';
  frame.style = 'width: 100%; border: 0; display: block';
  document.body.style.margin = 0;
  const bridge = window.bridge = new AppBridge(null, { name: 'tests', version: '1' }, { serverTools: {}, downloadFile: {}, openLinks: {} },
    { hostContext: { theme: 'light', displayMode: 'inline', availableDisplayModes: ['inline', 'fullscreen'] } });
  bridge.oncalltool = (params) => window.callTool(params);
  bridge.ondownloadfile = async ({ contents }) => window.saveFile(contents[0].resource).then(() => ({}));
  bridge.onopenlink = async ({ url }) => (window.link = url) && {};
  bridge.onrequestdisplaymode = async ({ mode }) => ({ mode: window.mode = mode });
  bridge.addEventListener('sizechange', ({ height }) => { frame.style.height = height + 'px'; });
  bridge.addEventListener('initialized', async () => {
    await bridge.sendToolInput({ arguments: {} });
    await bridge.sendToolResult(result);
  });
  await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
  frame.srcdoc = html;
};`;

let browser, hostScript;
after(async () => (await browser)?.close());

/** A page that fails the test if it throws, breaks its policy, or asks for anything but its own origin. */
export async function newPage(world, options = {}) {
  browser ??= chromium.launch({ executablePath: '/usr/bin/chromium', args: ['--disable-gpu'] });
  const context = await (await browser).newContext({ viewport: { width: 1200, height: 760 }, ...options });
  const page = await context.newPage();
  page.setDefaultTimeout(PATIENCE_MS);
  page.complaints = [];
  page.on('pageerror', (error) => page.complaints.push(error.stack));
  page.on('dialog', (dialog) => page.complaints.push(`a dialog: ${dialog.message()}`) && dialog.dismiss());
  page.on('console', (line) => /Content.Security.Policy|Trusted/.test(line.text()) && page.complaints.push(line.text()));
  page.on('request', (request) => /^(data:|blob:|http:\/\/127\.0\.0\.1:\d+\/(mcp)?(#|$))/.test(request.url()) || page.complaints.push(request.url()));
  world.cleanups.push(() => context.close());
  return page;
}

/** The controls of the page, as a person finds them: by role and name. */
export class Dashboard {
  constructor(page, frame) {
    Object.assign(this, { page, frame });
    this.dialog = frame.getByRole('dialog');
    this.pane = frame.getByRole('tabpanel');
    this.list = frame.getByRole('navigation', { name: 'Sandboxes' });
    this.screen = frame.locator('.xterm-rows');
  }

  press(name, within = this.frame) {
    return within.getByRole('button', { name, exact: true }).click();
  }

  /** Agrees to the dialog, and waits for it to close. */
  async agree(name) {
    await this.press(name, this.dialog);
    await this.dialog.waitFor({ state: 'hidden' });
  }

  tab(name) {
    return this.frame.getByRole('tab', { name }).click();
  }

  choose(id) {
    return this.list.getByText(id, { exact: true }).click();
  }

  /** Waits until an element's text includes a string or matches a pattern. */
  async sees(wanted, within = this.frame.locator('body')) {
    let text;
    const shown = async () => (text = (await within.innerText()).replaceAll('\u00a0', ' '))[wanted instanceof RegExp ? 'match' : 'includes'](wanted);
    await eventually(shown, wanted, PATIENCE_MS).catch(() => assert.fail(`${wanted} is not in: ${text?.slice(-3000)} ${this.page.complaints}`));
  }

  /** Opens the terminal if need be, and waits for its prompt. */
  async shell() {
    const open = this.frame.getByRole('button', { name: 'Open a terminal' });
    await open.or(this.frame.getByRole('button', { name: 'End the shell' })).waitFor();
    if (await open.count()) await open.click();
    await this.sees(/[#$]\s*$/, this.screen);
    await this.frame.locator('.xterm-helper-textarea').focus();
  }

  async enter(command) {
    await this.page.keyboard.insertText(command);
    await this.page.keyboard.press('Enter');
  }

  /** Runs a command on a clear screen, to its end, and returns what the terminal then shows. */
  async run(command) {
    const mark = this.mark = (this.mark ?? 1000) + 1;
    await this.shell();
    await this.enter(`printf '\\ec'; ${command}; echo mark$((${mark}))`);
    await this.sees(`mark${mark}`, this.screen);
    return (await this.screen.innerText()).replaceAll('\u00a0', ' ').split(`mark${mark}`)[0].trim();
  }

  /** Pastes into the focused element. */
  paste(text) {
    return this.frame.evaluate((pasted) => {
      const clipboardData = new globalThis.DataTransfer();
      clipboardData.setData('text/plain', pasted);
      globalThis.document.activeElement.dispatchEvent(new globalThis.ClipboardEvent('paste', { clipboardData, bubbles: true }));
    }, text);
  }

  /** Presses a button, and returns the name and the bytes of the file that the person gets. */
  async download(name) {
    const [saved] = await Promise.all([this.server ? once(this.saves, 'saved') : this.page.waitForEvent('download'), this.press(name)]);
    return this.server ? saved : [saved.suggestedFilename(), fs.readFileSync(await saved.path())];
  }
}

/** Starts `cubby dashboard`, and returns the child with its `link`. */
export async function startDashboard(world, flags = []) {
  const child = world.spawn(['dashboard', ...flags]);
  await eventually(() => child.output().includes('\n'), 'the link');
  return Object.assign(child, { link: child.output().trim() });
}

export async function openStandalone(world, flags = [], options = {}) {
  const child = await startDashboard(world, flags), page = await newPage(world, options);
  await page.goto(child.link);
  return Object.assign(new Dashboard(page, page.mainFrame()), { child });
}

/** `opener` is the tool that names the page. The host lets it call only listed tools that an app may see. */
export async function openApp(world, flags = [], { opener = 'sandbox_dashboard', ...options } = {}) {
  const server = await world.mcp(flags, { client: SHOWS_APPS }), page = await newPage(world, options), calls = [], saves = new EventEmitter();
  await page.exposeFunction('saveFile', ({ uri, blob }) => saves.emit('saved', decodeURIComponent(uri.slice(8)), Buffer.from(blob, 'base64')));
  const { tools } = await server.client.listTools();
  const { contents: [resource] } = await server.client.readResource({ uri: tools.find((tool) => tool.name === opener)._meta.ui.resourceUri });
  assert.equal(resource.mimeType, 'text/html;profile=mcp-app');
  hostScript ??= buildSync({
    stdin: { contents: HOST, resolveDir: fileURLToPath(new URL('.', import.meta.url)) }, bundle: true, minify: true, write: false,
  }).outputFiles[0].text;
  await page.exposeFunction('callTool', ({ name, arguments: args }) => {
    const tool = tools.find((one) => one.name === name);
    assert.ok(tool && (tool._meta?.ui?.visibility ?? ['app']).includes('app'), `an app may not call ${name}`);
    calls.push(name);
    return server.raw(name, args);
  });
  await page.addScriptTag({ content: hostScript });
  await page.evaluate(([html, result]) => globalThis.show(html, result), [resource.text, await server.raw(opener)]);
  await page.frameLocator('iframe').getByRole('heading', { name: 'cubby' }).waitFor();
  return Object.assign(new Dashboard(page, page.frames()[1]), { server, calls, saves });
}

export const WAYS = Object.entries({ standalone: openStandalone, app: openApp });
export const MARKUP = '<img src=x onerror=alert(1)><b id=planted>';

export const listing = async (world) => JSON.parse(await world.ok(['list', '--json'])).sandboxes;
export const sh = (world, id, script) => world.ok(['exec', id, '--', 'bash', '-e'], { input: script });

export async function assertOnlyText(ui) {
  assert.equal(await ui.frame.locator('#planted, img[src=x], a:not([href^="http://127."])').count(), 0);
  assert.doesNotMatch(await ui.frame.locator('body').innerText(), /\u202e/);
  assert.deepEqual(ui.page.complaints, []);
}
