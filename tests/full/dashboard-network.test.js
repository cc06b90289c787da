// The dashboard in Chromium: the network.
import { once } from 'node:events';
import fs from 'node:fs';
import sockets from 'node:net';
import { WAYS, assertOnlyText, listing, openStandalone, sh } from '../lib/dashboard.js';
import { privateNetwork } from '../lib/network.js';
import { assert, eventually, test } from '../lib/world.js';

for (const [way, open] of WAYS) {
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

  test(`${way}: a published port has a link, and closing it cuts its connections`, async (world) => {
    await world.ok(['create', 'box']);
    world.spawn(['exec', 'box', '--', 'python3', '-m', 'http.server', '8000']);
    const ui = await open(world);
    await ui.tab('Network');
    await ui.press('Publish a port');
    await ui.dialog.getByLabel('Port').fill('8000');
    await ui.agree('Publish');
    const url = new URL(await ui.pane.getByRole('link').innerText());
    await eventually(() => fetch(url).then((response) => response.ok, () => false), 'the server');
    const held = sockets.connect(url.port, url.hostname).on('error', () => {}).resume(), closed = new Promise((resolve) => held.on('close', resolve));
    await once(held, 'connect');
    await ui.press('Close port 8000');
    await closed;
    await assert.rejects(fetch(url));
  });
}

test("a person's changes are what the dialog said, and the agent goes on working", async (world) => {
  const ui = await openStandalone(world), net = await privateNetwork(world);
  await net.site(['a', 'b', 'c', 'd'].map((name) => `${name}.example.com`), (request, response) => response.end('+'));
  world.env.TOKEN = 'made-up-0123456789';
  const box = await (await world.mcp(['--network', 'web', '--allow-host', 'a.example.com', '--allow-private', '10.0.0.5:5432', '--secret', 'TOKEN@api.example.com'])).create();
  const reach = () => box.sh('for x in a b c d; do curl -sf $x.example.com || printf -; done');
  const change = async (hosts, said) => {
    await ui.press('Change the network');
    if (hosts !== undefined) await ui.dialog.getByLabel('Allowed hosts').fill(hosts);
    await ui.sees(said, ui.dialog);
    await ui.agree('Apply');
  };
  await ui.tab('Network');
  await ui.sees(/private\s+10.0.0.5:5432\s+secret\s+TOKEN@api.example.com/, ui.pane);
  const record = () => fs.readFileSync(`${world.state}/sandboxes/${box.id}/record.json`, 'utf8'), before = record();
  await change(undefined, 'It will reach a.example.com, api.example.com, and 10.0.0.5:5432.');
  assert.deepEqual([record(), await reach()], [before, '+---']);
  await ui.press('Allow b.example.com');
  await ui.agree('Allow');
  await ui.press('Refuse c.example.com');
  await ui.pane.getByRole('button', { name: 'Allow c.example.com' }).waitFor({ state: 'detached' });
  assert.equal(await reach(), '++--');
  await change('b.example.com d.example.com', 'It will reach b.example.com, d.example.com, and');
  assert.equal(await reach(), '-+-+');
  await change('', 'It will reach no public host');
  assert.equal(await reach(), '----');

  await ui.press('New sandbox');
  await ui.dialog.getByLabel('Network').selectOption('Web');
  await ui.sees('It will reach any public host', ui.dialog);
  await ui.dialog.getByLabel('Allowed hosts').fill('');
  await ui.dialog.getByLabel('Name').fill('closed');
  await ui.agree('Create');
  assert.deepEqual((await listing(world)).find((one) => one.sandbox_id === 'closed').allow_hosts, []);
  assert.ok(!(await ui.page.content()).includes(world.env.TOKEN));
});
