// Remakes docs/dashboard.png: node tests/full/dashboard-picture.js [FOLDER]
// With a folder, every view goes there instead, light and dark, wide and narrow.
// It needs ImageMagick, and looks best with fonts-inter and fonts-jetbrains-mono.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import { openStandalone } from '../lib/dashboard.js';
import { privateNetwork } from '../lib/network.js';
import { Project } from '../lib/project.js';
import { ROOT, sleep, test } from '../lib/world.js';

const FILES = {
  'README.md': '# Prices\n',
  'src/prices.py': 'def total(items, tax):\n    net = sum(items)\n    return net + tax\n',
  'test_prices.py': 'import unittest\nfrom src.prices import total\n\nclass Total(unittest.TestCase):\n' +
    '    def test_empty(self): self.assertEqual(total([], 0.2), 0)\n    def test_tax(self): self.assertEqual(total([4, 6], 0.2), 12)\n',
};
const LOAD = 'import random, time\nfor i in range(600):\n    data = bytearray(90_000_000 + i * 900_000 % 70_000_000)\n' +
  '    sum(range(random.randrange(9_000_000)))\n    time.sleep(0.4)\n';

async function shootEverything(ui, folder) {
  const shoot = (name) => sleep(700).then(() => ui.page.screenshot({ path: path.join(folder, `${name}.png`) }));
  await ui.enter('xterm -fa Monospace -fs 14');
  for (const [colorScheme, width, height] of [['light', 1200, 720], ['dark', 1200, 720], ['light', 380, 620], ['dark', 380, 620]]) {
    if (!await ui.pane.isVisible()) await ui.choose('fix-tax-rounding');
    await ui.page.emulateMedia({ colorScheme });
    await ui.page.setViewportSize({ width, height });
    for (const tab of ['Terminal', 'Jobs', 'Files', 'Changes', 'Checkpoints', 'Network', 'Screen']) {
      await ui.tab(tab);
      if (tab === 'Changes' && !await ui.pane.locator('.patch').count()) await ui.pane.getByText('src/prices.py').click();
      await shoot(`${colorScheme}-${width}-${tab}`);
    }
    if (width < 900) await ui.press('All sandboxes');
    await ui.press('New sandbox');
    await shoot(`${colorScheme}-${width}-dialog`);
    await ui.agree('Cancel');
  }
  await shoot('light-380-list');
}

test('the picture', async (world) => {
  const ui = await openStandalone(world, [], { viewport: { width: 1200, height: 720 }, deviceScaleFactor: 1.5 });
  const net = await privateNetwork(world), project = new Project(world, FILES).commit();
  fs.renameSync(project.dir, world.path('shop'));
  await net.site('pypi.org', (request, response) => response.end());
  await world.ok(['create', '--gui', 'control', '--project', 'shop', '--network', 'web', '--allow-host', 'pypi.org', 'fix-tax-rounding']);
  for (const flags of [['data-analysis'], ['--network', 'web', 'docs-preview'], ['rust-upgrade']]) await world.ok(['create', ...flags]);
  for (const id of ['rust-upgrade', 'fix-tax-rounding']) await world.ok(['checkpoint', id, 'before-edit']);
  const exec = (id, ...args) => world.spawn(['exec', id, '--', ...args]);
  exec('fix-tax-rounding', 'python3', '-c', LOAD);
  exec('data-analysis', 'python3', '-c', 'import time; rows = bytearray(310_000_000); time.sleep(300)');
  exec('docs-preview', 'python3', '-m', 'http.server');
  await exec('fix-tax-rounding', 'curl', '-s', 'pypi.org', 'telemetry.example.com').done;
  await ui.choose('fix-tax-rounding');
  await ui.shell();
  for (const command of ["sed -i 's/net + tax/round(net * (1 + tax), 2)/' src/prices.py && git diff --color -U1 | tail -3",
    'python3 -B -m unittest -v 2>&1 | grep .', 'curl -sS https://telemetry.example.com']) await ui.enter(command).then(() => sleep(1000));
  await sleep(process.argv[2] ? 0 : 55_000); // For the charts to fill.
  const file = path.join(process.argv[2] ?? path.join(ROOT, 'docs'), 'dashboard.png');
  await ui.page.mouse.move(0, 0);
  execFileSync('convert', ['-', '-strip', '+dither', '-colors', '256', `PNG8:${file}`], { input: await ui.page.screenshot() });
  if (process.argv[2]) await shootEverything(ui, process.argv[2]);
});
