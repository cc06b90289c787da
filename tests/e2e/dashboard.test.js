// What the dashboard stands on, without a browser: sandbox_watch and `cubby dashboard`.
import fs from 'node:fs';
import { assert, eventually, test } from '../lib/world.js';

const entryOf = async (box) => (await box.call('sandbox_watch')).sandboxes.find((one) => one.sandbox_id === box.id);

test('sandbox_watch gives usage, jobs and output', async (world) => {
  const server = await world.mcp(), box = await server.create({ memory_mb: 256 });
  await box.run('exit 7');
  const { job_id } = await box.call('sandbox_start', {
    args: ['awk', 'BEGIN { s = "x"; for (i = 0; i < 24; i++) s = s s; print "held"; fflush(); for (i = 0; i < 3e9; i++) n++ }'],
  });
  await eventually(async () => (await box.call('sandbox_watch', { job_id, stdout_offset: 1 })).stdout === 'eld\n', 'its output');
  const entry = await eventually(() => entryOf(box).then((one) => one.usage?.cpu_ms >= 200 && one), 'CPU time');
  assert.ok(entry.usage.memory_bytes >= 2 ** 24 && entry.usage.memory_bytes < entry.memory_limit_bytes, JSON.stringify(entry));
  assert.deepEqual(entry.jobs.slice(-2).map((job) => [job.command.slice(0, 9), job.status, job.exit_code]),
    [['exit 7', 'exited', 7], ['awk BEGIN', 'running', undefined]]);
  await box.call('sandbox_stop', { job_id });
  await eventually(async () => {
    const { usage } = await entryOf(box);
    return usage?.jobs_running === 0 && usage.memory_bytes < 2 ** 24 && usage.cpu_ms >= 150;
  }, 'the memory to be freed, and the time to stay counted');
  await server.refuse('sandbox_watch', { job_id }, /^invalid_argument: .*need sandbox_id/);
  await box.refuse('sandbox_watch', { screen: true }, /^denied: .*--gui/);
});

test('watching neither keeps a sandbox alive nor starts one, and is logged sparingly', { needs: 'quick' }, async (world) => {
  const server = await world.mcp(['--idle-timeout', '3s', '--gui', 'view']), box = await server.create({ temporary: false });
  const { job_id } = await box.run('true');
  const began = Date.now();
  await eventually(async () => {
    await box.raw('sandbox_watch', { job_id });
    return (await entryOf(box)).status === 'stopped';
  }, 'the idle timeout');
  await box.refuse('sandbox_watch', { job_id }, /not running/);
  await box.refuse('sandbox_watch', { screen: true }, /not running/);
  assert.equal((await entryOf(box)).status, 'stopped');
  const logged = world.audit().filter((one) => one.tool === 'sandbox_watch' && one.outcome === 'ok' && !one.job_id);
  assert.ok(logged.length >= 1 && logged.length <= 1 + (Date.now() - began) / 60_000, `${logged.length} entries`);
  // The control: an ordinary call does start it.
  await box.refuse('sandbox_check', { job_id }, /^not_found: .*no job/);
});

test('sandbox_dashboard lists, and names a page with no outside parts', async (world) => {
  const server = await world.mcp(), box = await server.create();
  assert.deepEqual((await server.call('sandbox_dashboard')).sandboxes.map((one) => one.sandbox_id), [box.id]);
  const { tools } = await server.client.listTools(), ui = (name) => tools.find((tool) => tool.name === name)._meta.ui;
  assert.deepEqual(ui('sandbox_watch').visibility, ['app']);
  assert.ok(!tools.some((tool) => tool.name === 'sandbox_page'), 'a client with no Apps is spared the tool of the page');
  const { contents: [{ text }] } = await server.client.readResource({ uri: ui('sandbox_dashboard').resourceUri });
  assert.match(text, /content="default-src 'none';[^"]*script-src 'sha256-/);
  assert.doesNotMatch(text, /unsafe-eval|script-src[^;"]*unsafe|connect-src| src=|^import |@import|<!--/m);
  assert.equal(text.match(/<\/?script/g).length, 2);
});

test('cubby dashboard has a new token each run, which is in no log and on no command line', { needs: 'native' }, async (world) => {
  await world.ok(['create', '--read', world.write('data/file', ''), 'granted']);
  const BROWSER = world.write('browser', '#!/bin/sh\necho "$*" >"$0.new" && mv "$0.new" "$0.args"\n', 0o755);
  const start = async (...flags) => {
    const child = world.spawn(['dashboard', ...flags], { env: { BROWSER } });
    const [, origin, token] = await eventually(() => /^(http:\/\/127\.0\.0\.1:\d+)\/#token=(\w{32})\n/.exec(child.output()), 'the link');
    return { child, origin, token };
  };
  const earlier = await start('--no-open'), { child, origin, token } = await start();
  const post = (bearer, name = 'sandbox_run', args = { command: 'expr 6 \\* 7' }) => fetch(`${origin}/mcp`, {
    method: 'POST',
    headers: { authorization: `Bearer ${bearer}`, 'content-type': 'application/json', accept: 'application/json' },
    body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name, arguments: { sandbox_id: 'granted', ...args } } }),
  });
  assert.equal((await post(earlier.token)).status, 401);
  assert.equal(JSON.parse((await (await post(token)).json()).result.content[0].text).stdout, '42\n');
  for (const name of ['sandbox_copy_in', 'sandbox_copy_out']) {
    const { error } = await (await post(token, name, { host_path: world.write('ungranted', ''), guest_path: 'copy' })).json();
    assert.match(error?.message ?? 'it ran', /there is no tool/);
  }
  const page = await fetch(origin);
  assert.match(page.headers.get('content-security-policy'), /^default-src 'none';.*frame-ancestors 'none'/);

  await eventually(() => fs.existsSync(`${BROWSER}.args`), 'the browser');
  const launcher = fs.readFileSync(`${BROWSER}.args`, 'utf8').trim();
  assert.ok(fs.readFileSync(launcher, 'utf8').includes(`url=${origin}/#token=${token}"`));
  assert.equal(fs.statSync(launcher).mode & 0o777, 0o600);
  await world.refuse(['dashboard', '--port', new URL(origin).port], /in use/);
  await world.refuse(['dashboard', '--port', '65536'], /--port.*65535/);
  const html = await page.text();
  for (const one of [earlier.child, child]) one.kill('SIGINT');
  const [, { status, stderr }] = await Promise.all([earlier.child.done, child.done]);
  assert.deepEqual([status, fs.existsSync(launcher)], [0, false]);
  for (const text of [html, stderr, launcher, JSON.stringify(world.audit())]) assert.ok(!text.includes(token));
});
