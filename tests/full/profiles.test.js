// What the profiles promise that needs large packages: plots, every language, pip, Debian and a screen.
import fs from 'node:fs';
import { nodeFlags, pngWidth } from '../lib/code.js';
import { look } from '../lib/desktop.js';
import { debianArchive } from '../lib/images.js';
import { privateNetwork } from '../lib/network.js';
import { jsonLines, llm, vm } from '../lib/profiles.js';
import * as repositories from '../lib/repositories.js';
import { ROOT, assert, eventually, test } from '../lib/world.js';

const PATIENT = { timeout: 170 };

/** Serves one of repositories.js under a name, in a private network. */
async function serve(world, manager, host) {
  const [folder, work] = [world.path('site'), world.path('work')];
  for (const one of [folder, work]) fs.mkdirSync(one);
  repositories[manager](folder, work);
  const network = await privateNetwork(world);
  const site = await network.site(host, (request, response) => {
    const file = folder + request.url.replace(/\/$/, '/index.html');
    if (!fs.statSync(file, { throwIfNoEntry: false })?.isFile()) return response.writeHead(404).end();
    return response.writeHead(200, { 'content-type': 'text/html' }).end(fs.readFileSync(file));
  });
  return { network, site };
}

test('llm-sandbox returns every plot once, with no banner', async (world) => {
  const server = await llm(world);
  const drawn = await server.execute(`import matplotlib.pyplot as plt
plt.figure(figsize=(2, 2)); plt.plot([1, 2]); plt.show()
plt.figure(figsize=(6, 2)); plt.plot([2, 1]); plt.savefig("saved.png")
import plotly.graph_objects as go
go.Figure(go.Bar(y=[1])).show()`, PATIENT);
  assert.deepEqual([drawn.exit_code, drawn.stdout], [0, '']);
  assert.deepEqual(drawn.plots.map((block) => block.mimeType ?? block.resource.mimeType), ['image/png', 'image/png', 'text/html']);
  const [narrow, wide] = drawn.plots.slice(0, 2).map((block) => pngWidth(Buffer.from(block.data, 'base64')));
  assert.ok(narrow < wide);
  const r = await server.execute('plot(1:3); hist(c(1, 2, 2))', { language: 'r', ...PATIENT });
  assert.deepEqual([r.stdout, r.plots.map((block) => block.mimeType)], ['', ['image/png', 'image/png']]);
});

test("llm-sandbox reports what each language has, and its examples run", async (world) => {
  const server = await llm(world, {}, nodeFlags());
  const expected = { python: 'matplotlib', r: 'ggplot2', cpp: 'STL' };
  for (const language of await server.ask('get_supported_languages')) {
    const { version, preinstalled_libraries, examples } = await server.ask('get_language_details', { language });
    assert.match(version, /^\d+\.\d/);
    assert.equal(preinstalled_libraries.includes(expected[language]), language in expected);
    assert.equal(await server.prints(examples[0].code, { language, ...PATIENT }), '3\n', language);
  }
});

test('llm-sandbox installs with pip once, and reports a failed install', async (world) => {
  const { network, site } = await serve(world, 'pip', 'pypi.org');
  const server = await llm(world, {}, network.trustOnHost().trustFlags());
  const code = 'import greet; print(greet.TEXT)';
  assert.equal(await server.prints(code, { libraries: ['greet'] }), 'hello\n');
  const asked = site.requests.length;
  assert.deepEqual([await server.prints(code), await server.prints(code, { libraries: ['greet'] })], ['hello\n', 'hello\n']);
  assert.equal(site.requests.length, asked);
  assert.match((await server.execute(code, { libraries: ['nothing'] })).stderr, /No matching distribution.*did not run/s);
  const hardened = await llm(world, { SANDBOX_READ_ONLY: 'true', SANDBOX_CAP_DROP: 'ALL' }, network.trustFlags());
  assert.equal(await hardened.prints(code, { libraries: ['greet'] }), 'hello\n');
});

test('vm-sandbox on Debian has sudo -E and a working apt-get', { timeout: 900_000 }, async (world) => {
  await serve(world, 'apt', 'apt.example');
  await world.ok(['image', 'import', debianArchive(), 'debian:bookworm-slim']);
  const box = await (await vm(world)).make({ network: 'web' });
  const sh = (command) => box.sh(command, { timeout_seconds: 170 });
  await sh('rm -f /etc/apt/sources.list.d/*; echo "deb [trusted=yes] http://apt.example ./" | sudo tee /etc/apt/sources.list');
  await sh('sudo -E apt-get update && sudo -E apt-get install -y libgreet-dev');
  assert.equal(await sh('pwd; ls /usr/include/greet.h'), '/home/debian\n/usr/include/greet.h\n');
});

test('the recipe builds an image that vm-sandbox prefers', async (world) => {
  await world.ok(['image', 'import', debianArchive(), 'debian:12']);
  // Its packages would have to come from Debian's own servers.
  const recipe = fs.readFileSync(`${ROOT}/packaging/recipes/debian-sandbox.sh`, 'utf8').replace('set -eu', 'set -eu -- --no-packages');
  await world.ok(['image', 'build', '--from', 'debian:12', '--script', world.write('recipe.sh', recipe), 'debian-sandbox']);
  assert.equal(await world.ok(['run', '--image', 'debian-sandbox', '--', 'sudo', '-E', 'ls', '-d', '/home/debian']), '/home/debian\n');
  assert.equal((await (await vm(world)).value('sandbox_images'))[0].name, 'debian-sandbox');
});

test("vm-sandbox's screen can always be seen, and is controlled only with REMOTE_INPUT", async (world) => {
  const lastRecord = () => jsonLines(`${world.state}/vm-sandbox-audit.jsonl`).at(-1);
  const box = await (await vm(world, { VMSANDBOX_REMOTE_INPUT: 'On' })).make();
  const viewer = (await vm(world)).bind(box.id), shot = await viewer.raw('sandbox_screenshot');
  assert.deepEqual([shot.content.map((block) => block.mimeType), shot.structuredContent], [['image/png', undefined], undefined]);
  assert.match(shot.content[1].text, /image pull/);
  assert.equal(lastRecord().bytes, Buffer.from(shot.content[0].data, 'base64').length);
  await viewer.refuse('sandbox_click', { x: 1, y: 1 }, /VMSANDBOX_REMOTE_INPUT/);

  await box.value('sandbox_start', { command: 'xev -geometry 600x400+0+0 -event button -event keyboard >events' });
  await eventually(async () => (await look(box)).at(300, 300) === 'ffffff', 'the window');
  const at = { x: 300, y: 300 };
  assert.match(await box.value('sandbox_click', { ...at, double: true }), /^Double-clicked/);
  await box.value('sandbox_scroll', { ...at, amount: 2 });
  await box.value('sandbox_drag', { from_x: 200, from_y: 210, to_x: 310, to_y: 320, button: 'right' });
  assert.equal(await box.value('sandbox_type', { text: 'hi' }), 'Typed 2 keys.');
  assert.deepEqual([lastRecord().text, lastRecord().keys], ['hi', 2]);
  await box.value('sandbox_key', { keys: 'Return' });
  const events = await eventually(async () => /^.*Return.*Return.*$/s.exec(await box.sh('cat events'))?.[0], 'the keys');
  const all = (pattern) => [...events.matchAll(pattern)].map((match) => match[1]).join(' ');
  assert.deepEqual([all(/button (\d)/g), all(/keysym \w+, (\w+)/g)], ['1 1 1 1 5 5 5 5 3 3', 'h h i i Return Return']);
  assert.match(all(/root:\((\S+)\)/g), /300,300 200,210 310,320/);
  await box.refuse('sandbox_key', { keys: 'ctrl+nothing' }, /nothing/);
  await box.refuse('sandbox_click', { x: 99999, y: 1 }, /screen/);
});
