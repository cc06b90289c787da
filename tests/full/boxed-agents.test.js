// The real Claude Code and Codex under `cubby agent`, with a stand-in for their APIs.
import fs from 'node:fs';
import path from 'node:path';
import { PACKAGES } from '../lib/agents.js';
import { MESSAGES, RESPONSES, standIn } from '../lib/models.js';
import { privateNetwork } from '../lib/network.js';
import { Project } from '../lib/project.js';
import { assert, ROOT, test } from '../lib/world.js';

const KEY = 'sk-ant-made-up-0123456789abcdefghijklmnop';
const EDIT = 'echo edited > file; env; cat ~/.claude.json ~/.codex/auth.json ~/.claude/.credentials.json';
const token = (exp) => `e30.${Buffer.from(JSON.stringify({ exp })).toString('base64url')}.${KEY}`;
const ACCOUNTS = JSON.stringify({ accounts: [{ id: 'a', structure: 'personal', workspace_backend_origin: 'NO_CONSTRAINT', account_routing_override: 'NO_CONSTRAINT' }] });
const CLAUDE = {
  name: 'claude', api: MESSAGES, host: 'api.anthropic.com', rules: '.claude/CLAUDE.md', args: ['-p', 'first-wish'], again: ['-p', '--continue', 'more'],
  program: `${PACKAGES}/@anthropic-ai/claude-code-linux-${process.arch}/claude`, call: { own: true, name: 'Bash', args: { command: EDIT } },
};
const CODEX = {
  name: 'codex', api: RESPONSES, host: 'api.openai.com', rules: '.codex/AGENTS.md', args: ['exec', '-m', 'gpt-5.5', 'first-wish'], again: ['exec', 'resume', '-m', 'gpt-5.5', '--last', 'more'],
  program: `${PACKAGES}/@openai/codex/bin/codex.js`, call: { own: true, name: 'exec_command', args: { cmd: EDIT } },
};

/** Returns a PATH that has the agent. */
function install(world, agent) {
  fs.mkdirSync(world.path('bin'));
  fs.symlinkSync(agent.program, world.path('bin', agent.name));
  return `${world.path('bin')}:${path.dirname(process.execPath)}:${world.env.PATH}`;
}

for (const [how, agent, { env, files = {}, host = agent.host }] of [
  ['an API key', CLAUDE, { env: { ANTHROPIC_API_KEY: KEY } }],
  ['a subscription', CLAUDE, { files: { '.claude/.credentials.json': { claudeAiOauth: { accessToken: KEY, refreshToken: `${KEY}-2`, expiresAt: Date.now() + 1e7 } } } }],
  ['an API key', CODEX, { env: { OPENAI_API_KEY: KEY } }],
  ['a subscription', CODEX, { host: 'chatgpt.com', files: { '.codex/auth.json': { tokens: { access_token: token(2 ** 32), refresh_token: `${KEY}-2`, account_id: 'a' } } } }],
]) {
  test(`${agent.name} edits a project with ${how} that it never sees, and resumes`, async (world) => {
    const net = (await privateNetwork(world)).trustOnHost();
    const { server, received, requests } = standIn(agent.api, [() => agent.call]);
    await net.site(host, (request, response) => (request.url.includes('/accounts/check') ? response.end(ACCOUNTS) : server.emit('request', request, response)));
    const project = new Project(world, { file: 'old\n' }).commit();
    for (const [name, json] of Object.entries(files)) world.write(`home/${name}`, JSON.stringify(json));
    world.write(`home/${agent.rules}`, 'Always mention the-users-rule.');
    const PATH = install(world, agent);
    const run = async (args) => {
      const result = await world.cli(['agent', agent.name, '--', ...args],
        { cwd: project.dir, env: { ...env, PATH } });
      assert.equal(result.status, 0, result.stdout + result.stderr);
      return result;
    };
    world.prefix = world.prefix.map((word) => word.replace(/^--wdns=.*/, `--wdns=${project.dir}`));

    const { stdout, stderr } = await run(agent.args);
    assert.match(stdout, /Done/);
    assert.match(received[0].text, /GIT_CONFIG_COUNT/);
    assert.ok(JSON.stringify(requests[0].headers).includes(KEY));
    assert.ok(requests.at(-1).text.includes('the-users-rule'));
    assert.ok(!requests.some((request) => request.text.includes(KEY)));
    const [, id] = /modified +file\n.*`cubby apply (\S+)`/.exec(stderr);
    assert.equal(project.read('file'), 'old\n');

    requests.length = 0;
    await run(agent.again);
    assert.ok(requests.some((request) => request.text.includes('first-wish')));
    await world.ok(['diff', id]);
    await world.ok(['apply', id]);
    assert.equal(project.read('file'), 'edited\n');
  });
}

for (const [agent, env, ready] of [[CLAUDE, { ANTHROPIC_API_KEY: KEY }, 'shift+tab'], [CODEX, { OPENAI_API_KEY: KEY }, 'YOLO']]) {
  test(`${agent.name} starts on a terminal with no question, and the terminal is given back`, async (world) => {
    const net = (await privateNetwork(world)).trustOnHost();
    const { server } = standIn(agent.api, []);
    await net.site(agent.host, (request, response) => server.emit('request', request, response));
    const project = new Project(world, { file: 'old\n' }).commit();
    world.prefix = ['/usr/bin/python3', `${ROOT}/tests/probes/terminal.py`, '/usr/bin/env', ...world.prefix];
    const script = [['resize', 40, 120], ['expect', ready], ['expect', 'Done.'], ['send', '\x03'], ['pause'], ['send', '\x03'], ['expect', 'nothing in the project has changed']];
    const played = await world.ok(['agent', agent.name, '--project', project.dir, '--', 'go'],
      { input: JSON.stringify(script), env: { ...env, TERM: 'xterm-256color', PATH: install(world, agent) } });
    assert.ok(JSON.parse(played).cooked);
  });
}
