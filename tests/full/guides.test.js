// Each guide's `sh` blocks run in one shell, and print what the `text` block after them shows.
// An `sh online` block installs from the internet; here its packages are those that the tests have.
import fs from 'node:fs';
import path from 'node:path';
import { PACKAGES } from '../lib/agents.js';
import { MESSAGES, standIn } from '../lib/models.js';
import { privateNetwork } from '../lib/network.js';
import { assert, CUBBY, ROOT, test } from '../lib/world.js';

const GUIDES = path.join(ROOT, 'docs/guides');
const END = '\u001e';

/** [{ commands, shown }]. A step that shows no output must succeed. */
function stepsOf(guide) {
  const blocks = [...fs.readFileSync(path.join(GUIDES, guide), 'utf8').matchAll(/^```(.*)\n([^]*?)\n```$/gm)];
  return blocks.flatMap(([, kind, commands], i) =>
    (kind === 'sh' ? { commands, shown: blocks[i + 1]?.[1] === 'text' ? blocks[i + 1][2] : null } : []));
}

/** `...` stands for anything. */
const pattern = (shown) => new RegExp(`^${shown.split(/\.\.\./).map((part) => part.replace(/[^\w\s]/g, '\\$&')).join('[^]*')}\n?$`);

const modules = (world) => fs.symlinkSync(path.join(ROOT, 'tests/node_modules'), world.path('node_modules'));
const SCENERY = {
  'first-sandbox.md': (world, network) => {
    const [, folder] = network.trustFlags();
    Object.assign(world.env, { CUBBY_READ: folder, CUBBY_ENV: `CURL_CA_BUNDLE=${folder}/ca.pem` });
    return network.site('pypi.org');
  },
  'confine-a-server.md': modules,
  'sdk.md': modules,
  'agent.md': (world, network) => {
    const { server } = standIn(MESSAGES, [() => ({ own: true, name: 'Bash', args: { command: 'sed -i s/Helo/Hello/ greeting.txt' } })]);
    fs.symlinkSync(`${PACKAGES}/@anthropic-ai/claude-code-linux-${process.arch}/claude`, world.path('bin/claude'));
    world.env.ANTHROPIC_API_KEY = 'sk-ant-made-up-0123456789abcdefghijklmnop';
    return network.site('api.anthropic.com', (request, response) => server.emit('request', request, response));
  },
};

for (const guide of fs.readdirSync(GUIDES)) {
  test(`${guide} does what it shows`, { needs: ['native', 'stdio'] }, async (world) => {
    const network = (await privateNetwork(world)).trustOnHost();
    fs.mkdirSync(world.path('bin'));
    fs.symlinkSync(CUBBY, world.path('bin/cubby'));
    world.env.PATH = `${world.path('bin')}:${path.dirname(process.execPath)}:${world.env.PATH}`;
    await SCENERY[guide]?.(world, network);

    const steps = stepsOf(guide);
    const script = steps.map(({ commands, shown }) => `set ${shown ? '+' : '-'}e\n${commands}\nprintf ${END}`).join('\n');
    world.program = '/bin/bash';
    const { stdout } = await world.cli(['-c', `exec 2>&1\n${script}`]);
    world.program = CUBBY;
    const printed = stdout.split(END);
    assert.equal(printed.length, steps.length + 1, stdout);
    assert.ok(steps.some(({ shown }) => shown));
    for (const [i, { shown }] of steps.entries()) if (shown) assert.match(printed[i], pattern(shown));
  });
}
