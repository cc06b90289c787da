// The real Claude Code and Codex (../agents/package.json) as cubby's clients, with a stand-in for
// their model. They run only in a private network, with the world's home and a made-up key.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import path from 'node:path';
import { MESSAGES, RESPONSES, RESPONSES_EXEC, standIn } from './models.js';
import { privateNetwork } from './network.js';
import { CUBBY, ROOT, assert } from './world.js';

export const PACKAGES = path.join(ROOT, 'tests/agents/node_modules');
const MODEL_URL = new URL('http://127.0.0.1:8400');
const KEY = 'made-up-key';
const DEADLINE_SECONDS = 240;

export const CLAUDE_CODE = {
  client: 'claude-code',
  config: '.claude.json',
  api: MESSAGES,
  // The package's own `claude` is a stub until its install script has run.
  command: [`${PACKAGES}/@anthropic-ai/claude-code-linux-${process.arch}/claude`, '-p', 'go', '--allowedTools', 'mcp__cubby'],
  env: { ANTHROPIC_BASE_URL: MODEL_URL.origin, ANTHROPIC_API_KEY: KEY, CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1' },
};

const codex = (api, ...flags) => ({
  client: 'codex',
  config: '.codex/config.toml',
  api,
  command: [process.execPath, `${PACKAGES}/@openai/codex/bin/codex.js`, 'exec', '--skip-git-repo-check', ...flags,
    '-c', 'model_provider=stand_in',
    '-c', `model_providers.stand_in={name="stand-in",base_url="${MODEL_URL}v1",env_key="STAND_IN_KEY",wire_api="responses"}`,
    // `codex exec` has nobody to ask, so without this it refuses every tool that runs code.
    '-c', 'mcp_servers.cubby.default_tools_approval_mode="approve"',
    'go'],
  env: { STAND_IN_KEY: KEY },
});

/** Codex with its default model, which reaches MCP tools only from JavaScript. */
export const CODEX_EXEC = codex(RESPONSES_EXEC);
/** Codex with a model that calls them directly. */
export const CODEX_DIRECT = codex(RESPONSES, '--model', 'gpt-5.5');

/** Puts `tee` behind the program that `config` names. Returns a function that gives the tools' results so far. */
function recordResults(world, config) {
  const log = world.write('sent.jsonl', '');
  // Codex drops ASAN_OPTIONS, by which the world knows its processes.
  const recorder = world.write('recorder',
    `#!/bin/sh\nASAN_OPTIONS='${world.env.ASAN_OPTIONS}' '${CUBBY}' "$@" | tee -a '${log}'\n`, 0o755);
  const [text, program] = [fs.readFileSync(config, 'utf8'), fs.realpathSync(CUBBY)];
  assert.ok(text.includes(`"${program}"`), text);
  fs.writeFileSync(config, text.replace(program, recorder));
  return () => fs.readFileSync(log, 'utf8').split('\n').filter(Boolean)
    .map((line) => JSON.parse(line).result).filter((result) => result?.content);
}

/**
 * Adds cubby to `agent`, and runs it once while its model takes `steps` (models.js). Returns
 * { sent, received } for each step: cubby's MCP result, and the { text, images } that the model got.
 * `prepare` runs first, in the agent's network, to make the sandboxes that the steps use.
 */
export async function converse(world, agent, steps, prepare) {
  assert.ok(fs.existsSync(PACKAGES), 'the agents are not installed; run ./dev setup');
  const network = await privateNetwork(world);
  await prepare();
  const { server, received } = standIn(agent.api, steps);
  await network.listen(server, MODEL_URL.hostname, Number(MODEL_URL.port));
  await world.ok(['install', agent.client]);
  const results = recordResults(world, path.join(world.home, agent.config));

  fs.mkdirSync(world.path('tmp'));
  // Killing Codex's launcher would leave Codex running, so `timeout` signals the whole group.
  const [program, ...args] = [...world.prefix, 'timeout', '--kill-after=5', `${DEADLINE_SECONDS}`, ...agent.command];
  const child = spawn(program, args,
    { cwd: world.dir, env: { ...world.env, TMPDIR: world.path('tmp'), ...agent.env }, stdio: ['ignore', 'pipe', 'pipe'] });
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8').on('data', (text) => (output += text));
  const closed = once(child, 'close');
  world.cleanups.push(() => child.kill() && closed);
  const [status] = await closed;

  const sent = results();
  assert.deepEqual({ status, sent: sent.length, received: received.length }, { status: 0, sent: steps.length, received: steps.length },
    `${agent.client} ended with ${status} after ${sent.length} of ${steps.length} calls: ${output.slice(-2000)}\n${received.at(-1)?.text.slice(0, 500)}`);
  return sent.map((result, i) => ({ sent: result, received: received[i] }));
}
